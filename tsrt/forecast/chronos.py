"""The Chronos models as backbones: tasks become batches of rows, and each batch one pass."""

from collections.abc import Sequence
from os import PathLike
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from tsrt.data.tasks import MAX_HORIZON, Floats, Task
from tsrt.errors import InputError
from tsrt.forecast.backbone import Backbone, Request
from tsrt.forecast.quantiles import QuantilePicker
from tsrt.forecast.rolling import roll_forward
from tsrt.models import batching
from tsrt.models.chronos2.checkpoint import save_chronos2
from tsrt.models.chronos2.config import Config
from tsrt.models.chronos2.engine import Engine
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.hardware import PRECISIONS, batch_tokens
from tsrt.models.overlap import run_batches
from tsrt.models.pipelines import Pipeline
from tsrt.progress import progress_bar


class RowEngine(Protocol):
    config: Config
    device: torch.device

    def forecast(
        self, history: Floats, future: Floats, groups: NDArray[np.integer] | None
    ) -> Floats:
        """[rows, time] and [rows, horizon], NaN where unknown, to [rows, horizon, quantiles]."""


class RowBackbone(Backbone):
    """Any engine that forecasts rows as Chronos-2 does."""

    def __init__(self, name: str, engine: RowEngine, precision: str) -> None:
        self.name, self.engine, self.precision = name, engine, precision
        self.device, self.config = engine.device, engine.config
        self.context_length = self.config.context_length
        self.default_prediction_length = self.pass_steps = self.config.horizon
        self.level_range = self.config.quantiles[0], self.config.quantiles[-1]

    def forecast(self, tasks: Sequence[Task], request: Request) -> Floats:
        horizon, context = request.horizon, request.context_length
        pick = QuantilePicker(request.levels, self.config.quantiles)
        batches = self._plan(tasks, request)
        starts = np.cumsum([0, *(task.targets for task in tasks)]).tolist()
        result = np.empty((starts[-1], horizon, len(request.levels)))
        work = sum(batch.tokens for batch in batches) * -(-horizon // self.pass_steps)

        def run(batch: batching.Batch) -> None:
            members = [tasks[index] for index in batch.members]
            history, future, owners, is_target = batching.stack_rows(members, context, horizon)
            groups = np.zeros_like(owners) if batch.joint else owners
            alone = groups[-1] == len(groups) - 1

            def one_pass(history: Floats, future: Floats) -> Floats:
                quantiles = self.engine.forecast(history, future, None if alone else groups)
                advance(batch.tokens)
                return quantiles

            quantiles = roll_forward(one_pass, history, future, self.pass_steps, context)
            places = [row for i in batch.members for row in range(starts[i], starts[i + 1])]
            result[places] = pick(quantiles)[is_target]

        with progress_bar("Forecasting", work, request.progress) as advance:
            list(run_batches(run, batches, self.device))
        return result

    def _plan(self, tasks: Sequence[Task], request: Request) -> list[batching.Batch]:
        horizon, max_rows = request.horizon, request.batch_size
        rolled = (horizon - 1) // self.pass_steps * self.pass_steps  # joins the last pass's history
        lengths = [task.history.shape[1] + rolled for task in tasks]
        tokens = self.config.tokens(
            np.minimum(lengths, request.context_length), min(horizon, self.pass_steps)
        ).tolist()
        rows = [len(task.history) for task in tasks]
        if request.cross_learning:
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


class Chronos2Backbone(RowBackbone):
    def __init__(self, model: Chronos2, device: torch.device, precision: str) -> None:
        super().__init__("Chronos-2", Engine(model, device, PRECISIONS[precision]), precision)
        self.model = model

    def save(self, folder: str | PathLike[str]) -> None:
        save_chronos2(self.model, folder)


class PipelineBackbone(RowBackbone):
    """Chronos-3 or Chronos-Bolt, run by chronos-forecasting."""

    def __init__(self, pipeline: Pipeline, precision: str) -> None:
        super().__init__(pipeline.name, pipeline, precision)
        self.pipeline, self.model = pipeline, pipeline.model
        self.takes_covariates = pipeline.takes_covariates
        self.pass_steps = MAX_HORIZON  # each has its own way past one pass

    def save(self, folder: str | PathLike[str]) -> None:
        self.pipeline.save(folder)
