"""Chronos-2's one forward pass, for inference, fine-tuning and export.

Each block attends along time within a row, then across a group's rows at each time, then applies a
feed-forward layer. All rows' tokens lie in one [tokens, width] matrix; see `tokens.py`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tsrt.models.chronos2.config import Config
from tsrt.models.chronos2.tokens import Tokens
from tsrt.models.layers import Dense, pack
from tsrt.ops.attention import Segments, rotary_table, segment_attention
from tsrt.ops.linear import PackedLinear


class Chronos2(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.provenance: dict[str, Any] = {}  # how it was tuned, as JSON; saved with the weights
        self.embed = ResidualBlock(3 * config.patch, config.hidden, config.width)
        # On a GPU, float32 here would take a seventh of the pass, to save a twentieth of the error.
        self.embed.down.exact = "cpu"
        self.markers = nn.Parameter(torch.zeros(2, config.width))  # unused padding; the separator
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.RMSNorm(config.width, config.norm_eps)
        self.head = ResidualBlock(config.width, config.hidden, len(config.quantiles) * config.patch)

    def forward(self, tokens: Tokens) -> Tensor:
        """Scaled forecasts of the future patches, row after row: [patches, patch, quantiles]."""
        y = self.head(self.encode(tokens))
        return y.unflatten(-1, (-1, self.config.patch)).transpose(1, 2)

    def encode(self, tokens: Tokens) -> Tensor:
        """The final states of `tokens.outputs`."""
        is_separator = (tokens.positions == 0)[:, None]
        x = torch.where(is_separator, self.markers[1], self.embed(tokens.patches))
        rotary = rotary_table(tokens.positions, self.config.head_width, self.config.rope_theta)
        *blocks, last = self.blocks
        for block in blocks:
            x = block(x, rotary, tokens.rows, tokens.groups)
        return self.norm(last(x, rotary, tokens.rows, tokens.output_groups, keep=tokens.outputs))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.time = Attention(config)
        self.group = GroupAttention(config)
        self.up = Dense(config.width, config.hidden, norm_eps=config.norm_eps, activation="relu")
        self.down = Dense(config.hidden, config.width)

    def forward(
        self,
        x: Tensor,
        rotary: Tensor,
        rows: Segments,
        groups: Segments | None,
        keep: Tensor | None = None,
    ) -> Tensor:
        x = self.group(self.time(x, rows, rotary, keep), groups)
        return self.down(self.up(x), residual=x)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.shape = (3, config.heads, config.head_width)
        inner = config.heads * config.head_width
        self.qkv = Dense(config.width, [inner] * 3, norm_eps=config.norm_eps)
        self.out = Dense(inner, config.width)

    def forward(
        self,
        x: Tensor,
        segments: Segments,
        rotary: Tensor | None = None,
        keep: Tensor | None = None,
    ) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, self.shape)
        mixed = segment_attention(qkv, segments, rotary=rotary).flatten(1)
        if keep is not None:
            x, mixed = x[keep], mixed[keep]
        return self.out(mixed, residual=x)


class GroupAttention(nn.Module):
    """Attention across rows. A row alone attends only to itself, which is W_o W_v x."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = Attention(config)

    def forward(self, x: Tensor, groups: Segments | None) -> Tensor:
        return self.alone(x) if groups is None else self.attention(x, groups)

    def alone(self, x: Tensor) -> Tensor:
        qkv = self.attention.qkv
        return self.attention.out(qkv.parts[2](qkv.norm(x)), residual=x)

    def packed(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        return FoldedGroupAttention(self.attention, device, dtype)


class FoldedGroupAttention(GroupAttention):
    """The same, with W_o W_v multiplied out once."""

    def __init__(self, attention: Attention, device: torch.device, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.attention = pack(attention, device, dtype)
        product = attention.out.matrices()[0] @ attention.qkv.matrices()[2]
        weight = attention.qkv.fold([product], device, dtype)
        self.folded = PackedLinear(weight, dtype=dtype, norm_eps=attention.qkv.norm_eps)

    def alone(self, x: Tensor) -> Tensor:
        return self.folded(x, residual=x)


class ResidualBlock(nn.Module):
    """The input and output blocks. Rounding here would reach the forecast undamped."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.up = Dense(inputs, hidden, bias=True, activation="relu", exact=True)
        self.down = Dense(hidden, outputs, bias=True, exact=True)
        self.skip = Dense(inputs, outputs, bias=True, exact=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x), residual=self.skip(x))
