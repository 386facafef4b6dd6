"""Point forecasts of many histories, in as few passes of the network as will do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tsrt.data.tasks import Floats
from tsrt.forecast.vision.history import last_steps, standardize
from tsrt.forecast.vision.layouts import Window
from tsrt.forecast.vision.model import VisionModel
from tsrt.models.overlap import run_batches
from tsrt.models.vision.engine import Engine

LOOKBACK_PERIODS, LOOKBACK_HORIZONS = 120, 4
Input = tuple[Window, np.ndarray]  # z-scores [variates, length] in float32


class Runner(Protocol):
    """From inputs to z-scores [variates, horizon], each with its index, in any order."""

    def __call__(self, inputs: Sequence[Input], limit: int) -> Iterator[tuple[int, Tensor]]: ...


class PackedRunner:
    """Draws on the host, so that series of any lengths and periods share the network's batches."""

    def __init__(self, model: VisionModel, device: torch.device, dtype: torch.dtype) -> None:
        self.engine = Engine(model.network, device, dtype)
        self.layout = lru_cache(maxsize=64)(model.layout)
        self.tokens = (model.size // 16) ** 2  # Swin's work is about that of a ViT's patches

    def __call__(self, inputs: Sequence[Input], limit: int) -> Iterator[tuple[int, Tensor]]:
        layouts = {window: self.layout(window) for window in {window for window, _ in inputs}}
        keys = [layouts[window].batch_key for window, _ in inputs]
        order = sorted(range(len(inputs)), key=lambda i: (keys[i], inputs[i][0]))
        size = min(limit, self.engine.batch_size(self.tokens))
        groups = [list(alike) for _, alike in groupby(order, keys.__getitem__)]
        batches = [batch for group in groups for batch in _split(group, size)]

        @torch.inference_mode()
        def forecast(batch: list[int]) -> list[Tensor]:
            runs = [(layouts[w], list(run)) for w, run in groupby(batch, lambda i: inputs[i][0])]
            drawn = [layout.draw(_stack(inputs, run)) for layout, run in runs]
            outputs = self.engine(*map(torch.cat, zip(*drawn, strict=True)), tokens=self.tokens)
            parts = zip(runs, outputs.split([len(run) for _, run in runs]), strict=True)
            return [scores for (layout, _), part in parts for scores in layout.read(part)]

        found = chain.from_iterable(run_batches(forecast, batches, self.engine.device))
        return zip(order, found, strict=True)


@dataclass(frozen=True)
class ModuleRunner:
    """For a function that does what `WindowModel` does, such as an exported graph."""

    run: Callable[[Tensor], Tensor]

    def __call__(self, inputs: Sequence[Input], limit: int) -> Iterator[tuple[int, Tensor]]:
        window = inputs[0][0]
        for batch in _split(list(range(len(inputs))), min(limit, 64)):
            found = self.run(_stack(inputs, batch).squeeze(1))
            yield from zip(batch, found.reshape(-1, window.variates, window.horizon), strict=True)


@dataclass(frozen=True)
class Job:
    history: Floats  # [variates, time]; each variate has an observed value
    period: int
    steps: int


@dataclass(frozen=True)
class Planner:
    """Chooses each pass's window."""

    fixed: Window | None  # the only one that the model takes
    reach: int  # look-backs that the masked part of an image can hold
    context_length: int | None = None

    def __call__(self, job: Job, horizon: int) -> Window:
        if self.fixed:
            return self.fixed
        variates, available = job.history.shape
        period = job.period if job.period <= available else 1
        length = min(available, self.context_length or default_lookback(period, horizon))
        return Window(length, period, min(horizon, self.reach * length), variates)


def default_lookback(period: int, horizon: int) -> int:
    return max(LOOKBACK_PERIODS, -(-LOOKBACK_HORIZONS * horizon // period)) * period


@torch.inference_mode()
def medians(
    run: Runner,
    plan: Planner,
    jobs: Sequence[Job],
    horizon: int,
    limit: int,
    advance: Callable[[float], None],
) -> list[Floats]:
    """Each job's first steps of a forecast over `horizon`. `advance` counts up to the jobs.

    Where one pass falls short, the next takes its forecast as history. Equal inputs, as a
    backtest's origins and the earlier ones of their intervals make, are computed once.
    """
    ahead = [np.empty((len(job.history), 0)) for job in jobs]
    while waiting := [i for i, job in enumerate(jobs) if ahead[i].shape[1] < job.steps]:
        askers: dict[tuple[Window, bytes], list[tuple[int, Floats, Floats]]] = {}
        for index in waiting:
            job = jobs[index]
            if done := ahead[index].shape[1]:
                job = Job(np.hstack([job.history, ahead[index]]), job.period, job.steps)
            window = plan(job, horizon - done)
            scores, mean, deviation = standardize(
                last_steps(job.history, window.length, min(job.period, window.length))
            )
            key = (window, scores.astype(np.float32).tobytes())
            askers.setdefault(key, []).append((index, mean, deviation))
        inputs = [(w, np.frombuffer(raw, np.float32).reshape(w.variates, -1)) for w, raw in askers]
        groups = list(askers.values())
        for place, scores_ahead in run(inputs, limit):
            for index, mean, deviation in groups[place]:
                left = jobs[index].steps - ahead[index].shape[1]
                steps = mean + deviation * scores_ahead.numpy()[:, :left]
                ahead[index] = np.hstack([ahead[index], steps])
                advance(steps.shape[1] / jobs[index].steps)
    return ahead


def _split(items: list[int], most: int) -> list[list[int]]:
    return [part.tolist() for part in np.array_split(items, -(-len(items) // most))]


def _stack(inputs: Sequence[Input], indices: Sequence[int]) -> Tensor:
    return torch.from_numpy(np.stack([inputs[index][1] for index in indices]))
