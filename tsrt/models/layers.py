"""Layers that every model shares: plain for training and export, packed for inference."""

import copy
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from tsrt.ops.activation import Activation, activate
from tsrt.ops.backends import Backend
from tsrt.ops.linear import PackedLinear, float_type


class Dense(nn.Module):
    """activation(linear(norm(x))) + residual.

    Several `outputs` are separate matrices whose results are joined, as q, k and v are, or a gate
    and its value. `exact` keeps the layer in float32 when the model is packed narrower; "cpu"
    does so only there. The norm is an RMS norm, or with `layer_norm` a layer norm with a bias.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int | Sequence[int],
        *,
        bias: bool = False,
        norm_eps: float | None = None,
        layer_norm: bool = False,
        activation: Activation = "none",
        exact: bool | Literal["cpu"] = False,
    ) -> None:
        super().__init__()
        self.norm_eps, self.activation, self.exact = norm_eps, activation, exact
        norm = nn.LayerNorm if layer_norm else nn.RMSNorm
        self.norm = nn.Identity() if norm_eps is None else norm(inputs, norm_eps)
        widths = [outputs] if isinstance(outputs, int) else outputs
        self.parts = nn.ModuleList(nn.Linear(inputs, width, bias=bias) for width in widths)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = self.norm(x)
        results = [part(x) for part in self.parts]
        y = activate(results[0] if len(results) == 1 else torch.cat(results, -1), self.activation)
        return y if residual is None else residual + y

    def matrices(self) -> list[Tensor]:
        """Each part's weight. They apply after the norm's gain, which `fold` multiplies in."""
        return [part.get_parameter("weight") for part in self.parts]

    def fold(self, matrices: list[Tensor], device: torch.device, dtype: torch.dtype) -> Tensor:
        """`matrices` as one, times the norm's gain, rounded once for a product in `dtype`."""
        heights = [len(matrix) for matrix in matrices]
        folded = torch.empty(
            sum(heights), matrices[0].shape[1], device=device, dtype=float_type(dtype)
        )
        for matrix, rows in zip(matrices, folded.split(heights), strict=True):
            if isinstance(self.norm, nn.RMSNorm | nn.LayerNorm):
                matrix = matrix * self.norm.weight
            rows.copy_(matrix)
        return folded

    def packed(
        self, device: torch.device, dtype: torch.dtype, backend: Backend = "auto"
    ) -> PackedLinear:
        dtype = torch.float32 if self.exact in (True, device.type) else dtype
        biases = [part.bias for part in self.parts if isinstance(part.bias, Tensor)]
        bias = torch.cat(biases) if biases else None
        if isinstance(self.norm, nn.LayerNorm):
            shift = torch.cat([matrix @ self.norm.bias for matrix in self.matrices()])
            bias = shift if bias is None else bias + shift
        return PackedLinear(
            self.fold(self.matrices(), device, dtype),
            None if bias is None else bias.to(device),
            dtype=dtype,
            norm_eps=self.norm_eps,
            centre=isinstance(self.norm, nn.LayerNorm),
            activation=self.activation,
            backend=backend,
        )


@torch.no_grad()
def pack[ModelT: nn.Module](model: ModelT, device: torch.device, dtype: torch.dtype) -> ModelT:
    """A copy of `model` for inference on `device`, with its products in `dtype`.

    Each module that has `packed(device, dtype)` is swapped for what that returns. The copy runs the
    same `forward`, and does not follow later changes to `model`.
    """
    swapped: dict[int, object] = {}

    def swap(module: nn.Module) -> None:
        for child in module.children():
            if callable(packed := getattr(child, "packed", None)):
                swapped[id(child)] = packed(device, dtype)
            else:
                swap(child)

    swap(model)
    return copy.deepcopy(model, swapped).to(device).requires_grad_(False).eval()
