"""Dated notes, placed on the steps of a panel's series so that none is read before its end date."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import pandas as pd

from tsrt.data.cells import MISSING, Kind, spread
from tsrt.data.future import respelled
from tsrt.data.names import bare
from tsrt.data.note_dates import NoteDates, read_dates
from tsrt.data.note_files import is_text_name, load_notes
from tsrt.data.options import ReadOptions
from tsrt.data.panel import Panel, Series
from tsrt.data.table import Table
from tsrt.data.wording import counted, listed

ModelWritten = Literal["refuse", "warn", "allow"]
TARGET, FORESIGHT, WRITTEN_BY = "target_name", "foresight", "written_by"
MODEL_MARK = "model:"  # how `annotate` begins its cells under WRITTEN_BY
# Time-MMD joins two outlooks with a semicolon. One that is missing is NA, often with an excuse.
_NOT_AVAILABLE = re.compile(r"(?:^|;)\W*NA(?=$|[^A-Za-z]|[A-Z][a-z])[^;]*")


@dataclass(frozen=True, slots=True)
class Note:
    step: int  # the first step at which it may be read; -1 if it ended before the history
    text: str
    date: str = ""  # "2011-12-19 to 2011-12-23"
    target: Hashable = None  # None: it is about all of the series' targets
    foresight: int | None = None  # the steps of the future that a model saw as it wrote the note


@dataclass(frozen=True, slots=True)
class Notes:
    """The notes on one series of `steps` steps, oldest first."""

    notes: tuple[Note, ...]
    steps: int

    @property
    def model_written(self) -> bool:
        return any(note.foresight is not None for note in self.notes)

    def visible(self, origin: int | None = None, target: Hashable = None) -> list[Note]:
        """Those that had ended within the first `origin` steps, less those on other targets."""
        origin = self.steps if origin is None else origin
        ended = self.notes[: bisect_left(self.notes, origin, key=attrgetter("step"))]
        return [note for note in ended if target is None or note.target in (None, target)]


def read_notes(
    sources: Any,
    panel: Panel,
    model_written: ModelWritten = "refuse",
    day_first: bool | None = None,
) -> list[Notes]:
    """The notes on each of the panel's series, from a file, a data frame, or a list of them.

    The notes of `annotate` were written with the future in view, so `model_written` says what to
    do about them: an evaluation refuses, a forecast warns, and training allows.
    """
    found: list[list[tuple[Note, ...]]] = [[] for _ in panel.series]
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        table = load_notes(source, ReadOptions(day_first=day_first))
        if table.frame.empty:
            table.warn("there are no notes in it.")
            continue
        for parts, notes in zip(found, _place(table, panel, model_written), strict=True):
            parts.append(notes)
    return [Notes(_merged(p), len(s)) for p, s in zip(found, panel.series, strict=True)]


def _merged(parts: list[tuple[Note, ...]]) -> tuple[Note, ...]:
    if len(parts) == 1:
        return parts[0]
    distinct = dict.fromkeys(note for part in parts for note in part)
    return tuple(sorted(distinct, key=attrgetter("step")))


def _place(table: Table, panel: Panel, model_written: ModelWritten) -> list[tuple[Note, ...]]:
    subjects = _subject_columns(table, panel)
    marks = [name for name in table.columns if name in (FORESIGHT, WRITTEN_BY)]
    free = [name for name in table.columns if name not in (*subjects.values(), *marks)]
    dates = read_dates(table, [name for name in free if not is_text_name(name)], panel)
    worded = _text_columns(table, [name for name in free if name not in dates.columns])
    cells = zip(*(_texts(table, name) for name in worded), strict=True)
    texts = [" ".join(filter(None, parts)) for parts in cells]
    foresight = _foresight(table, model_written)
    labels = {role: _labels(table, name, _known(panel, role)) for role, name in subjects.items()}
    targets = labels.pop(TARGET, [None] * len(table))
    named_targets: dict[str | None, Hashable] = {None: None, **{str(t): t for t in panel.targets}}

    rows_of: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    for row in np.argsort(dates.stops, kind="stable").tolist():
        if texts[row] and targets[row] in named_targets:
            rows_of[tuple(column[row] for column in labels.values())].append(row)
    matched, used = np.zeros((2, len(table)), dtype=bool)

    def notes_on(series: Series, keys: Iterable[tuple[str | None, ...]]) -> tuple[Note, ...]:
        rows = np.array([row for key in keys for row in rows_of[key]], dtype=np.intp)
        steps = dates.steps(series, rows)
        ended = steps < len(series)
        matched[rows] = used[rows[ended]] = True
        notes = (
            Note(step, texts[row], dates.labels[row], named_targets[targets[row]], foresight[row])
            for step, row in zip(steps[ended].tolist(), rows[ended].tolist(), strict=True)
        )
        return tuple(sorted(dict.fromkeys(notes), key=attrgetter("step")))

    # Series that cover the same times and match the same rows share their notes.
    shared: dict[Hashable, tuple[Note, ...]] = {}
    id_columns: list[Hashable] = list(panel.ids.columns)
    places = [id_columns.index(role) for role in labels]
    placed = []
    for series in panel.series:
        choices = product(*((None, str(series.key[place])) for place in places))
        keys = tuple(key for key in choices if key in rows_of)
        if (alike := (series.anchor, len(series), keys)) not in shared:
            shared[alike] = notes_on(series, keys)
        placed.append(shared[alike])

    by = f"; for series by {listed(subjects.values())}" if subjects else ""
    table.tell(
        f"{counted(used.sum(), 'note')} in {listed(worded)}, dated by {listed(dates.columns)}{by}."
    )
    _warn_of_unused(table, panel, dates, np.array(texts, dtype=bool) & ~matched, matched & ~used)
    return placed


def _warn_of_unused(table: Table, panel: Panel, dates: NoteDates, stray: Any, late: Any) -> None:
    if stray.any():
        table.warn(
            f"left out {counted(stray.sum(), 'note')} on series that are not in {panel.source} "
            f"({table.rows(np.flatnonzero(stray))})."
        )
    if late.any():
        labels = sorted({dates.labels[row] for row in np.flatnonzero(late)})
        table.warn(
            f"left out {counted(late.sum(), 'note')} dated {listed(labels, 2, str)}, which had not "
            "ended by the last observed time. Date a note by when it was known, or give it as the "
            "context."
        )


def _known(panel: Panel, role: Hashable) -> list[Any]:
    return list(panel.targets) if role == TARGET else panel.ids[role].unique().tolist()


def _subject_columns(table: Table, panel: Panel) -> dict[Hashable, Hashable]:
    """For each id column of the panel, and for its targets, the notes' column that names them."""
    roles: list[Hashable] = [*panel.ids.columns, TARGET]
    found = {role: name for role in roles for name in table.columns if bare(name) == bare(role)}
    for role in roles:
        known = set(map(str, _known(panel, role)))
        for name in table.columns:
            if role in found or name in found.values() or is_text_name(name):
                continue
            # Under another name, numbers could be anything: row numbers are 1, 2, 3 as ids are.
            is_label = table.numbers(name) is None or bare(name).endswith("id")
            if is_label and not known.isdisjoint(map(str, table.labels(name)[1])):
                found[role] = name
    return found


