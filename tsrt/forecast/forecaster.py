"""The Forecaster: series in, quantiles out."""

import logging
from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import torch

from tsrt.data.tasks import MAX_HORIZON, Floats, Task, make_tasks
from tsrt.data.wording import first_of
from tsrt.errors import InputError, warn, whole_number
from tsrt.forecast import frames
from tsrt.forecast.backbone import Backbone, Request
from tsrt.forecast.chronos import Chronos2Backbone
from tsrt.forecast.loading import load_backbone
from tsrt.forecast.quantiles import check_levels
from tsrt.forecast.regression import forecast_with_regression
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.hardware import resolve_device, resolve_precision
from tsrt.names import DEFAULT_FORECASTER

MAX_RESULT_VALUES = 1_000_000_000
log = logging.getLogger(__name__)


class Forecaster:
    """Probabilistic forecasts of any series, with no training. Threads may share one.

    Given a Chronos-2 module it runs a packed copy, so wrap it again after changing its weights.
    """

    def __init__(
        self,
        model: Chronos2 | Backbone,
        device: str | torch.device = "auto",
        precision: str = "auto",
    ) -> None:
        if isinstance(model, str | PathLike):
            raise InputError("For a name or a folder, call Forecaster.from_pretrained.")
        if not isinstance(model, Backbone):
            place = resolve_device(device)
            model = Chronos2Backbone(model, place, resolve_precision(precision, place))
        self.backbone, self.model = model, model.model
        self.device, self.precision = model.device, model.precision

    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str] = DEFAULT_FORECASTER,
        device: str | torch.device = "auto",
        precision: str = "auto",
        *,
        revision: str | None = None,
        **options: Any,
    ) -> Self:
        """Load a hub model or a folder. "auto" is the GPU if any, and bfloat16 where native.

        It may hold Chronos-2 or a LoRA adapter for it, Chronos-3, Chronos-Bolt, an exported
        forecaster, or a vision model, which takes `options` such as `period`.
        """
        return cls(load_backbone(name, device, precision, revision, options))

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write a folder that `from_pretrained` loads; for Chronos, so does chronos-forecasting."""
        self.backbone.save(folder)

    def __repr__(self) -> str:
        name = self.backbone.name
        return f"Forecaster({name}, device='{self.device}', precision='{self.precision}')"

    @property
    def context_length(self) -> int:
        """The most steps of history that the model reads."""
        return self.backbone.context_length

    @property
    def default_context_length(self) -> int:
        """The steps that it reads unless told: those that it was tuned at, or else the most."""
        tuned = getattr(self.model, "provenance", {}).get("context_length", self.context_length)
        return whole_number("The tuned context_length", tuned, most=self.context_length)

    @property
    def default_prediction_length(self) -> int:
        """The most steps that the model forecasts in one pass."""
        return self.backbone.default_prediction_length

    def predict(
        self,
        series: Any,
        prediction_length: int,
        quantile_levels: Sequence[float] = (0.1, 0.5, 0.9),
        **options: Any,
    ) -> Floats:
        """Forecast independent series, as float64 [series, prediction_length, quantiles].

        `series` is an array [series, time], or a list of arrays of any lengths, or of dicts with
        "target", "past_covariates" and "future_covariates". NaN is missing. With targets shaped
        [variates, time], the result is [series, variates, prediction_length, quantiles].
        `options` are those of `predict_tasks`.
        """
        horizon = whole_number("prediction_length", prediction_length, most=MAX_HORIZON)
        tasks, has_variates = make_tasks(series, horizon)
        result = self.predict_tasks(tasks, horizon, quantile_levels, **options)
        return result.reshape(len(tasks), -1, *result.shape[1:]) if has_variates else result

    predict_df = frames.predict_df

    def predict_tasks(
        self,
        tasks: Sequence[Task],
        prediction_length: int,
        quantile_levels: Sequence[float] = (0.1, 0.5, 0.9),
        *,
        context_length: int | None = None,
        cross_learning: bool = False,
        batch_size: int | None = None,
        allow_negative: bool = False,
        progress: bool = True,
    ) -> Floats:
        """Forecast every task's targets, in order: [targets, prediction_length, quantiles].

        Args:
            context_length: use only this many of the latest steps; else `default_context_length`.
            cross_learning: let tasks inform one another, in groups of `batch_size` rows (256).
            batch_size: the most rows in a batch. Without it, batches are sized by their work.
            allow_negative: lift the floor on series that touch zero and are never below it.
            progress: show a bar on a terminal, once the work has taken a second.
        """
        horizon = whole_number("prediction_length", prediction_length, most=MAX_HORIZON)
        levels = check_levels(quantile_levels, *self.backbone.level_range)
        context = self.steps_read(tasks, context_length)
        floors = _floors(tasks, context, horizon)
        if len(floors) * horizon * len(levels) > MAX_RESULT_VALUES:
            raise InputError(
                f"{len(floors):,} series x {horizon:,} steps x {len(levels):,} levels is over the "
                f"limit of {MAX_RESULT_VALUES:,} values. Forecast them in several calls."
            )
        rows = None if batch_size is None else whole_number("batch_size", batch_size)
        request = Request(horizon, levels, context, cross_learning, rows, progress)
        if self.backbone.takes_covariates:
            result = self.backbone.forecast(tasks, request)
        else:
            result = forecast_with_regression(self.backbone, tasks, request)
        return result if allow_negative else np.maximum(result, floors[:, None, None], out=result)

    def steps_read(self, tasks: Sequence[Task], asked: int | None) -> int:
        """The context length for these tasks, having said if that cuts any unasked."""
        if not tasks:
            raise InputError("There is no series to forecast.")
        if asked is not None and whole_number("context_length", asked) <= self.context_length:
            return int(asked)
        steps = self.default_context_length if asked is None else self.context_length
        self.note_cut([task.name for task in tasks if task.history.shape[1] > steps], steps)
        return steps

    def note_cut(self, names: Sequence[str], steps: int) -> None:
        """Say that these series lost history, where the caller did not ask for that."""
        if not names:
            return
        fact = f"The history of {first_of(names)} was cut to the last {steps:,} steps"
        if steps < self.context_length:
            log.info("%s, as it was in tuning.", fact)
        else:
            warn(f"{fact}, the model's limit.")


def _floors(tasks: Sequence[Task], context: int, horizon: int) -> Floats:
    """Each target's lowest possible forecast: 0 if that is its minimum. Refuses an empty target."""
    lowest = []
    for task in tasks:
        targets = task.history[: task.targets]
        least = np.fmin.reduce(targets, axis=1).tolist()
        is_cut = targets.shape[1] > context
        recent = np.fmin.reduce(targets[:, -context:], axis=1).tolist() if is_cut else least
        for variate, value in enumerate(recent):
            if value != value:
                name = task.name + (f", target {variate}," if task.targets > 1 else "")
                where = f" in its last {context:,} steps" if is_cut else ""
                raise InputError(f"{name} has only missing values{where}. Leave it out.")
        if task.future is not None and task.future.shape[1] != horizon:
            raise InputError(f"{task.name} has future covariates for another prediction_length.")
        lowest += least
    return np.where(np.equal(lowest, 0), 0.0, -np.inf)
