"""A language model's attention over a shared cache. See tsrt/llm/attention.py.

Which slots a row sees is data, so one CUDA graph serves every step and every prompt length.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def store_kernel(
    qkv: tl.tensor,
    rotary: tl.tensor,
    gains: tl.tensor,
    spans: tl.tensor,
    cache: tl.tensor,
    queries: tl.tensor,
    slots: int,
    eps: float,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    SPANS: tl.constexpr,
    NORMED: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    HALF_BLOCK: tl.constexpr,
) -> None:
    """Some heads of one row: queries and keys are normalised and rotated, and each is put away."""
    row = tl.program_id(0).to(tl.int64)
    head = (tl.program_id(1) * HEAD_BLOCK + tl.arange(0, HEAD_BLOCK))[:, None]
    column = tl.arange(0, HALF_BLOCK)[None, :]
    in_head = column < WIDTH // 2
    inside = (head < HEADS + 2 * KV_HEADS) & in_head
    is_query, is_value = head < HEADS, head >= HEADS + KV_HEADS

    source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * WIDTH + column
    low = tl.load(source, mask=inside, other=0.0).to(tl.float32)
    high = tl.load(source + WIDTH // 2, mask=inside, other=0.0).to(tl.float32)
    first, second = low, high
    if NORMED:
        scale = tl.rsqrt(tl.sum(low * low + high * high, axis=1) / WIDTH + eps)[:, None]
        gain = gains + tl.where(is_query, 0, WIDTH) + column
        first = low * scale * tl.load(gain, mask=inside, other=0.0)
        second = high * scale * tl.load(gain + WIDTH // 2, mask=inside, other=0.0)
    cos = tl.load(rotary + row * WIDTH + column, mask=in_head, other=0.0)
    sin = tl.load(rotary + row * WIDTH + WIDTH // 2 + column, mask=in_head, other=0.0)
    low = tl.where(is_value, low, first * cos - second * sin).to(cache.dtype.element_ty)
    high = tl.where(is_value, high, second * cos + first * sin).to(cache.dtype.element_ty)

    query = queries + (row * HEADS + head) * WIDTH + column
    tl.store(query, low, mask=inside & is_query)
    tl.store(query + WIDTH // 2, high, mask=inside & is_query)
    own = spans + (row + 1) * SPANS * 2 - 2
    slot = tl.load(own) + tl.load(own + 1) - 1
    entry = cache + ((head - HEADS).to(tl.int64) * slots + slot) * WIDTH + column
    tl.store(entry, low, mask=inside & (head >= HEADS))
    tl.store(entry + WIDTH // 2, high, mask=inside & (head >= HEADS))


@triton.jit
def attend_kernel(
    queries: tl.tensor,
    spans: tl.tensor,
    cache: tl.tensor,
    out: tl.tensor,
    slots: int,
    scale: float,
    GROUP: tl.constexpr,
    KV_HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    SPANS: tl.constexpr,
    GROUP_BLOCK: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
) -> None:
    """One row's queries of one key-value head, with a running softmax over its spans."""
    row, kv_head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    member, column = tl.arange(0, GROUP_BLOCK)[:, None], tl.arange(0, WIDTH_BLOCK)[None, :]
    at = ((row * KV_HEADS + kv_head) * GROUP + member) * WIDTH + column
    inside = (member < GROUP) & (column < WIDTH)
    q = tl.load(queries + at, mask=inside, other=0.0)
    keys = cache + kv_head * slots * WIDTH
    values = cache + (KV_HEADS + kv_head) * slots * WIDTH

    peak = tl.full([GROUP_BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([GROUP_BLOCK], tl.float32)
    mixed = tl.zeros([GROUP_BLOCK, WIDTH_BLOCK], tl.float32)
    for span in range(SPANS):
        first = tl.load(spans + (row * SPANS + span) * 2)
        count = tl.load(spans + (row * SPANS + span) * 2 + 1).to(tl.int32)
        for start in range(0, count, KEY_BLOCK):
            key = start + tl.arange(0, KEY_BLOCK)
            entry = (first + key)[:, None] * WIDTH + column
            present = (key < count)[:, None] & (column < WIDTH)
            k = tl.load(keys + entry, mask=present, other=0.0)
            v = tl.load(values + entry, mask=present, other=0.0)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
            scores = tl.where((key < count)[None, :], scores, float("-inf"))
            higher = tl.maximum(peak, tl.max(scores, axis=1))
            weights, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
            total = total * fade + tl.sum(weights, axis=1)
            mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None], input_precision="ieee")
            peak = higher
    tl.store(out + at, (mixed / total[:, None]).to(out.dtype.element_ty), mask=inside)


def store_constants(heads: int, kv_heads: int, width: int, normed: bool) -> dict[str, int]:
    blocks = {"HEAD_BLOCK": 8, "HALF_BLOCK": triton.next_power_of_2(width // 2)}
    return {"HEADS": heads, "KV_HEADS": kv_heads, "WIDTH": width, "NORMED": normed, **blocks}


def attend_constants(heads: int, kv_heads: int, width: int, itemsize: int) -> dict[str, int]:
    padded = max(16, triton.next_power_of_2(width))
    return {
        "GROUP": heads // kv_heads,
        "KV_HEADS": kv_heads,
        "WIDTH": width,
        "GROUP_BLOCK": max(16, triton.next_power_of_2(heads // kv_heads)),
        "WIDTH_BLOCK": padded,
        "KEY_BLOCK": min(64, 16_384 // (padded * itemsize)),  # keys and values fit in 99 KB
    }


def store(
    qkv: Tensor, rotary: Tensor, gains: Tensor | None, eps: float, spans: Tensor, cache: Tensor
) -> Tensor:
    _, kv_heads, slots, width = cache.shape
    every = qkv.shape[1] // width
    queries = cache.new_empty(len(qkv), every - 2 * kv_heads, width)
    constants = store_constants(queries.shape[1], kv_heads, width, gains is not None)
    with torch.cuda.device_of(qkv):
        store_kernel[(len(qkv), triton.cdiv(every, constants["HEAD_BLOCK"]))](
            *(qkv, rotary, rotary if gains is None else gains, spans, cache, queries, slots, eps),
            SPANS=spans.shape[1],
            **constants,
        )
    return queries


def attend(queries: Tensor, spans: Tensor, cache: Tensor) -> Tensor:
    _, kv_heads, slots, width = cache.shape
    out = queries.new_empty(queries.shape)
    constants = attend_constants(queries.shape[1], kv_heads, width, cache.itemsize)
    with torch.cuda.device_of(queries):
        attend_kernel[(len(queries), kv_heads)](
            queries, spans, cache, out, slots, width**-0.5, SPANS=spans.shape[1], **constants
        )
    return out
