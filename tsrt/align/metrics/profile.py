"""What one channel's metrics share, each computed once. NaN is missing, or undefined."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsrt.data.tasks import Floats

# A short series is padded to this, so that its period need not divide its length.
FINEST_SPECTRUM = 4096
_ROUNDING = 1e-12


class Cycle(NamedTuple):
    period: float = np.nan
    strength: float = np.nan
    entropy: float = np.nan


class Shift(NamedTuple):
    step: float = np.nan
    size: float = np.nan
    strength: float = np.nan


class Profile:
    """Shape is measured on z-scores, so neither a huge level nor a tiny unit costs precision."""

    def __init__(self, values: Floats) -> None:
        self.values, self.length = values, len(values)
        self.seen = ~np.isnan(values)
        self.count = int(np.count_nonzero(self.seen))
        self.complete = self.count == self.length
        self.observed = values if self.complete else values[self.seen]
        self.low = self.observed.min() if self.count else np.float64(np.nan)
        self.high = self.observed.max() if self.count else np.float64(np.nan)
        self.varies = bool(self.low < self.high)
        self.mean, self.std, self.z = self._standardized()

    def _standardized(self) -> tuple[Any, Any, Floats]:
        if not self.varies:
            return self.low, self.high - self.low, np.full(self.count, np.nan)
        # Dividing by a power of two is exact, and keeps squares from overflowing or vanishing.
        unit = np.ldexp(0.5, np.frexp(self.magnitude)[1])
        z = self.observed / unit
        z -= (mean := z.mean())
        z -= (remainder := z.mean())
        z /= (std := np.sqrt(z @ z / self.count))
        return (mean + remainder) * unit, std * unit, z

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @cached_property
    def steps(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.seen)

    def in_place(self, observed: Floats) -> Floats:
        """One number for each observed step, laid out over all steps with zeros between."""
        if self.complete:
            return observed
        spread = np.zeros(self.length)
        spread[self.seen] = observed
        return spread

    @cached_property
    def quartiles(self) -> Floats:
        return np.quantile(self.observed, [0.25, 0.5, 0.75])

    @cached_property
    def changes(self) -> "Profile":
        return Profile(np.diff(self.values))

    @cached_property
    def ranks(self) -> "Profile":
        _, which, ties = np.unique(self.observed, return_inverse=True, return_counts=True)
        return Profile((np.cumsum(ties) - (ties - 1) / 2)[which])

    @cached_property
    def time(self) -> "Profile":
        return Profile(self.steps.astype(np.float64))

    @cached_property
    def trend(self) -> float:
        return correlation(self, self.time)

    @cached_property
    def residuals(self) -> Floats:
        """What a straight line leaves of the z-scores."""
        return self.z - self.trend * self.time.z

    @property
    def autocorrelation(self) -> float:
        """At lag 1."""
        z = self.in_place(self.z)
        return float(z[1:] @ z[:-1]) / self.count if self.changes.count else np.nan

    @cached_property
    def transform(self) -> NDArray[np.complex128]:
        """Padded, so that products of transforms give correlations that do not wrap around."""
        return np.fft.rfft(self.in_place(self.z), _fast_size(2 * self.length))

    @cached_property
    def cycle(self) -> Cycle:
        energy = self.residuals @ self.residuals
        if self.count < 4 or not energy > self.count * _ROUNDING**2:
            return Cycle()
        size = max(FINEST_SPECTRUM, 1 << (2 * self.length - 1).bit_length())
        power = np.abs(np.fft.rfft(self.in_place(self.residuals), size)) ** 2
        slowest = -(-2 * size // self.length)  # a cycle must fit twice
        peak = slowest + int(power[slowest:].argmax())
        shares = power[power > 0] / power.sum()
        return Cycle(
            size / peak,
            min(2 * power[peak] / (self.count * energy), 1.0),
            -(shares @ np.log(shares)) / np.log(len(power)),
        )

    @cached_property
    def shift(self) -> Shift:
        if not self.varies:
            return Shift()
        before = np.arange(1.0, self.count)
        sums, sizes = np.cumsum(self.z[:-1]), before * (self.count - before)
        explained = sums * sums / sizes
        best = first_highest(explained)
        size = -sums[best] * self.count / sizes[best] * self.std
        return Shift(self.steps[best + 1], size, min(explained[best], 1.0))


def correlation(a: Profile, b: Profile) -> float:
    """Pearson's, of two profiles that are observed at the same steps."""
    return min(max(float(a.z @ b.z) / a.count, -1.0), 1.0) if a.varies and b.varies else np.nan


def first_highest(scores: Floats) -> int:
    """Where scores of about 1 are highest. Rounding does not break a tie."""
    return int(np.argmax(scores >= np.fmax.reduce(scores) - _ROUNDING))


def _fast_size(least: int) -> int:
    return min(odd << max(1, (-(-least // odd) - 1).bit_length()) for odd in (1, 3, 5))
