"""`tsrt train forecaster`: fine-tune Chronos-2."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from tsrt.cli.options import Device, Horizon, Known, Model, Precision, training_option
from tsrt.cli.tables import File, reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.names import DEFAULT_FORECASTER


@reads_table()
def command(
    file: File,
    horizon: Horizon,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to save the model.")],
    options: ReadOptions,
    holdout: Annotated[
        float, typer.Option(help="Final steps (or a share, as 0.2) to keep for a backtest.")
    ] = 0,
    validation: Annotated[
        float | None, typer.Option(help="Steps or a share that choose the weights. Default: 0.1.")
    ] = None,
    known: Known = None,
    method: Annotated[Literal["lora", "full"], training_option("What to tune.")] = "lora",
    context_length: Annotated[
        int | None, training_option("History in a window. Default: 2048.")
    ] = None,
    steps: Annotated[int, training_option("The most updates.")] = 1000,
    batch_size: Annotated[int, training_option("Rows a step: targets and covariates.")] = 32,
    learning_rate: Annotated[
        float | None, training_option("Default: 1e-4, or 1e-5 for full.")
    ] = None,
    lora_rank: Annotated[int, training_option("The adapters' rank.")] = 8,
    validate_every: Annotated[int | None, training_option("Default: a tenth of the steps.")] = None,
    validation_rows: Annotated[int, training_option("The most rows to validate on.")] = 512,
    patience: Annotated[int, training_option("Validations with no new best; 0 never stops.")] = 3,
    gradient_checkpointing: Annotated[bool, training_option("Trade time for memory.")] = False,
    seed: Annotated[int, training_option("Fixes the windows and the adapters' start.")] = 0,
    resume: Annotated[bool, training_option("Go on with the interrupted run in --out.")] = False,
    model: Model = DEFAULT_FORECASTER,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Fine-tune Chronos-2 on FILE, and keep the base weights unless the tuned ones are better."""
    import pandas as pd

    from tsrt.forecast.panels import read_with_known

    panel = read_with_known(file, options, known or ())

    from tsrt.forecast.tuning import fine_tune

    tuning = fine_tune(
        model,
        panel,
        horizon,
        out=out,
        method=method,
        holdout=holdout,
        validation=validation,
        known_covariates=known,
        context_length=context_length,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        lora_rank=lora_rank,
        validate_every=validate_every,
        validation_rows=validation_rows,
        patience=patience or None,
        gradient_checkpointing=gradient_checkpointing,
        seed=seed,
        device=device,
        precision=precision,
        resume=resume,
    )
    if not tuning.is_main_process:
        return
    losses = pd.DataFrame(tuning.validation_loss.items(), columns=["step", "validation_loss"])
    write_table(losses.assign(kept=losses["step"] == tuning.kept_step))
    use = f"--model {shlex.quote(str(out))}"
    note(f"Saved the {'tuned' if tuning.improved else 'base'} weights. Use them with {use}.")
    if tuning.holdout_start is not None:
        same = f'--start "{tuning.holdout_start}" --context-length {tuning.context_length}'
        same += "".join(f" --known {shlex.quote(name)}" for name in known or ())
        note(
            f"To compare models on the held-out steps, backtest each on these columns with {same}."
        )
