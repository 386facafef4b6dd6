"""Rows of series as Chronos-2's tokens, packed with no padding.

A row is its history's patches, a separator, and its future patches. A history patch with no value
is left out: nothing attends to it, so it cannot change a forecast.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsrt.models.chronos2.config import Config
from tsrt.models.graphs import bucket
from tsrt.ops.attention import Segments
from tsrt.ops.scaling import Scaling, scale_patches


class Tokens(NamedTuple):
    patches: Tensor  # [tokens, 3 * patch]: times, scaled values, and 1 where a value is known
    positions: Tensor  # [tokens], in patches: the separator is 0, and history is negative
    outputs: Tensor  # the tokens whose states are wanted
    rows: Segments
    groups: Segments | None  # a group's tokens at one position; None if every row stands alone
    output_groups: Segments | None  # the same, among the outputs

    def flatten(self) -> list[Tensor]:
        return [*self[:3], *self.rows, *(self.groups or ()), *(self.output_groups or ())]

    @classmethod
    def unflatten(cls, tensors: list[Tensor]) -> Self:
        patches, positions, outputs, *rest = tensors
        size = len(Segments._fields)
        rows, *groups = (Segments(*rest[i : i + size]) for i in range(0, len(rest), size))
        return cls(patches, positions, outputs, rows, *(groups or (None, None)))

    def to(self, device: torch.device) -> Self:
        return self.unflatten([tensor.to(device) for tensor in self.flatten()])


def tokenize(
    config: Config,
    history: Tensor,
    future: Tensor,
    groups: NDArray[np.integer] | None = None,
    *,
    keep_history: bool = False,
) -> tuple[Tokens, Scaling]:
    """Scale and patch float64 CPU rows, in which NaN is missing or unknown.

    `history` is [rows, time], aligned at its end, and `future` is [rows, horizon]. Rows with equal
    `groups` labels are forecast jointly. The outputs are the future patches, or with
    `keep_history` every token.
    """
    slots, kept, scaling = scale_patches(
        history, future, config.patch, config.time_scale, config.arcsinh
    )
    row, column = kept.numpy().nonzero()
    positions = column - math.ceil(history.shape[1] / config.patch)
    patches = slots.numpy() if len(row) == kept.numel() else slots.numpy()[row, column]

    outputs = np.arange(len(row)) if keep_history else (positions > 0).nonzero()[0]
    across: tuple[Segments | None, Segments | None] = (None, None)
    if groups is not None:
        labels = groups[row] * kept.shape[1] + column
        across = Segments.from_labels(labels), Segments.from_labels(labels[outputs])
    tokens = Tokens(
        torch.from_numpy(patches.reshape(len(row), -1)),
        torch.from_numpy(positions),
        torch.from_numpy(outputs),
        Segments.from_labels(row),
        *across,
    )
    return tokens, scaling


def pad_to_bucket(tokens: Tokens) -> Tokens:
    """The same tokens, and idle ones that stand alone, in shapes that recur between calls."""
    size, outputs = bucket(len(tokens.positions)), bucket(len(tokens.outputs))
    return Tokens(
        _zero_pad(tokens.patches, size),
        _zero_pad(tokens.positions, size),
        _zero_pad(tokens.outputs, outputs),
        tokens.rows.padded(size),
        tokens.groups and tokens.groups.padded(size),
        tokens.output_groups and tokens.output_groups.padded(outputs),
    )


def _zero_pad(tensor: Tensor, size: int) -> Tensor:
    padded = tensor.new_zeros(size, *tensor.shape[1:])
    padded[: len(tensor)] = tensor
    return padded
