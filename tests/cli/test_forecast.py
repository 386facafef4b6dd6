import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.reading import dated, saved, wave
from tsrt import Forecaster

CO2 = Path(__file__).parents[2] / "examples" / "co2.csv"
DAYS = pd.date_range("2024-01-01", periods=44)
ODD_IDS = ["=1+1", "$x$", "[red]", "\x1b[2J", "-5"]


@pytest.fixture
def forecast(run_tsrt, tiny_chronos):
    model = "--model", tiny_chronos, "--precision", "float32"
    return lambda file, *options: run_tsrt("forecast", file, "--horizon", 4, *model, *options)


@pytest.fixture
def shops(tmp_path):
    frame = pd.concat([dated(DAYS).assign(shop=name) for name in ODD_IDS])
    return saved(tmp_path, frame.to_csv(index=False))


def test_the_example(forecast):
    code, out, err = forecast(CO2)
    assert code == 0
    assert out.startswith("date,target_name,predictions,0.1,0.5,0.9\n2002-01-05,co2,")
    assert "weekly, from 1958-03-29 to 2001-12-29" in err


def test_options_reach_the_model(forecast, tiny_chronos, tmp_path):
    frame = dated(DAYS, y=wave(44), price=wave(44)[::-1], other=wave(44) ** 2)
    past, future = frame[:40], frame.loc[40:, ["date", "price"]]
    files = [saved(tmp_path, f.to_csv(index=False), f"{len(f)}.csv") for f in (past, future)]
    options = "--target", "y", "--future", files[1], "--quantiles", "0.25,0.75"
    _, out, _ = forecast(files[0], *options, "--context-length", 30)
    task = {
        "target": past["y"],
        "past_covariates": {"price": past["price"]},
        "future_covariates": {"price": future["price"]},
    }
    model = Forecaster.from_pretrained(tiny_chronos, precision="float32")
    expected = model.predict([task], 4, [0.5, 0.25, 0.75], context_length=30)[0]
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(out))[["predictions", "0.25", "0.75"]], expected
    )


def test_the_zero_floor_can_be_lifted(forecast, tmp_path):
    path = saved(tmp_path, "y\n" + "0\n0\n0\n9\n" * 10)
    lowest = [
        pd.read_csv(io.StringIO(forecast(path, "--quantiles", "0.01", *lift)[1]))["0.01"].min()
        for lift in ([], ["--allow-negative"])
    ]
    assert lowest[1] < lowest[0] == 0


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".json", ".jsonl"])
def test_out_formats_keep_ids_as_text(forecast, shops, tmp_path, suffix):
    code, out, _ = forecast(shops, "--out", path := tmp_path / "new" / f"result{suffix}")
    assert (code, out) == (0, "")
    if suffix in (".csv", ".tsv"):
        result = pd.read_csv(path, sep="\t" if suffix == ".tsv" else ",")
        assert result["shop"].unique().tolist() == ["'=1+1", *ODD_IDS[1:]]
    else:
        is_json = suffix != ".parquet"
        result = pd.read_json(path, lines=suffix == ".jsonl") if is_json else pd.read_parquet(path)
        assert result["shop"].unique().tolist() == ODD_IDS
    assert pd.to_datetime(result["date"]).tolist() == [*pd.date_range("2024-02-14", periods=4)] * 5


def test_ids_stay_text_on_a_terminal_and_in_a_plot(forecast, shops, tmp_path, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: True)
    _, out, _ = forecast(shops, "--plot", plot := tmp_path / "plot.svg")
    assert "\x1b[2J" not in out
    assert all(text in out for text in ["=1+1", "$x$", "[red]", r"\x1b[2J"])
    assert all(f">{text}</text>" in plot.read_text() for text in [*ODD_IDS[:3], "median", "date"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "table.csv"], "would overwrite the input"),
        (["--out", "link.csv"], "would overwrite the input"),
        (["--plot", "table.csv"], "would overwrite the input"),
        (["--future", "f.csv", "--out", "./f.csv"], "would overwrite the input"),
        (["--out", "a.png", "--plot", "a.png"], "Give each its own name"),
        (["--out", "."], "is a folder"),
        (["--out", "table.csv/a.csv"], "cannot write in"),
        (["--out", "a.docx"], "must end in one of .csv"),
        (["--plot", "a.txt"], "must end in one of .png"),
        (["--quantiles", "10,90"], "between 0 and 1"),
        (["--horizon", "0"], "--horizon must be at least 1"),
        (["--id", "none", "--target", "shop"], "'=1+1' is not a number"),
    ],
)
def test_refusals_come_before_the_model(run_tsrt, shops, monkeypatch, options, message):
    monkeypatch.chdir(shops.parent)
    Path("link.csv").symlink_to(shops)
    before = shops.read_bytes()
    code, out, err = run_tsrt("forecast", shops, "--horizon", 4, "--model", "./absent", *options)
    assert (code, out) == (2, "")
    assert message in err
    assert shops.read_bytes() == before


def test_a_bad_file_is_refused_without_importing_torch():
    script = "import sys; sys.modules['torch'] = None; from tsrt.cli import main; main()"
    command = [sys.executable, "-c", script, "forecast", "-", "--horizon", "3"]
    done = subprocess.run(command, input="t,y\n1,2\n2,ca. 3\n3,4\n", capture_output=True, text=True)
    assert done.returncode == 2
    assert "standard input, row 3, column 'y'" in done.stderr


@pytest.mark.parametrize(("name", "advice"), [("tunde", "Did you mean"), ("x", "Check the path")])
def test_a_mistyped_folder_gets_no_advice_about_the_hub(run_tsrt, tmp_path, name, advice):
    (tmp_path / "tuned").mkdir()
    (file := tmp_path / "y.csv").write_text("y\n1\n2\n3\n")
    code, _, err = run_tsrt("forecast", file, "--horizon", 1, "--model", tmp_path / name)
    assert (code, advice in err, "Hugging Face" in err) == (2, True, False)


def test_a_killed_command_leaves_no_draft(tmp_path):
    script = (
        "import signal, sys, tsrt.cli\n"
        "from tsrt.files import atomic_folder\n"
        "def killed(_):\n"
        "    with atomic_folder(sys.argv[1]):\n"
        "        signal.raise_signal(signal.SIGTERM)\n"
        "tsrt.cli._application = lambda _: lambda arguments, prog_name: killed(arguments)\n"
        "tsrt.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == 143
    assert not list(tmp_path.iterdir())
