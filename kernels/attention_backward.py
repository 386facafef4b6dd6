"""The gradient of attention within segments. See tsrt/ops/attention.py.

A program takes a run of slots, as in the forward pass. The first launch finds each query's
totals: its softmax's log-denominator, and out . d_out. The second takes the slots as queries, and
the third as keys. Tokens meet both ways, so all walk the same tiles and need no atomics.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tsrt.kernels.attention import LOG2_E, is_hopper, load_halves, load_rotated


@triton.jit
def _scores(
    inputs: tl.tuple,
    own: tl.tuple,
    slots: tl.tensor,
    end: tl.tensor,
    reach: int,
    scale: float,
    PART: tl.constexpr,
    AS_KEYS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Base-2 scores [own, others], with the others' tokens and rotated halves."""
    qkv, order, owners, rotary, bias, positions = inputs
    low, high, tokens, owner = own
    present = slots < end
    others = tl.load(order + slots, mask=present, other=0)
    start = qkv if AS_KEYS else qkv + PART
    other_low, other_high = load_rotated(start, 3 * PART, rotary, others, present, low.shape[1])
    other_low, other_high = other_low.to(low.dtype), other_high.to(low.dtype)
    scores = tl.dot(low, tl.trans(other_low), input_precision="ieee")
    scores = tl.dot(high, tl.trans(other_high), scores, input_precision="ieee") * scale
    if bias is not None:
        here = tl.load(positions + tokens).to(tl.int32)
        distance = tl.load(positions + others).to(tl.int32)[None, :] - here[:, None]
        distance = -distance if AS_KEYS else distance
        scores += tl.load(bias + tl.minimum(tl.maximum(distance, -reach), reach))
    meets = owner[:, None] == tl.load(owners + slots, mask=present, other=-2).to(tl.int32)[None, :]
    return tl.where(meets, scores * LOG2_E, float("-inf")), others, other_low, other_high


