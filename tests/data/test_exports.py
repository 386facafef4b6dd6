"""What shops, meters and agencies export."""

import numpy as np
import pandas as pd
import pytest

from tests.data.reading import dated, next_times, read, saved, wave
from tsrt import InputError, InputWarning
from tsrt.data.options import ReadOptions
from tsrt.data.reader import read_panel
from tsrt.data.sources import load_table

DAYS = pd.date_range("2024-01-01", periods=60)
FISCAL = pd.date_range("2020-04-01", periods=36, freq="MS")


@pytest.mark.parametrize("layout", ["long", "newest first", "wide"])
def test_fiscal_years_keep_their_order(layout):
    years, months = [f"FY{year}" for year in np.repeat([2020, 2021, 2022], 12)], FISCAL.month_name()
    frame = pd.DataFrame({"Year": years, "Month": months, "y": wave(36)})
    if layout == "wide":
        frame = pd.DataFrame(wave(36).reshape(3, 12), columns=months[:12])
        frame.insert(0, "Year", [2020, 2021, 2022])
    with pytest.warns(InputWarning, match="begin in Apr"):
        (series,) = read_panel(frame[::-1] if layout == "newest first" else frame).series
    assert series.values.tolist() == [wave(36).tolist()]
    assert list(series.times()) == list(FISCAL)


@pytest.mark.parametrize("order", [["year", "month"], ["month", "year"], ["y"]])
def test_calendar_years_are_not_taken_for_fiscal_ones(order):
    frame = pd.DataFrame({"year": FISCAL.year, "month": FISCAL.month, "y": wave(36)})
    assert list(read(frame.sort_values(order)).series[0].times()) == list(FISCAL)


def test_numbered_weeks_and_quarters_have_no_gap_at_new_year():
    weeks = pd.date_range("2020-01-06", periods=120, freq="7D")  # 2020 has 53
    quarters = pd.date_range("2020-01-01", periods=14, freq="QS")
    for times, numbers in (
        (weeks, weeks.strftime("%G%V").astype(int)),
        (quarters, quarters.year * 10 + quarters.quarter),
    ):
        (series,) = read(pd.DataFrame({"period": numbers, "y": wave(len(times))})).series
        assert list(series.times()) == list(times)


def test_a_thirteenth_month_is_refused():
    months = [year * 100 + month for year in range(2020, 2024) for month in range(1, 14)]
    with pytest.raises(InputError, match="'202013' is not a time"):
        read(pd.DataFrame({"period": months, "y": wave(52)}))


def test_a_time_of_day_without_a_colon():
    times = pd.date_range("2024-01-01", periods=200, freq="30min")
    frame = dated(times.normalize()).assign(Time=times.strftime("%H%M"))
    assert list(read(frame).series[0].times()) == list(times)


@pytest.mark.parametrize("first", ["00:00", "00:30"])
def test_a_row_a_day_and_a_column_a_half_hour(tmp_path, first):
    times = pd.date_range(f"2024-01-01 {first}", periods=480, freq="30min")
    frame = pd.DataFrame(wave(480).reshape(10, 48), columns=times[:48].strftime("%H:%M"))
    frame.insert(0, "Date", DAYS[:10])
    (series,) = read(saved(tmp_path, frame.to_csv(index=False))).series
    assert series.values.tolist() == [wave(480).tolist()]
    assert list(series.times()) == list(times)


def test_merged_cells_are_filled_down(tmp_path):
    index = pd.MultiIndex.from_product([[1, 2], ["a", "b"], DAYS], names=["store", "dept", "date"])
    pd.DataFrame({"y": wave(240)}, index).to_excel(tmp_path / "sales.xlsx")
    panel = read(tmp_path / "sales.xlsx")
    assert [s.key for s in panel.series] == [("1", "a"), ("1", "b"), ("2", "a"), ("2", "b")]
    assert np.ravel([s.values for s in panel.series]).tolist() == wave(240).tolist()


def test_a_sparse_first_column_is_not_filled_down(tmp_path):
    holiday = np.where(np.arange(60) % 20 == 0, "yes", None)
    one = pd.DataFrame({"holiday": holiday, "date": DAYS, "y": wave(60)})
    text = pd.concat([one.assign(id=name) for name in "ab"]).to_csv(index=False)
    panel = read(saved(tmp_path, text), covariates=["holiday"])
    assert pd.notna(panel.series[0].covariates["holiday"]).sum() == 3


@pytest.mark.parametrize(
    ("beside", "options"),
    [
        ({"store": "A"}, {}),
        ({"store": ["A"] * 45 + ["B"] * 15}, {"ids": ["store"]}),
        ({"shift": np.arange(60) % 15}, {"covariates": ["Discount"]}),
        ({"shift": np.arange(60) % 15}, {"targets": ["discount", "y"]}),
    ],
)
def test_an_occasional_discount_is_no_heading(tmp_path, beside, options):
    discount = np.where(np.arange(60) % 15 == 0, wave(60), np.nan)
    frame = pd.DataFrame({"discount": discount, **beside, "date": DAYS, "y": wave(60)})
    table = load_table(saved(tmp_path, frame.to_csv(index=False)), ReadOptions(**options), "df")
    np.testing.assert_array_equal(table.numbers("discount").values, discount)


def test_a_heading_is_filled_past_a_column_that_changes_with_it(tmp_path):
    stores = np.where(np.arange(60) % 20, "", np.repeat(list("ABC"), 20))
    columns = {"store": stores, "region": np.repeat(list("NNS"), 20), "date": [*DAYS[:20]] * 3}
    panel = read(saved(tmp_path, pd.DataFrame({**columns, "y": wave(60)}).to_csv(index=False)))
    assert [one.key for one in panel.series] == [("A",), ("B",), ("C",)]


