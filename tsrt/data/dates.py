"""One column as dates. pandas parses; this module decides which reading the whole column allows."""

import re
import warnings
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from tsrt.data.cells import YEARS, Kind, cast, kind_of, plain, repeats_often
from tsrt.data.parallel import gather
from tsrt.data.table import Codes, Table
from tsrt.data.tasks import Floats

SERIAL_ORIGIN = np.datetime64("1899-12-30", "us")  # day 0 of spreadsheets
_THREE_NUMBERS = re.compile(r"\d{1,2}([-/.])\d{1,2}\1(\d{4}|\d\d)(?!\d)")
_ORDERS = {"day": "%d/%m/%{year}", "month": "%m/%d/%{year}", "year": "%y/%m/%d"}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I %p")
_ZONES = ("", "%z", " %z")
# Spellings that pandas does not guess.
_FORMATS = (
    *("%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%Y-%b", "%Y %b", "%Y %B", "%y-%b", "%YM%m"),
    *("%m/%Y", "%m-%Y", "%m.%Y", "%Y/%m", "%d-%b-%y", "%d %b %y", "%b %d, %y", "%G-W%V-%u"),
)
_REWRITES = (
    (r"(?i)^(\d{4})[-/: ]?Q([1-4])$", lambda m: f"{m[1]}-{int(m[2]) * 3 - 2:02}"),
    (r"(?i)^Q([1-4])[-/ ]?(\d{4})$", lambda m: f"{m[2]}-{int(m[1]) * 3 - 2:02}"),
    (r"(?i)^(\d{4})[- ]?W(\d\d?)$", lambda m: f"{m[1]}-W{int(m[2]):02}-1"),
    (r"^(\d{4})年(\d\d?)月(?:(\d\d?)日)?", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3] or 1:0>2}"),
    (r"(?i)\bsept\b", "Sep"),
    (r"(?<=\d) (?:-|to) \d{1,4}[-/.]\d.*", ""),  # a span is known by its start
    (r"(?<=\d) \(?(?!GMT)[A-Z]{1,3}[SDE]T\)?$", ""),  # EST and the like name no one zone
)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_EPOCHS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_END_OF_DAY = r"(?<=[ T])24:00"
_MOST_SPELLINGS = 6


@dataclass(frozen=True, slots=True)
class Times:
    """Each row's time: a date, or a number such as a year or a step.

    Long tables repeat a few times over many rows, so the work is done on the distinct ones.
    """

    distinct: pd.Index  # ascending
    ranks: Codes  # each row's place in `distinct`; -1 if it has no time
    spelling: str = ""  # for the note, where it took a decision: "day first", "epoch seconds"
    columns: tuple[Hashable, ...] = ()
    doubtful: bool = False  # numbers that may be something else

    @classmethod
    def of(cls, values: pd.Index, codes: Codes | None = None, **facts: Any) -> "Times":
        """From a time for each row, or for each of the rows' `codes`."""
        if values.dtype.kind == "f":
            values = values.where(np.isfinite(values))
        if values.is_monotonic_increasing and values.is_unique and not values.hasnans:
            return cls(values, np.arange(len(values)) if codes is None else codes, **facts)
        ranks, distinct = values.factorize(sort=True)
        ranks = np.append(ranks, -1).astype(np.int32)
        return cls(
            pd.Index(distinct), ranks[:-1] if codes is None else gather(ranks, codes), **facts
        )

    @property
    def values(self) -> pd.Index:
        if self.ranks.min() >= 0:
            return self.distinct[self.ranks]
        return pd.Index(self.distinct.array.take(self.ranks, allow_fill=True))

    @property
    def known(self) -> float:
        """The share of rows that have a time."""
        return np.count_nonzero(self.ranks >= 0) / len(self.ranks)


def dates_from_text(table: Table, name: Hashable) -> Times | None:
    """A column of text as dates, or None if most of it is not."""
    texts, options = table.texts(name), table.options
    if options.time_format is None and not repeats_often(texts):
        with suppress(pa.ArrowInvalid):  # plain ISO 8601, at Arrow's speed
            return Times.of(pd.DatetimeIndex(cast(texts, pa.timestamp("us"))))

    codes, distinct = table.labels(name)
    if options.time_format is None:
        with suppress(pa.ArrowException):
            iso = pa.array(distinct, pa.string()).cast(pa.timestamp("us"))
            return Times.of(pd.DatetimeIndex(iso.to_pandas()), codes)
    cells = pd.Series([plain(str(cell)) for cell in distinct.tolist()], dtype=object)
    if options.time_format is not None:
        try:
            readings = {"": _parse(cells, "", options.time_format)}
        except (ValueError, re.error) as error:
            raise table.error(f"{table.option('time_format')} is not valid: {error}") from error
    elif (years := _split_years(cells)) is not None:
        return Times.of(pd.Index(years), codes, spelling="each year by its start")
    else:
        cells = _rewritten(cells)
        days = pd.to_timedelta(cells.str.contains(_END_OF_DAY).to_numpy(int), unit="D")
        cells = cells.str.replace(_END_OF_DAY, "00:00", regex=True)
        readings = {o: _parse(cells, o) + days for o in _orders(cells, options.day_first)}
    order = _settle(readings, cells, table, name)
    times = Times.of(readings[order], codes, spelling=order and f"{order} first")
    return times if times.known * 2 >= np.mean(codes >= 0) > 0 else None


