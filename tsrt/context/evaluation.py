"""CoCo beside its baselines, ablations and controls, on the same held-out windows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsrt.context import folders
from tsrt.context.cases import Case
from tsrt.context.config import CocoConfig
from tsrt.context.covariates import COVARIATES, refine
from tsrt.context.forecaster import ContextForecaster
from tsrt.context.language import forecast_gains
from tsrt.context.reader import Reader
from tsrt.context.trust import Hint, trust_fully
from tsrt.context.windows import DataSet, Window, Windows, held_out_windows
from tsrt.data.tasks import Floats
from tsrt.data.wording import listed
from tsrt.errors import InputError, warn, whole_number
from tsrt.forecast.forecaster import Forecaster
from tsrt.forecast.provenance import Record, seen_steps
from tsrt.llm import LLM
from tsrt.names import DEFAULT_FORECASTER
from tsrt.progress import progress_bar

BASELINE = "numbers only"
METHODS = (
    *(BASELINE, "LLM only", "CoCo", "CoCo, full trust"),
    *(f"{name} covariate alone" for name in COVARIATES),
    *("shuffled text", "shuffled text, full trust", "numbers only, tuned", "no tuning"),
    *("warm start alone", "step 1 alone", "step 2 alone", "warm start and step 2"),
)
# Each has one thing more than the one before it.
LADDER = ("no tuning", "warm start alone", "step 1 alone", "CoCo, full trust", "CoCo")
SUMMARY = ("relative_mae", "low", "high", "average_rank", "trust")
RESAMPLES, INTERVAL = 2000, (0.025, 0.975)


class Estimate(NamedTuple):
    """A value, and its 95% interval from resampling the windows."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "{:+.3f} (95% interval {:+.3f} to {:+.3f})".format(*self)


@dataclass(frozen=True)
class Evaluation:
    windows: pd.DataFrame  # data_set, window, method, mae, trust
    rewards: pd.DataFrame  # each window's mean reward before and after GRPO; empty with no GRPO

    def table(self) -> pd.DataFrame:
        """A row a method: its MAE on each set, the mean ratio to the baseline's, rank and trust."""
        mae = self.windows.pivot_table("mae", "method", "data_set", sort=False)
        ratios = [_estimate(self._ratios[method].to_numpy()) for method in mae.index]
        summary = pd.DataFrame(ratios, mae.index, SUMMARY[:3]).assign(
            average_rank=mae.rank().mean(axis=1),
            trust=self.windows.groupby("method")["trust"].mean(),
        )
        return pd.concat([mae, summary], axis=1).rename_axis("method").reset_index()

    def changes(self) -> dict[tuple[str, str], Estimate]:
        """What each stage of training, and then the default trust, does to the relative MAE."""
        ratios = self._ratios
        steps = pairwise(method for method in LADDER if method in ratios)
        return {(a, b): _estimate((ratios[b] - ratios[a]).to_numpy()) for a, b in steps}

    def reward_gain(self) -> Estimate:
        """What GRPO added to the reward, paired by window."""
        gains = (self.rewards["after"] - self.rewards["before"]).dropna().to_numpy()
        return _estimate(_resampled_means(gains, np.random.default_rng(0)))

    @cached_property
    def _ratios(self) -> pd.DataFrame:
        """Each method's relative MAE, and below it the same on each resample."""
        rng, ratios = np.random.default_rng(0), []
        for _, rows in self.windows.groupby("data_set", sort=False):
            mae = rows.pivot_table("mae", "window", "method", sort=False)
            means = pd.DataFrame(_resampled_means(mae.to_numpy(), rng), columns=mae.columns)
            ratios.append(means.div(means[BASELINE], axis=0))
        return pd.concat(ratios).groupby(level=0).mean()


def _resampled_means(values: Floats, rng: np.random.Generator) -> Floats:
    """The mean over the first axis, and then that of each resample."""
    count = len(values)
    drawn = [values[rng.integers(count, size=count)].mean(0) for _ in range(RESAMPLES)]
    return np.array([values.mean(0), *drawn])


def _estimate(means: Floats) -> Estimate:
    return Estimate(float(means[0]), *np.quantile(means[1:], INTERVAL).tolist())


