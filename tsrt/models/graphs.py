"""CUDA graphs by shape bucket: a forward pass becomes one copy in and one launch."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tsrt.ops.attention import TRITON_WIDTHS
from tsrt.ops.backends import unavailable

Function = Callable[[list[Tensor]], Tensor]
MAX_GRAPHS, MAX_GRAPH_BYTES = 128, 1 << 30  # the bytes are of their inputs and results
_ALIGNMENT = 256
_CAPTURING = threading.Lock()  # every runner captures on the same stream


def bucket(size: int, least: int = 16) -> int:
    """Round up to one of four sizes in each doubling, so that at most a fifth is padding."""
    step = max(least, 1 << max((size - 1).bit_length() - 3, 0))
    return max(least, -(-size // step) * step)


class _Graph(NamedTuple):
    buffer: Tensor
    replay: Callable[[], Tensor]
    nbytes: int


class GraphRunner:
    """Runs `function` on a device, from CPU tensors, with one graph for each set of shapes.

    A call does not wait for the device, and its result is the caller's own. Threads may share a
    runner, on any streams. Past the limits above, the least recently used graphs are dropped.
    """

    def __init__(self, function: Function, device: torch.device) -> None:
        self.function, self.device = function, device
        self.graphs: OrderedDict[tuple, _Graph] = OrderedDict()
        self.pool: Any = None
        self._lock = threading.Lock()
        self._done = torch.cuda.Event() if device.type == "cuda" else None

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        staged = _stage(inputs, pin=self.device.type == "cuda")
        shapes = tuple((x.shape, x.dtype) for x in inputs)
        with self._lock:
            if self._done:  # the graphs share their memory, so the last call must have ended
                stream = torch.cuda.current_stream(self.device)
                stream.wait_event(self._done)
            if shapes not in self.graphs:
                self._add(shapes, staged, inputs)
            self.graphs.move_to_end(shapes)
            graph = self.graphs[shapes]
            graph.buffer.copy_(staged, non_blocking=True)
            result = graph.replay().clone()
            if self._done:
                self._done.record(stream)
        return result

    def _add(self, shapes: tuple, staged: Tensor, inputs: Sequence[Tensor]) -> None:
        buffer = staged.to(self.device, copy=True)  # waits, so no dropped graph is still running
        views = _views(buffer, inputs)
        replay, result_bytes = self.capture(lambda: self.function(views))
        self.graphs[shapes] = _Graph(buffer, replay, buffer.nbytes + result_bytes)
        while len(self.graphs) > 1 and (
            len(self.graphs) > MAX_GRAPHS
            or sum(graph.nbytes for graph in self.graphs.values()) > MAX_GRAPH_BYTES
        ):
            self.graphs.popitem(last=False)

    def capture(self, run: Callable[[], Tensor]) -> tuple[Callable[[], Tensor], int]:
        """A function that replays `run`, and the size of its result."""
        with _CAPTURING, torch.cuda.device(self.device):
            # A first run compiles the kernels and sets cuBLAS up, which a capture cannot do.
            stream = _capture_stream(self.device)
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                run()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self.pool, stream, capture_error_mode="thread_local"):
                result = run()
            self.pool = graph.pool()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay, result.nbytes


def graphs_for(function: Function, device: torch.device, head_width: int) -> GraphRunner | None:
    """A runner for a model on `segment_attention`, or None where graphs would not pay."""
    # Bucketed segments are cheap only in the kernel; the definition would pad them all.
    has_kernel = head_width in TRITON_WIDTHS and not unavailable("triton", device)
    return GraphRunner(function, device) if device.type == "cuda" and has_kernel else None


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # one, since cuBLAS keeps a workspace for each stream


def _padded_bytes(tensor: Tensor) -> int:
    return -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT


def _stage(inputs: Sequence[Tensor], pin: bool) -> Tensor:
    staged = torch.empty(sum(map(_padded_bytes, inputs)), dtype=torch.uint8, pin_memory=pin)
    memory, start = staged.numpy(), 0
    for x in inputs:
        memory[start : start + x.nbytes] = x.numpy().ravel().view("uint8")
        start += _padded_bytes(x)
    return staged


def _views(buffer: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = buffer.split([_padded_bytes(x) for x in like])
    return [p[: x.nbytes].view(x.dtype).view(x.shape) for p, x in zip(pieces, like, strict=True)]
