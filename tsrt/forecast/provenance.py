"""What data a tuned model has seen, kept as hashes, and finding that data again.

A target counts as seen if it has the same id, name and dates as a tuned one, or, under any name,
if it begins with the same values or holds one of a few stretches of them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsrt.data.panel import Panel, Series
from tsrt.data.tasks import Floats

Hashes = NDArray[np.uint64]
Record = dict[str, Any]
STRETCH = 16
STRETCHES = 4  # a target's, from its start to its end
_LEAST_DISTINCT = 8  # a plainer stretch, as of sparse counts, recurs in unrelated series
_ODD = np.uint64(0x9E3779B97F4A7C15)


def with_seen(provenance: Mapping[str, Any], panel: Panel, ends: Sequence[int]) -> dict[str, Any]:
    """A model's `provenance` once it has been tuned on each series' first `ends` steps too."""
    return {**provenance, "seen": provenance.get("seen", []) + record_seen(panel, ends)}


def record_seen(panel: Panel, ends: Sequence[int]) -> list[Record]:
    """One record for each target, of its first `ends[series]` steps."""
    records = []
    for series, end in zip(panel.series, ends, strict=True):
        for target, values in zip(series.targets, series.values[:, :end], strict=True):
            if np.isnan(values).all():
                continue
            record = {"start": f"{_starts(values)[-1]:x}", "stretches": _landmarks(values)}
            if (dates := _dates(series, end)) is not None:
                record |= {"name": _name(series, target), "dates": dates[[0, -1]].tolist()}
            records.append(record)
    return records


def tuned_on(forecaster: Any) -> list[Record]:
    """The records that a forecaster's module keeps, if it has one."""
    return getattr(getattr(forecaster, "model", None), "provenance", {}).get("seen", [])


def seen_steps(records: Sequence[Record], panel: Panel) -> NDArray[np.intp]:
    """For each series, the step after the last one that `records` cover; 0 if they cover none."""
    starts = np.unique(np.array([int(record["start"], 16) for record in records], np.uint64))
    remaining: dict[int, int] = defaultdict(int)
    spans = defaultdict(list)
    for record in records:
        for code, steps in record["stretches"].items():
            remaining[int(code, 16)] = max(remaining[int(code, 16)], steps)
        if "dates" in record:
            spans[record["name"]].append(record["dates"])
    landmarks = np.array(sorted(remaining), np.uint64)

    def seen(series: Series, target: Hashable, values: Floats) -> int:
        ends = [0, *(np.flatnonzero(_among(_starts(values), starts)) + 1)]
        stretches = _stretches(values)
        places = np.flatnonzero(_among(stretches, landmarks))
        codes, first = np.unique(stretches[places], return_index=True)
        ends += [places[i] + remaining[code] for code, i in zip(codes.tolist(), first, strict=True)]
        named = spans.get(_name(series, target), ())
        if named and (dates := _dates(series, len(series))) is not None:
            ends += [dates.searchsorted(to, "right") for since, to in named if dates[-1] >= since]
        return min(max(ends), len(series))

    return np.array(
        [
            max(seen(series, *row) for row in zip(series.targets, series.values, strict=True))
            for series in panel.series
        ]
    )


def _landmarks(values: Floats) -> dict[str, int]:
    """Hashes of varied stretches, and how many steps were seen from each one's first occurrence."""
    stretches, found = _stretches(values), {}
    for place in np.linspace(0, len(stretches) - 1, min(STRETCHES, len(stretches)), dtype=int):
        if len(np.unique(_mixed(values[place : place + STRETCH]))) >= _LEAST_DISTINCT:
            first = int(np.argmax(stretches == stretches[place]))
            found[f"{stretches[place]:x}"] = len(values) - first
    return found


def _mixed(values: Floats) -> Hashes:
    """A hash of each value's float32 form, so that a copy in that type is recognised."""
    fraction, exponent = np.frexp(np.nan_to_num(values, nan=np.pi))
    fraction, carry = np.frexp(fraction.astype(np.float32) + np.float32(0))  # no range limit, no -0
    high = (exponent + carry + 2048).astype(np.uint64) << np.uint64(32)
    return _scrambled(high | fraction.view(np.uint32).astype(np.uint64))


def _scrambled(bits: Hashes) -> Hashes:
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(31))) * _ODD
    return bits


def _starts(values: Floats) -> Hashes:
    """A hash of values[:1], of values[:2], and so on."""
    placed = _mixed(values)
    placed += np.arange(len(values), dtype=np.uint64)
    return _scrambled(placed).cumsum(dtype=np.uint64)


def _stretches(values: Floats) -> Hashes:
    """A hash of every run of STRETCH values."""
    mixed, count = _mixed(values), max(len(values) - STRETCH + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(STRETCH):
        hashes = hashes * _ODD + mixed[offset : offset + count]
    return hashes


def _among(hashes: Hashes, ordered: Hashes) -> NDArray[np.bool_]:
    return ordered.searchsorted(hashes, "right") > ordered.searchsorted(hashes)


def _name(series: Series, target: Hashable) -> str:
    return hashlib.sha256(repr([*map(str, series.key), str(target)]).encode()).hexdigest()[:16]


def _dates(series: Series, end: int) -> NDArray[np.int64] | None:
    """The first `end` steps in microseconds since 1970, if they are dates."""
    if series.calendar.clock.unit is None:
        return None
    return series.times(0, end).values.astype("M8[us]").view(np.int64)
