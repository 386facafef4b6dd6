"""A loss and its gradients as one CUDA graph, for models whose launches outlast their work."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tsrt.models.graphs import GraphRunner
from tsrt.training.replica import Replica

MOST_GRAPHED_WEIGHTS = 10_000_000  # each graph keeps a gradient of its own


def can_graph(replica: Replica) -> bool:
    """Whether a pass is plain kernels: no collectives, no recomputing and no randomness."""
    config, trained = replica.config, sum(p.numel() for p in replica.trainable().values())
    is_plain = not config.gradient_checkpointing and not (config.lora and config.lora.dropout)
    return is_plain and replica.processes == 1 and trained <= MOST_GRAPHED_WEIGHTS


class LossWithGradients:
    """The function to capture: `loss` of the inputs, then its gradients, in one flat tensor."""

    def __init__(self, loss: Callable[[list[Tensor]], Tensor], replica: Replica) -> None:
        self.loss, self.parameters = loss, list(replica.trainable().values())
        self.autocast = replica.device.type, torch.bfloat16, replica.dtype == torch.bfloat16

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        torch.clear_autocast_cache()  # or the graph would read weights that were cast before it
        with torch.enable_grad(), torch.autocast(*self.autocast, cache_enabled=False):
            total = self.loss(inputs)
        with torch.autocast(self.autocast[0], enabled=False):
            gradients = torch.autograd.grad(total, self.parameters, materialize_grads=True)
        return torch.cat([x.flatten() for x in (total.detach(), *gradients)])

    def replay(self, graphs: GraphRunner, inputs: Sequence[Tensor]) -> Tensor:
        """The loss, whose backward pass hands out the gradients that came with it."""
        return _Known.apply(graphs(inputs), *self.parameters)


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, flat: Tensor, *parameters: nn.Parameter) -> Tensor:
        ctx.gradients, ctx.shapes = flat[1:], [parameter.shape for parameter in parameters]
        return flat[0].clone()

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        pieces = (ctx.gradients * factor).split([shape.numel() for shape in ctx.shapes])
        return None, *map(Tensor.view, pieces, ctx.shapes)
