"""What `device=` and `precision=` mean on this machine."""

import platform
import re
from collections.abc import Collection

import torch

from tsrt import _layers
from tsrt.errors import InputError, warn
from tsrt.ops import onednn
from tsrt.ops.linear import has_kernel

FLOATS = {"float32": torch.float32, "bfloat16": torch.bfloat16}  # all that a plain module runs in
PRECISIONS = FLOATS | {"int16": torch.int16, "int8": torch.int8}


def resolve_device(device: str | torch.device) -> torch.device:
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    count = torch.cuda.device_count()
    if int(match[1] or 0) >= count:
        raise InputError(f"There is no device {name}: torch sees {count} GPUs. Use cpu or auto.")
    return torch.device("cuda", int(match[1] or torch.cuda.current_device()))


def resolve_precision(
    precision: str, device: torch.device, choices: Collection[str] = tuple(PRECISIONS)
) -> str:
    """The name of a precision, among the `choices` that the model has."""
    if precision == "auto":
        if has_native_bfloat16(device):
            return "bfloat16"
        is_avx2 = device.type == "cpu" and _layers.simd_lanes() == 8
        return "int16" if is_avx2 and "int16" in choices else "float32"
    if precision not in choices:
        *names, last = choices
        raise InputError(
            f"precision must be auto, {', '.join(names)} or {last}, not {precision!r}."
        )
    if precision not in FLOATS and device.type != "cpu":
        raise InputError(f"{precision} runs on the CPU only. Use device cpu, or precision auto.")
    if precision not in FLOATS and not has_kernel(PRECISIONS[precision]):
        needs = "AVX-512 VNNI" if precision == "int8" else "AVX2"
        warn(f"This CPU lacks {needs}, so {precision} will be slower than precision auto.")
    return precision


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if platform.machine() in ("aarch64", "arm64"):  # on x86, oneDNN would count emulation too
        return onednn.supports(torch.bfloat16)
    return has_kernel(torch.bfloat16)


def batch_tokens(device: torch.device) -> int:
    """Tokens in a batch: enough to keep the device busy, and few enough for a CPU's cache."""
    return 32_768 if device.type == "cuda" else min(640 * torch.get_num_threads(), 16_384)
