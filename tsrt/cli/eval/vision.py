"""`tsrt eval vision`: compare vision models, ways to draw and ways to tune, on one data set."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from tsrt.cli.corpus import AsCases, holds_cases
from tsrt.cli.options import Device, Period, Precision, given, help_panel
from tsrt.cli.tables import reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.cli.train import vision as shared
from tsrt.data.options import ReadOptions
from tsrt.names import ImagingMethod

DEFAULT_HOLDOUT = 0.2


_axis = help_panel("Grid (each repeatable)")


@reads_table(without=["covariates"])
def command(
    file: shared.Data,
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="For the results. Give it again to resume.")
    ],
    options: ReadOptions,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Cases to test on.")] = None,
    model: Annotated[list[str] | None, _axis("Default: MAE, or ViT to classify.")] = None,
    method: Annotated[
        list[str] | None, _axis(f"{shared.METHODS}; or every. Default: uvh, or line to classify.")
    ] = None,
    tune: Annotated[list[str] | None, _axis(f"{shared.MODES}; or every. Default: frozen.")] = None,
    context_length: Annotated[list[int] | None, _axis("The look-back, to forecast.")] = None,
    perturbation: Annotated[
        list[str] | None, _axis("sf-all, sf-half, ex-half, masking, or none. Default: all four.")
    ] = None,
    validation: shared.Validation = None,
    cases: AsCases = None,
    horizon: shared.Horizon = None,
    holdout: Annotated[
        float | None, shared.forecasting_option("Final steps or share to test on. Default: 0.2.")
    ] = None,
    training_windows: shared.TrainingWindows = None,
    scored_windows: shared.ScoredWindows = None,
    period: Period = None,
    epochs: shared.Epochs = None,
    patience: shared.Patience = None,
    batch_size: shared.BatchSize = 32,
    learning_rate: shared.LearningRate = 1e-4,
    seed: shared.Seed = 0,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train and test every combination on FILE, with time and parameter counts."""
    if holdout is None and not holds_cases(file, cases):
        holdout = DEFAULT_HOLDOUT
    settings = given(
        horizon=horizon, context_length=context_length or None, holdout=holdout, period=period
    )
    settings |= given(training_windows=training_windows, scored_windows=scored_windows)
    task = shared.read_task(file, options, cases, validation, settings, test)

    from tsrt.study.grid import Grid, run_study
    from tsrt.study.plot import plot_study
    from tsrt.study.recipe import Mode, Recipe

    grid = Grid.from_dict(
        given(
            models=model,
            methods=get_args(ImagingMethod) if "every" in (method or ()) else method,
            tunes=get_args(Mode) if "every" in (tune or ()) else tune,
            context_lengths=context_length,
            perturbations=perturbation and [name for name in perturbation if name != "none"],
        )
    )
    recipe = Recipe.from_dict(
        given(epochs=epochs, patience=patience, batch_size=batch_size, learning_rate=learning_rate)
        | given(seed=seed, device=device, precision=precision)
    )
    results = run_study(task, grid, out, recipe)
    write_table(results, out / "results.csv")
    plot_study(results, task.metric, out / "results.png")
    note(f"Saved the plots to {out / 'results.png'}.")
    write_table(results)  # last, since a closed pipe ends the command