def evaluate_coco(
    data: DataSet | Sequence[DataSet],
    model: str | PathLike[str] = DEFAULT_FORECASTER,
    *,
    windows: int = 32,
    holdout: float = 0.2,
    context_length: int | None = None,
    methods: Collection[str] = METHODS,
    progress: bool = True,
    **loading: Any,
) -> Evaluation:
    """Score at most `windows` windows of each data set, from the last `holdout` of its series.

    `model` and `loading` are the arguments of `ContextForecaster.from_pretrained`. A trained
    folder is also scored with each of its stages alone. `methods` limits the rows, and so the work.
    """
    sets = [data] if isinstance(data, DataSet) else list(data)
    if len({one.name for one in sets}) < max(len(sets), 1):
        raise InputError("Give at least one data set, each with a name of its own.")
    if clash := {one.name for one in sets} & {"method", *SUMMARY}:
        raise InputError(f"The table has a column {min(clash)!r} of its own. Rename that data set.")
    if unknown := set(methods := [methods] if isinstance(methods, str) else methods) - {*METHODS}:
        raise InputError(f"There is no method {min(unknown)!r}. Use {listed(METHODS, 99)}.")
    most = whole_number("windows", windows, least=2)
    saved = folders.Saved()
    if folders.is_context_folder(model, revision := loading.get("revision")):
        saved = folders.read_saved(model, revision)
    history = context_length or saved.context_length or CocoConfig().context_length
    history = whole_number("context_length", history, least=2)
    chosen = [held_out_windows(s, holdout, saved.prompt.note_steps, history) for s in sets]
    stages = _Stages(model, saved, loading)
    chosen = [_unseen(stages.whole.seen_in_training, part).spread(most) for part in chosen]
    stages.whole.reader.prompter.warn_of_cuts([w.case for part in chosen for w in part])

    frames, rewards = [], []
    with progress_bar("Scoring", len(sets), progress) as advance:
        for one, part in zip(sets, chosen, strict=True):
            trial = _Trial(stages, list(part))
            frames.append(trial.scores(methods).assign(data_set=one.name))
            rewards.append(trial.rewards(methods))
            advance(1)
    columns = ["data_set", "window", "method", "mae", "trust"]
    return Evaluation(pd.concat(frames)[columns], pd.concat(rewards, ignore_index=True))


class _Stages:
    """The whole model, and its parts as they were before each stage of training."""

    def __init__(self, model: str | PathLike[str], saved: folders.Saved, loading: Any) -> None:
        self.whole = whole = ContextForecaster.from_pretrained(model, **loading)
        self.forecaster, reader = whole.forecaster, whole.reader
        if saved.base_forecaster:
            device, precision = whole.forecaster.device, whole.forecaster.precision
            self.forecaster = Forecaster.from_pretrained(saved.base_forecaster, device, precision)

        def reading(llm: str | Path | LLM, **settings: Any) -> Reader:
            settings |= {"samples": reader.samples, "seed": reader.seed}
            settings |= {"text_tokens": reader.prompter.text_tokens}
            return ContextForecaster(self.forecaster, llm, **settings).reader

        self.untuned = self.warm = self.before_grpo = None
        if saved.base_llm and loading.get("llm") is None:
            folder = Path(model).expanduser()
            self.untuned = reading(saved.base_llm)  # in the published style: it knows no other
            if (folder / folders.WARM_LLM).is_dir():
                self.before_grpo = self.warm = reading(
                    folder / folders.WARM_LLM, prompt=saved.prompt
                )
            elif (folder / folders.RUN / "grpo").is_dir():
                self.before_grpo = reading(self.untuned.llm, prompt=saved.prompt)


