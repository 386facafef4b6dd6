"""One process's copy of the model in training: adapters, shards, precision and gradients.

The user's module is never restructured. A twin that shares its memory takes the adapters and hooks,
and `whole_model` hands the twin's weights back.
"""

import atexit
import copy
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import gather_object
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.utils.checkpoint import checkpoint

from tsrt.errors import InputError
from tsrt.models.hardware import FLOATS, resolve_device, resolve_precision
from tsrt.training.adapters import Adapters, plain_name
from tsrt.training.config import TrainingConfig
from tsrt.training.frozen import pack_frozen
from tsrt.training.metrics import Metrics
from tsrt.training.objective import Objective, Work


@cache
def _linger_at_exit() -> None:
    """Let gloo's threads free the last collective's tensors before Python shuts down.

    They need the interpreter's lock for that, and asking for it any later aborts the process.
    Destroying the process group does not join them while DDP or a device mesh refers to it.
    """
    atexit.register(time.sleep, 0.5)


class Replica:
    def __init__(self, objective: Objective, config: TrainingConfig) -> None:
        self.config, self.metrics = config, Metrics()
        self.device = resolve_device(config.device)
        launched = "LOCAL_RANK" in os.environ
        self.accelerator = Accelerator(
            cpu=launched and self.device.type == "cpu",
            device_placement=False,
            kwargs_handlers=[
                DistributedDataParallelKwargs(
                    find_unused_parameters=True, gradient_as_bucket_view=True
                )
            ],
        )
        self.rank, self.processes = self.accelerator.process_index, self.accelerator.num_processes
        if self.processes > 1:
            _linger_at_exit()
        if launched and self.device.type == "cuda":
            self.device = self.accelerator.device
        if config.batch_size < self.processes:
            raise InputError(f"batch_size must be at least {self.processes}: one for each process.")
        self.dtype = FLOATS[resolve_precision(config.precision, self.device, FLOATS)]
        self.sharded = config.parallelism == "fsdp" and self.processes > 1

        self._plain = objective.model
        if not any(parameter.requires_grad for parameter in self._plain.parameters()):
            raise InputError("The model has no parameter that requires a gradient.")
        if config.lora is None or self.dtype == torch.float32:
            self._plain.float()  # small updates would round away in 16 bits
        if not self.sharded:
            self._plain.to(self.device)
        self.model, blocks = twin(self._plain).train(), objective.blocks()
        self.adapters = config.lora and Adapters(self.model, config.lora, blocks)
        for parameter in self.trainable().values():
            parameter.data = parameter.data.float()
        if resolve_precision(config.precision, self.device) == "int16" and not self.sharded:
            pack_frozen(self.model, torch.int16)
        self._root = self._distribute(_Root(self.model, objective.loss), blocks)

    def _distribute(self, root: nn.Module, names: Sequence[str]) -> Any:
        blocks = [self.model.get_submodule(name) for name in names]
        if self.config.gradient_checkpointing:
            for block in blocks:
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        if not self.sharded:
            return self.accelerator.prepare_model(root) if self.processes > 1 else root

        # As DDP does, start every process from the first one's weights.
        for parameter in self.model.parameters():
            first = parameter.detach().to(self.device)
            torch.distributed.broadcast(first, src=0)
            parameter.detach().copy_(first)
        # Accelerate's own FSDP plugin does nothing on CPUs; this is one path for both.
        mesh = init_device_mesh(self.device.type, (self.processes,))
        for module in [*blocks, root]:
            module.register_forward_hook(_give_every_parameter_a_gradient)
            fully_shard(module, mesh=mesh, reshard_after_forward=module is not root)
        return root

    def share[ItemT](self, items: Sequence[ItemT]) -> Sequence[ItemT]:
        """This process's part of `items`."""
        return items[self.rank :: self.processes]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    def changing(self) -> dict[str, Tensor]:
        """What training changes: the trainable parameters, and buffers such as running means."""
        stored = self.model.state_dict().keys()
        buffers = {name: b for name, b in self.model.named_buffers() if name in stored}
        return {name: tensor.detach() for name, tensor in (self.trainable() | buffers).items()}

    def weights(self) -> dict[str, Tensor]:
        """Every parameter and buffer, whole, by its plain name. All processes must call it."""
        tensors = [*self.model.named_parameters(), *self.model.named_buffers()]
        return {plain_name(name): whole(tensor.detach()) for name, tensor in tensors}

    def whole_model(self) -> Any:
        """The user's module, in eval mode, with the present weights merged and gathered.

        Under FSDP all processes must call it, and it is whole only until the next update.
        """
        weights = self.weights()
        for name, tensor in [*self._plain.named_parameters(), *self._plain.named_buffers()]:
            value = self.adapters.merge(name, weights) if self.adapters else weights[name]
            tensor.data = value.to(tensor.dtype)
        return self._plain.eval()

    def backward(self, work: Work) -> bool:
        """Leave the gradient of the step's mean loss in the parameters; False if there is none."""
        counts, weights = zip(*gather_object([(len(work.batches), work.weight)]), strict=True)
        if max(counts) == 0 or sum(weights) == 0:
            return False
        if self.sharded:
            for parameter in self._plain.parameters():
                parameter.data = parameter.new_empty(0)
        # FSDP talks in every pass, so all must make as many; DDP talks in the last only.
        rounds = max(counts) if self.sharded else max(len(work.batches), 1)
        spare = work.batches[-1] if work.batches else work.spare
        self.metrics.add("loss", 0, work.weight)
        for turn in range(rounds):
            idle = turn >= len(work.batches)
            with self._pass(idle, last=turn == rounds - 1):
                with self.autocast():
                    total = self._root(_Opaque(spare if idle else work.batches[turn]))
                self.metrics.add("loss", total, 0)
                self.metrics.muted = True  # gradient checkpointing runs blocks again
                # Processes average their gradients, and these are parts of a sum.
                self.accelerator.backward(total * (0 if idle else self.processes / sum(weights)))
        return True

    @contextmanager
    def _pass(self, idle: bool, last: bool) -> Iterator[None]:
        self.metrics.muted = idle
        with nullcontext() if last or self.sharded else self.accelerator.no_sync(self._root):
            yield
        self.metrics.muted = False


