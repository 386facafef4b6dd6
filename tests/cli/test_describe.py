import io
import subprocess
import sys

import pandas as pd
import pytest

from tsrt.align.metrics import METRICS


@pytest.fixture
def file(tmp_path):
    days = pd.date_range("2024-01-01", periods=4).to_list()
    frame = pd.DataFrame({"shop": list("aaaabbbb"), "day": days * 2})
    frame.assign(x=[1, 9, 2, 4, 5, 6, 7, 8], y=[2, 18, 4, 8, 4, 3, 2, 1]).to_csv(
        tmp_path / "shops.csv", index=False
    )
    return tmp_path / "shops.csv"


def test_each_id_is_described(run_tsrt, file):
    code, out, _ = run_tsrt("describe", file, "--metrics", "max_step,correlation,highest_channel")
    table = pd.read_csv(io.StringIO(out)).round(9).astype(object).fillna("")
    assert code == 0
    assert table[table["shop"] == "b"].to_numpy().tolist() == [
        ["b", "max_step", "x", "", 3, "2024-01-04"],
        ["b", "max_step", "y", "", 0, "2024-01-01"],
        ["b", "correlation", "x", "y", -1, ""],
        ["b", "highest_channel", "", "", "", "x"],
    ]


def test_a_terminal_shows_channels_side_by_side(run_tsrt, file, monkeypatch):
    pd.read_csv(file)[:4].to_csv(file, index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = [line.split() for line in run_tsrt("describe", file)[1].splitlines()]
    assert ["mean", "4", "8"] in lines
    assert ["highest_channel", "y"] in lines


def test_the_list_and_refusals(run_tsrt, file):
    assert pd.read_csv(io.StringIO(run_tsrt("describe", "--list")[1]))["metric"].tolist() == [
        *METRICS
    ]
    for arguments, message in [
        ((), "Give a FILE"),
        ((file, "--metrics", "nope"), "No metric"),
        ((file, "--metrics", "lead", "--target", "x"), "two or more channels"),
    ]:
        code, _, error = run_tsrt("describe", *arguments)
        assert code == 2
        assert message in error


def test_torch_is_not_imported(file):
    script = "import sys; sys.modules['torch'] = None; import tsrt.cli; tsrt.cli.main()"
    done = subprocess.run([sys.executable, "-c", script, "describe", file], capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("content", "sizes"),
    [
        ("step,x\n0,\n1,2\n2,5\n3,\n4,\n", [5, 3]),
        ("a,old\n1,4\n2,3\n" + "".join(f"{i % 7},\n" for i in range(38)), [40, 0, 40, 38]),
        ("name,2020,2021,2022,2023\na,1,2,4,3\nb,2,1,,\n", [4, 0, 2, 0]),
    ],
)
def test_blank_rows_and_ended_columns_count(run_tsrt, file, content, sizes):
    file.write_text(content)
    _, out, err = run_tsrt("describe", file, "--metrics", "length,missing")
    assert pd.read_csv(io.StringIO(out))["value"].tolist() == sizes
    assert not any(word in err for word in ("history ends", "other targets"))


def test_one_row_is_no_plural(run_tsrt, file, tmp_path):
    file.write_text("x\n1\n2\n")
    err = run_tsrt("describe", file, "--metrics", "mean", "--out", tmp_path / "out.csv")[2]
    assert "Wrote 1 row to" in err
