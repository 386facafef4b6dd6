"""Which column, or which columns together, give each row's time."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tsrt.data.cells import MONTHS, Kind, plain
from tsrt.data.dates import Dates, dates_from_numbers, dates_from_text, evenness
from tsrt.data.table import Table, bare, listed, words_of
from tsrt.data.tasks import Floats

_DATE_WORDS = {"date", "datetime", "timestamp", "ds", "datum", "fecha", "日期", "日付", "дата"}
_TIME_WORDS = _DATE_WORDS | {"time", "dt", "ts", "t", "epoch", "unix", "period", "zeit", "时间"}
_STEP_NAMES = {"step", "timestep", "timeidx", "day", "week", "month", "quarter", "hour", "seconds"}
_ROW_NAME = re.compile(r"index|idx|unnamed0|column1|level0|rownames|row|no|n|i|id|obs|instant")
# Each part of a date: its names, and its range.
_PARTS = {
    "year": ({"year", "yr", "yyyy", "jahr", "año", "ano", "anno", "année", "年"}, 1, 9999),
    "quarter": ({"quarter", "qtr", "q", "quartal", "trimestre", "period"}, 1, 4),
    "month": ({"month", "mo", "mon", "mnth", "mm", "monat", "mes", "mois", "月", "period"}, 1, 12),
    "week": ({"week", "wk", "weekofyear", "isoweek", "kw"}, 1, 53),
    "day": ({"day", "dy", "dd", "dayofmonth", "date", "tag", "día", "dia", "jour", "日"}, 1, 31),
    "dayofyear": ({"doy", "dayofyear", "yday", "day"}, 1, 366),
    "hour": ({"hour", "hr", "hh", "hourofday", "hourending", "stunde", "hora", "heure"}, 0, 24),
    "minute": ({"minute", "mi"}, 0, 59),
    "weekday": ({"weekday", "dayofweek", "dow"}, 0, 7),
}


@dataclass(frozen=True, slots=True)
class Times:
    """Each row's time: dates, or numbers such as years and steps."""

    columns: tuple[Hashable, ...]
    values: pd.Index
    spelling: str = ""
    doubtful: bool = False  # numbers that may be something else


