"""Cases and labels, checked once: a list of float64 [channels, time], and classes with codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.channels import as_case, lists_channels
from tsrt.data.nesting import is_sequence
from tsrt.data.tasks import Floats, as_floats
from tsrt.data.wording import counted, listed
from tsrt.errors import InputError, warn

MAX_CASE_VALUES = 50_000_000
LARGEST = 1e100
Codes = NDArray[np.int64]
_SHAPES = "an array [cases, time] or [cases, channels, time], or a list of cases"


def make_cases(X: Any, channels: int | None = None) -> list[Floats]:
    """Every case needs `channels` channels, or as many as the first. NaN at its end is padding."""
    if hasattr(X, "columns"):  # a row a case, as in scikit-learn
        X = X.to_numpy()
    if not is_sequence(X):
        raise InputError(f"X must be {_SHAPES}, not a {type(X).__name__}.")
    if len(X) == 0:
        raise InputError("X is empty. Give at least one case.")
    if getattr(X, "ndim", 0) in (2, 3) and not (X.dtype == object and lists_channels(X[0])):
        X = as_floats(X, "X")  # in one sweep, with one warning
    if _is_complete(X, channels):
        return list(X.reshape(len(X), -1, X.shape[-1]))
    cases = [_case(item, f"Case {index}") for index, item in enumerate(X)]
    if all(case.shape[1] == 1 for case in cases):
        raise InputError(f"Every case has only one step. Time is the last axis of {_SHAPES}.")
    expected = channels or len(cases[0])
    for index, case in enumerate(cases):
        if len(case) != expected:
            source = "the classifier was fitted on" if channels else "case 0 has"
            raise InputError(
                f"Case {index} has {counted(len(case), 'channel')}, and {source} {expected:,}. "
                "Give each case the same channels, as [channels, time]."
            )
    for index, case in enumerate(cases):
        if (case == case).any(0).sum() == 1:
            raise InputError(f"Case {index} has only one step, and so no shape. Leave it out.")
    if blank := [index for index, case in enumerate(cases) if np.isnan(case).all(1).any()]:
        warn(f"A channel with only missing values is drawn flat. Cases: {listed(blank)}.")
    return cases


def encode_labels(y: Any, count: int) -> tuple[NDArray[Any], Codes]:
    """The sorted classes, and each case's place among them."""
    labels = check_labels(y, count)
    if labels.dtype.kind == "f" and (labels != labels.round()).any():
        raise InputError("y holds fractions, as a continuous target does. Give class labels.")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        raise InputError(
            f"There is only one class, {listed(classes.tolist())}. Give cases of at least two."
        )
    return classes, codes.astype(np.int64)


def check_labels(y: Any, count: int) -> NDArray[Any]:
    """`count` labels, all text or all numbers."""
    if not (is_sequence(y) or hasattr(y, "__array__")):
        raise InputError("y must be a list or an array, with a class for each case.")
    labels = np.asarray(y, dtype=object if isinstance(y, Sequence) else None)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (count,):
        raise InputError(
            f"y has shape {labels.shape}, for {counted(count, 'case')}. Give one each."
        )
    if (missing := pd.isna(labels)).any():
        raise InputError(f"Case {missing.argmax()} has no label. Give it one, or leave it out.")
    kind = pd.api.types.infer_dtype(labels)
    if kind not in ("string", "boolean", "integer", "floating", "mixed-integer-float"):
        raise InputError(f"Labels must be all text or all numbers, and y's are {kind}.")
    return np.array(labels.tolist()) if labels.dtype == object else labels


def _is_complete(X: Any, channels: int | None) -> bool:
    """Whether it is one array with nothing to trim or refuse. Case by case would outlast a GPU."""
    if type(X) is not np.ndarray or X.dtype != np.float64 or X.ndim not in (2, 3):
        return False
    fits = X.shape[-1] > 1 and 0 < X[0].size <= MAX_CASE_VALUES
    fits = fits and channels in (None, X[0].size // X.shape[-1])
    return fits and -LARGEST <= X.min() <= X.max() <= LARGEST


def _case(item: Any, name: str) -> Floats:
    case = as_case(item, name, _check_size, end_together=False)
    observed = np.flatnonzero((case == case).any(0))
    if not len(observed):
        raise InputError(f"{name} has no values. Leave it out.")
    if np.nanmax(np.abs(case)) > LARGEST:
        raise InputError(f"{name} has values past {LARGEST:g}. Divide the cases by a constant.")
    return case[:, : observed[-1] + 1]


def _check_size(shape: tuple[int, ...], name: str) -> None:
    if shape[0] * shape[1] > MAX_CASE_VALUES:
        raise InputError(
            f"{name} has shape {shape}, over the limit of {MAX_CASE_VALUES:,} values. Cut it up."
        )
