"""What a trainer gives the loop: a model, a number of examples, and a loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from tsrt.errors import InputError, whole_number
from tsrt.training.metrics import Mean

if TYPE_CHECKING:
    from tsrt.training.replica import Replica

MAX_EXAMPLES = 100_000_000


class Draw(NamedTuple):
    """One use of one example. It depends on the run's seed and the step, and on nothing else."""

    example: int
    seed: int  # for whatever is random in this use: a window, an augmentation, rollouts
    step: int


@dataclass
class Work:
    """One process's part of a step. The step's loss is the batches' sum over the weights' sum."""

    batches: Sequence[Any]  # one forward pass each
    weight: float
    passes: int = 1  # optimizer updates made on these batches
    spare: Any = None  # with no batches, one to run at no weight while other processes work


class Objective(ABC):
    """Subclass it and write `loss`. Keep no state between steps, and a run resumes exactly."""

    best_by = "loss"  # the validation metric that chooses the weights to keep
    higher_is_better = False
    replica: "Replica"  # set by the loop: device, dtype, config, metrics, share(), whole_model()

    def __init__(self, model: nn.Module, examples: int) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
        self.model = model
        self.examples = whole_number("The number of examples", examples, most=MAX_EXAMPLES)

    @abstractmethod
    def loss(self, model: Any, batch: Any) -> Tensor:
        """The SUM of a batch's losses. Use `model`, which has the adapters and shards."""

    def prepare(self, draws: Sequence[Draw]) -> Work:
        """Split this process's draws into batches. As it stands, a batch is a list of draws."""
        return Work(self.micro_batches(draws), weight=len(draws))

    def validate(self) -> Mapping[str, float | Mean]:
        """Metrics of `self.replica.whole_model()`, or none. Every process calls it."""
        return {}

    def start(self, replica: "Replica") -> None:
        """Called once, while the model has the weights it came with, in a resumed run too."""
        self.replica = replica

    def identity(self) -> Mapping[str, Any]:
        """JSON values that a resumed run must share with its checkpoint, such as a data digest."""
        return {}

    def blocks(self) -> list[str]:
        """The repeated modules' names: the units of sharding and of gradient checkpointing."""
        return list(_listed_modules(self.model, ""))

    def micro_batches(self, items: Sequence[Any]) -> list[Sequence[Any]]:
        size = self.replica.config.micro_batch_size or max(len(items), 1)
        return [items[start : start + size] for start in range(0, len(items), size)]


def _listed_modules(module: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in module.named_children():
        is_layer = next(child.children(), None) is None
        if isinstance(module, nn.ModuleList) and not (is_layer or isinstance(child, nn.ModuleList)):
            yield prefix + name
        else:
            yield from _listed_modules(child, f"{prefix}{name}.")


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1, np.uint64)[0] >> 1)


def draw(examples: int, count: int, seed: int, step: int) -> list[Draw]:
    """A step's draws, from passes over all the examples, each in a new order."""
    draws = []
    for place in range(step * count, (step + 1) * count):
        epoch, offset = divmod(place, examples)
        example = int(_order(examples, seed, epoch)[offset])
        draws.append(Draw(example, derive_seed(seed, 1, place), step))
    return draws


@lru_cache(maxsize=1)
def _order(examples: int, seed: int, epoch: int) -> np.ndarray:
    order = np.arange(examples, dtype=np.int32)
    np.random.default_rng(derive_seed(seed, 2, epoch)).shuffle(order)
    return order
