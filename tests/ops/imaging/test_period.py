"""`dominant_period`, the fold that uses it, and the heatmaps' inverses."""

import numpy as np
import pytest
import torch

import tsrt
from tests.ops.imaging.oracles import assert_close, bilinear, uvh, walk
from tsrt.ops import dominant_period, invert_mvh, invert_uvh

STEPS = np.arange(1000)
NOISE = np.random.default_rng(0).normal(size=1000)
TRENDS = {
    "none": 0,
    "level": 1e9,
    "line": 50.0 * STEPS,
    "parabola": 1e-3 * STEPS**2,
    "growth": np.exp(STEPS / 150),
    "saturation": 30 * np.tanh((STEPS - 400) / 150),
    "step": 8 * (STEPS > 600),
    "random walk": 0.2 * NOISE[::-1].cumsum(),
}


@pytest.fixture
def period_of(backend):
    device = "cuda" if backend == "cuda" else "cpu"
    return lambda x: dominant_period(torch.tensor(x, device=device), backend=backend).tolist()


@pytest.mark.parametrize("trend", TRENDS)
def test_a_trend_does_not_hide_the_period(period_of, trend):
    periods = np.array([[3], [7], [24], [52]])
    x = np.sin(2 * np.pi * STEPS / periods) + 0.3 * NOISE + TRENDS[trend]
    assert period_of(x) == [3, 7, 24, 52]


@pytest.mark.parametrize(("period", "length"), [(2, 4), (2, 101), (168, 1000), (365, 730), (7, 24)])
def test_few_cycles_and_periods_between_bins(period_of, period, length):
    assert period_of(1e-16 * np.cos(2 * np.pi * np.arange(length) / period + 1)) == period


@pytest.mark.parametrize(("period", "length"), [(7, 100), (7, 1000), (24, 500), (168, 1000)])
def test_a_repeated_spike_gives_its_period_and_not_a_harmonic(period_of, period, length):
    spikes = (STEPS + np.arange(7)[:, None]) % period == 0
    assert period_of((spikes + 0.01 * NOISE + STEPS / 50)[:, :length]) == [period] * 7


def test_a_weaker_longer_cycle_is_not_a_fundamental(period_of):
    assert period_of(np.sin(2 * np.pi * STEPS / 24) + 0.8 * np.sin(2 * np.pi * STEPS / 168)) == 24


def test_a_column_is_refused():
    with pytest.raises(tsrt.InputError, match="Time is the last axis"):
        dominant_period(NOISE[:, None])


@pytest.mark.parametrize("x", [[1.0], [1.0, 5, 2], [0.1] * 99, [0.0] * 8, 0.1 * STEPS + 7])
def test_no_cycle_gives_one(period_of, x):
    assert period_of(np.array(x)) == 1


@pytest.mark.parametrize("length", [4, 5, 17, 300, 2001])
def test_kernel_and_definition_pick_the_same_peak(device, length):
    x = torch.tensor(walk(5, 20, length), device=device)
    x[1] = x[1].diff(prepend=x[1, :, :1]) / 8 + (torch.arange(length, device=device) % 12 == 0)
    x[0, :, 2] = torch.nan
    periods = dominant_period(x)
    assert (periods.shape, periods.dtype, periods.device) == ((5, 20), torch.int64, x.device)
    assert torch.equal(periods, dominant_period(x, backend="torch"))


def test_each_series_folds_at_its_own_period(draw):
    x = np.sin(2 * np.pi * STEPS / np.array([[7], [300]])) + STEPS / 50 + 0.05 * NOISE
    assert dominant_period([x[0, :70], x[1]]).tolist() == [7, 300]
    expected = [bilinear(uvh(row, period), 64) for row, period in zip(x, (7, 300), strict=True)]
    assert_close(draw(x, "uvh", 64, resize="bilinear"), np.stack(expected))
    assert_close(draw(x[0], "uvh", None), uvh(x[0], 7))
    assert [image.shape for image in tsrt.to_image(list(x), "uvh", None)] == [(7, 143), (300, 4)]
    with pytest.raises(tsrt.InputError, match="different periods, such as 7 and 300"):
        draw(x, "uvh", None)


def test_unresized_heatmaps_invert_exactly(draw):
    x = torch.tensor(walk(2, 3, 100)).float()
    assert torch.equal(invert_uvh(draw(x, "uvh", None, period=24), 24, 100), x)
    assert torch.equal(invert_uvh(draw(x, "uvh", None, period=25).numpy(), 25), x)
    assert torch.equal(invert_mvh(draw(x, "mvh", None)), x)


def test_resized_heatmaps_invert_bilinearly():
    image = walk(224, 224)
    assert_close(invert_mvh(image, 7, 500), bilinear(image, (7, 500)))
    assert_close(invert_uvh(image, 24, 470), bilinear(image, (24, 20)).T.ravel()[10:])
    x = walk(480)
    assert_close(invert_uvh(tsrt.to_image(x, "uvh", period=24), 24, 480), x, 0.05)


def test_inverses_refuse_impossible_shapes():
    with pytest.raises(tsrt.InputError, match=r"needs \[\.\.\., height, width\]"):
        invert_uvh(np.ones(5), 5)
    with pytest.raises(tsrt.InputError, match="the limit is"):
        invert_mvh(np.ones((5, 5)), 10**6, 10**6)
