import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tsrt
from tsrt import InputError, InputWarning

LEVELS = [0.1, 0.5, 0.9]
RNG = np.random.default_rng(0)
SERIES = [5 + RNG.normal(size=length).cumsum() for length in (40, 150, 91)]
DECILES = [step / 10 for step in range(1, 10)]


@pytest.fixture(scope="module")
def chronos():
    return pytest.importorskip("chronos")


@pytest.fixture(scope="module")
def chronos3(chronos, tmp_path_factory):
    sizes = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    settings = sizes | {"context_length": 512, "quantiles": DECILES, "max_output_patches": 4}
    config = chronos.Chronos3Config(
        d_model=32, d_kv=16, d_ff=48, num_layers=2, num_heads=2, chronos_config=settings
    )
    torch.manual_seed(0)
    model, folder = chronos.Chronos3Model(config), tmp_path_factory.mktemp("chronos3")
    for weight in model.parameters():
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bolt(chronos):
    try:
        return tsrt.Forecaster.from_pretrained("amazon/chronos-bolt-tiny", "cpu")
    except InputError as error:
        pytest.skip(str(error))


def with_covariates(target, horizon):
    rng = np.random.default_rng(len(target))
    return {
        "target": target,
        "past_covariates": {name: rng.normal(size=len(target)) for name in "ab"},
        "future_covariates": {"a": rng.normal(size=horizon)},
    }


def test_chronos3_matches_its_library_on_mixed_inputs(chronos, chronos3):
    touches_zero = SERIES[1] - SERIES[1].min()
    inputs = [
        with_covariates(SERIES[0], 9),
        {"target": touches_zero},
        with_covariates(SERIES[2], 9),
    ]
    found = tsrt.Forecaster.from_pretrained(chronos3, "cpu").predict(inputs, 9, allow_negative=True)
    theirs = chronos.Chronos3Pipeline.from_pretrained(chronos3)
    for item, ours in zip(inputs, found, strict=True):
        expected = theirs.predict([item], 9, clip_nonnegative=False)[0][0].T.sort().values
        np.testing.assert_allclose(ours, expected[:, [0, 4, 8]], rtol=1e-4, atol=1e-4)


def test_chronos3_is_right_at_a_huge_level_and_after_saving(chronos3, tmp_path):
    forecaster = tsrt.Forecaster.from_pretrained(chronos3, "cpu")
    for _ in range(2):  # the second replaces the first
        forecaster.save_pretrained(tmp_path / "copy")
    copy = tsrt.Forecaster.from_pretrained(tmp_path / "copy", "cpu")
    shifted = copy.predict([series + 1e9 for series in SERIES], 5) - 1e9
    np.testing.assert_allclose(shifted, forecaster.predict(SERIES, 5), rtol=1e-4, atol=1e-4)


def test_a_chronos3_that_lacks_a_tensor_is_refused(chronos3, tmp_path):
    weights = load_file(chronos3 / "model.safetensors")
    weights.popitem()
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    (tmp_path / "config.json").write_bytes((chronos3 / "config.json").read_bytes())
    with pytest.raises(InputError, match="lacks the tensor"):
        tsrt.Forecaster.from_pretrained(tmp_path)


@pytest.mark.filterwarnings("ignore:We recommend")
@pytest.mark.parametrize("horizon", [12, 70])
def test_bolt_matches_its_library(chronos, bolt, horizon):
    theirs = chronos.ChronosBoltPipeline(bolt.model)
    inputs = [torch.tensor(series) for series in SERIES]
    expected = theirs.predict_quantiles(inputs, horizon, LEVELS)[0].sort().values
    np.testing.assert_allclose(bolt.predict(SERIES, horizon), expected, atol=2e-3)


