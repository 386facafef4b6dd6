"""Labelled series for classification: `.ts` files and the UCR archive's `.tsv`."""

import re
from dataclasses import dataclass
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.data.class_column import class_column, could_be_classes, ends
from tsrt.data.names import CLASS_NAMES, bare
from tsrt.data.sources import as_utf8, read_bytes
from tsrt.data.table import tidy
from tsrt.data.tasks import Floats
from tsrt.data.wording import counted, listed
from tsrt.errors import InputError, warn

_COMMENT = re.compile(r"%|#(?!(N/A|[A-Z/0]+[!?])[\t;,])")  # a case may begin with #DIV/0!
_STAMPED = re.compile(r"\(([^()]*),([^(),]*)\)")
_OUTER_COLON = re.compile(r"(?<=\))\s*:|^\s*:")


@dataclass(frozen=True, slots=True)
class Cases:
    """The cases of one file. NaN is missing."""

    source: str
    series: list[Floats]  # each [channels, time]; lengths may differ
    labels: NDArray[np.str_] | Floats | None  # classes as spelled, or numbers to regress on

    @property
    def classes(self) -> NDArray[np.str_] | None:
        """The labels, if they are classes."""
        is_text = self.labels is not None and self.labels.dtype.kind == "U"
        return np.asarray(self.labels, dtype=str) if is_text else None


def read_cases(path: str | PathLike[str], encoding: str | None = None) -> Cases:
    """Read a `.ts` file, or a UCR file: a case a line, its class first or last."""
    data, source = read_bytes(path)
    text = str(as_utf8(data, source, encoding), "utf-8")
    lines = [
        (f"{source}, line {number}", line)
        for number, raw in enumerate(re.split(r"\r\n?|\n", text), start=1)
        if (line := tidy(raw)) and not _COMMENT.match(line)
    ]
    tagged = any(line.startswith("@") for _, line in lines[:100])
    cases = _read_ts(source, lines) if tagged else _read_ucr(source, lines)
    if not cases.series:
        raise InputError(f"{source} has no cases.")
    if infinite := sum(int(np.isinf(case).sum()) for case in cases.series):
        warn(f"{source} has {counted(infinite, 'infinite value')}, treated as missing.")
        for case in cases.series:
            case[np.isinf(case)] = np.nan
    return cases


def _read_ucr(source: str, lines: list[tuple[str, str]]) -> Cases:
    if (column := _named_column(lines)) is not None:
        lines = lines[1:]
    else:
        column = _unnamed_column(source, lines)
    series, labels = [], []
    for place, line in lines:
        cells = _cells(line)
        label = cells.pop(column) if column < len(cells) else ""
        values = _numbers(cells, place)
        observed = np.flatnonzero(~np.isnan(values))
        if not len(observed) or not label.strip():
            raise InputError(f"{place}: a case is a class and its values, with tabs between.")
        series.append(values[None, : observed[-1] + 1])  # the archive pads short cases with NaN
        labels.append(_class_name(label.strip()))
    if len(series) > 2 and labels.count(labels[0]) == 1 and _counts_up(series[0][0]):
        raise InputError(f"{lines[0][0]} is a header. Remove it, or read the file with --table.")
    return Cases(source, series, np.array(labels))


def _cells(line: str) -> list[str]:
    mark = next((mark for mark in "\t;," if mark in line), None)
    return line.replace('"', "").rstrip(mark).split(mark) or [""]


def _named_column(lines: list[tuple[str, str]]) -> int | None:
    """The column that a header calls the class, if there is one and all others are steps."""
    header = _cells(lines[0][1]) if lines else []
    names = list(map(bare, header))
    if (column := next((names.index(n) for n in CLASS_NAMES if n in names), None)) is None:
        return None
    if any(header[column] in line for _, line in lines[1:]):  # a class may be called "target"
        return None
    if len({re.sub(r"\d+", "", name) for name in names[:column] + names[column + 1 :]}) > 1:
        raise InputError(f"{lines[0][0]} is a header with more than steps in it. Add --table.")
    return column


def _unnamed_column(source: str, lines: list[tuple[str, str]]) -> int:
    """Where neither end stands out, the archive's order holds."""
    rows = [[cell.strip() for cell in ends(_cells(line))] for _, line in lines]
    if (column := class_column(rows, source)) is not None:
        return column
    for end in 0, -1:
        if could_be_classes([row[end] for row in rows]):
            return end
    raise InputError(
        f"{source}: neither the first column nor the last holds classes. If the cases have none, "
        "add --table."
    )


def _counts_up(values: Floats) -> bool:
    return len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _class_name(label: str) -> str:
    """Older UCR files write class 1 as 1.0000000e+00."""
    return f"{float(label):g}" if re.fullmatch(r"-?\d\.\d+[eE][+-]\d+", label) else label


