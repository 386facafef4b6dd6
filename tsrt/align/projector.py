"""The shape tunnel: an encoder's patch states in, a language model's soft tokens out.

One transformer layer runs across channels at each patch. Pooling its output over channels gives a
token for each patch, and pooling it over patches a token for each channel.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tsrt.align import MAX_CHANNELS
from tsrt.models.layers import Dense
from tsrt.ops.channel_mixing import channel_attention
from tsrt.ops.channel_pooling import channel_pool

NORM_EPS = 1e-6
PLACES, RING = 9, 7  # how many numbers say where a patch is, and where a channel is
OUTPUT_SIZE = 0.1  # of an untrained output layer's values, before its gain


@dataclass(frozen=True, kw_only=True)
class ProjectorConfig:
    encoder_width: int
    llm_width: int
    width: int
    heads: int
    features: int  # what a channel's token is made from
    min_channels: int  # with fewer, channels are averaged instead of pooled by attention
    patch_gain: float = 1.0
    channel_gain: float = 1.0


class SoftTokens(NamedTuple):
    patches: Tensor  # [..., patches, llm_width]
    channels: Tensor  # [..., channels, llm_width]
    features: Tensor  # [..., channels, features], of which `channels` is a linear map


class Projector(nn.Module):
    def __init__(self, config: ProjectorConfig) -> None:
        super().__init__()
        self.config = config
        self.reader = Reader(config)
        self.pool_query = nn.Parameter(torch.zeros(config.heads, config.width // config.heads))
        self.to_patch = Dense(config.width, config.llm_width, bias=True, norm_eps=NORM_EPS)
        self.to_channel = Dense(config.features, config.llm_width, bias=True, exact=True)
        for layer, size in (self.to_patch, 0.0), (self.to_channel, 0.04):
            nn.init.normal_(layer.matrices()[0], std=size)
            nn.init.normal_(layer.get_parameter("parts.0.bias"), std=OUTPUT_SIZE)

    def forward(self, states: Tensor, valid: Tensor) -> SoftTokens:
        """`states` is [batch, channels, patches, encoder_width], and `valid` marks the real ones.

        Pad on the left in time, and after the last channel. Padding changes no other token.
        """
        config = self.config
        mixed, features = self.reader(states, valid)
        pooled = channel_pool(mixed, self.pool_query, valid, min_channels=config.min_channels)
        return SoftTokens(
            self.to_patch(pooled).float() * config.patch_gain,
            self.to_channel(features).float() * config.channel_gain,
            features,
        )


class Reader(nn.Module):
    """All that does not depend on the language model."""

    def __init__(self, config: ProjectorConfig) -> None:
        super().__init__()
        width, heads = config.width, config.heads
        self.shape = (3, heads, width // heads)
        self.project = Dense(config.encoder_width, width, bias=True)
        self.place = nn.Linear(PLACES, width, bias=False)
        self.ring = nn.Linear(RING, width, bias=False)
        self.channel_index = nn.Parameter(torch.zeros(MAX_CHANNELS, width))
        self.qkv = Dense(width, [width] * 3, norm_eps=NORM_EPS)
        self.out = Dense(width, width)
        self.mlp = Gated(width, 2 * width, width)
        self.time_query = nn.Parameter(torch.zeros(heads, width // heads))
        self.summary = Gated(2 * width, 2 * width, 2 * width)
        self.to_features = Dense(2 * width, config.features, bias=True, exact=True)
        for parameter in self.to_features.parameters():
            nn.init.zeros_(parameter)

    def forward(self, states: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """The mixed states [batch, channels, patches, width], and each channel's features."""
        channel = self.ring(_ring(valid.any(2))) + self.channel_index[: states.shape[1]]
        x = self.project(states) + channel[:, :, None] + self.place(_places(valid))
        query, key, value = self.qkv(x).unflatten(-1, self.shape).unbind(-3)
        x = self.out(channel_attention(query, key, value, valid).flatten(-2), residual=x)
        x = self.mlp(x, residual=x)

        # The same pooling, along time. The factor lets a query grow sharp enough to find a peak.
        query = self.time_query * self.shape[2] ** 0.5
        picked = channel_pool(x.transpose(1, 2), query, valid.transpose(1, 2))
        mean = x.where(valid[..., None], 0).sum(2) / valid.sum(2, keepdim=True).clamp(min=1)
        both = torch.cat([picked, mean], -1)
        return x, self.to_features(self.summary(both, residual=both)).float()


class Gated(nn.Module):
    """Its products are what a correlation or a higher moment is made of."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.up = Dense(inputs, [hidden] * 2, norm_eps=NORM_EPS, activation="gated_silu")
        self.down = Dense(hidden, outputs)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.down(self.up(x), residual=residual)


def _places(valid: Tensor) -> Tensor:
    """[batch, channels, patches, PLACES]: how far through its channel a patch is, and of what."""
    seen = valid.float().cumsum(2)
    count = seen[..., -1:].clamp(min=1).expand_as(seen)
    share = (seen - 0.5) / count
    waves = [(math.pi * k * share).cos() for k in range(1, 5)]
    ends = [(seen == 1).float(), (seen == count).float()]
    return torch.stack([4 * share - 2, *waves, *ends, count.rsqrt(), count.log() / 2 - 1], -1)


def _ring(present: Tensor) -> Tensor:
    """[batch, channels, RING]: the angles of a channel and of the next two, set round a circle.

    Attention then finds a channel's neighbours in the same way for any number of channels.
    """
    seen = present.float().cumsum(1)
    count = seen[:, -1:].clamp(min=1).expand_as(seen)
    angles = torch.stack([2 * math.pi * (seen + k) / count for k in (-1, 0, 1)], -1)
    return torch.cat([angles.cos(), angles.sin(), 1 / count[..., None]], -1)
