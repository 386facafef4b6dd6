import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tsrt
from tsrt import InputError, InputWarning
from tsrt.forecast import backtesting

HORIZON, LEVELS = 6, [0.1, 0.5, 0.9]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def forecaster(tiny_chronos):
    return tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu", "float32")


class Mean:
    """A user's own forecaster, which keeps what it was given."""

    def __init__(self):
        self.calls = []

    def predict(self, series, prediction_length, quantile_levels):
        self.calls.append(series)
        targets = [item["target"] if isinstance(item, dict) else item for item in series]
        means = np.array([np.nanmean(target, axis=-1) for target in targets])
        return means[..., None, None] + np.zeros((prediction_length, 1)) + quantile_levels


class Wrapped:
    """Reaches tsrt's forecaster as a user's own would, through `predict` alone."""

    def __init__(self, forecaster):
        self.predict = lambda *arguments: forecaster.predict(*arguments)


def shops(length=80, seed=0):
    rng = np.random.default_rng(seed)
    days = pd.date_range("2024-01-01", periods=length)
    return pd.concat(
        pd.DataFrame(
            {
                "shop": shop,
                "day": days,
                "sales": rng.poisson(rate, length).astype(float),
                "visits": rng.normal(50, 5, length),
                "sky": rng.choice(["rain", "sun"], length),
                "price": rng.normal(3, 1, length),
                "offer": rng.choice(["none", "two for one"], length),
            }
        )
        for shop, rate in (("a", 0.7), ("b", 30))  # the first is floored at zero, the second not
    ).reset_index(drop=True)


def run(forecaster, frame, **options):
    settings = {
        "id_column": "shop",
        "target": "sales",
        "covariates": ["visits", "sky"],
        "known_covariates": ["price", "offer"],
        "quantile_levels": LEVELS,
        "windows": 4,
    }
    return tsrt.backtest(forecaster, frame, HORIZON, **settings | options)


@pytest.mark.parametrize("context_length", [None, 32])
@pytest.mark.parametrize("kind", ["ours", "wrapped", "cross-learning"])
def test_altering_the_data_after_each_origin_leaves_its_forecast(forecaster, kind, context_length):
    model = Wrapped(forecaster) if kind == "wrapped" else forecaster
    options = {"context_length": context_length}
    if kind == "cross-learning":
        options["predict_options"] = {"cross_learning": True}
    frame = shops()
    before = run(model, frame, **options).forecasts
    assert (before.loc[before["shop"] == "a", "0.1"] == 0).any(), "the floor is not in play"

    for origin in before["origin"].unique():
        altered, later = frame.copy(), frame["day"] >= origin
        past_window = frame["day"] >= origin + pd.Timedelta(days=HORIZON)
        # Below zero in one shop and down to zero in the other, so each one's floor would change.
        altered.loc[later, "sales"] = np.where(frame["shop"][later] == "a", -1e4, 0.0)
        altered.loc[later, ["visits", "sky"]] = 1e6, "hail"
        altered.loc[past_window, ["price", "offer"]] = -1e6, "free"
        after = run(model, altered, **options).forecasts
        same, columns = before["origin"] <= origin, list(map(str, LEVELS))
        np.testing.assert_array_equal(after.loc[same, columns], before.loc[same, columns])
        if not same.all():
            assert not np.allclose(after.loc[~same, columns], before.loc[~same, columns])


def test_the_baseline_and_its_scale_see_nothing_after_the_window():
    values = np.random.default_rng(0).normal(size=100)
    altered = np.concatenate([values[:66], np.full(34, 1e6)])
    first, second = (
        tsrt.backtest(Mean(), x, HORIZON, start=60, windows=1, season=7) for x in (values, altered)
    )
    pd.testing.assert_frame_equal(first.overall, second.overall)


