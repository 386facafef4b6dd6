"""One column as dates. pandas parses; this module decides which reading the whole column allows."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from collections.abc import Hashable
from datetime import date, tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from tsrt.data.cells import Kind, kind_of, plain, spread
from tsrt.data.table import Table
from tsrt.data.tasks import Floats

_THREE_NUMBERS = re.compile(r"\d{1,2}([-/.])\d{1,2}\1(\d{4}|\d\d)(?!\d)")
_ORDERS = {"day": "%d/%m/%{year}", "month": "%m/%d/%{year}", "year": "%y/%m/%d"}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I %p")
_ZONES = ("", "%z", " %z")
# Spellings that pandas does not guess.
_FORMATS = (
    *("%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%Y-%b", "%Y %b", "%Y %B", "%y-%b", "%YM%m"),
    *("%m/%Y", "%m-%Y", "%Y/%m", "%d-%b-%y", "%d %b %y", "%b %d, %y", "%G-W%V-%u"),
)
_REWRITES = (
    (r"(?i)^(\d{4})[-/: ]?Q([1-4])$", lambda m: f"{m[1]}-{int(m[2]) * 3 - 2:02}"),
    (r"(?i)^Q([1-4])[-/ ]?(\d{4})$", lambda m: f"{m[2]}-{int(m[1]) * 3 - 2:02}"),
    (r"(?i)^(\d{4})[- ]?W(\d\d?)$", lambda m: f"{m[1]}-W{int(m[2]):02}-1"),
    (r"^(\d{4})年(\d\d?)月(?:(\d\d?)日)?", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3] or 1:0>2}"),
    (r"(?i)\bsept\b", "Sep"),
)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_EPOCHS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_MOST_SPELLINGS = 6


@dataclass(frozen=True, slots=True)
class Dates:
    """A time for each row: NaT or NaN where there is none."""

    times: pd.Index
    spelling: str = ""  # for the note, where it took a decision: "day first", "epoch seconds"


def dates_from_text(table: Table, name: Hashable) -> Dates | None:
    """A column of text as dates, or None if most of it is not."""
    texts, options = table.texts(name), table.options
    if options.time_format is None:
        with suppress(pa.ArrowInvalid):  # plain ISO 8601, at Arrow's speed
            pa.array(spread(texts), pa.string()).cast(pa.timestamp("us"))
            return Dates(pd.DatetimeIndex(texts.cast(pa.timestamp("us")).to_numpy()))

    codes, distinct = table.labels(name)
    cells = pd.Series([plain(str(cell)) for cell in distinct.tolist()], dtype=object)
    if options.time_format is not None:
        try:
            readings = {"": _parse(cells, "", options.time_format)}
        except (ValueError, re.error) as error:
            raise table.error(f"{table.option('time_format')} is not valid: {error}") from error
    elif (years := _split_years(cells)) is not None:
        return Dates(pd.Index(np.append(years, np.nan)[codes]), "each year by its start")
    else:
        cells = _rewritten(cells)
        readings = {order: _parse(cells, order) for order in _orders(cells, options.day_first)}
    order = _settle(readings, cells, table, name)
    times = readings[order].take(codes, allow_fill=True, fill_value=pd.NaT)
    if options.day_first is None and times.notna().sum() * 2 < np.count_nonzero(codes >= 0):
        return None
    return Dates(times, order and f"{order} first") if times.notna().any() else None


def dates_from_numbers(values: Floats, serial: bool) -> Dates | None:
    """Numbers such as 20240131, epoch times, decimal years or, if allowed, spreadsheet days."""
    codes, distinct = pd.factorize(np.where(np.isinf(values), np.nan, values))
    if not len(distinct) or (found := _number_dates(distinct, serial)) is None:
        return None
    return Dates(found.times.take(codes, allow_fill=True, fill_value=pd.NaT), found.spelling)


def evenness(times: pd.Index) -> float:
    """The share of the gaps between distinct times that are about the usual one."""
    gaps = _gaps(times)
    return float(np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15)) if len(gaps) > 1 else 0.0


def _gaps(times: pd.Index) -> Floats:
    distinct = times.dropna().unique().sort_values()
    return np.diff(distinct.values).astype(np.float64)


def _number_dates(numbers: Floats, serial: bool) -> Dates | None:
    low, high, whole = numbers.min(), numbers.max(), bool(np.all(numbers % 1 == 0))
    if whole and (layout := _COMPACT.get(len(str(int(low))))) and str(int(low))[:2] > "15":
        texts = pd.Index(numbers.astype(np.int64)).astype(str)
        times = pd.to_datetime(texts, format=layout, errors="coerce")
        valid = times.notna() & (times.year < 2200) & (texts.str.len() == len(texts[0]))
        if valid.mean() > 0.98:
            return Dates(times.where(valid), "digits without separators")
    for unit, per_second in _EPOCHS.items():
        if 1e8 < max(high, -low) / per_second < 5e9:
            micros = np.round(numbers * (1e6 / per_second)).astype(np.int64)
            return Dates(pd.DatetimeIndex(micros.view("M8[us]")), f"epoch {unit}, in UTC")
    if not whole and low >= 1500 and high <= 2200 and len(numbers) > 2:
        per_year = 1 / np.median(np.diff(np.sort(numbers)))
        if min(abs(per_year / count - 1) for count in (2, 4, 12)) < 0.1:
            months = np.floor((numbers - 1970) * 12 + 0.1).astype(np.int64)
            return Dates(pd.DatetimeIndex(months.view("M8[M]").astype("M8[us]")), "decimal years")
    if serial and low >= 3000 and high < 80_000:
        seconds = np.round(numbers * 86_400).astype("m8[s]")
        return Dates(
            pd.DatetimeIndex(np.datetime64("1899-12-30", "us") + seconds), "spreadsheet days"
        )
    return None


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
            cells = cells.str.replace(pattern, replacement, regex=True)  # type: ignore[call-overload]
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
    most = max(times.notna().sum() for times in readings.values())
    orders = [order for order, times in readings.items() if times.notna().sum() == most]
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
            mend = "--day-first, --month-first" if table.from_file else "day_first=True or False"
            raise table.error(
                f"the dates are ambiguous: {cells[differ[0]]!r} may be {one} or {two}, and the "
                f"column fits both. Say which with {mend} or {table.option('time_format')}.",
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
            zones.append((times.max(), pd.to_datetime(unread[times.idxmax()], format=spelling).tz))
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
    return int(pd.to_datetime(cells, format=layout, errors="coerce", utc=True).notna().sum())
