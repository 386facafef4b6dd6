"""The dominant period of a series, by FFT."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tsrt.ops.backends import Backend
from tsrt.ops.imaging import native
from tsrt.ops.imaging.canvas import Method, nonzero
from tsrt.ops.imaging.series import (
    as_tensor,
    fill_gaps,
    flatten,
    listed_series,
    may_have_gaps,
    refuse_column,
)

# A peak stands out if at most 3 of the bins 2 to 7 away have over a fifth of its power.
NEAREST, FARTHEST, MOST_RIVALS, MARGIN = 2, 7, 3, 5
LIKE = 0.4  # harmonics with this share of the strongest's power are as good as equal to it
FEWEST_SPIKES = 4  # with fewer, the taper merges their harmonics


def dominant_period(x: Any, *, backend: Backend = "auto") -> Tensor:
    """The period, in steps, of each series in [..., time] or in a list: int64 [...].

    A straight line is taken off and the rest tapered, which removes smooth trends. A random walk
    or a change of level still fills the low bins, but without a peak; so the strongest bin that
    stands out from its neighbours is taken, and the strongest of all only if none does. A
    repeated spike has harmonics of like power, and of those the lowest is taken. The frequency
    is then refined between bins. A period repeats at least twice; 1 means none.
    """
    if items := listed_series(x):
        return torch.stack([_period_of(item, f"x[{i}]", backend) for i, item in enumerate(items)])
    return _period_of(x, "x", backend)


def _period_of(values: Any, name: str, backend: Backend) -> Tensor:
    x = as_tensor(values, name).detach()
    refuse_column(x, name)
    series = flatten(x.cpu() if x.device.type == "mps" else x, name)
    kernel = native.chosen("dominant_period", backend, series)
    gaps = may_have_gaps(x, name, Method().largest(False))
    spectra = spectra_of(fill_gaps(series, kernel) if gaps else series.double())
    periods = (native.find_periods if kernel else find_periods)(spectra, x.shape[-1])
    return periods.view(x.shape[:-1]).to(x.device)


def spectra_of(series: Tensor) -> Tensor:
    """[count, bins, 2]: the FFT of each series, scaled to a peak of 1, less its fitted line."""
    count, length = series.shape
    if count == 0:  # MKL refuses an empty batch
        return series.new_empty(0, length // 2 + 1, 2)
    scaled = series / nonzero(series.abs().amax(-1, keepdim=True))
    scaled = scaled - scaled.mean(-1, keepdim=True)
    time = torch.arange(length, dtype=series.dtype, device=series.device) - (length - 1) / 2
    slope = (scaled @ time) * (12 / max(length**3 - length, 1))
    return torch.view_as_real(torch.fft.rfft(torch.addr(scaled, slope, time, alpha=-1)))


def find_periods(spectra: Tensor, length: int) -> Tensor:
    """The definition of the peak pick; csrc/imaging/period.h is its kernel."""
    if length < 4:
        return spectra.new_ones(spectra.shape[0], dtype=torch.int64)
    half = length // 2
    mirrored = spectra[:, length - half - 1, None] * spectra.new_tensor([1, -1])
    extended = torch.cat([spectra, mirrored], 1)
    before, after = extended[:, :-2], extended[:, 2:]  # from here on, index 0 is bin 1
    tapered = 2 * extended[:, 1:-1] - before - after  # as a Hann window would have given it
    power = tapered.square().sum(-1)
    bins = torch.arange(1, half + 1, dtype=power.dtype, device=power.device)
    padded = pad(power, (FARTHEST, FARTHEST))

    def beside(apart: int) -> Tensor:
        return padded[:, FARTHEST + apart : FARTHEST + apart + half]

    rounding = 1e-26 * length**2
    peaks = (bins > 1) & (power > rounding) & (power >= beside(-1)) & (power >= beside(1))
    rivals = torch.zeros_like(power, dtype=torch.int8)
    for apart in range(NEAREST, FARTHEST + 1):
        rivals += MARGIN * beside(-apart) > power
        # A random walk's power falls as 1 / bin^2, which must not pass for a peak's flank.
        rivals += MARGIN * beside(apart) * ((bins + apart) / bins).square() > power
    clear = peaks & (rivals <= MOST_RIVALS)
    best = (power * torch.where(clear.any(-1, keepdim=True), clear, peaks)).argmax(-1, keepdim=True)

    # A fundamental is strong, and so are its second harmonic and the one before the best.
    strongest, index = power.gather(-1, best), bins.long() - 1
    strong = pad(power, (1, 1)) >= LIKE * strongest
    near = strong[:, :-2] | strong[:, 1:-1] | strong[:, 2:]
    comb = near[:, (2 * index + 1).clamp_max(half - 1)] & near.gather(
        -1, (best - index - 1).clamp_min(0)
    )
    comb &= strong[:, 1:-1] & (bins >= FEWEST_SPIKES) & (2 * index <= best)
    no_trend = LIKE * (power * peaks).amax(-1, keepdim=True) <= strongest
    best = torch.where(comb & (clear | peaks & no_trend), index, best).amin(-1, keepdim=True)

    # Jacobsen's estimate of the frequency between bins. A bin that nearly fits exactly is kept.
    shift = (((before - after) * tapered).sum(-1) / nonzero(power)).gather(-1, best)
    shift = shift.masked_fill((length % (best + 1) == 0) & (shift.abs() < 0.1), 0)
    cycles = (best + 1 + shift.clamp(-0.5, 0.5)).clamp(2, length / 2)
    periods = (torch.full_like(cycles, length) / cycles + 0.5).long()
    return torch.where(peaks.any(-1), periods[:, 0], 1)
