"""Vision models behind `Forecaster`."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tsrt.data.tasks import MAX_HORIZON, Floats, Task
from tsrt.data.wording import first_of, listed
from tsrt.errors import InputError, warn, whole_number
from tsrt.forecast.backbone import Backbone, Request
from tsrt.forecast.vision import intervals
from tsrt.forecast.vision.history import find_period
from tsrt.forecast.vision.layouts import Window, WindowModel
from tsrt.forecast.vision.model import MAX_CONTEXT, LinearForecaster, VisionModel
from tsrt.forecast.vision.passes import (
    Job,
    ModuleRunner,
    PackedRunner,
    Planner,
    Runner,
    default_lookback,
    medians,
)
from tsrt.models.hardware import PRECISIONS
from tsrt.progress import progress_bar

DEFAULT_HORIZON = 96
CHUNK_VALUES = 4_000_000  # of look-backs and forecasts, in hand at once
CHUNK_JOBS = 4096
log = logging.getLogger(__name__)


class _Image(NamedTuple):
    """The targets that are drawn together: one, unless the method is mvh."""

    name: str
    history: Floats


class VisionBackbone(Backbone):
    context_length = MAX_CONTEXT
    level_range = (0.001, 0.999)
    takes_covariates = False

    def __init__(
        self, model: Any, device: torch.device, precision: str, run: Runner, plan: Planner
    ) -> None:
        self.model, self.device, self.precision = model, device, precision
        self.run, self.plan = run, plan
        self.name, self.period = "a vision model", plan.fixed and plan.fixed.period
        self.joint_targets = bool(plan.fixed and plan.fixed.variates > 1)
        self.default_prediction_length = plan.fixed.horizon if plan.fixed else DEFAULT_HORIZON
        self._reported = False

    @classmethod
    def from_model(cls, model: VisionModel, device: torch.device, precision: str) -> Self:
        network = model.network
        reach = 0 if isinstance(network, LinearForecaster) else network.grid.patches - 1
        run = PackedRunner(model, device, PRECISIONS[precision])
        self = cls(model, device, precision, run, Planner(model.window, reach))
        self.name, self.period = type(network).__name__, model.period
        self.joint_targets = model.method == "mvh"
        return self

    @classmethod
    def from_graph(
        cls,
        run: Callable[[Tensor], Tensor],
        window: Window,
        model: Any,
        device: torch.device,
        precision: str,
    ) -> Self:
        """With `run` in the place of `window_model`'s module."""
        return cls(model, device, precision, ModuleRunner(run), Planner(window, 0))

    def window_model(self, horizon: int | None = None, length: int | None = None) -> WindowModel:
        """The median forecast for one look-back and horizon, as a plain module."""
        if window := self.plan.fixed:
            if (horizon or 1) > window.horizon or length not in (None, window.length):
                raise InputError(
                    f"This model was tuned for {window.horizon:,} steps from {window.length:,}. "
                    "Leave out the horizon and the context length."
                )
        else:
            if self.period is None or self.joint_targets:
                raise InputError("A fixed graph folds by one period. Give the period, with uvh.")
            steps = whole_number("horizon", horizon or DEFAULT_HORIZON, most=MAX_HORIZON)
            length = length or min(default_lookback(self.period, steps), MAX_CONTEXT)
            least = max(self.period, -(-steps // self.plan.reach))
            length = whole_number("context_length", length, least, MAX_CONTEXT)
            window = Window(length, self.period, steps)
        return WindowModel(self.model.network, self.model.layout(window)).eval()

    def save(self, folder: str | PathLike[str]) -> None:
        self.model.save(folder)

    def forecast(self, tasks: Sequence[Task], request: Request) -> Floats:
        horizon, levels = request.horizon, request.levels
        images = list(self._images(tasks, request.context_length))
        periods = self._periods(images)
        asked = request.context_length if request.context_length < MAX_CONTEXT else None
        plan = replace(self.plan, context_length=asked)
        needs_errors = bool((levels != 0.5).any())
        jobs = [
            [Job(image.history, period, horizon)]
            + (_past_jobs(image.history, period, horizon) if needs_errors else [])
            for image, period in zip(images, periods, strict=True)
        ]
        result = np.empty((sum(task.targets for task in tasks), horizon, len(levels)))
        row, limit = 0, request.batch_size or CHUNK_JOBS
        with progress_bar("Forecasting", sum(map(len, jobs)), request.progress) as advance:
            for chunk in _chunks(jobs, plan, horizon):
                every = [job for own in chunk for job in own]
                found = iter(medians(self.run, plan, every, horizon, limit, advance))
                for job, *past in chunk:
                    median, rows = next(found), result[row : row + len(job.history)]
                    rows[:] = median[..., None]
                    if needs_errors:
                        errors = _errors(job, [(earlier, next(found)) for earlier in past])
                        rows += [intervals.offsets(variate, levels) for variate in errors]
                    row += len(rows)
        return result

    def _images(self, tasks: Sequence[Task], context: int) -> Iterator[_Image]:
        for task in tasks:
            targets, fixed = task.history[: task.targets, -context:], self.plan.fixed
            if self.joint_targets and fixed and len(targets) != fixed.variates:
                raise InputError(
                    f"This model was tuned on {fixed.variates:,} targets an image, and "
                    f"{task.name} has {len(targets):,}. Give it the same ones, in the same order."
                )
            if self.joint_targets and not fixed and len(targets) > self.model.size:
                raise InputError(
                    f"{task.name} has {len(targets):,} targets, and an mvh image has "
                    f"{self.model.size} rows. Use uvh."
                )
            for rows in [targets] if self.joint_targets else targets[:, None]:
                yield _Image(task.name, rows[:, np.isnan(rows).all(axis=0).argmin() :])

    def _periods(self, images: Sequence[_Image]) -> list[int]:
        """Each image's period. Says what was found, and which histories are too short."""
        if self.period is None and not self.joint_targets:
            periods = [find_period(image.history[0]) for image in images]
            if not self._reported:  # a backtest calls many times
                log.info(_periods_found(periods))
                self._reported = True
            return periods
        period, fixed = self.period or 1, self.plan.fixed
        needed = fixed.length if fixed else period
        if short := [image for image in images if image.history.shape[1] < needed]:
            warn(
                f"The history of {first_of(image.name for image in short)} is shorter than "
                + (
                    f"this model's look-back of {needed:,}, so its mean cycle fills the rest."
                    if fixed
                    else f"the period of {period:,}, so it is forecast with no period."
                )
            )
        return [period] * len(images)


def _periods_found(periods: Sequence[int]) -> str:
    counts = Counter(periods).most_common()
    if len(counts) == 1:
        found = f"a period of {periods[0]:,} steps" if periods[0] > 1 else "no period"
    else:
        parts = [f"{f'period {p:,}' if p > 1 else 'no period'} in {n:,} series" for p, n in counts]
        found = listed(parts, 5, str)
    return f"The FFT found {found}; --period sets one."


def _past_jobs(history: Floats, period: int, horizon: int) -> list[Job]:
    """Forecasts from earlier origins, each from only what came before it."""
    observed = ~np.isnan(history)
    end = len(history[0]) - int(observed[:, ::-1].any(axis=0).argmax())
    origins = intervals.past_origins(end, int(observed.argmax(axis=1).max()) + 1, horizon)
    return [Job(history[:, :origin], period, min(horizon, end - origin)) for origin in origins]


def _errors(job: Job, past: Sequence[tuple[Job, Floats]]) -> Floats:
    """[variates, origins, steps]. With no error known, the history's range stands in for one."""
    errors = np.full((len(job.history), max(len(past), 1), job.steps), np.nan)
    for place, (earlier, median) in enumerate(past):
        actual = job.history[:, earlier.history.shape[1] :][:, : earlier.steps]
        errors[:, place, : earlier.steps] = actual - median
    for variate in np.flatnonzero(np.isnan(errors).all(axis=(1, 2))):
        errors[variate, 0, 0] = np.nanmax(job.history[variate]) - np.nanmin(job.history[variate])
    return errors


def _chunks(jobs: Sequence[list[Job]], plan: Planner, horizon: int) -> Iterator[list[list[Job]]]:
    chunk: list[list[Job]] = []
    share = 0.0
    for own in jobs:
        window = plan(own[0], horizon)
        values = window.variates * (window.length + horizon)
        chunk.append(own)
        share += len(own) * max(values / CHUNK_VALUES, 1 / CHUNK_JOBS)
        if share >= 1 or own is jobs[-1]:
            yield chunk
            chunk, share = [], 0.0
