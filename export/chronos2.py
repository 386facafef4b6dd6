"""Chronos-2's graphs: its own module, on a regular grid of tokens with masks for the gaps.

One graph takes rows that stand alone, where group attention is a single matrix. The other takes
[groups, variates, time]. Neither has a shape or a branch that depends on the values.
"""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tsrt.export.graph import Folded, Graph, Plan, fold
from tsrt.models.chronos2.config import Config
from tsrt.models.chronos2.model import Attention, Block, Chronos2, GroupAttention
from tsrt.models.chronos2.tokens import Tokens, tokenize
from tsrt.models.exported.chronos2 import MULTIVARIATE, UNIVARIATE
from tsrt.models.exported.manifest import Port, Signature
from tsrt.models.layers import Dense
from tsrt.ops.attention import rotate
from tsrt.ops.scaling import Scaling

_SHUT = -1e30  # finite, so that a position where every row has a gap gives no NaN


def plan(model: Chronos2) -> Plan:
    config = model.config
    leading = {
        UNIVARIATE: {"batch": (32, 64)},
        MULTIVARIATE: {"groups": (4, 4), "variates": (4, 32)},
    }
    graphs = {
        name: Graph(
            _signature(config, axes),
            partial(Forecast, model, name == MULTIVARIATE),
            partial(_reference, model),
        )
        for name, axes in leading.items()
    }
    return Plan("chronos-2", graphs, {"config": asdict(config), "provenance": model.provenance})


class Forecast(nn.Module):
    def __init__(self, model: Chronos2, joint: bool) -> None:
        super().__init__()
        self.model, self.joint = on_grid(model, joint), joint

    def forward(
        self, history: Tensor, history_mask: Tensor, future: Tensor, future_mask: Tensor
    ) -> Tensor:
        variates = history.shape[1] if self.joint else None
        rows = (x.flatten(0, -2) for x in (history, history_mask, future, future_mask))
        tokens, scaling = grid_tokens(self.model.config, *rows, variates=variates)
        levels = len(self.model.config.quantiles)
        scaled = self.model(tokens).reshape(scaling.centre.shape[0], -1, levels)
        scaled = scaled.index_select(1, torch.arange(future.shape[-1]))
        return scaling.invert(scaled).float().reshape(*future.shape, levels)


