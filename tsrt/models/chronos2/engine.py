"""Chronos-2 for inference: packed weights on one device, and CUDA graphs on a GPU."""

import threading
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsrt.models.chronos2.model import Chronos2
from tsrt.models.chronos2.tokens import Tokens, pad_to_bucket, tokenize
from tsrt.models.graphs import graphs_for
from tsrt.models.hardware import batch_tokens
from tsrt.models.layers import pack


class Engine:
    """Runs one `method` of the module: `forward` to forecast, or `encode` to embed."""

    def __init__(
        self,
        model: Chronos2,
        device: torch.device,
        dtype: torch.dtype,
        method: Callable[[Chronos2, Tokens], Tensor] = Chronos2.__call__,
    ) -> None:
        self.config, self.device, self.method = model.config, device, method
        self.model = packed = pack(model, device, dtype)
        self.forward = lambda tensors: method(packed, Tokens.unflatten(tensors))
        self.graphs = graphs_for(self.forward, device, self.config.head_width)
        self._lock = threading.Lock()

    @torch.inference_mode()
    def forecast(
        self,
        history: NDArray[np.float64],
        future: NDArray[np.float64],
        groups: NDArray[np.integer] | None,
    ) -> NDArray[np.float64]:
        """One pass, on rows as `tokenize` takes them: [rows, horizon, the model's quantiles]."""
        rows, horizon = future.shape
        tokens, scaling = tokenize(
            self.config, torch.from_numpy(history), torch.from_numpy(future), groups
        )
        scaled = self.run(tokens).reshape(rows, -1, len(self.config.quantiles))
        return scaling.invert(scaled[:, :horizon]).numpy()

    @torch.inference_mode()
    def run(self, tokens: Tokens, to: torch.device | str = "cpu") -> Tensor:
        """The method's result for tokens on the CPU, as a tensor of the caller's own on `to`."""
        if self.graphs and len(tokens.positions) <= batch_tokens(self.device):
            return self.graphs(pad_to_bucket(tokens).flatten())[: len(tokens.outputs)].to(to)
        with self._lock:  # a CPU pass takes every core
            return self.method(self.model, tokens.to(self.device)).to(to)
