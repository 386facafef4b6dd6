"""A vision model for inference: packed weights, bounded batches, and CUDA graphs on a GPU."""

import threading

import torch
from torch import Tensor, nn

from tsrt.models.graphs import GraphRunner, bucket
from tsrt.models.hardware import batch_tokens
from tsrt.models.layers import pack
from tsrt.ops.backends import unavailable

MAX_GRAPH_TOKENS = 8192  # past this, copying the images from the CPU costs more than the launches


class Engine[ModelT: nn.Module]:
    """Runs a module that maps tensors with a leading batch axis to one such tensor."""

    def __init__(self, model: ModelT, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.model = packed = pack(model, device, dtype)
        has_graphs = device.type == "cuda" and not unavailable("triton", device)
        self.graphs = GraphRunner(lambda inputs: packed(*inputs), device) if has_graphs else None
        self._lock = threading.Lock()

    def batch_size(self, tokens: int) -> int:
        """How many items of `tokens` tokens make one pass."""
        return max(1, batch_tokens(self.device) // tokens)

    def has_graph(self, tokens: int) -> bool:
        """Whether a pass of this many tokens in all is a CUDA graph, which reads from the CPU."""
        return self.graphs is not None and tokens <= MAX_GRAPH_TOKENS

    @torch.inference_mode()
    def __call__(self, *inputs: Tensor, tokens: int, to: torch.device | str = "cpu") -> Tensor:
        """The module's result, on the device `to`. An item costs `tokens` tokens."""
        passes = -(-len(inputs[0]) // self.batch_size(tokens))
        batches = zip(*(x.tensor_split(max(passes, 1)) for x in inputs), strict=True)
        results = [self._run(batch, tokens, to) for batch in batches]
        return results[0] if len(results) == 1 else torch.cat(results)

    def _run(self, inputs: tuple[Tensor, ...], tokens: int, to: torch.device | str) -> Tensor:
        count = len(inputs[0])
        if self.graphs and self.has_graph(count * tokens):
            padded = torch.arange(bucket(count, least=1)) % count
            return self.graphs([x.cpu()[padded] for x in inputs])[:count].to(to)
        with self._lock:  # a CPU pass takes every core
            result = self.model(*(x.to(self.device) for x in inputs))
        return result.to(to)
