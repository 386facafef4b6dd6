"""A whole run: each stage in turn, and the folders that it leaves."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from tsrt.align.checkpoint import KIND, Origin, save_network
from tsrt.align.language import Windows
from tsrt.align.metrics import Channels, select_metrics
from tsrt.align.network import Network, keep_layers, new_network
from tsrt.align.projector import ProjectorConfig
from tsrt.align.training.lessons import Teacher
from tsrt.align.training.reading import Reading, columns
from tsrt.align.training.recipe import Recipe
from tsrt.align.training.reinforcement import Reinforcement
from tsrt.align.training.warm_start import WarmStart
from tsrt.embed.encoder import Encoder
from tsrt.errors import InputError
from tsrt.llm import load_pretrained
from tsrt.models.checkpoints import check_destination
from tsrt.training.config import TrainingConfig
from tsrt.training.loop import Result, train
from tsrt.training.objective import Objective, derive_seed

RUNS, WARM_START = "runs", "warm-start"
log = logging.getLogger(__name__)


def train_align(
    recipe: Recipe,
    out: str | PathLike[str],
    files: Sequence[Sequence[Channels]] = (),
    *,
    device: str = "auto",
    precision: str = "auto",
    resume: bool = False,
    progress: bool = True,
) -> dict[str, Result]:
    """Train a model into `out`, and return each stage's result.

    `files` has a list of series for each of your files. If GRPO follows a warm start, the model
    from before it is saved too, in `out`/warm-start.
    """
    folder = Path(out).expanduser()
    _check(recipe, folder, resume)
    network, teacher = _load(recipe, Windows(files) if files else None, device, precision)
    source, data = Path(recipe.encoder).expanduser(), recipe.data
    encoder = str(source.resolve()) if source.is_dir() else recipe.encoder
    origin = Origin(encoder, teacher.checksum, teacher.metrics, data.longest, data.max_channels)
    results: dict[str, Result] = {}

    def placed[ConfigT: TrainingConfig](config: ConfigT, stage: int) -> ConfigT:
        seed = derive_seed(recipe.seed, stage, config.seed)
        chosen: dict[str, Any] = {"device": device, "precision": precision}
        return dataclasses.replace(
            config, seed=seed, **{key: value for key, value in chosen.items() if value != "auto"}
        )

    def run(name: str, objective: Objective, config: TrainingConfig) -> bool:
        log.info("Stage %s: %s steps.", name, f"{config.steps:,}")
        started, logs = time.process_time(), folder / RUNS / name
        results[name] = train(objective, config, logs, resume=resume, progress=progress)
        log.info("It took %.1f minutes of CPU time.", (time.process_time() - started) / 60)
        return results[name].is_main_process

    def tune(name: str, objective: Objective, config: TrainingConfig, home: Path) -> None:
        if run(name, objective, _with_lora(config, recipe, objective)):
            save_network(home, network, teacher.tokenizer, origin)

    if recipe.reading:
        reading = placed(recipe.reading, 0)
        run("reading", Reading(network.projector.reader, teacher, reading, progress), reading)
    for name in recipe.frozen:
        for parameter in _named(network, name):
            parameter.requires_grad_(False)
    if recipe.warm_start:
        warm, home = placed(recipe.warm_start, 1), folder / WARM_START if recipe.grpo else folder
        tune("warm_start", WarmStart(network, teacher, warm), warm, home)
    if recipe.grpo:
        tune("grpo", Reinforcement(network, teacher), placed(recipe.grpo, 2), folder)
    return results


def _check(recipe: Recipe, folder: Path, resume: bool) -> None:
    check_destination(folder, KIND)
    if folder.exists() and any(folder.iterdir()) and not (resume and (folder / RUNS).is_dir()):
        raise InputError(f"{folder} is not empty. Resume the run in it, or give another folder.")
    needed = len(columns(select_metrics(recipe.data.metrics)))
    if recipe.reading and not 0 < needed <= recipe.projector.features:
        raise InputError(
            f"[reading] would fit {needed} features, and [projector] has "
            f"{recipe.projector.features}. Raise features, or leave [reading] out."
        )


def _load(
    recipe: Recipe, windows: Windows | None, device: str, precision: str
) -> tuple[Network, Teacher]:
    encoder = Encoder.from_pretrained(recipe.encoder, device, precision)
    llm, tokenizer = load_pretrained(recipe.llm, None if recipe.lora else torch.float32)
    if recipe.llm_layers:
        keep_layers(llm, recipe.llm_layers)
    config = ProjectorConfig(
        encoder_width=encoder.width,
        llm_width=llm.get_input_embeddings().weight.shape[1],
        **dataclasses.asdict(recipe.projector),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        network = new_network(config, llm, tokenizer)
    for name in recipe.frozen:
        if not _named(network, name):
            raise InputError(f"frozen: no parameter has {name!r} in its path. Try reader or llm.")
    return network, Teacher(recipe, encoder, tokenizer, windows)


def _named(network: Network, name: str) -> list[torch.nn.Parameter]:
    return [p for path, p in network.named_parameters() if f".{name}." in f".{path}."]


def _with_lora(config: TrainingConfig, recipe: Recipe, objective: Objective) -> TrainingConfig:
    if (lora := config.lora or recipe.lora) is None:
        return config
    parameters = objective.model.named_parameters()
    new = [name for name, p in parameters if p.requires_grad and not name.startswith("llm.")]
    lora = dataclasses.replace(lora, train_fully=(*lora.train_fully, *new))
    return dataclasses.replace(config, lora=lora)
