"""Sequences that share their starts, packed into one row in which each shared token appears once.

Runs of tokens form a tree: a start common to all prompts, the rest of each prompt, and its answers.
Laid out depth first, token i sees token j exactly when j <= i < the end of j's subtree.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from tsrt.ops.attention import ANY_LENGTH

ROOT = -1
# Short runs attend together under a mask, in pieces about as long as the start that they copy.
SHORTEST_PIECE, LONGEST_PIECE = 128, 1024


class Tree:
    """Add runs of token ids or embeddings depth first: a run's descendants straight after it."""

    def __init__(self) -> None:
        self.runs: list[Tensor] = []
        self.parents: list[int] = []
        self.starts: list[int] = []
        self.depths: list[int] = []  # each run's first position in its own sequence
        self.tokens = 0

    def add(self, run: Tensor, parent: int) -> int:
        """The new run's number, or its parent's if it is empty."""
        if not len(run):
            return parent
        self.depths.append(0 if parent == ROOT else self.depths[parent] + len(self.runs[parent]))
        self.runs.append(run)
        self.parents.append(parent)
        self.starts.append(self.tokens)
        self.tokens += len(run)
        return len(self.runs) - 1

    def rows(self, run: int) -> range:
        return range(self.starts[run], self.starts[run] + len(self.runs[run]))

    def positions(self) -> Tensor:
        shifts = np.subtract(self.depths, self.starts)
        return torch.from_numpy(np.arange(self.tokens) + self._by_token(shifts))

    def reach(self) -> np.ndarray:
        """For each token, the end of the tokens that see it."""
        ends = [self.rows(run).stop for run in range(len(self.runs))]
        for run, parent in reversed(list(enumerate(self.parents))):
            if parent != ROOT:
                ends[parent] = max(ends[parent], ends[run])
        return self._by_token(ends)

    def _by_token(self, values: Any) -> np.ndarray:
        return np.repeat(values, [len(run) for run in self.runs])


class Attention:
    """Causal attention over a tree, as a few calls of the vendors' kernels."""

    def __init__(self, tree: Tree, device: torch.device, dtype: torch.dtype) -> None:
        self.dtype, reach = dtype, tree.reach()
        self.masks: list[Tensor | None] = []
        self.query_counts, keys = [], []
        for start, stop in _pieces(tree):
            seen = np.flatnonzero(reach[:stop] > start)
            keys.append(seen)
            self.query_counts.append(stop - start)
            is_one_sequence = len(seen) == stop - start and reach[seen].min() >= stop
            self.masks.append(None if is_one_sequence else self._mask(seen, reach, start, device))
        self.key_counts = [len(seen) for seen in keys]
        self.keys = torch.from_numpy(np.concatenate(keys)).to(device)

    def _mask(self, seen: np.ndarray, reach: np.ndarray, start: int, device: Any) -> Tensor:
        first, end = (torch.from_numpy(x).to(device) for x in (seen, reach[seen]))
        queries = torch.arange(start, int(seen[-1]) + 1, device=device)[:, None]
        # Additive, and with aligned rows, so that no layer makes and keeps a copy of its own.
        mask = torch.zeros(len(queries), -(-len(seen) // 16) * 16, dtype=self.dtype, device=device)
        return mask[:, : len(seen)].masked_fill_((queries < first) | (queries >= end), -torch.inf)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float) -> Tensor:
        """[tokens, heads, width], in which k and v may have fewer heads, to the same."""
        k, v = (x.to(self.dtype).index_select(0, self.keys) for x in (k, v))
        if q.is_cuda:  # the kernel that takes a mask does not share heads
            k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
        pieces = zip(
            _by_head(q.to(self.dtype), self.query_counts),
            _by_head(k, self.key_counts),
            _by_head(v, self.key_counts),
            self.masks,
            strict=True,
        )
        options = {"dropout_p": dropout, "scale": scale, "enable_gqa": not q.is_cuda}
        with torch.autocast(q.device.type, enabled=False), sdpa_kernel(ANY_LENGTH):
            mixed = [
                F.scaled_dot_product_attention(*piece, is_causal=piece[3] is None, **options)  # type: ignore[arg-type]
                for piece in pieces
            ]
        return torch.cat([piece.squeeze(0).transpose(0, 1) for piece in mixed])


def _by_head(x: Tensor, counts: list[int]) -> Sequence[Tensor]:
    return [piece.transpose(0, 1).unsqueeze(0) for piece in x.split(counts)]


def _pieces(tree: Tree) -> list[tuple[int, int]]:
    cuts = [0]
    for start, depth, run in zip(tree.starts, tree.depths, tree.runs, strict=True):
        is_long_root = depth == 0 and len(run) >= SHORTEST_PIECE  # alone, it needs no mask
        full = min(max(depth, SHORTEST_PIECE), LONGEST_PIECE)
        if start > cuts[-1] and (is_long_root or start - cuts[-1] >= full):
            cuts.append(start)
        if is_long_root:
            cuts.append(start + len(run))
    if cuts[-1] < tree.tokens:
        cuts.append(tree.tokens)
    return list(pairwise(cuts))
