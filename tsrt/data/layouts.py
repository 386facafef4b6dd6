"""Tables whose time runs across the columns, or inside the cells, turned to one row a step."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from tsrt.data.cells import YEARS, Kind, kind_of
from tsrt.data.ids import is_label
from tsrt.data.names import CLASS_NAMES, bare
from tsrt.data.options import Names
from tsrt.data.table import Table, folded
from tsrt.data.time_column import (
    TimeFinder,
    is_time_name,
    is_year_name,
    part_number,
    seconds_of_day,
)
from tsrt.data.wording import counted, listed

FEWEST_NUMBERED = 8
_SMOOTHER = 0.7  # noise is about as rough in either direction
_SHORTEST_LIST = 4  # shorter ones are tags or coordinates


def one_row_a_step(table: Table) -> Table:
    options = table.options
    if lists := [name for name in table.columns if _holds_lists(table.frame[name])]:
        return _unpack_lists(table, lists)
    named = [*(options.targets or ()), *(options.time or ())]
    if options.series_in == "columns" or (
        not options.series_in and any(n in table.frame for n in named)
    ):
        return table
    if (months := _month_columns(table)) and (year := _year_column(table, months)) is not None:
        return _stack_months(table, year, months)
    if (clocks := _clock_columns(table)) and (stacked := _stack_days(table, clocks)):
        return stacked
    if steps := _step_columns(table):
        return _stack_steps(table, steps)
    return table if options.time is not None or options.ids is not None else _name_parts(table)


def _name_parts(table: Table) -> Table:
    """Without a header, a year that repeats is followed by its month, and that by its day."""
    parts, names = (("year", YEARS), ("month", range(1, 13)), ("day", range(1, 32))), {}
    for position, (name, (part, possible)) in enumerate(
        zip(table.columns[:-1], parts, strict=False)
    ):
        numbers = table.numbers(name) if name == f"column_{position + 1}" else None
        if numbers is None or not np.isin(numbers.values, possible).all():
            break
        names[name] = part
        if not table.frame.duplicated(list(names)).any():
            return table.with_frame(table.frame.rename(columns=names)) if position else table
    return table


def _holds_lists(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and isinstance(column.iloc[0], list | np.ndarray)


def _unpack_lists(table: Table, lists: list[Hashable]) -> Table:
    """One record a series, as GluonTS and the Chronos data sets have it."""
    frame = table.frame
    lengths = {
        name: frame[name].map(lambda cell: len(cell) if isinstance(cell, list | np.ndarray) else 0)
        for name in lists
    }
    if all(length.mean() < _SHORTEST_LIST for length in lengths.values()):
        return table.with_frame(frame.drop(columns=lists))
    series = _series_lists(table, lengths)
    labels = [name for name in table.columns if name not in lists and name != "start"]
    frame, longest = frame[[*labels, *series]], np.max([lengths[name] for name in series], axis=0)
    for name in series:
        if (lacking := longest - lengths[name]).any():
            cells = zip(frame[name], lengths[name], lacking, strict=True)
            frame[name] = [[*(cell if length else ()), *[None] * n] for cell, length, n in cells]
    table, ids = _row_ids(table.with_frame(frame), labels)
    unpacked = table.frame[[*ids, *series]].explode(series).infer_objects()
    table.tell(f"each row holds a whole series, in {listed(series)}.")
    if unused := [name for name in lists if name not in series]:
        table.tell(
            f"not used: {listed(unused)} (lists of another length). If a longer one is known "
            f"ahead, name it with {table.option('covariates')}."
        )
    return replace(table, frame=unpacked, options=replace(table.options, ids=ids))


def _series_lists(table: Table, lengths: dict[Hashable, pd.Series]) -> list[Hashable]:
    """The lists that are as long as the target's, and the times and covariates that run past it."""
    options = table.options

    def named(names: Names | None) -> list[Hashable]:
        return [name for name in lengths if folded(name) in map(folded, names or ())]

    long = [name for name in lengths if lengths[name].mean() >= _SHORTEST_LIST]
    least = max(length.mean() for length in lengths.values()) / 4  # less is a static feature
    numeric = [name for name in long if _holds_numbers(table.frame[name])]
    numeric = [name for name in numeric if lengths[name].mean() >= least and not is_time_name(name)]
    others = named([*(options.time or ()), *(options.covariates or ())])
    targets = named(options.targets) or [name for name in named(["target"]) if name in long]
    targets = targets or [name for name in numeric if name not in others] or long
    history = lengths[targets[0]]
    alike = [name for name in lengths if lengths[name].equals(history)]
    longer = [name for name in lengths if (lengths[name] >= history).all()]
    odd = [name for name in targets if name not in alike] + [n for n in others if n not in longer]
    if odd:
        row = int(np.argmax(lengths[odd[0]] != history))
        raise table.error(
            f"{targets[0]!r} has {counted(history.iloc[row], 'value')} and {odd[0]!r} has "
            f"{lengths[odd[0]].iloc[row]:,}. Pad the shorter list with nulls, or name one with "
            f"{table.option('targets')}. A covariate may be longer than the target, not shorter.",
            row,
        )
    all_asked = options.targets and options.covariates is None
    unasked = [] if all_asked else [name for name in numeric if name not in others]
    return [name for name in longer if name in alike or name not in unasked]