def _read_ts(source: str, lines: list[tuple[str, str]]) -> Cases:
    tags, body = _split_header(source, lines)

    def is_set(tag: str) -> bool:
        value = next(iter(tags.get(tag, [])), "false").lower()
        if value not in ("true", "false"):
            raise InputError(f"{source}: @{tag} must be true or false, not {value!r}.")
        return value == "true"

    stamped, has_class, has_target = map(is_set, ("timestamps", "classlabel", "targetlabel"))
    classes = {name.lower(): name for name in tags.get("classlabel", [])[1:]}
    declared = set(tags.get("classlabel", [])[1:])
    series: list[Floats] = []
    labels = []
    for place, line in body:
        if has_class or has_target:
            line, colon, label = (part.strip() for part in line.rpartition(":"))
            if not colon or not label or (stamped and label.endswith(")")):
                raise InputError(f"{place}: there is no label after the last colon. Add it.")
            if has_class and declared and label not in declared:
                if label.lower() not in classes:
                    raise InputError(
                        f"{place}: the class {listed([label])} is not one of those in "
                        f"@classLabel, {listed(classes.values())}. Correct it or add it there."
                    )
                label = classes[label.lower()]
            labels.append(label if has_class else _numbers([label], place)[0])
        series.append(_stamped_case(line, place) if stamped else _plain_case(line, place))
        if len(series[-1]) != len(series[0]):
            raise InputError(
                f"{place}: {counted(len(series[-1]), 'channel')}, where the first case has "
                f"{len(series[0])}. Colons separate the channels and the label."
            )
    _check_shapes(source, series, tags, is_set("equallength"), is_set("univariate"))
    return Cases(source, series, np.array(labels) if labels else None)


def _split_header(
    source: str, lines: list[tuple[str, str]]
) -> tuple[dict[str, list[str]], list[tuple[str, str]]]:
    tags: dict[str, list[str]] = {}
    for index, (place, line) in enumerate(lines):
        if not line.startswith("@"):
            raise InputError(f"{place}: expected a tag or a comment. Put @data before the cases.")
        tag, *values = line[1:].split() or [""]
        if tag.lower() == "data":
            return tags, lines[index + 1 :]
        tags[tag.lower()] = values
    raise InputError(f"{source} has no @data line, and so no cases.")


def _check_shapes(
    source: str, series: list[Floats], tags: dict[str, list[str]], equal: bool, univariate: bool
) -> None:
    channels = ["1"] if univariate else tags.get("dimensions", tags.get("dimension"))
    if series and channels and channels != [str(len(series[0]))]:
        raise InputError(
            f"{source}: the cases have {counted(len(series[0]), 'channel')}, but the header says "
            f"{channels[0]}. Check @univariate, @dimensions and @classLabel."
        )
    if equal and len(lengths := {case.shape[1] for case in series}) > 1:
        warn(f"{source} says @equalLength, but has lengths from {min(lengths)} to {max(lengths)}.")


def _plain_case(line: str, place: str) -> Floats:
    channels = [
        _numbers(part.split(",") if part.strip() else [], place) for part in line.split(":")
    ]
    case = np.full((len(channels), max(map(len, channels))), np.nan)
    for row, values in zip(case, channels, strict=True):
        row[: len(values)] = values
    return _not_empty(case, place)


def _stamped_case(line: str, place: str) -> Floats:
    """(time,value) pairs. Channels are lined up on their times, in order."""
    channels = []
    for part in _OUTER_COLON.split(line):
        pairs = _STAMPED.findall(part)
        if _STAMPED.sub("", part).strip(", \t"):
            raise InputError(f"{place}: with @timeStamps true, write each value as (time,value).")
        channels.append(([time.strip() for time, _ in pairs], [value for _, value in pairs]))
    stamps = [stamp for times, _ in channels for stamp in times]
    distinct, steps = np.unique(_sortable(stamps, place), return_inverse=True)
    case = np.full((len(channels), len(distinct)), np.nan)
    splits = np.cumsum([len(times) for times, _ in channels])[:-1]
    for row, at, (_, cells) in zip(case, np.split(steps, splits), channels, strict=True):
        if len(np.unique(at)) < len(at):
            raise InputError(f"{place}: a channel has two values at one time. Keep one.")
        row[at] = _numbers(cells, place)
    return _not_empty(case, place)


def _sortable(stamps: list[str], place: str) -> NDArray[np.generic]:
    try:
        return np.array(stamps, dtype=np.float64)
    except ValueError:
        times = pd.to_datetime(stamps, format="ISO8601", errors="coerce", utc=True)
    if times.hasnans:
        stamp = stamps[int(np.argmax(times.isna()))]
        raise InputError(f"{place}: {stamp!r} is not a time. Write it as 2024-01-31 12:00:00.")
    return times.tz_localize(None).to_numpy()


def _not_empty(case: Floats, place: str) -> Floats:
    if not case.size:
        raise InputError(f"{place}: the case has no values. Remove it.")
    return case


def _numbers(cells: list[str], place: str) -> Floats:
    try:
        return np.array(cells, dtype=np.float64)
    except ValueError:
        values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        try:
            values[index] = np.nan if cell.strip() in ("?", "") else float(cell)
        except ValueError:
            raise InputError(
                f"{place}, value {index + 1}: {listed([cell])} is not a number. Write ? for a "
                "missing one."
            ) from None
    return values