class Encode(nn.Module):
    """Lone rows' final patch states, [rows, patches, width], and which hold a value."""

    def __init__(self, model: Chronos2) -> None:
        super().__init__()
        self.model = on_grid(model, joint=False)

    def forward(self, series: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        config, rows = self.model.config, series.shape[0]
        future = series.new_zeros(rows, config.patch)
        tokens, _ = grid_tokens(config, series, mask, future, future > 0, of_history=True)
        known = tokens.patches.index_select(0, tokens.outputs)[:, -config.patch :]
        states, valid = self.model.encode(tokens), known.amax(-1) > 0
        states = states.where(valid[:, None], 0)
        return states.reshape(rows, -1, config.width), valid.reshape(rows, -1)


def on_grid(model: Chronos2, joint: bool) -> Chronos2:
    """A folded copy that takes the tokens of `grid_tokens`."""
    swaps: dict[nn.Module, nn.Module] = {}
    for module in model.modules():
        if isinstance(module, GroupAttention):
            inner = module.attention
            swaps |= {inner: _GridAttention(inner)} if joint else {module: _Alone(inner)}
        elif isinstance(module, Block):
            swaps[module.time] = _GridAttention(module.time)
    return fold(model, swaps)


def grid_tokens(
    config: Config,
    history: Tensor,
    history_mask: Tensor,
    future: Tensor,
    future_mask: Tensor,
    *,
    variates: Any = None,
    of_history: bool = False,
) -> tuple[Tokens, Scaling]:
    """`tokenize` with empty patches masked, not dropped. Masks stand where it gives segments.

    The outputs are the future's patches, or with `of_history` the history's.
    """
    patch, (rows, length) = config.patch, history.shape
    scaling = _fit(history, history_mask, config.arcsinh)
    before, after = ((x.shape[1] + patch - 1) // patch for x in (history, future))
    count, after = _opaque(before + 1 + after), _opaque(after)
    positions = torch.arange(count) - before
    times = (positions - (positions > 0).long())[:, None] * patch + torch.arange(patch)
    steps = (times + length).clamp(0, length + future.shape[1] - 1)
    inside = (steps == times + length) & (positions != 0)[:, None]

    def cut(past: Tensor, coming: Tensor) -> Tensor:
        return torch.cat([past, coming], 1)[:, steps].where(inside, 0)

    known = cut(history_mask.float(), future_mask.float())
    values = scaling.apply(cut(history, future).flatten(1)).view_as(known).where(known > 0, 0)
    patches = torch.cat([(times.float() / config.time_scale).expand_as(known), values, known], -1)

    mask = torch.where((known.amax(-1) > 0) | (positions >= 0), 0.0, _SHUT)
    wanted = torch.arange(_opaque(before)) if of_history else torch.arange(after) + (before + 1)
    masks: list[Any] = [mask[:, None, None], None, None]
    if variates is not None:
        across = mask.unflatten(0, (rows // variates, variates)).mT[:, :, None, None]
        across = across.expand(-1, -1, config.heads, -1, -1)
        masks[1:] = across.flatten(1, 2), across.index_select(1, wanted).flatten(1, 2)
    outputs = torch.arange(rows)[:, None] * count + wanted
    flat = patches.flatten(0, 1), positions.expand(rows, -1).flatten(), outputs.flatten()
    return Tokens(*flat, *masks), scaling


def _opaque(size: Any) -> Any:
    """The same size as a new symbol. Tracing is several times slower if it has the formula."""
    size = torch.full((), size, dtype=torch.int64).item()
    torch._check(size >= 2)  # as the tracer assumes of every axis; the graph takes 1 too
    return size


def _fit(history: Tensor, mask: Tensor, arcsinh: bool) -> Scaling:
    """`Scaling.fit` from a mask. Measuring from a row's own peak keeps float32's digits."""
    count = mask.float().sum(-1, keepdim=True)
    lowest = torch.finfo(torch.float32).min
    peak = history.where(mask, lowest).amax(-1, keepdim=True).where(count > 0, 0)
    below = (history - peak).where(mask, 0)
    span = -below.amin(-1, keepdim=True)
    unit = below / span.where(span > 0, 1)
    mean = unit.sum(-1, keepdim=True) / count.clamp(min=1)
    variance = (unit - mean).where(mask, 0).square().sum(-1, keepdim=True) / count.clamp(min=1)
    return Scaling(peak + mean * span, (variance.sqrt() * span).where(count > 0, 1), arcsinh)


class _GridAttention(nn.Module):
    """`Attention` with no gathering. Its additive mask is [sets, 1 or heads, 1, members].

    Across a group's rows, each position's heads count as further heads.
    """

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.shape = attention.shape
        self.qkv, self.out = Folded(attention.qkv), Folded(attention.out)

    def forward(
        self, x: Tensor, mask: Tensor, rotary: Tensor | None = None, keep: Tensor | None = None
    ) -> Tensor:
        _, heads, width = self.shape
        q, k, v = (part.unflatten(-1, (heads, width)) for part in self.qkv(x).chunk(3, -1))
        if rotary is not None:
            q, k = rotate(q, rotary), rotate(k, rotary)
        grid = mask.shape[0], mask.shape[-1], -1, width
        q, k, v = (part.reshape(grid).transpose(1, 2) for part in (q, k, v))
        mixed = (q @ k.mT + mask).softmax(-1) @ v
        mixed = mixed.transpose(1, 2).reshape(-1, heads * width)
        if keep is not None:
            x, mixed = x.index_select(0, keep), mixed.index_select(0, keep)
        return self.out(mixed, residual=x)


class _Alone(nn.Module):
    """Group attention for rows that stand alone: W_o W_v, multiplied out."""

    @torch.no_grad()
    def __init__(self, attention: Attention) -> None:
        super().__init__()
        product = attention.out.matrices()[0] @ attention.qkv.matrices()[2]
        with torch.device("meta"):
            dense = Dense(len(product), len(product), norm_eps=attention.qkv.norm_eps)
        dense.norm, dense.parts[0].weight = attention.qkv.norm, nn.Parameter(product)
        self.folded = Folded(dense)

    def forward(self, x: Tensor, groups: None) -> Tensor:
        return self.folded(x, residual=x)


def _signature(config: Config, leading: dict[str, tuple[int, int]]) -> Signature:
    inputs = {
        name + suffix: Port(dtype, [*leading, axis])
        for name, axis in (("history", "length"), ("future", "horizon"))
        for suffix, dtype in (("", "float32"), ("_mask", "bool"))
    }
    axes = {
        "length": (min(512, config.context_length), config.context_length),
        "horizon": (min(24, config.horizon), config.horizon),
    }
    outputs = {"quantiles": Port("float32", [*leading, "horizon", len(config.quantiles)])}
    return Signature(inputs, outputs, leading | axes)


def _reference(
    model: Chronos2, history: Tensor, history_mask: Tensor, future: Tensor, future_mask: Tensor
) -> Tensor:
    past, known = (
        values.double().where(mask, torch.nan).flatten(0, -2)
        for values, mask in ((history, history_mask), (future, future_mask))
    )
    groups = np.arange(len(past)) // history.shape[1] if history.ndim == 3 else None
    tokens, scaling = tokenize(model.config, past, known, groups)
    scaled = model(tokens).reshape(len(past), -1, len(model.config.quantiles))
    return scaling.invert(scaled[:, : future.shape[-1]]).reshape(*future.shape, -1)