@pytest.mark.parametrize("lag", [0, 1])
def test_bolt_follows_a_known_covariate(bolt, lag):
    rng = np.random.default_rng(1)
    sale = (rng.random(213) < 0.2).astype(float)
    effect = 10 * sale[1 - lag :][:212]
    usual = 1e6 + 3 * np.sin(np.arange(200) / 4) + rng.normal(0, 0.1, 200)
    usual[rng.random(200) < 0.05] = np.nan
    past, future = {"sale": sale[1:201]}, {"sale": sale[201:]}
    item = {"target": usual + effect[:200], "past_covariates": past, "future_covariates": future}
    found, expected = bolt.predict([item, {"target": usual}], 12)
    assert effect[200:].any()
    np.testing.assert_allclose(found - expected, np.tile(effect[200:], (3, 1)).T, atol=0.3)


def test_unrelated_trends_and_constants_are_not_regressed_on(bolt):
    walks = np.random.default_rng(2).normal(size=(40, 2, 212)).cumsum(-1)
    items = [
        {
            "target": target[:200],
            "past_covariates": {"walk": walk[:200], "flat": np.ones(200)},
            "future_covariates": {"walk": walk[200:], "flat": np.zeros(12)},
        }
        for target, walk in walks
    ]
    changes = np.abs(bolt.predict(items, 12) - bolt.predict(walks[:, 0, :200], 12))
    assert (changes.max(axis=(1, 2)) > 1e-3).sum() <= 2


@pytest.mark.parametrize("length", [1, 2, 3, 9])
def test_regression_on_a_very_short_history(bolt, length):
    with pytest.warns(InputWarning, match="only covariates that are known ahead"):
        assert np.isfinite(bolt.predict([with_covariates(SERIES[0][:length], 4)], 4)).all()


@pytest.mark.parametrize("price", [9.99, 4.1, 0.1])
def test_a_constant_covariate_with_gaps_has_no_effect(bolt, price):
    is_closed = np.arange(140) % 7 == 3
    sales = np.where(is_closed, 1, 50 + np.random.default_rng(0).normal(size=140))
    task = {
        "target": sales,
        "past_covariates": {"price": np.where(is_closed, np.nan, price)},
        "future_covariates": {"price": np.full(4, 0.9 * price)},
    }
    np.testing.assert_allclose(bolt.predict([task], 4), bolt.predict([sales], 4))


def test_options_that_do_not_apply_are_refused(bolt, tiny_chronos):
    with pytest.raises(InputError, match="no cross-learning"):
        bolt.predict(SERIES, 4, cross_learning=True)
    with pytest.raises(InputError, match=r"0\.1 to 0\.9"):
        bolt.predict(SERIES, 4, [0.05])
    with pytest.raises(InputError, match="period is an option of vision models"):
        tsrt.Forecaster.from_pretrained(tiny_chronos, period=24)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_rslora": True, "alpha_pattern": {"q": 3}, "rank_pattern": {"v": 2}},
        {"modules_to_save": ["output_patch_embedding.residual_layer"]},
    ],
)
def test_an_adapter_equals_pefts_merge(chronos, tiny_chronos, tmp_path, settings):
    peft = pytest.importorskip("peft")
    targets = ["q", "v", "output_patch_embedding.output_layer"]
    config = peft.LoraConfig(r=4, lora_alpha=16, target_modules=targets, **settings)
    tuned = peft.get_peft_model(chronos.Chronos2Model.from_pretrained(tiny_chronos), config)
    torch.manual_seed(0)
    for weight in tuned.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    tuned.save_pretrained(tmp_path / "adapter")
    tuned.merge_and_unload().save_pretrained(tmp_path / "merged")
    found, expected, base = (
        tsrt.Forecaster.from_pretrained(folder, "cpu", "float32").predict(SERIES, 8)
        for folder in (tmp_path / "adapter", tmp_path / "merged", tiny_chronos)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.abs(found - base).max() > 0.1

    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"use_dora": True}))
    with pytest.raises(InputError, match="not plain LoRA"):
        tsrt.Forecaster.from_pretrained(tmp_path / "adapter")
