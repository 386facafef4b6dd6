"""Reading a transformers model as it would compute now: through DDP, FSDP2 and LoRA."""

from typing import Any

import torch
from torch import Tensor, nn

_FAMILIES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")  # the others change with the length


def unwrap(model: Any) -> Any:
    """The transformers model inside torch.compile's, DDP's and peft's wrappers."""
    while True:
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model._orig_mod
        elif _defined_in(model, "peft.") and not model.active_peft_config.is_prompt_learning:
            model = model.get_base_model()
        else:
            return model


def obstacle(model: Any) -> str | None:
    """Why the packed decoder would not compute what `model` does, or None if it would."""
    family = _own_class(model)
    if family.__name__ not in _FAMILIES or not _defined_in(model, "transformers."):
        return f"{family.__name__} is not a Llama, Mistral, Qwen2 or Qwen3 model"
    config = model.config
    if config.hidden_act != "silu":
        return f"its activation is {config.hidden_act}"
    if getattr(config, "sliding_window", None):
        return "it attends within a sliding window"
    rotation = model.model.rotary_emb
    if rotation.rope_type not in _FIXED_ROTATIONS:
        return f"its rotary positions are of the {rotation.rope_type} type"
    if 2 * len(rotation.inv_freq) != model.model.layers[0].self_attn.head_dim:
        return "it rotates only part of each head"
    for name, module in model.named_modules():
        if not _is_known(module):
            return f"{name} is a {type(module).__module__}.{type(module).__name__}"
    return None


def whole(tensor: Any) -> Tensor:
    """A parameter's values. FSDP2's shards are gathered, so every rank must ask."""
    tensor = tensor.detach()
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def matrix(layer: Any) -> Tensor:
    """A linear layer's weight, with its active LoRA adapters added in float32."""
    weight = whole(layer.weight)
    if not hasattr(layer, "lora_A") or layer.disable_adapters:
        return weight
    for name in layer.active_adapters:
        if name in layer.lora_A and not layer.merged:
            up, down = (whole(half[name].weight).float() for half in (layer.lora_B, layer.lora_A))
            weight = torch.addmm(weight.float(), up, down, alpha=layer.scaling[name])
    return weight


def _own_class(module: nn.Module) -> type:
    """`fully_shard` gives a module a new class, derived from its own."""
    return next(c for c in type(module).__mro__ if not c.__module__.startswith("torch.distributed"))


def _defined_in(module: nn.Module, package: str) -> bool:
    return _own_class(module).__module__.startswith(package)


def _is_known(module: Any) -> bool:
    kind = _own_class(module)
    if _defined_in(module, "peft.tuners.lora.layer") and kind.__name__ == "Linear":
        to_unmerge = module.merged and module.disable_adapters
        return not (module.lora_variant or any(module.lora_bias.values()) or to_unmerge)
    containers = (nn.ModuleList, nn.ModuleDict, nn.ParameterDict, nn.Identity, nn.Dropout)
    return (
        kind in (nn.Linear, nn.Embedding, nn.SiLU, *containers)
        or kind.__name__ in ("ModulesToSaveWrapper", "CheckpointWrapper")
        or _defined_in(module, "transformers.models.")
        or _defined_in(module, "transformers.activations")
    )
