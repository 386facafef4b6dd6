"""predict_df, against chronos-forecasting's on the same weights."""

import inspect

import numpy as np
import pandas as pd
import pytest

from tsrt import Forecaster, InputError, InputWarning

HORIZON = 6


@pytest.fixture(scope="module")
def ours(tiny_chronos):
    return Forecaster.from_pretrained(tiny_chronos, "cpu", "float32")


@pytest.fixture(scope="module")
def upstream(tiny_chronos):
    return pytest.importorskip("chronos").Chronos2Pipeline.from_pretrained(tiny_chronos)


def frames(ids=("b", "a", "c"), freq="D", zone=None):
    """A history with ragged series in shuffled rows, and its future covariates."""
    rng, past, future = np.random.default_rng(0), [], []
    for index, item in enumerate(ids):
        length = 40 + 9 * index + HORIZON
        times = pd.date_range("2024-01-01", periods=length, freq=freq, tz=zone)
        frame = pd.DataFrame({"item_id": item, "timestamp": times})
        frame[["target", "other", "price"]] = rng.normal(10, 2, (length, 3))
        frame["sky"] = rng.choice(["sun", "rain", "fog"], length)
        frame["open"] = rng.random(length) < 0.5
        frame.loc[5, "target"] = np.nan
        past.append(frame[:-HORIZON])
        future.append(frame.loc[length - HORIZON :, ["item_id", "timestamp", "price", "sky"]])
    return pd.concat(past).sample(frac=1, random_state=0), pd.concat(future)


def assert_same(ours, upstream, *arguments, **keywords):
    """Random weights give quantiles that cross, so upstream's are ordered, as tsrt's are."""
    keywords = {"prediction_length": HORIZON, **keywords}
    result, expected = (f.predict_df(*arguments, **keywords) for f in (ours, upstream))
    labels = list(expected.columns[:3])
    assert list(result.columns) == list(expected.columns)
    pd.testing.assert_frame_equal(result[labels], expected[labels])
    every = upstream.predict_df(*arguments, **keywords | {"quantile_levels": upstream.quantiles})
    ordered = np.sort(every.iloc[:, 4:].to_numpy(), axis=1)
    for column in result.columns[3:]:
        level = 0.5 if column == "predictions" else float(column)
        np.testing.assert_allclose(
            result[column], ordered[:, upstream.quantiles.index(level)], atol=2e-4
        )


def test_keywords_and_defaults_are_upstreams(ours, upstream):
    def keywords(forecaster):
        *named, _ = inspect.signature(forecaster.predict_df).parameters.values()
        return [
            (p.name, list(p.default) if isinstance(p.default, tuple) else p.default) for p in named
        ]

    assert keywords(ours) == keywords(upstream)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"target": ["target", "other"]},
        {"quantile_levels": [0.9, 0.1]},
        {"context_length": 20},
        {"cross_learning": True},
        {"freq": "D", "batch_size": 5},
        {"prediction_length": None, "quantile_levels": [0.5]},
    ],
    ids=str,
)
def test_other_columns_are_past_covariates(ours, upstream, keywords):
    assert_same(ours, upstream, frames()[0], **keywords)


def test_future_covariates_and_other_names(ours, upstream):
    past, future = (f.rename(columns={"item_id": "k", "timestamp": "at"}) for f in frames())
    assert_same(ours, upstream, past, future, "k", "at", "other")


@pytest.mark.parametrize("dtype", ["int32", "Int64", "float64", "category", "str", "object"])
def test_id_types(ours, upstream, dtype):
    assert_same(ours, upstream, frames([3, 1, 2])[0].astype({"item_id": dtype}))


@pytest.mark.parametrize(("freq", "unit"), [("15min", "s"), ("B", "ns"), ("ME", "us"), ("W", "ms")])
def test_frequencies_and_time_units(ours, upstream, freq, unit):
    assert_same(ours, upstream, frames(freq=freq)[0].astype({"timestamp": f"M8[{unit}]"}))


def test_absent_default_columns_are_inferred(ours):
    past = frames(zone="Europe/Paris")[0][["item_id", "timestamp", "target", "other"]]
    expected = ours.predict_df(past, target=["target", "other"], prediction_length=HORIZON)
    names = {"item_id": "shop", "timestamp": "day", "target": "sales"}
    result = ours.predict_df(past.rename(columns=names), prediction_length=HORIZON)
    assert list(result.columns[:2]) == ["shop", "day"]
    assert str(result["day"].dt.tz) == "Europe/Paris"
    pd.testing.assert_series_equal(result["predictions"], expected["predictions"])


def test_a_series_with_a_time_index(ours):
    series = pd.Series(np.arange(30.0), pd.date_range("2020-01-01", periods=30, freq="MS"))
    result = ours.predict_df(series, prediction_length=2)
    assert result["timestamp"].astype(str).tolist() == ["2022-07-01", "2022-08-01"]


def test_messages_speak_of_keywords(ours):
    past = frames()[0]
    past = pd.concat([past, past.head(1).assign(target=0)])
    with pytest.raises(InputError, match="duplicates='last'"):
        ours.predict_df(past, prediction_length=2)
    with pytest.warns(InputWarning, match="merged 1 row"):
        assert len(ours.predict_df(past, prediction_length=2, duplicates="mean")) == 6


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "sale"}, "no column 'sale'"),
        ({"id_column": "shop"}, "no column 'shop'"),
        ({"target": []}, "no target"),
        ({"prediction_length": 0}, "prediction_length must be at least 1"),
        ({"quantile_levels": 0.5}, "must be a list"),
        ({"quantile_levels": [0.999]}, "outside this model's range"),
        ({"duplicates": "first"}, "duplicates must be one of"),
        ({"future_df": "future.csv"}, "future_df must be a data frame"),
    ],
)
def test_refusals(ours, keywords, message):
    with pytest.raises(InputError, match=message):
        ours.predict_df(frames()[0], **{"prediction_length": 2} | keywords)
