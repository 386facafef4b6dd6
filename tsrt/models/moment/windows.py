"""Which of MOMENT's patches attend to one another: the valid ones of one window of one row."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsrt.ops.attention import Segments


def packed_windows(
    valid: NDArray[np.bool_], window: int, budget: int
) -> Iterator[tuple[NDArray[np.intp], Segments]]:
    """The valid patches of [rows, patches] as flat indices, in runs of about `budget` tokens."""
    places = np.flatnonzero(valid)
    row, column = np.divmod(places, valid.shape[1])
    labels = row * valid.shape[1] + (valid.shape[1] - 1 - column) // window
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    cuts = starts[1:][np.diff(starts // budget) > 0]
    for run, run_labels in zip(np.split(places, cuts), np.split(labels, cuts), strict=True):
        yield run, Segments.from_labels(run_labels)


def dense_windows(valid: Tensor, window: int) -> Segments:
    """The same segments over every patch, with no shape that depends on the values.

    Each window's empty patches form a second segment. All of those come last, so running counts
    give the order, and no sort is needed.
    """
    rows, patches = valid.shape
    count = (patches + window - 1) // window
    spare = count * window - patches  # the first window is short by this many

    def steps(size: int) -> Tensor:
        return torch.arange(size, device=valid.device)

    # Flat throughout: an export would fix whether an axis of windows has one entry or more.
    index, windows, valid = steps(rows * patches), steps(rows * count), valid.flatten()
    owners = (index + (index // patches + 1) * spare) // window
    row = windows // count
    starts = torch.maximum(windows * window - (row + 1) * spare, row * patches)
    running = valid.long().cumsum(0)
    before = running - valid.long()
    among_empty = running[-1:] + index - before
    slots = before.where(valid, among_empty)
    return Segments(
        order=index.scatter(0, slots, index),
        offsets=torch.cat([before[starts], among_empty[starts], index[-1:] + 1]),
        owners=index.scatter(0, slots, owners.where(valid, owners + rows * count)),
        steps=steps(window),
    )
