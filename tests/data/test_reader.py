"""From columns to ids, targets and covariates."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from tests.data.reading import dated, next_times, read, saved, wave
from tsrt import InputError, InputWarning
from tsrt.data.reader import read_panel

DAYS = pd.date_range("2024-01-01", periods=60)
LATE = pd.to_timedelta(np.repeat([0, 7], 60), unit="min")
RNG = np.random.default_rng(0)
MONTHS = list(pd.date_range("2000", periods=12, freq="MS").strftime("%b"))


def crossed(**levels):
    index = pd.MultiIndex.from_product([*levels.values(), DAYS], names=[*levels, "date"])
    return index.to_frame(index=False).assign(y=np.random.default_rng(1).poisson(3, len(index)))


def with_weather(frame):
    weather = np.random.default_rng(2).choice(["sun", "rain", "fog"], len(frame))
    return pd.concat([pd.Series(weather, name="weather"), frame], axis=1)


@pytest.mark.parametrize(
    ("frame", "ids", "count"),
    [
        (with_weather(crossed()), [], 1),
        (with_weather(crossed(city=["a", "b"])), ["city"], 2),
        (crossed(store=[1, 2, 3], item=[1, 2]), ["store", "item"], 6),
        (crossed(pump=[10, 20, 30]), ["pump"], 3),
        (crossed(city=["a", "b"], pump=[10, 20]), ["city", "pump"], 4),
        (crossed(city=list("abcd")).assign(land=lambda f: f["city"] < "c"), ["city"], 4),
        (crossed(city=list("abcdef")).sample(frac=0.5, random_state=0), ["city"], 6),
        (crossed().assign(item_id=np.repeat(["old", "new"], 30)), ["item_id"], 2),
        (crossed(city=["a", "b"]).assign(code=np.repeat(["A", None], 60)), ["city"], 2),
        (crossed(city=["a", "b"]).assign(date=lambda f: f["date"] + LATE), ["city"], 2),
        (crossed().assign(name_of_day=DAYS.day_name()), [], 1),
        (crossed(city=["a", "b"]).drop(columns="date"), ["city"], 2),
        (with_weather(crossed()).drop(columns="date"), [], 1),
    ],
)
def test_ids(tmp_path, frame, ids, count):
    for source in frame, saved(tmp_path, frame.to_csv(index=False)):
        panel = read(source)
        assert (list(panel.ids), len(panel.series), panel.targets) == (ids, count, ("y",))


def test_ids_are_spelled_as_given(tmp_path):
    path = saved(tmp_path, crossed(shop=["007", "7", "NA"]).to_csv(index=False))
    assert read(path).ids["shop"].tolist() == ["007", "7", "NA"]


def test_ids_that_look_like_a_slip_are_pointed_out():
    with pytest.warns(InputWarning, match="'Oslo' and 'OSLO' are spelled almost alike"):
        read_panel(crossed(city=["Oslo", "OSLO"]))


def test_only_measurements_are_targets(caplog):
    frame = dated(DAYS, y=wave(60), z=wave(60) * 2).assign(
        year=2024,
        month=DAYS.month,
        ends=DAYS.strftime("%Y%m%d").astype(int),
        version=3,
        empty=np.nan,
        stale=np.where(np.arange(60) < 20, wave(60), np.nan),
        order_id=RNG.permutation(60),
    )
    with caplog.at_level(logging.INFO), pytest.warns(InputWarning, match="'stale': ended long"):
        assert read_panel(frame).targets == ("y", "z")
    assert "'year', 'month' and 'ends' (date-like)" in caplog.text
    assert "'version' (constant)" in caplog.text
    assert read(frame[["date", "version"]]).targets == ("version",)


def test_an_empty_series_is_skipped_if_inferred_and_refused_if_named():
    frame = crossed(city=["a", "b"]).astype({"y": float})
    frame.loc[frame["city"] == "a", "y"] = np.nan
    assert read(frame).ids["city"].tolist() == ["b"]
    with pytest.raises(InputError, match="every value is missing in 'y' of city 'a'"):
        read(frame, targets=["y"])


def test_named_columns(tmp_path):
    path = saved(tmp_path, crossed(city=["a", "b"]).to_csv(index=False))
    assert read(path, time=["DATE"], ids=["City"], targets=["Y"]).targets == ("y",)
    assert len(read(path, time=[], ids=[]).series[0]) == 120
    with pytest.raises(InputError, match=r"no column 'cty'.*Did you mean 'city'"):
        read(path, ids=["cty"])
    with pytest.raises(InputError, match="row 2, column 'city': 'a' is not a number"):
        read(path, targets=["city"])
    with pytest.raises(InputError, match="'y' is given two roles"):
        read(path, targets=["y"], covariates=["y"])


def test_identical_rows_are_dropped():
    frame = crossed(city=["a", "b"])
    with pytest.warns(InputWarning, match="dropped 120 rows"):
        panel = read_panel(pd.concat([frame, frame]))
    assert np.ravel([series.values for series in panel.series]).tolist() == frame["y"].tolist()


@pytest.mark.parametrize(
    ("rule", "values"),
    [("last", [1, 4, 5]), ("mean", [1, 3, 5]), ("sum", [1, 6, 5]), ("renumber", [1, 2, 4, 5])],
)
def test_repeated_times(tmp_path, rule, values):
    path = saved(tmp_path, dated(DAYS[[0, 7, 7, 14]], y=[1, 2, 4, 5]).to_csv(index=False))
    with pytest.raises(InputError, match=r"2024-01-08 \(rows 3 and 4\).*--duplicates last"):
        read(path)
    panel = read(path, duplicates=rule)
    assert panel.series[0].values.tolist() == [values]
    assert next_times(panel) == ["2024-01-22"]


def test_a_label_that_happens_to_split_a_repeat_is_no_id():
    frame = with_weather(crossed())
    frame = pd.concat([frame, frame.iloc[[9]].assign(weather="snow", y=99)])
    with pytest.raises(InputError, match="times repeat"):
        read(frame)


def test_blank_targets_at_the_end_make_covariates_known():
    price, flag = wave(60), np.where(np.arange(60) % 3, "no", "yes")
    frame = dated(DAYS, y=np.where(np.arange(60) < 55, wave(60), np.nan), price=price, flag=flag)
    panel = read(frame, targets=["y"], covariates=["price", "flag"])
    assert next_times(panel) == ["2024-02-25"]
    (task,) = panel.tasks(7)
    np.testing.assert_array_equal(task.future[1], [*price[55:], np.nan, np.nan])
    np.testing.assert_array_equal(task.future[2, :5], task.history[2, 1:6])


def test_dates_and_constants_are_never_covariates():
    frame = crossed(city=["a", "b"])
    frame = frame.assign(size=(frame["city"] == "a") * 5, due=frame["date"].dt.strftime("%d %b %Y"))
    frame["promo"] = np.where(frame["city"] == "a", 0, np.arange(120) % 2)
    panel = read(frame, targets=["y"], covariates=None)
    assert panel.covariates == ("promo",)
    assert [len(task.history) for task in panel.tasks(3)] == [1, 2]


class TestFuture:
    full = crossed(store=[1, 2]).assign(price=wave(120))
    past = full[full["date"] < DAYS[50]]
    future = full[full["date"] >= DAYS[50]].drop(columns="y")

    def test_rows_are_matched_by_id_and_time(self, tmp_path):
        shuffled = saved(tmp_path, self.future.sample(frac=1, random_state=0).to_csv(index=False))
        panel = read(self.past, shuffled, 8)
        assert (panel.targets, panel.covariates) == (("y",), ("price",))
        ahead = [task.future[1].tolist() for task in panel.tasks(8)]
        assert ahead == wave(120).reshape(2, 60)[:, 50:58].tolist()

    def test_without_ids_it_applies_to_every_series(self):
        tasks = read(self.past, self.future.head(10).drop(columns="store"), 10).tasks(10)
        assert [task.future[1].tolist() for task in tasks] == [wave(60)[50:].tolist()] * 2

    @pytest.mark.parametrize(
        ("future", "message"),
        [
            (future.head(10), "no rows for store 2"),
            (
                future.head(15),
                "do not cover the forecast, which runs from 2024-02-20 to 2024-02-29",
            ),
            (future.assign(date=future["date"] + pd.Timedelta(days=30)), "do not cover"),
            (future.assign(y=1), "'y' is a target"),
            (future.assign(tax=1), "'tax' has no history"),
            (pd.concat([future, future.head(1)]), "one step of store 1"),
            (future.assign(date=np.arange(20)), "not of the same kind"),
        ],
    )
    def test_refusals(self, future, message):
        with pytest.raises(InputError, match=message):
            read(self.past, future, 10, targets=["y"])


@pytest.mark.parametrize("months", [MONTHS, [m.upper() for m in MONTHS], range(1, 13)])
def test_one_row_a_year(tmp_path, months):
    values = np.append(wave(57), [np.nan] * 3).reshape(5, 12)
    frame = pd.DataFrame(values, pd.Index(range(2000, 2005), name="Year"), months).assign(
        Annual=1.5
    )
    for source in frame, saved(tmp_path, frame.to_csv(na_rep="***")):
        panel = read(source)
        assert [series.values.tolist() for series in panel.series] == [[wave(57).tolist()]]
        assert next_times(panel) == ["2004-10-01"]


@pytest.mark.parametrize(
    ("columns", "first_step"),
    [
        (range(2000, 2020), "2020"),
        (DAYS[:20].strftime("%m/%d/%y"), "2024-01-21"),
        ([f"d_{n}" for n in range(1, 21)], "21"),
    ],
)
def test_one_row_a_series(tmp_path, columns, first_step):
    values = wave(60).reshape(3, 20)
    frame = pd.DataFrame(values, columns=columns)
    frame.insert(0, "country", ["Chad", "Peru", "Laos"])
    frame.insert(1, "latitude", [15.4, -9.2, 19.9])
    for source in frame, saved(tmp_path, "Source,Survey\n\n" + frame.to_csv(index=False)):
        panel = read(source)
        assert panel.ids["country"].tolist() == ["Chad", "Peru", "Laos"]
        np.testing.assert_array_equal([series.values[0] for series in panel.series], values)
        assert next_times(panel) == [first_step]


def test_numbered_columns_beside_a_date_are_targets(tmp_path):
    frame = pd.DataFrame(RNG.normal(size=(60, 10)), pd.Index(DAYS, name="date"))
    assert read(saved(tmp_path, frame.to_csv())).series[0].values.shape == (10, 60)


def test_one_record_a_series(tmp_path):
    records = [{"item_id": name, "target": wave(n).tolist()} for name, n in (("a", 9), ("b", 20))]
    panel = read(saved(tmp_path, "\n".join(map(json.dumps, records))))
    assert [(s.key, s.values[0].tolist()) for s in panel.series] == [
        ((record["item_id"],), record["target"]) for record in records
    ]


def test_the_callers_frame_is_left_alone():
    frame = dated(DAYS, y=np.where(np.arange(60) == 3, np.inf, wave(60))).set_index("date")
    before = frame.copy()
    with pytest.warns(InputWarning, match="1 infinite value"):
        assert np.isnan(read_panel(frame).series[0].values[0, 3])
    pd.testing.assert_frame_equal(frame, before)


def planned(blank, **known):
    return dated(DAYS, sold=np.where(np.arange(60) < 60 - blank, wave(60), np.nan), **known)


@pytest.mark.parametrize("blank", [2, 7, 30])
@pytest.mark.parametrize("plan", [np.arange(60) % 5 // 4, np.arange(60) // 8 + 0.99])
def test_planned_rows_are_refused_with_the_roles_spelled_out(tmp_path, blank, plan):
    frame = planned(blank, promo=plan)
    with pytest.raises(InputError, match=r"target=\['sold'\], covariates=\['promo'\]"):
        read(frame)
    shops = pd.concat([frame.assign(shop="a"), frame.assign(shop="b")])
    path = saved(tmp_path, shops.to_csv(index=False))
    with pytest.raises(InputError, match="--target sold --covariate promo"):
        read(path, horizon=12)
    assert len(read(path, targets=["sold"], covariates=["promo"]).series[0]) == 60 - blank
    assert len(read(path, targets=["sold", "promo"]).series[0]) == 60


def test_blank_rows_that_are_just_the_horizon_may_be_a_plan():
    with pytest.raises(InputError, match="If they are a plan"):
        read(planned(7, heat=wave(60)), horizon=7)


def test_a_late_sensor_is_no_plan():
    flag, rain = np.arange(60) % 2, np.where(np.arange(60) % 9, 0, wave(60))
    for others in {"heat": wave(60)}, {"rain": rain}, {"heat": wave(60), "open": flag}:
        for blank, horizon in (1, 1), (5, 12):
            assert read(planned(blank, **others), horizon=horizon).targets == ("sold", *others)
        assert read(planned(30, **others), horizon=12).targets == tuple(others)
    shops = [planned(shop == "a", promo=flag).assign(shop=shop) for shop in "abc"]
    assert read(pd.concat(shops), horizon=12).targets == ("sold", "promo")


@pytest.mark.parametrize(("blank", "targets"), [(1, ("sold", "open")), (45, ("open",))])
def test_one_late_reading_or_a_dead_sensor_beside_a_flag_is_no_plan(blank, targets):
    assert read(planned(blank, open=np.arange(60) % 2), horizon=12).targets == targets


def test_sensors_named_like_steps_are_not_turned():
    sensors = pd.DataFrame(wave(60)[:, None] + 100 * np.arange(9)).add_prefix("T")
    assert [len(one) for one in read(sensors.assign(target=wave(60))).series] == [60]
    with pytest.raises(InputError, match="series_in='rows' if each row"):
        read(sensors.assign(label=np.arange(60) // 50))


def test_a_count_named_trial_is_no_id():
    frame = pd.DataFrame({"temp": wave(60), "trial": np.arange(60) // 6})
    assert [len(one) for one in read(frame).series] == [60]


def test_a_static_list_does_not_hide_the_series():
    frame = pd.DataFrame({"item_id": ["a", "b"], "sales": [wave(50), wave(50) + 1]})
    assert read(frame.assign(bbox=[np.arange(4.0)] * 2)).targets == ("sales",)


def test_labelled_rows_under_steps_are_series():
    rows = pd.DataFrame(np.sin(np.arange(30) / 5 + 2 * np.arange(20)[:, None]))
    label = np.arange(20) % 2
    for frame in rows, rows.add_prefix("t"):
        assert [len(one) for one in read(frame.assign(label=label)).series] == [30] * 20
    for frame in rows.add_prefix("t"), rows.add_prefix("x").assign(label=label):
        with pytest.raises(InputError, match="series_in='rows' if each row"):
            read(frame)
        assert len(read(frame.assign(date=DAYS[:20])).series) == 1
    sensors = rows.T.add_prefix("sensor").assign(label=np.arange(30) // 25)
    assert [len(one) for one in read(sensors).series] == [30]


def test_a_classification_file_is_no_table(tmp_path):
    line = "1\t" + "\t".join(map(str, wave(12))) + "\n"
    ts = saved(tmp_path, "#About\n@classLabel true a\n@data\n" + "1,2,3:a\n" * 9, "cases.txt")
    ucr = saved(tmp_path, line * 9, "Toy_TRAIN.tsv")
    for path in ts, ucr:
        with pytest.raises(InputError, match="is a classification file"):
            read(path)
    assert len(read(ucr, series_in="columns").series[0]) == 9
    table = saved(tmp_path, dated(DAYS).to_csv(sep="\t", index=False), "Sales_TRAIN.tsv")
    assert read(table).targets == ("y",)
