"""A linear layer for inference, with its weights packed once and its neighbours fused in.

    y = activation(norm(x) W' + bias) + residual

The product runs in the weights' type. Norms and the residual stay in float32. The norm is
`rms_norm`, which `centre` makes a layer norm; its gain and bias are folded into W and the bias.
"""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsrt import _layers
from tsrt.errors import InputError
from tsrt.ops import onednn, quantizing
from tsrt.ops.activation import Activation, finish
from tsrt.ops.backends import Backend, address, choose, register, self_check
from tsrt.ops.norm import rms_norm

_ACTIVATIONS = get_args(Activation)
_TYPES = (torch.float32, torch.bfloat16, torch.int8, torch.int16)
_NARROW = (torch.bfloat16, torch.int8)  # products that lose little by a bfloat16 x
_HAS_BFLOAT16 = _layers.linear_supported(_TYPES.index(torch.bfloat16))
_HUGE_PAGE = 2 << 20


class PackedLinear(nn.Module):
    """The layer above, on the device of `weight`, with its product in `dtype`.

    That is float32, bfloat16, int16 or int8, and by default the type of `weight`. A layer whose
    inputs are no multiple of 16 is not quantised. The result is float32 with a residual, or with a
    float32 or int16 product. Otherwise it may be bfloat16.

    "auto" takes our kernel for AVX-512 and AVX2, and elsewhere on the CPU oneDNN's packed product,
    which also has the AMX units for bfloat16. "torch" is the definition, and the GPU's path.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        dtype: torch.dtype | None = None,
        norm_eps: float | None = None,
        centre: bool = False,
        activation: Activation = "none",
        backend: Backend | Literal["onednn"] = "auto",
    ) -> None:
        super().__init__()
        weight, bias = weight.detach(), None if bias is None else bias.detach()
        gated = activation.startswith("gated")
        self.outputs, self.inputs = weight.shape[0] // (1 + gated), weight.shape[1]
        self.norm_eps, self.activation, self.dtype = norm_eps, activation, dtype or weight.dtype
        self.centre = centre and norm_eps is not None
        if not self.dtype.is_floating_point and not quantizing.can_quantize(self.inputs):
            self.dtype = torch.float32
        self.backend = _choose(backend, weight, self.dtype)
        self.step: Tensor | None = None
        if not self.dtype.is_floating_point:
            weight, self.step = quantizing.quantize_weight(weight, self.dtype)
        weight = weight.to(self.dtype)
        if self.backend == "cpp":
            self.weight = _pack_panels(weight, self.step, gated)
            self.bias = None if bias is None else _in_panels(bias.float()[:, None], gated).flatten()
        else:
            self.weight = onednn.pack(weight) if self.backend == "onednn" else weight
            self.bias = None if bias is None else bias.to(float_type(self.dtype))
        # cuBLAS can activate as it writes. Its GELU is the tanh form, within bfloat16's rounding.
        fusable = ("relu", "gelu") if self.dtype == torch.bfloat16 else ("relu",)
        self._has_epilogue = weight.is_cuda and self.step is None and activation in fusable
        if self._has_epilogue:
            self._addend = weight.new_zeros(self.outputs) if self.bias is None else self.bias

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.backend == "cpp":
            sizes = (self.inputs, self.outputs, self.dtype)
            fused = (self.norm_eps, self.centre, _ACTIVATIONS.index(self.activation))
            return _cpp_op(x, self.weight, self.bias, residual, *sizes, *fused)
        if self.norm_eps is not None:
            x = rms_norm(x, self.norm_eps, float_type(self.dtype), centre=self.centre)
        if self.step is not None:
            y = quantizing.linear(x, self.weight, self.step, self.bias)
        elif self._has_epilogue:
            rows, is_gelu = x.to(self.dtype).reshape(-1, self.inputs), self.activation == "gelu"
            y = torch._addmm_activation(self._addend, rows, self.weight.T, use_gelu=is_gelu)
            return finish(y.view(*x.shape[:-1], self.outputs), "none", residual)
        else:
            product = onednn.linear if self.backend == "onednn" else F.linear
            y = product(x.to(self.dtype), self.weight, self.bias)
        return finish(y, self.activation, residual)


def float_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which values wait for a product in `dtype`."""
    return dtype if dtype.is_floating_point else torch.float32


def has_kernel(dtype: torch.dtype) -> bool:
    """Whether this CPU has the instructions for our kernel's products in `dtype`."""
    return _layers.linear_supported(_TYPES.index(dtype))


