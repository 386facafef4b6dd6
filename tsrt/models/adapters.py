"""LoRA adapters in PEFT's format, merged into a checkpoint's tensors."""

import re
from collections.abc import Mapping
from os import PathLike
from typing import Any

from torch import Tensor

from tsrt.errors import InputError
from tsrt.models import checkpoints

CONFIG, WEIGHTS = checkpoints.ADAPTER_CONFIG, "adapter_model.safetensors"
_DOWN, _UP = ".lora_A.weight", ".lora_B.weight"


def base_of(name: str | PathLike[str], revision: str | None = None) -> str | None:
    """The model that `name` is an adapter for, or None if it is a whole checkpoint."""
    try:
        checkpoints.locate(name, checkpoints.CONFIG, revision)
    except InputError as error:
        try:
            checkpoints.locate(name, CONFIG, revision)
        except InputError:
            raise error from error.__cause__
        if base := checkpoints.read_config(name, revision, CONFIG).get("base_model_name_or_path"):
            return str(base)
        raise InputError(f"Set base_model_name_or_path in {name}'s {CONFIG}.") from None
    return None


def merge(
    weights: Mapping[str, Tensor], name: str | PathLike[str], revision: str | None = None
) -> dict[str, Tensor]:
    """`weights` with the adapter `name` added in."""
    config = checkpoints.read_config(name, revision, CONFIG)
    if config.get("peft_type") != "LORA" or config.get("use_dora"):
        raise InputError(f"{name} is not plain LoRA. Merge it with peft, and load the result.")
    tensors = {
        key.removeprefix("base_model.model.").replace(".base_layer.", "."): tensor.float()
        for key, tensor in checkpoints.read_weights(name, revision, WEIGHTS).items()
    }
    changes = {}
    for layer in [key.removesuffix(_DOWN) for key in tensors if key.endswith(_DOWN)]:
        down, up = tensors.pop(layer + _DOWN), tensors.pop(layer + _UP, None)
        if up is None or (up.ndim, down.ndim) != (2, 2) or up.shape[1] != len(down):
            raise InputError(f"{name} is damaged: {layer}{_UP} is missing or of another rank.")
        changes[f"{layer}.weight"] = up @ down * _scale(config, layer, len(down))
    for key, tensor in (changes | tensors).items():
        if key not in weights or weights[key].shape != tensor.shape:
            raise InputError(f"{name} changes {key}, which does not fit its base model.")
    merged = {**weights, **tensors}  # what is left was tuned whole
    return merged | {key: merged[key].float() + change for key, change in changes.items()}


def _scale(config: dict[str, Any], layer: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    own = (alpha for pattern, alpha in patterns if re.match(rf"(.*\.)?({pattern})$", layer))
    return next(own, config.get("lora_alpha", 8)) / rank ** (0.5 if config.get("use_rslora") else 1)
