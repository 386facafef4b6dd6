"""Frozen linear layers on our CPU kernel. No update changes them, so they are packed only once."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tsrt.ops.linear import PackedLinear

LEAST_WEIGHTS = 1 << 16  # in a layer; a smaller product gains less than the call costs
MOST_WEIGHTS = 1 << 30  # in a model, since each is kept twice more


def pack_frozen(model: nn.Module, dtype: torch.dtype) -> None:
    """Have the large layers that do not train multiply in `dtype`, forward and backward."""
    layers = [
        layer
        for layer in model.modules()
        if type(layer) is nn.Linear
        and layer.weight.numel() >= LEAST_WEIGHTS
        and not any(parameter.requires_grad for parameter in layer.parameters())
    ]
    if sum(layer.weight.numel() for layer in layers) <= MOST_WEIGHTS:
        for layer in layers:
            layer.forward = _Frozen(layer.weight, layer.bias, dtype)  # type: ignore[assignment]


class _Frozen:
    """Packs each direction at its first use, since some layers are never differentiated."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.weight, self.bias, self.dtype = weight, bias, dtype

    @cached_property
    def forward(self) -> PackedLinear:
        return PackedLinear(self.weight, self.bias, dtype=self.dtype)

    @cached_property
    def backward(self) -> PackedLinear:
        return PackedLinear(self.weight.T.contiguous(), dtype=self.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: _Frozen) -> Tensor:
        ctx.layer = layer
        return layer.forward(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.backward(gradient), None