class _Trial:
    """One data set's windows. Each model's answers to them are drawn once."""

    def __init__(self, stages: _Stages, windows: list[Window]) -> None:
        self.stages, self.windows = stages, windows
        self.cases, self.actual = [w.case for w in windows], np.stack([w.actual for w in windows])
        self._answers: dict[Reader, list[Floats]] = {}
        self._numbers: dict[Forecaster, Floats] = {}

    def scores(self, methods: Collection[str]) -> pd.DataFrame:
        stages, whole = self.stages, self.stages.whole
        base, tuned = stages.forecaster, whole.forecaster
        full = partial(self._full, whole.reader, tuned)
        rows: dict[str, Callable[[], pd.DataFrame]] = {
            BASELINE: lambda: self._scored(self.numbers(base)[..., 0]),
            "LLM only": self._llm_only,
            "CoCo": lambda: self._auto(self.cases, self.answers(whole.reader)),
            "CoCo, full trust": full,
            **{f"{name} covariate alone": partial(full, [name]) for name in COVARIATES},
            "shuffled text": lambda: self._auto(_shuffled(self.cases), self._misread),
            "shuffled text, full trust": lambda: self._coco(tuned, trust_fully(self._misread)),
        }
        if base is not tuned:
            rows["numbers only, tuned"] = lambda: self._scored(self.numbers(tuned)[..., 0])
        ablations = {
            "no tuning": (stages.untuned or whole.reader, base),
            "warm start alone": (stages.warm, base),
            "step 1 alone": (whole.reader, base),
            "step 2 alone": (stages.untuned or whole.reader, tuned),
            "warm start and step 2": (stages.warm, tuned),
        }
        done = {(whole.reader, tuned)}
        for name, (reader, forecaster) in ablations.items():
            if reader and (reader, forecaster) not in done:
                done.add((reader, forecaster))
                rows[name] = partial(self._full, reader, forecaster)
        scored = {name: score() for name, score in rows.items() if name in (BASELINE, *methods)}
        return pd.concat(scored, names=["method", "window"]).reset_index()

    def rewards(self, methods: Collection[str]) -> pd.DataFrame:
        stages = self.stages
        if stages.before_grpo is None or "step 1 alone" not in methods:
            return pd.DataFrame(columns=["before", "after"])
        means = {}
        for name, reader in ("before", stages.before_grpo), ("after", stages.whole.reader):
            gains = forecast_gains(stages.forecaster, self.windows, self.answers(reader))
            means[name] = [gain.mean() if len(gain) else np.nan for gain in gains]
        return pd.DataFrame(means)

    def answers(self, reader: Reader) -> list[Floats]:
        if reader not in self._answers:
            self._answers[reader] = reader.read(self.cases)
        return self._answers[reader]

    def numbers(self, forecaster: Forecaster) -> Floats:
        if forecaster not in self._numbers:
            tasks, horizon = [case.task for case in self.cases], self.actual.shape[1]
            self._numbers[forecaster] = forecaster.predict_tasks(
                tasks, horizon, [0.5], progress=False
            )
        return self._numbers[forecaster]

    @cached_property
    def _misread(self) -> list[Floats]:
        return self.stages.whole.reader.read(_shuffled(self.cases))

    def _llm_only(self) -> pd.DataFrame:
        whole = self.stages.whole
        pairs = zip(self.answers(whole.reader), self.numbers(whole.forecaster), strict=True)
        return self._scored(np.array([np.median(a, 0) if len(a) else n[:, 0] for a, n in pairs]))

    def _auto(self, cases: Sequence[Case], answers: Sequence[Floats]) -> pd.DataFrame:
        whole = self.stages.whole
        numbers = self.numbers(whole.forecaster)[..., 0]
        return self._coco(whole.forecaster, whole.hints(cases, answers, numbers, progress=False))

    def _full(
        self, reader: Reader, forecaster: Forecaster, which: Collection[str] = COVARIATES
    ) -> pd.DataFrame:
        return self._coco(forecaster, trust_fully(self.answers(reader)), which)

    def _coco(
        self, forecaster: Forecaster, hints: Sequence[Hint], which: Collection[str] = COVARIATES
    ) -> pd.DataFrame:
        numbers, seed = self.numbers(forecaster), self.stages.whole.reader.seed
        medians = refine(forecaster, self.cases, hints, numbers, [0.5], seed, which, progress=False)
        return self._scored(medians[..., 0]).assign(trust=[hint.trust for hint in hints])

    def _scored(self, medians: Floats) -> pd.DataFrame:
        return pd.DataFrame({"mae": np.abs(medians - self.actual).mean(1), "trust": np.nan})


def _shuffled(cases: Sequence[Case]) -> list[Case]:
    """Each case with another's notes, which keep their distance from the origin."""
    order = np.random.default_rng(0).permutation(len(cases))
    shuffled = list(cases)
    for taker, giver in zip(order, np.roll(order, 1), strict=True):
        shift = len(cases[taker]) - len(cases[giver])
        notes = tuple(replace(note, step=note.step + shift) for note in cases[giver].notes)
        shuffled[taker] = replace(cases[taker], notes=notes)
    return shuffled


def _unseen(records: Sequence[Record], windows: Windows) -> Windows:
    """Those whose future the recorded training did not see."""
    if not records:
        return windows
    (data,), series, origins = windows.sets, windows.places[:, 1], windows.places[:, 3]
    seen = origins < seen_steps(records, data.panel)[series]
    fact = f"{data.name}: training saw the future of {seen.sum():,} of the {len(seen):,} windows"
    if seen.all():
        raise InputError(f"{fact}. Use other data, or train with a holdout.")
    if seen.any():
        warn(f"{fact}, so those are left out.")
    return replace(windows, places=windows.places[~seen])
