"""Keeping a GPU busy: while it runs one batch, threads prepare the next and finish the last."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

WORKERS = 3


def run_batches[B, T](
    run: Callable[[B], T], batches: Sequence[B], device: torch.device
) -> Iterator[T]:
    """Each batch's result, in order. `run` must return values that are on the CPU."""
    if device.type != "cuda" or len(batches) == 1:
        return map(run, batches)
    ready = torch.cuda.current_stream(device).record_event()

    def on_own_stream(batch: B) -> T:  # so that its copies wait for no other batch's kernels
        stream = _stream(device, threading.get_ident())
        stream.wait_event(ready)
        with torch.cuda.stream(stream):
            return run(batch)

    return _workers(device).map(on_own_stream, batches)


@cache
def _workers(device: torch.device) -> ThreadPoolExecutor:
    """Kept between calls, since a new thread starts its own OpenMP team and cuBLAS handle."""
    return ThreadPoolExecutor(WORKERS, f"tsrt-{device}")


@cache
def _stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
