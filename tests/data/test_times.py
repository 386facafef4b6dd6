"""Dates in every spelling, and the calendars that they follow. pandas' ranges are the oracle."""

import numpy as np
import pandas as pd
import pytest

from tests.data.reading import dated, next_times, read, saved, wave
from tsrt import InputError

FREQUENCIES = (
    *("250ms", "s", "5min", "90min", "h", "6h", "36h", "bh", "D", "3D", "B", "W-WED", "2W", "28D"),
    *("30D", "SMS", "SME", "MS", "ME", "2MS", "BME", "BMS", "WOM-1FRI", "QS", "QE", "QS-FEB"),
    *("BQE", "YS", "YE-JUN", "2YS"),
)


@pytest.mark.parametrize("freq", FREQUENCIES)
def test_missing_rows_leave_the_calendar_and_the_season_in_place(freq):
    rng = np.random.default_rng(FREQUENCIES.index(freq))
    times = pd.date_range(
        "2001-03-05 09:00" if freq == "bh" else "2001-03-05", periods=72, freq=freq
    )
    values = wave(60)
    values[rng.choice(np.arange(1, 59), 5, replace=False)] = np.nan
    frame = dated(times[:60], y=values).dropna().sample(frac=1, random_state=0)
    for options in {}, {"freq": freq}:
        (series,) = read(frame, **options).series
        np.testing.assert_array_equal(series.values[0], values)
        assert list(series.times(0, 72)) == list(times)


