"""Epochs on the shared loop, with the one to keep chosen on validation data."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import torch
from torch import nn

from tsrt.errors import require_extra, warn
from tsrt.forecast.tuning import run_folder
from tsrt.models.hardware import PRECISIONS, resolve_device, resolve_precision
from tsrt.models.layers import pack
from tsrt.study.recipe import Recipe
from tsrt.training.config import TrainingConfig

if TYPE_CHECKING:
    from tsrt.study.objective import Examples


@dataclass(frozen=True)
class Trained:
    model: Any  # a Forecaster or an ImageClassifier, with the weights of `kept_epoch`
    validation: pd.DataFrame  # a row for each epoch; 0 is the pretrained model, if it can predict
    kept_epoch: int
    parameters: int
    tuned_parameters: int
    seconds: float
    is_main_process: bool


@dataclass(frozen=True)
class Run:
    """Where the log and the checkpoints go, if anywhere."""

    folder: Path | None = None
    resume: bool = False
    progress: bool = True

    @classmethod
    def into(cls, out: str | PathLike[str] | None, resume: bool, progress: bool) -> Self:
        return cls(None if out is None else run_folder(out), resume, progress)

    def save(self, trained: Trained) -> Trained:
        """Write the model beside the run, whose checkpoints are then not needed."""
        if self.folder is not None and trained.is_main_process:
            trained.model.save_pretrained(self.folder.parent)
            shutil.rmtree(self.folder / "checkpoints", ignore_errors=True)
        return trained


NO_FOLDER = Run()


@contextmanager
def seeded(recipe: Recipe) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        yield


def fit(
    network: nn.Module,
    training: "Examples",
    validation: "Examples",
    recipe: Recipe,
    facts: Mapping[str, Any],
    run: Run,
) -> Trained:
    """Tune those of the network's weights that require a gradient, in place, and end on the CPU.

    If they are all in its `head`, that trains alone on its `encoder`'s flattened tokens.
    """
    require_extra("train", "accelerate")
    from tsrt.study.objective import PASS_IMAGES, Features, Fit, totals  # they need accelerate
    from tsrt.training.loop import train

    started, device = time.perf_counter(), resolve_device(recipe.device)
    dtype = PRECISIONS[resolve_precision(recipe.precision, device)]
    tuned = {name: p.numel() for name, p in network.named_parameters() if p.requires_grad}
    steps = -(-len(training) // recipe.batch_size)
    if not tuned:
        every = range(len(validation))
        sums = totals(pack(network, device, dtype), validation, every, device)
        scores = {0: {name: total / validation.weight(every) for name, total in sums.items()}}
        kept, is_main = 0, os.environ.get("RANK", "0") == "0"
    else:
        module = network
        if all(name.startswith("head.") for name in tuned):
            if device.type == "cuda" and "LOCAL_RANK" in os.environ:
                device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            module = network.get_submodule("head")
            encoder = pack(network.get_submodule("encoder"), device, dtype)
            training, validation = (Features(x, encoder, device) for x in (training, validation))
        config = TrainingConfig(
            steps=steps * (recipe.epochs or 1),
            batch_size=-(-len(training) // steps),
            learning_rate=recipe.learning_rate,
            schedule="constant",
            seed=recipe.seed,
            device=recipe.device,
            precision=recipe.precision,
            validate_every=steps,
            save_every=steps * -(-20 // steps),
            patience=recipe.patience or None,
            tensorboard=False,
            gradient_checkpointing=training.images > PASS_IMAGES[device.type],
        )
        facts = {**facts, "tune": recipe.tune, "method": recipe.method}
        untrained = hasattr(network, "head") or recipe.tune == "scratch"
        objective = Fit(module, training, validation, facts, untrained)
        result = train(objective, config, run.folder, resume=run.resume, progress=run.progress)
        scores, kept, is_main = result.validation, result.kept_step, result.is_main_process
    network.cpu().eval()
    table = pd.DataFrame([{"epoch": step // steps, **row} for step, row in scores.items()])
    table = table.drop(columns="cost").assign(kept=table["epoch"] == kept // steps)
    if tuned and not kept:
        warn(
            "No epoch did better on the validation data than the pretrained weights, so those "
            "were kept. Try more data or another learning rate."
        )
    parameters = sum(p.numel() for p in network.parameters())
    seconds = time.perf_counter() - started
    return Trained(None, table, kept // steps, parameters, sum(tuned.values()), seconds, is_main)
