"""One target with the text that bears on it."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tsrt.data.tasks import Floats, Task

if TYPE_CHECKING:
    from tsrt.data.notes import Note

MAX_HORIZON = 512


@dataclass(frozen=True, slots=True)
class Context:
    """What is known in words about one task."""

    text: str = ""  # about this forecast alone
    notes: Sequence["Note"] = ()  # oldest first, placed on the steps of the task's history
    times: Any = None  # a pandas Index over the history and then the horizon
    targets: Sequence[Hashable] | None = None  # their names


@dataclass(frozen=True, slots=True)
class Case:
    """A task with one target, and its text. Every note in it may be read."""

    task: Task
    horizon: int
    text: str = ""
    notes: tuple["Note", ...] = ()
    times: Any = None
    label: str = ""
    floor: float = -np.inf  # 0 if that is the minimum of its whole history

    def __len__(self) -> int:
        return self.task.history.shape[1]

    @property
    def values(self) -> Floats:
        return self.task.history[0]

    def seed(self, seed: int) -> int:
        """From the numbers alone, so that neither its neighbours nor its text change the draws."""
        return seed << 32 | zlib.crc32(np.nan_to_num(self.values[-64:]).tobytes())

    def without_text(self) -> Self:
        return replace(self, text="", notes=())

    def earlier(self, origin: int) -> tuple[Self, Floats]:
        """The case as it stood after `origin` steps, and what followed, with NaN past today."""
        task = self.task
        unknown = np.full((len(task.history), self.horizon), np.nan)
        ahead = unknown if task.future is None else task.future
        later = np.hstack([task.history[:, origin:], ahead])[:, : self.horizon]
        future = np.where(np.isnan(ahead).all(1, keepdims=True), np.nan, later)
        past = Task(task.name, task.history[:, :origin], 1, future)
        notes = tuple(note for note in self.notes if note.step < origin)
        return replace(self, task=past, text="", notes=notes), later[0]


def cases_of(task: Task, context: Context, horizon: int, steps: int) -> list[Case]:
    """A case for each of a task's targets, with its covariates and its latest `steps` steps."""
    rows, end = task.history.shape
    start = max(end - steps, 0)
    notes = [
        replace(note, step=note.step - start) if start else note
        for note in context.notes
        if start <= note.step < end  # the age of a note from before the history is not known
    ]
    times = None if context.times is None else context.times[start:]
    cases = []
    for row in range(task.targets):
        kept = [row, *range(task.targets, rows)]
        future = None if task.future is None else task.future[kept]
        name = None if context.targets is None else context.targets[row]
        own = Task(task.name, task.history[kept, start:], 1, future)
        about = tuple(note for note in notes if note.target in (None, name))
        label = "" if name is None else str(name)
        floor = 0.0 if np.fmin.reduce(task.history[row]) == 0 else -np.inf
        cases.append(Case(own, horizon, context.text.strip(), about, times, label, floor))
    return cases


def named(cases: Sequence[Case]) -> str:
    return cases[0].task.name + (f" and {len(cases) - 1:,} more" if len(cases) > 1 else "")


def mean_and_deviation(values: Floats) -> tuple[float, float]:
    """Of the observed values. A constant series is given its own size as its deviation, or 1."""
    seen = values[~np.isnan(values)]
    peak = float(np.abs(seen).max()) or 1.0  # dividing by it keeps the squares in range
    return float((seen / peak).mean() * peak), float((seen / peak).std() * peak) or peak
