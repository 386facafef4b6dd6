"""Whole commands, start-up included, beside a script that does the same on the peer's library.

The small file is examples/co2.csv. The large one is a long CSV of 128 ids with 512 days each.
`tsrt embed` and its peer use Chronos-2. The floor is starting Python and importing torch.
Most of pyts' time is Numba compiling it at import.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "co2.csv"
READ = """
import sys
import numpy as np
import pandas as pd

df = pd.read_csv(sys.argv[1], parse_dates=["date"])
df = df.rename(columns={"date": "timestamp", df.columns[-1]: "target"})
df = df if "item_id" in df else df.assign(item_id=0)
series = np.stack([rows["target"].to_numpy() for _, rows in df.groupby("item_id")])
"""
LOAD = """
from chronos import Chronos2Pipeline

pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")
"""
JOBS = {  # our options, the peer, and its script
    "forecast": (
        ["--horizon=52"],
        "chronos-forecasting",
        LOAD
        + "found = pipeline.predict_df(df, prediction_length=52, quantile_levels=[0.1, 0.5, 0.9])\n"
        + "print(found.to_csv(index=False))",
    ),
    "backtest": (
        ["--horizon=24", "--windows=8"],
        "chronos-forecasting",
        LOAD
        + "cuts = [(x[:-back], x[-back:][:24]) for back in range(24, 193, 24) for x in series]\n"
        + "_, medians = pipeline.predict_quantiles([past for past, _ in cuts], 24)\n"
        + "print(np.nanmean(abs(np.concatenate(medians) - [actual for _, actual in cuts])))",
    ),
    "embed": (
        ["--model=amazon/chronos-2"],
        "chronos-forecasting",
        LOAD
        + "states, _ = pipeline.embed(series[:, None])\n"
        + "print(pd.DataFrame([x[0, :-2].mean(0).numpy() for x in states]).to_csv())",
    ),
    "image": (
        ["--method=gaf", "--out=images.npy"],
        "pyts",
        "from pyts.image import GramianAngularField\n"
        "filled = pd.DataFrame(series).interpolate(axis=1).to_numpy(copy=True)\n"
        "np.save('images.npy', GramianAngularField(image_size=224).transform(filled))",
    ),
}
CASES = [(job, size) for job in JOBS for size in ("small", "large")]
CASES.remove(("backtest", "large"))  # the peer would take minutes
BULK = """
import numpy as np
import tsrt

series = np.random.default_rng(0).normal(size=({}, 512)).cumsum(axis=1)
tsrt.Forecaster.from_pretrained("amazon/chronos-2", "cpu").predict(series, 24)
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    path = tmp_path_factory.mktemp("commands") / "long.csv"
    index = [[f"shop {n}" for n in range(128)], pd.date_range("2023-01-01", periods=512)]
    rows = pd.MultiIndex.from_product(index, names=["item_id", "date"])
    sales = np.random.default_rng(0).gamma(9, 11, len(rows)).round(2)
    pd.DataFrame({"sales": sales}, rows).to_csv(path)
    return {"small": EXAMPLE, "large": path}


@pytest.mark.parametrize("side", ["tsrt", "peer", "floor"])
@pytest.mark.parametrize(("job", "size"), CASES)
def test_command(measure_command, files, tmp_path, monkeypatch, job, size, side):
    options, peer, script = JOBS[job]
    monkeypatch.chdir(tmp_path)
    name, arguments = {
        "tsrt": ("tsrt", ["-m", "tsrt", job, files[size], *options]),
        "peer": (peer, ["-c", READ + script, files[size]]),
        "floor": ("floor", ["-c", "import torch"]),
    }[side]
    rounds = 1 if side == "floor" or (side, size) == ("peer", "large") else 2
    printed = measure_command(
        f"tsrt {job}, {size} file", name, [sys.executable, *arguments], rounds
    )
    assert side == "floor" or printed or Path("images.npy").exists()


@pytest.mark.parametrize("count", [100, 1000])
def test_ten_times_the_series(measure_command, count):
    script = [sys.executable, "-c", BULK.format(count)]
    measure_command(f"a script that forecasts {count:,} x 512", "tsrt", script, 1)
