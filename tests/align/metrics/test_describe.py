import math
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tsrt
from tests.align.metrics import oracles
from tsrt.align.language import synthetic
from tsrt.align.metrics import METRICS, as_channels, facts_of, select_metrics

# A seed has no simpler form, so a failure is not shrunk.
quick = settings(
    max_examples=30, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
seeds = st.integers(0, 2**32)
SHAPE = [key for key, metric in METRICS.items() if not metric.scale.in_data_units]


def frame_of(seed, channels, gaps=0.0):
    """Jittered, so that no metric hangs on a tie."""
    rng = np.random.default_rng(seed)
    series = synthetic(rng, (24, 90), channels, channels)
    values = series.values + rng.normal(size=series.values.shape) * np.nanstd(series.values) / 1e3
    values[rng.random(values.shape) < gaps] = np.nan
    return pd.DataFrame(values.T, columns=series.names)


def flat(series, keys=METRICS):
    return {(f.metric.key, f.channels): f.exact for f in facts_of(as_channels(series), keys)}


@quick
@given(seeds, st.sampled_from([0.0, 0.1]))
def test_every_metric_matches_its_oracle(seed, gaps):
    frame = frame_of(seed, 3, gaps)
    found, expected = tsrt.describe(frame), oracles.describe(frame)
    assert found.keys() == expected.keys() == METRICS.keys()
    for key in METRICS:
        if METRICS[key].picks_channel:
            assert found[key] == expected[key], key
        else:
            assert found[key] == pytest.approx(expected[key], rel=1e-8, abs=1e-10), key


@quick
@given(seeds)
def test_ties_and_plateaus_match_the_oracle(seed):
    x = np.random.default_rng(seed).integers(0, 5, 40).astype(float)
    found, expected = tsrt.describe(x), oracles.univariate(x)
    for key in expected.keys() - {"shift_step", "shift_size"}:  # the oracle breaks ties by rounding
        assert found[key] == pytest.approx(expected[key], abs=1e-9), key


@quick
@given(seeds, st.sampled_from([(2.0**900, 0), (2.0**-900, 0), (1, 2.0**48), (-1, 0)]))
def test_shape_does_not_depend_on_level_or_unit(seed, change):
    values = (frame_of(seed, 2, 0.05).pipe(lambda f: f / f.std()) * 1000).round().to_numpy().T
    unit, level = change
    keys = SHAPE if unit > 0 else ["period", "autocorrelation", "kurtosis", "correlation", "lead"]
    moved = values * unit + level
    assert flat(moved, keys) == pytest.approx(flat(values, keys), abs=1e-7, nan_ok=True)
    stds = np.nanstd(values, axis=1) * abs(unit)
    assert list(flat(moved, ["std"]).values()) == pytest.approx(stds, rel=1e-10, abs=0)


@settings(quick, max_examples=150)
@given(
    st.lists(
        st.lists(
            st.sampled_from([math.nan, 0.0, 0.1, 1e300]) | st.floats(-1e300, 1e300),
            min_size=2,
            max_size=7,
        ).filter(lambda row: not np.isnan(row).all()),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_odd_series_raise_nothing_and_stay_within_bounds(rows, empty_channel):
    series = as_channels(rows + [[math.nan]] * empty_channel)
    with warnings.catch_warnings(action="error"):
        for fact in facts_of(series, METRICS):
            assert not fact.tolerance < 0
            assert 1 <= fact.digits <= 30
            assert 0 <= fact.decimals <= 30
            if fact.metric.key in SHAPE and not fact.metric.picks_channel:
                assert not abs(fact.exact) >= 10**fact.digits, fact.metric.key
                assert fact.metric.scale.negative or not fact.exact < 0, fact.metric.key


def test_a_constant_has_a_level_and_no_shape():
    found = tsrt.describe([0.1] * 30)
    assert found["mean"] == found["median"] == found["rms"] == 0.1
    assert {found[key] for key in ("std", "slope", "outliers", "peaks", "mean_crossings")} == {0}
    for key in ("trend", "period", "autocorrelation", "skewness", "shift_step", "max_position"):
        assert math.isnan(found[key]), key


def test_very_short_series():
    one, two = tsrt.describe([5]), tsrt.describe([5, 7])
    assert (one["mean"], one["std"], one["length"]) == (5, 0, 1)
    assert np.isnan([one["slope"], one["largest_rise"], two["period"], two["curvature"]]).all()
    assert (two["slope"], two["trend"], two["autocorrelation"]) == (2, 1, -0.5)


def test_planted_structure_is_found():
    t = np.arange(200_000)
    noise = np.random.default_rng(0).normal(size=len(t) + 7)
    found = tsrt.describe(
        {"early": noise[7:], "late": -noise[:-7], "wave": np.sin(t * np.pi / 12) + t / 1e4},
        "lead,leader,period",
    )
    assert (found["lead"]["early", "late"], found["leader"]["early", "late"]) == (7, "early")
    assert found["period"]["wave"] == pytest.approx(24, rel=1e-4)
    assert tsrt.describe(np.sin(t[:100] * np.pi / 6))["period"] == pytest.approx(12, rel=0.01)
    assert math.isnan(tsrt.describe(0.1 * t[:100])["period"])


def test_a_frame_is_read_as_a_file_is():
    frame = pd.DataFrame({"date": [20240104, 20240103, 20240102, 20240101], "x": [None, 3, 2, 5]})
    assert tsrt.describe(frame, "first,length,missing") == {"first": 5, "length": 4, "missing": 1}


def test_every_container_gives_the_same():
    import torch

    x = [1.0, 4.0, math.nan, 2.0]
    for series in (
        (1, 4, None, 2),
        [x],
        {"a": x},
        torch.tensor(x),
        np.ma.array([1, 4, 9, 2], mask=[0, 0, 1, 0]),
        pd.Series(x, index=[7, 8, 9, 10], dtype="Float64"),
        pd.DataFrame({"when": pd.date_range("2024", periods=4), "word": list("abcd"), "a": x}),
    ):
        assert tsrt.describe(series, "mean,missing") == pytest.approx({"mean": 7 / 3, "missing": 1})
    assert tsrt.describe([[1, 2, 3], [2, 3]], "mean_gap") == {
        "mean_gap": {("channel 0", "channel 1"): 0}
    }
    with pytest.warns(tsrt.InputWarning, match="infinite"):
        assert tsrt.describe([1, math.inf, 3])["mean"] == 2


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        ([], {}, "empty"),
        ({}, {}, "empty"),
        ([math.nan], {}, "only missing"),
        ("1,2", {}, "list or an array"),
        (["a"], {}, "real numbers"),
        ({"a": 1}, {}, "must be a list"),
        (np.zeros((2, 2, 2)), {}, "third axis"),
        (np.zeros((50, 1)), {}, "one step each. Time is the last axis"),
        (pd.DataFrame({"id": list("aabb"), "x": [1, 2, 4, 3]}), {}, r"groupby\(\['id'\]\)"),
        (pd.DataFrame({"word": list("abc")}), {}, "a dict of them"),
        (np.zeros((5000, 3)), {}, "4,096 channels"),
        (np.broadcast_to(0.0, 10**9), {}, "over the limit"),
        ([[1, 2], [3, 4]], {"names": ["a", "a"]}, "named 'a'"),
        ([[1, 2], [3, 4]], {"names": ["a"]}, "each of the 2"),
        ([1, 2], {"metrics": "maen"}, "Did you mean 'mean'"),
        ([1, 2], {"metrics": "average"}, "Did you mean 'mean'"),
        ([1, 2], {"metrics": "Standard_Deviation"}, "Did you mean 'std'"),
        ([1, 2], {"metrics": "lead"}, "two or more channels"),
    ],
)
def test_refusals(series, options, message):
    with pytest.raises(tsrt.InputError, match=message):
        tsrt.describe(series, **options)


def test_many_channels_leave_out_pairs():
    with pytest.warns(tsrt.InputWarning, match="pairs of 101"):
        found = tsrt.describe(
            np.random.default_rng(0).normal(size=(101, 9)), "lead,mean_correlation"
        )
    assert list(found) == ["mean_correlation"]
    assert select_metrics(["std", "mean"]) == ("mean", "std")
