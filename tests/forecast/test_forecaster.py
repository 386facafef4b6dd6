import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tsrt
from tsrt import InputError, InputWarning

X = np.random.default_rng(0).normal(5, 1, 60)


@pytest.fixture(scope="module")
def forecaster(tiny_chronos):
    return tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu", "float32")


@pytest.mark.parametrize(
    "series",
    [X[None], [X.tolist()], (X,), torch.tensor(X)[None], [pd.Series(X)], [{"target": X}]],
)
def test_input_forms_agree(forecaster, series):
    found = forecaster.predict(series, 5)
    assert (found.shape, found.dtype) == ((1, 5, 3), np.float64)
    np.testing.assert_array_equal(found, forecaster.predict([X], 5))


def test_every_spelling_of_missing_agrees(forecaster):
    expected = forecaster.predict([[1, np.nan, 3, 4]], 3)
    masked = np.ma.array([1, 99, 3, 4], mask=[0, 1, 0, 0])
    for values in ([1, None, 3, 4], pd.Series([1, pd.NA, 3, 4], dtype="Int64"), masked):
        np.testing.assert_array_equal(forecaster.predict([values], 3), expected)


def test_variates_get_their_own_axis(forecaster):
    assert forecaster.predict(X.reshape(2, 3, 10), 4).shape == (2, 3, 4, 3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shapes=st.lists(st.tuples(st.integers(1, 300), st.integers(0, 2)), min_size=2, max_size=6),
    batch_size=st.none() | st.integers(1, 4),
)
def test_no_series_changes_another(forecaster, shapes, batch_size):
    rng = np.random.default_rng(0)
    series = [
        {
            "target": rng.normal(size=(2, length)),
            "past_covariates": {i: rng.choice(list("abcde"), length) for i in range(covariates)},
        }
        for length, covariates in shapes
    ]
    alone = np.concatenate([forecaster.predict([item], 20) for item in series])
    together = forecaster.predict(series, 20, batch_size=batch_size)
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert np.abs(forecaster.predict(series, 20, cross_learning=True) - alone).max() > 1e-4 or all(
        length == 1 for length, _ in shapes
    )


def test_an_infinity_is_missing_and_touches_no_other_series(forecaster):
    spoiled, blank = X.copy(), X.copy()
    spoiled[7], blank[7] = -np.inf, np.nan
    for series in ([X, spoiled], np.stack([X, spoiled])):
        with pytest.warns(InputWarning, match="series 1 has 1 infinite value"):
            found = forecaster.predict(series, 5)
        np.testing.assert_array_equal(found, forecaster.predict([X, blank], 5))
    assert spoiled[7] == -np.inf


@pytest.mark.parametrize("value", [0, 0.1, -7e-25, 3e30])
def test_a_constant_stays_constant(forecaster, value):
    assert (forecaster.predict([[value] * 50, [value]], 4) == value).all()


def test_only_series_that_touch_zero_are_floored(forecaster):
    touching = np.abs(X - 5).round()
    series = [touching, touching + 1e-9, np.append(-1, touching)]
    free = forecaster.predict(series, 32, [0.01], allow_negative=True)
    assert (free.min(axis=(1, 2)) < 0).all()
    expected = np.concatenate([np.maximum(free[:1], 0), free[1:]])
    np.testing.assert_array_equal(forecaster.predict(series, 32, [0.01]), expected)


def test_long_history_is_cut_with_a_note(forecaster):
    long = np.random.default_rng(0).normal(size=9000)
    with pytest.warns(InputWarning, match="series 1 was cut to the last 8,192") as caught:
        found = forecaster.predict([X, long], 4)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(found, forecaster.predict([X, long], 4, context_length=8192))
        np.testing.assert_array_equal(found, forecaster.predict([X, long[-8192:]], 4))