def dates_from_numbers(values: Floats, serial: bool) -> Times | None:
    """Numbers such as 20240131, epoch times, decimal years or, if allowed, spreadsheet days."""
    sample = np.abs(values[:: len(values) // 1000 + 1])
    if not (np.fmin.reduce(sample) >= YEARS.start or np.fmax.reduce(sample) > 1e8):
        return None
    numbers = Times.of(pd.Index(values))
    found = _number_dates(numbers.distinct.to_numpy(), serial) if len(numbers.distinct) else None
    return found and Times.of(found[0], numbers.ranks, spelling=found[1])


def evenness(times: pd.Index) -> float:
    """The share of the gaps between distinct times that are about the usual one."""
    gaps = _gaps(times)
    return float(np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15)) if len(gaps) > 1 else 0.0


def as_array(times: pd.Index) -> NDArray[Any]:
    """Numbers as they are, and dates in UTC."""
    zoned = isinstance(times, pd.DatetimeIndex) and times.tz is not None
    return (pd.DatetimeIndex(times).tz_convert(None) if zoned else times).to_numpy()


def _gaps(times: pd.Index) -> Floats:
    distinct = times.dropna().unique().sort_values()
    return np.diff(as_array(distinct)).astype(np.float64)


def _number_dates(numbers: Floats, serial: bool) -> tuple[pd.Index, str] | None:
    low, high, whole = numbers.min(), numbers.max(), bool(np.all(numbers % 1 == 0))
    if whole and (periods := _numbered_periods(numbers)) is not None:
        return periods
    if whole and (layout := _COMPACT.get(len(str(int(low))))) and str(int(low))[:2] > "15":
        texts = pd.Index(numbers.astype(np.int64)).astype(str)
        times = pd.to_datetime(texts, format=layout, errors="coerce")
        valid = times.notna() & (times.year < YEARS.stop) & (texts.str.len() == len(texts[0]))
        if valid.mean() > 0.98:
            return (times.where(valid), "digits without separators")
    for unit, per_second in _EPOCHS.items():
        if 1e8 < max(high, -low) / per_second < 5e9:
            micros = np.round(numbers * (1e6 / per_second)).astype(np.int64)
            return (pd.DatetimeIndex(micros.view("M8[us]")), f"epoch {unit}, in UTC")
    if not whole and low >= YEARS.start and high < YEARS.stop and len(numbers) > 2:
        return _fractional_years(numbers)
    if serial and low >= 3000 and high < 80_000:
        seconds = np.round(numbers * 86_400).astype("m8[s]")
        return (pd.DatetimeIndex(SERIAL_ORIGIN + seconds), "spreadsheet days")
    return None


def _numbered_periods(numbers: Floats) -> tuple[pd.Index, str] | None:
    """Weeks written as 202452, quarters as 20244, and months beside a year's total, 202413."""
    base = 100 if numbers.max() > 1e5 else 10
    years, parts = np.divmod(numbers, base)
    if years.min() < 1900 or years.max() > 2100 or parts.min() < 1:
        return None
    months = (years - 1970) * 12
    if base == 10 and parts.max() == 4 and np.ptp(years):
        return month_starts(months + parts * 3 - 3), "year and quarter"
    if base == 100 and parts.max() == 13 and np.ptp(years):
        return month_starts(months + parts - 1).where(parts < 13), "year and month"
    if base == 100 and 13 <= parts.max() <= 53:
        return week_starts(month_starts(months), parts), "year and week"
    return None


def month_starts(months: Floats) -> pd.DatetimeIndex:
    """From months since 1970."""
    return pd.DatetimeIndex(months.astype(np.int64).view("M8[M]").astype("M8[us]"))


def week_starts(new_years: pd.DatetimeIndex, weeks: Floats) -> pd.DatetimeIndex:
    """The Mondays of ISO weeks, from 1 January of each one's year."""
    fourth = new_years + pd.Timedelta(days=3)  # always in the first week
    return fourth + pd.to_timedelta((weeks - 1) * 7 - fourth.day_of_week, "D")


def _fractional_years(numbers: Floats) -> tuple[pd.Index, str] | None:
    """Months and quarters written as 1949.083, or as 1949.02."""
    hundredths = np.round(numbers % 1 * 100, 4)
    per_year = 1 / np.median(np.diff(np.sort(numbers)))
    if np.isin(hundredths, range(1, 13)).all():
        months, spelling = (numbers // 1 - 1970) * 12 + hundredths - 1, "year.month"
    elif min(abs(per_year / count - 1) for count in (2, 4, 12)) < 0.1:
        months, spelling = np.floor((numbers - 1970) * 12 + 0.1), "decimal years"
    else:
        return None
    return month_starts(months), spelling


def _split_years(cells: pd.Series) -> Floats | None:
    """School and fiscal years: 2011-12, 2012/2013."""
    years = []
    for cell in cells:
        match = re.fullmatch(r"(\d{4})[-/](?:\d\d)?(\d\d)", cell)
        if not match or (int(match[1]) + 1) % 100 != int(match[2]):
            return None
        years.append(float(match[1]))
    return np.array(years) if len(years) > 1 else None


def _rewritten(cells: pd.Series) -> pd.Series:
    sample = cells.iloc[:: len(cells) // 200 + 1]
    for pattern, replacement in _REWRITES:
        if any(re.search(pattern, cell) for cell in sample):
            cells = cells.str.replace(pattern, replacement, regex=True)
    return cells


def _orders(cells: pd.Series, day_first: bool | None) -> list[str]:
    matches = [
        m for cell in cells.iloc[:: len(cells) // 200 + 1] if (m := _THREE_NUMBERS.match(cell))
    ]
    if not matches:
        return [""]
    if day_first is not None:
        return ["day" if day_first else "month"]
    return ["day", "month", "year"] if len(matches[0][2]) == 2 else ["day", "month"]


def _settle(
    readings: dict[str, pd.DatetimeIndex], cells: pd.Series, table: Table, name: Hashable
) -> str:
    """The order of day and month that reads the most cells, and then leaves the fewest holes."""
    most = max(np.sum(times.notna()) for times in readings.values())
    orders = [order for order, times in readings.items() if np.sum(times.notna()) == most]
    if len(orders) == 1:
        return orders[0]
    gaps = {order: _gaps(readings[order]) for order in orders}
    holes = {o: g.mean() / np.median(g) if len(g) else 1.0 for o, g in gaps.items()}
    best, *others = sorted(orders, key=holes.__getitem__)
    for other in others:
        differ = np.flatnonzero(readings[best].notna() & (readings[best] != readings[other]))
        if len(differ) and holes[other] < 1.5 * holes[best]:
            if "year" in (best, other) and len(orders) == 2 and "/" in cells[differ[0]]:
                return orders[0]  # nobody writes yy/mm/dd where another reading fits as well
            one, two = (f"{readings[order][differ[0]]:%d %B %Y}" for order in (best, other))
            raise table.error(
                f"the dates are ambiguous: {cells[differ[0]]!r} may be {one} or {two}, and the "
                f"column fits both. Say which with {table.order_options}, or give "
                f"{table.option('time_format')}.",
                column=name,
            )
    return best


def _parse(cells: pd.Series, order: str, layout: str | None = None) -> pd.DatetimeIndex:
    """Parse with one spelling after another, each taken from the first cell still unread."""
    parts: list[pd.Series] = []
    zones: list[tuple[pd.Timestamp, tzinfo | None]] = []
    unread = cells
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns of each guess
        for _ in range(_MOST_SPELLINGS if layout is None else 1):
            spelling = layout or _spelling(unread, order)
            if spelling is None:
                break
            times = pd.to_datetime(unread, format=spelling, errors="coerce", utc=True).dropna()
            if times.empty:
                break
            latest = unread[int(times.index[int(times.argmax())])]
            zones.append((times.max(), pd.to_datetime(latest, format=spelling).tz))
            if "%y" in spelling:  # strptime makes 55 the year 2055
                ahead = times.dt.year > date.today().year + 10
                times = times.mask(ahead, times - pd.DateOffset(years=100))
            parts.append(times)
            unread = unread.drop(times.index)
    if not parts:
        return pd.DatetimeIndex([pd.NaT] * len(cells))
    zone = max(zones, key=lambda latest: latest[0])[1]
    return pd.DatetimeIndex(pd.concat(parts).reindex(cells.index)).tz_convert(zone)


def _spelling(cells: pd.Series, order: str) -> str | None:
    """The format that reads most of a sample, among those that its first dates suggest."""
    sample = cells.iloc[:: len(cells) // 50 + 1]
    dated = [cell for cell in sample if kind_of(cell) is Kind.DATE]
    for cell in dated[:2] + dated[2:][-2:]:
        if match := _THREE_NUMBERS.match(cell):
            day = _ORDERS.get(order, "").format(year="Y" if len(match[2]) == 4 else "y")
            clocks = [c + z for z in _ZONES for c in _CLOCKS if c.count(":") <= cell.count(":")]
            joint = cell[match.end() :][:2].rstrip("0123456789")
            layouts = [day.replace("/", match[1]) + c.replace(" ", joint, 1) for c in clocks]
        else:
            layouts = ["ISO8601", *filter(None, [guess_datetime_format(cell)]), *_FORMATS]
            layouts = [f for f in layouts if not re.match(r"%Y.%d|%H", f)]
        fitting = [layout for layout in layouts if _reads([cell], layout)]
        if fitting:
            return max(fitting, key=lambda layout: _reads(dated, layout))
    # Month names with a year leave nothing to confuse, so dateutil may take what is left.
    named = dated and all(
        re.search(r"\d{4}", c) and re.search("[a-z]{3}", c.lower()) for c in dated
    )
    return "mixed" if named and not order else None


def _reads(cells: list[str], layout: str) -> int:
    return len(pd.to_datetime(cells, format=layout, errors="coerce", utc=True).dropna())
