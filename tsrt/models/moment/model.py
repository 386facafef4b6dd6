"""MOMENT's encoder: patch embeddings under a flan-T5 stack, each channel by itself.

A channel is normalised as a whole. Its patches are counted from its end, and attend to one another
within windows of the length that the model was trained on.
"""

import math

import torch
from torch import Tensor, nn

from tsrt.models.layers import Dense
from tsrt.models.moment.config import Config
from tsrt.models.moment.windows import dense_windows
from tsrt.ops.attention import Segments, segment_attention
from tsrt.ops.patching import Patches, patch_encode


class Moment(nn.Module):
    positions: Tensor
    buckets: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.projection = nn.Linear(config.patch, config.width, bias=False)
        self.mask_embedding = nn.Parameter(torch.zeros(config.width))
        self.bucket_bias = nn.Parameter(torch.zeros(config.buckets, config.heads))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.RMSNorm(config.width, config.norm_eps)
        self.register_buffer("positions", sinusoids(config.window, config.width))
        self.register_buffer("buckets", _distance_buckets(config), persistent=False)

    def forward(self, series: Tensor, mask: Tensor | None = None) -> Patches:
        """The final states of `series` [..., time], which are 0 where a patch has no value.

        Shapes depend on the input's shape only, so this is the graph to export or compile. To skip
        the empty patches, give `encode` only the valid tokens of `embed`.
        """
        tokens, valid, mean, scale = self.embed(series, mask)
        x = tokens.flatten(0, -2)
        windows = dense_windows(valid.reshape(-1, valid.shape[-1]), self.config.window)
        states = self.encode(x, torch.arange(x.shape[0], device=x.device), windows)
        return Patches(states.view_as(tokens).where(valid[..., None], 0), valid, mean, scale)

    def embed(self, series: Tensor, mask: Tensor | None = None) -> Patches:
        weight = self.projection.weight
        return patch_encode(series, weight, self.mask_embedding, self.positions, mask)

    def encode(self, x: Tensor, places: Tensor, windows: Segments) -> Tensor:
        """Tokens [tokens, width] to states. In a window, `places` differ by distance in patches."""
        bias = self.bucket_bias.T[:, self.buckets]
        for block in self.blocks:
            x = block(x, windows, bias, places)
        return self.norm(x)


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, inner, eps = config.width, config.heads * config.head_width, config.norm_eps
        self.shape = (3, config.heads, config.head_width)
        self.qkv = Dense(width, [inner] * 3, norm_eps=eps)
        self.out = Dense(inner, width)
        self.up = Dense(width, [config.hidden] * 2, norm_eps=eps, activation="gated_gelu")
        self.down = Dense(config.hidden, width)

    def forward(self, x: Tensor, windows: Segments, bias: Tensor, places: Tensor) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, self.shape)
        mixed = segment_attention(qkv, windows, bias=bias, positions=places)
        x = self.out(mixed.flatten(1), residual=x)
        return self.down(self.up(x), residual=x)


# These tables name the CPU: a model is built on the meta device, where arithmetic is slow to start.
def sinusoids(count: int, width: int) -> Tensor:
    """Absolute positions, [count, width], with sines and cosines interleaved."""
    rates = 10_000.0 ** (torch.arange(0, width, 2, device="cpu") / -width)
    angles = torch.arange(count, device="cpu")[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


def _distance_buckets(config: Config) -> Tensor:
    """T5's bucket for each distance in a window: one each when near, then logarithmically wider."""
    distance = torch.arange(1 - config.window, config.window, device="cpu")
    size, side = distance.abs(), config.buckets // 2
    near = side // 2
    share = (size.clamp(min=near) / near).log() / math.log(config.max_distance / near)
    far = (near + (share * (side - near)).long()).clamp(max=side - 1)
    return size.where(size < near, far) + side * (distance > 0)
