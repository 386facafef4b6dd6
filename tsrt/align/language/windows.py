"""Random windows of users' series, to train on or to evaluate on, never both."""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tsrt.align.language.synthesis import DRAWN_CHANNELS, LENGTHS, SHORTEST, draw_size
from tsrt.align.language.wordings import pick
from tsrt.align.metrics import Channels, as_channels
from tsrt.errors import InputError

if TYPE_CHECKING:
    from tsrt.embed.tables import Corpus

_ATTEMPTS = 200


def sources(corpus: "Corpus") -> list[Channels]:
    """A file's series."""
    return [as_channels(part.values, corpus.channels[part.owner]) for part in corpus.stretches]


class Windows:
    """`files` has a list of series for each file. Every file is drawn from equally often.

    The last quarter of a series is held out. Where a file has many short series, as a
    classification file does, a quarter of them are held out whole instead.
    """

    def __init__(self, files: Sequence[Sequence[Channels]], held_out: bool = False) -> None:
        self.files = [parts for file in files if (parts := _side(file, held_out))]
        if not self.files:
            raise InputError(
                f"No series is long enough for {'held-out' if held_out else 'training'} windows. "
                f"Give one of at least {4 * SHORTEST} steps, or many of at least {SHORTEST}."
            )

    def draw(
        self,
        rng: np.random.Generator,
        lengths: tuple[int, int] = LENGTHS,
        max_channels: int = DRAWN_CHANNELS,
    ) -> Channels:
        """A window is shorter than `lengths` asks only where its series is."""
        for _ in range(_ATTEMPTS):
            length, width = draw_size(rng, lengths, 1, max_channels)
            whole = pick(rng, pick(rng, self.files))
            start = rng.integers(max(whole.values.shape[1] - length, 0) + 1)
            window = whole.values[:, start : start + length]
            usable = np.fmin.reduce(window, axis=1) < np.fmax.reduce(window, axis=1)
            usable &= np.isnan(window).mean(1) < 0.5
            rows = rng.permutation(np.flatnonzero(usable))[:width]
            if len(rows):
                return Channels(window[rows], tuple(whole.names[row] for row in rows))
        raise InputError(
            "Found no window with channels that vary and are mostly observed. Give other files, "
            "or choose other columns."
        )


def _side(file: Sequence[Channels], held_out: bool) -> list[Channels]:
    parts = []
    for series in file:
        steps = series.values.shape[1]
        if len(file) >= 16 and steps < 4 * LENGTHS[0]:
            # By content, so that neither the order of the series nor a copy of one leaks.
            if (zlib.crc32(series.values.tobytes()) % 4 == 0) == held_out:
                parts.append(series)
        else:
            early, late = np.split(series.values, [steps - steps // 4], axis=1)
            parts.append(Channels(late if held_out else early, series.names))
    return [part for part in parts if part.values.shape[1] >= SHORTEST]
