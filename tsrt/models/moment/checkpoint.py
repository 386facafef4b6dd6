"""MOMENT's published checkpoint format, which tsrt both reads and writes."""

from os import PathLike
from typing import Any

import torch

from tsrt.errors import InputError
from tsrt.models import checkpoints
from tsrt.models.moment.config import Config
from tsrt.models.moment.model import Moment, sinusoids

_T5_FIELDS = {
    "width": "d_model",
    "layers": "num_layers",
    "heads": "num_heads",
    "head_width": "d_kv",
    "hidden": "d_ff",
    "norm_eps": "layer_norm_epsilon",
    "buckets": "relative_attention_num_buckets",
    "max_distance": "relative_attention_max_distance",
}
_OWN_FIELDS = {"patch": "patch_len", "context_length": "seq_len"}
# What momentfm and transformers assume where a file is silent.
_DEFAULTS = {
    "add_positional_embedding": True,
    "feed_forward_proj": "relu",
    **{_T5_FIELDS[f]: getattr(Config, f) for f in ("norm_eps", "buckets", "max_distance")},
}

_POSITIONS, _STORED_POSITIONS = "patch_embedding.position_embedding.pe", 5000
_UNUSED = ("encoder.embed_tokens.", "head.")
_NAMES = {
    "positions": _POSITIONS,
    "projection.weight": "patch_embedding.value_embedding.weight",
    "mask_embedding": "patch_embedding.mask_embedding",
    "bucket_bias": "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
    "norm.weight": "encoder.final_layer_norm.weight",
}
_BLOCK_NAMES = {
    "qkv.norm": "0.layer_norm",
    "qkv.parts.0": "0.SelfAttention.q",
    "qkv.parts.1": "0.SelfAttention.k",
    "qkv.parts.2": "0.SelfAttention.v",
    "out.parts.0": "0.SelfAttention.o",
    "up.norm": "1.layer_norm",
    "up.parts.0": "1.DenseReluDense.wi_0",
    "up.parts.1": "1.DenseReluDense.wi_1",
    "down.parts.0": "1.DenseReluDense.wo",
}


def is_moment(stored: dict[str, Any]) -> bool:
    return "transformer_backbone" in stored and "patch_len" in stored


def load_moment(name: str | PathLike[str], revision: str | None = None) -> Moment:
    """The plain module, in float32 on the CPU. A task's head, if there is one, is left out."""
    config = _parse(checkpoints.read_config(name, revision), name)
    weights = checkpoints.read_weights(name, revision)
    if _POSITIONS in weights and weights[_POSITIONS].ndim == 3:
        weights[_POSITIONS] = weights[_POSITIONS][0, : config.window].clone()
    with torch.device("meta"):
        model = Moment(config)
    names = stored_names(config)
    checkpoints.assign_weights(model, weights, names, name)
    for key in sorted(weights.keys() - names.values()):
        if not key.startswith(_UNUSED):
            raise InputError(f"{name} has the tensor {key}, which MOMENT-1's encoder does not.")
    return model.eval()


def save_moment(model: Moment, folder: str | PathLike[str]) -> None:
    config = model.config
    t5 = {key: getattr(config, field) for field, key in _T5_FIELDS.items()}
    stored = {key: getattr(config, field) for field, key in _OWN_FIELDS.items()} | {
        "d_model": config.width,
        "model_name": "MOMENT",
        "patch_stride_len": config.patch,
        "t5_config": t5 | {"feed_forward_proj": "gated-gelu", "model_type": "t5"},
        "task_name": "reconstruction",
        "transformer_backbone": "google/flan-t5",  # momentfm only logs it, given d_model
        "transformer_type": "encoder_only",
    }
    names = stored_names(config)
    weights = {names[key]: tensor for key, tensor in model.state_dict().items()}
    later = sinusoids(_STORED_POSITIONS, config.width)[config.window :]
    weights[_POSITIONS] = torch.cat([model.positions.cpu(), later])[None]
    checkpoints.write_checkpoint(folder, stored, weights)


def stored_names(config: Config) -> dict[str, str]:
    """Each of the module's tensors, and its name in a checkpoint."""
    return _NAMES | {
        f"blocks.{index}.{ours}.weight": f"encoder.block.{index}.layer.{theirs}.weight"
        for index in range(config.layers)
        for ours, theirs in _BLOCK_NAMES.items()
    }


def _parse(stored: dict[str, Any], name: object) -> Config:
    keys = _T5_FIELDS | _OWN_FIELDS
    try:
        own = stored | (stored.get("model_kwargs") or {})
        settings = _DEFAULTS | own | own["t5_config"]
        config = Config(**{f: type(getattr(Config, f))(settings[key]) for f, key in keys.items()})
    except KeyError as error:
        raise InputError(f"{name}: MOMENT needs {error} in its {checkpoints.CONFIG}.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: a bad setting in {checkpoints.CONFIG}: {error}.") from error
    fixed = {
        "add_positional_embedding": True,
        "feed_forward_proj": "gated-gelu",
        "patch_stride_len": config.patch,
    }
    for key, value in fixed.items():
        if settings.get(key) != value:
            raise InputError(f"{name} has {key}={settings.get(key)!r}; MOMENT-1 has {value!r}.")
    return config
