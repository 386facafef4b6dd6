"""Splitting series by time into training, validation and a final stretch that tuning never sees."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from tsrt.data.panel import Panel
from tsrt.errors import InputError
from tsrt.forecast.origins import Indices, Origins

DEFAULT_VALIDATION = 0.1


@dataclass(frozen=True)
class Split:
    """In each series, steps up to `training_end` train, and the rest to `seen_end` validate."""

    first_origin: Indices  # of training
    training_end: Indices
    seen_end: Indices
    horizon: int

    def training_counts(self) -> Indices:
        """How many training windows each series has. A window ends by `training_end`."""
        return np.maximum(self.training_end - self.horizon + 1 - self.first_origin, 0)

    def validation_origins(self, most: int) -> Origins:
        """Windows that tile the validation stretch, evenly thinned to `most`."""
        counts = (self.seen_end - np.maximum(self.training_end, 1)).clip(0) // self.horizon
        ends = counts.cumsum()
        picked = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round().astype(np.intp)
        owners = ends.searchsorted(picked, "right")
        return Origins(owners, self.seen_end[owners] - (ends[owners] - picked) * self.horizon)


def split_by_time(panel: Panel, horizon: int, validation: float | None, holdout: float) -> Split:
    """`validation` and `holdout` are steps, or below 1 shares of the median series' length.

    Dated series are all cut at the same times, counted back from their median end by length, so
    that none trains on a period that another is scored on. Numbered ones are cut from their ends.
    """
    lengths = np.array([len(series) for series in panel.series])
    typical, ends = int(np.median(lengths)), lengths
    if panel.calendar.clock.unit is not None:
        last = panel.calendar.units(np.array([series.anchor for series in panel.series]))
        # Weighted, so that many short series that ended long ago do not cut the live ones there.
        order = last.argsort()
        median = last[order[lengths[order].cumsum().searchsorted(lengths.sum() / 2, "right")]]
        ends = lengths + (median - last) // panel.calendar.stride
    held = _steps("holdout", holdout, typical)
    if validation is None:
        checked = max(int((typical - held) * DEFAULT_VALIDATION), horizon)
    elif (checked := _steps("validation", validation, typical)) < horizon:
        raise InputError(
            f"validation is {checked:,} steps, shorter than the horizon. Give at least {horizon:,}."
        )
    begins = np.array([np.isnan(series.values).all(axis=0).argmin() for series in panel.series])
    cuts = ((ends - held - checked).clip(0, lengths), (ends - held).clip(0, lengths))
    split = Split(begins + horizon, *cuts, horizon)
    if not split.training_counts().any() or not len(split.validation_origins(1)):
        raise InputError(
            f"Tuning needs {2 * horizon + checked + held:,} steps of a series: {2 * horizon:,} to "
            f"train, {checked:,} to validate and {held:,} held out. The longest in {panel.source} "
            f"has {(lengths - begins).max():,}. Shorten the horizon, validation or holdout."
        )
    return split


def _steps(name: str, given: float, length: int) -> int:
    if isinstance(given, Real) and not isinstance(given, bool) and 0 <= given < 2**53:
        if given < 1:
            return round(given * length)
        if given == int(given):
            return int(given)
    raise InputError(f"{name} must be a number of steps or a share below 1, not {given!r}.")