def _choose(backend: Backend | Literal["onednn"], weight: Tensor, dtype: torch.dtype) -> str:
    if dtype not in _TYPES or not weight.is_floating_point():
        raise InputError(f"Float weights pack as float32, bfloat16, int16 or int8; not {dtype}.")
    bfloat16 = dtype == torch.bfloat16
    has_onednn = weight.is_cpu and dtype.is_floating_point and onednn.supports(dtype)
    if backend == "onednn":
        if not has_onednn:
            raise InputError(f"oneDNN cannot multiply {dtype} on {weight.device} here.")
        return backend
    obstacle = None if has_kernel(dtype) else "this CPU lacks its instructions"
    if bfloat16 and weight.shape[1] % 2:
        obstacle = "bfloat16 needs an even number of inputs"
    if backend == "auto" and has_onednn and (obstacle or (bfloat16 and _layers.has_amx())):
        return "onednn"
    return choose("linear", backend, weight.device, {"cpp": obstacle})


def _in_panels(rows: Tensor, gated: bool) -> Tensor:
    """[outputs, n] -> [panels, PANEL, n], filled out with zeros."""
    halves = rows.unflatten(0, (1 + gated, -1))
    width = _layers.PANEL // len(halves)
    if spare := -halves.shape[1] % width:
        halves = F.pad(halves, (0, 0, 0, spare))
    return halves.unflatten(1, (-1, width)).transpose(0, 1).flatten(1, 2)


def _pack_panels(weight: Tensor, step: Tensor | None, gated: bool) -> Tensor:
    words = weight.contiguous().view(torch.int32)
    if weight.dtype == torch.int8:
        words = torch.cat([words, -128 * weight.sum(1, keepdim=True, dtype=torch.int32)], 1)
    if step is not None:
        words = torch.cat([words, step.view(torch.int32)], 1)
    words = _in_panels(words, gated).transpose(1, 2)
    # Every pass streams all the weights, and on 4 KB pages that outruns the TLB.
    memory = torch.empty(words.nbytes + _HUGE_PAGE, dtype=torch.uint8, device="cpu")
    memory = memory[-memory.data_ptr() % _HUGE_PAGE :][: words.nbytes]
    _layers.prefer_huge_pages(memory.data_ptr(), memory.nbytes)
    return memory.view(torch.int32).view(words.shape).copy_(words)


def _allocate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    inputs: int,
    outputs: int,
    dtype: torch.dtype,
    norm_eps: float | None,
    centre: bool,
    activation: int,
) -> Tensor:
    # An activation's result goes straight into the next product, so it can be written narrow.
    narrow = dtype in _NARROW and _HAS_BFLOAT16 and activation > 0 and residual is None
    return x.new_empty((*x.shape[:-1], outputs), dtype=torch.bfloat16 if narrow else torch.float32)


def _run_cpp(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    inputs: int,
    outputs: int,
    dtype: torch.dtype,
    norm_eps: float | None,
    centre: bool,
    activation: int,
) -> Tensor:
    out = _allocate(x, weight, bias, residual, inputs, outputs, dtype, norm_eps, centre, activation)
    if x.shape[-1] != inputs or not x.is_cpu:
        raise InputError(
            f"x must be [..., {inputs}] on the CPU, not {list(x.shape)} on {x.device}."
        )
    if residual is not None:
        if residual.shape != out.shape or not residual.is_cpu:
            raise InputError(f"residual must be {list(out.shape)} on the CPU.")
        residual = residual.float().contiguous()
    x_bfloat16 = x.dtype == torch.bfloat16 and dtype in _NARROW and norm_eps is None
    x = (x if x_bfloat16 else x.float()).contiguous()
    _layers.linear(
        *map(address, (x, weight, bias, residual, out)),
        *(x.numel() // inputs, inputs, outputs, x_bfloat16, _TYPES.index(dtype)),
        out.dtype == torch.bfloat16,
        *(-1.0 if norm_eps is None else norm_eps, centre, activation, torch.get_num_threads()),
    )
    return out


_cpp_op = register("packed_linear", _run_cpp, _allocate)


@self_check("linear", "cpp")
def _check(device: torch.device, backend: Backend) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    x, weight, residual = torch.randn(3, 100, 100, generator=generator).to(device)
    layer = PackedLinear(weight, weight[0], norm_eps=1e-6, activation="relu", backend=backend)
    return layer(x, residual)
