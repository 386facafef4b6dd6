"""`tsrt train vision`: tune a vision model to forecast or to classify."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from tsrt.cli.corpus import AsCases, holds_cases, read_case_file
from tsrt.cli.options import Device, Period, Precision, given, help_panel, training_option
from tsrt.cli.tables import reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError
from tsrt.names import ImagingMethod

if TYPE_CHECKING:
    from tsrt.study.grid import Task

MODES = "frozen, norm, mlp (and norm), all, scratch, or the ablations wo-lvm and lvm2attn"
METHODS = ", ".join(get_args(ImagingMethod))


forecasting_option = help_panel("Forecasting")


Data = Annotated[
    Path, typer.Argument(metavar="FILE", help="A table to forecast, or labelled cases to classify.")
]
Horizon = Annotated[int | None, forecasting_option("Steps in each forecast.", min=1, metavar="N")]
TrainingWindows = Annotated[
    int | None, forecasting_option("The most windows to train on; 0 is all. Default: 2048.")
]
ScoredWindows = Annotated[
    int | None, forecasting_option("The most windows to score on; 0 is all. Default: 512.")
]
Validation = Annotated[
    float | None,
    typer.Option(help="The steps or share that choose the epoch. Default: 0.1, or 0.2 of cases."),
]
Epochs = Annotated[int | None, training_option("The most. Default: 10, or 30 to classify.")]
Patience = Annotated[
    int | None, training_option("Epochs with no new best; 0 never stops. Default: 3, or 8.")
]
BatchSize = Annotated[int, training_option("Examples a step.")]
LearningRate = Annotated[float, training_option("Adam's.")]
Seed = Annotated[int, training_option("Fixes the order of examples, and new weights.")]


@reads_table(without=["covariates"])
def command(
    file: Data,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to save the model.")],
    options: ReadOptions,
    model: Annotated[
        str | None, typer.Option(help="ViT, MAE, Swin or SimMIM. Default: MAE, or ViT to classify.")
    ] = None,
    tune: Annotated[
        str | None, typer.Option(help=f"{MODES}. Default: norm, or mlp to classify.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(help=f"{METHODS}. Default: uvh, or line to classify.")
    ] = None,
    validation: Validation = None,
    cases: AsCases = None,
    horizon: Horizon = None,
    context_length: Annotated[
        int | None, forecasting_option("The look-back: steps in an image.")
    ] = None,
    holdout: Annotated[
        float | None, forecasting_option("Final steps (or a share, as 0.2) to keep for a backtest.")
    ] = None,
    training_windows: TrainingWindows = None,
    scored_windows: ScoredWindows = None,
    period: Period = None,
    epochs: Epochs = None,
    patience: Patience = None,
    batch_size: BatchSize = 32,
    learning_rate: LearningRate = 1e-4,
    seed: Seed = 0,
    resume: Annotated[bool, training_option("Go on with the interrupted run in --out.")] = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Tune a vision model on FILE, and keep the epoch that validates best."""
    settings = given(
        horizon=horizon,
        context_length=context_length,
        holdout=holdout,
        period=period,
        training_windows=training_windows,
        scored_windows=scored_windows,
    )
    task = read_task(file, options, cases, validation, settings)

    from tsrt.study.fitting import Run
    from tsrt.study.recipe import Recipe

    recipe = Recipe.from_dict(
        given(tune=tune, method=method, epochs=epochs, patience=patience, seed=seed)
        | given(batch_size=batch_size, learning_rate=learning_rate)
        | given(device=device, precision=precision)
    )
    run = Run.into(out, resume, progress=True)
    trained = run.save(task.train(model or task.default_model, recipe, context_length, run))
    if trained.is_main_process:
        write_table(trained.validation)
        note(
            f"Tuned {trained.tuned_parameters:,} of {trained.parameters:,} parameters, and saved "
            f"epoch {trained.kept_epoch}. Use it with --model {shlex.quote(str(out))}."
        )


def read_task(
    file: Path,
    options: ReadOptions,
    cases: bool | None,
    validation: float | None,
    forecasting: dict[str, Any],
    test: Path | None = None,
) -> "Task":
    """To classify FILE's cases, or to forecast its series with the `forecasting` options given."""
    if holds_cases(file, cases):
        if forecasting:
            flag = f"--{next(iter(forecasting)).replace('_', '-')}"
            raise InputError(
                f"{file} is read as cases to classify, so {flag} does not apply. Drop it, or add "
                "--table."
            )
        files = [read_case_file(path, options) for path in (file, test) if path]
        for one in files:
            if one.classes is None:
                raise InputError(f"{one.source} has no class labels. Give labelled cases.")

        from tsrt.study.classifying import Classifying

        pairs = [(one.series, one.labels) for one in files]
        held_out = pairs[1] if test else None
        return Classifying(*pairs[0], test=held_out, **given(validation=validation))
    if "horizon" not in forecasting:
        raise InputError(f"Give --horizon to forecast {file}, or --cases if it holds cases.")
    if test is not None:
        raise InputError("--test is for cases. A forecast is tested on the --holdout steps.")
    from tsrt.data.reader import read_panel

    panel = read_panel(file, options)  # a bad file need not wait for torch

    from tsrt.study.forecasting import Forecasting

    settings = {k: v for k, v in forecasting.items() if k not in ("horizon", "context_length")}
    return Forecasting(panel, forecasting["horizon"], validation=validation, **settings)
