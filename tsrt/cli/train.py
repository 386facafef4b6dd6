"""`tsrt train`: one subcommand for each trainer."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tsrt.cli.backtest import Horizon, Known
from tsrt.cli.options import Device, Model, Precision
from tsrt.cli.tables import File, reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions

command = typer.Typer(help="Train a model on your own data.", no_args_is_help=True)


@command.callback()
def _trainers() -> None:
    """Keeps `forecaster` a subcommand while it is the only one."""


def _training(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Training", **settings)


@command.command()
@reads_table()
def forecaster(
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
    method: Annotated[Literal["lora", "full"], _training("What to tune.")] = "lora",
    context_length: Annotated[int | None, _training("History in a window. Default: 2048.")] = None,
    steps: Annotated[int, _training("The most updates.")] = 1000,
    batch_size: Annotated[int, _training("Rows a step: targets and covariates.")] = 32,
    learning_rate: Annotated[float | None, _training("Default: 1e-4, or 1e-5 for full.")] = None,
    lora_rank: Annotated[int, _training("The adapters' rank.")] = 8,
    validate_every: Annotated[int | None, _training("Default: a tenth of the steps.")] = None,
    validation_rows: Annotated[int, _training("The most rows to validate on.")] = 512,
    patience: Annotated[int, _training("Validations with no new best; 0 never stops.")] = 3,
    gradient_checkpointing: Annotated[bool, _training("Trade time for memory.")] = False,
    seed: Annotated[int, _training("Fixes the windows and the adapters' start.")] = 0,
    resume: Annotated[bool, _training("Go on with the interrupted run in --out.")] = False,
    model: Model = "amazon/chronos-2",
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
    use = f"--model {shlex.quote(str(out))} --context-length {tuning.context_length}"
    note(f"Saved the {'tuned' if tuning.improved else 'base'} weights. Use them with {use}.")
    if tuning.holdout_start is not None:
        note(f'To backtest on the held-out steps, add --start "{tuning.holdout_start}".')
