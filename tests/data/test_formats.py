"""However a table is saved, the same series come out."""

import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import pytest

from tests.data.reading import next_times, read, saved, wave
from tsrt import InputError, InputWarning
from tsrt.data.reader import read_panel
from tsrt.data.writing import write_frame

DAYS = pd.date_range("2024-01-01", periods=40).strftime("%Y-%m-%d")
SALES = np.round(wave(80) * 100 + 0.25, 2)
CLEAN = pd.DataFrame({"city": np.repeat(["Zürich", "Besançon"], 40), "date": [*DAYS] * 2})
CLEAN["sales"] = SALES
CSV = CLEAN.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def spelled(number_format, separator=","):
    return CLEAN.assign(sales=CLEAN["sales"].map(number_format)).to_csv(index=False, sep=separator)


def binary(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


SAVINGS = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "aligned with blanks": CLEAN.to_string(index=False),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "thousands commas": spelled("{:,.2f}".format),
    "thousands points": spelled(lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "."), ";"),
    "currency": spelled("${:,.2f}".format),
    "units": spelled("{} kg".format),
    "bom": "\ufeff" + CSV,
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "windows-1252": CSV.encode("cp1252"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "title": f"Sales, by city\n\n{CSV}",
    "padded title": f"Sales,,\nExported,2024-02-10,\n,,\n{CSV}",
    "block of details": f"latitude,longitude\n47.4,8.5\n\n{CSV}",
    "comments": f"# made by hand; v2\n# units: EUR\n{CSV}",
    "units row": f"{HEADER}\n(name),(day),(EUR)\n{BODY}",
    "empty rows": CSV.replace("\n", "\n\n", 9) + ",,\n  \n",
    "footer": f"{CSV}Total,,{SALES.sum()}\n\nSource: tills, ledgers, guesses, and so on\n",
    "header repeated": CSV.replace("Besançon", f"{HEADER}\nBesançon", 1),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "spaces before quotes": CLEAN.to_csv(index=False, quoting=1).replace(",", ", "),
    "pandas index": CLEAN.to_csv(),
    "gzip": gzip.compress(CSV.encode()),
    "parquet": CLEAN.to_parquet(),
    "parquet with an index": CLEAN.set_index(["city", "date"]).to_parquet(),
    "json lines": CLEAN.to_json(orient="records", lines=True),
    "json wrapped": json.dumps({"n": 80, "result": {"rows": CLEAN.to_dict("records")}}),
    "json lists": json.dumps({"units": {"sales": "EUR"}, "daily": CLEAN.to_dict("list")}),
    **{
        f"json {o}": CLEAN.to_json(orient=o)
        for o in ("records", "columns", "index", "split", "table")
    },
}


def assert_clean(panel):
    assert [series.key for series in panel.series] == [("Zürich",), ("Besançon",)]
    assert (panel.time_column, panel.targets) == ("date", ("sales",))
    np.testing.assert_array_equal(np.hstack([s.values[0] for s in panel.series]), SALES)
    assert next_times(panel) == ["2024-02-10"]


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_same_series(tmp_path, saving):
    assert_clean(read(saved(tmp_path, SAVINGS[saving], "table")))


@pytest.mark.parametrize("saving", ["decimal commas", "parquet", "json lines"])
def test_standard_input(monkeypatch, saving):
    content = SAVINGS[saving]
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    assert_clean(read("-"))


