"""Series as a forecaster takes them: checked once, in float64, with categories encoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsrt.data.nesting import is_sequence
from tsrt.data.wording import counted
from tsrt.errors import InputError, warn

Floats = NDArray[np.float64]
MAX_HORIZON = 100_000
_KEYS = ("target", "past_covariates", "future_covariates")
_FEW_VARIATES = 8  # more of one step each are taken for a series on the wrong axis


@dataclass(frozen=True, slots=True)
class Task:
    """Rows that are forecast jointly: the targets, then their covariates. NaN is missing."""

    name: str  # as messages call it: "series 3", "store 'A'"
    history: Floats  # [rows, time]
    targets: int = 1
    future: Floats | None = None  # [rows, horizon]; NaN in the rows that are not known ahead


def make_task(
    name: str,
    target: Any,
    past_covariates: Mapping[Any, Any] | None = None,
    future_covariates: Mapping[Any, Any] | None = None,
    *,
    horizon: int,
) -> Task:
    """Check one target, [time] or [variates, time], and its numeric or categorical covariates."""
    return _assemble(name, as_floats(target, name), past_covariates, future_covariates, horizon)


def _assemble(
    name: str,
    targets: Floats,
    past_covariates: Mapping[Any, Any] | None,
    future_covariates: Mapping[Any, Any] | None,
    horizon: int,
) -> Task:
    if targets.ndim not in (1, 2):
        raise InputError(
            f"{name} has shape {targets.shape}; a target is [time] or [variates, time]."
        )
    targets = targets[None] if targets.ndim == 1 else targets
    if targets.size == 0:
        raise InputError(f"{name} is empty. Give it at least one value, or leave it out.")
    if not past_covariates and not future_covariates:
        return Task(name, targets, len(targets))

    past, future = past_covariates or {}, future_covariates or {}
    if unknown := [key for key in future if key not in past]:
        raise InputError(
            f"{name}: the future covariate {unknown[0]!r} has no history. "
            "Add it to past_covariates."
        )
    history = np.empty((len(targets) + len(past), targets.shape[1]))
    history[: len(targets)] = targets
    ahead = np.full((len(history), horizon), np.nan)
    for row, (key, values) in enumerate(past.items(), start=len(targets)):
        label = f"{name}, covariate {key!r},"
        _check_length(values, targets.shape[1], label, "past values, as the target has")
        known = future.get(key)
        if known is None or np.shape(known) == (0,):
            known = None
        else:
            _check_length(known, horizon, label, "future values, one for each forecast step")
        history[row], ahead[row] = _encode(values, known, targets, label)
    return Task(name, history, len(targets), ahead)


def make_tasks(series: Any, horizon: int) -> tuple[list[Task], bool]:
    """Check what `predict` was given. Also says whether its targets have a variates axis."""
    if hasattr(series, "columns"):
        raise InputError("predict takes arrays or dicts. For a data frame, call predict_df.")
    if getattr(series, "ndim", 0) == 2:
        refuse_column(len(series), series.shape[1], "series")
        if _is_clean(series):  # checking row by row would outlast a GPU's work
            rows = series.astype(np.float64, copy=False)[:, None]
            return [Task(f"series {index}", row) for index, row in enumerate(rows)], False
    if getattr(series, "ndim", 0):
        series = list(series.detach().cpu() if hasattr(series, "detach") else series)
    if isinstance(series, str | bytes) or not isinstance(series, Sequence):
        raise InputError("series must be a list of arrays or dicts, or an array [series, time].")
    if len(series) == 0:
        raise InputError("series is empty. Give at least one.")

    tasks, has_variates = [], False
    for index, item in enumerate(series):
        name = f"series {index}"
        target, past, future = _fields(item, name) if isinstance(item, Mapping) else (item, {}, {})
        target = as_floats(target, name)
        if target.ndim == 0:
            raise InputError(f"{name} is a single number. To forecast one series, pass [values].")
        has_variates |= target.ndim == 2
        tasks.append(_assemble(name, target, past, future, horizon))
        if tasks[-1].targets != tasks[0].targets:
            raise InputError(
                f"{name} has {tasks[-1].targets} targets and series 0 has {tasks[0].targets}. "
                "Forecast them in separate calls."
            )
    if tasks[0].targets > _FEW_VARIATES:
        refuse_column(tasks[0].targets, max(task.history.shape[1] for task in tasks), "series[0]")
    return tasks, has_variates


def _is_clean(array: Any) -> bool:
    """Whether it is an array of real numbers with nothing to refuse or repair."""
    is_real = type(array) is np.ndarray and array.dtype.kind in "fiu" and array.itemsize <= 8
    return is_real and array.size > 0 and not np.isinf(array).any()


def refuse_column(rows: int, steps: int, name: str) -> None:
    """A [time, 1] column would pass for many series of one step."""
    if steps == 1 < rows:
        raise InputError(
            f"{name} holds {rows:,} series of one step each. Time is the last axis: drop the "
            f"axis of length 1, or pass {name}.T."
        )


def as_floats(values: Any, name: str) -> Floats:
    """Numbers from a list, an array or a tensor, with NaN for whatever is missing or infinite."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.numpy() if values.is_complex() else values.double().numpy()
    elif isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype == object:
            import pandas as pd

            array = np.where(pd.isna(array), np.nan, array)
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        _refuse_ragged(values, name)
        raise InputError(f"{name} is not an array of real numbers: {error}.") from error
    infinite = np.isinf(array)
    if count := np.count_nonzero(infinite):
        warn(f"{name} has {counted(count, 'infinite value')}, treated as missing.")
        array = np.where(infinite, np.nan, array)
    return array


