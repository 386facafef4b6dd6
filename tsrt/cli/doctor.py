"""`tsrt doctor`: this machine's devices and back ends, and whether each kernel is right on them."""

import platform
from collections.abc import Iterator
from importlib import import_module, metadata
from pkgutil import walk_packages
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

import tsrt

if TYPE_CHECKING:
    import torch

    from tsrt.ops.backends import Kernel, SelfCheck

_SIMD = {16: "AVX-512", 8: "AVX2", 4: "128-bit vectors"}
_STYLES = {"ok": "green", "FAILED": "bold red", "not run": "dim"}


def command() -> None:
    """Show devices and back ends, and check each kernel against its definition."""
    import torch

    console = Console(highlight=False, markup=False)
    devices = [torch.device("cpu")]
    devices += [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    console.print(", ".join(_versions()))
    for device in devices:
        console.print(f"{device}: {_describe(device)}", soft_wrap=True)
    if len(devices) == 1:
        reason = "torch sees no GPU" if torch.version.cuda else "this torch is built for the CPU"
        console.print(f"cuda: none ({reason})")

    table = Table("op", "kernel", "device", "result", "detail", box=None, pad_edge=False)
    failed = False
    for op, kernel, place, result, detail in _results(devices):
        table.add_row(op, kernel, place, Text(result, _STYLES[result]), Text(detail))
        failed |= result == "FAILED"
    console.print("", table)
    raise typer.Exit(1 if failed else 0)


def _versions() -> Iterator[str]:
    yield f"tsrt {tsrt.__version__}"
    yield f"Python {platform.python_version()}"
    for package in ("torch", "triton"):
        try:
            yield f"{package} {metadata.version(package)}"
        except metadata.PackageNotFoundError:
            yield f"no {package}"


def _describe(device: "torch.device") -> str:
    import torch

    from tsrt import _layers
    from tsrt.models.hardware import PRECISIONS, resolve_precision
    from tsrt.ops.linear import PackedLinear

    precision = resolve_precision("auto", device)
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        facts = f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB"
        products = "cuBLAS"
    else:
        threads = torch.get_num_threads()
        facts = f"{platform.machine()}, {_SIMD.get(_layers.simd_lanes())}, {threads} threads"
        backend = PackedLinear(torch.zeros(16, 16), dtype=PRECISIONS[precision]).backend
        products = {"cpp": "tsrt's kernel", "onednn": "oneDNN"}.get(backend, "torch")
    return f"{facts}; precision auto is {precision}; matrix products on {products}"


def _results(devices: list["torch.device"]) -> Iterator[tuple[str, str, str, str, str]]:
    from tsrt.ops.backends import SELF_CHECKS, home

    for module in walk_packages(tsrt.ops.__path__, "tsrt.ops."):
        import_module(module.name)
    import_module("tsrt.llm.attention")
    for check in sorted(SELF_CHECKS, key=lambda check: check.op):
        for kernel in check.kernels:
            homes = [device for device in devices if device.type == home(kernel)]
            if not homes:
                yield check.op, kernel, "", "not run", "needs a GPU"
            for device in homes:
                yield check.op, kernel, str(device), *_compare(check, kernel, device)


def _compare(check: "SelfCheck", kernel: "Kernel", device: "torch.device") -> tuple[str, str]:
    import torch

    def run(backend: "Kernel | None") -> list[torch.Tensor]:
        result = check.run(device, backend or "torch")
        return [x.detach().double() for x in (result if isinstance(result, tuple) else [result])]

    try:
        pairs = list(zip(run(kernel), run(None), strict=True))
        errors = [(a - b).abs().max() / b.abs().max().clamp(min=1e-30) for a, b in pairs]
        error = torch.stack(errors).max().item()
    except tsrt.InputError as refusal:
        return "not run", str(refusal)
    except Exception as fault:  # whatever a driver or a compiler raises is the finding
        return "FAILED", f"{type(fault).__name__}: {fault}"
    return "ok" if error <= check.tolerance else "FAILED", f"error {error:.1e}"
