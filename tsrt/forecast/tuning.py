"""Fine-tuning Chronos-2 on the user's series."""

import copy
import logging
import os
import shutil
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tsrt.data.panel import Panel
from tsrt.data.wording import first_of
from tsrt.errors import InputError, require_extra, warn, whole_number
from tsrt.forecast.forecaster import Forecaster
from tsrt.forecast.origins import time_of
from tsrt.forecast.panels import as_panel
from tsrt.forecast.provenance import with_seen
from tsrt.forecast.splits import Split, split_by_time
from tsrt.models import checkpoints
from tsrt.models.chronos2.checkpoint import load_chronos2
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.hardware import FLOATS
from tsrt.training.config import MAX_BATCH_SIZE, Lora, TrainingConfig

Method = Literal["lora", "full"]
LEARNING_RATES = {"lora": 1e-4, "full": 1e-5}
LORA_TARGETS = ("qkv", "out", "head.down")
DEFAULT_CONTEXT = 2048
RUN_FOLDER = "training"
MAX_UNUSED_SHARE = 0.05
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """The result of `fine_tune`."""

    forecaster: Forecaster  # with the weights of `kept_step`
    kept_step: int  # 0 is the base weights
    validation_loss: dict[int, float]  # by step
    context_length: int
    holdout_start: str | None  # the earliest `start` for a backtest on unseen data, if there is one
    is_main_process: bool

    @property
    def improved(self) -> bool:
        return self.kept_step > 0


