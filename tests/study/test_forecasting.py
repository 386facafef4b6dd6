import numpy as np
import pytest

import tsrt
from tests.study.examples import SERIES, SMALL, changed, may_change, recipe, weights
from tsrt.study import objective, train_forecaster
from tsrt.training.loop import Trainer


def load(folder, **options):
    return tsrt.Forecaster.from_pretrained(folder, "cpu", "float32", **options)


def validation_error(forecaster, series=SERIES):
    """Over every window of the last 20 steps, in deviations of the steps before them."""
    histories = np.stack([series[:, at - 24 : at] for at in range(180, 195)])
    actual = np.stack([series[:, at : at + 6] for at in range(180, 195)])
    errors = forecaster.predict(histories, 6, [0.5])[..., 0] - actual
    return np.nanmean((errors / np.nanstd(series[:, :180], axis=1, keepdims=True)) ** 2)


@pytest.mark.parametrize(
    ("family", "mode"),
    [("mae", mode) for mode in ("frozen", "norm", "mlp", "all", "scratch")] + [("simmim", "norm")],
)
def test_a_mode_tunes_its_own_weights_and_reports_the_saved_ones_error(
    tiny, tmp_path, family, mode
):
    trained = train_forecaster(tiny(family), SERIES, 6, recipe(tune=mode), out=tmp_path, **SMALL)
    names, moved = changed(tiny(family), tmp_path)
    expected = {name for name in names if may_change(name, mode)}
    assert {name for name in expected if "key.bias" not in name} <= moved <= expected
    assert trained.tuned_parameters == sum(weights(tmp_path)[name].numel() for name in expected)

    errors = trained.validation.set_index("epoch")["MSE"]
    assert trained.kept_epoch == errors.idxmin()
    assert errors.min() == pytest.approx(validation_error(load(tmp_path)), rel=1e-4)
    if mode != "scratch":
        assert errors[0] == pytest.approx(validation_error(load(tiny(family), period=6)), rel=1e-4)
        assert mode == "frozen" or errors.min() < errors[0]


@pytest.mark.parametrize(
    ("family", "mode", "method"),
    [
        ("vit", "frozen", "uvh"),
        ("swin", "norm", "mvh"),
        ("vit", "mlp", "line"),
        ("mae", "wo-lvm", "uvh"),
        ("vit", "lvm2attn", "uvh"),
    ],
)
def test_a_linear_head_learns_a_cycle(tiny, tmp_path, family, mode, method):
    settings = recipe(tune=mode, method=method, epochs=6)
    trained = train_forecaster(tiny(family), SERIES[None], 6, settings, out=tmp_path, **SMALL)
    error = validation_error(load(tmp_path))
    assert error == pytest.approx(trained.validation["MSE"].min(), rel=1e-3)
    assert error < 0.7  # the look-back's mean scores 1
    assert trained.validation["epoch"].min() == 1  # an untrained head is never kept
    has_blocks = any("layernorm_before" in name for name in weights(tmp_path))
    assert has_blocks == (mode not in ("wo-lvm", "lvm2attn"))


def test_a_frozen_backbone_sees_each_window_once(tiny, monkeypatch):
    seen, pack = [], objective.pack

    def counting(model, *rest):
        packed = pack(model, *rest)
        packed.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
        return packed

    monkeypatch.setattr("tsrt.study.fitting.pack", counting)
    train_forecaster(tiny("vit"), SERIES, 6, recipe(tune="frozen", epochs=3), **SMALL)
    assert sum(seen) == 16 + 2 * 15


@pytest.mark.filterwarnings("ignore:The history of")
def test_gaps_and_a_huge_level_are_scored_rightly(tiny):
    series = np.where(np.random.default_rng(0).random(SERIES.shape) < 0.1, np.nan, SERIES + 1e9)
    trained = train_forecaster(tiny(), series, 6, recipe(epochs=1), **SMALL)
    error = validation_error(trained.model, series)
    assert trained.validation["MSE"].min() == pytest.approx(error, rel=0.02)


