"""The Forecaster: series in, quantiles out."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import torch

from tsrt.data.tasks import MAX_HORIZON, Floats, Task, make_tasks
from tsrt.errors import InputError, warn, whole_number
from tsrt.forecast import frames
from tsrt.forecast.quantiles import QuantilePicker
from tsrt.forecast.rolling import roll_forward
from tsrt.models import batching
from tsrt.models.chronos2.checkpoint import load_chronos2, save_chronos2
from tsrt.models.chronos2.engine import Engine
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.hardware import PRECISIONS, batch_tokens, resolve_device, resolve_precision
from tsrt.progress import progress_bar

MAX_RESULT_VALUES = 1_000_000_000


class Forecaster:
    """Probabilistic forecasts of any series, with no training. Threads may share one.

    It runs a packed copy of `model`, so wrap the module again after changing its weights.
    """

    def __init__(
        self, model: Chronos2, device: str | torch.device = "auto", precision: str = "auto"
    ) -> None:
        self.model = model
        self.device = resolve_device(device)
        self.precision = resolve_precision(precision, self.device)
        self.engine = Engine(model, self.device, PRECISIONS[self.precision])

    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str] = "amazon/chronos-2",
        device: str | torch.device = "auto",
        precision: str = "auto",
        *,
        revision: str | None = None,
    ) -> Self:
        """Load a hub model or a folder. "auto" is the GPU if any, and bfloat16 where native."""
        resolve_precision(precision, resolve_device(device))  # refuse before a download
        return cls(load_chronos2(name, revision), device, precision)

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write the float32 weights as a folder that chronos-forecasting loads too."""
        save_chronos2(self.model, folder)

    def __repr__(self) -> str:
        name = type(self.model).__name__
        return f"Forecaster({name}, device='{self.device}', precision='{self.precision}')"

    @property
    def default_prediction_length(self) -> int:
        """The most steps that the model forecasts in one pass."""
        return self.model.config.horizon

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
            context_length: use only this many of the latest steps.
            cross_learning: let tasks inform one another, in groups of `batch_size` rows (256).
            batch_size: the most rows in a batch. Without it, batches are sized by their work.
            allow_negative: lift the floor on series that touch zero and are never below it.
            progress: show a bar on a terminal, once the work has taken a second.
        """
        config = self.model.config
        horizon = whole_number("prediction_length", prediction_length, most=MAX_HORIZON)
        pick = QuantilePicker(quantile_levels, config.quantiles)
        context = self._context_length(tasks, context_length)
        floors = _floors(tasks, context, horizon)
        batches = self._plan(tasks, context, horizon, cross_learning, batch_size)
        if len(floors) * horizon * len(pick) > MAX_RESULT_VALUES:
            raise InputError(
                f"{len(floors):,} series x {horizon:,} steps x {len(pick):,} levels is over the "
                f"limit of {MAX_RESULT_VALUES:,} values. Forecast them in several calls."
            )
        result = np.empty((len(floors), horizon, len(pick)))
        starts = np.cumsum([0, *(task.targets for task in tasks)]).tolist()
        work = sum(batch.tokens for batch in batches) * -(-horizon // config.horizon)

        def run(batch: batching.Batch) -> None:
            members = [tasks[index] for index in batch.members]
            history, future, owners, is_target = batching.stack_rows(members, context, horizon)
            groups = np.zeros_like(owners) if batch.joint else owners
            alone = groups[-1] == len(groups) - 1

            def one_pass(history: Floats, future: Floats) -> Floats:
                quantiles = self.engine.forecast(history, future, None if alone else groups)
                advance(batch.tokens)
                return quantiles

            quantiles = roll_forward(one_pass, history, future, config.horizon, context)
            places = [row for i in batch.members for row in range(starts[i], starts[i + 1])]
            result[places] = pick(quantiles)[is_target]

        with progress_bar("Forecasting", work, progress) as advance:
            list(batching.run_batches(run, batches, self.device.type == "cuda"))
        return result if allow_negative else np.maximum(result, floors[:, None, None], out=result)

    def _context_length(self, tasks: Sequence[Task], asked: int | None) -> int:
        if not tasks:
            raise InputError("There is no series to forecast.")
        limit = self.model.config.context_length
        if asked is not None and whole_number("context_length", asked) <= limit:
            return int(asked)
        if cut := [task for task in tasks if task.history.shape[1] > limit]:
            which = cut[0].name + (f" and {len(cut) - 1:,} more" if len(cut) > 1 else "")
            message = (
                f"The history of {which} was cut to the last {limit:,} steps, the model's limit."
            )
            warn(message)
        return limit

    def _plan(
        self, tasks: Sequence[Task], context: int, horizon: int, joint: bool, max_rows: int | None
    ) -> list[batching.Batch]:
        config = self.model.config
        max_rows = None if max_rows is None else whole_number("batch_size", max_rows)
        rolled = (horizon - 1) // config.horizon * config.horizon  # joins the last pass's history
        lengths = np.minimum([task.history.shape[1] + rolled for task in tasks], context)
        tokens = config.tokens(lengths, min(horizon, config.horizon)).tolist()
        rows = [len(task.history) for task in tasks]
        if joint:
            plan = batching.plan_joint_batches(
                rows, tokens, max_rows or batching.CROSS_LEARNING_ROWS
            )
        else:
            plan = batching.plan_batches(rows, tokens, batch_tokens(self.device), max_rows)
        batches = list(plan)
        largest = max(batches, key=lambda batch: batch.tokens)
        if largest.tokens > batching.MAX_GROUP_TOKENS:
            raise InputError(
                f"The rows forecast jointly with {tasks[largest.members[0]].name} make "
                f"{largest.tokens:,} patches, over the limit of {batching.MAX_GROUP_TOKENS:,}. "
                "Use fewer targets and covariates, or a shorter context_length."
            )
        return batches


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
