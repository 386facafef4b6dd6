"""Whole processes: the command on a small file, and the memory that many series take."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "co2.csv"
PEER_SCRIPT = """
import sys
import pandas as pd
from chronos import Chronos2Pipeline

df = pd.read_csv(sys.argv[1], parse_dates=["date"]).assign(item_id=0)
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")
options = dict(timestamp_column="date", target="co2", quantile_levels=[0.1, 0.5, 0.9])
print(pipeline.predict_df(df, prediction_length=52, **options).to_csv(index=False))
"""
BULK_SCRIPT = """
import resource
import numpy as np
import tsrt

series = np.random.default_rng(0).normal(size=(10_000, 512)).cumsum(axis=1)
tsrt.Forecaster.from_pretrained("amazon/chronos-2", "cpu").predict(series, 24)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
COMMANDS = {
    "tsrt forecast": [Path(sys.executable).with_name("tsrt"), "forecast", EXAMPLE, "--horizon=52"],
    "chronos-forecasting script": [sys.executable, "-c", PEER_SCRIPT, EXAMPLE],
}


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_small_file(measure, name):
    printed = measure("whole process on examples/co2.csv", name, lambda: run(*COMMANDS[name]))
    assert "2002-12-28" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak as Linux reports it")
def test_ten_thousand_series(benchmark, capsys):
    kilobytes = benchmark.pedantic(run, (sys.executable, "-c", BULK_SCRIPT), rounds=1)
    benchmark.extra_info["peak_gb"] = peak = int(kilobytes) * 1024 / 1e9
    with capsys.disabled():
        print(f"\n10,000 x 512: peak resident memory {peak:.2f} GB")
