"""Resume state on disk: safetensors and JSON, whole tensors whatever the number of processes."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from tsrt.errors import InputError
from tsrt.files import atomic_folder
from tsrt.models.checkpoints import FORMAT_KEY, FORMAT_VERSION

CHECKPOINTS, STATE = "checkpoints", "state.json"
FILE_BYTES = 2 << 30  # bounds the host memory that a save takes
_NAME = re.compile(r"step-\d+")


def find_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    found = [path for path in folder.glob(f"{CHECKPOINTS}/*") if _NAME.fullmatch(path.name)]
    return sorted(found, key=lambda path: int(path.name[5:]))


def save_checkpoint(
    folder: Path, step: int, state: Mapping[str, Any], tensors: Iterable[tuple[str, Tensor]]
) -> None:
    """Add a checkpoint, and remove the older ones only when it is whole and on the disk."""
    home, older = folder / CHECKPOINTS, find_checkpoints(folder)
    with atomic_folder(home / f"step-{step:06}") as draft:
        (draft / STATE).write_text(json.dumps({**state, FORMAT_KEY: FORMAT_VERSION}), "utf-8")
        for number, group in enumerate(_in_files(tensors)):
            save_file(group, draft / f"{number:03}.safetensors")
        for file in draft.iterdir():
            with file.open("r+b") as written:
                os.fsync(written.fileno())
    for path in [*older, *home.glob(".tsrt-*")]:  # the latter are drafts of saves that were killed
        shutil.rmtree(path)


def _in_files(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    group: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors:
        group[name], size = tensor.cpu().contiguous(), size + tensor.nbytes
        if size >= FILE_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def read_state(checkpoint: Path) -> dict[str, Any]:
    try:
        state = json.loads((checkpoint / STATE).read_bytes())
        version = state[FORMAT_KEY]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(checkpoint, error) from error
    if version != FORMAT_VERSION:
        raise InputError(f"{checkpoint} has format version {version!r}. Upgrade tsrt.")
    return state


def read_tensors(checkpoint: Path, names: Iterable[str]) -> Iterator[Tensor]:
    try:
        with ExitStack() as stack:
            files = [
                stack.enter_context(safe_open(path, "pt"))
                for path in checkpoint.glob("*.safetensors")
            ]
            homes = {name: file for file in files for name in file.keys()}  # noqa: SIM118
            for name in names:
                yield homes[name].get_tensor(name)
    except (OSError, SafetensorError, KeyError) as error:
        raise _damaged(checkpoint, error) from error


def _damaged(checkpoint: Path, error: Exception) -> InputError:
    return InputError(f"{checkpoint} is damaged ({error!r}). Restore it, or train in a new folder.")


def fingerprint(tensors: Iterable[Tensor]) -> int:
    """A checksum of shapes and of values spread through each tensor, to tell models apart."""
    digest = 0
    for tensor in tensors:
        sample = tensor.detach().flatten()[:: max(1, tensor.numel() // 61)]
        values = sample.to("cpu", torch.float32).numpy().tobytes()
        digest = zlib.crc32(str(list(tensor.shape)).encode() + values, digest)
    return digest
