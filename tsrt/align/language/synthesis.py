"""Synthetic series whose metrics are spread widely, so that no constant answer does well."""

import string

import numpy as np
from numpy.random import Generator

from tsrt.align.language.wordings import pick
from tsrt.align.metrics import Channels, level_decimals
from tsrt.data.tasks import Floats
from tsrt.errors import InputError, whole_number

LENGTHS = (64, 160)
DRAWN_CHANNELS = 4
SHORTEST = 16
_NAMES = """
    load price sales demand supply wind rain heat flow speed power voltage current pressure humidity
    traffic users orders visits errors latency memory cpu disk cost profit income output stock
    volume depth height weight pulse energy water gas oil gold jobs wages rent exports imports
    north south east west inlet outlet temp light noise yield calls clicks cases births
""".split()  # noqa: SIM905


def synthetic(
    rng: Generator,
    lengths: tuple[int, int] = LENGTHS,
    max_channels: int = DRAWN_CHANNELS,
    min_channels: int = 1,
) -> Channels:
    """Channels mix a pattern of their own with a shared one, which each may see early or late."""
    length, width = draw_size(rng, lengths, min_channels, max_channels)
    reach = length // 8
    shared = _pattern(rng, length + 2 * reach)
    lagged, opposed = rng.random() < 0.6, pick(rng, [0.0, 0.5, 0.5, 0.7])
    spread = 10 ** rng.uniform(-0.7, 2.3) if rng.random() < 0.9 else 10 ** rng.uniform(-2, 4)
    rows = []
    for _ in range(width):
        start = rng.integers(2 * reach + 1) if lagged else reach
        share = rng.beta(1.6, 0.6) if width > 1 else 0.0
        sign = -1 if rng.random() < opposed else 1
        z = sign * np.sqrt(share) * _standard(shared[start : start + length])
        z += np.sqrt(1 - share) * _pattern(rng, length)
        rows.append(_in_units(rng, _standard(z), spread * 10 ** rng.uniform(-0.5, 0.5)))
    return Channels(np.array(rows), _names(rng, width))


def draw_size(
    rng: Generator, lengths: tuple[int, int], min_channels: int, max_channels: int
) -> tuple[int, int]:
    """A length and a number of channels. Few channels are the likeliest."""
    shortest = whole_number("The shortest length", lengths[0], least=SHORTEST)
    longest = whole_number("The longest length", lengths[1], least=shortest)
    if not 1 <= min_channels <= max_channels <= len(_NAMES):
        raise InputError(
            f"A drawn series has 1 to {len(_NAMES)} channels, not {min_channels} to {max_channels}."
        )
    widths = np.arange(min_channels, max_channels + 1)
    odds = 1 / np.maximum(widths, 1.5) ** 1.5
    return int(rng.integers(shortest, longest + 1)), int(rng.choice(widths, p=odds / odds.sum()))


def _standard(values: Floats) -> Floats:
    return (values - values.mean()) / (values.std() or 1.0)


def _pattern(rng: Generator, length: int) -> Floats:
    """One to three kinds of structure, over noise that ranges from faint to dominant."""
    kinds = (_trend, _cycle, _walk, _shifts, _bumps, _spikes, _noise)
    odds = np.array([4, 5, 1.5, 1.5, 1.5, 1, 3.5])
    chosen = rng.choice(len(kinds), rng.integers(1, 4), replace=False, p=odds / odds.sum())
    total = 10 ** rng.uniform(-1.4, 0.1) * _standard(_noise(rng, length))
    for rank, kind in enumerate(chosen):
        weight = rng.uniform(0.2, 1.0) if rank else 1.0
        total += pick(rng, [-1, 1]) * weight * _standard(kinds[kind](rng, length))
    if rng.random() < 0.3:
        total = pick(rng, [-1, 1, 1]) * np.exp(rng.uniform(0.2, 0.8) * _standard(total).clip(-3, 3))
    return _standard(total)