def _labels(table: Table, name: Hashable, known: Sequence[Any]) -> list[str | None]:
    codes, values = table.labels(name)
    spelled = [label or None for label in respelled(_unescaped(values.tolist(), known), known)]
    return np.array([*spelled, None], dtype=object)[codes].tolist()


def _unescaped(labels: list[Any], known: Sequence[Any]) -> list[Any]:
    """Without the apostrophe that our own CSV puts before an id such as -A."""
    escaped = {f"'{label}": label for label in known} | {label: label for label in known}
    return [escaped.get(label, label) for label in labels]


def _text_columns(table: Table, free: Sequence[Hashable]) -> list[Hashable]:
    """Those named as text is, or else the wordiest."""
    if named := [name for name in free if is_text_name(name)]:
        return named
    worded = [name for name in free if table.is_text(name) and table.kind(name) is Kind.WORD]
    if not worded:
        raise table.error(
            f"there is no column of text among {listed(table.columns)}. Name it 'text'."
        )
    return [max(worded, key=lambda name: sum(c.count(" ") for c in spread(table.texts(name))))]


def _texts(table: Table, name: Hashable) -> list[str]:
    """Each cell on one line, and empty if it says nothing."""
    cells = [cell or "" for cell in table.texts(name).to_pylist()]
    if name in ("fact", "preds"):
        cells = [_NOT_AVAILABLE.sub("", cell).lstrip(";") for cell in cells]
    lines = (" ".join(cell.split()) for cell in cells)
    return ["" if line.lower() in MISSING else line for line in lines]


def _foresight(table: Table, model_written: ModelWritten) -> list[int | None]:
    """For each note that a model wrote, how far ahead it saw. Either column marks such a note."""
    if not (marks := [name for name in (FORESIGHT, WRITTEN_BY) if name in table.columns]):
        return [None] * len(table)
    cells = table.frame.reindex(columns=[FORESIGHT, WRITTEN_BY]).astype(object)
    steps = pd.to_numeric(cells[FORESIGHT], errors="coerce").to_numpy(float, na_value=np.nan)
    marked = (
        np.isfinite(steps) | cells[WRITTEN_BY].astype(str).str.startswith(MODEL_MARK).to_numpy()
    )
    if marked.any():
        fact = (
            f"{counted(marked.sum(), 'note')} came from tsrt annotate (see {listed(marks)}), whose "
            "model was shown the future"
        )
        if model_written not in ("warn", "allow"):
            raise table.error(f"{fact}, so a score on them would be too good. Use real notes.")
        say = table.warn if model_written == "warn" else table.tell
        say(f"{fact}. They are for training: a forecast or a score on them proves nothing.")
    seen = np.where(np.isfinite(steps), steps, 0).astype(int).tolist()
    return [count if mark else None for count, mark in zip(seen, marked, strict=True)]