def test_excel_with_a_title_and_a_sheet_of_notes(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Read me": ["Sales by city"]}).to_excel(book, sheet_name="Notes", index=False)
        typed = CLEAN.assign(date=pd.to_datetime(CLEAN["date"]))
        typed.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "Sales"
    assert_clean(read(path))
    with pytest.raises(InputError, match="no sheet 'Other'; it has 'Notes' and 'Data'"):
        read(path, sheet="Other")


@pytest.mark.parametrize(
    ("shape", "options", "series", "values"),
    [
        ((50,), {}, 1, (1, 50)),
        ((3, 50), {}, 3, (1, 50)),
        ((50, 3), {}, 1, (3, 50)),
        ((50, 3), {"series_in": "rows"}, 50, (1, 3)),
        ((100, 50), {}, 100, (1, 50)),
        ((4, 2, 50), {}, 4, (2, 50)),
    ],
)
def test_arrays(tmp_path, shape, options, series, values):
    array = np.random.default_rng(0).normal(size=shape)
    np.save(tmp_path / "a.npy", array)
    panel = read(tmp_path / "a.npy", **options)
    assert (len(panel.series), panel.series[0].values.shape) == (series, values)
    expected = array.T if values == (3, 50) else array
    np.testing.assert_array_equal(np.ravel([s.values for s in panel.series]), expected.ravel())


def test_no_header_loses_no_row(tmp_path):
    np.testing.assert_array_equal(read(saved(tmp_path, BODY)).series[0].values[0], SALES[:40])
    np.testing.assert_array_equal(read(saved(tmp_path, "3\n1\n4\n")).series[0].values, [[3, 1, 4]])


def test_a_blank_line_in_a_single_column_is_a_missing_value(tmp_path):
    values = read(saved(tmp_path, "y\n1\n2\n\n4\n5\n\n")).series[0].values
    np.testing.assert_array_equal(values, [[1, 2, np.nan, 4, 5]])


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Umsatz €", "cp1252"),
        ("m²", "cp1252"),
        ("Año", "cp1252"),
        ("Größe", "cp1252"),
        ("produção", "cp1252"),
        ("売上", "cp932"),
        ("서울", "cp949"),
    ],
)
def test_one_word_among_many_numbers_shows_its_encoding(tmp_path, name, encoding):
    text = f"t,{name}\n" + "".join(f"{t},{y}\n" for t, y in enumerate(wave(400)))
    assert read(saved(tmp_path, text.encode(encoding))).targets == (name,)


def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path):
    name = "\uff27\uff4f\uff56\uff45\uff52\uff4e"
    assert read(saved(tmp_path, CSV.replace("Zürich", name).replace("ç", "c"))).series[0].key == (
        name,
    )


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("(1.5);2-;\N{MINUS SIGN}3", [-1.5, -2, -3]),
        ("5%;X;7%;n/a;8%", [5, np.nan, 7, np.nan, 8]),
        ("5%;0;7%", [5, 0, 7]),
        ("$5;6;7 USD;€0", [5, 6, 7, 0]),
        ("950;1.5K;2M", [950, 1500, 2e6]),
        ("1;closed;3", [1, np.nan, 3]),
        ("1'200.5;1e3;inf;4", [1200.5, 1000, np.nan, 4]),
        ("1,234;987;1,020", [1234, 987, 1020]),
        ("31;32;-99.99;30;33;35;34", [31, 32, np.nan, 30, 33, 35, 34]),
        ("-80;32;-99;30;-73;35;34", [-80, 32, -99, 30, -73, 35, 34]),
    ],
)
def test_numbers_as_people_type_them(tmp_path, cells, numbers):
    text = "t,y\n" + "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells.split(";")))
    np.testing.assert_array_equal(read(saved(tmp_path, text)).series[0].values[0], numbers)


def test_declared_missing_values(tmp_path):
    path = saved(tmp_path, "t,y\n0,5\n1,<0.1\n2,0\n3,7\n")
    values = read(path, missing=["<0.1", "0"]).series[0].values
    np.testing.assert_array_equal(values, [[5, np.nan, np.nan, 7]])


def test_an_ambiguous_decimal_mark_is_refused(tmp_path):
    path = saved(tmp_path, "date\ty\n2024-01-01\t1,234\n2024-01-02\t2,345\n")
    with pytest.raises(InputError, match=r"'1,234' may have decimals or thousands.*--decimal"):
        read(path)
    assert read(path, decimal=",").series[0].values.tolist() == [[1.234, 2.345]]