def test_only_declared_covariates_are_known_ahead(forecaster):
    frame = shops()
    altered = frame.assign(price=frame["price"].mask(frame["day"] >= frame["day"].iloc[-6], 9.0))

    def change(**options):
        one, other = (run(forecaster, f, windows=1, **options).quantiles for f in (frame, altered))
        return np.abs(one - other).max()

    assert change() > 0
    assert change(covariates=["price"], known_covariates=None) == 0


def test_forecasts_are_those_of_predict_on_the_cut_series(forecaster):
    rng = np.random.default_rng(1)
    series = [rng.normal(size=(2, length)).cumsum(1) for length in (60, 90)]
    result = tsrt.backtest(forecaster, series, HORIZON, windows=2, step=5, quantile_levels=LEVELS)
    cut = [x[:, : x.shape[1] - back] for x in series for back in (11, 6)]
    expected = forecaster.predict(cut, HORIZON, LEVELS)
    np.testing.assert_allclose(result.quantiles, expected.reshape(-1, HORIZON, 3), atol=1e-4)
    last = result.forecasts.tail(HORIZON)
    assert last[["series", "target_name", "origin"]].drop_duplicates().to_numpy().tolist() == [
        [1, 1, 84]
    ]
    assert last["step"].tolist() == list(range(84, 90))
    np.testing.assert_array_equal(last["actual"], series[1][1, 84:])


def test_arrays_frames_and_files_agree(forecaster, tmp_path):
    frame = shops()
    frame.to_csv(path := tmp_path / "shops.csv", index=False)
    items = [
        {
            "target": rows["sales"].to_numpy(),
            "past_covariates": {name: rows[name] for name in ("visits", "sky", "price", "offer")},
            "future_covariates": {"price": None, "offer": None},
        }
        for _, rows in frame.groupby("shop")
    ]
    arrays = tsrt.backtest(forecaster, items, HORIZON, windows=4, season=7, quantile_levels=LEVELS)
    for result in run(forecaster, frame), run(forecaster, path), run(Wrapped(forecaster), frame):
        np.testing.assert_allclose(result.overall, arrays.overall, rtol=1e-4)


def test_an_arrow_table_is_read_as_a_frame():
    table = pytest.importorskip("pyarrow").Table.from_pandas(shops())
    pd.testing.assert_frame_equal(run(Mean(), table).overall, run(Mean(), shops()).overall)


