"""Compile every launch that the cases make, for a GPU that is not here, and report on each.

    python -m tests.kernels.offline 90 [part of a case's name]

prints one JSON line for each compiled kernel. The ops run as they would on that GPU, on CPU
tensors, up to the launch itself. So types, constants and alignment are the launchers' own.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest.mock import patch

import triton
from triton.backends.compiler import GPUTarget

from tests.kernels.cases import CASES


def resources(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    used = {name: int(size) for name, size in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    return {
        "registers": used["REG"],
        "spilled": used["STACK"] + used["LOCAL"],
        "shared": compiled.metadata.shared,
        "warps": compiled.metadata.num_warps,
    }


def main(capability, wanted=""):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", int(capability), 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    launch, launches, seen = triton.JITFunction.run, [], set()

    def compile_only(kernel, *arguments, **options):
        launches.append((kernel, launch(kernel, *arguments, **options | {"warmup": True})))

    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch("tsrt.ops.backends.unavailable", return_value=None),
    ):
        for name, case in CASES.items():
            if wanted not in name:
                continue
            launches.clear()
            case()
            assert launches, f"{name} launched nothing"
            for kernel, compiled in launches:
                if compiled.hash not in seen:
                    seen.add(compiled.hash)
                    names = {"case": name, "kernel": f"{kernel.module}.{kernel.__name__}"}
                    print(json.dumps(names | resources(compiled)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
