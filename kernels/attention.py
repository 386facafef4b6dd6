"""Attention within segments, with the rotary step fused. See tsrt/ops/attention.py.

A program takes a fixed run of slots, whichever segments they are in, and masks the pairs that
straddle two. So the grid depends on the token count alone: one CUDA graph serves every mix of
lengths, and many short segments share one tile.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

LOG2_E = tl.constexpr(1.4426950408889634)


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


@triton.jit
def _attend(
    inputs: tl.tuple,
    queries: tl.tuple,
    begin: tl.tensor,
    end: tl.tensor,
    reach: int,
    scale: float,
    PART: tl.constexpr,
    KEYS: tl.constexpr,
    CAREFUL: tl.constexpr,
) -> tl.tensor:
    """The queries' results, from a running softmax over the slots `begin` to `end`."""
    qkv, order, owners, rotary, bias, positions = inputs
    q_low, q_high, tokens, owner = queries
    dtype: tl.constexpr = qkv.dtype.element_ty
    QUERIES: tl.constexpr = q_low.shape[0]
    HALF: tl.constexpr = q_low.shape[1]
    peak = tl.full([QUERIES], -1e30, tl.float32)  # finite: a query may meet no key in a tile
    total = tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, 2 * HALF], tl.float32)
    for start in range(begin, end, KEYS):
        key_slots = start + tl.arange(0, KEYS)
        present = key_slots < end
        keys = tl.load(order + key_slots, mask=present, other=0)
        key_owner = tl.load(owners + key_slots, mask=present, other=-2).to(tl.int32)
        k_low, k_high = _load_rotated(qkv + PART, 3 * PART, rotary, keys, present, HALF)
        scores = tl.dot(q_low, tl.trans(k_low.to(dtype)), input_precision="ieee")
        scores = tl.dot(q_high, tl.trans(k_high.to(dtype)), scores, input_precision="ieee") * scale
        if bias is not None:
            here = tl.load(positions + tokens).to(tl.int32)
            distance = tl.load(positions + keys).to(tl.int32)[None, :] - here[:, None]
            scores += tl.load(bias + tl.minimum(tl.maximum(distance, -reach), reach))
        meets = owner[:, None] == key_owner[None, :]
        scores = tl.where(meets, scores * LOG2_E, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1))
        decay, weights = tl.exp2(peak - new_peak), tl.exp2(scores - new_peak[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        at = qkv + 2 * PART + keys[:, None] * (3 * PART) + tl.arange(0, 2 * HALF)[None, :]
        values = tl.load(at, mask=present[:, None], other=0.0)
        if CAREFUL:  # a value that is not finite leaves the product, and spoils its own queries
            finite = tl.abs(values.to(tl.float32)) < float("inf")
            spoiled = tl.where(tl.min(finite.to(tl.int32), 1) == 1, 0.0, float("nan"))
            total += tl.sum(tl.where(meets, spoiled[None, :], 0.0), 1)
            values = tl.where(finite, values, 0.0).to(dtype)
        mixed = tl.dot(weights.to(dtype), values, mixed * decay[:, None], input_precision="ieee")
    return mixed / tl.where(owner < 0, 1.0, total)[:, None]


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
) -> None:
    head, first = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * QUERIES
    slots = first + tl.arange(0, QUERIES)
    live = slots < count
    tokens = tl.load(order + slots, mask=live, other=0)
    owner = tl.load(owners + slots, mask=live, other=-1).to(tl.int32)
    begin = tl.load(offsets + tl.load(owners + first)).to(tl.int32)
    end = tl.load(offsets + tl.max(owner) + 1).to(tl.int32)

    PART: tl.constexpr = HEADS * WIDTH
    qkv += head * WIDTH
    if bias is not None:
        bias += head * (2 * reach + 1) + reach
    low, high = _load_rotated(qkv, 3 * PART, rotary, tokens, live, WIDTH // 2)
    queries = low.to(qkv.dtype.element_ty), high.to(qkv.dtype.element_ty), tokens, owner
    inputs = qkv, order, owners, rotary, bias, positions
    mixed = _attend(inputs, queries, begin, end, reach, scale, PART, KEYS, False)
    # Segments share a product, where a neighbour's 0 * NaN spreads. That is rare, and slow to stop.
    if tl.max((mixed != mixed).to(tl.int32)) == 1:
        mixed = _attend(inputs, queries, begin, end, reach, scale, PART, 16, True)
    at = out + tokens[:, None] * PART + head * WIDTH + tl.arange(0, WIDTH)[None, :]
    tl.store(at, mixed, mask=live[:, None])


def _tile(dtype: torch.dtype, width: int) -> tuple[int, int]:
    """Queries and keys. On an H200, 64 x 64 beat 14 other settings; elsewhere it spills."""
    if dtype == torch.float32:
        return 16, 16
    interpreted = triton.knobs.runtime.interpret
    is_hopper = interpreted or triton.runtime.driver.active.get_current_target().arch == 90
    keys = {32: 32, 64: 64, 128: 32} if is_hopper else {32: 32, 64: 32, 128: 16}
    return 64, keys[width]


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
    with torch.cuda.device_of(qkv):
        queries, keys = _tile(qkv.dtype, width)
        segment_attention_kernel[(triton.cdiv(count, queries) * heads,)](
            *(qkv, order, offsets, owners, rotary, bias, positions, out),
            *(count, 0 if bias is None else bias.shape[1] // 2, scale),
            HEADS=heads,
            WIDTH=width,
            QUERIES=queries,
            KEYS=keys,
            num_warps=4 if width <= 64 else 8,
            num_stages=1,
            maxnreg=255,  # left to itself, ptxas spills a little to fit another program
        )
    return out
