"""Runs that must not depend on the number of processes. Under torchrun, it makes them all."""

import contextlib
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor

from tests.training.language import EXAMPLES, Projected, arbitrary, embed, grpo, grpo_settings
from tests.training.regression import Regression, flat, settings
from tsrt.training import Lora, Supervised, train


class Gated(torch.nn.Module):
    """Most examples skip one layer, so that processes' batches use different parameters."""

    def __init__(self):
        super().__init__()
        self.rare, self.usual = torch.nn.Linear(15, 15), torch.nn.Linear(15, 15)

    def forward(self, x):
        rare = x[:, :1] > x[:, 1:2] + 0.5
        return self.usual(x + rare * self.rare(x) if rare.any() else x)


def branching():
    objective = Regression()
    objective.model.blocks.insert(0, Gated())
    return objective


def mostly_equal(examples, groups):
    """Leaves some process with nothing to learn from in a step."""
    rewards = zip(examples, arbitrary(examples, groups), strict=True)
    return [values if example["index"] in (0, 5) else [1] * 4 for example, values in rewards]


def tied():
    model = Projected()
    model.llm.lm_head.weight = model.llm.model.embed_tokens.weight
    return model


ANSWERED = [example | {"answer": example["prompt"][1:]} for example in EXAMPLES]
SLOW = {"learning_rate": 1e-4}  # Adam scales rounding errors up to the learning rate
RUNS = {
    "regression": lambda **more: (branching(), settings(micro_batch_size=1, **more)),
    "supervised": lambda **more: (
        Supervised(tied(), None, ANSWERED, validation=ANSWERED[:3], prompt=embed),
        settings(steps=2, batch_size=3, micro_batch_size=1, **SLOW, **more),
    ),
    "grpo": lambda **more: (
        grpo(mostly_equal, validation=EXAMPLES[:1]),
        grpo_settings(gradient_checkpointing=True, updates_per_step=2, **SLOW, **more),
    ),
    "grpo-lora": lambda **more: (
        grpo(model=Projected(), prompt=embed),
        grpo_settings(lora=Lora(train_fully=("project",)), kl=0.1, **SLOW, **more),
    ),
}


def stop_after_three_steps(objective):
    prepare = objective.prepare

    def stopping(draws):
        if draws[0].step == 3:
            raise InterruptedError
        return prepare(draws)

    objective.prepare = stopping
    return objective


def main(folder):
    for parallelism in ("ddp", "fsdp"):
        for name, make in RUNS.items():
            objective, config = make(parallelism=parallelism)
            train(objective, config, folder / f"{name}-{parallelism}")
            replica = objective.replica
            for parameter in replica.model.parameters():
                assert isinstance(parameter, DTensor) == (parallelism == "fsdp")
                if parallelism == "fsdp" and len(parameter) > 1:
                    assert len(parameter.to_local()) < len(parameter)
            path = folder / f"{name}-{parallelism}-{replica.rank}.safetensors"
            save_file({"weights": flat(objective.model)}, path)

        for run in ("left", "resumed"):
            objective, config = RUNS["regression"](parallelism=parallelism, save_every=3)
            with contextlib.suppress(InterruptedError):
                train(stop_after_three_steps(objective), config, folder / f"{run}-{parallelism}")
        objective = branching()
        train(objective, config, folder / f"resumed-{parallelism}", resume=True)
        path = folder / f"resumed-{parallelism}-{objective.replica.rank}.safetensors"
        save_file({"weights": flat(objective.model)}, path)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
