import json
from pathlib import Path

import numpy as np
import pytest
import torch

import tsrt
from tests.forecast.vision.models import cycles, recipe, reconstruct, tiny_reference
from tsrt.forecast.vision.backbone import VisionBackbone
from tsrt.forecast.vision.layouts import Window
from tsrt.models.layers import pack

SAVED = Path(__file__).parents[2] / "saved"
BATCH = np.stack([cycles(240, seed=seed) for seed in range(3)])


def load(folder, precision="float32", device="cpu", **options):
    return tsrt.Forecaster.from_pretrained(folder, device, precision, **options)


@pytest.fixture(scope="module")
def mae(tiny):
    return load(tiny(), period=24)


@pytest.fixture
def passes(mae, monkeypatch):
    """The number of images in each of the network's batches."""
    sizes, run = [], mae.backbone.run.engine._run
    monkeypatch.setattr(
        mae.backbone.run.engine, "_run", lambda x, *rest: sizes.append(len(x[0])) or run(x, *rest)
    )
    return sizes


def median(forecaster, series, horizon, **options):
    return forecaster.predict(series, horizon, [0.5], **options)[..., 0]


def assert_decoder_matches(network, reference, seen):
    size, patch, tile = network.grid
    images = torch.randn(1, size, size, generator=torch.Generator().manual_seed(0))
    every = torch.arange((size // tile) ** 2)[None]
    with torch.no_grad():
        expected = reconstruct(reference, images, seen)
        for model in network, pack(network, torch.device("cpu"), torch.float32):
            tiles = model(images[..., : seen * patch], every).view(size // tile, -1, tile, tile)
            found = tiles.transpose(1, 2).reshape(1, size, size)
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["mae", "simmim"])
def test_decoders_match_transformers(tiny, family):
    assert_decoder_matches(load(tiny(family)).model.network, tiny_reference(family), 3)


def test_the_published_mae_matches_transformers_and_continues_a_cycle():
    transformers, name = pytest.importorskip("transformers"), "facebook/vit-mae-base"
    try:
        forecaster = load(name, "auto")
    except tsrt.InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(f"needs {name} from the hub")
    reference = transformers.ViTMAEForPreTraining.from_pretrained(name)
    assert_decoder_matches(forecaster.model.network, reference, 5)
    series = cycles(548, noise=0)
    assert np.abs(median(forecaster, [series[:500]], 48) - series[500:]).mean() < 0.1


@pytest.mark.parametrize("family", ["mae", "simmim"])
@pytest.mark.parametrize(("length", "period", "horizon"), [(240, 24, 24), (50, 7, 30), (4, 1, 40)])
def test_medians_follow_the_published_recipe(tiny, family, length, period, horizon):
    series = BATCH[:, :length] * 3 + 10
    expected = recipe(
        tiny_reference(family), torch.tensor(series).float()[:, None], period, horizon
    )
    found = median(load(tiny(family), period=period), series, horizon)
    np.testing.assert_allclose(found, expected[:, 0], atol=1e-4)


def test_mvh_draws_a_series_targets_as_one_image(tiny):
    series = BATCH[None, :, :30] * [[1], [10], [100]]
    expected = recipe(tiny_reference("mae"), torch.tensor(series).float(), 1, 6)
    forecaster = load(tiny(), method="mvh")
    np.testing.assert_allclose(median(forecaster, series, 6), expected, atol=2e-3)
    with pytest.raises(tsrt.InputError, match="57 targets"):
        forecaster.predict(np.ones((1, 57, 30)), 6)


def test_the_period_is_found_and_the_look_back_is_120_of_them(tiny, mae):
    series = cycles(4000)
    found = median(load(tiny()), [series], 24)
    np.testing.assert_allclose(found, median(mae, [series[-2880:]], 24), atol=1e-6)
    assert not np.allclose(found, median(mae, [series], 24, context_length=4000), atol=1e-4)


def test_every_step_of_a_long_look_back_counts(mae):
    series = np.tile(cycles(2880), (41, 1))
    for row in range(40):  # a swap leaves the mean and the deviation as they are
        series[row + 1, [24 * row, 24 * row + 1]] = series[0, [24 * row + 1, 24 * row]]
    found = median(mae, series, 24)
    assert (np.abs(found[1:] - found[0]).max(axis=1) > 0).all()


def test_series_do_not_affect_one_another(tiny):
    series = [cycles(length, period) for length, period in [(50, 5), (300, 24), (77, 7), (300, 12)]]
    forecaster = load(tiny())
    alone = [forecaster.predict([one], 9)[0] for one in series]
    np.testing.assert_allclose(forecaster.predict(series, 9), alone, atol=1e-5)


def test_the_median_alone_is_one_pass_and_intervals_leave_it_as_it_is(mae, passes):
    alone = median(mae, BATCH, 12)
    assert sum(passes) == 3
    quantiles = mae.predict(BATCH, 12, [0.9, 0.5, 0.01, 0.1])
    assert sum(passes) == 3 + 3 * 9
    np.testing.assert_allclose(quantiles[..., 1], alone, atol=1e-6)
    assert (np.diff(quantiles[..., [2, 3, 1, 0]]) > 0).all()


def test_a_backtest_shares_passes_and_its_intervals_hold(mae, passes):
    result = tsrt.backtest(mae, cycles(1200, noise=1), 12, windows=20)
    assert sum(passes) == 20 + 8
    assert result.overall["coverage"].iloc[0] == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize(("level", "scale"), [(1e9, 1), (0, 1e30), (0, 1e-25)])
def test_level_and_scale_carry_through(mae, level, scale):
    series = np.where(np.arange(240) % 50 < 9, np.nan, BATCH[:1])
    found = (mae.predict(level + scale * series, 12) - level) / scale
    np.testing.assert_allclose(found, mae.predict(series, 12), atol=1e-5)


def test_constants_and_single_values_stay_as_they_are(tiny):
    found = load(tiny()).predict([[0.1] * 40, [7.0], [np.nan, 0.3, np.nan, 0.3, np.nan]], 5)
    assert (found == np.array([0.1, 7, 0.3])[:, None, None]).all()


def test_a_history_shorter_than_the_period_is_forecast_without_it(tiny, mae):
    with pytest.warns(tsrt.InputWarning, match="series 0 is shorter than the period of 24"):
        found = mae.predict(BATCH[:1, :10], 5)
    np.testing.assert_array_equal(found, load(tiny(), period=1).predict(BATCH[:1, :10], 5))


def test_a_horizon_past_the_image_takes_further_passes(tiny):
    forecaster, series = load(tiny(), period=1), BATCH[:1, :4]
    found = median(forecaster, series, 500)
    first = median(forecaster, series, 13 * 4)
    rest = median(forecaster, np.hstack([series, first]), 500 - 13 * 4)
    np.testing.assert_allclose(found, np.hstack([first, rest]), atol=1e-5)


@pytest.mark.parametrize(("precision", "bound"), [("bfloat16", 0.01), ("int8", 0.05)])
def test_lower_precisions_stay_close(tiny, mae, precision, bound):
    found = median(load(tiny(), precision, period=24), BATCH, 24)
    assert 0 < np.abs(found - median(mae, BATCH, 24)).mean() < bound


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["mae", "simmim"])
def test_graphs_on_a_gpu_agree_with_the_cpu(tiny, family):
    on_gpu, on_cpu = (load(tiny(family), device=place, period=24) for place in ("cuda", "cpu"))
    for series, horizon in (BATCH, 24), (BATCH[::-1], 24), (BATCH[:, :100], 50):
        expected = on_cpu.predict(series, horizon)
        np.testing.assert_allclose(on_gpu.predict(series, horizon), expected, atol=2e-3)


def test_the_plain_module_can_stand_in_for_the_packed_one(mae):
    module = mae.backbone.window_model(24, 240)
    assert module.window == Window(240, 24, 24)
    expected = median(mae, 5 * BATCH + 3, 24)
    np.testing.assert_allclose(
        module(torch.tensor(5 * BATCH + 3).float()).detach(), expected, atol=1e-4
    )
    graph = VisionBackbone.from_graph(module, module.window, None, mae.device, "float32")
    np.testing.assert_allclose(
        median(tsrt.Forecaster(graph), 5 * BATCH + 3, 60)[:, :24], expected, atol=1e-4
    )


def test_a_saved_folder_keeps_its_period_and_transformers_opens_it(mae, tmp_path):
    transformers = pytest.importorskip("transformers")
    mae.save_pretrained(tmp_path)
    series = [cycles(200, 10)]
    np.testing.assert_array_equal(load(tmp_path).predict(series, 8), mae.predict(series, 8))
    reference = transformers.ViTMAEForPreTraining.from_pretrained(tmp_path)
    assert_decoder_matches(mae.model.network, reference, 2)


@pytest.mark.parametrize("name", ["vision-forecaster", "vision-linear-forecaster"])
def test_a_released_folder_still_opens(name):
    stored = json.loads((SAVED / name / "expected.json").read_text())
    found = load(SAVED / name).predict([stored["series"]], 6)
    np.testing.assert_allclose(found[0], stored["forecast"], atol=1e-4)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("vit", {}, "untrained head.*tsrt train vision"),
        ("swin", {}, "untrained head"),
        ("mae", {"period": 0}, "period must be at least 1"),
        ("mae", {"period": 2.5}, "whole number"),
        ("mae", {"method": "gaf"}, "uvh or mvh"),
        ("mae", {"method": "mvh", "period": 7}, "takes no period"),
        ("mae", {"season": 7}, "no option 'season'"),
    ],
)
def test_refusals(tiny, family, options, message):
    with pytest.raises(tsrt.InputError, match=message):
        load(tiny(family), **options)


def test_the_commands_take_a_vision_model(tiny, run_tsrt):
    file, options = Path(__file__).parents[3] / "examples" / "co2.csv", ["--model", tiny()]
    code, out, err = run_tsrt("forecast", file, "--horizon", 5, *options)
    assert (code, len(out.splitlines())) == (0, 6)
    assert "The FFT found a period of 52 steps" in err
    code, out, err = run_tsrt("backtest", file, "--horizon", 5, "--period", 52, *options)
    assert (code, len(out.splitlines())) == (0, 3)
    assert "FFT" not in err


def test_the_note_on_periods_counts_series_without_one(tiny, caplog):
    wave, flat = np.sin(np.arange(240) * np.pi / 6), np.ones(240)
    with caplog.at_level("INFO", "tsrt"):
        load(tiny()).predict([flat], 2, [0.5])
        load(tiny()).predict([wave, wave, flat], 2, [0.5])
    assert "found no period;" in caplog.text
    assert "found period 12 in 2 series and no period in 1 series;" in caplog.text
