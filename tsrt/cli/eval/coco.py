"""`tsrt eval coco`: does the text help?"""

from typing import Annotated

import typer

from tsrt.cli.noted import Data, Holdout, Horizon, NoteFiles, read_data_sets
from tsrt.cli.options import Device, Model, Precision, given
from tsrt.cli.tables import Out, check_outputs, reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.names import DEFAULT_FORECASTER


@reads_table()
def command(
    file: Data,
    options: ReadOptions,
    notes: NoteFiles = None,
    horizon: Horizon = None,
    holdout: Holdout = 0.2,
    windows: Annotated[int, typer.Option(help="The most windows from each data set.")] = 32,
    context_length: Annotated[
        int | None, typer.Option(help="History in a window. Default: as in training, or 512.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", metavar="NAME", help="Score only this row; repeatable."),
    ] = None,
    text_tokens: Annotated[int | None, typer.Option(help="The most text in a prompt.")] = None,
    llm: Annotated[
        str | None, typer.Option(metavar="NAME", help="A hub name, a folder or a URL.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the LLM's answers.")] = None,
    out: Out = None,
    model: Model = DEFAULT_FORECASTER,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score CoCo on series with dated notes, beside its baselines, ablations and shuffled text."""
    check_outputs(file, *notes or (), out=out)
    sets = read_data_sets(file, notes, horizon, options, "refuse")

    from tsrt.context.evaluation import evaluate_coco

    evaluation = evaluate_coco(
        sets,
        model,
        windows=windows,
        holdout=holdout,
        context_length=context_length,
        device=device,
        precision=precision,
        **given(llm=llm, text_tokens=text_tokens, seed=seed, methods=methods or None),
    )
    write_table(evaluation.table(), out)
    counts = evaluation.windows.groupby("data_set", sort=False)["window"].nunique()
    note(f"Windows: {', '.join(f'{count:,} of {name}' for name, count in counts.items())}.")
    for (before, after), change in evaluation.changes().items():
        note(f"From {before!r} to {after!r}, the relative MAE changes by {change}.")
    if len(rewards := evaluation.rewards.dropna()):
        note(
            f"GRPO took the mean reward from {rewards['before'].mean():.3f} to "
            f"{rewards['after'].mean():.3f}: {evaluation.reward_gain()}."
        )