def test_metrics_match_utilsforecast(forecaster):
    losses = pytest.importorskip("utilsforecast.losses")
    frame = shops()
    result = run(forecaster, frame, start="2024-02-20", windows=3)
    names = {"shop": "unique_id", "day": "ds", "actual": "y", "sales": "y", "origin": "cutoff"}
    table = result.forecasts.rename(columns=names | {"predictions": "m"})
    table = table.assign(**{"m-lo-80": table["0.1"], "m-hi-80": table["0.9"]})
    pooled, history = table.drop(columns="cutoff"), frame.rename(columns=names)
    scaled = [
        losses.mase(rows.drop(columns="cutoff"), ["m"], 7, history[history["ds"] < origin])
        for origin, rows in table.groupby("cutoff")
    ]

    def expected(rows, mase):
        quantiles = {"m": ["0.1", "0.5", "0.9"]}
        return {
            "MAE": losses.mae(rows, ["m"])["m"],
            "MSE": losses.mse(rows, ["m"])["m"],
            "MASE": mase,
            "WQL": losses.scaled_crps(rows, quantiles, np.array(LEVELS))["m"],
            "coverage": losses.coverage(rows, ["m"], 80)["m"],
        }

    mase = pd.concat(scaled).groupby("unique_id")["m"].mean()
    ours = result.by_series[result.by_series["model"] == "Forecaster"]
    for name, values in expected(pooled, mase).items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-9, err_msg=name)
    for name, values in expected(pooled.assign(unique_id=0), mase.mean()).items():
        np.testing.assert_allclose(result.overall[name].iloc[0], values, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("seed", range(12))
def test_seasonal_naive_with_gaps_matches_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    season, horizon, origin = (int(rng.integers(1, top)) for top in (12, 20, 40))
    origin += 4
    values = rng.normal(size=origin + horizon)
    values[rng.random(len(values)) < 0.3] = np.nan
    values[[0, 1, -1]] = rng.normal(size=3)
    past, actual = values[:origin], values[origin:]
    seen = [t for t in range(origin) if not np.isnan(past[t])]
    naive = [
        past[max([t for t in seen if (origin + h - t) % season == 0] or seen)]
        for h in range(horizon)
    ]
    changes = [past[t] - past[t - season] for t in seen if t - season in seen]
    changes = changes or [past[t] - past[t - 1] for t in seen if t - 1 in seen]
    found = tsrt.backtest(Mean(), values, horizon, windows=1, season=season).overall.iloc[1]
    error = np.nanmean(np.abs(actual - naive))
    assert found["MAE"] == pytest.approx(error)
    assert found["MASE"] == pytest.approx(error / np.abs(changes).mean())
    assert found["points"] == np.isfinite(actual).sum()


def test_seasonal_naive_covers_a_seasonal_walk():
    walks = np.random.default_rng(0).normal(size=(200, 60, 4)).cumsum(1).reshape(200, -1)
    result = tsrt.backtest(Mean(), walks, 12, season=4)
    assert result.overall.loc["seasonal naive", "coverage"] == pytest.approx(0.8, abs=0.02)


def test_a_users_forecaster_gets_batches_of_copies():
    model, frame = Mean(), shops()
    run(model, frame, context_length=10, mix_origins=True)
    (call,) = model.calls
    assert len(call) == 8
    assert call[3]["target"].base is None
    np.testing.assert_array_equal(call[3]["target"], frame["sales"][64:74])
    assert list(call[3]["future_covariates"]) == ["price", "offer"]
    assert call[3]["future_covariates"]["offer"].tolist() == frame["offer"][74:80].tolist()


@pytest.mark.parametrize("options", [{}, {"mix_origins": False}])
def test_unmixed_origins_come_one_time_a_call_and_in_order(options):
    model = Mean()
    tsrt.backtest(model, [np.arange(50.0), np.arange(56.0)], HORIZON, windows=2, **options)
    assert [[len(x) for x in call] for call in model.calls] == [[38], [44, 44], [50]]


def test_memory_does_not_grow_with_the_windows(monkeypatch):
    monkeypatch.setattr(backtesting, "BATCH_VALUES", 50_000)
    values, model = np.random.default_rng(0).normal(size=5000), Mean()

    def peak(windows):
        model.calls = type("Forgetful", (), {"append": lambda *_: None})()
        tracemalloc.start()
        tsrt.backtest(
            model, values, 100, windows=windows, step=1, keep_forecasts=False, mix_origins=True
        )
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(500) < 1.5 * peak(50)


def test_small_batches_give_the_same_result(monkeypatch):
    whole = run(Mean(), shops(), mix_origins=True)
    monkeypatch.setattr(backtesting, "BATCH_ROWS", 7)
    parts = run(model := Mean(), shops(), mix_origins=False)
    assert len(model.calls) >= 4
    pd.testing.assert_frame_equal(parts.forecasts, whole.forecasts)
    pd.testing.assert_frame_equal(parts.by_series, whole.by_series)


@pytest.mark.parametrize(
    ("options", "origins"),
    [
        ({}, [82, 88, 94]),
        ({"windows": 2, "step": 1}, [93, 94]),
        ({"start": 80}, [80, 86, 92]),
        ({"start": "80", "windows": 2, "step": 10}, [80, 90]),
    ],
)
def test_origins(options, origins):
    result = tsrt.backtest(Mean(), np.arange(100.0), HORIZON, **options)
    assert result.forecasts["origin"].unique().tolist() == origins


@pytest.mark.parametrize("start", ["2024-03-31 03:00", "2024-03-31T01:00Z"])
def test_start_is_read_in_the_datas_zone(start):
    hours = pd.date_range("2024-03-28", periods=120, freq="h", tz="Europe/Berlin")
    result = tsrt.backtest(Mean(), pd.Series(np.arange(120.0), hours), HORIZON, start=start)
    assert result.forecasts["origin"][0] == pd.Timestamp("2024-03-31 03:00", tz="Europe/Berlin")


@pytest.mark.parametrize("ours", [True, False])
def test_a_target_that_begins_late_is_scored_once_it_has_history(forecaster, ours):
    values = np.random.default_rng(0).normal(size=(1, 2, 60))
    values[0, 0, :50] = np.nan
    with pytest.warns(InputWarning, match="2 of 6 forecasts had no history"):
        result = tsrt.backtest(forecaster if ours else Mean(), values, HORIZON, windows=3)
    assert result.by_series["points"].tolist() == [6, 6, 18, 18]


def test_short_and_constant_series_are_named():
    with pytest.warns(InputWarning) as caught:
        result = tsrt.backtest(Mean(), [np.arange(40.0), [1.0, 2.0], np.ones(40)], HORIZON)
    assert "series 1 has no window" in str(caught[0].message)
    assert "MASE leaves out 1 of 2" in str(caught[1].message)
    assert result.by_series["MASE"].isna().tolist() == [False] * 2 + [True] * 4
    assert result.overall["MASE"].iloc[1] == pytest.approx(3.5)


class Returns:
    def __init__(self, result):
        self.predict = lambda *_: result


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prediction_length": 0}, "prediction_length must be at least 1"),
        ({"prediction_length": 40}, "No series has 40 steps to score"),
        ({"windows": 1.5}, "windows must be a whole number"),
        ({"start": "soon"}, "start must be a time such as 32"),
        ({"start": 38}, "an earlier start"),
        ({"quantile_levels": [1.5]}, "1.5"),
        ({"known_covariates": ["price"]}, "'price' is in no series"),
        ({"widows": 3}, "no option 'widows'"),
        ({"target": "y"}, "not to arrays"),
        ({"data": [np.full(40, np.nan)]}, "Nothing can be scored"),
        ({"data": np.arange(40.0)[:, None]}, "Time is the last axis"),
        ({"forecaster": object()}, "have predict"),
        ({"forecaster": Returns(np.zeros((1, 6)))}, r"shape \(1, 6, 9\)"),
        ({"forecaster": Returns(np.full((1, 6, 9), np.nan))}, "series 0 from 34"),
    ],
)
def test_bad_input_is_refused(options, message):
    arguments = {"forecaster": Mean(), "data": np.arange(40.0), "prediction_length": HORIZON}
    with pytest.raises(InputError, match=message):
        tsrt.backtest(**arguments | options)