class TimeFinder:
    """Reads a table's columns as times, each at most once."""

    def __init__(self, table: Table, taken: Sequence[Hashable] = ()) -> None:
        self.table = table
        self.free = [name for name in table.columns if name not in taken]
        self._dates: dict[Hashable, Dates | None] = {}
        self._insisted = False

    def find(self) -> Times | None:
        """The likeliest time: a column of dates, else a date in parts, else a count of steps."""
        dated = {name: dates for name in self.free if (dates := self.dates(name)) is not None}
        varying = [name for name, dates in dated.items() if _varies(dates.times)]
        if varying:
            best = max(varying, key=lambda name: _name_rank(name, dated[name].times))
            finer = [name for name in varying if _refines(dated[name].times, dated[best].times)]
            return self._with_clock(finer[0] if finer else best, self.free)
        if "year" in self.parts and (len(self.parts) > 1 or not dated):
            times = self._from_parts(self.free)
            if _varies(times.values):
                return times
        for name in dated:
            if _is_time_name(name):
                return self._with_clock(name, self.free)
        return self._counter()

    def named(self, names: Sequence[Hashable]) -> Times:
        """The time in the columns that the user named."""
        table, first = self.table, names[0]
        self._insisted = True
        dates = self._dates[first] = self._read(first, trusted=True)
        times = None
        if dates is not None:
            times = self._with_clock(first, names[1:])
        elif len(names) > 1 and "year" in self._parts_among(names):
            times = self._from_parts(names)
        elif (numbers := table.numbers(first)) is not None:
            times = Times((first,), pd.Index(numbers.values))
        if times is not None and len(times.columns) == len(names):
            return times
        if len(names) > 1:
            raise table.error(
                f"cannot make a time of {listed(names)}. Give a date and a time of day, or parts "
                "named year, quarter, month, week, day, hour and minute."
            )
        row = int(np.argmax(table.frame[first].notna()))
        raise table.error(
            f"{table.frame[first].iloc[row]!r} is not a date or a number. Give its format with "
            f"{table.option('time_format')}, or name another column.",
            row,
            first,
        )

    def is_date_like(self, name: Hashable) -> bool:
        return self.dates(name) is not None or self._has_date_text(name)

    def is_row_number(self, name: Hashable) -> bool:
        numbers = self.table.numbers(name) if _ROW_NAME.fullmatch(bare(name)) else None
        return numbers is not None and np.mean(np.abs(np.diff(numbers.values)) == 1) > 0.8

    def dates(self, name: Hashable) -> Dates | None:
        if name not in self._dates:
            self._dates[name] = self._read(name, trusted=False)
        return self._dates[name]

    @cached_property
    def parts(self) -> dict[str, tuple[Hashable, Floats]]:
        """The columns that hold a year, a month and so on."""
        return self._parts_among(self.free)

    def _has_date_text(self, name: Hashable) -> bool:
        return self.table.is_text(name) and self.table.kind(name) is Kind.DATE

    def _read(self, name: Hashable, trusted: bool) -> Dates | None:
        table, column = self.table, self.table.frame[name]
        if isinstance(column.dtype, pd.PeriodDtype):
            return Dates(pd.DatetimeIndex(column.dt.start_time))
        if column.dtype.kind == "M":
            return Dates(pd.DatetimeIndex(column))
        if column.dtype.kind == "m":
            return Dates(pd.Index(column.dt.total_seconds()), "in seconds") if trusted else None
        trusted = trusted or _is_time_name(name)
        if self._has_date_text(name) or (trusted and table.options.time_format):
            return dates_from_text(table, name)
        words = set(words_of(name))
        hinted = trusted or bool(words & (_TIME_WORDS | _STEP_NAMES)) or name == table.columns[0]
        if len(table.columns) == 1 or (numbers := table.numbers(name)) is None:
            return None
        # Under a name that says nothing, only the likes of 20240131 are worth a look.
        if not hinted and not 1.8e7 < numbers.values[0] < 2.2e7:
            return None
        serial = bool(words & _DATE_WORDS) or bare(name) in ("month", "week", "day")
        dates = dates_from_numbers(numbers.values, serial)
        if dates is None or trusted:
            return dates
        # A meter's readings are large and evenly spaced too, but not by whole minutes.
        distinct = pd.DatetimeIndex(dates.times.dropna().unique())
        plausible = bool(words & _TIME_WORDS) or not distinct.second.any()
        return dates if plausible and evenness(distinct) >= 0.6 else None

    def _parts_among(self, names: Sequence[Hashable]) -> dict[str, tuple[Hashable, Floats]]:
        parts: dict[str, tuple[Hashable, Floats]] = {}
        for name in names:
            for part, (spellings, low, high) in _PARTS.items():
                if part not in parts and bare(name) in spellings:
                    values = self._part_values(name)
                    known = values[~np.isnan(values)]
                    if (
                        len(known)
                        and np.mean((known % 1 == 0) & (known >= low) & (known <= high)) > 0.9
                    ):
                        parts[part] = (
                            name,
                            np.where((values >= low) & (values <= high), values, np.nan),
                        )
                        break
        return parts

    def _part_values(self, name: Hashable) -> Floats:
        if (numbers := self.table.numbers(name)) is not None:
            return numbers.values
        codes, labels = self.table.labels(name)
        return np.array([*(part_number(str(label)) or np.nan for label in labels), np.nan])[codes]

    def _from_parts(self, names: Sequence[Hashable]) -> Times:
        parts = self._parts_among(names)
        ladders = (("month", "day"), ("dayofyear",), ("week",), ("month",), ("quarter",), ())
        used = ["year", *next(ladder for ladder in ladders if set(ladder) <= parts.keys())]
        value = {part: parts[part][1] for part in used}
        columns = tuple(parts[part][0] for part in used)
        if len(used) == 1 or not np.nanmin(value["year"]) >= 1000:
            return Times(
                columns[:1], pd.Index(value["year"]), doubtful=np.nanmin(value["year"]) < 1000
            )
        month = value["quarter"] * 3 - 2 if "quarter" in value else value.get("month", 1)
        day = 4 if "week" in value else value.get("day", 1)  # 4 January is in the first ISO week
        frame = pd.DataFrame({"year": value["year"], "month": month, "day": day})
        times = pd.DatetimeIndex(pd.to_datetime(frame, errors="coerce"))
        if "week" in value:
            times += pd.to_timedelta((value["week"] - 1) * 7 - times.weekday, unit="D")
        elif "dayofyear" in value:
            times += pd.to_timedelta(value["dayofyear"] - 1, unit="D")
        if used[-1] in ("day", "dayofyear"):
            return self._add_clock(Times(columns, times), names)
        return Times(columns, times)

    def _with_clock(self, name: Hashable, others: Sequence[Hashable]) -> Times:
        dates = self.dates(name)
        assert dates is not None
        return self._add_clock(Times((name,), dates.times, dates.spelling), others)

    def _add_clock(self, times: Times, others: Sequence[Hashable]) -> Times:
        """Add the time of day, where a column of its own holds it."""
        days, clock = times.values, None
        others = [name for name in dict.fromkeys(others) if name not in times.columns]
        parts = self._parts_among([name for name in others if bare(name) not in ("date", "day")])
        texts = [name for name in others if self._has_date_text(name) and not self.dates(name)]
        for name in sorted(texts, key=lambda name: not _is_time_name(name)):
            codes, labels = self.table.labels(name)
            seconds = np.array([*(_seconds_of_day(str(label)) for label in labels), np.nan])[codes]
            if clock is None and np.mean(np.isnan(seconds)) < 0.5:
                clock = [name], seconds
        if clock is None and "hour" in parts:
            used = [parts[part] for part in ("hour", "minute") if part in parts]
            seconds = sum(
                values * size for (_, values), size in zip(used, (3600, 60), strict=False)
            )
            clock = [name for name, _ in used], np.asarray(seconds)
        if clock is None or not isinstance(days, pd.DatetimeIndex) or not _whole_days(days):
            return times
        if not self._insisted and days.is_unique:
            return times  # one row a day: the clock is a measurement, such as sunrise
        moments = days + pd.to_timedelta(np.round(clock[1] * 1e6), unit="us")
        return Times((*times.columns, *clock[0]), moments, times.spelling)

    def _counter(self) -> Times | None:
        """Evenly spaced numbers under a name such as t or step, or years in the first column."""
        if sum(self.table.numbers(name) is not None for name in self.table.columns) < 2:
            return None
        for name in sorted(self.free, key=lambda name: not _is_time_name(name)):
            if (numbers := self.table.numbers(name)) is None:
                continue
            values = pd.Index(numbers.values)
            years = name == self.table.columns[0] and values.min() >= 1500 and values.max() <= 2200
            if (_is_time_name(name) and evenness(values) >= 0.7) or (
                years
                and (values.dropna() % 1 == 0).all()
                and evenness(values) >= 0.9
                and _ordered(values)
            ):
                return Times((name,), values, doubtful=True)
        return None


