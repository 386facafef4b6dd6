"""LoRA through peft, which is imported only when a run asks for it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

from tsrt.errors import InputError, require_extra
from tsrt.files import atomic_folder
from tsrt.training.config import Lora

_DOWN, _UP, _BASE = ".lora_A.default.weight", ".lora_B.default.weight", ".base_layer."


class Adapters:
    """Adds adapters to `model` in place, and freezes all else but `lora.train_fully`."""

    def __init__(self, model: nn.Module, lora: Lora, blocks: Sequence[str]) -> None:
        require_extra("train", "peft")
        from peft import LoraConfig, inject_adapter_in_model

        linear = [
            name
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear) and layer.weight.requires_grad
        ]
        names = [name for name, _ in model.named_parameters()]
        self.trained_fully = _select("train_fully", names, lora.train_fully)
        if lora.targets:
            linear = _select("targets", linear, lora.targets)
        elif blocks:
            linear = [name for name in linear if name.startswith(tuple(f"{b}." for b in blocks))]
        self.targets = [name for name in linear if f"{name}.weight" not in self.trained_fully]
        if not self.targets:
            raise InputError("The model has no trainable linear layer for LoRA. Tune it fully.")

        self.scale = lora.alpha / lora.rank
        self.config: Any = LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha,  # type: ignore[arg-type]
            lora_dropout=lora.dropout,
            target_modules=self.targets,
        )
        inject_adapter_in_model(self.config, model)
        for name, parameter in model.named_parameters():
            if plain_name(name) in self.trained_fully:
                parameter.requires_grad_()

    def merge(self, name: str, weights: dict[str, Tensor]) -> Tensor:
        """The weight that has this plain name, with its adapter added in."""
        layer, weight = name.removesuffix(".weight"), weights[name]
        if layer + _UP not in weights:
            return weight
        up, down = weights[layer + _UP], weights[layer + _DOWN]
        return weight.float().addmm(up, down, alpha=self.scale)

    def save(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """Write the adapters alone, as `peft.PeftModel.from_pretrained` reads them."""
        tensors = {
            f"base_model.model.{name.removesuffix('.default.weight')}.weight": tensor.cpu()
            for name, tensor in weights.items()
            if name.endswith((_DOWN, _UP))
        }
        with atomic_folder(folder) as draft:
            self.config.save_pretrained(draft)
            save_file(tensors, draft / "adapter_model.safetensors", metadata={"format": "pt"})


def plain_name(name: str) -> str:
    """A parameter's name as it was before its layer got an adapter."""
    return name.replace(_BASE, ".")


def _select(setting: str, paths: Sequence[str], names: Sequence[str]) -> list[str]:
    for name in names:
        if not any(f".{name}." in f".{path}." for path in paths):
            example = f" Paths look like {paths[len(paths) // 2]}." if paths else ""
            raise InputError(f"[lora] {setting}: nothing trainable is named {name!r}.{example}")
    return [path for path in paths if any(f".{name}." in f".{path}." for name in names)]