@pytest.mark.parametrize(
    ("freq", "layout"),
    [
        *(("D", f) for f in ("%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%m/%d/%y")),
        *(("D", f) for f in ("%d-%m-%y", "%y-%m-%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y")),
        *(("D", f) for f in ("%A, %d %B %Y", "%Y年%m月%d日", "%Y.%m.%d", "%d%b%Y")),
        *(("h", f) for f in ("%Y%m%d%H", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y%m%dT%H%M")),
        *(("h", f) for f in ("%d.%m.%Y, %H:%M", "%Y/%m/%d %H:%M:%S", "%a %b %d %H:%M:%S %Y")),
        *(("MS", f) for f in ("%Y-%m", "%Y%m", "%b-%y", "%B %Y", "%m/%Y", "%YM%m", "%Y %b")),
        *(("MS", f) for f in ("%d/%m/%Y", "%m/%d/%Y", "%m.%Y", "%Y.%m")),
        ("W-MON", "%G-W%V"),
    ],
)
def test_date_spellings(tmp_path, freq, layout):
    times = pd.date_range("1999-01-01", periods=401 if freq == "h" else 41, freq=freq)
    text = dated(times[:-1].strftime(layout)).to_csv(index=False)
    assert list(read(saved(tmp_path, text)).series[0].times(0, len(times))) == list(times)


SECONDS = 1_700_000_000 + 3600 * np.arange(30)


@pytest.mark.parametrize(
    ("columns", "first_step"),
    [
        ({"ts": SECONDS}, "2023-11-16 04:13:20"),
        ({"created_time": SECONDS * 1000}, "2023-11-16 04:13:20"),
        ({"date": 45292 + np.arange(30)}, "2024-01-31"),
        ({"YEAR": 1980 + np.arange(30)}, "2010"),
        ({"campaign": 1980 + np.arange(30)}, "2010"),
        ({"season": [f"{y}-{(y + 1) % 100:02}" for y in range(1980, 2010)]}, "2010"),
        ({"time": np.round(1949 + np.arange(30) / 12, 3)}, "1951-07-01"),
        ({"t": np.round(np.arange(30) * 0.1, 1)}, "3.0"),
        ({"step": np.arange(30) * 5}, "150"),
        ({"q": [f"{2000 + i // 4} Q{i % 4 + 1}" for i in range(30)]}, "2007-07-01"),
        ({"q": pd.period_range("2000Q1", periods=30, freq="Q")}, "2007-07-01"),
        ({"year": 2000 + np.arange(30) // 4, "quarter": np.arange(30) % 4 + 1}, "2007-07-01"),
        ({"Year": 2000, "Month": "Jan", "Day": np.arange(1, 31)}, "2000-01-31"),
        ({"year": 2024, "week": np.arange(1, 31)}, "2024-07-29"),
        (
            {"day": ["2024-01-01"] * 24 + ["2024-01-02"] * 6, "hr": np.arange(30) % 24},
            "2024-01-02 06:00:00",
        ),
        (
            {"Date": "13/01/2024", "Time": [f"10:{m:02}:00" for m in range(30)]},
            "2024-01-13 10:30:00",
        ),
        ({"date": pd.date_range("2024-01-01", periods=30), "sunrise": "07:59"}, "2024-01-31"),
        ({"date": pd.date_range("2020-01-01", periods=30, freq="MS").shift(14, "D")}, "2022-07-15"),
        (
            {"at": [f"2024-01-0{1 + h // 24} {h % 24 + 1:02}:00" for h in range(30)]},
            "2024-01-02 07:00:00",
        ),
        ({"at": [f"2024-01-{d:02} 09:00 EST" for d in range(1, 31)]}, "2024-01-31 09:00:00"),
        ({"at": [f"{d}.1.2024 - {d + 1}.1.2024" for d in range(1, 31)]}, "2024-01-31"),
        ({"meter": 10**9 + 60_000 * np.arange(30)}, "30"),
        ({"meter": 10**9 + 7 * np.arange(30)}, "30"),
        ({"month": np.arange(30) % 12 + 1}, "30"),
        ({}, "30"),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_kinds_of_time_column(tmp_path, columns, first_step):
    frame = pd.DataFrame(columns | {"y": wave(30)})
    for source in frame, saved(tmp_path, frame.to_csv(index=False)):
        panel = read(source)
        assert next_times(panel) == [first_step]
        assert panel.targets == (("meter", "y") if "meter" in columns else ("y",))
        np.testing.assert_array_equal(panel.series[0].values[-1], wave(30))


def test_year_and_month_without_a_header(tmp_path):
    text = "".join(f"{1749 + i // 12};{i % 12 + 1:02}; {y}\n" for i, y in enumerate(wave(30)))
    assert next_times(read(saved(tmp_path, text))) == ["1751-07-01"]


def test_truly_ambiguous_dates_are_refused(tmp_path):
    path = saved(tmp_path, dated([f"01/{n:02}/2024" for n in range(1, 13)]).to_csv(index=False))
    with pytest.raises(InputError, match=r"ambiguous: '01/02/2024'.*--day-first"):
        read(path)
    assert next_times(read(path, day_first=True)) == ["2025-01-01"]
    assert next_times(read(path, day_first=False)) == ["2024-01-13"]
    assert next_times(read(path, time_format="%d/%m/%Y")) == ["2025-01-01"]


def test_day_first_beside_month_first_is_refused():
    days = [f"{n}/01/2024" for n in range(13, 25)]
    with pytest.raises(InputError, match="row 5, column 'date': '01/18/2024'"):
        read(dated([*days[:5], "01/18/2024", *days[6:]]))


def test_two_digit_years_are_not_in_the_far_future():
    times = pd.date_range("1949-01-01", periods=300, freq="MS")
    assert next_times(read(dated(times.strftime("%b-%y")))) == ["1974-01-01"]


@pytest.mark.parametrize("zone", ["UTC", "Europe/London", "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize(("freq", "start"), [("h", "10-25"), ("D", "03-01"), ("MS", "01-01")])
def test_zones_and_clock_changes(tmp_path, zone, freq, start):
    times = pd.date_range(f"2024-{start}", periods=300, freq=freq, tz=zone)
    for length in 20, 260:
        continued = read(dated(times[:length])).series[0].times(0, 300)
        assert str(continued.tz) == zone
        assert list(continued) == list(times)
    # As text there are only offsets, and the last one is kept.
    (series,) = read(saved(tmp_path, dated(times[:260]).to_csv(index=False))).series
    assert series.values.tolist() == [wave(260).tolist()]
    assert series.times(259, 260)[0].isoformat() == times[259].isoformat()
    assert read(dated(times.tz_convert("UTC"))).series[0].values.shape == (1, 300)


def test_steps_that_are_regular_on_the_wall_clock():
    times = pd.date_range("2024-03-25", periods=60, freq="6h").tz_localize("Europe/Paris")
    assert list(read(dated(times[:40])).series[0].times(0, 60)) == list(times)


def test_local_times_with_no_zone_repeat_an_hour_in_autumn():
    times = pd.date_range("2024-11-02", periods=60, freq="h", tz="America/New_York")
    (series,) = read(dated(times.tz_localize(None), y=np.arange(60.0))).series
    assert series.values[0, 24:27].tolist() == [24, 25.5, 27]


def test_business_days_with_holidays():
    times = pd.bdate_range("2023-12-01", "2024-01-12").drop(["2023-12-25", "2024-01-01"])
    panel = read(dated(times))
    assert next_times(panel, 2) == ["2024-01-15", "2024-01-16"]
    assert np.isnan(panel.series[0].values).sum() == 2


def test_the_thirtieth_survives_february():
    times = ["2023-11-30", "2023-12-30", "2024-01-30", "2024-02-29"]
    assert next_times(read(dated(times)), 2) == ["2024-03-30", "2024-04-30"]


def test_jitter_is_moved_to_the_grid():
    exact = pd.date_range("2024-01-01", periods=100, freq="5min")
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-4000, 4000, 100), unit="ms")
    (series,) = read(dated(exact + jitter)).series
    assert series.values.tolist() == [wave(100).tolist()]
    assert list(series.times()) == list(exact)


def test_events_need_a_frequency():
    seconds = np.sort(np.random.default_rng(0).choice(86_400 * 21, 300, replace=False))
    seconds[[0, -1]] = 0, 86_400 * 21 - 1  # so that no bin is partial
    events = dated(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s"))
    with pytest.raises(InputError, match="not evenly spaced"):
        read(events)
    for freq, rule in ("D", "D"), ("6h", "6h"), ("W", "W-MON"), ("M", "MS"):
        sums = events.resample(rule, on="date", closed="left", label="left").sum(min_count=1)["y"]
        (series,) = read(events, freq=freq, duplicates="sum").series
        np.testing.assert_allclose(series.values[0], sums)
        assert list(series.times()) == list(sums.index)


@pytest.mark.parametrize(
    "freq",
    ["W-WED", "W-SUN", "2W-FRI", "YE-JUN", "YS-APR", "QE-NOV", "QS-FEB", "BQE-NOV", "BME", "SMS"],
)
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_an_anchor_bins_as_pandas_does(freq, zone):
    frame = dated(pd.date_range("2020-01-10 06:00", "2024-03-12", freq="12h").tz_localize(zone))
    bins = frame.resample(freq, on="date")["y"]
    for rule, expected in ("mean", bins.mean()), ("sum", bins.sum().iloc[1:-1]):
        (series,) = read(frame, freq=freq, duplicates=rule).series
        np.testing.assert_allclose(series.values[0], expected)
        ahead = pd.date_range(expected.index[0], periods=len(expected) + 3, freq=freq)
        assert list(series.times(0, len(ahead))) == list(ahead)


@pytest.mark.parametrize(("given", "freq"), [("W-MON", "W-WED"), ("QS", "QE-DEC")])
def test_an_anchor_names_periods_that_have_one_row(given, freq):
    frame = dated(pd.date_range("2020-01-01", periods=30, freq=given))
    expected = frame.resample(freq, on="date")["y"].sum()
    for spelled in freq, pd.tseries.frequencies.to_offset(freq):
        (series,) = read(frame, freq=spelled, duplicates="sum").series
        np.testing.assert_allclose(series.values[0], expected)
        assert list(series.times()) == list(expected.index)


def test_whole_periods_at_the_ends_are_kept():
    frame = dated(pd.date_range("2019-07-01", "2024-06-30"), y=1.0)
    values = read(frame, freq="YE-JUN", duplicates="sum").series[0].values
    assert values.tolist() == [[366, 365, 365, 365, 366]]


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/New_York", "Australia/Adelaide"])
@pytest.mark.parametrize("freq", ["30min", "h", "2h", "12h", "24h"])
def test_bins_within_a_day_follow_local_time(zone, freq):
    times = pd.date_range("2024-03-01", "2024-11-20", freq="15min", tz=zone, inclusive="left")
    frame, wall = dated(times), freq not in ("30min", "h")
    if wall:
        frame["date"] = times.tz_localize(None)
    sums = frame.resample(freq, on="date")["y"].sum()
    (series,) = read(dated(times), freq=freq, duplicates="sum").series
    np.testing.assert_allclose(series.values[0], sums)
    if wall:
        sums = sums.tz_localize(zone, ambiguous=[True] * len(sums), nonexistent="shift_forward")
    assert series.times().tolist() == sums.index.tolist()


def test_each_id_keeps_its_own_phase():
    weeks = [pd.date_range(start, periods=9, freq="7D") for start in ("2024-01-01", "2024-03-07")]
    frame = pd.concat([dated(w[:8]).assign(item_id=i) for i, w in enumerate(weeks)])
    assert list(read(frame).future_rows(1)["date"]) == [w[8] for w in weeks]


def test_ids_of_different_frequencies_are_refused():
    daily, weekly = (pd.date_range("2024-01-01", periods=30, freq=f) for f in "DW")
    frame = pd.concat([dated(daily).assign(item_id="a"), dated(weekly).assign(item_id="b")])
    with pytest.raises(InputError, match="most are daily, but 'b' has a row every 7 steps"):
        read(frame)


def test_one_row_needs_a_frequency():
    frame = dated(["2024-01-31"])
    with pytest.raises(InputError, match="does not show a frequency"):
        read(frame)
    assert next_times(read(frame, freq="M")) == ["2024-02-29"]
    with pytest.raises(InputError, match="'often' is not a frequency"):
        read(frame, freq="often")


def test_a_forecast_cannot_pass_the_last_year():
    panel = read(dated(pd.date_range("2000", periods=5, freq="YS")))
    with pytest.raises(InputError, match="would pass the year"):
        panel.future_rows(9000)
