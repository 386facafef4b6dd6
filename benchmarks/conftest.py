"""Every benchmark times tsrt beside its peers in one run, and the summary gives the ratios."""

from collections import defaultdict
from pathlib import Path

import pytest
import torch

RESULTS = defaultdict(dict)


def pytest_addoption(parser):
    parser.addoption(
        "--data", type=Path, help="folder of public data sets; see docs/performance.md"
    )


@pytest.fixture
def data_folder(request):
    return request.config.getoption("--data") or pytest.skip("needs --data FOLDER")


@pytest.fixture
def measure(benchmark):
    """measure(case, contender, call, rounds=, error=): time `call` after one warm-up call.

    Contenders of one case are compared; ours have names that start with "tsrt". `error` turns
    the call's result into its distance from the oracle. Other keywords are recorded as they are.
    """

    def run(case, contender, call, rounds=5, error=None, **facts):
        def finished():
            result = call()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            return result

        benchmark.group = case
        result = benchmark.pedantic(finished, rounds=rounds, warmup_rounds=1)
        if error is not None:
            facts["error"] = float(error(result))
        benchmark.extra_info.update(contender=contender, **facts)
        if benchmark.stats:
            RESULTS[case][contender] = (benchmark.stats.stats, facts)
        return result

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
