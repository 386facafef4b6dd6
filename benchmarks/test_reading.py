"""Reading a long CSV into series, beside pandas.read_csv alone; and the command's start-up."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

from tsrt.data.reader import read_panel

STEPS = 500
CO2 = Path(__file__).parents[1] / "examples" / "co2.csv"
READERS = {"tsrt": read_panel, "pandas.read_csv": pd.read_csv}
PEAK_GROWTH = """
import re, sys, pandas
from tsrt.data.reader import read_panel
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
(read_panel if sys.argv[1] == "tsrt" else pandas.read_csv)(sys.argv[2])
print((peak() - before) // 1024)
"""
UPSTREAM = """
import sys, pandas as pd
from chronos import Chronos2Pipeline
df = pd.read_csv(sys.argv[1], parse_dates=["date"], date_format="%Y%m%d").assign(item_id=0)
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
print(pipeline.predict_df(df, timestamp_column="date", target="co2", prediction_length=52,
                          quantile_levels=[0.1, 0.5, 0.9]).to_csv(index=False))
"""
SHAPES = [(1_000, "by id"), (10_000, "by id"), (10_000, "by time"), (10_000, "shuffled")]


def python(*arguments):
    command = [sys.executable, "-c", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module", params=SHAPES, ids=lambda shape: f"{shape[0]}-{shape[1]}")
def long_file(request, tmp_path_factory):
    ids, order = request.param
    rng = np.random.default_rng(0)
    rows = np.arange(ids * STEPS)
    rows = rng.permutation(rows) if order == "shuffled" else rows
    item, step = (rows % ids, rows // ids) if order == "by time" else np.divmod(rows, STEPS)
    columns = {
        "shop": pa.array([f"shop_{n}" for n in range(ids)]).take(item),
        "date": np.datetime64("2023-01-01") + step,
        "sales": rng.gamma(9, 11, len(rows)).round(2),
    }
    path = tmp_path_factory.mktemp("reading") / "long.csv"
    pa.csv.write_csv(pa.table(columns), path, pa.csv.WriteOptions(quoting_style="none"))
    yield path, f"read {len(rows):,} rows of {ids:,} ids, {order}"
    path.unlink()


@pytest.mark.parametrize("reader", READERS)
def test_reading(measure, long_file, reader):
    path, case = long_file
    memory = {"peak_MB": int(python(PEAK_GROWTH, reader, path))} if sys.platform == "linux" else {}
    measure(case, reader, lambda: READERS[reader](path), rounds=3, **memory)


@pytest.mark.parametrize("contender", ["tsrt forecast", "chronos-forecasting script"])
def test_whole_process(measure, contender):
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(hub.try_to_load_from_cache("amazon/chronos-2", "model.safetensors"), str):
        pytest.skip("needs amazon/chronos-2 in the hub's cache")
    if contender == "tsrt forecast":
        script = [
            "from tsrt.cli import main; main()",
            "forecast",
            CO2,
            "--horizon=52",
            "--device=cpu",
        ]
    elif find_spec("chronos"):
        script = [UPSTREAM, CO2]
    else:
        pytest.skip("needs chronos-forecasting")
    measure("whole process, co2.csv, 52 steps", contender, lambda: python(*script), rounds=3)