@triton.jit(do_not_specialize=["count", "reach"])
def attention_gradient_kernel(
    qkv: tl.tensor,
    order: tl.tensor,
    offsets: tl.tensor,
    owners: tl.tensor,
    rotary: tl.tensor,
    bias: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    d_out: tl.tensor,
    totals: tl.tensor,
    d_qkv: tl.tensor,
    count: int,
    reach: int,
    scale: float,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    OWN: tl.constexpr,
    OTHERS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    AS_KEYS: tl.constexpr = STEP == "keys"
    head, first = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * OWN
    slots = first + tl.arange(0, OWN)
    live = slots < count
    tokens = tl.load(order + slots, mask=live, other=0)
    owner = tl.load(owners + slots, mask=live, other=-1).to(tl.int32)
    begin = tl.load(offsets + tl.load(owners + first)).to(tl.int32)
    end = tl.load(offsets + tl.max(owner) + 1).to(tl.int32)

    PART: tl.constexpr = HEADS * WIDTH
    HALF: tl.constexpr = WIDTH // 2
    dtype: tl.constexpr = qkv.dtype.element_ty
    qkv += head * WIDTH
    totals += head * 2
    if bias is not None:
        bias += head * (2 * reach + 1) + reach
    inputs = qkv, order, owners, rotary, bias, positions
    low, high = load_rotated(qkv + PART if AS_KEYS else qkv, 3 * PART, rotary, tokens, live, HALF)
    own = low.to(dtype), high.to(dtype), tokens, owner
    columns = tl.arange(0, WIDTH)[None, :]
    values, d_out = qkv + 2 * PART + columns, d_out + head * WIDTH + columns

    if STEP == "totals":
        peak, total = tl.full([OWN], -1e30, tl.float32), tl.zeros([OWN], tl.float32)
        for start in range(begin, end, OTHERS):
            run = start + tl.arange(0, OTHERS)
            scores = _scores(inputs, own, run, end, reach, scale, PART, AS_KEYS)[0]
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            total *= tl.exp2(peak - new_peak)
            peak, total = new_peak, total + tl.sum(tl.exp2(scores - new_peak[:, None]), 1)
        mixed = tl.load(out + head * WIDTH + columns + tokens[:, None] * PART).to(tl.float32)
        mean = tl.sum(mixed * tl.load(d_out + tokens[:, None] * PART).to(tl.float32), 1)
        tl.store(totals + tokens * (2 * HEADS), peak + tl.log2(tl.where(live, total, 1.0)), live)
        tl.store(totals + tokens * (2 * HEADS) + 1, mean, live)
        return

    mine = tl.load(
        values + tokens[:, None] * (3 * PART) if AS_KEYS else d_out + tokens[:, None] * PART
    )
    d_values = tl.zeros([OWN, WIDTH], tl.float32)
    d_low, d_high = tl.zeros([OWN, HALF], tl.float32), tl.zeros([OWN, HALF], tl.float32)
    for start in range(begin, end, OTHERS):
        run = start + tl.arange(0, OTHERS)
        found, others, other_low, other_high = _scores(
            inputs, own, run, end, reach, scale, PART, AS_KEYS
        )
        of_queries = totals + (others[None, :] if AS_KEYS else tokens[:, None]) * (2 * HEADS)
        weights, centre = tl.exp2(found - tl.load(of_queries)), tl.load(of_queries + 1)
        if AS_KEYS:
            theirs = tl.load(d_out + others[:, None] * PART)
            d_values = tl.dot(weights.to(dtype), theirs, d_values, input_precision="ieee")
        else:
            theirs = tl.load(values + others[:, None] * (3 * PART))
        if dtype == tl.float32:  # the other way round, it spills
            d_weights = tl.trans(tl.dot(theirs, tl.trans(mine), input_precision="ieee"))
        else:
            d_weights = tl.dot(mine, tl.trans(theirs))
        d_scores = (weights * (d_weights - centre) * scale).to(dtype)
        d_low = tl.dot(d_scores, other_low, d_low, input_precision="ieee")
        d_high = tl.dot(d_scores, other_high, d_high, input_precision="ieee")

    at = d_qkv + head * WIDTH + tokens[:, None] * (3 * PART)
    if AS_KEYS:
        tl.store(at + 2 * PART + columns, d_values, mask=live[:, None])
    if rotary is not None:
        cos, sin = load_halves(rotary, tokens * WIDTH, live, HALF)
        d_low, d_high = d_low * cos + d_high * sin, d_high * cos - d_low * sin
    at += (PART if AS_KEYS else 0) + tl.arange(0, HALF)[None, :]
    tl.store(at, d_low, mask=live[:, None])
    tl.store(at + HALF, d_high, mask=live[:, None])


def _tile(dtype: torch.dtype, width: int) -> tuple[int, int]:
    """The largest that does not spill."""
    if dtype == torch.float32:
        return 16, 16
    return (64, 32 if width <= 64 else 16) if is_hopper() else (32, 16)


def launch(
    qkv: Tensor,
    order: Tensor,
    offsets: Tensor,
    owners: Tensor,
    scale: float,
    rotary: Tensor | None,
    bias: Tensor | None,
    positions: Tensor | None,
    out: Tensor,
    d_out: Tensor,
) -> Tensor:
    count, _, heads, width = qkv.shape
    d_qkv, totals = torch.empty_like(qkv), qkv.new_empty(count, heads, 2, dtype=torch.float32)
    with torch.cuda.device_of(qkv):
        own, others = _tile(qkv.dtype, width)
        for step in "totals", "queries", "keys":
            attention_gradient_kernel[(triton.cdiv(count, own) * heads,)](
                *(qkv, order, offsets, owners, rotary, bias, positions, out, d_out, totals, d_qkv),
                *(count, 0 if bias is None else bias.shape[1] // 2, scale),
                HEADS=heads,
                WIDTH=width,
                OWN=own,
                OTHERS=others,
                STEP=step,
                num_warps=4 if width <= 64 else 8,
                num_stages=1,
                maxnreg=255,
            )
    return d_qkv