def _trend(rng: Generator, length: int) -> Floats:
    time = np.linspace(0, 1, length)
    if rng.random() < 0.6:
        return time ** (2 ** rng.uniform(-1, 1.5))
    return np.abs(time - rng.uniform(0.1, 0.9)) ** rng.uniform(1, 2)


def _cycle(rng: Generator, length: int) -> Floats:
    period = np.exp(rng.uniform(np.log(3), np.log(length / 2.5)))
    phase = (
        np.arange(length) / (round(period) if rng.random() < 0.5 else period) + rng.random()
    ) % 1
    sine = np.sin(2 * np.pi * phase)
    overtone = sine + rng.uniform(0.2, 0.7) * np.sin(4 * np.pi * (phase + rng.random()))
    wave = pick(rng, [sine, sine, overtone, np.tanh(5 * sine), phase, np.exp(2 * sine)])
    return _standard(wave) * np.linspace(1, 2 ** rng.normal(0, 0.6), length)


def _walk(rng: Generator, length: int) -> Floats:
    steps = rng.normal(size=length)
    return np.cumsum(_filtered(steps, rng.uniform(0, 0.9)) if rng.random() < 0.4 else steps)


def _shifts(rng: Generator, length: int) -> Floats:
    jumps = np.zeros(length)
    count = rng.integers(1, 4)
    jumps[rng.integers(length // 10, length - length // 10, count)] = rng.normal(size=count)
    return np.cumsum(jumps)


def _bumps(rng: Generator, length: int) -> Floats:
    centres, sizes = rng.random((2, rng.integers(1, 4), 1))
    distances = (np.linspace(0, 1, length) - centres) / rng.uniform(0.03, 0.15)
    return ((0.3 + sizes) * np.exp(-(distances**2) / 2)).sum(0)


def _spikes(rng: Generator, length: int) -> Floats:
    spikes = np.zeros(length)
    count = rng.integers(1, length // 6)
    spikes[rng.integers(length, size=count)] = rng.exponential(size=count)
    return _filtered(spikes, rng.uniform(0, 0.8))


def _noise(rng: Generator, length: int) -> Floats:
    shocks = rng.standard_t(4, length) if rng.random() < 0.2 else rng.normal(size=length)
    if rng.random() < 0.25:
        shocks *= np.geomspace(1, 4 ** rng.uniform(-1, 1), length)
    return _filtered(shocks, rng.uniform(-0.9, 0.8) if rng.random() < 0.75 else 0.0)


def _filtered(shocks: Floats, memory: float) -> Floats:
    """An autoregression of order 1."""
    return np.convolve(shocks, memory ** np.arange(48))[: len(shocks)]


def _in_units(rng: Generator, z: Floats, std: float) -> Floats:
    level = pick(rng, [rng.normal(0, 2), rng.uniform(2, 8), 10 ** rng.uniform(0.5, 1.7)])
    values = np.round((z + level) * std, level_decimals(std) + 1)
    if rng.random() < 0.05:
        start = rng.integers(1, len(z) - len(z) // 8)
        values[start : start + rng.integers(1, len(z) // 8)] = np.nan
    return values


def _names(rng: Generator, width: int) -> tuple[str, ...]:
    """Mostly plain words, and sometimes the codes and compounds that head real columns."""
    words = [_NAMES[index] for index in rng.choice(len(_NAMES), width, replace=False)]
    style = rng.random()
    if style < 0.1:
        return tuple(f"channel {index}" for index in range(width))
    if style < 0.2:
        return tuple(pick(rng, string.ascii_uppercase) + word[:3].upper() + str(index or "")
                     for index, word in enumerate(words))  # fmt: skip
    if style < 0.3:
        return tuple(f"{word}_{pick(rng, _NAMES)}" for word in words)
    return tuple(word.title() if style < 0.4 else word for word in words)
