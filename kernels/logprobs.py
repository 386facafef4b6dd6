"""The two steps of token_logprobs that touch a slice of logits, each in one pass over it.

They stand in for `_summarise` and `_differentiate` in tsrt/ops/logprobs.py. A program takes one
block of one token's logits, and the caller merges the blocks' summaries.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 2048
CLOSED = tl.constexpr(-1e20)  # as in the definition


def summarise(
    logits: Tensor, mask: Tensor | None, columns: Tensor, start: int, coldness: float
) -> Tensor:
    summaries = logits.new_empty(4, len(logits), triton.cdiv(logits.shape[1], BLOCK))
    _launch(_summarise, logits, mask, columns, start, coldness, summaries)
    return summaries


def differentiate(
    logits: Tensor,
    mask: Tensor | None,
    columns: Tensor,
    start: int,
    coldness: float,
    terms: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    gradient = logits.new_empty(logits.shape, dtype=dtype)
    _launch(_differentiate, logits, mask, columns, start, coldness, terms, gradient)
    return gradient


def _launch(kernel: triton.JITFunction, logits: Tensor, mask: Tensor | None, *rest: object) -> None:
    tokens, size = logits.shape
    strides = (0, 0) if mask is None else mask.stride()
    with torch.cuda.device_of(logits):
        kernel[(tokens * triton.cdiv(size, BLOCK),)](
            logits, tokens, size, mask, strides, *rest, BLOCK=BLOCK, num_warps=4
        )


@triton.jit
def _read(
    logits: tl.tensor,
    size: tl.tensor,
    mask: tl.tensor,
    mask_strides: tl.tuple,
    coldness: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """This program's token, its columns, and their tempered logits."""
    blocks = tl.cdiv(size, BLOCK)
    token = (tl.program_id(0) // blocks).to(tl.int64)
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    is_open = column < size
    values = tl.load(logits + token * size + column, is_open, 0.0)
    if mask is not None:
        at = mask + token * mask_strides[0] + column.to(tl.int64) * mask_strides[1]
        is_open &= tl.load(at, is_open, 0) != 0
    return token, column, tl.where(is_open, values * coldness, CLOSED)


@triton.jit(do_not_specialize=["tokens", "start"])
def _summarise(
    logits: tl.tensor,
    tokens: tl.tensor,
    size: tl.tensor,
    mask: tl.tensor,
    mask_strides: tl.tuple,
    columns: tl.tensor,
    start: tl.tensor,
    coldness: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    token, column, values = _read(logits, size, mask, mask_strides, coldness, BLOCK)
    chosen = column == tl.load(columns + token) - start
    peak = tl.max(values)
    weights = tl.exp(values - peak)
    out += tl.program_id(0)
    plane = tl.num_programs(0).to(tl.int64)
    tl.store(out, peak)
    tl.store(out + plane, tl.sum(weights))
    tl.store(out + 2 * plane, tl.sum(weights * (values - peak)))
    tl.store(out + 3 * plane, tl.max(tl.where(chosen, values, CLOSED)))


@triton.jit(do_not_specialize=["tokens", "start"])
def _differentiate(
    logits: tl.tensor,
    tokens: tl.tensor,
    size: tl.tensor,
    mask: tl.tensor,
    mask_strides: tl.tuple,
    columns: tl.tensor,
    start: tl.tensor,
    coldness: tl.tensor,
    terms: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    token, column, values = _read(logits, size, mask, mask_strides, coldness, BLOCK)
    chosen = column == tl.load(columns + token) - start
    terms += token
    plane = tokens.to(tl.int64)
    log_p = values - tl.load(terms)
    slope, level = tl.load(terms + plane), tl.load(terms + 2 * plane)
    gradient = tl.exp(log_p) * (slope * log_p + level)
    gradient += tl.where(chosen, tl.load(terms + 3 * plane), 0.0)
    tl.store(out + token * size + column, gradient, column < size)
