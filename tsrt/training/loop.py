"""The one training loop."""

import dataclasses
import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tsrt.errors import InputError, require_extra
from tsrt.progress import progress_bar
from tsrt.training import checkpoints
from tsrt.training.config import TrainingConfig
from tsrt.training.metrics import LOG, Mean, Record, open_logs
from tsrt.training.objective import Objective, derive_seed, draw
from tsrt.training.replica import Replica, assign, local, whole

# Settings that leave a run the same run, but for rounding.
FREE_ON_RESUME = (
    *("device", "parallelism", "micro_batch_size", "gradient_checkpointing"),
    *("save_every", "tensorboard"),
)
ADAPTER = "adapter"
MOMENTS = ("exp_avg", "exp_avg_sq")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    steps: int  # fewer than asked if patience ran out
    kept_step: int  # whose weights the model now has; 0 is the weights it came with
    validation: dict[int, Record]  # by step
    history: list[Record]  # the log's records
    is_main_process: bool  # the one that should save the model and print


def train(
    objective: Objective,
    config: TrainingConfig | None = None,
    folder: str | PathLike[str] | None = None,
    *,
    resume: bool = False,
    progress: bool = True,
) -> Result:
    """Tune `objective.model` in place; it ends as a plain module, in eval mode, on the device.

    `folder` takes logs and checkpoints. `resume` goes on from its checkpoint, if it has one.
    """
    config = config or TrainingConfig()
    if not isinstance(objective, Objective) or not isinstance(config, TrainingConfig):
        raise InputError("train takes an Objective, then a TrainingConfig.")
    path = None if folder is None else Path(folder).expanduser()
    if path is None and resume:
        raise InputError("resume needs the folder of the run.")
    if path is not None and not resume and _holds_run(path):
        raise InputError(f"{path} already holds a run. Resume it, or give another folder.")
    if path is not None and config.tensorboard:
        require_extra("train", "tensorboard")
    trainer = Trainer(objective, config)
    if path is not None and resume:
        trainer.restore(path)
    return trainer.run(path, progress)


def _holds_run(folder: Path) -> bool:
    """A run that was refused before its first record leaves an empty log, and nothing to lose."""
    has_log = (folder / LOG).exists() and (folder / LOG).stat().st_size > 0
    return has_log or any((folder / name).exists() for name in (checkpoints.CHECKPOINTS, ADAPTER))


