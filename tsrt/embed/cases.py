"""What `embed` was given, checked once: a list of float64 [channels, time], with NaN as missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tsrt.data.channels import as_case
from tsrt.data.nesting import is_sequence
from tsrt.data.tasks import Floats, as_floats, refuse_column
from tsrt.errors import InputError, warn
from tsrt.ops.patching import LARGEST

MAX_LENGTH = 10_000_000
MAX_CASE_VALUES = 250_000_000


def make_cases(given: Any, names: Sequence[str] | None) -> list[Floats]:
    """Channels of unequal lengths are aligned at their ends."""
    if hasattr(given, "columns"):
        raise InputError(
            "embed takes arrays, not a data frame. If each row is a case, pass df.to_numpy(); "
            "if each column is a channel of one case, pass [df.to_numpy().T]."
        )
    if not is_sequence(given):
        raise InputError("X must be a list of arrays, or an array [cases, channels, time].")
    if len(given) == 0:
        raise InputError("X is empty. Give at least one case.")
    if names is not None and len(names) != len(given):
        raise InputError(f"There are {len(names):,} names for {len(given):,} cases.")
    names = [f"case {index}" for index in range(len(given))] if names is None else list(names)

    if getattr(given, "ndim", 0) in (2, 3) and given.dtype != object:  # checked in one sweep
        _check_shape(tuple(given.shape[1:]), names[0])
        block = as_floats(given, "X").reshape(len(given), -1, given.shape[-1])
        cases, blocks = list(block), [block]
    else:
        named = zip(given, names, strict=True)
        cases = blocks = [as_case(*pair, _check_shape, end_together=True) for pair in named]
    refuse_column(sum(map(len, cases)), max(case.shape[1] for case in cases), "X")
    low, high = (
        np.concatenate([extreme.reduce(block, axis=-1).ravel() for block in blocks])
        for extreme in (np.fmin, np.fmax)
    )
    _check_ranges(low, high, [len(case) for case in cases], names)
    return cases


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if 0 in shape:
        raise InputError(f"{name} is empty. Give it at least one value, or leave it out.")
    if shape[-1] > MAX_LENGTH or np.prod(shape) > MAX_CASE_VALUES:
        raise InputError(
            f"{name} has shape {shape}, over the limit of {MAX_LENGTH:,} steps or "
            f"{MAX_CASE_VALUES:,} values in a case. Cut it into several."
        )


def _check_ranges(low: Floats, high: Floats, channels: list[int], names: Sequence[str]) -> None:
    """`low` and `high` hold each channel's extremes, case after case."""
    starts = np.cumsum([0, *channels[:-1]])

    def which(faulty: np.ndarray) -> str:
        rows = np.flatnonzero(faulty)
        case = int(np.searchsorted(starts, rows[0], side="right")) - 1
        name = names[case] + (f", channel {rows[0] - starts[case]}" * (channels[case] > 1))
        return name + (f" and {len(rows) - 1:,} more" * (len(rows) > 1))

    empty = np.isnan(low)
    if (blank := np.logical_and.reduceat(empty, starts)).any():
        raise InputError(f"{names[int(blank.argmax())]} has only missing values. Leave it out.")
    if (huge := np.maximum(-low, high) >= LARGEST).any():
        raise InputError(f"Values must be below {LARGEST:g} in size. Rescale {which(huge)}.")
    if empty.any():
        warn(f"Left out for having only missing values: {which(empty)}.")