def fine_tune(
    model: Forecaster | str | PathLike[str],
    data: Any,
    prediction_length: int,
    *,
    out: str | PathLike[str] | None = None,
    method: Method = "lora",
    holdout: float = 0,
    validation: float | None = None,
    known_covariates: Sequence[Hashable] | None = None,
    context_length: int | None = None,
    steps: int = 1000,
    batch_size: int = 32,
    learning_rate: float | None = None,
    lora_rank: int = 8,
    validate_every: int | None = None,
    validation_rows: int = 512,
    patience: int | None = 3,
    gradient_checkpointing: bool = False,
    seed: int = 0,
    device: str | None = None,
    precision: str | None = None,
    resume: bool = False,
    progress: bool = True,
    **reading: Any,
) -> Tuning:
    """Tune a copy of `model`, and keep the weights that validate best, the base weights included.

    Args:
        data: a file, a frame, or arrays as `predict` takes them.
        out: a folder for the result, and for the log and checkpoints on the way.
        holdout: the final steps, or share, that tuning never sees; for a later backtest.
        validation: the steps, or share, before those that choose the weights. By default a tenth.
        known_covariates: covariates whose future values are known when a forecast is made.
        context_length: the most history in a window. By default 2,048 steps. The tuned model
            then reads as many by default.
        batch_size: rows a step, where each target and covariate of a window is a row.
        validate_every: steps between validations. By default a tenth of `steps`.
        patience: stop after this many validations with no new best.
        device, precision: by default those of `model` if it is a Forecaster, else "auto".
        reading: `timestamp_column`, `id_column`, `target`, `covariates`, or a `ReadOptions` field.
    """
    require_extra("train", "accelerate", "peft")
    if method not in LEARNING_RATES:
        raise InputError(f"method must be lora or full, not {method!r}.")
    if isinstance(model, Forecaster):
        device = device or str(model.device)
        precision = precision or (model.precision if model.precision in FLOATS else "auto")
    rank = whole_number("lora_rank", lora_rank)
    every = max(whole_number("steps", steps) // 10, 1) if validate_every is None else validate_every
    config = TrainingConfig(
        steps=steps,
        learning_rate=LEARNING_RATES[method] if learning_rate is None else learning_rate,
        lora=Lora(rank=rank, alpha=2.0 * rank, targets=LORA_TARGETS) if method == "lora" else None,
        validate_every=every,
        save_every=max(whole_number("validate_every", every), 100),
        patience=patience,
        gradient_checkpointing=gradient_checkpointing,
        seed=seed,
        device=device or "auto",
        precision=precision or "auto",  # type: ignore[arg-type]
        tensorboard=False,
    )
    rows = whole_number("batch_size", batch_size, most=MAX_BATCH_SIZE)
    validation_rows = whole_number("validation_rows", validation_rows)
    run = None if out is None else run_folder(out)
    panel, known = as_panel(data, known_covariates, reading)
    module = _own_copy(model)
    horizon = whole_number("prediction_length", prediction_length, most=module.config.horizon)
    limit = module.config.context_length
    asked = min(DEFAULT_CONTEXT, limit) if context_length is None else context_length
    context = whole_number("context_length", asked, least=2, most=limit)
    split = split_by_time(panel, horizon, validation, holdout)

    from tsrt.forecast.objective import QuantileLoss  # these import accelerate
    from tsrt.training.loop import train

    objective = QuantileLoss(
        module,
        panel,
        known,
        split,
        context_length=context,
        batch_rows=rows,
        validation_rows=validation_rows,
    )
    windows = max(round(rows / objective.window_rows), int(os.environ.get("WORLD_SIZE", 1)))
    _log_split(panel, split, len(objective.validation))
    _check_unseen(panel, split, holdout)
    result = train(
        objective, replace(config, batch_size=windows), run, resume=resume, progress=progress
    )

    losses = {step: scores["loss"] for step, scores in result.validation.items()}
    if result.kept_step:
        module.provenance = with_seen(module.provenance, panel, split.seen_end.tolist())
        module.provenance["context_length"] = context
    forecaster = Forecaster(module.cpu(), config.device, config.precision)
    if result.is_main_process:
        if run is not None:
            forecaster.save_pretrained(run.parent)
            shutil.rmtree(run / "checkpoints", ignore_errors=True)
        _report(losses, result.kept_step)
    start = _holdout_start(panel, split) if holdout else None
    return Tuning(forecaster, result.kept_step, losses, context, start, result.is_main_process)


def run_folder(out: str | PathLike[str]) -> Path:
    checkpoints.check_destination(out, None)
    return Path(out).expanduser() / RUN_FOLDER


def _own_copy(model: Any) -> Chronos2:
    if isinstance(model, str | PathLike):
        return load_chronos2(model)
    if not (isinstance(model, Forecaster) and isinstance(model.model, Chronos2)):
        raise InputError("model must be a Chronos-2 Forecaster, a hub name or a folder.")
    return copy.deepcopy(model.model).requires_grad_()


def _log_split(panel: Panel, split: Split, validation_windows: int) -> None:
    counts = split.training_counts()
    index = int(np.argmax((split.seen_end - split.training_end) * (counts > 0)))
    series, first, last = panel.series[index], split.training_end[index], split.seen_end[index] - 1
    log.info(
        f"Training on {counts.sum():,} windows before {time_of(series, first)}, and validating on "
        f"{validation_windows:,} from then to {time_of(series, last)}"
        + (f" (in {series.name})." if len(panel.series) > 1 else ".")
    )
    if short := [panel.series[index].name for index in np.flatnonzero(counts == 0)]:
        warn(f"Too short to train on, with under {2 * split.horizon:,} steps: {first_of(short)}.")


def _check_unseen(panel: Panel, split: Split, holdout: float) -> None:
    """Says before a long run if what follows validation is wasted, or too short to backtest on."""
    unseen = np.array([len(series) for series in panel.series]) - split.seen_end
    share, index = unseen.sum() / (unseen + split.seen_end).sum(), int(unseen.argmax())
    if holdout and unseen[index] < split.horizon:
        warn(
            f"The holdout is {unseen[index]:,} steps, too few to backtest a horizon of "
            f"{split.horizon:,}. Hold out at least that many."
        )
    elif not holdout and share > MAX_UNUSED_SHARE:
        series = panel.series[index]
        warn(
            f"Most of the data ends before {time_of(series, split.seen_end[index])}, so the "
            f"{share:.0%} from then on, as in {series.name}, is not used. To tune on it, remove "
            "the series that ended earlier."
        )


def _holdout_start(panel: Panel, split: Split) -> str:
    held = np.array([len(series) for series in panel.series]) - split.seen_end
    starts = panel.calendar.shift(np.array([series.anchor for series in panel.series]), 1 - held)
    index = max(np.flatnonzero(split.seen_end), key=lambda seen: starts[seen])
    return time_of(panel.series[index], split.seen_end[index])


def _report(losses: dict[int, float], kept_step: int) -> None:
    base = losses[0]
    if kept_step:
        best = losses[kept_step]
        log.info(
            f"Kept step {kept_step:,} of {max(losses):,}: the validation loss fell from {base:.4g} "
            f"to {best:.4g} ({best / base - 1:+.1%})."
        )
    else:
        best = min(loss for step, loss in losses.items() if step)
        warn(
            f"Tuning did not beat the base weights (validation loss {best:.4g} at best, against "
            f"{base:.4g}), so they were kept. Try more data or a lower learning rate."
        )
