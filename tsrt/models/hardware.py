"""What `device=` and `precision=` mean on this machine."""

import platform
import re

import torch

from tsrt import _layers
from tsrt.errors import InputError
from tsrt.ops import onednn

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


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


def resolve_precision(precision: str, device: torch.device) -> str:
    if precision == "auto":
        return "bfloat16" if has_native_bfloat16(device) else "float32"
    if precision not in PRECISIONS:
        raise InputError(f"precision must be auto, {' or '.join(PRECISIONS)}, not {precision!r}.")
    return precision


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if platform.machine() in ("aarch64", "arm64"):  # on x86, oneDNN would count emulation too
        return onednn.supports(torch.bfloat16)
    return _layers.linear_supported(True)


def batch_tokens(device: torch.device) -> int:
    """Tokens in a batch: enough to keep the device busy, and few enough for a CPU's cache."""
    return 32_768 if device.type == "cuda" else min(640 * torch.get_num_threads(), 16_384)
