"""A tuned language model as a plain Hugging Face folder, with any adapter merged in."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tsrt.align.checkpoint import SECTION
from tsrt.context.folders import own_llm
from tsrt.errors import InputError
from tsrt.export.checks import ExportError
from tsrt.files import atomic_folder
from tsrt.llm import load_pretrained
from tsrt.models import adapters, checkpoints
from tsrt.models.exported.manifest import is_exported

_TOLERANCE = 1e-2  # the weights may be in a 16-bit type


def to_llm(model: str | PathLike[str], out: str | PathLike[str]) -> None:
    """Write the language model of a CoCo folder, a TS-Align folder or a LoRA adapter, for vLLM.

    The result is loaded again, and must give the same logits.
    """
    target = Path(out).expanduser()
    if target.is_dir() and any(target.iterdir()):
        raise InputError(f"{out} is not empty. Give a new folder.")
    name = own_llm(model).name
    if is_exported(checkpoints.read_config(adapters.base_of(name) or name)):
        raise InputError(
            f"{model} is an export already. TS-Align's has its language model in llm/."
        )
    with atomic_folder(out) as draft:
        write_llm(name, draft)


def write_llm(name: str | PathLike[str], folder: Path) -> None:
    expected = _write(name, folder)
    found = _logits(*load_pretrained(folder))
    if not torch.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise ExportError(f"The saved copy of {name} gives other logits. Nothing was written.")


def _write(name: str | PathLike[str], folder: Path) -> Tensor:
    """Returns its logits, so that only one copy of the model is in memory at a time."""
    model, tokenizer = load_pretrained(name)
    for key in "tsrt_kind", checkpoints.FORMAT_KEY, SECTION:  # or it would pass for TS-Align
        vars(model.config).pop(key, None)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return _logits(model, tokenizer)


@torch.no_grad()
def _logits(model: Any, tokenizer: Any) -> Tensor:
    return model(torch.tensor([tokenizer("1, 2, 3, and then")["input_ids"]])).logits