class Trainer:
    """A run's state. `train` drives it; call `step` yourself to do otherwise."""

    def __init__(self, objective: Objective, config: TrainingConfig) -> None:
        self.objective, self.config = objective, config
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)  # peft draws adapters on the CPU
            self.replica = Replica(objective, config)
        objective.start(self.replica)
        self.identity = _identity(objective, config)
        self.parameters = self.replica.trainable()
        matrices = [p for p in self.parameters.values() if p.ndim > 1]
        vectors = [p for p in self.parameters.values() if p.ndim <= 1]
        groups: list[Any] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
        self.optimizer = torch.optim.AdamW(
            groups,
            betas=(config.beta1, config.beta2),
            weight_decay=config.weight_decay,
            fused=True,
        )
        self.steps = self.updates = self.best_step = 0
        self.best: dict[str, Tensor] = {}  # this process's shards, in host memory
        self.validation: dict[int, Record] = {}
        self.history: list[Record] = []

    def run(self, folder: Path | None, progress: bool) -> Result:
        config, main = self.config, self.replica.rank == 0
        self.replica.accelerator.wait_for_everyone()  # all have seen the folder as it was
        with (
            open_logs(folder if main else None, self.history, config.tensorboard) as write,
            progress_bar("Training", config.steps, progress and main) as advance,
        ):
            advance(self.steps)
            if self.steps == 0 and (untuned := self.validate()):
                self.history.append({"step": 0, **untuned})
                write(self.history[-1])
            while not self._finished():
                record = self.step()
                if self.steps % config.validate_every == 0 or self.steps == config.steps:
                    record |= self.validate()
                self.history.append(record)
                write(record)
                every = config.save_every
                if folder and every and (self.steps % every == 0 or self._finished()):
                    self.save(folder)
                advance(1)
        return self._finish(folder)

    def step(self) -> Record:
        """Draw a batch and update the weights; returns the step's metrics."""
        started, config, replica = time.perf_counter(), self.config, self.replica
        rate = config.rate(self.steps)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        draws = draw(self.objective.examples, config.batch_size, config.seed, self.steps)
        with self._seeded(3, self.steps, replica.rank):
            with torch.no_grad():
                work = self.objective.prepare(replica.share(draws))
            for _ in range(work.passes):
                with torch.enable_grad():
                    has_gradient = replica.backward(work)
                if has_gradient:
                    self._update()
        self.steps += 1
        record = {"step": self.steps, **replica.metrics.pool(), "learning_rate": rate}
        return record | {"seconds": time.perf_counter() - started}

    @torch.no_grad()
    def _update(self) -> None:
        for parameter in self.parameters.values():
            if parameter.grad is None:  # unused by this batch; DDP and FSDP would make it 0
                parameter.grad = torch.zeros_like(parameter)
        parameters = list(self.parameters.values())
        norm = whole(torch.nn.utils.get_total_norm([p.grad for p in parameters]))  # type: ignore[misc]
        if not math.isfinite(size := norm.item()):
            raise InputError(
                f"The gradient is not finite at step {self.steps + 1}, and was not applied. "
                "Lower learning_rate, or look for infinite or missing values in the data."
            )
        if 0 < self.config.max_grad_norm < size:
            shards = [local(p.grad) for p in parameters if p.grad is not None]
            torch._foreach_mul_(shards, self.config.max_grad_norm / size)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.updates += 1
        self.replica.metrics.add("gradient_norm", size)

    @torch.no_grad()
    def validate(self) -> Record:
        """Score the present weights, and remember them if they are the best so far."""
        with self._seeded(4, self.replica.rank):
            for name, value in self.objective.validate().items():
                self.replica.metrics.add(name, *(value if isinstance(value, Mean) else (value,)))
        if not (scores := self.replica.metrics.pool()):
            return {}
        if (wanted := self.objective.best_by) not in scores:
            raise InputError(
                f"Validation gave {', '.join(scores)}, but no {wanted} to choose by. "
                f"Make sure that some validation example has a {wanted} that is a number."
            )
        self.validation[self.steps] = scores
        if len(self.validation) == 1 or self._cost(self.steps) < self._cost(self.best_step):
            self.best_step = self.steps
            if self.config.keep == "best":
                changing = self.replica.changing().items()
                self.best = {name: local(tensor).to("cpu", copy=True) for name, tensor in changing}
        return {f"validation/{name}": value for name, value in scores.items()}

    def _cost(self, step: int) -> float:
        score = self.validation[step][self.objective.best_by]
        if math.isnan(score):
            return math.inf
        return -score if self.objective.higher_is_better else score

    def _finished(self) -> bool:
        stale = sum(step > self.best_step for step in self.validation)
        return self.steps >= self.config.steps or stale >= (self.config.patience or math.inf)

    @contextmanager
    def _seeded(self, *place: int) -> Iterator[None]:
        """Torch's randomness is a function of the step, so there is no generator state to save."""
        device, seed = self.replica.device, derive_seed(self.config.seed, *place)
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(seed)
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(seed)
            yield

    def _finish(self, folder: Path | None) -> Result:
        replica = self.replica
        for name, tensor in replica.changing().items():
            if name in self.best:
                local(tensor).copy_(self.best[name])
        replica.whole_model()
        if folder and replica.adapters and not replica.adapters.trained_fully:
            weights = replica.weights()
            if replica.rank == 0:
                replica.adapters.save(folder / ADAPTER, weights)
        kept_step = self.best_step if self.best else self.steps
        return Result(self.steps, kept_step, self.validation, self.history, replica.rank == 0)

    def _stored(self) -> dict[str, Tensor]:
        tensors = {f"model/{name}": tensor for name, tensor in self.replica.changing().items()}
        for name, parameter in self.parameters.items():
            if state := self.optimizer.state.get(parameter):
                tensors |= {f"{moment}/{name}": state[moment] for moment in MOMENTS}
        return tensors

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        def gathered() -> Iterator[tuple[str, Tensor]]:
            for name, tensor in self._stored().items():
                yield name, whole(tensor)
            for name, tensor in self.replica.changing().items():
                if name in self.best:
                    best = torch.empty_like(tensor)
                    local(best).copy_(self.best[name])
                    yield f"best/{name}", whole(best)

        state = {key: getattr(self, key) for key in _STATE}
        if self.replica.rank == 0:
            checkpoints.save_checkpoint(folder, self.steps, state, gathered())
        else:
            for _ in gathered():  # gathering takes every process
                pass
        self.replica.accelerator.wait_for_everyone()

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        if not (found := checkpoints.find_checkpoints(folder)):
            log.info("%s has no checkpoint, so training starts at the first step.", folder)
            return
        state = checkpoints.read_state(found[-1])
        for key, now in self.identity.items():
            if (then := state["identity"].get(key, now)) != now:
                raise InputError(
                    f"{folder} holds another run: its {key} is {then!r}, and this one's is "
                    f"{now!r}. Resume with the same model, data and settings, or use a new folder."
                )
        for key in _STATE:
            setattr(self, key, state[key])
        self.validation = {int(step): scores for step, scores in state["validation"].items()}
        for parameter in self.parameters.values() if self.updates else ():
            self.optimizer.state[parameter] = {
                "step": torch.tensor(float(self.updates), device=parameter.device),
                **{moment: torch.zeros_like(parameter) for moment in MOMENTS},
            }

        def load(targets: dict[str, Tensor]) -> None:
            values = checkpoints.read_tensors(found[-1], targets)
            for target, value in zip(targets.values(), values, strict=True):
                assign(target, value)

        if self.validation and self.config.keep == "best":
            changing = self.replica.changing()
            load({f"best/{name}": tensor for name, tensor in changing.items()})
            self.best = {name: local(t).to("cpu", copy=True) for name, t in changing.items()}
        load(self._stored())
        log.info("Resuming after step %d of %d.", self.steps, self.config.steps)


_STATE = ("identity", "steps", "updates", "best_step", "validation", "history")


def _identity(objective: Objective, config: TrainingConfig) -> dict[str, Any]:
    settings = {k: v for k, v in dataclasses.asdict(config).items() if k not in FREE_ON_RESUME}
    # What trains may start from new random values; the checkpoint replaces them.
    fixed = [
        p if config.lora or not p.requires_grad else p.new_empty((*p.shape, 0))
        for p in objective.model.parameters()
    ]
    facts = {"model checksum": checkpoints.fingerprint(fixed), "examples": objective.examples}
    return json.loads(json.dumps({**settings, **facts, **objective.identity()}))