def test_a_start_before_the_data_is_refused():
    with pytest.raises(InputError, match="before the data begins at 0"):
        tsrt.backtest(Mean(), np.arange(50.0), HORIZON, start=-20)
    with pytest.raises(InputError, match="begins at 2024-01-01"):
        tsrt.backtest(Mean(), shops(), HORIZON, start="2023-02-20")


def test_an_unknown_predict_option_is_named(forecaster):
    with pytest.raises(InputError, match=r"no 'negative'.*allow_negative"):
        tsrt.backtest(forecaster, np.arange(50.0), HORIZON, predict_options={"negative": True})


@np.errstate(over="ignore")  # of MSE
def test_seasonal_naive_scores_alike_at_any_scale():
    values = np.random.default_rng(0).normal(size=100)
    plain, huge = (
        tsrt.backtest(Mean(), values * scale, HORIZON).overall.loc["seasonal naive"]
        for scale in (1, 1e200)
    )
    relative = ["MASE", "WQL", "coverage"]
    np.testing.assert_allclose(huge[relative], plain[relative])


def test_a_median_alone_has_no_coverage():
    result = tsrt.backtest(Mean(), np.arange(60.0), HORIZON, quantile_levels=[0.5])
    assert result.overall["coverage"].isna().all()
    assert result.by_series["coverage"].isna().all()
    assert result.overall["MAE"].notna().all()
    assert "coverage" not in result.describe()
