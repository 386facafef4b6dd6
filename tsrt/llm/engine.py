"""Running a batch on the packed decoder: where each token lives in the cache, and CUDA graphs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tsrt.llm.attention import SPANS, choose_backend
from tsrt.llm.decoder import Decoder
from tsrt.models.graphs import GraphRunner, bucket
from tsrt.models.hardware import batch_tokens
from tsrt.ops.backends import Backend

CPU_CACHE_BYTES = 4 << 30  # reserved for the longest answers possible; only what is written counts
GPU_CACHE_SHARE = 8


class Engine(Protocol):
    """Runs one batch at a time. A row is an answer, and its state is what `head` reads."""

    device: torch.device
    max_prompts: int
    max_rows: int
    max_slots: int  # tokens in a batch's cache

    def begin(self, prompts: Sequence[Tensor], owners: np.ndarray, limits: np.ndarray) -> Tensor:
        """The first states of rows that answer `prompts[owners]` in at most `limits` tokens."""

    def advance(self, kept: list[int], tokens: list[int]) -> Tensor:
        """Drop all rows but `kept`, and give those their next tokens."""

    def end(self) -> None: ...

    def head(self, allowed: Tensor | None) -> Callable[[Tensor], Tensor]: ...

    def refresh(self, model: Any) -> None: ...

    def release(self) -> None: ...


class PackedEngine:
    """An `Engine` on the packed decoder. A GPU keeps its cache and replays each step as a graph."""

    def __init__(
        self, model: Any, device: torch.device, dtype: torch.dtype, backend: Backend
    ) -> None:
        self.decoder, self.device = Decoder(model, device, dtype), device
        self.head = self.decoder.head
        on_gpu = device.type == "cuda"
        self.backend = choose_backend(backend, device, self.decoder.head_width)
        self.graphed = self.backend == "triton"
        self.cache_dtype = dtype if on_gpu else torch.float32
        self.max_prompts = self.max_rows = 256 if on_gpu else 128
        budget = CPU_CACHE_BYTES
        if on_gpu:
            budget = torch.cuda.get_device_properties(device).total_memory // GPU_CACHE_SHARE
        self.max_slots = budget // self._allocate(1).nbytes
        self.release()

    def begin(self, prompts: Sequence[Tensor], owners: np.ndarray, limits: np.ndarray) -> Tensor:
        spans = _place_prompts(prompts)
        used = spans[-1, 1].sum()
        self._reserve(int(used + limits.sum()))
        self.spans = np.zeros((len(owners), SPANS, 2), dtype=np.int64)
        self.spans[:, :-1] = spans[owners]
        self.spans[:, -1, 0] = used + limits.cumsum() - limits
        return self._prefill(prompts, spans)[torch.from_numpy(owners).to(self.device)]

    def advance(self, kept: list[int], tokens: list[int]) -> Tensor:
        self.spans = self.spans[kept]
        self.spans[:, -1, 1] += 1
        size = bucket(len(kept), least=8) if self.graphed else len(kept)
        ids, spans = np.zeros(size, dtype=np.int64), np.zeros((size, SPANS, 2), dtype=np.int64)
        spans[:, -1, 1] = 1  # rows that only fill the bucket use slot 0, which no other row sees
        ids[: len(kept)], spans[: len(kept)] = tokens, self.spans
        inputs = [torch.from_numpy(ids), torch.from_numpy(spans)]
        return self.step(inputs)[: len(kept)]

    def end(self) -> None:
        if not self.graphed:
            self.release()

    def refresh(self, model: Any) -> None:
        self.decoder.refresh(model, in_place=self.graphed)

    def release(self) -> None:
        self._use(self._allocate(0))

    def _allocate(self, slots: int) -> Tensor:
        decoder = self.decoder
        shape = (len(decoder.layers), 2, decoder.kv_heads, slots, decoder.head_width)
        return torch.empty(shape, device=self.device, dtype=self.cache_dtype)

    def _reserve(self, slots: int) -> None:
        if slots > self.cache.shape[3]:
            self.release()
            # A new cache needs new graphs, so it is given room to spare.
            roomy = min(1 << slots.bit_length(), self.max_slots + 1) if self.graphed else 0
            self._use(self._allocate(max(slots, roomy)))

    def _use(self, cache: Tensor) -> None:
        decoder, backend, device = self.decoder, self.backend, self.device

        def step(inputs: list[Tensor]) -> Tensor:  # holds no `self`, so that no cycle keeps memory
            tokens, spans = (x.to(device) for x in inputs)
            return decoder(decoder.embeddings[tokens], cache, spans, backend)

        self.cache = cache
        self.step = GraphRunner(step, device) if self.graphed else step

    def _prefill(self, prompts: Sequence[Tensor], placed: np.ndarray) -> Tensor:
        """Run what is new in each prompt, in chunks, and return each prompt's last state."""
        counts = placed[:, 1, 1]
        ends = counts.cumsum()
        spans = np.zeros((ends[-1], SPANS, 2), dtype=np.int64)
        spans[:, [0, -1]] = placed.repeat(counts, axis=0)
        spans[:, -1, 1] = np.arange(1, ends[-1] + 1) - (ends - counts).repeat(counts)
        new = [p[-count:].to(self.device) for p, count in zip(prompts, counts, strict=True)]
        x = torch.cat([self.decoder.embeddings[p] if p.ndim == 1 else p.float() for p in new])

        states, size = [], batch_tokens(self.device)
        for start in range(0, len(x), size):
            last = ends[(start < ends) & (ends <= start + size)] - 1 - start
            chunk, wanted = (
                torch.from_numpy(a).to(self.device) for a in (spans[start:][:size], last)
            )
            states.append(self.decoder(x[start:][:size], self.cache, chunk, self.backend, wanted))
        return torch.cat(states)


def _place_prompts(prompts: Sequence[Tensor]) -> np.ndarray:
    """[prompts, 2, 2]: the span that each borrows from an earlier prompt, and its own span.

    A prompt borrows if most of it is the start of the last prompt that did not, as it is with
    several questions on one series.
    """
    spans = np.zeros((len(prompts), 2, 2), dtype=np.int64)
    lender, free = 0, 1
    for index, prompt in enumerate(prompts):
        shared = _common_length(prompts[lender], prompt[:-1]) if index else 0
        if 2 * shared < len(prompt):
            lender, shared = index, 0
        spans[index] = (spans[lender, 1, 0], shared), (free, len(prompt) - shared)
        free += len(prompt) - shared
    return spans


def _common_length(a: Tensor, b: Tensor) -> int:
    length = min(len(a), len(b))
    if not length or (a.ndim, a.device) != (b.ndim, b.device):
        return 0
    same = (a[:length] == b[:length]).reshape(length, -1).all(1)
    return int(same.cumprod(0).sum())
