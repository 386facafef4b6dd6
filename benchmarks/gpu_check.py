"""Build tsrt offline, run every GPU test and benchmark, and write one results file.

Whatever is marked `gpu` under tests/ or benchmarks/ is part of the check. Each file runs in a
process of its own, so that a fault or a time-out in one loses nothing of the others. Those are
forks of one process that has imported the libraries, which would take each 20 seconds or more.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
PROCESSES, SHARDS, SHARD_TESTS = 16, 3, 10
COMPILE_SHARE = 0.3  # of the time left after the build
GRACE = 4  # seconds in which an interrupted pytest writes what it has
# Into the machine's own environment, whose Python may be older than tsrt asks for.
OFFLINE = ["--no-build-isolation", "--no-deps", "--no-index", "--ignore-requires-python"]
BUILD = [sys.executable, "-m", "pip", "install", *OFFLINE, "-e", "."]
DOCTOR = [sys.executable, "-m", "tsrt", "doctor"]
CARD = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
LIBRARIES = ["torch._dynamo", "torch._inductor.compile_fx", "peft", "accelerate", "pandas"]
ENVIRONMENT = {
    "COLUMNS": "160",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # a process that has started CUDA cannot fork
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}
forks = multiprocessing.get_context("forkserver")


def step(status, start, output):
    seconds = round(time.monotonic() - start, 1)
    return {"status": status, "seconds": seconds, "output": output.decode(errors="replace")}


def run_command(command, deadline, **variables):
    start = time.monotonic()
    try:
        done = subprocess.run(
            command,
            env=os.environ | variables,
            timeout=max(deadline - start, 0),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except subprocess.TimeoutExpired as late:
        return step("out of time", start, late.stdout or b"")
    except FileNotFoundError:
        return step("failed", start, f"There is no {command[0]}.".encode())
    return step("failed" if done.returncode else "passed", start, done.stdout)


class Timings:
    """A pytest plug-in that saves each benchmark as it ends, so that a time-out loses only one."""

    def __init__(self, path):
        self.path = path

    def pytest_runtest_makereport(self, item, call):
        if call.when != "call" or call.excinfo:
            return
        if (run := item.funcargs.get("benchmark")) and run.stats:
            times = {f"{k}_ms": getattr(run.stats.stats, k) * 1e3 for k in ("median", "iqr", "min")}
            with self.path.open("a") as file:
                print(json.dumps({"case": run.group, **run.extra_info, **times}), file=file)


def in_fork(arguments, log, timings, is_alone):
    import pytest
    import torch

    with log.open("ab") as file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    importlib.invalidate_caches()  # tsrt was built after the parent started
    if not is_alone:
        torch.set_num_threads(1)
    sys.exit(int(pytest.main([*arguments, "-p", "benchmark", "-q", "--tb=short"], [timings])))


def run_pytest(arguments, deadline, is_alone=False):
    start = time.monotonic()
    if start > deadline - GRACE:
        return step("out of time", start, b"")
    with TemporaryDirectory() as scratch:
        log, junit, timings = (Path(scratch, name) for name in ("log", "junit", "timings"))
        log.touch()
        arguments = [*arguments, f"--junit-xml={junit}"]
        child = forks.Process(target=in_fork, args=(arguments, log, Timings(timings), is_alone))
        child.start()
        child.join(deadline - GRACE - time.monotonic())
        status = {None: "out of time", 0: "passed"}.get(child.exitcode, "failed")
        if status == "out of time":
            os.kill(child.pid, signal.SIGINT)
            child.join(GRACE)
            child.kill()
        result = step(status, start, log.read_bytes())
        if junit.exists() and junit.stat().st_size:
            suite = ElementTree.parse(junit).find("testsuite")
            result |= {k: int(suite.get(k)) for k in ("tests", "failures", "errors", "skipped")}
        if timings.exists():
            result["timings"] = list(map(json.loads, timings.read_text().splitlines()))
    return result


def shards(files):
    """A long file's tests in a few parts, since compiling their kernels takes one core each."""
    for path, tests in files.items():
        count = min(SHARDS, -(-len(tests) // SHARD_TESTS))
        for part in range(count):
            yield path + f", part {part + 1}" * (count > 1), tests[part::count]


def check(record, select, deadline, rehearsal):
    card = run_command(CARD, deadline)
    if not rehearsal and not record("card", card):
        return
    capabilities = {line.split()[-1].replace(".", "") for line in card["output"].splitlines()}
    chips = "90-real" if rehearsal else ";".join(f"{number}-real" for number in capabilities)
    with ThreadPoolExecutor(min(PROCESSES, os.cpu_count() + 1)) as pool:
        pool.submit(run_pytest, ["--version"], deadline)  # the imports, beside the build
        if not record("build", run_command(BUILD, deadline, CUDAARCHS=chips)):
            return
        doctor = pool.submit(run_command, DOCTOR, deadline)
        listing, files = run_pytest(["tests", "benchmarks", *select, "--co"], deadline), {}
        for line in listing["output"].splitlines():
            if ".py::" in line:
                files.setdefault(line.split("::")[0], []).append(line)
        # Other files may fail to import. tests/test_gpu_check.py holds that no GPU test's does.
        status = "passed" if files and listing["status"] == "failed" else listing["status"]
        if not record("collect", listing | {"status": status}):
            return
        benchmarks = {path: files.pop(path) for path in list(files) if path.startswith("bench")}
        stop = time.monotonic() + (deadline - time.monotonic()) * COMPILE_SHARE
        tests = {name: pool.submit(run_pytest, part, deadline) for name, part in shards(files)}
        # Compiling the peers is most of a benchmark's time, and is cached: do it here, untimed.
        for case in (x for cases in benchmarks.values() for x in cases if "compile" in x):
            pool.submit(run_pytest, [case, "--benchmark-disable"], stop)
        for name, future in {"doctor": doctor, **tests}.items():
            record(name, future.result())
    for done, (path, cases) in enumerate(benchmarks.items()):  # each within thrice its even share
        share = 3 * (deadline - time.monotonic()) / (len(benchmarks) - done)
        record(path, run_pytest(cases, min(deadline, time.monotonic() + share), is_alone=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--minutes", type=float, default=7.9, help="stop by then (default: 7.9)")
    parser.add_argument("-k", help="only what this pytest expression matches")
    parser.add_argument("--rehearse", action="store_true", help="with no GPU: its tests skip")
    options = parser.parse_args()
    steps, out = {}, options.out.resolve()
    os.chdir(ROOT)
    os.environ.update(ENVIRONMENT)
    forks.set_forkserver_preload(LIBRARIES)

    def record(name, step):
        failed = step["status"] != "passed"
        skipped = f", {step['skipped']} of {step['tests']} skipped" if step.get("skipped") else ""
        print(f"{name}: {step['status']} in {step['seconds']} s{skipped}", flush=True)
        if failed:
            print(step["output"][-2000:], flush=True)
        steps[name] = step | {"output": step["output"][-20_000:]}
        draft = out.with_suffix(".draft")  # tsrt may not be built yet
        draft.write_text(json.dumps({"rehearsal": options.rehearse, "steps": steps}, indent=1))
        draft.replace(out)
        return not failed

    select = ["-m", "gpu", *(["-k", options.k] if options.k else [])]
    check(record, select, time.monotonic() + 60 * options.minutes, options.rehearse)
    print(f"Results are in {options.out}.")
    return any(step["status"] != "passed" for step in steps.values())


if __name__ == "__main__":
    sys.exit(main())