def _refuse_ragged(values: Any, name: str) -> None:
    if not is_sequence(values) or not any(map(is_sequence, values)):
        return
    if not all(map(is_sequence, values)):
        raise InputError(f"{name} mixes numbers and lists. Give [time] or [channels, time].")
    if len(lengths := set(map(len, values))) > 1:
        raise InputError(
            f"{name} has channels of unequal lengths, {min(lengths):,} to {max(lengths):,} steps. "
            "Pad the shorter ones with NaN, so that their steps line up."
        )


def _fields(item: Mapping[str, Any], name: str) -> list[Any]:
    if unknown := [key for key in item if key not in _KEYS]:
        raise InputError(f"{name} has the key {unknown[0]!r}; the keys are {', '.join(_KEYS)}.")
    if "target" not in item:
        raise InputError(f"{name} has no 'target'.")
    for key in _KEYS[1:]:
        if not isinstance(item.get(key), Mapping | None):
            raise InputError(f"{name}: {key} must be a dict from names to values.")
    return [item.get(key) for key in _KEYS]


def _check_length(values: Any, length: int, label: str, what: str) -> None:
    shape = values.shape if hasattr(values, "shape") else np.array(values, dtype=object).shape
    if tuple(shape) != (length,):
        raise InputError(f"{label} has shape {tuple(shape)}; it needs {length:,} {what}.")


def _encode(past: Any, future: Any, targets: Floats, label: str) -> tuple[Floats, Floats | float]:
    """One covariate as numbers. Its future is NaN where that is unknown."""
    if not _is_categorical(past):
        return as_floats(past, label), np.nan if future is None else as_floats(future, label)

    import pandas as pd

    # Codes come from this series alone, so that no other series can change its forecast.
    known = pd.Categorical(past)
    missing, unseen = len(known.categories), len(known.categories) + 1
    codes = np.where(known.codes < 0, missing, known.codes.astype(np.intp))
    if len(targets) == 1:
        values = _mean_by_code(codes, targets[0], unseen + 1)
    else:
        values = np.append(np.arange(unseen, dtype=np.float64), np.nan)
    if future is None:
        return values[codes], np.nan
    future = pd.Index(np.asarray(future, dtype=object))
    ahead = known.categories.astype(object).get_indexer(future.astype(object))
    ahead = np.where(ahead >= 0, ahead, np.where(future.isna(), missing, unseen))
    return values[codes], values[ahead]


def _is_categorical(values: Any) -> bool:
    if hasattr(values, "detach") or (isinstance(values, np.ndarray) and values.dtype.kind in "fiu"):
        return False

    from pandas.api.types import infer_dtype

    numeric = ("floating", "integer", "mixed-integer-float", "integer-na", "decimal", "empty")
    return infer_dtype(values, skipna=True) not in numeric


def _mean_by_code(codes: NDArray[np.intp], target: Floats, count: int) -> Floats:
    """Each category's mean target, shrunk by one observation towards the overall mean."""
    observed = ~np.isnan(target)
    overall = target[observed].mean() if observed.any() else 0.0
    excess = np.bincount(codes[observed], target[observed] - overall, minlength=count)
    return overall + excess / (1 + np.bincount(codes[observed], minlength=count))
