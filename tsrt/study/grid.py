"""The study: every combination is trained and tested once, and its row kept in a folder."""

import hashlib
import json
import logging
import shutil
import time
from dataclasses import asdict, dataclass, replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, get_args

import pandas as pd

from tsrt.errors import InputError
from tsrt.files import atomic_file
from tsrt.models.vision.checkpoint import read_vision_config
from tsrt.names import ImagingMethod
from tsrt.study.classifying import Classifying
from tsrt.study.fitting import Run
from tsrt.study.forecasting import Forecasting
from tsrt.study.perturbations import perturbation
from tsrt.study.recipe import Mode, Perturbation, Recipe
from tsrt.training.config import Settings

Task = Forecasting | Classifying
SETTINGS, ROWS, RUNS = "study.json", "rows", "runs"
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Grid(Settings):
    """With no models, methods or look-backs, the task's default."""

    models: tuple[str, ...] = ()
    methods: tuple[ImagingMethod, ...] = ()
    tunes: tuple[Mode, ...] = ("frozen",)
    context_lengths: tuple[int, ...] = ()
    perturbations: tuple[Perturbation, ...] = get_args(Perturbation)


class Cell(NamedTuple):
    model: str
    method: Any
    tune: Any
    context_length: int | None


def run_study(
    task: Task, grid: Grid, out: str | PathLike[str], recipe: Recipe | None = None
) -> pd.DataFrame:
    """A row for each combination. Those that `out` already holds are not run again."""
    recipe, folder = (recipe or Recipe()).with_defaults(**task.defaults), Path(out).expanduser()
    axes = (
        grid.models or [task.default_model],
        grid.methods or [recipe.method],
        grid.tunes or [recipe.tune],
        grid.context_lengths or [None],
    )
    cells = list(dict.fromkeys(Cell(*values) for values in product(*axes)))
    for method, tune, context_length in product(*axes[1:]):  # refuse now, not hours in
        task.check(replace(recipe, method=method, tune=tune), context_length)
    for model in axes[0]:
        read_vision_config(model)
    shared = {k: v for k, v in asdict(recipe).items() if k not in ("tune", "method", "device")}
    _claim(folder, {**task.identity(), **shared})

    rows = []
    for place, cell in enumerate(cells, start=1):
        key = hashlib.sha256(json.dumps(cell).encode()).hexdigest()[:16]
        path, run = folder / ROWS / f"{key}.json", folder / RUNS / key
        row = _read(path)
        done = bool(row) and all(name in row for name in grid.perturbations)
        title = ", ".join(str(value) for value in cell if value is not None)
        log.info(f"{place} of {len(cells)}: {title}{': done before' * done}.")
        if not done:
            settings = replace(recipe, method=cell.method, tune=cell.tune)
            row |= _run_cell(task, cell, settings, grid.perturbations, run)
            _write(path, row)
            shutil.rmtree(run, ignore_errors=True)
        rows.append(row)
    unasked = [name for name in get_args(Perturbation) if name not in grid.perturbations]
    return pd.DataFrame(rows).drop(columns=unasked, errors="ignore")


def _run_cell(
    task: Task, cell: Cell, recipe: Recipe, perturbations: tuple[str, ...], run: Path
) -> dict[str, Any]:
    trained = task.train(cell.model, recipe, cell.context_length, Run(run, resume=run.exists()))
    spoiled = {
        name: task.test(trained.model, perturbation(name, recipe.seed))[0][task.metric]
        for name in perturbations
    }
    started = time.perf_counter()
    scores, count = task.test(trained.model, perturbation("none", recipe.seed))
    return {
        **{"model": cell.model, "method": cell.method, "tune": cell.tune},
        **scores,
        **spoiled,
        "epoch": trained.kept_epoch,
        "parameters": trained.parameters,
        "tuned": trained.tuned_parameters,
        "train_s": trained.seconds,
        "test_ms": 1000 * (time.perf_counter() - started) / count,
    }


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """Rows of other data or settings would not be comparable."""
    if stored := _read(folder / SETTINGS):
        for key, now in json.loads(json.dumps(settings)).items():
            if stored.get(key) != now:
                raise InputError(
                    f"{folder} holds another study: its {key} is {stored.get(key)!r}, and this "
                    f"one's is {now!r}. Use the same data and settings, or another folder."
                )
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and holds no study. Give a new or empty folder.")
    else:
        _write(folder / SETTINGS, settings)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Remove it, to make it again.") from error


def _write(path: Path, content: dict[str, Any]) -> None:
    with atomic_file(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