def test_a_heading_is_filled_past_a_constant_column(tmp_path):
    months = pd.date_range("2020", periods=36, freq="MS")
    years = np.where(months.month == 1, months.year.astype(str), "")
    frame = pd.DataFrame({"year": years, "unit": "t", "month": months.month, "y": wave(36)})
    assert list(read(saved(tmp_path, frame.to_csv(index=False))).series[0].times()) == list(months)


def test_partial_sums_are_left_out():
    days = dated(pd.date_range("2024-01-20", "2024-06-03")).assign(id="old", y=1.0)
    frame = pd.concat([days, days[-2:].assign(id="new")])
    with pytest.warns(InputWarning) as notes:
        panel = read_panel(frame, ReadOptions(targets=["y"], freq="M", duplicates="sum"))
    assert any("2024-01-01 and 2024-06-01" in str(note.message) for note in notes)
    assert [series.values.tolist() for series in panel.series] == [[[29, 31, 30, 31]]]
    assert next_times(panel) == ["2024-06-01"]


def test_whole_sums_of_business_days_are_kept():
    frame = dated(pd.bdate_range("2023-01-01", "2024-03-31"))
    sums = frame.resample("MS", on="date").sum()["y"]
    np.testing.assert_allclose(read(frame, freq="M", duplicates="sum").series[0].values[0], sums)


def test_days_with_no_sale_may_be_zeros():
    frame = pd.DataFrame(
        {"id": [*"aaaabb"], "date": DAYS[[0, 1, 2, 4, 1, 2]], "y": [1, np.nan, 2, 3, 4, 5]}
    )
    panel = read(frame.assign(price=range(6)), zero_gaps=True, covariates=["price"])
    np.testing.assert_array_equal(panel.series[0].values, [[1, np.nan, 2, 0, 3]])
    np.testing.assert_array_equal(panel.series[1].values, [[4, 5, 0, 0]])
    np.testing.assert_array_equal(panel.series[1].covariates["price"], [4, 5, np.nan, np.nan])
    assert list(panel.future_rows(1)["date"]) == [DAYS[5]] * 2


def test_quantities_in_a_log_of_orders_are_no_ids():
    frame = dated(DAYS.repeat(7), quantity=np.random.default_rng(0).integers(1, 3, 420))
    (series,) = read(frame, duplicates="sum").series
    assert series.values[0].tolist() == frame.groupby("date")["quantity"].sum().tolist()


def test_a_mistyped_year_is_refused():
    frame = dated(DAYS.where(DAYS != "2024-01-21", pd.Timestamp("2042-01-21")))
    with pytest.raises(InputError, match=r"row 20.*2042-01-21.*far past"):
        read(frame)
    assert next_times(read(frame, freq="D")) == ["2042-01-22"]


def test_uneven_times_are_offered_a_step_of_their_size():
    months = pd.date_range("2020-01-01", periods=40, freq="MS")
    with pytest.raises(InputError, match="freq='M'"):
        read(dated(months.union(months[::3] + pd.Timedelta(days=9))))


def test_footnote_marks(tmp_path):
    frame = dated(DAYS[:10], y=[*"123456", "7*", "8.5(P)", "9 [e]", "10 bp"])
    with pytest.warns(InputWarning, match="footnote marks"):
        (series,) = read_panel(saved(tmp_path, frame.to_csv(index=False))).series
    assert series.values.tolist() == [[1, 2, 3, 4, 5, 6, 7, 8.5, 9, 10]]


def test_a_lone_degree_sign_is_western(tmp_path):
    text = dated(DAYS, **{"T (°C)": wave(60)}).to_csv(index=False)
    assert read(saved(tmp_path, text.encode("cp1252"))).targets == ("T (°C)",)


def test_a_web_page_named_xls(tmp_path):
    with pytest.raises(InputError, match="HTML"):
        read(saved(tmp_path, "<html><table></table></html>", "report.xls"))


@pytest.mark.parametrize("spelled", [[1, 0], [1.0, 0.0], ["TRUE", "false"]])
def test_the_future_may_spell_ids_and_categories_otherwise(spelled):
    history = dated(DAYS[:58]).assign(id=1, promo=np.arange(58) % 5 == 0)
    future = dated(DAYS[58:], id=1.0, promo=spelled)
    promo = read(history, future, 2).series[0].covariates["promo"]
    assert list(promo[58:]) == list(promo[:2])


def test_a_new_future_category_is_noted():
    history = dated(DAYS[:58]).assign(promo=["on", "off"] * 29)
    with pytest.warns(InputWarning, match="'onn' in 'promo' never came before"):
        read_panel(history, None, dated(DAYS[58:], promo=["onn", "off"]), 2)


def test_a_nameless_index_of_years_is_the_time():
    panel = read(pd.Series(wave(40), range(1980, 2020))[::-1])
    assert panel.series[0].values.tolist() == [wave(40).tolist()]
    assert next_times(panel) == ["2020"]
    assert read(dated(DAYS).set_axis(range(1900, 1960))).targets == ("y",)


@pytest.mark.parametrize("name", ["sales, net", "sales\nnet", 'sales "net"'])
def test_quotes_in_the_header_alone(tmp_path, name):
    frame = pd.DataFrame({"date": DAYS, name: wave(60)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    (series,) = read_panel(tmp_path / "a.csv").series
    assert " ".join(series.targets[0].split()) == " ".join(name.split())
    np.testing.assert_allclose(series.values[0], wave(60))
