"""`tsrt train coco`: teach a language model and a forecaster to work together."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tsrt.cli.noted import Data, Holdout, Horizon, NoteFiles, read_data_sets
from tsrt.cli.options import given, training_option
from tsrt.cli.tables import reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions


@reads_table()
def command(
    file: Data,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to save the models.")],
    options: ReadOptions,
    notes: NoteFiles = None,
    horizon: Horizon = None,
    holdout: Holdout = 0.2,
    config: Annotated[
        str, training_option("paper (for GPUs), cpu, or a TOML file.", metavar="NAME")
    ] = "paper",
    llm: Annotated[str | None, training_option("The LLM to start from.", metavar="NAME")] = None,
    model: Annotated[str | None, training_option("The forecaster.", metavar="NAME")] = None,
    device: Annotated[str | None, training_option("auto, cpu, cuda or cuda:N.")] = None,
    precision: Annotated[str | None, training_option("auto, float32 or bfloat16.")] = None,
    seed: Annotated[int | None, training_option("Fixes the windows and rollouts.")] = None,
    resume: Annotated[bool, training_option("Go on with the interrupted run in --out.")] = False,
) -> None:
    """Train CoCo on series with dated notes: GRPO on the LLM, then the forecaster."""
    import pandas as pd

    from tsrt.context.config import CocoConfig

    settings = replace(CocoConfig.load(config), **given(llm=llm, forecaster=model))
    settings = settings.in_every_stage(**given(device=device, precision=precision, seed=seed))
    sets = read_data_sets(file, notes, horizon, options, "allow")

    from tsrt.context.training import train_coco

    results = train_coco(sets, out, settings, holdout=holdout, resume=resume)
    if not all(result.is_main_process for result in results.values()):
        return
    rows = [
        (stage, step, metric, scores[metric], step == result.kept_step)
        for stage, result in results.items()
        for step, scores in result.validation.items()
        for metric in ["reward" if stage == "grpo" else "loss"]
    ]
    if rows:
        write_table(pd.DataFrame(rows, columns=["stage", "step", "metric", "validation", "kept"]))
    note(f"Saved. Use it with --model {shlex.quote(str(out))}.")