def test_known_covariates_reach_later_passes(forecaster):
    def forecast(late):
        future = {"price": np.append(np.zeros(1024), np.full(40, late))}
        item = {"target": X, "past_covariates": {"price": X[::-1]}, "future_covariates": future}
        return forecaster.predict([item], 1064)[0]

    low, high = forecast(0), forecast(50)
    np.testing.assert_array_equal(low[:1024], high[:1024])
    assert np.abs(low[1024:] - high[1024:]).max() > 1e-3


@pytest.mark.parametrize(
    ("series", "arguments", "message"),
    [
        ([X, []], {}, "series 1 is empty"),
        ([X, [np.nan] * 9], {}, "series 1 has only missing values"),
        ([np.append(X, [np.nan] * 9)], {"context_length": 9}, "missing values in its last 9 steps"),
        ([], {}, "series is empty"),
        (X, {}, r"pass \[values\]"),
        (X[:, None], {}, r"pass series\.T"),
        ("data.csv", {}, "must be a list"),
        (pd.DataFrame({"a": X}), {}, "predict_df"),
        ([["a", "b"]], {}, "series 0 is not an array of real numbers"),
        ([X + 1j], {}, "real numbers"),
        (np.stack([X, X])[..., None], {}, "Time is the last axis"),
        ([[[1, 2], [3]]], {}, "unequal lengths"),
        ([X, np.stack([X, X])], {}, "separate calls"),
        ([{"values": X}], {}, "key 'values'"),
        ([{"target": X, "past_covariates": {"p": X[1:]}}], {}, "'p', has shape .59,.; it needs 60"),
        ([{"target": X, "future_covariates": {"p": X[:4]}}], {}, "'p' has no history"),
        ([X], {"prediction_length": 0}, "at least 1"),
        ([X], {"prediction_length": -3}, "at least 1"),
        ([X], {"prediction_length": 2.5}, "whole number"),
        ([X], {"prediction_length": 10**12}, "at most 100,000"),
        ([X] * 4000, {"prediction_length": 100_000}, "several calls"),
        ([np.ones((8000, 2))], {"prediction_length": 1024}, "limit of 500,000"),
        ([X], {"quantile_levels": [0.999]}, "0.999 is outside this model's range, 0.01 to 0.99"),
        ([X], {"quantile_levels": [np.nan]}, "outside"),
        ([X], {"quantile_levels": []}, "list of 1 to"),
        ([X], {"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_input_is_refused(forecaster, series, arguments, message):
    with pytest.raises(InputError, match=message):
        forecaster.predict(series, **{"prediction_length": 4} | arguments)


@pytest.mark.parametrize(
    "options", [{"device": "tpu"}, {"device": "cuda:99"}, {"precision": "fp8"}]
)
def test_bad_hardware_is_refused(tiny_chronos, options):
    with pytest.raises(InputError, match=next(iter(options.values()))):
        tsrt.Forecaster.from_pretrained(tiny_chronos, **options)


def test_threads_share_a_forecaster(forecaster):
    inputs = [[X[:length]] for length in range(20, 60)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda series: forecaster.predict(series, 6), inputs))
    np.testing.assert_array_equal(found, [forecaster.predict(series, 6) for series in inputs])


def test_saved_forecaster_forecasts_the_same(forecaster, tmp_path):
    forecaster.save_pretrained(tmp_path / "new" / "model")
    again = tsrt.Forecaster.from_pretrained(tmp_path / "new" / "model", "cpu", "float32")
    np.testing.assert_array_equal(again.predict([X], 8), forecaster.predict([X], 8))


def test_forecasting_imports_nothing_slow(tiny_chronos):
    script = (
        "import sys, tsrt\n"
        "tsrt.Forecaster.from_pretrained(sys.argv[1], 'cpu').predict([[1, 2, 3]], 2)\n"
        "assert not {'transformers', 'torch._dynamo', 'pandas', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tiny_chronos], check=True)


def test_channels_of_unequal_lengths_are_named(forecaster):
    with pytest.raises(InputError, match="series 0 has channels of unequal lengths, 2 to 3 steps"):
        forecaster.predict([[[1, 2, 3], [1, 2]]], 2)