def _holds_numbers(lists: pd.Series) -> bool:
    first = next((str(item) for item in lists.iloc[:10].explode().dropna()), "0")
    return kind_of(first) is Kind.NUMBER


def _month_columns(table: Table) -> dict[Hashable, int]:
    """The columns Jan to Dec, 1 to 12 or Q1 to Q4, and the month in which each starts."""
    texts = {name: str(name).strip().lower() for name in table.columns}
    quarters = {
        n: int(t[-1]) * 3 - 2 for n, t in texts.items() if re.fullmatch(r"q(tr)? ?[1-4]", t)
    }
    numbered = {name: int(text) for name, text in texts.items() if text.isdecimal()}
    named = {n: m for n, text in texts.items() if n not in quarters and (m := part_number(text))}
    for months, step in (named, 1), (numbered, 1), (quarters, 3):
        if sorted(months.values()) == list(range(1, 13, step)):
            return months
    return {}


def _year_column(table: Table, months: dict[Hashable, int]) -> Hashable | None:
    for name in sorted(table.columns, key=lambda name: not is_year_name(name)):
        if name not in months and (numbers := table.numbers(name)) is not None:
            years = numbers.values  # beside twelve months, even those before YEARS are years
            if np.mean((years >= 1000) & (years < YEARS.stop) & (years % 1 == 0)) > 0.8:
                return name
    return None


def _stack_months(table: Table, year: Hashable, months: dict[Hashable, int]) -> Table:
    labels = [n for n in table.columns if n != year and n not in months and is_label(table, n)]
    stacked = _stack(table, [*labels, year], list(months)).rename(columns={year: "year"})
    stacked["month"] = np.tile(list(months.values()), len(table))
    unused = [name for name in table.columns if name not in (year, *months, *labels)]
    rest = f"; left out {listed(unused)}" if unused else ""
    table.tell(f"read one row a year, with {len(months)} columns for its parts{rest}.")
    return replace(table, frame=stacked, options=replace(table.options, time=["year", "month"]))


def _clock_columns(table: Table) -> dict[Hashable, str]:
    """The columns 00:30, 01:00... of a meter's export. A last 00:00 is the day's end."""
    clocks = {
        name: str(name)
        for name in table.columns
        if ":" in str(name) and not np.isnan(seconds_of_day(str(name)))
    }
    if len(clocks) < FEWEST_NUMBERED:
        return {}
    last = list(clocks)[-1]
    return clocks | {last: "24:00"} if seconds_of_day(clocks[last]) == 0 else clocks


def _stack_days(table: Table, clocks: dict[Hashable, str]) -> Table | None:
    if (days := TimeFinder(table, list(clocks)).find()) is None:
        return None
    if not isinstance(days.distinct, pd.DatetimeIndex) or not days.distinct.is_normalized:
        return None
    others = [name for name in table.columns if name not in (*clocks, *days.columns)]
    labels = [name for name in others if is_label(table, name)]
    stacked = _stack(table, [*labels, *days.columns], list(clocks))
    stacked["time of day"] = np.tile(list(clocks.values()), len(table))
    table.tell(
        f"read one row a day, with {len(clocks)} columns for its times; "
        f"{table.option('series_in', 'columns')} makes each a target."
    )
    options = replace(table.options, time=[*days.columns, "time of day"])
    return replace(table, frame=stacked, options=options)


