"""CUDA graphs by shape bucket: a forward pass becomes one copy in and one launch."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tsrt.ops.attention import TRITON_WIDTHS
from tsrt.ops.backends import unavailable

Function = Callable[[list[Tensor]], Tensor]
MAX_GRAPHS = 128
MAX_GRAPH_TOKENS = 8192  # past this the kernels outlast their launches, and a graph gains nothing
_ALIGNMENT = 256


def bucket(size: int, least: int = 16) -> int:
    """Round up to one of four sizes in each doubling, so that at most a fifth is padding."""
    step = max(least, 1 << max((size - 1).bit_length() - 3, 0))
    return max(least, -(-size // step) * step)


class GraphRunner:
    """Runs `function` on a device, from CPU tensors, with one graph for each set of shapes.

    The graphs share their memory, so use one call's result before the next call, from one thread
    at a time. The least recently used graph is dropped past `MAX_GRAPHS`.
    """

    def __init__(self, function: Function, device: torch.device) -> None:
        self.function, self.device = function, device
        self.graphs: OrderedDict[tuple, tuple[Tensor, Callable[[], Tensor]]] = OrderedDict()
        self.pool: Any = None

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        staged = _stage(inputs, pin=self.device.type == "cuda")
        shapes = tuple((x.shape, x.dtype) for x in inputs)
        if shapes not in self.graphs:
            buffer = staged.to(self.device, copy=True)
            views = _views(buffer, inputs)
            self.graphs[shapes] = buffer, self.capture(lambda: self.function(views))
            if len(self.graphs) > MAX_GRAPHS:
                self.graphs.popitem(last=False)
        self.graphs.move_to_end(shapes)
        buffer, replay = self.graphs[shapes]
        buffer.copy_(staged, non_blocking=True)
        return replay()

    def capture(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        with torch.cuda.device(self.device):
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

        return replay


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
