"""Every method against its oracle."""

from functools import cache

import numpy as np
import pytest

from tests.ops.imaging import oracles
from tests.ops.imaging.oracles import area, assert_close, averaged, bilinear, walk

PUBLISHED = {
    "gaf": {},
    "rp": {},
    "stft": {},
    "filterbank": {},
    "wavelet": {},
    "uvh": {"period": 24},
    "mvh": {},
}
VARIANTS = [
    ("gaf", {"field": "difference"}),
    ("rp", {"distances": True}),
    ("rp", {"threshold": 0.7}),
    ("rp", {"percentile": 0}),
    ("rp", {"percentile": 2.5}),
    ("rp", {"percentile": 100}),
    ("rp", {"dimension": 3, "delay": 4}),
    ("rp", {"dimension": 2, "delay": 9, "threshold": 1.5}),
    ("rp", {"dimension": 5, "distances": True}),
    ("stft", {"window": 2}),
    ("stft", {"window": 33, "hop": 5}),
    ("stft", {"window": 64, "hop": 64}),
    ("stft", {"window": 101, "hop": 7}),
    ("filterbank", {"window": 32, "hop": 3, "filters": 70, "log": True}),
    ("wavelet", {"scales": [0.5, 2.5, 40.0, 7.0]}),
    ("uvh", {"period": 1}),
    ("uvh", {"period": 250}),
    ("uvh", {"period": 700}),
]


@cache
def published(method, length):
    return bilinear(getattr(oracles, method)(walk(length), **PUBLISHED[method]), 224)


@pytest.mark.parametrize("length", [2, 3, 11, 128, 224, 225, 449, 1751, 5000])
@pytest.mark.parametrize("method", PUBLISHED)
def test_matches_oracle_then_bilinear_resize(draw, method, length):
    image = draw(walk(length), method, resize="bilinear", **PUBLISHED[method])
    assert_close(image, published(method, length))


@pytest.mark.parametrize(("method", "options"), [*PUBLISHED.items(), *VARIANTS], ids=str)
def test_options_unresized_and_oblong(draw, method, options):
    x = walk(601, seed=1)
    expected = getattr(oracles, method)(x, **options)
    assert_close(draw(x, method, None, **options), expected)
    for size in [(37, 1030), (400, 19)]:
        assert_close(draw(x, method, size, resize="bilinear", **options), bilinear(expected, size))


@pytest.mark.parametrize("length", [225, 448, 1000, 5000])
def test_area_gaf_is_pyts_image_size(draw, length):
    assert_close(draw(walk(length), "gaf"), oracles.gaf(walk(length), image_size=224))


def test_area_rp_compares_averaged_points(draw):
    x = walk(1000)
    assert_close(draw(x, "rp", 64), oracles.rp(averaged(x, 64)))
    points = averaged(np.stack([x[:-7], x[7:]]), 64)
    apart = np.linalg.norm(points[:, :, None] - points[:, None], axis=0)
    assert_close(draw(x, "rp", 64, dimension=2, delay=7), apart <= np.percentile(apart, 30))


@pytest.mark.parametrize("size", [(8, 50), (30, 2000), (100, 333)])
@pytest.mark.parametrize("method", ["filterbank", "wavelet", "uvh", "mvh"])
def test_area_averages_the_oracle(draw, method, size):
    x = walk(20, 999) if method == "mvh" else walk(999)
    expected = getattr(oracles, method)(x, **PUBLISHED[method])
    assert_close(draw(x, method, size, **PUBLISHED[method]), area(expected, size))


@pytest.mark.parametrize("window", [10, 128])
def test_area_stft_averages_power(draw, window):
    power = averaged(averaged(oracles.power(walk(999), window), 50), 40, 0)
    assert_close(
        draw(walk(999), "stft", (40, 50), window=window), bilinear(np.log(power) / 2, (40, 50))
    )


def test_gaf_with_a_fixed_range_keeps_level_and_clips(draw):
    x = walk(80)
    expected = oracles.gaf(np.clip((x - 1) / 2, -1, 1), sample_range=None)
    assert_close(draw(x, "gaf", None, value_range=(-1, 3)), expected)


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_percentile_is_exact_on_awkward_values(draw, seed, dimension):
    rng = np.random.default_rng(seed)
    length, percentile = rng.integers(3, 700), rng.uniform(0, 100)
    x = [
        rng.poisson(2, length) * 1.0,
        np.exp(rng.normal(size=length) * 30 / dimension**4),
        rng.normal(size=length) + 1e6 * (rng.random(length) < 0.4) * (dimension == 1),
        np.sort(rng.normal(size=length)).round(1 if dimension == 1 else 15),
    ][seed % 4]
    options = {"percentile": percentile, "dimension": dimension}
    np.testing.assert_array_equal(draw(x, "rp", None, **options), oracles.rp(x, **options))


@pytest.mark.parametrize("jitter", [0, 1e-12, 1e-8, 1e-7, 1e-6, 1e-4])
def test_percentile_splits_distances_that_float32_would_merge(draw, jitter):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (20, 70)) / 7 + jitter * rng.normal(size=(20, 70))
    apart = np.abs(x[:, :, None] - x[:, None])
    expected = apart <= np.percentile(apart, 30, (1, 2), method="lower", keepdims=True)
    np.testing.assert_array_equal(draw(x, "rp", None), expected)
