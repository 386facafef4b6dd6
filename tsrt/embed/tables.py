"""A file's series as cases to embed, and their embeddings as a table."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from tsrt.data.cases import Cases
from tsrt.data.panel import Panel
from tsrt.data.tasks import Floats
from tsrt.errors import InputError, warn

if TYPE_CHECKING:
    from tsrt.embed.encoder import Embeddings, Encoder

MAX_WINDOWS = 2_000_000
Pooling = Literal["mean", "channel", "patch"]


@dataclass(frozen=True, slots=True)
class Stretch:
    """Some steps of one of a file's series."""

    owner: int
    start: int
    values: Floats  # [channels, time]


@dataclass(frozen=True, slots=True)
class Corpus:
    """All but `stretches` have one entry for each of the file's series."""

    keys: pd.DataFrame
    names: list[str]
    channels: list[Sequence[Hashable]]
    times: list[Callable[[], pd.Index]]
    channel_column: str
    stretches: list[Stretch]
    windowed: bool = False

    @classmethod
    def from_panel(cls, panel: Panel) -> Self:
        return cls(
            panel.ids,
            [series.name for series in panel.series],
            [series.targets for series in panel.series],
            [series.times for series in panel.series],
            "target_name",
            [Stretch(index, 0, series.values) for index, series in enumerate(panel.series)],
        )

    @classmethod
    def from_cases(cls, cases: Cases, channels: Sequence[int]) -> Self:
        keys = pd.DataFrame({"case": range(len(cases.series))})
        return cls(
            keys if cases.labels is None else keys.assign(label=cases.labels),
            [f"{cases.source}, case {index}" for index in keys["case"]],
            [channels] * len(cases.series),
            [partial(pd.RangeIndex, case.shape[1]) for case in cases.series],
            "channel",
            [Stretch(index, 0, case[channels]) for index, case in enumerate(cases.series)],
        )

    def in_windows(self, length: int, stride: int) -> Self:
        """Windows are counted back from each series' end, and the first may be short."""
        ends = [
            range(steps, max(min(length, steps) - stride, 0), -stride)[::-1]
            for steps in (whole.values.shape[1] for whole in self.stretches)
        ]
        if (count := sum(map(len, ends))) > MAX_WINDOWS:
            raise InputError(f"{count:,} windows are over {MAX_WINDOWS:,}. Use a longer --stride.")
        windows = [
            Stretch(whole.owner, start, values)
            for whole, own_ends in zip(self.stretches, ends, strict=True)
            for end in own_ends
            if not np.isnan(values := whole.values[:, (start := max(end - length, 0)) : end]).all()
        ]
        if skipped := count - len(windows):
            warn(f"Skipped {skipped:,} of {count:,} windows, which have only missing values.")
        return replace(self, stretches=windows, windowed=True)

    def embed(self, encoder: "Encoder", pooling: Pooling) -> tuple[pd.DataFrame, "Embeddings"]:
        """What each embedding is of, and the embeddings: [rows, width]."""
        added = [self.channel_column] * (pooling != "mean")
        added += ["start", "end"] * (self.windowed or pooling == "patch")
        if clash := self.keys.columns.intersection([*added, *columns(encoder.width)]).tolist():
            raise InputError(f"The result has a column {clash[0]!r} of its own. Rename yours.")

        X = [stretch.values for stretch in self.stretches]
        names = [self._name(stretch) for stretch in self.stretches]
        owners, starts = np.array([(stretch.owner, stretch.start) for stretch in self.stretches]).T
        ends = starts + [values.shape[1] for values in X]
        if pooling == "mean":
            vectors, case, channel = encoder.embed(X, names=names), np.arange(len(X)), None
            first, last = starts, ends - 1
        elif pooling == "channel":
            seen = [np.flatnonzero((values == values).any(1)) for values in X]
            case, channel = np.repeat(range(len(X)), list(map(len, seen))), np.concatenate(seen)
            vectors = encoder.embed(X, "channel", names=names)[case, channel]
            first, last = starts[case], ends[case] - 1
        else:
            found = encoder.embed_patches(X, names=names)
            vectors = np.concatenate([one.embeddings[one.valid] for one in found])
            case = np.repeat(range(len(X)), [one.valid.sum() for one in found])
            channel, column = np.hstack([one.valid.nonzero() for one in found])
            age = np.array([one.valid.shape[1] for one in found])[case] - 1 - column
            last = ends[case] - 1 - age * encoder.patch_length
            first = np.maximum(last + 1 - encoder.patch_length, starts[case])

        owners = owners[case]
        rows = self.keys.take(owners).reset_index(drop=True)
        if channel is not None:
            pairs = zip(owners.tolist(), channel.tolist(), strict=True)
            rows[self.channel_column] = [self.channels[owner][index] for owner, index in pairs]
        if "start" in added:
            rows["start"], rows["end"] = self._times(owners, first, last)
        return rows, vectors

    def _name(self, stretch: Stretch) -> str:
        return self.names[stretch.owner] + f" from step {stretch.start}" * self.windowed

    def _times(self, owners: Any, *steps: Any) -> list[pd.Index]:
        each = [times() for times in self.times]
        every, origins = each[0].append(each[1:]), np.cumsum([0, *map(len, each)])[owners]
        return [every[origins + step] for step in steps]


def columns(width: int) -> list[str]:
    return [f"e{index}" for index in range(width)]


def with_embeddings(rows: pd.DataFrame, vectors: "Embeddings") -> pd.DataFrame:
    numbers = pd.DataFrame(vectors, columns=columns(vectors.shape[1]), copy=False)
    return pd.concat([rows, numbers], axis=1)
