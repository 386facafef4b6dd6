"""Every Triton kernel compiles for the A100 and the H100, and fits them. No GPU is needed."""

import importlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")

ROOT = Path(__file__).parents[2]
CAPABILITIES = (80, 90)
# The A100 and the H100 give a block 163 and 227 KB; cards of capability 8.6 and 8.9 give this.
MAX_SHARED_BYTES = 99 * 1024


def compile_all(capability):
    """In a process of its own: once kernels are decorated for the interpreter, none compiles."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.offline", str(capability)]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


@pytest.fixture(scope="module")
def reports():
    with ThreadPoolExecutor() as pool:
        return dict(zip(CAPABILITIES, pool.map(compile_all, CAPABILITIES), strict=True))


@pytest.fixture(params=CAPABILITIES, ids="sm_{}".format)
def compiled(request, reports):
    return reports[request.param]


def launchable_kernels():
    """The Triton functions under kernels/ that no other one calls."""
    functions = [
        value.fn
        for path in (ROOT / "kernels").glob("*.py")
        for value in vars(importlib.import_module(f"tsrt.kernels.{path.stem}")).values()
        if isinstance(value, triton.KernelInterface)
    ]
    called = {f.__globals__[name].fn for f in functions for name in callees(f)}
    return {f"{f.__module__}.{f.__name__}" for f in functions if f not in called}


def callees(function):
    names, scope = function.__code__.co_names, function.__globals__
    return [name for name in names if isinstance(scope.get(name), triton.KernelInterface)]


def test_every_kernel_has_a_case(compiled):
    assert {report["kernel"] for report in compiled} == launchable_kernels()


def test_shared_memory_fits(compiled):
    assert [report for report in compiled if report["shared"] > MAX_SHARED_BYTES] == []


def test_no_registers_spill(compiled):
    assert [report for report in compiled if report["spilled"]] == []