def _step_columns(table: Table) -> dict[Hashable, object]:
    """The columns that are named for dates, years or steps (d_1, d_2...), and the time of each."""
    texts = {name: str(name).strip() for name in table.columns}
    dated = {name: text for name, text in texts.items() if kind_of(text) is Kind.DATE}
    years = {
        name: int(match[1])
        for name, text in texts.items()
        if (match := re.fullmatch(r"(?:[XYF]|FY ?)?(\d{4})(?: \[YR\d+\])?", text))
        and int(match[1]) in YEARS
    }
    numbered = {n: m for n, text in texts.items() if (m := re.fullmatch(r"(\D*)(\d+)", text))}
    if table.columns[0] in numbered and table.numbers(table.columns[0]) is None:
        del numbered[table.columns[0]]
    stems = [match[1] for match in numbered.values()]
    stem = max(set(stems), key=stems.count, default=None)
    steps = {name: int(match[2]) for name, match in numbered.items() if match[1] == stem}
    counting = all(b - a == 1 for a, b in pairwise(steps.values()))

    insisted = table.options.series_in == "rows"
    found: dict[Hashable, object] = {}
    if len(dated) >= 3 or len(years) >= max(3, len(steps)):
        found = dict(dated if len(dated) >= 3 else years)
    elif counting and len(steps) >= FEWEST_NUMBERED:
        names_rows = any(
            n not in steps and table.numbers(n) is None and table.frame[n].is_unique for n in texts
        )
        across = insisted or names_rows or len(steps) > 4 * len(table)
        found = dict(steps) if across or _rows_are_cases(table, list(steps), str(stem)) else {}
    if insisted:
        return found or {n: i for i, n in enumerate(n for n in texts if not is_label(table, n))}
    if found and (times := TimeFinder(table, list(found)).find()) is not None:
        return found if len(dated) >= 3 and len(times.distinct) < len(table) else {}
    return found


def _rows_are_cases(table: Table, steps: list[Hashable], stem: str) -> bool:
    """A class beside t1, t2... One of those signs alone fits numbered sensors too."""
    labelled = any(_holds_classes(table, name) for name in table.columns)
    timed = is_time_name(stem) or (labelled and not stem)
    if not (labelled or timed) or TimeFinder(table, steps).find() is not None:
        return False
    cells = pd.DataFrame({n: read.values[:1000] for n in steps if (read := table.numbers(n))})
    down, across = (cells.diff(axis=axis).abs().mean().mean() for axis in (0, 1))
    # With both signs, only values that run much more smoothly down leave a doubt.
    if down < _SMOOTHER * across if labelled and timed else across < _SMOOTHER * down:
        raise table.error(
            f"time may run across {listed(steps, 2)}, or down the rows. Give "
            f"{table.option('series_in', 'rows')} if each row is a series, or else "
            f"{table.option('series_in', 'columns')}."
        )
    return labelled and timed


def _holds_classes(table: Table, name: Hashable) -> bool:
    if bare(name) not in CLASS_NAMES:
        return False
    return (numbers := table.numbers(name)) is None or not np.any(numbers.values % 1 > 0)


def _stack_steps(table: Table, steps: dict[Hashable, object]) -> Table:
    others = [name for name in table.columns if name not in steps]
    table, ids = _row_ids(table, others)
    times = list(steps.values())
    time = "date" if isinstance(times[0], str) else "year" if min(times) in YEARS else "step"  # type: ignore[type-var, operator]
    time += "_" * (time in ids)
    stacked = _stack(table, ids, list(steps))
    stacked[time] = pd.Index(times).take(np.tile(np.arange(len(times)), len(table)))
    table.tell(
        f"read each row as a series, over {counted(len(steps), 'column')} from "
        f"{next(iter(steps))!r} on; {table.option('series_in', 'columns')} reads it the other way."
    )
    if unused := [name for name in others if name not in ids]:
        table.tell(f"not used: {listed(unused)} (not among the steps).")
    return replace(table, frame=stacked, options=replace(table.options, time=[time], ids=ids))


def _row_ids(table: Table, others: Sequence[Hashable]) -> tuple[Table, list[Hashable]]:
    """Columns that name each row; a column of row numbers is added if there are none."""
    if table.options.ids is not None:
        return table, table.find(table.options.ids)
    labels = [name for name in others if is_label(table, name)] or list(others[:1])
    codes = pd.DataFrame({name: table.labels(name)[0] for name in labels})
    for name in labels:
        if codes[name].is_unique and codes[name].min() >= 0:
            return table, [name]
    varying = [name for name in labels if codes[name].nunique() > 1]
    for count in range(2, len(varying) + 1):
        if not codes.duplicated(varying[:count]).any():
            return table, varying[:count]
    name = "row" if "series" in table.frame else "series"
    return table.with_frame(table.frame.assign(**{name: np.arange(len(table))})), [name]


def _stack(table: Table, kept: Sequence[Hashable], columns: Sequence[Hashable]) -> pd.DataFrame:
    """The `kept` columns, repeated, beside the cells of `columns`, row by row."""
    stacked = table.frame[list(kept)].take(np.repeat(np.arange(len(table)), len(columns)))
    cells = pd.concat([table.frame[name] for name in columns], ignore_index=True)
    by_row = np.arange(len(cells)).reshape(len(columns), -1).T.ravel()
    name = next(iter(table.options.targets or ["value"]))
    stacked[f"{name}_" if name in kept else name] = cells.array.take(by_row)
    return stacked
