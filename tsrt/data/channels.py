"""One case, as an array or a list of channels, to float64 [channels, time]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tsrt.data.nesting import is_sequence
from tsrt.data.tasks import Floats, as_floats
from tsrt.errors import InputError


def lists_channels(item: Any) -> bool:
    is_list = getattr(item, "dtype", object) == object  # noqa: E721 (a dtype, not a type)
    return is_list and len(item) > 0 and all(map(is_sequence, item))


def as_case(
    item: Any, name: str, check_size: Callable[[tuple[int, ...], str], None], end_together: bool
) -> Floats:
    """Shorter channels are padded with NaN, once `check_size` has seen the shape to come."""
    if hasattr(item, "columns"):
        raise InputError(f"{name} is a data frame. Pass df.to_numpy().T, as [channels, time].")
    if not is_sequence(item):
        raise InputError(f"{name} is not an array. For one series, pass [values].")
    if not lists_channels(item):
        case = np.atleast_2d(as_floats(item, name))
        if case.ndim > 2:
            raise InputError(
                f"{name} has shape {case.shape}; a case is [time] or [channels, time]."
            )
        check_size(case.shape, name)
        return case

    check_size(shape := (len(item), max(map(len, item))), name)
    case = np.full(shape, np.nan)
    for index, channel in enumerate(item):
        values = as_floats(channel, f"{name}, channel {index},")
        if values.ndim != 1:
            raise InputError(f"{name}, channel {index}, has shape {values.shape}, not [time].")
        start = shape[1] - len(values) if end_together else 0
        case[index, start : start + len(values)] = values
    return case
