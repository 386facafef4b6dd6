"""CoCo's training: an optional warm start, GRPO on the language model, then the forecaster."""

import json
import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from tsrt.context import folders
from tsrt.context.config import CocoConfig
from tsrt.context.language import Examples, reward
from tsrt.context.reader import Prompter, Reader
from tsrt.context.windows import DataSet, Windows, training_windows
from tsrt.errors import InputError, require_extra, warn
from tsrt.files import atomic_file
from tsrt.forecast.forecaster import Forecaster
from tsrt.forecast.provenance import record_seen
from tsrt.llm import Chat, LocalLLM, load_pretrained
from tsrt.models.checkpoints import CONFIG, checksum
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.hardware import PRECISIONS, resolve_device
from tsrt.ops.linear import float_type

if TYPE_CHECKING:
    from tsrt.training.loop import Result

log = logging.getLogger(__name__)


def train_coco(
    data: DataSet | Sequence[DataSet],
    out: str | PathLike[str],
    config: CocoConfig | str | PathLike[str] = "paper",
    *,
    holdout: float = 0.2,
    resume: bool = False,
    progress: bool = True,
) -> dict[str, "Result"]:
    """Train, and write one folder that `ContextForecaster.from_pretrained` loads.

    `config` may be "paper", "cpu" or a TOML file. The last `holdout` of each series, a share, is
    never seen. Returns each stage's result.
    """
    require_extra("train", "accelerate", "peft")
    sets = [data] if isinstance(data, DataSet) else list(data)
    config = config if isinstance(config, CocoConfig) else CocoConfig.load(config)
    if not sets or not config.stages():
        raise InputError("Training needs a data set, and a [warm_start], [grpo] or [tuning] table.")
    folder = _checked_folder(out, resume)
    training, validation = training_windows(
        sets, holdout, config.prompt.note_steps, config.context_length
    )
    validation = validation.spread(config.validation_windows)
    _describe(training, validation)
    return _Run(config, folder, training, validation, resume, progress).finish()


