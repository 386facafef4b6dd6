"""The native code itself: other instruction sets, memory, the CUDA build and the block's logic."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SOURCES = ROOT / "csrc"

SELF_CHECKS = """
import sys, torch, tsrt.ops.imaging
from tsrt.ops.backends import SELF_CHECKS, home
kernel = sys.argv[1]
assert len(SELF_CHECKS) == 8
for check in SELF_CHECKS:
    results = (check.run(torch.device(home(kernel)), backend) for backend in (kernel, "torch"))
    for ours, definition in zip(*results, strict=True):
        assert (ours - definition).abs().max() <= check.tolerance * definition.abs().max(), check.op
"""

MILLION_POINTS = """
import re, torch, tsrt
from tsrt.ops.imaging import METHODS
def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1e3
x = torch.randn(10**6, dtype=torch.float64).cumsum(0)
x[77] = torch.nan
before = megabytes("VmRSS")
for method in METHODS:
    for resize in ("area", "bilinear"):
        assert tsrt.to_image(x, method, resize=resize).isfinite().all()
print(megabytes("VmHWM") - before)
"""


def run(*command, **environment):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


@pytest.mark.parametrize("lanes", ["4", "8"])
def test_narrower_vectors_give_the_same_images(lanes):
    run(sys.executable, "-c", SELF_CHECKS, "cpp", TSRT_SIMD_LANES=lanes)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_points_take_under_200_mb():
    assert float(run(sys.executable, "-c", MILLION_POINTS)) < 200


def test_cuda_compiles_without_spills(tmp_path):
    nvcc = [tool("nvcc"), "-std=c++17", "-O3", f"-I{SOURCES}", "-Xptxas=-v", "-Werror=all-warnings"]

    def compile_for(architecture):
        return run(
            *nvcc,
            f"-arch={architecture}",
            "-cubin",
            SOURCES / "imaging/cuda.cu",
            "-o",
            tmp_path / architecture,
        )

    with ThreadPoolExecutor() as pool:
        for report in pool.map(compile_for, ["sm_80", "sm_90"]):
            assert len(re.findall("Compiling entry function", report)) == 10
            assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


def test_the_block_is_free_of_races_and_stray_accesses(tmp_path):
    compiler = [tool("g++"), "-std=c++20", "-w", "-Wno-psabi", "-pthread", f"-I{SOURCES}"]
    sources = [Path(__file__).with_name("block_on_threads.cpp"), SOURCES / "imaging/cpu.cpp"]
    sanitizers = ["thread", "address"]
    (tmp_path / "empty.cpp").write_text("int main() {}")
    for name in sanitizers:
        try:
            run(*compiler, f"-fsanitize={name}", tmp_path / "empty.cpp", "-o", tmp_path / name)
            run(tmp_path / name, ASAN_OPTIONS="detect_leaks=0")
        except AssertionError:
            pytest.skip(f"the {name} sanitizer does not run here")

    def check(name):
        run(*compiler, f"-fsanitize={name}", *sources, "-o", tmp_path / name)
        run(tmp_path / name, ASAN_OPTIONS="detect_leaks=0")

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, sanitizers))


def test_a_broken_nvcc_does_not_fail_the_install(tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'unsupported GNU version' >&2\nexit 1\n")
    nvcc.chmod(0o755)
    log = run(
        tool("cmake"),
        *("-S", ROOT, "-B", tmp_path / "build"),
        f"-Dpybind11_DIR={pytest.importorskip('pybind11').get_cmake_dir()}",
        f"-DPython_EXECUTABLE={sys.executable}",
        CUDACXX=str(nvcc),
    )
    assert "cannot build the CUDA kernels" in " ".join(log.split())


@pytest.mark.gpu
@pytest.mark.parametrize("check", ["memcheck", "racecheck"])
def test_clean_under_compute_sanitizer(check):
    sanitizer = [tool("compute-sanitizer"), f"--tool={check}", "--error-exitcode=1"]
    only_ours = "--kernel-name=kns=tsrt"
    run(
        *sanitizer,
        only_ours,
        sys.executable,
        "-c",
        SELF_CHECKS,
        "cuda",
        PYTORCH_NO_CUDA_MEMORY_CACHING="1",
    )
