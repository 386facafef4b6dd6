"""Which calendar a table's times follow."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas import offsets

from tsrt.data.calendars import (
    MONDAY,
    Calendar,
    Clock,
    Even,
    Ints,
    Months,
    Offsets,
    Slots,
    first_day,
)
from tsrt.data.cells import YEARS
from tsrt.data.table import Codes, Table
from tsrt.data.wording import counted

_MONTH_DAYS = 365.25 / 12
_WORDS = {"hourly": "h", "daily": "D", "weekly": "W", "monthly": "MS", "quarterly": "QS"}
_WORDS |= {"yearly": "YS", "annual": "YS", "business": "B"}
_OLD_ALIASES = {"m": "MS", "q": "QS", "y": "YS", "a": "YS", "h": "h", "t": "min", "s": "s"}
_OLD_ALIASES |= {"d": "D", "w": "W", "b": "B"}
_MONTHS_IN = {
    (offsets.MonthBegin, offsets.MonthEnd): 1,
    (offsets.QuarterBegin, offsets.QuarterEnd): 3,
    (offsets.YearBegin, offsets.YearEnd): 12,
}
_BUSINESS_AND_HALF_MONTHS = (
    *(offsets.BMonthBegin, offsets.BMonthEnd, offsets.BQuarterBegin, offsets.BQuarterEnd),
    *(offsets.BYearBegin, offsets.BYearEnd, offsets.SemiMonthBegin, offsets.SemiMonthEnd),
)
_SOME_DAY = pd.Timestamp("2001-01-01")
_LENGTHS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_LENGTHS_BELOW = {"millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9}
_BINS = {"min": 1 / 1440, "h": 1 / 24, "D": 1, "W": 7, "M": 31, "Q": 92}  # in days
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_ADVERBS = {"every hour": "hourly", "every day": "daily", "every week": "weekly"}


@dataclass(frozen=True, slots=True)
class Neighbours:
    """The pairs of distinct times that follow one another in a series, and how often each does."""

    before: Codes
    after: Codes
    counts: Ints

    def gaps(self, units: Ints) -> Ints:
        return units[self.after] - units[self.before]


@dataclass(frozen=True, slots=True)
class Gaps:
    """How far apart consecutive times of one series are, and how often."""

    sizes: Ints  # distinct, positive, ascending
    shares: NDArray[np.float64]

    @classmethod
    def of(cls, units: Ints, neighbours: Neighbours) -> "Gaps":
        counts = pd.Series(neighbours.counts).groupby(neighbours.gaps(units)).sum().loc[1:]
        if counts.empty:  # one row for each id
            counts = pd.Series(np.diff(np.unique(units))).value_counts().sort_index()
        return cls(counts.index.to_numpy(), counts.to_numpy() / max(counts.sum(), 1))

    def quantile(self, level: float) -> int:
        return int(self.sizes[np.searchsorted(np.cumsum(self.shares), level - 1e-9)])

    @property
    def divisor(self) -> int:
        return int(np.gcd.reduce(self.sizes))

    @property
    def mode(self) -> int:
        return int(self.sizes[np.argmax(self.shares)])

    def near(self, step: float) -> bool:
        """Whether nearly all gaps are about a whole number of steps."""
        steps = self.sizes / step
        close = np.abs(steps - np.maximum(np.round(steps), 1)) <= 0.25
        return bool(self.shares[close].sum() >= 0.9)

    def step(self, round_to: float = 1) -> int | None:
        """The step of a grid that the gaps fit, exactly or nearly."""
        if self.divisor == self.mode and self.quantile(0.5) <= 30 * self.mode:
            return self.mode
        usual = self.mode
        if self.shares.max() < 0.5:
            usual = max(round(float(f"{self.quantile(0.5) / round_to:.2g}") * round_to), 1)
        if self.near(usual):
            return usual
        sparse = self.sizes[0] == self.divisor and self.quantile(0.5) <= 10 * self.divisor
        return self.divisor if sparse or self.sizes[-1] <= 5 * self.divisor else None


class CalendarFitter:
    """Fits a calendar to a table's distinct times.

    Afterwards `stamps` holds the times, moved onto the grid if they were a little off it, and
    `by_last_day` says whether they were binned into periods that are named by their last day.
    """

    def __init__(self, times: pd.Index, neighbours: Neighbours, table: Table) -> None:
        self.times, self.neighbours, self.table = times, neighbours, table
        if isinstance(times, pd.DatetimeIndex):
            unit = "us" if table.from_file and times.unit != "ns" else times.unit
            self.clock = Clock(unit, times.tz, wall=True)
        else:
            self.clock = Clock(scale=self._scale(times.to_numpy()))
        self.stamps = self.clock.stamps(times)
        self.gaps = Gaps.of(self.stamps, neighbours)
        self.by_last_day = False

    def fit(self) -> Calendar:
        if (freq := self.table.options.freq) is not None:
            return self._given(freq)
        if self.clock.unit is None:
            return self._numbers(
                self._step(self.gaps) if len(self.gaps.sizes) else self.clock.scale
            )
        if not len(self.gaps.sizes):
            mend = self.table.option("freq", "D")
            raise self.table.error(f"one time does not show a frequency. Give it, as in {mend}.")
        day, gaps = self.clock.day, self.gaps
        odd_step = gaps.divisor == gaps.mode and gaps.mode % day and gaps.shares.max() > 0.9
        if gaps.quantile(0.1) < 0.7 * day or (odd_step and abs(gaps.mode - day) > day / 24):
            return self._ticks()
        self._settle_midnight()
        days = Gaps.of(self.stamps // day, self.neighbours)
        if not len(days.sizes):
            return self._ticks()
        return self._months(days) or self._half_months(days) or self._days(days)

    def _scale(self, numbers: NDArray[np.float64]) -> int:
        """The power of ten that makes numeric times whole."""
        largest = np.abs(numbers).max()
        if largest > 2**62:
            raise self.table.error(f"{largest:g} is too large for a time. Name another column.")
        distinct = pd.unique(numbers)
        for digits in range(10):
            scaled = distinct * 10**digits
            if np.abs(scaled - np.round(scaled)).max() < 1e-4 or largest * 10**digits > 1e14:
                break
        return 10**digits

    def _step(self, gaps: Gaps, round_to: float = 1) -> int:
        if (step := gaps.step(round_to)) is not None:
            return step
        table = self.table
        if table.options.duplicates == "renumber":
            return gaps.quantile(0.5)
        example: object = 1
        if self.clock.unit:  # a step that leaves few bins empty
            days = self.gaps.quantile(0.75) / self.clock.day
            example = next((freq for freq, most in _BINS.items() if days <= most), "Y")
        raise table.error(
            f"the times are not evenly spaced. Choose a step, as in {table.option('freq', example)}"
            f" with {table.option('duplicates', 'mean')} or sum, or take the rows as consecutive "
            f"steps with {table.option('duplicates', 'renumber')}."
        )

    def _numbers(self, step: int, floor: bool = False) -> Calendar:
        self._snap(step, 1, floor)
        first, last = int(self.times.min()), int(self.times.max())
        years = step == self.clock.scale and first in YEARS and last in YEARS
        name = "yearly" if years else f"in steps of {step / self.clock.scale:g}"
        return Even(self.clock, name, 1, step)

    def _ticks(self, step: int | None = None, floor: bool = False) -> Calendar:
        """Steps within a day: in elapsed time, unless only the wall clock is regular."""
        wall, wall_stamps, day = self.clock, self.stamps, self.clock.day
        # Bins of several hours keep to the wall clock, so a clock change stretches one of them.
        hours = floor and step is not None and step > day // 24 and step % (day // 24) == 0
        if wall.zone is not None and not hours:
            elapsed = replace(wall, wall=False)
            stamps = elapsed.stamps(self.times)
            gaps = Gaps.of(stamps, self.neighbours)
            if len(gaps.sizes) and (floor or gaps.divisor >= min(self.gaps.divisor, gaps.mode)):
                self.clock, self.stamps, self.gaps = elapsed, stamps, gaps
        if step is None:
            step = self._step(self.gaps, self._length_unit(self.gaps.quantile(0.5) * 1.02)[1])
            if day % step == 0 and (slots := _open_slots(wall_stamps, step, wall)) is not None:
                self.clock, self.stamps = wall, wall_stamps
                name = f"{self._length_name(step)} in opening hours"
                return Slots(wall, name, len(np.unique(slots % (day // step))), 1, step, slots)
        self._snap(step, 1, floor)
        if hours:  # a repeated hour must not return to an earlier bin
            self.stamps = np.maximum.accumulate(self.stamps)
        cycle = next((c for c in (day // 1440, day // 24) if step * 60 <= c < step * 1440), day)
        season = cycle // step if cycle % step == 0 and cycle // step <= 1440 else 1
        season = 1440 if step * 1440 == day else season
        return Even(self.clock, self._length_name(step), season, step)

    def _days(self, days: Gaps | None, step: int | None = None, floor: bool = False) -> Calendar:
        day = self.clock.day
        if days is not None:
            slots = _open_slots(self.stamps, day, self.clock) if days.mode < 7 else None
            if slots is not None:
                return self._weekdays(slots)
            step = self._step(days)
        assert step is not None
        self._snap(step, day, floor)
        season = {1: 7, 7: 52, 14: 26, 28: 13}.get(step, 1)
        return Even(self.clock, self._length_name(step * day), season, step, day)

    def _weekdays(self, slots: Ints) -> Calendar:
        names = ", ".join(_WEEKDAYS[slot] for slot in slots)
        name = "business days" if slots.tolist() == [0, 1, 2, 3, 4] else f"every {names}"
        return Slots(self.clock, name, len(slots), 1, self.clock.day, slots)

    def _months(self, days: Gaps | None, stride: int | None = None) -> Calendar | None:
        if days is not None and (days.quantile(0.1) < 20 or not days.near(_MONTH_DAYS)):
            return None
        dates = self._dates()
        day = 31 if dates.is_month_end.all() else int(dates.day.max())
        same_day = bool((dates.day == np.minimum(day, dates.days_in_month)).all())
        calendar = Months(self.clock, "", 1, 1, day if same_day else None)
        months = calendar.units(self.stamps)
        if days is not None and not same_day and days.divisor == days.mode:
            day_of_month = self.stamps // self.clock.day - first_day(months)
            if self.neighbours.gaps(day_of_month).any():  # every 28 or 30 days
                return None
        if stride is None:
            gaps = Gaps.of(months, self.neighbours)
            stride = self._step(gaps) if len(gaps.sizes) else 1
        name = {1: "monthly", 3: "quarterly", 12: "yearly"}.get(stride, f"every {stride} months")
        season = 12 // stride if 12 % stride == 0 else 1
        if not same_day and (rule := _rule_within_month(dates)) is not None:
            name = f"{name} ({rule.freqstr})"
            return Offsets(self.clock, name, season, stride, rule, int(self.stamps.min()))
        return replace(calendar, name=name, season=season, stride=stride)

    def _half_months(self, days: Gaps) -> Calendar | None:
        if not 13 <= days.quantile(0.5) <= 17 or days.divisor > 1:
            return None
        dates = self._dates()
        for rule in offsets.SemiMonthBegin, offsets.SemiMonthEnd:
            for middle in 15, 16:
                if all(map(rule(day_of_month=middle).is_on_offset, dates)):
                    origin = int(self.stamps.min())
                    return Offsets(
                        self.clock, "twice a month", 24, 1, rule(day_of_month=middle), origin
                    )
        return None

    def _given(self, freq: object) -> Calendar:
        clock, gaps = self.clock, self.gaps

        def coarser(length: float) -> bool:
            return bool(len(gaps.sizes)) and gaps.quantile(0.1) < 0.7 * length

        if clock.unit is None:
            step = self._numeric_freq(freq)
            return self._numbers(step, coarser(step))
        rule, day = self._offset(freq), clock.day
        anchored = "-" in getattr(freq, "freqstr", str(freq))  # as W-WED is, and W is not
        if anchored or isinstance(rule, _BUSINESS_AND_HALF_MONTHS):
            days = (_SOME_DAY + 2 * rule.base - (_SOME_DAY + rule.base)).days * rule.n
            if coarser(days * day) or (anchored and not self._mostly_on(rule)):
                self._bin(rule)
                return self._calendar_of(rule)
        if isinstance(rule, offsets.Day | offsets.Week):
            step = rule.n * (7 if isinstance(rule, offsets.Week) else 1)
            if not coarser(step * day):
                self._settle_midnight()
            return self._days(None, step, coarser(step * day))
        if isinstance(rule, offsets.Tick):
            if not (step := rule.nanos * day // (86_400 * 10**9)):
                raise self.table.error(f"the frequency {freq!r} is finer than the times are.")
            return self._ticks(step, coarser(step))
        if type(rule) is offsets.BusinessDay and rule.n == 1:
            self.stamps = self.stamps - self.stamps % day * coarser(day)
            return self._weekdays(np.arange(5))
        if (size := _months_in(rule)) and coarser(size * _MONTH_DAYS * day):
            months = Months(clock, "", 1, 1).units(self.stamps)
            self.stamps = first_day(months - months % size) * day
        return self._calendar_of(rule)

    def _calendar_of(self, rule: offsets.BaseOffset) -> Calendar:
        if isinstance(rule, offsets.Week):
            return self._days(None, 7 * rule.n)
        if (size := _months_in(rule)) and (calendar := self._months(None, size)):
            return calendar
        return Offsets(self.clock, rule.freqstr, 1, rule.n, rule.base, int(self.stamps.min()))

    def _mostly_on(self, rule: offsets.BaseOffset) -> bool:
        return bool(np.mean([rule.is_on_offset(date) for date in self._dates()[-500:]]) >= 0.5)

    def _bin(self, rule: offsets.BaseOffset) -> None:
        """Move stamps to the dates by which pandas' `resample` names their periods."""
        days, codes = np.unique(self.stamps // self.clock.day, return_inverse=True)
        dates = pd.DatetimeIndex(days.view("M8[D]"))
        try:
            sizes = dates.to_series().resample(rule).size()
            labels = self.clock.stamps(sizes.index.repeat(sizes.to_numpy()))
        except (ValueError, OverflowError) as error:
            raise self.table.error(f"{rule.freqstr} is too long a step. Shorten it.") from error
        self.by_last_day = bool(np.any(labels > days * self.clock.day))
        self.stamps = labels[codes]

    def _numeric_freq(self, freq: object) -> int:
        text = str(freq)
        if re.fullmatch(r"\d*\.?\d+", text) and (step := round(float(text) * self.clock.scale)):
            return step
        if re.fullmatch(r"(?i)[ya][se]?|yearly|annual", text) and self.clock.scale == 1:
            return 1
        raise self.table.error(
            f"the times are plain numbers, so the frequency must be one too, not {freq!r}."
        )

    def _offset(self, freq: object) -> offsets.BaseOffset:
        if isinstance(freq, str) and (match := re.fullmatch(r"(\d*)([a-z]+)", freq.lower())):
            alias = _WORDS.get(match[2]) or _OLD_ALIASES.get(match[2])
            if freq.endswith("m") and match[1]:
                raise self.table.error(f"{freq!r} is unclear. Write {match[1]}min or {match[1]}M.")
            freq = match[1] + alias if alias else freq
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of aliases that pandas is retiring
                rule = pd.tseries.frequencies.to_offset(freq)  # type: ignore[call-overload]
        except (ValueError, TypeError, OverflowError):
            rule = None
        if rule is None or not 1 <= rule.n <= 10**6:
            raise self.table.error(
                f"{freq!r} is not a frequency. Write it as 15min, h, D, B, W, M, Q or Y."
            )
        return rule

    def _dates(self) -> pd.DatetimeIndex:
        return self.clock.naive(pd.unique(self.stamps // self.clock.day) * self.clock.day)

    def _settle_midnight(self) -> None:
        """Local midnights, seen from another zone, fall on either side of midnight."""
        hour = self.clock.day // 24
        time_of_day = self.stamps % self.clock.day
        late = time_of_day >= 23 * hour
        if late.any() and not late.all() and np.all(late | (time_of_day <= hour)):
            self.stamps = np.where(late, self.stamps - time_of_day + self.clock.day, self.stamps)

    def _snap(self, step: int, tick: int, floor: bool) -> None:
        """Move stamps onto a grid of `step` ticks: down if `floor`, else to the nearest."""
        if floor:
            origin = 0 if self.clock.unit is None else MONDAY * self.clock.day
            if self.clock.zone is not None and not self.clock.wall:
                local = replace(self.clock, wall=True).stamps(self.times[-1:])
                origin -= int(local[0] - self.stamps[-1])  # the latest offset from UTC
            self.stamps = self.stamps - (self.stamps - origin) % (step * tick)
            return
        units = self.stamps // tick if tick > 1 else self.stamps
        if step == 1 or (self.gaps.sizes % (step * tick) == 0).all():
            return
        if not (self.neighbours.gaps(units) % step).any():
            return
        # The grid goes through the recent time that the other recent ones are closest to.
        recent = np.sort(pd.unique(units))[-200:] % step
        apart = np.abs((recent[:, None] - recent + step // 2) % step - step // 2)
        phase = int(recent[np.argmin(apart.sum(axis=1))])
        phase *= tick > 1 or min(phase, step - phase) > step / 20
        moves = (phase - units + step // 2) % step - step // 2
        self.stamps = self.stamps + moves * tick
        self.table.warn(f"moved {counted(np.count_nonzero(moves), 'time')} to the nearest step.")

    def _length_unit(self, length: float, whole: bool = False) -> tuple[str, float]:
        second = self.clock.day // 86_400
        sizes = [(n, round(s * second)) for n, s in (_LENGTHS | _LENGTHS_BELOW).items()]
        return next((n, s) for n, s in sizes if s <= length and not (whole and length % s))

    def _length_name(self, length: int) -> str:
        unit, size = self._length_unit(length, whole=True)
        name = f"every {unit}" if length == size else f"every {length // size:,} {unit}s"
        return _ADVERBS.get(name, name)


def _months_in(rule: offsets.BaseOffset) -> int:
    return next((rule.n * n for kinds, n in _MONTHS_IN.items() if isinstance(rule, kinds)), 0)


def _open_slots(stamps: Ints, tick: int, clock: Clock) -> Ints | None:
    """The ticks of the week that have data, if the others are always closed."""
    per_day = clock.day // tick
    ticks = pd.unique((stamps - MONDAY * clock.day) // tick)
    span = int(ticks.max() - ticks.min()) + 1
    if len(ticks) == span or span < 2 * per_day or per_day > 86_400:
        return None
    if span >= 21 * per_day:
        slots = np.unique(ticks % (7 * per_day))
    else:  # too short to learn each weekday's own hours
        weekend = np.arange(ticks.min() // per_day, ticks.max() // per_day) % 7 >= 5
        weekdays = 5 if weekend.sum() >= 2 and np.all(ticks // per_day % 7 < 5) else 7
        slots = (np.arange(weekdays)[:, None] * per_day + np.unique(ticks % per_day)).ravel()
    week, within = np.divmod(np.array([ticks.min(), ticks.max()]), 7 * per_day)
    first, last = week * len(slots) + np.searchsorted(slots, within)
    closed = 1 - len(slots) / (7 * per_day)
    return slots if closed > 0.125 and len(ticks) >= 0.8 * (last - first + 1) else None


def _rule_within_month(dates: pd.DatetimeIndex) -> offsets.BaseOffset | None:
    """The last business day, the first Friday and so on. Holidays may move a few."""
    last: Any = dates.max()
    rules = (
        offsets.BMonthEnd(),
        offsets.BMonthBegin(),
        offsets.WeekOfMonth(week=min((last.day - 1) // 7, 3), weekday=last.weekday()),
        offsets.LastWeekOfMonth(weekday=last.weekday()),
    )
    shares = [np.mean([rule.is_on_offset(date) for date in dates[:500]]) for rule in rules]
    return rules[int(np.argmax(shares))] if max(shares) >= 0.75 else None