def test_a_total_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(InputWarning, match=r"totals or notes below the data \(rows 82 and 84\)"):
        read_panel(saved(tmp_path, SAVINGS["footer"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER + "\n", "no rows of data"),
        ("just some words\nand more words\n", "no column of numbers"),
        (
            CSV.replace(str(SALES[3]), "about 5", 1),
            "row 5, column 'sales': 'about 5' is not a number",
        ),
        (CSV.replace(str(SALES[3]), "5k", 1), "row 5, column 'sales': '5k' is not a number"),
        (CSV.replace("01-04", "13-04", 1), "row 5, column 'date': '2024-13-04' is not a time"),
        ("Monat,y\nJanuar 2020,1\nFebruar 2020,2\n", "cannot read 'Januar 2020' as a date"),
        (CSV.replace("2024-01-04", "", 1), "row 5, column 'date': there is no time"),
        (CSV.replace("Zürich", "", 1), "row 2, column 'city': the id is blank"),
        (CSV.replace("01-04,", "01-04,1,", 1), "row 5: 4 cells, where the table has 3"),
        (CSV.replace("01-04,", '01-04,"', 1), "quote is never closed"),
        (CSV.replace(".", ","), "one more cell than the header"),
        (CSV.replace("2024-01-04", "1024-01-04", 1), "between rows 5 and 2"),
        ('[{"y": 1},\n{"y": }]', "line 2, column 7: not valid JSON"),
        ('{"y": 1}\n{"y": 2}\n{"y"', "line 3: not valid JSON"),
        (b"PAR1 and nothing more", "damaged Parquet"),
        (b"PK\x03\x04 and nothing more", "not a workbook"),
        (gzip.compress(CSV.encode())[:50], "Cannot read"),
        (np.random.default_rng(0).bytes(3000), "is not text"),
        (binary(lambda file: np.save(file, np.array([{}]))), "Save an array of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(saved(tmp_path, content))
    assert "table.csv" in str(refusal.value)


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*nope.csv: No such file"):
        read(tmp_path / "nope.csv")


def test_json_output_holds_no_infinity(tmp_path):
    frame = pd.DataFrame({"a": [np.inf, 1.5, np.nan], "b": np.float32([2, -np.inf, 3])})
    write_frame(frame, path := tmp_path / "out.json")
    assert json.loads(path.read_text()) == json.loads(frame.to_json(orient="records"))


@pytest.mark.parametrize(("one", "other"), [("$12", "¥15"), ("12%", "0.15"), ("12 €", "15%")])
def test_units_may_differ_between_series_but_not_within_one(tmp_path, one, other):
    apart = CLEAN.assign(sales=np.repeat([one, other], 40))
    panel = read(saved(tmp_path, apart.to_csv(index=False)))
    assert [s.values[0, 0] for s in panel.series] == [12, float(other.strip("¥%"))]
    apart.loc[5, "sales"] = other
    with pytest.raises(InputError, match=rf"'sales'.*'{other}' \(rows 2 and 7\).*different units"):
        read(saved(tmp_path, apart.to_csv(index=False)))


def records(folder, **lists):
    lines = [json.dumps({"item_id": name, "start": "2024-01-01", **lists}) for name in "ab"]
    return saved(folder, "\n".join(lines), "records.jsonl")


@pytest.mark.parametrize("times", [{}, {"date": list(DAYS[:37])}])
def test_a_list_that_is_known_ahead_does_not_replace_the_target(tmp_path, times):
    sold, price = SALES[:30].tolist(), wave(37).tolist()
    path = records(tmp_path, target=sold, price=price, static=[1, 2, 3, 4, 5], **times)
    for options in {}, {"covariates": None}, {"targets": ["target"]}, {"covariates": ["price"]}:
        panel = read(path, **options)
        assert [series.values.tolist() for series in panel.series] == [[sold]] * 2
        assert next_times(panel) == ["2024-01-31" if times else "30"]
    assert panel.series[1].covariates["price"].tolist() == price


def test_lists_of_unequal_lengths_need_a_target(tmp_path):
    sold, price = SALES[:30].tolist(), wave(37).tolist()
    path = records(tmp_path, sold=sold, price=price, tags=list("vwxyz"))
    with pytest.raises(InputError, match=r"'sold' has 30 values and 'price' has 37.*--target"):
        read(path)
    with pytest.raises(InputError, match="not shorter"):
        read(path, targets=["price"], covariates=["sold"])
    for options in {"targets": ["sold"]}, {"covariates": ["price"]}:
        assert read(path, **options).series[0].values.tolist() == [sold]
