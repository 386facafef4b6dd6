import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

pytest.importorskip("peft")

from tests.training.processes import RUNS
from tests.training.regression import flat
from tsrt.training import train

pytestmark = pytest.mark.parametrize("parallelism", ["ddp", "fsdp"])


@pytest.fixture(scope="module")
def two(tmp_path_factory, pytestconfig):
    """The folder in which two processes made every run."""
    folder = tmp_path_factory.mktemp("two")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    launch += ["--local-addr=127.0.0.1", "-m", "tests.training.processes", folder]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return folder


def weights(folder, name):
    first, second = (load_file(folder / f"{name}-{rank}.safetensors")["weights"] for rank in (0, 1))
    assert torch.equal(first, second)
    return first


@pytest.mark.parametrize("name", RUNS)
def test_two_processes_make_the_update_of_one(two, parallelism, name):
    objective, config = RUNS[name]()
    before = flat(objective.model)
    history = train(objective, config).history
    expected, actual = flat(objective.model), weights(two, f"{name}-{parallelism}")
    assert (actual - expected).norm() < 1e-3 * (expected - before).norm()

    # Adam would hide a gradient of the wrong scale; its logged norm does not.
    lines = (two / f"{name}-{parallelism}" / "log.jsonl").read_text().splitlines()
    for record, line in zip(history, lines, strict=True):
        timeless = {"seconds": 0}
        assert json.loads(line) | timeless == pytest.approx(record | timeless, rel=1e-4, abs=1e-5)


def test_two_processes_resume_exactly(two, parallelism):
    unbroken = weights(two, f"regression-{parallelism}")
    assert torch.equal(weights(two, f"resumed-{parallelism}"), unbroken)


def test_one_process_resumes_the_run_of_two(two, parallelism):
    objective, config = RUNS["regression"]()
    train(objective, config, two / f"left-{parallelism}", resume=True)
    torch.testing.assert_close(flat(objective.model), weights(two, f"regression-{parallelism}"))
