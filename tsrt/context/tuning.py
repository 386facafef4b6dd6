"""Step 2's objective: Chronos-2's quantile loss, given the language model's covariates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from tsrt.context.covariates import with_covariates
from tsrt.context.reader import Reader
from tsrt.context.trust import LEAST_ANSWERS
from tsrt.context.windows import Window, Windows
from tsrt.data.tasks import Floats, Task
from tsrt.forecast.objective import PASS_TOKENS, Batch, batch_of, quantile_loss
from tsrt.models.batching import plan_batches
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.layers import pack
from tsrt.training.metrics import Mean
from tsrt.training.objective import Draw, Objective, Work


class CovariateLoss(Objective):
    """A window's answers are sampled when it is first drawn. They depend on nothing else."""

    model: Chronos2

    def __init__(
        self, model: Chronos2, reader: Reader, training: Windows, validation: Windows
    ) -> None:
        super().__init__(model, len(training))
        self.reader, self.sets = reader, {"training": training, "validation": validation}
        self._answers: dict[tuple[str, int], Floats] = {}

    def prepare(self, draws: Sequence[Draw]) -> Work:
        batches = self._batches("training", [draw.example for draw in draws])
        return Work(batches, weight=sum(batch.points for batch in batches))

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return quantile_loss(model, batch, self.model.config.quantiles, self.replica.device)

    def validate(self) -> Mapping[str, Mean]:
        if not (count := len(self.sets["validation"])):
            return {}
        batches = self._batches("validation", self.replica.share(range(count)))
        model = pack(self.replica.whole_model(), self.replica.device, self.replica.dtype)
        total = sum(self.loss(model, batch) for batch in batches)
        return {"loss": Mean(total, sum(batch.points for batch in batches))}

    def _batches(self, name: str, indices: Sequence[int]) -> list[Batch]:
        windows = {index: self.sets[name][index] for index in indices}
        new = [index for index in windows if (name, index) not in self._answers]
        drawn = self.reader.read([windows[index].case for index in new])
        self._answers |= {(name, i): answers for i, answers in zip(new, drawn, strict=True)}
        by_horizon: dict[int, list[tuple[Task, Floats]]] = {}
        for index in indices:
            window = windows[index]
            example = self._task(window, self._answers[name, index]), window.actual[None]
            by_horizon.setdefault(window.case.horizon, []).append(example)
        return [batch for pair in by_horizon.items() for batch in self._passes(*pair)]

    def _task(self, window: Window, answers: Floats) -> Task:
        if len(answers) < LEAST_ANSWERS:
            return window.case.task
        return with_covariates(window.case, answers, self.reader.seed)

    def _passes(self, horizon: int, examples: Sequence[tuple[Task, Floats]]) -> list[Batch]:
        config, context = self.model.config, self.sets["training"].history
        rows, lengths = np.array([task.history.shape for task, _ in examples]).T
        tokens, most = config.tokens(lengths, horizon), PASS_TOKENS[self.replica.device.type]
        batches = []
        for part in plan_batches(rows.tolist(), tokens.tolist(), most, None):
            tasks, actuals = zip(*(examples[index] for index in part.members), strict=True)
            batches.append(batch_of(config, tasks, actuals, context, horizon))
        return batches
