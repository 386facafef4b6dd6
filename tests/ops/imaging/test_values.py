"""Awkward values give right, finite images."""

import numpy as np
import pytest
import torch

import tsrt
from tests.ops.imaging import oracles
from tests.ops.imaging.oracles import assert_close, walk
from tsrt.ops.imaging import METHODS

every_method = pytest.mark.parametrize("method", METHODS)


@every_method
def test_a_spike_anywhere_changes_the_image(device, method):
    """Every place for the kernels; for the slower wavelet, every place in a few bins."""
    base = torch.tensor(np.sin(np.arange(5000) / 30), device=device)
    places = torch.cat([torch.arange(30), torch.arange(4970, 5000)])
    places = places if method == "wavelet" else torch.arange(5000)
    plain = tsrt.to_image(base, method)
    for some in places.split(125):
        spiked = base.repeat(len(some), 1)
        spiked[range(len(some)), some] += 8
        images = tsrt.to_image(spiked[:, None], method).flatten(1)
        assert (images.sub_(plain.ravel()).abs_().amax(1) > 1e-4 * plain.abs().max()).all()


@pytest.mark.parametrize("level", [0, 0.1, -1e9])
@pytest.mark.parametrize("length", [1, 9, 1000])
@every_method
def test_a_constant_is_finite(draw, method, length, level):
    x = np.full(length, float(level))
    assert draw(x, method, 32).isfinite().all()
    rescaled = draw(x, method, 32, rescale=True)
    assert -1e-6 <= rescaled.min() <= rescaled.max() <= 1 + 1e-6


@pytest.mark.parametrize(("method", "pixel"), [("gaf", 1), ("rp", 1), ("uvh", 0.1), ("mvh", 0.1)])
def test_a_constant_is_flat_after_averaging(draw, method, pixel):
    assert_close(draw(np.full(5000, 0.1), method), np.full((224, 224), pixel), 1e-6)


def test_a_constants_spectrum_shows_no_rounding_noise(draw):
    assert_close(draw(np.full(90, 0.1), "stft", None), oracles.stft(np.full(90, 0.1)))


def test_a_flat_stretch_leaves_a_rescaled_spectrogram_its_contrast(draw):
    x = walk(200)
    x[50:80] = x[50]
    expected = np.maximum(oracles.stft(x), np.log(1e-5 * np.ptp(x)))
    expected = (expected - expected.min()) / np.ptp(expected)
    assert_close(draw(x, "stft", None, rescale=True), expected)


def test_tied_points_recur(draw):
    x = np.array([0.0, 1.0] * 50)
    assert_close(draw(x, "rp", None), x == x[:, None], 0)
    plateaus = np.repeat([0.1, 0.7], 2500)
    assert_close(draw(plateaus, "rp"), np.kron(np.eye(2), np.ones((112, 112))), 0)


@pytest.mark.parametrize("method", [method for method in METHODS if method != "line"])
def test_gaps_are_bridged_by_straight_lines(draw, method):
    x = walk(2, 300)
    x[1, :3] = x[1, 100:140] = x[1, 200:260:2] = x[1, -1] = np.nan
    seen = np.flatnonzero(~np.isnan(x[1]))
    filled = np.stack([x[0], np.interp(np.arange(300), seen, x[1, seen])])
    options = {"distances": True} if method == "rp" else {}
    assert_close(draw(x, method, 64, **options), draw(filled, method, 64, **options))


@every_method
def test_an_infinity_is_missing(method):
    x = walk(2, 100)
    x[0, 50] = np.nan
    expected = tsrt.to_image(x, method, 32)
    x[0, 50] = -np.inf
    with pytest.warns(tsrt.InputWarning, match="1 infinite value") as caught:
        assert_close(tsrt.to_image(x, method, 32), expected, 0)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("method", "options"),
    [("gaf", {}), ("line", {}), ("rp", {}), ("rp", {"dimension": 2}), ("rp", {"distances": True})],
    ids=str,
)
def test_level_does_not_matter(draw, method, options):
    x = (walk(200) * 1024).round() / 1024
    assert_close(draw(x + 1e9, method, **options), draw(x, method, **options))


@pytest.mark.parametrize("method", ["stft", "filterbank", "wavelet"])
def test_spectrograms_match_their_oracles_at_a_high_level(draw, method):
    x = walk(300) + 1e9
    assert_close(draw(x, method, None), getattr(oracles, method)(x))


@pytest.mark.parametrize("method", ["uvh", "mvh"])
def test_heatmaps_keep_variation_that_float32_would_lose(draw, method):
    x = walk(480) + np.sin(np.arange(480) * np.pi / 12) * 5
    with pytest.warns(tsrt.InputWarning, match="height above its least value"):
        assert_close(draw(x + 1e9, method), draw(x - x.min(), method))
    assert_close(draw(x + 1e9, method, rescale=True), draw(x, method, rescale=True))


@pytest.mark.parametrize("scale", [1e-16, 1e16])
@every_method
def test_amplitude_only_scales_the_image(draw, method, scale):
    x = walk(500)
    plain = draw(x, method, 64).double()
    order = {"uvh": 1, "mvh": 1, "wavelet": 1, "filterbank": 2}.get(method, 0)
    expected = plain + np.log(scale) if method == "stft" else plain * scale**order
    assert_close(draw(x * scale, method, 64), expected)


@pytest.mark.parametrize("scale", [1e-25, 1e30])
@every_method
def test_rescaled_images_ignore_amplitude(draw, method, scale):
    x = walk(500)
    assert_close(draw(x * scale, method, 64, rescale=True), draw(x, method, 64, rescale=True))


@every_method
def test_zscore_standardises_each_series_first(draw, method):
    x = walk(2, 100)
    standard = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    moved = x * [[3], [1e-3]] + [[1e6], [0]]
    assert_close(draw(moved, method, 32, zscore=True), draw(standard, method, 32))
