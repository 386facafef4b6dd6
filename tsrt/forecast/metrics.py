"""Errors of forecasts, summed as batches arrive, and the seasonal naive forecast to beat."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from tsrt.data.tasks import Floats

_SUMS = ("points", "absolute", "squared", "scaled", "scaled_points", "pinball", "size", "covered")


def error_sums(
    actual: Floats, quantiles: Floats, levels: Sequence[float], scales: Floats
) -> Floats:
    """What each row adds to the metrics: [rows, sums]. Missing actual values add nothing.

    `actual` is [rows, horizon], `quantiles` [rows, horizon, levels] and `scales` [rows].
    """
    errors = actual[..., None] - quantiles
    distance = np.abs(errors[..., list(levels).index(0.5)])
    pinball = (errors * (np.asarray(levels) - (errors < 0))).mean(axis=-1)
    points, absolute = (actual == actual).sum(axis=1), np.nansum(distance, axis=1)
    has_scale = scales > 0
    covered = ((errors[..., 0] >= 0) & (errors[..., -1] <= 0)).sum(axis=1)
    sums = {
        "points": points,
        "absolute": absolute,
        "squared": np.nansum(distance**2, axis=1),
        "scaled": absolute / np.where(has_scale, scales, np.inf),
        "scaled_points": points * has_scale,
        "pinball": np.nansum(pinball, axis=1),
        "size": np.nansum(np.abs(actual), axis=1),
        "covered": covered if len(levels) > 1 else np.full(len(actual), np.nan),
    }
    return np.stack([sums[name] for name in _SUMS], axis=-1)


def no_errors(*shape: int) -> Floats:
    return np.zeros((*shape, len(_SUMS)))


def metrics_of(sums: Floats) -> dict[str, NDArray[np.number]]:
    """The metrics, from any total of `error_sums`. One that is undefined is NaN."""
    total = dict(zip(_SUMS, np.moveaxis(sums, -1, 0), strict=True))

    def ratio(above: str, below: str) -> Floats:
        return total[above] / np.where(total[below] > 0, total[below], np.nan)

    return {
        "MAE": ratio("absolute", "points"),
        "MSE": ratio("squared", "points"),
        "MASE": ratio("scaled", "scaled_points"),
        "WQL": 2 * ratio("pinball", "size"),
        "coverage": ratio("covered", "points"),
        "points": total["points"].astype(np.int64),
    }


def seasonal_changes(values: Floats, origins: NDArray[np.intp], season: int) -> Floats:
    """Before each origin, the mean absolute change over a season, its RMS, and the lag used.

    The result is [origins, targets, 3]. Where no two values lie a season apart, the lag is 1.
    """
    found = np.zeros((len(origins), len(values), 3))
    for lag in dict.fromkeys((season, 1)):
        change = np.abs(values[:, lag:] - values[:, :-lag])
        seen = change == change
        change[~seen] = 0
        running = np.zeros((3, len(values), change.shape[1] + 1))
        np.cumsum([seen, change], axis=-1, out=running[:2, :, 1:])
        np.hypot.accumulate(change, axis=-1, out=running[2, :, 1:])  # squares could overflow
        count, absolute, norm = running[..., np.maximum(origins - lag, 0)].transpose(0, 2, 1)
        pairs = np.maximum(count, 1)
        own = np.stack([absolute / pairs, norm / np.sqrt(pairs), lag * (count > 0)], axis=-1)
        found = np.where(found[..., 2:] > 0, found, own)
        if found[..., 2].all():
            break
    found[..., 2] = np.maximum(found[..., 2], 1)
    return found


def last_season(history: Floats, season: int, horizon: int) -> Floats:
    """Each coming step's latest value at its point of the season, or else the latest of all."""
    length = history.shape[1]
    first = length - season + np.arange(horizon) % season
    repeated = history[:, np.maximum(first, 0)]
    if length >= season and not np.isnan(repeated).any():
        return repeated
    for row, values in zip(repeated, history, strict=True):
        if len(seen := np.flatnonzero(values == values)):
            latest = np.full(min(season, horizon), -1)
            phases = (seen - length) % season
            np.maximum.at(latest, phases[phases < len(latest)], seen[phases < len(latest)])
            row[:] = values[np.where(latest < 0, seen[-1], latest)][np.arange(horizon) % season]
    return repeated


def naive_quantiles(repeated: Floats, changes: Floats, levels: Sequence[float]) -> Floats:
    """Normal quantiles around `last_season`, as for a walk that takes one step a season."""
    _, deviation, lag = changes.T[..., None]
    spread = deviation * np.sqrt(np.arange(repeated.shape[1]) // lag + 1)
    return repeated[..., None] + spread[..., None] * [NormalDist().inv_cdf(q) for q in levels]