class _Run:
    """Each stage keeps its last checkpoint until the end, so a resume passes quickly through it."""

    def __init__(
        self,
        config: CocoConfig,
        folder: Path,
        training: Windows,
        validation: Windows,
        resume: bool,
        progress: bool,
    ) -> None:
        self.config, self.folder, self.resume, self.progress = config, folder, resume, progress
        self.training, self.validation = training, validation
        self.results: dict[str, Result] = {}
        self.is_main = os.environ.get("RANK", "0") == "0"
        first = next(iter(config.stages().values()))
        device, rank = resolve_device(first.device), os.environ.get("LOCAL_RANK")
        self.device = f"cuda:{rank}" if rank and device.type == "cuda" else str(device)
        self.forecaster = Forecaster.from_pretrained(
            config.forecaster, self.device, first.precision
        )
        if config.tuning and not isinstance(self.forecaster.model, Chronos2):
            raise InputError(
                f"Only Chronos-2 can be tuned, and {config.forecaster} is another model. Remove "
                "the [tuning] table, and step 1 still trains against it."
            )
        self.start = folders.own_llm(config.llm)
        self.llm, self.tokenizer = load_pretrained(self.start.name, torch.float32)
        self.prompter = Prompter(config.prompt, config.text_tokens, Chat(self.tokenizer))

    def finish(self) -> dict[str, "Result"]:
        from tsrt.training import GRPO, Supervised  # these import accelerate

        config, llm, tokenizer = self.config, self.llm, self.tokenizer
        self._keep_settings()
        self.prompter.warn_of_cuts([window.case for window in self.training.spread(32)])
        held = Examples(self.validation, self.prompter)
        if config.warm_start:
            examples = Examples(self.training, self.prompter, config.warm_start.textless)
            self._train("warm_start", Supervised(llm, tokenizer, examples, validation=held))
            if config.grpo:
                self._save_llm(folders.WARM_LLM)
        if config.grpo:
            examples, gain = (
                Examples(self.training, self.prompter),
                partial(reward, self.forecaster),
            )
            self._train("grpo", GRPO(llm, tokenizer, examples, gain, validation=held))
        self._save_llm(folders.LLM)
        if config.tuning:
            from tsrt.context.tuning import CovariateLoss

            sampler = LocalLLM(llm, tokenizer, self.device, self.forecaster.precision)
            reader = Reader(sampler, config.prompt, config.text_tokens, config.samples, seed=0)
            windows = self.training.spread(config.tuning.windows or len(self.training))
            module = self.forecaster.model.requires_grad_()
            self._train("tuning", CovariateLoss(module, reader, windows, self.validation))
        if self.is_main:
            self._save()
        return self.results

    def _keep_settings(self) -> None:
        """The loop checks each stage's own settings on a resume; here, the data and the rest."""
        shared = {k: v for k, v in asdict(self.config).items() if k not in self.config.stages()}
        windows = checksum([self.training.places, self.validation.places])
        shared["data checksums"] = [*(data.checksum() for data in self.training.sets), windows]
        text, path = json.dumps(shared, indent=2), self.folder / folders.RUN / "settings.json"
        if self.resume and path.exists() and path.read_text() != text:
            raise InputError(
                f"{self.folder} holds another run. Resume with the same data, notes and holdout, "
                f"and the settings in {path}."
            )
        if self.is_main:
            with atomic_file(path) as draft:
                draft.write_text(text)

    def _train(self, stage: str, objective: Any) -> None:
        from tsrt.training import train

        settings, run = getattr(self.config, stage), self.folder / folders.RUN / stage
        if self.is_main:
            log.info(f"Stage {stage}: {settings.steps:,} steps of {settings.batch_size:,} windows.")
        result = train(objective, settings, run, resume=self.resume, progress=self.progress)
        self.results[stage] = result
        if self.is_main and not result.kept_step:
            warn(f"Stage {stage} did not improve on validation, so its start was kept.")

    def _save_llm(self, place: str) -> None:
        """In the type that sampling will use. A copy is cast, since training may go on."""
        if self.is_main:
            from tsrt.training.replica import twin

            cast = twin(self.llm).to("cpu", float_type(PRECISIONS[self.forecaster.precision]))
            folders.write_llm(self.folder / place, cast, self.tokenizer)

    def _save(self) -> None:
        config, tuned = self.config, {name for name, r in self.results.items() if r.kept_step}
        seen = _seen(self.training, self.validation)
        if "tuning" in tuned:
            known = self.forecaster.model.provenance
            steps = min(config.context_length, self.forecaster.context_length)
            added = {"seen": known.get("seen", []) + seen, "context_length": steps}
            self.forecaster.model.provenance = {**known, **added}
        self.forecaster.save_pretrained(self.folder / folders.FORECASTER)
        folders.write_seen(self.folder, [*self.start.seen, *seen])
        saved = folders.Saved(
            samples=config.samples,
            text_tokens=config.text_tokens,
            prompt=config.prompt,
            base_llm=_lasting(config.llm) if tuned - {"tuning"} else None,
            base_forecaster=_lasting(config.forecaster) if "tuning" in tuned else None,
            context_length=config.context_length,
        )
        folders.write_config(self.folder, saved)
        for stage in self.results:
            shutil.rmtree(self.folder / folders.RUN / stage / "checkpoints", ignore_errors=True)


def _checked_folder(out: str | PathLike[str], resume: bool) -> Path:
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out} is a file. Give a folder for the trained models.")
    if (folder / CONFIG).exists():
        raise InputError(f"{out} already holds a model. Give another folder, or remove it.")
    traces = folders.LLM, folders.FORECASTER, f"{folders.RUN}/*/checkpoints/*"
    if not resume and any(any(folder.glob(name)) for name in traces):
        raise InputError(f"{out} already holds a run. Resume it, or give another folder.")
    return folder


def _describe(training: Windows, validation: Windows) -> None:
    written = sum(
        training.sets[owner].notes[series].model_written
        for owner, series in training.places[:, :2].tolist()
    )
    log.info(
        f"Training on {len(training):,} windows, {written:,} of them from series with "
        f"model-written notes, and validating on {len(validation):,}."
    )


def _seen(training: Windows, validation: Windows) -> list[Any]:
    ends = [[0] * len(data.panel.series) for data in training.sets]
    for owner, series, _, origin in [*training.places.tolist(), *validation.places.tolist()]:
        ends[owner][series] = max(ends[owner][series], origin + training.sets[owner].horizon)
    return [
        r for data, e in zip(training.sets, ends, strict=True) for r in record_seen(data.panel, e)
    ]


def _lasting(name: str) -> str:
    """A name that means the same from any working folder."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name
