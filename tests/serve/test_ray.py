"""The replicas and the bulk job, on a real cluster in a namespace with only loopback."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tsrt
from tsrt.data.options import ReadOptions
from tsrt.errors import collecting_warnings
from tsrt.serve import bulk

# No network but loopback, and no process outlives the first.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
COLUMNS = ["--id", "region", "--id", "shop", "--time", "day", "--target", "sales", "--horizon", "3"]
RNG = np.random.default_rng(0)
BODIES = [
    {"series": [(100 * index + RNG.normal(size=length)).tolist()], "prediction_length": 4}
    for index, length in enumerate([20, 96, 200, 33, 96, 64])
]


def sales():
    """Shuffled, with a gap, and with three last rows that hold only a covariate's future."""
    shops = []
    for shop in range(24):
        days = pd.date_range("2024-01-01", periods=40 + shop)
        price = RNG.uniform(1, 2, len(days))
        sold = np.where(days > days[-4], np.nan, 10 * shop - 5 * price + RNG.normal(size=len(days)))
        columns = {"shop": shop // 2, "day": days, "sales": sold, "price": price, "unused": "x"}
        shops.append(pd.DataFrame({"region": "NS"[shop % 2], **columns}))
    return pd.concat(shops, ignore_index=True).drop(10).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("ray"), sales()
    table.to_parquet(folder / "whole.parquet", index=False)
    for half in table.iloc[::2], table.iloc[1::2]:  # every shop is spread over two files
        half.to_parquet(folder / "set", partition_cols=["region"], index=False)
    return folder


@pytest.fixture(scope="module")
def options(tiny_chronos):
    model = ["--model", str(tiny_chronos), "--precision", "float32"]
    return [*COLUMNS, "--covariate", "price", *model]


@pytest.fixture(scope="module")
def report(folder, options, tiny_chronos):
    if not (find_spec("ray") and find_spec("httpx") and find_spec("psutil")):
        pytest.skip("needs the ray and test extras")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("Ray runs only in a network namespace, and none can be made here")
    job = ["forecast", str(folder / "set"), *options, "--out", str(folder / "out")]
    (folder / "plan.json").write_text(json.dumps({"bodies": BODIES, "bulk": job}))
    (folder / "serve.toml").write_text(
        f"model = {json.dumps(str(tiny_chronos))}\nprecision = 'float32'\nreplica_cpus = 0"
    )
    with TemporaryDirectory(prefix="ray") as home:  # short, since it holds Unix sockets
        command = [*ISOLATED, sys.executable, "-m", "tests.serve.ray_trials", folder, home]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2], timeout=900)
    return json.loads((folder / "report.json").read_text())


def test_killing_a_replica_gives_no_wrong_answer_and_service_recovers(report, tiny_chronos):
    trial = report["replicas"]
    forecaster = tsrt.Forecaster.from_pretrained(tiny_chronos, precision="float32")
    expected = [forecaster.predict(body["series"], 4) for body in BODIES]
    for phase, index, status, forecasts in trial["answers"]:
        if status == 200:
            np.testing.assert_allclose(forecasts, expected[index], atol=1e-3)
        else:
            assert status >= 500
            assert phase in ("before", "killed")
    lost = sum(status != 200 for _, _, status, _ in trial["answers"])
    print(f"{lost} of {len(trial['answers'])} lost; replaced in {trial['seconds']:.0f} s")
    assert lost <= 4  # one for each client


def test_replicas_keep_the_key_and_stop_on_sigterm(report):
    assert (report["replicas"]["keyless"], report["replicas"]["exit"]) == (401, 0)


def test_a_missing_token_is_named(report):
    assert report["tokenless"]["exit"] == 2
    assert "get-auth-token" in report["tokenless"]["stderr"]


def test_the_bulk_job_equals_one_process(report, folder, options, run_tsrt):
    assert report["bulk"]["exit"] == 0, report["bulk"]["stderr"]
    assert "no row for 1 step" in report["bulk"]["stderr"]
    assert report["bulk"]["stdout"] == ""
    assert len(list((folder / "out").iterdir())) == 2
    whole, one = folder / "whole.parquet", folder / "one.parquet"
    assert run_tsrt("forecast", whole, *options, "--out", one)[0] == 0
    found, expected = (
        pd.read_parquet(path).sort_values(["region", "shop", "day"], ignore_index=True)
        for path in (folder / "out", one)
    )
    assert len(found) == 24 * 3
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--horizon", "3", "--out", "new"], "Give --id, --time and --target"),
        (COLUMNS, "Add --out DIR"),
        ([*COLUMNS, "--out", "set/forecasts"], "would become part of the input"),
        ([*COLUMNS, "--out", "whole.parquet"], "exists"),
        ([*COLUMNS, "--out", "new", "--zero-gaps"], "--zero-gaps needs the whole table"),
        ([*COLUMNS, "--out", "new", "--duplicates", "last"], "--duplicates last needs"),
        ([*COLUMNS, "--out", "new", "--freq=M", "--duplicates=sum"], "--freq with --duplicates"),
        ([*COLUMNS, "--out", "new", "--cross-learning"], "does not work with --ray"),
    ],
)
def test_the_bulk_job_refuses_before_it_connects(folder, run_tsrt, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("tsrt.serve.bulk.connected", lambda _: pytest.fail("it went on to Ray"))
    code, _, error = run_tsrt("forecast", "set", *arguments, "--ray", "127.0.0.1:1")
    assert code == 2
    assert message in error


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(("level", "length", "marked"), [(-200, 40, 0), (20, 40, 1), (20, 4, 1)])
def test_shards_take_the_same_values_for_missing_as_one_process(
    tmp_path, run_tsrt, tiny_chronos, level, length, marked, as_text
):
    days = pd.date_range("2024-01-01", periods=40)
    one = pd.DataFrame({"shop": "a", "day": days, "sales": level + np.arange(40) % 7})
    other = one[:length].assign(shop="b", sales=np.where(np.arange(length) == 2, -99, 5))
    frames = [frame.astype({"sales": str}) if as_text else frame for frame in (one, other)]
    pd.concat(frames).to_parquet(source := tmp_path / "whole.parquet", index=False)
    model = ["--model", tiny_chronos, "--precision", "float32"]
    assert (
        run_tsrt("forecast", source, *COLUMNS[2:], *model, "--out", tmp_path / "1.parquet")[0] == 0
    )

    options = ReadOptions(["day"], ["shop"], ["sales"])
    job = bulk.BulkForecast(options, 3, model=str(tiny_chronos), precision="float32")
    shards = [pa.table(frame.assign(**{bulk._SHARD: i})) for i, frame in enumerate(frames)]
    found = [row for shard in shards for row in bulk._extremes(shard, job).to_pylist()]
    with collecting_warnings() as warnings:
        sentinels = bulk._sentinels(found, source)
    assert len(warnings) == marked
    (out := tmp_path / "out").mkdir()
    for shard in shards:
        assert not bulk._Worker(job, source, out, sentinels)(shard)["error"][0].as_py()
    expected = pd.read_parquet(tmp_path / "1.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(out), expected, atol=1e-3)
