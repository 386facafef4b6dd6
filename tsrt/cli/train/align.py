"""`tsrt train align`: teach a language model to answer questions about series."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tsrt.cli.corpus import read_corpus
from tsrt.cli.options import given, training_option
from tsrt.cli.tables import reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions


@reads_table(without=["covariates"])
def command(
    options: ReadOptions,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to save the model.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Tables or .ts files to learn from, beside synthetic series."
        ),
    ] = None,
    config: Annotated[
        str, training_option("paper (for GPUs), cpu, or a TOML file.", metavar="NAME")
    ] = "paper",
    llm: Annotated[str | None, training_option("The LLM to start from.", metavar="NAME")] = None,
    encoder: Annotated[str | None, training_option("MOMENT or Chronos-2.", metavar="NAME")] = None,
    lora_rank: Annotated[
        int | None, training_option("Tune the LLM through adapters.", metavar="RANK")
    ] = None,
    schedule: Annotated[str | None, training_option("joint or curriculum.")] = None,
    device: Annotated[str, training_option("auto, cpu, cuda or cuda:N.")] = "auto",
    precision: Annotated[str, training_option("auto, float32 or bfloat16.")] = "auto",
    seed: Annotated[int | None, training_option("Fixes the series and rollouts.")] = None,
    resume: Annotated[bool, training_option("Go on with the interrupted run in --out.")] = False,
) -> None:
    """Train TS-Align on generated questions and captions: a supervised warm start, then GRPO."""
    import pandas as pd

    from tsrt.align.language import sources
    from tsrt.align.training.recipe import read_recipe
    from tsrt.training.config import Lora

    adapters = None if lora_rank is None else Lora(rank=lora_rank, alpha=2 * lora_rank)
    chosen = given(llm=llm, encoder=encoder, lora=adapters, schedule=schedule, seed=seed)
    recipe = read_recipe(config)
    if llm not in (None, recipe.llm):
        chosen["llm_layers"] = ()  # they were chosen for another model
    recipe = replace(recipe, **chosen)
    series = [sources(read_corpus(file, options, None)) for file in files or ()]

    from tsrt.align.training.run import train_align

    results = train_align(recipe, out, series, device=device, precision=precision, resume=resume)
    if not all(result.is_main_process for result in results.values()):
        return
    rows = [
        (stage, step, scores["score"], step == result.kept_step)
        for stage, result in results.items()
        for step, scores in result.validation.items()
    ]
    if rows:
        write_table(pd.DataFrame(rows, columns=["stage", "step", "validation", "kept"]))
    note(f"Saved. Use it with --model {shlex.quote(str(out))}.")
