"""Every metric by its key, and choosing among them."""

from collections.abc import Iterable
from difflib import get_close_matches

from tsrt.align.metrics.joint import JOINT
from tsrt.align.metrics.univariate import UNIVARIATE
from tsrt.errors import InputError

METRICS = {metric.key: metric for metric in (*UNIVARIATE, *JOINT)}

# Few enough for a small model to learn on a CPU, with some of each kind.
CORE = (
    "mean",
    "std",
    "min",
    "max",
    "min_position",
    "max_position",
    "trend",
    "period",
    "seasonality",
    "autocorrelation",
    "skewness",
    "end_zscore",
    "correlation",
    "change_correlation",
    "lead",
    "mean_correlation",
    "highest_channel",
    "smoothest_channel",
)
_SETS = {"all": tuple(METRICS), "core": CORE}


def select_metrics(names: str | Iterable[str]) -> tuple[str, ...]:
    """The keys for "all", "core", or metrics' own keys, in a list or separated by commas."""
    chosen: set[str] = set()
    for name in ",".join(map(str, [names] if isinstance(names, str) else names)).split(","):
        if (name := name.strip()) not in METRICS and name not in _SETS:
            keys = {term: key for key, m in METRICS.items() for term in (*m.terms, key)}
            close = get_close_matches(name.lower(), keys, n=1)
            hint = f"Did you mean {keys[close[0]]!r}? " if close else ""
            raise InputError(f"No metric is named {name!r}. {hint}tsrt describe --list names them.")
        chosen.update(_SETS.get(name, [name]))
    return tuple(key for key in METRICS if key in chosen)