def _give_every_parameter_a_gradient(module: nn.Module, _: Any, output: Any) -> None:
    """FSDP sums only the gradients that exist, and processes' batches may use different layers."""
    gathered = [p for p in module.parameters() if p.requires_grad and not isinstance(p, DTensor)]

    def fill(_: Tensor) -> None:
        for parameter in gathered:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    for result in output if isinstance(output, tuple | list) else [output]:
        if isinstance(result, Tensor) and result.requires_grad:
            result.register_hook(fill)


class _Opaque:
    """Keeps DDP and FSDP from rebuilding a batch while they look for tensors to move."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch


class _Root(nn.Module):
    """Makes the whole loss one forward pass, as DDP and FSDP need."""

    def __init__(self, model: nn.Module, loss: Callable[[nn.Module, Any], Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, wrapped: _Opaque) -> Tensor:
        total = self.loss(self.model, wrapped.batch)
        if not (isinstance(total, Tensor) and total.ndim == 0 and total.requires_grad):
            raise InputError("loss() must return one number, as a tensor computed from its model.")
        return total


def twin[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    """A copy with its own modules and parameters, over the same memory."""
    shared: dict[int, Any] = {id(b): b.detach() for b in module.buffers()}
    shared |= {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in module.parameters()}
    return copy.deepcopy(module, shared)


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def assign(target: Tensor, value: Tensor) -> None:
    """Copy a whole tensor, which every process holds, into one that may be a shard."""
    if isinstance(target, DTensor):
        value = distribute_tensor(value, target.device_mesh, target.placements, src_data_rank=None)
    target.copy_(value)
