"""MOMENT and Chronos-2 behind one interface: rows of series in, their patches' states out."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsrt.data.tasks import Floats
from tsrt.models.chronos2.engine import Engine
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.chronos2.tokens import tokenize
from tsrt.models.graphs import bucket, graphs_for
from tsrt.models.hardware import batch_tokens
from tsrt.models.layers import pack
from tsrt.models.moment.model import Moment
from tsrt.models.moment.windows import packed_windows
from tsrt.ops.attention import Segments
from tsrt.ops.patching import EPSILON

Indices = NDArray[np.intp]


class Piece(NamedTuple):
    """A part of a case that the model encodes without the rest."""

    values: Floats  # [rows, time]
    channels: list[int]  # each row's
    age: int  # patches between its end and the case's


class States(NamedTuple):
    """The final states of some patches that hold a value."""

    values: Tensor  # [patches, width], on the device
    rows: Indices
    ages: Indices  # 0 for the last patch of a row


class Backbone(ABC):
    """Packed weights on one device, and CUDA graphs on a GPU."""

    extra_tokens = 0  # in each row, beside its patches

    @abstractmethod
    def split(self, case: Floats) -> Iterator[Piece]:
        """A case's pieces. Each of their rows holds a value."""

    @abstractmethod
    def encode(self, history: Floats, owners: Indices) -> Iterator[States]:
        """Encode rows that are aligned at their end. `owners` gives each row's piece."""


class MomentBackbone(Backbone):
    def __init__(self, model: Moment, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.config = pack(model, device, dtype), model.config
        self.forward, self.device = partial(_moment_pass, self.model), device
        self.graphs = graphs_for(self.forward, device, self.config.head_width)
        self.lock = threading.Lock()  # a CPU pass takes every core

    def split(self, case: Floats) -> Iterator[Piece]:
        for channel, first in enumerate(case[:, 0].tolist()):
            start = 0 if first == first else int(np.isnan(case[channel]).argmin())
            if start or first == first:
                yield Piece(case[channel : channel + 1, start:], [channel], 0)

    def encode(self, history: Floats, owners: Indices) -> Iterator[States]:
        history = magnify_faint(history)
        patch, rows = self.config.patch, len(history)
        patches = -(-history.shape[1] // patch)
        budget = batch_tokens(self.device)
        graphs = self.graphs if rows * patches <= budget else None
        if graphs:  # padding costs only the input layer, so these buckets can be few and coarse
            rows, patches = (1 << (size - 1).bit_length() for size in (rows, patches))
        series = np.full((rows, patches * patch), np.nan)
        series[: len(history), -history.shape[1] :] = history
        valid = (series == series).reshape(rows, patches, patch).any(-1)

        if not graphs:
            tokens = self.model.embed(torch.from_numpy(series).to(self.device)).tokens.flatten(0, 1)
        for run, windows in packed_windows(valid, self.config.window, budget):
            if graphs:
                size = bucket(len(run))
                inputs = map(torch.from_numpy, (series, np.resize(run, size)))
                states = graphs([*inputs, *windows.padded(size)])[: len(run)]
            else:
                places = torch.from_numpy(run).to(self.device)
                with self.lock:
                    states = self.model.encode(tokens[places], places, windows.to(self.device))
            yield States(states, run // patches, patches - 1 - run % patches)


class Chronos2Backbone(Backbone):
    """A case's channels attend to one another, and to a separator and one empty future patch."""

    extra_tokens = 2

    def __init__(self, model: Chronos2, device: torch.device, dtype: torch.dtype) -> None:
        self.engine = Engine(model, device, dtype, Chronos2.encode)
        self.config, self.device = model.config, device

    def split(self, case: Floats) -> Iterator[Piece]:
        patch = self.config.patch
        window = max(self.config.context_length // patch, 1) * patch
        for end in range(case.shape[1], 0, -window):
            values = case[:, max(end - window, 0) : end]
            if channels := np.flatnonzero((values == values).any(1)).tolist():
                rows = values if len(channels) == len(values) else values[channels]
                yield Piece(rows, channels, (case.shape[1] - end) // patch)

    def encode(self, history: Floats, owners: Indices) -> Iterator[States]:
        past = torch.from_numpy(history)
        future = past.new_full((len(past), self.config.patch), torch.nan)
        groups = None if owners[-1] == len(owners) - 1 else owners
        tokens, _ = tokenize(self.config, past, future, groups, keep_history=True)
        kept = (tokens.positions < 0).nonzero()[:, 0]
        states = self.engine.run(tokens, self.device)[kept.to(self.device)]
        yield States(states, tokens.rows.owners[kept].numpy(), -1 - tokens.positions[kept].numpy())


def _moment_pass(model: Moment, inputs: list[Tensor]) -> Tensor:
    series, places, *windows = inputs
    tokens = model.embed(series).tokens.flatten(0, 1)
    return model.encode(tokens[places], places, Segments(*windows))


def magnify_faint(rows: Floats) -> Floats:
    """Stretch rows that the epsilon in MOMENT's scale would flatten, unless they are rounding."""
    low, high = (extreme.reduce(rows, axis=1, keepdims=True) for extreme in (np.fmin, np.fmax))
    span = high - low
    faint = (span < 10 * EPSILON) & (span > 1e-6 * np.abs(high))
    return np.divide(rows - low, span, out=rows.copy(), where=faint) if faint.any() else rows
