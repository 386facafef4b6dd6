"""Causal attention over a cache that sequences share, for prompts and for answers alike.

A row is one new token. It sees three spans of the cache's slots, in order, and is itself the last
slot of the last span. An answer's spans are the prefix that its prompt has in common with another
prompt, the rest of its prompt, and its own tokens; so nothing that is shared is stored twice.

    q, k = rotate(norm(q)), rotate(norm(k));  cache[slot] = k, v
    out = softmax(q . keys / sqrt(width)) values, over the row's spans
"""

from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from tsrt import _llm
from tsrt.ops.attention import ANY_LENGTH, rotate
from tsrt.ops.backends import Backend, address, choose, self_check

SPANS = _llm.SPANS
MAX_GPU_WIDTH = 256


class HeadNorm(NamedTuple):
    gains: Tensor  # float32 [2, width]: the queries', then the keys'
    eps: float


class Sequences(NamedTuple):
    """The runs of rows that continue one sequence."""

    query_counts: list[int]
    key_counts: list[int]
    slots: Tensor  # of each one's keys in turn
    offsets: Tensor  # int32 [2, sequences + 1]: where each one's queries, and its keys, start


class Rows:
    """The rows of one forward pass. `spans` is int64 [rows, SPANS, 2]: first slots and counts."""

    def __init__(self, spans: Tensor, frequencies: Tensor, scale: float, prompts: bool) -> None:
        self.spans, self.prompts = spans.contiguous(), prompts
        angles = (spans[..., 1].sum(1, keepdim=True) - 1) * frequencies
        self.rotary = torch.cat([angles.cos(), angles.sin()], dim=1) * scale

    @cached_property
    def sequences(self) -> Sequences:
        spans, device = self.spans.cpu().numpy(), self.spans.device
        ends = np.append(np.diff(spans[:, -1, 0]).nonzero()[0], len(spans) - 1)
        slots = [np.arange(first, first + count) for first, count in spans[ends].reshape(-1, 2)]
        queries, keys = np.diff(ends, prepend=-1).tolist(), spans[ends, :, 1].sum(1).tolist()
        offsets = [[0, *accumulate(counts)] for counts in (queries, keys)]
        return Sequences(
            queries,
            keys,
            torch.from_numpy(np.concatenate(slots)).to(device),
            torch.tensor(offsets, dtype=torch.int32, device=device),
        )


def choose_backend(backend: Backend, device: torch.device, width: int) -> Backend:
    too_wide = f"heads are wider than {MAX_GPU_WIDTH}" if width > MAX_GPU_WIDTH else None
    return choose("cached_attention", backend, device, {"cpp": None, "triton": too_wide})


def cached_attention(
    qkv: Tensor, stored: Tensor, rows: Rows, norm: HeadNorm | None, backend: Backend
) -> Tensor:
    """qkv [rows, (heads + 2 kv_heads) * width] -> [rows, heads * width].

    `stored` is one layer's cache, contiguous [2, kv_heads, slots, width], and float32 on the CPU.
    `backend` comes from `choose_backend`. It runs for every layer of every token, on tensors that
    the decoder made, so it neither checks them nor goes through torch's dispatcher.
    """
    gains, eps = norm or (None, 0.0)
    if backend == "cpp":
        _, kv_heads, slots, width = stored.shape
        qkv, heads = qkv.float().contiguous(), qkv.shape[1] // width - 2 * kv_heads
        out = qkv.new_empty(qkv.shape[0], heads * width)
        _llm.attention(
            *map(address, (qkv, rows.rotary, gains, rows.spans, stored, out)),
            *(qkv.shape[0], heads, kv_heads, slots, width, eps, torch.get_num_threads()),
        )
        return out
    if backend == "torch":
        return _by_sequence(_store(qkv, stored, rows, norm), stored, rows).flatten(1)

    from tsrt.kernels import decoding

    queries = decoding.store(qkv.contiguous(), rows.rotary, gains, eps, rows.spans, stored)
    if not rows.prompts:
        return decoding.attend(queries, rows.spans, stored).flatten(1)
    flash = queries.dtype != torch.float32 and has_flash_attn()
    return (_flash if flash else _by_sequence)(queries, stored, rows).flatten(1)


@cache
def has_flash_attn() -> bool:
    """FlashAttention 4 installs a folder of the same name that lacks version 2's functions."""
    return find_spec("flash_attn") is not None and hasattr(
        import_module("flash_attn"), "flash_attn_varlen_func"
    )


def _store(qkv: Tensor, stored: Tensor, rows: Rows, norm: HeadNorm | None) -> Tensor:
    """Writes the keys and values, and returns the queries [rows, heads, width]."""
    _, kv_heads, _, width = stored.shape
    heads = qkv.float().unflatten(1, (-1, width))
    q, k, v = heads.tensor_split([-2 * kv_heads, -kv_heads], dim=1)
    if norm is not None:
        q, k = (F.rms_norm(x, (width,), norm.gains[i], norm.eps) for i, x in enumerate((q, k)))
    entries = torch.stack([rotate(k, rows.rotary), v]).transpose(1, 2)
    stored[:, :, rows.spans[:, -1].sum(1) - 1] = entries.to(stored.dtype)
    return rotate(q, rows.rotary).to(stored.dtype)


def _by_sequence(queries: Tensor, stored: Tensor, rows: Rows) -> Tensor:
    from torch.nn.attention.bias import causal_lower_right  # slow to import

    query_counts, key_counts, slots, _ = rows.sequences
    # Repeated for each query head: with grouped heads, SDPA may hold every score in memory.
    seen = stored[:, None, :, slots].repeat_interleave(queries.shape[1] // stored.shape[1], dim=2)
    pieces = queries.transpose(0, 1)[None].split(query_counts, dim=2)
    with sdpa_kernel(ANY_LENGTH):
        results = [
            F.scaled_dot_product_attention(q, k, v, causal_lower_right(q.shape[2], k.shape[2]))
            for q, (k, v) in zip(pieces, seen.split(key_counts, dim=3), strict=True)
        ]
    return torch.cat([result[0].transpose(0, 1) for result in results])


def _flash(queries: Tensor, stored: Tensor, rows: Rows) -> Tensor:
    query_counts, key_counts, slots, offsets = rows.sequences
    keys, values = stored.transpose(1, 2)[:, slots].contiguous()
    return import_module("flash_attn").flash_attn_varlen_func(
        queries, keys, values, *offsets, max(query_counts), max(key_counts), causal=True
    )


@self_check("cached_attention", "cpp", "triton")
def _check(device: torch.device, backend: Backend) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    stored, qkv, gains = (
        torch.randn(shape, generator=generator).to(device)
        for shape in [(2, 2, 120, 64), (3, 12 * 64), (2, 64)]
    )
    spans = torch.tensor([[[0, 70], [70, 9], [80 + 10 * row, 1 + 3 * row]] for row in range(3)])
    rows = Rows(spans.to(device), torch.logspace(0, -4, 32, device=device), 1.0, prompts=False)
    return cached_attention(qkv, stored, rows, HeadNorm(gains, 1e-6), backend)
