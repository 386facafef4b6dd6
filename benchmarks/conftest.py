"""Every benchmark times tsrt beside its peers in one run, and the summary gives the ratios."""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from timeit import timeit

import pytest
import torch
from torch.nn.attention import sdpa_kernel

from benchmarks import costs
from tsrt.ops.attention import ANY_LENGTH
from tsrt.ops.linear import has_kernel

RESULTS = defaultdict(dict)
SECONDS = {False: 5, True: 1.5}  # off and on a GPU: a slow call gets the rounds that fit in this


def pytest_addoption(parser):
    parser.addoption(
        "--data", type=Path, help="folder of public data sets; see docs/performance.md"
    )


@pytest.fixture
def any_length():
    """Spares `generate` cuDNN's attention, which builds a plan for each token's new length."""
    with sdpa_kernel(ANY_LENGTH):
        yield


@pytest.fixture
def data_folder(request):
    return request.config.getoption("--data") or pytest.skip("needs --data FOLDER")


@pytest.fixture
def measure(request, benchmark):
    """measure(case, contender, call, rounds=, error=): time `call` after one warm-up call.

    Contenders of one case are compared. Ours have names that start with "tsrt", and come default
    first, as the peers do. "copy", "fill" and "floor..." are the hardware's floor. `error` turns
    the call's result into its distance from the oracle. Other keywords are recorded as they are,
    and report.py reads these:

    - `via`: "command" or "HTTP", where the interface is not Python.
    - `targets`: how many times faster ours must be than "default", "best", "floor" or a contender.
      Without it, our default must be twice the peer's.
    - `peak_mb`: in place of the warm-up call's rise in resident memory.

    Work in a type that the CPU only emulates would take minutes, so it is skipped unless `emulate`.
    """

    def run(case, contender, call, rounds=5, error=None, emulate=False, **facts):
        for name, dtype in ("bfloat16", torch.bfloat16), ("int8", torch.int8):
            may_run = emulate or has_kernel(dtype) or request.node.get_closest_marker("gpu")
            if name in case + contender and not may_run:
                pytest.skip(f"this CPU lacks the instructions for {name}")

        def finished():
            result = call()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            return result

        with costs.least_product_time() as floor, costs.peak_memory() as peak:
            seconds = timeit(finished, number=1)
        if "compile" not in contender:  # or the warm-up tells of the compiler
            rounds = min(rounds, max(int(SECONDS[torch.cuda.is_initialized()] / seconds), 2))
            facts = peak | floor | facts
        benchmark.group = case
        result = benchmark.pedantic(finished, rounds=rounds)
        if error is not None:
            facts["error"] = float(error(result))
        benchmark.extra_info.update(contender=contender, **facts)
        if benchmark.stats:
            RESULTS[case][contender] = (benchmark.stats.stats, facts)
        return result

    return run


@pytest.fixture
def measure_command(measure, benchmark):
    """As `measure`, for a whole process given as a list of arguments. Returns what it printed."""

    def run(case, contender, arguments, rounds=3, error=None, **facts):
        peaks = []

        def call():  # the warm-up, which is not timed, runs under a parent that reads its peak
            command = [*([] if peaks else [sys.executable, costs.__file__]), *map(str, arguments)]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            if not peaks:
                peaks.append(float(done.stderr.split()[-1]))
            return done.stdout

        printed = measure(case, contender, call, rounds, error, via="command", **facts)
        benchmark.extra_info["peak_mb"] = peaks[0]
        RESULTS[case].get(contender, (None, {}))[1]["peak_mb"] = peaks[0]
        return printed

    return run


def pytest_terminal_summary(terminalreporter):
    for case, contenders in RESULTS.items():
        terminalreporter.section(case, sep="-")
        ours = {name: stats for name, (stats, _) in contenders.items() if name.startswith("tsrt")}
        for name, (stats, facts) in contenders.items():
            cells = [f"{name:34}{stats.median * 1e3:11.3f} ms ±{stats.iqr / 2 / stats.median:4.0%}"]
            if name not in ours:
                cells += [f"{stats.median / s.median:.2f}x {our}" for our, s in ours.items()]
            cells += [
                f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in facts.items()
            ]
            terminalreporter.line("  ".join(cells))
