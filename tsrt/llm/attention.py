"""Causal attention over a cache that sequences share, for prompts and for answers alike.

A row is one new token. It sees three spans of the cache's slots, in order, and is itself the last
slot of the last span. An answer's spans are the prefix that its prompt has in common with another
prompt, the rest of its prompt, and its own tokens; so nothing that is shared is stored twice.

    q, k = rotate(norm(q)), rotate(norm(k));  cache[slot] = k, v
    out = softmax(q . keys / sqrt(width)) values, over the row's spans
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tsrt.ops.attention import _rotate as rotate
from tsrt.ops.backends import Backend

SPANS = 3


class HeadNorm(NamedTuple):
    gains: Tensor  # float32 [2, width]: the queries', then the keys'
    eps: float


class Rows:
    """The rows of one forward pass. `spans` is int64 [rows, SPANS, 2]: first slots and counts."""

    def __init__(self, spans: Tensor, frequencies: Tensor, scale: float, prompts: bool) -> None:
        self.spans, self.prompts = spans, prompts
        angles = (spans[..., 1].sum(1, keepdim=True) - 1) * frequencies
        self.rotary = torch.cat([angles.cos(), angles.sin()], dim=1) * scale

    @cached_property
    def sequences(self) -> tuple[list[int], list[int], Tensor]:
        """For each run of rows from one sequence: its rows, its keys, and all those keys' slots."""
        spans = self.spans.cpu().numpy()
        ends = np.append(np.diff(spans[:, -1, 0]).nonzero()[0], len(spans) - 1)
        slots = [np.arange(first, first + count) for first, count in spans[ends].reshape(-1, 2)]
        return (
            np.diff(ends, prepend=-1).tolist(),
            spans[ends, :, 1].sum(1).tolist(),
            torch.from_numpy(np.concatenate(slots)).to(self.spans.device),
        )


def cached_attention(
    qkv: Tensor, cache: Tensor, rows: Rows, norm: HeadNorm | None, backend: Backend
) -> Tensor:
    """qkv [rows, (heads + 2 kv_heads) * width] -> [rows, heads * width].

    `cache` is one layer's keys and values, contiguous [2, kv_heads, slots, width].
    """
    return _by_sequence(_store(qkv, cache, rows, norm), cache, rows).flatten(1)


def _store(qkv: Tensor, cache: Tensor, rows: Rows, norm: HeadNorm | None) -> Tensor:
    """Writes the keys and values, and returns the queries [rows, heads, width]."""
    _, kv_heads, _, width = cache.shape
    heads = qkv.float().unflatten(1, (-1, width))
    q, k, v = heads.tensor_split([-2 * kv_heads, -kv_heads], dim=1)
    if norm is not None:
        q, k = (F.rms_norm(x, (width,), norm.gains[i], norm.eps) for i, x in enumerate((q, k)))
    q, k = rotate(q, rows.rotary), rotate(k, rows.rotary)
    cache[:, :, rows.spans[:, -1].sum(1) - 1] = torch.stack([k, v]).transpose(1, 2).to(cache.dtype)
    return q.to(cache.dtype)


def _by_sequence(queries: Tensor, cache: Tensor, rows: Rows) -> Tensor:
    query_counts, key_counts, slots = rows.sequences
    seen = cache[:, None, :, slots].split(key_counts, dim=3)
    results = []
    for q, (k, v) in zip(queries.transpose(0, 1)[None].split(query_counts, 2), seen, strict=True):
        earlier = k.shape[2] - q.shape[2]
        mask = None
        if earlier:
            mask = q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).tril_(earlier)
        mixed = F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=not earlier, enable_gqa=True
        )
        results.append(mixed[0].transpose(0, 1))
    return torch.cat(results)