def test_held_out_steps_change_nothing_and_a_backtest_keeps_to_them(tiny):
    spoiled = np.where(np.arange(200) < 170, SERIES, 1e6)
    first, second = (
        train_forecaster(tiny(), data, 6, recipe(epochs=1), holdout=30, training_windows=16).model
        for data in (SERIES, spoiled)
    )
    assert first.model.window == second.model.window == (48, 6, 6, 1)
    np.testing.assert_array_equal(first.predict(SERIES, 6), second.predict(SERIES, 6))
    tsrt.backtest(first, SERIES, 6, start=170, quantile_levels=[0.5])
    with pytest.raises(tsrt.InputError, match="data that it has seen"):
        tsrt.backtest(first, SERIES, 6, start=169)


def test_an_interrupted_run_resumes_to_the_same_weights(tiny, tmp_path, monkeypatch):
    def run(out, **options):
        settings = recipe(tune="norm", epochs=12)
        return train_forecaster(tiny("vit"), SERIES, 6, settings, out=out, **SMALL, **options)

    def interrupted(self, step=Trainer.step):
        if self.steps == 21:
            raise KeyboardInterrupt
        return step(self)

    run(tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "parts")
    assert len(run(tmp_path / "parts", resume=True).validation) == 12
    assert not changed(tmp_path / "whole", tmp_path / "parts")[1]
    with pytest.raises(tsrt.InputError, match="already holds"):
        run(tmp_path / "parts")


def test_weights_that_tuning_only_harms_are_kept(tiny, tmp_path):
    settings = recipe(epochs=1, learning_rate=30)
    with pytest.warns(tsrt.InputWarning, match="pretrained weights"):
        train_forecaster(tiny(), SERIES, 6, settings, out=tmp_path, **SMALL)
    assert not changed(tiny(), tmp_path)[1]


def test_a_tuned_model_keeps_to_its_window(tiny, tmp_path):
    settings = recipe(method="mvh", epochs=1)
    tuned = train_forecaster(tiny(), SERIES[None], 6, settings, out=tmp_path, **SMALL).model
    first = tuned.predict(SERIES[None], 6, [0.5])[..., 0]
    second = tuned.predict(np.concatenate([SERIES[None], first], -1), 6, [0.5])[..., 0]
    found = tuned.predict(SERIES[None], 12, [0.5])[..., 0]
    np.testing.assert_allclose(found, np.concatenate([first, second], -1), rtol=1e-5)
    with pytest.warns(tsrt.InputWarning, match="shorter than this model's look-back of 24"):
        assert np.isfinite(tuned.predict(SERIES[None, :, :5], 6)).all()
    with pytest.raises(tsrt.InputError, match="tuned on 2 targets an image, and series 0 has 1"):
        tuned.predict(SERIES, 6)
    with pytest.raises(tsrt.InputError, match="was tuned with method mvh"):
        load(tmp_path, method="uvh")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SERIES, {"context_length": 5}, "shorter than the period"),
        (SERIES, {"context_length": 178}, "training steps hold no horizon"),
        (SERIES, {"training_windows": -1}, "at least 0"),
        (SERIES[:, :15], {}, "Tuning needs 18 steps"),
        (np.ones((2, 200)), {}, "No target .* varies"),
    ],
)
def test_refusals_come_before_the_model_is_read(tmp_path, data, options, message):
    with pytest.raises(tsrt.InputError, match=message):
        train_forecaster(tmp_path, data, 6, **SMALL | options)


@pytest.mark.gpu
@pytest.mark.parametrize(("family", "mode"), [("mae", "norm"), ("swin", "frozen")])
def test_a_gpu_trains_as_the_cpu_does(tiny, family, mode):
    on_gpu, on_cpu = (
        train_forecaster(tiny(family), SERIES, 6, recipe(tune=mode, device=place), **SMALL)
        for place in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu.validation["MSE"], on_cpu.validation["MSE"], rtol=0.02)
    assert validation_error(on_gpu.model) == pytest.approx(on_gpu.validation["MSE"].min(), rel=0.01)
