"""Series with their notes, cut into the windows that CoCo is trained and scored on."""

import tomllib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsrt.context.cases import MAX_HORIZON, Case, Context, cases_of
from tsrt.data.notes import ModelWritten, Notes, read_notes
from tsrt.data.panel import Panel
from tsrt.data.tasks import Floats
from tsrt.errors import InputError, whole_number
from tsrt.forecast.panels import as_panel

LEAST_HISTORY = 16
VALIDATION_PART = 10  # one in this many
Places = NDArray[np.int64]  # [windows, 4]: the data set, its series, that one's target, the origin


@dataclass(frozen=True)
class DataSet:
    name: str
    panel: Panel
    notes: list[Notes]  # on each series
    horizon: int

    @classmethod
    def read(
        cls,
        data: Any,
        notes: Any,
        horizon: int,
        *,
        name: str | None = None,
        model_written: ModelWritten = "allow",
        **reading: Any,
    ) -> Self:
        """`data` and `notes` are files or frames. `reading` is as for `tsrt.backtest`."""
        horizon = whole_number("horizon", horizon, most=MAX_HORIZON)
        day_first = reading.get("day_first")
        if isinstance(data, Panel):  # read already, so the order is the notes' alone
            reading.pop("day_first", None)
        panel = as_panel(data, None, reading)[0]
        placed = read_notes(notes, panel, model_written, day_first)
        return cls(str(name or Path(panel.source).stem), panel, placed, horizon)

    def checksum(self) -> int:
        """Of all that a window can hold."""
        digest = self.horizon
        for series, notes in zip(self.panel.series, self.notes, strict=True):
            words = repr([series.targets, *map(str, series.times(0, 2)), notes.notes]).encode()
            columns = (pd.util.hash_array(x).tobytes() for x in series.covariates.values())
            digest = zlib.crc32(b"".join([words, series.values.tobytes(), *columns]), digest)
        return digest

    def origins(self, note_steps: int) -> Iterator[tuple[int, int, int, NDArray[np.int64]]]:
        """Each series, target and length, with the origins that have a recent note and no gap."""
        for index, (series, notes) in enumerate(zip(self.panel.series, self.notes, strict=True)):
            origins = np.arange(LEAST_HISTORY, len(series) - self.horizon + 1)
            for row, target in enumerate(series.targets):
                steps = np.array([note.step for note in notes.visible(target=target)])
                since = np.maximum(origins - note_steps, 0)
                noted = steps.searchsorted(origins) > steps.searchsorted(since)
                gaps = np.append(0, np.isnan(series.values[row]).cumsum())
                whole = gaps[origins + self.horizon] == gaps[origins - 1]
                yield index, row, len(series), origins[noted & whole]


def read_list(path: str | PathLike[str], model_written: ModelWritten = "allow") -> list[DataSet]:
    """The data sets in a TOML file: a [[data]] table each, with paths relative to that file."""
    path = Path(path).expanduser()
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("data")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from error
    if not entries or not isinstance(entries, list):
        raise InputError(f"{path} lists no data set. Give each a [[data]] table.")
    sets = []
    for number, entry in enumerate(entries, start=1):
        match entry:
            case {"file": str(file), "notes": str() | [_, *_] as notes, "horizon": horizon, **rest}:
                names = [notes] if isinstance(notes, str) else notes
                table, *texts = (path.parent / Path(str(n)).expanduser() for n in [file, *names])
                reading: dict[Any, Any] = {**rest, "model_written": model_written}
                sets.append(DataSet.read(table, texts, horizon, **reading))
            case _:
                raise InputError(f"{path}: data set {number} needs a file, notes and a horizon.")
    return sets


class Window(NamedTuple):
    case: Case
    actual: Floats  # [horizon]


@dataclass(frozen=True)
class Windows:
    """Windows that are cut when they are asked for, with at most `history` steps of history."""

    sets: Sequence[DataSet]
    places: Places
    history: int

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Window:
        owner, which, row, origin = self.places[index].tolist()
        data = self.sets[owner]
        series, end = data.panel.series[which], origin + data.horizon
        is_dated = series.calendar.clock.unit is not None
        times = series.times(0, end) if is_dated else None
        context = Context("", data.notes[which].visible(origin), times, series.targets)
        task = series.task(data.horizon, origin, known=())
        case = cases_of(task, context, data.horizon, self.history)[row]
        return Window(case, series.values[row, origin:end])

    def __iter__(self) -> Iterator[Window]:
        return map(self.__getitem__, range(len(self)))

    def spread(self, most: int) -> "Windows":
        """At most `most` of them, evenly spaced."""
        chosen = np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int)
        return Windows(self.sets, self.places[chosen], self.history)


def training_windows(
    sets: Sequence[DataSet], holdout: float, note_steps: int, history: int
) -> tuple[Windows, Windows]:
    """Those to train on and those to validate on, all of which end before the holdout.

    A series gives its latest tenth to validation, after a gap of one horizon. Of the series with
    too few windows for that, every tenth is given whole.
    """
    training, validation = [], []
    for owner, data in enumerate(sets):
        for index, row, length, origins in data.origins(note_steps):
            origins = origins[origins + data.horizon <= _first_held_out(length, holdout)]
            if len(origins) >= VALIDATION_PART * data.horizon:
                first = origins[-(len(origins) // VALIDATION_PART)]
                trains, validates = origins + data.horizon <= first, origins >= first
            else:
                validates = np.full(len(origins), index % VALIDATION_PART == VALIDATION_PART - 1)
                trains = ~validates
            training.append(_places(owner, index, row, origins[trains]))
            validation.append(_places(owner, index, row, origins[validates]))
    parts = [Windows(sets, np.concatenate(part), history) for part in (training, validation)]
    for owner in set(range(len(sets))) - set(parts[0].places[:, 0].tolist()):
        raise _no_windows(sets[owner], "before the holdout", note_steps)
    return parts[0], parts[1]


def held_out_windows(data: DataSet, holdout: float, note_steps: int, history: int) -> Windows:
    """Those whose future lies in the last `holdout` of a series."""
    places = np.concatenate(
        [
            _places(0, index, row, origins[origins >= _first_held_out(length, holdout)])
            for index, row, length, origins in data.origins(note_steps)
        ]
    )
    if not len(places):
        raise _no_windows(data, "in the holdout", note_steps)
    return Windows([data], places, history)


def _first_held_out(length: int, holdout: float) -> int:
    if not 0 <= holdout <= 1:
        raise InputError(f"holdout is a share of each series, from 0 to 1, not {holdout!r}.")
    return length - round(length * holdout)


def _places(owner: int, index: int, row: int, origins: NDArray[np.int64]) -> Places:
    return np.column_stack([np.tile([owner, index, row], (len(origins), 1)), origins])


def _no_windows(data: DataSet, where: str, note_steps: int) -> InputError:
    return InputError(
        f"{data.name} has no window {where}. A window needs {LEAST_HISTORY} steps of history, a "
        f"note in the last {note_steps} of them, and {data.horizon} known values after. Check the "
        "notes' dates, or change the holdout."
    )
