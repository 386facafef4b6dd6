"""Each method's unresized image by another library or by plain NumPy, and the two resizes."""

from functools import cache
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate


def walk(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape).cumsum(-1) / 4 + rng.normal(size=shape)


def assert_close(actual, expected, tolerance=1e-4):
    """Within a share of the expected image's range, or of its level if it is flat."""
    actual, expected = (np.asarray(torch.as_tensor(a).cpu().double()) for a in (actual, expected))
    assert actual.shape == expected.shape
    assert np.isfinite(actual).all()
    scale = np.ptp(expected) or np.abs(expected).max()
    assert np.abs(actual - expected).max() <= tolerance * scale


def bilinear(image, size):
    size = (size, size) if isinstance(size, int) else size
    return interpolate(torch.tensor(image, dtype=torch.float64)[None, None], size, mode="bilinear")[
        0, 0
    ].numpy()


def averaged(values, size, axis=-1):
    if values.shape[axis] <= size:
        return values
    edges = np.linspace(0, values.shape[axis], size + 1).astype(int)
    return np.stack([values.take(range(*ends), axis).mean(axis) for ends in pairwise(edges)], axis)


def area(image, size):
    return bilinear(averaged(averaged(image, size[0], 0), size[1]), size)


@cache
def pyts():
    """pyts as plain Python: compiling it takes half a minute."""
    with patch.object(pytest.importorskip("numba").config, "DISABLE_JIT", True):
        return pytest.importorskip("pyts.image")


def gaf(x, field="summation", **options):
    return pyts().GramianAngularField(method=field, **options).transform(x[None])[0]


def distances_of(x, dimension, delay):
    if len(x) <= 225:
        return pyts().RecurrencePlot(dimension, delay).transform(x[None])[0]
    points = np.lib.stride_tricks.sliding_window_view(x, (dimension - 1) * delay + 1)[:, ::delay]
    return pytest.importorskip("scipy.spatial").distance.cdist(points, points)


def rp(x, percentile=30, threshold=None, distances=False, dimension=1, delay=1):
    apart = distances_of(x, dimension, delay)
    if distances:
        return apart
    return 1.0 * (apart <= (np.percentile(apart, percentile) if threshold is None else threshold))


def power(x, window=10, hop=1):
    signal = pytest.importorskip("scipy.signal")
    if len(x) < window:  # scipy would shorten the window
        return power(np.pad(x, (0, window)), window)[:, : len(x) + 1]
    return np.abs(signal.stft(x, nperseg=window, noverlap=window - hop)[2]) ** 2


def stft(x, **options):
    return np.log(np.maximum(np.sqrt(power(x, **options)), 1e-13 * np.abs(x).max()))


def filterbank(x, filters=10, log=False, **options):
    spectrum = power(x, **options)
    centres, spacing = np.linspace(0, len(spectrum) - 1, filters, retstep=True)
    bank = np.exp(-0.5 * ((np.arange(len(spectrum)) - centres[:, None]) / spacing) ** 2)
    return np.log(bank @ spectrum) if log else bank @ spectrum


def wavelet(x, scales=range(1, 400)):
    return pytest.importorskip("pywt").cwt(x, np.array(scales), "morl", method="fft")[0]


def uvh(x, period):
    return np.pad(x, (-len(x) % period, 0), mode="edge").reshape(-1, period).T


def mvh(x):
    return np.atleast_2d(x)
