"""What fine-tuning minimises: Chronos-2's quantile loss on windows of the user's series."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tsrt.data.panel import Panel, Series
from tsrt.data.tasks import Floats, Task
from tsrt.errors import InputError
from tsrt.forecast.panels import Known, series_with
from tsrt.forecast.splits import Split
from tsrt.models.batching import plan_batches, stack_rows
from tsrt.models.checkpoints import checksum
from tsrt.models.chronos2.config import Config
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.chronos2.tokens import Tokens, tokenize
from tsrt.models.layers import pack
from tsrt.training.metrics import Mean
from tsrt.training.objective import Draw, Objective, Work

PASS_TOKENS = {"cpu": 2048, "cuda": 16_384}  # the backward pass keeps about 1 MB a token
MAX_WINDOW_TOKENS = 65_536
Window = tuple[Series, int]  # and its origin


class Batch(NamedTuple):
    tokens: Tokens
    actual: Tensor  # [rows, horizon] in the model's units; NaN where there is nothing to score
    points: int


class QuantileLoss(Objective):
    """An example is one origin of one series. Its inputs are those of a forecast from there."""

    model: Chronos2

    def __init__(
        self,
        model: Chronos2,
        panel: Panel,
        known: Known,
        split: Split,
        *,
        context_length: int,
        batch_rows: int,
        validation_rows: int,
    ) -> None:
        counts = split.training_counts()
        super().__init__(model, int(counts.sum()))
        self.panel, self.known, self.split, self.ends = panel, known, split, counts.cumsum()
        self.context = context_length
        self.most_targets = max(batch_rows - len(panel.covariates), 1)
        targets = max(len(series.targets) for series in panel.series)
        self.window_rows = min(targets, self.most_targets) + len(panel.covariates)
        longest = np.minimum(split.seen_end.max(), context_length)
        tokens = self.window_rows * model.config.tokens(longest, split.horizon)
        if tokens > MAX_WINDOW_TOKENS:
            raise InputError(
                f"A window of {self.window_rows:,} rows makes {tokens:,} patches, over the limit "
                f"of {MAX_WINDOW_TOKENS:,}. Lower context_length or batch_size, or use fewer "
                "covariates."
            )
        origins = split.validation_origins(max(validation_rows // self.window_rows, 1))
        self.validation = [
            (self._narrowed(panel.series[owner], seed), origin)
            for seed, (owner, origin) in enumerate(zip(origins.owners, origins.steps, strict=True))
        ]

    def prepare(self, draws: Sequence[Draw]) -> Work:
        windows = []
        for draw in draws:
            owner = int(self.ends.searchsorted(draw.example, "right"))
            from_end = self.ends[owner] - 1 - draw.example
            origin = self.split.training_end[owner] - self.split.horizon - from_end
            windows.append((self._narrowed(self.panel.series[owner], draw.seed), int(origin)))
        batches = self._batches(windows)
        return Work(batches, weight=sum(batch.points for batch in batches))

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return quantile_loss(model, batch, self.model.config.quantiles, self.replica.device)

    def validate(self) -> Mapping[str, Mean]:
        batches = self._batches(self.validation)
        if not any(batch.points for batch in batches):
            raise InputError(
                "The validation stretch has no value to score after a history that varies. "
                "Make validation longer, or choose other targets."
            )
        model = pack(self.replica.whole_model(), self.replica.device, self.replica.dtype)
        mine = self.replica.share(batches)
        total = sum(self.loss(model, batch) for batch in mine)
        return {"loss": Mean(total, sum(batch.points for batch in mine))}

    def identity(self) -> Mapping[str, Any]:
        digest = zlib.crc32(self.split.training_end.tobytes() + self.split.seen_end.tobytes())
        for series in self.panel.series:
            digest = zlib.crc32(series.values.tobytes(), digest)
        columns = (column for series in self.panel.series for column in series.covariates.values())
        return {
            "data checksum": digest,
            "covariates' checksum": checksum(pd.util.hash_array(column) for column in columns),
            "horizon": self.split.horizon,
            "context_length": self.context,
            "covariates": [str(name) for name in self.panel.covariates],
            "known covariates": [str(name) for name in self.known],
            "validation windows": len(self.validation),
        }

    def _narrowed(self, series: Series, seed: int) -> Series:
        """The series, or if it has more targets than a batch holds, a random choice of them."""
        if len(series.targets) <= self.most_targets:
            return series
        rows = np.random.default_rng(seed).choice(len(series.targets), self.most_targets, False)
        return series_with(series, rows)

    def _batches(self, windows: Sequence[Window]) -> list[Batch]:
        config, horizon = self.model.config, self.split.horizon
        rows = [len(series.targets) + len(series.covariates) for series, _ in windows]
        tokens = config.tokens(np.minimum([origin for _, origin in windows], self.context), horizon)
        plan = plan_batches(rows, tokens.tolist(), PASS_TOKENS[self.replica.device.type], None)
        return [
            make_batch(
                config, [windows[i] for i in part.members], self.known, self.context, horizon
            )
            for part in plan
        ]


def quantile_loss(
    model: Any, batch: Batch, levels: Sequence[float], device: torch.device
) -> Tensor:
    """Twice the pinball loss, averaged over the model's `levels` and summed over the points."""
    rows, horizon = batch.actual.shape
    forecast = model(batch.tokens.to(device)).reshape(rows, -1, len(levels))[:, :horizon]
    actual = batch.actual.to(device)[..., None]
    errors = torch.where(actual.isnan(), 0, actual - forecast.float())
    return 2 * (errors * (errors.new_tensor(levels) - (errors < 0).float())).mean(-1).sum()


def make_batch(
    config: Config, windows: Sequence[Window], known: Known, context: int, horizon: int
) -> Batch:
    tasks = [series.task(horizon, origin, known) for series, origin in windows]
    actuals = [series.values[:, origin : origin + horizon] for series, origin in windows]
    return batch_of(config, tasks, actuals, context, horizon)


def batch_of(
    config: Config, tasks: Sequence[Task], actuals: Sequence[Floats], context: int, horizon: int
) -> Batch:
    """`actuals` holds what followed each task, as [targets, horizon]."""
    history, future, owners, is_target = stack_rows(tasks, context, horizon)
    actual = np.full_like(future, np.nan)
    actual[is_target] = np.concatenate(actuals)
    groups = None if len(owners) == len(tasks) else owners
    tokens, scaling = tokenize(config, torch.from_numpy(history), torch.from_numpy(future), groups)
    # With no history that varies there is no scale, and the model's output is never used.
    actual[~(np.fmin.reduce(history, axis=1) < np.fmax.reduce(history, axis=1))] = np.nan
    return Batch(tokens, scaling.apply(torch.from_numpy(actual)), int((actual == actual).sum()))
