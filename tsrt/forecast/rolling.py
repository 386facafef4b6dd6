"""Horizons longer than one pass of the model."""

from collections.abc import Callable

import numpy as np

from tsrt.data.tasks import Floats

_SEAM = 32  # steps on each side of a seam over which the widths are matched


def roll_forward(
    forecast: Callable[[Floats, Floats], Floats],
    history: Floats,
    future: Floats,
    steps: int,
    context_length: int,
) -> Floats:
    """Ordered quantiles over all of `future`, from passes of at most `steps` steps.

    `forecast(history, future)` is one pass. Each later pass takes the medians so far as history.
    The model reads those as certain and narrows its interval, so the spread that it drops at the
    seam is added back as an independent error.
    """
    passes: list[Floats] = []
    for start in range(0, future.shape[1], steps):
        known = future[:, start : start + steps]
        if passes:
            before = future[:, start - steps : start]
            path = np.where(np.isnan(before), _middle(passes[-1])[..., 0], before)
            history = np.concatenate([history, path], axis=1)[:, -context_length:]
            spare = max(0, min(_SEAM, steps) - known.shape[1])
            known = np.pad(known, ((0, 0), (0, spare)), constant_values=np.nan)
        quantiles = forecast(history, known)
        quantiles.sort(axis=-1)
        passes.append(_carry_spread(passes[-1], quantiles) if passes else quantiles)
    return passes[0] if len(passes) == 1 else np.concatenate(passes, axis=1)[:, : future.shape[1]]


def _middle(quantiles: Floats) -> Floats:
    return quantiles[..., quantiles.shape[-1] // 2, None]


def _carry_spread(previous: Floats, current: Floats) -> Floats:
    offsets = np.abs(current - _middle(current))
    had = np.abs(previous - _middle(previous))[:, -_SEAM:].mean(axis=1, keepdims=True)
    has = offsets[:, :_SEAM].mean(axis=1, keepdims=True)
    dropped = np.sqrt(np.maximum(had - has, 0)) * np.sqrt(had + has)
    side = np.sign(np.arange(current.shape[-1]) - current.shape[-1] // 2)
    return np.sort(_middle(current) + side * np.hypot(offsets, dropped), axis=-1)