def part_number(label: str) -> int | None:
    """3 for March, Mar, M03, Q3 or W03."""
    label = plain(label).lower().rstrip(".")
    if match := re.fullmatch(r"(?:m|q|qtr|w|week) ?(\d\d?)", label):
        return int(match[1])
    names = "january february march april may june july august september october november december"
    known = label[:3] in MONTHS and any(name.startswith(label) for name in names.split())
    return MONTHS.index(label[:3]) + 1 if known else None


def is_year_name(name: Hashable) -> bool:
    return bare(name) in _PARTS["year"][0]


def _is_time_name(name: Hashable) -> bool:
    return bare(name) in _TIME_WORDS | _STEP_NAMES


def _name_rank(name: Hashable, times: pd.Index) -> tuple[bool, bool, bool]:
    complete = times.notna().mean() > 0.9
    return (
        bool(complete),
        bare(name) in _DATE_WORDS,
        _is_time_name(name) or "end" not in words_of(name),
    )


def _varies(times: pd.Index) -> bool:
    return bool(times.min() < times.max())


def _ordered(values: pd.Index) -> bool:
    return bool(np.mean(np.diff(values) >= 0) > 0.9 or np.mean(np.diff(values) <= 0) > 0.9)


def _whole_days(times: pd.DatetimeIndex) -> bool:
    return bool(times.dropna().is_normalized)


def _refines(fine: pd.Index, coarse: pd.Index) -> bool:
    """Whether `fine` says when within each of `coarse`'s periods, as a timestamp beside a date."""
    if fine is coarse or fine.dtype.kind != "M" or fine.nunique() < 2 * coarse.nunique():
        return False
    pairs = pd.DataFrame({"fine": fine, "coarse": coarse}).drop_duplicates()
    return pairs["fine"].is_unique and evenness(fine) >= 0.6


def _seconds_of_day(text: str) -> float:
    match = re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?", plain(text).lower())
    if not match:
        return np.nan
    hour = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
    return hour * 3600 + int(match[2]) * 60 + float(match[3] or 0)
