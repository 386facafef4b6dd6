"""Products in int8 or int16, with a scale for each row of x and of the weights.

Nothing is calibrated, and no row affects another.

In int8, a few large values would set a row's scale and leave the rest little resolution. So both
sides first take a Hadamard transform, in blocks of up to 256, which spreads such values over their
block and cancels in the product.

In int16 the limit is the 32-bit sum. Rows are scaled to lengths whose product is under 2^31, so by
the Cauchy-Schwarz inequality no sum can overflow.
"""

import math
from functools import cache

import torch
from torch import Tensor

LEAST_BLOCK, MOST_BLOCK = 16, 256
MAX_INPUTS = 65_536  # past this a sum could overflow 32 bits
X_LENGTH, WEIGHT_LENGTH = 32_767, 65_000  # rounding adds up to 128 to each


def can_quantize(inputs: int) -> bool:
    return inputs % LEAST_BLOCK == 0 and inputs <= MAX_INPUTS


def quantize_weight(weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """[rows, n] as whole steps, and each row's step size as [rows, 1]."""
    if dtype == torch.int16:
        return _to_int16(weight, WEIGHT_LENGTH)
    steps, step = _to_int8(weight)
    return steps, step / math.gcd(weight.shape[-1], MOST_BLOCK)  # the two transforms' gain


def linear(x: Tensor, weight: Tensor, weight_step: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    if weight.dtype == torch.int16:
        steps, step = _to_int16(rows, X_LENGTH)
        sums = steps.float() @ weight.float().T
    else:
        steps, step = _to_int8(rows)
        sums = torch._int_mm(steps, weight.T)
    y = (sums * step * weight_step.T).view(*x.shape[:-1], len(weight))
    return y if bias is None else y + bias


def _to_int16(rows: Tensor, length: int) -> tuple[Tensor, Tensor]:
    rows = rows.float()
    step = rows.norm(dim=-1, keepdim=True).clamp_(min=1e-18) / length
    step = step.maximum(rows.abs().amax(-1, keepdim=True) / 32_767)
    return (rows / step).round_().to(torch.int16), step


def _to_int8(rows: Tensor) -> tuple[Tensor, Tensor]:
    block = math.gcd(rows.shape[-1], MOST_BLOCK)
    rotated = (rows.float().reshape(-1, block) @ _hadamard(block)).view(rows.shape)
    step = rotated.abs().amax(-1, keepdim=True).clamp_(min=1e-30) / 127
    return rotated.div_(step).round_().to(torch.int8), step


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(size // 2))
