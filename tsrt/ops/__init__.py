"""Fused operations. Each has a PyTorch definition, and kernels that `backend=` can force."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsrt.ops.attention import Segments, segment_attention
    from tsrt.ops.channel_mixing import channel_attention
    from tsrt.ops.channel_pooling import channel_pool
    from tsrt.ops.imaging import dominant_period, invert_mvh, invert_uvh, to_image
    from tsrt.ops.logprobs import token_logprobs
    from tsrt.ops.norm import rms_norm
    from tsrt.ops.patching import patch_encode
    from tsrt.ops.rollouts import score_rollouts

__all__ = [
    "Segments",
    "channel_attention",
    "channel_pool",
    "dominant_period",
    "invert_mvh",
    "invert_uvh",
    "patch_encode",
    "rms_norm",
    "score_rollouts",
    "segment_attention",
    "to_image",
    "token_logprobs",
]

# Imported on first use, so that a forecast registers only the ops that it runs.
_HOMES = {
    "Segments": "attention",
    "channel_attention": "channel_mixing",
    "channel_pool": "channel_pooling",
    "dominant_period": "imaging",
    "invert_mvh": "imaging",
    "invert_uvh": "imaging",
    "patch_encode": "patching",
    "rms_norm": "norm",
    "score_rollouts": "rollouts",
    "segment_attention": "attention",
    "to_image": "imaging",
    "token_logprobs": "logprobs",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
