"""Attention within segments, with the rotary step fused. See tsrt/ops/attention.py.

A program takes a fixed run of slots, whichever segments they are in, and masks the pairs that
straddle two. So the grid depends on the token count alone: one CUDA graph serves every mix of
lengths, and many short segments share one tile.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _load_halves(
    start: tl.tensor, rows: tl.tensor, mask: tl.tensor, HALF: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    at = start + rows[:, None] + tl.arange(0, HALF)[None, :]
    low = tl.load(at, mask=mask[:, None], other=0.0)
    high = tl.load(at + HALF, mask=mask[:, None], other=0.0)
    return low.to(tl.float32), high.to(tl.float32)


@triton.jit
def _load_rotated(
    start: tl.tensor,
    stride: int,
    rotary: tl.tensor,
    tokens: tl.tensor,
    mask: tl.tensor,
    HALF: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    low, high = _load_halves(start, tokens * stride, mask, HALF)
    if rotary is not None:
        cos, sin = _load_halves(rotary, tokens * (2 * HALF), mask, HALF)
        low, high = low * cos - high * sin, high * cos + low * sin
    return low, high


@triton.jit(do_not_specialize=["count", "reach"])
def segment_attention_kernel(
    qkv: tl.tensor,
    order: tl.tensor,
    offsets: tl.tensor,
    owners: tl.tensor,
    rotary: tl.tensor,
    bias: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    count: int,
    reach: int,
    scale: float,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    head = tl.program_id(1)
    first = tl.program_id(0) * QUERIES
    slots = first + tl.arange(0, QUERIES)
    live = slots < count
    tokens = tl.load(order + slots, mask=live, other=0)
    owner = tl.load(owners + slots, mask=live, other=-1).to(tl.int32)
    begin = tl.load(offsets + tl.load(owners + first)).to(tl.int32)
    end = tl.load(offsets + tl.max(owner) + 1).to(tl.int32)

    part = HEADS * WIDTH
    qkv += head * WIDTH
    columns = tl.arange(0, WIDTH)[None, :]
    q_low, q_high = _load_rotated(qkv, 3 * part, rotary, tokens, live, WIDTH // 2)
    peak = tl.full([QUERIES], -1e30, tl.float32)  # finite: a query may meet no key in a tile
    total = tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, WIDTH], tl.float32)
    for start in range(begin, end, KEYS):
        key_slots = start + tl.arange(0, KEYS)
        present = key_slots < end
        keys = tl.load(order + key_slots, mask=present, other=0)
        key_owner = tl.load(owners + key_slots, mask=present, other=-2).to(tl.int32)
        k_low, k_high = _load_rotated(qkv + part, 3 * part, rotary, keys, present, WIDTH // 2)
        scores = tl.dot(q_low, tl.trans(k_low), input_precision=PRECISION)
        scores = tl.dot(q_high, tl.trans(k_high), scores, input_precision=PRECISION) * scale
        if bias is not None:
            here = tl.load(positions + tokens).to(tl.int32)
            distance = tl.load(positions + keys).to(tl.int32)[None, :] - here[:, None]
            distance = tl.minimum(tl.maximum(distance, -reach), reach)
            scores += tl.load(bias + head * (2 * reach + 1) + reach + distance)
        scores = tl.where(owner[:, None] == key_owner[None, :], scores, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1))
        decay = tl.exp(peak - new_peak)
        weights = tl.exp(scores - new_peak[:, None])
        at = qkv + 2 * part + keys[:, None] * (3 * part) + columns
        values = tl.load(at, mask=present[:, None], other=0.0).to(tl.float32)
        # Segments share this product, where a neighbour's 0 * NaN would spread. So a value that is
        # not finite leaves it, and spoils the total of the queries that do attend to it.
        finite = tl.abs(values) < float("inf")
        spoiled = tl.where(tl.min(finite.to(tl.int32), 1) == 1, 0.0, float("nan"))
        spoiled = tl.where(owner[:, None] == key_owner[None, :], spoiled[None, :], 0.0)
        values = tl.where(finite, values, 0.0)
        mixed = tl.dot(weights, values, mixed * decay[:, None], input_precision=PRECISION)
        total = total * decay + tl.sum(weights + spoiled, 1)
        peak = new_peak

    mixed /= tl.where(live, total, 1.0)[:, None]
    at = out + tokens[:, None] * part + head * WIDTH + columns
    tl.store(at, mixed.to(out.dtype.element_ty), mask=live[:, None])


def launch(
    qkv: Tensor,
    order: Tensor,
    offsets: Tensor,
    owners: Tensor,
    scale: float,
    rotary: Tensor | None,
    bias: Tensor | None,
    positions: Tensor | None,
) -> Tensor:
    count, _, heads, width = qkv.shape
    out = qkv.new_empty(count, heads, width)
    exact = qkv.dtype == torch.float32  # TF32 has more bits than 16-bit inputs do
    queries, keys = (16, 16) if exact else (32, 32)
    with torch.cuda.device_of(qkv):
        segment_attention_kernel[(triton.cdiv(count, queries), heads)](
            *(qkv, order, offsets, owners, rotary, bias, positions, out),
            *(count, 0 if bias is None else bias.shape[1] // 2, scale),
            HEADS=heads,
            WIDTH=width,
            QUERIES=queries,
            KEYS=keys,
            PRECISION="ieee" if exact else "tf32",
            num_warps=4 if width <= 64 else 8,
            num_stages=2,
            maxnreg=255,  # left to itself, ptxas spills a little to fit another program
        )
    return out
