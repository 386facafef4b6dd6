"""The ContextForecaster: series and text in, quantiles out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from tsrt.context import folders, frames
from tsrt.context.cases import MAX_HORIZON, Case, Context, cases_of, named
from tsrt.context.config import DEFAULT_LLM, SAMPLES, TEXT_TOKENS
from tsrt.context.covariates import refine
from tsrt.context.folders import is_context_folder
from tsrt.context.prompts import PromptStyle
from tsrt.context.reader import Reader
from tsrt.context.trust import LEAST_ANSWERS, Hint, trust_fully, weigh
from tsrt.data import tasks as series_tasks
from tsrt.data.tasks import Floats, Task
from tsrt.errors import InputError, warn, whole_number
from tsrt.forecast.forecaster import Forecaster
from tsrt.forecast.frames import with_median
from tsrt.forecast.provenance import Record, tuned_on
from tsrt.llm import LLM, load
from tsrt.names import DEFAULT_FORECASTER

Trust = Literal["auto", "full"]
__all__ = ["ContextForecast", "ContextForecaster", "Trust", "is_context_folder"]


class ContextForecast(NamedTuple):
    quantiles: Floats  # [targets, horizon, levels]
    numbers_only: Floats  # the same, without the text
    trust: Floats  # [targets]: how far, from 0 to 1, the text moved each forecast


class ContextForecaster:
    """Forecasts that read text, through covariates that an LLM writes. Threads may share one.

    Args:
        llm: a hub name, a folder, a PEFT adapter, a server's URL, or a `tsrt.llm.LLM`.
        trust: "auto" weighs the text and can ignore it. "full" is the published method.
        samples: the answers drawn for each forecast.
        text_tokens: the most text in a prompt. The oldest is cut first.
        seed: with a series' own values, fixes its answers.
        prompt: the style in which the LLM is asked, by default the published one.
    """

    def __init__(
        self,
        forecaster: Forecaster,
        llm: str | PathLike[str] | LLM = DEFAULT_LLM,
        *,
        trust: Trust = "auto",
        samples: int = SAMPLES,
        text_tokens: int = TEXT_TOKENS,
        seed: int = 0,
        prompt: PromptStyle | None = None,
    ) -> None:
        if not isinstance(forecaster, Forecaster):
            raise InputError(
                f"forecaster must be a tsrt.Forecaster, not {forecaster!r:.80}. For a name or a "
                "folder, use ContextForecaster.from_pretrained."
            )
        self.forecaster, self.trust = forecaster, _checked_trust(trust)
        self._saved = folders.Saved()
        self._own_llm: folders.OwnLLM | None = None
        if isinstance(llm, str | PathLike):
            precision = "float32" if forecaster.precision == "float32" else "auto"
            self._own_llm = own = folders.own_llm(llm)
            llm, prompt = load(own.name, str(forecaster.device), precision), prompt or own.prompt
        if not isinstance(llm, LLM):
            raise InputError(f"llm must be a name, a folder, a URL or a tsrt.llm.LLM, not {llm!r}.")
        self.reader = Reader(llm, prompt or PromptStyle(), text_tokens, samples, seed)

    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str] = DEFAULT_FORECASTER,
        device: str = "auto",
        precision: str = "auto",
        *,
        llm: str | PathLike[str] | LLM | None = None,
        trust: Trust | None = None,
        samples: int | None = None,
        text_tokens: int | None = None,
        seed: int | None = None,
        prompt: PromptStyle | None = None,
        **options: Any,
    ) -> Self:
        """Load a folder that `tsrt train coco` or `save_pretrained` wrote, or any forecaster.

        Either may be on the hub. A setting that is given replaces the folder's. Another `llm` is
        asked in the published style. `options` are those of `Forecaster.from_pretrained`.
        """
        given = {"trust": trust, "samples": samples, "text_tokens": text_tokens, "seed": seed}
        settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        saved = folders.Saved()
        if is_context_folder(name, revision := options.get("revision")):
            parts = [folders.FORECASTER, *[folders.LLM] * (llm is None)]
            folder = folders.fetched(name, parts, revision)
            saved, name = folders.read_saved(folder), folder / folders.FORECASTER
            settings = folders.stored_settings(folder, saved, has_llm=llm is not None) | settings
        settings |= {k: v for k, v in {"llm": llm, "prompt": prompt}.items() if v is not None}
        loaded = cls(Forecaster.from_pretrained(name, device, precision, **options), **settings)
        loaded._saved = replace(saved, hub_llm=None)
        return loaded

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write a folder for `from_pretrained`. An LLM from a folder is copied into it."""
        reader = self.reader
        saved = replace(
            self._saved,
            trust=self.trust,
            samples=reader.samples,
            seed=reader.seed,
            text_tokens=reader.prompter.text_tokens,
            prompt=reader.prompter.style,
        )
        folders.write_folder(folder, saved, self.forecaster, self._own_llm)

    @property
    def seen_in_training(self) -> list[Record]:
        """Records of the data that either model was tuned on, which no score may count."""
        return [*tuned_on(self.forecaster), *(self._own_llm.seen if self._own_llm else ())]

    def __repr__(self) -> str:
        llm = type(self.reader.llm).__name__
        return f"ContextForecaster({self.forecaster!r}, {llm}, trust='{self.trust}')"

    def predict(
        self,
        series: Any,
        prediction_length: int,
        quantile_levels: Sequence[float] = (0.1, 0.5, 0.9),
        context: str | Context | Sequence[str | Context | None] | None = None,
        **options: Any,
    ) -> Floats:
        """Forecast as `Forecaster.predict` does, given one text for each series, or one for all.

        `options` are those of `predict_tasks`.
        """
        horizon = whole_number(
            "prediction_length", prediction_length, most=series_tasks.MAX_HORIZON
        )
        tasks, has_variates = series_tasks.make_tasks(series, horizon)
        contexts = _contexts(context, len(tasks))
        result = self.predict_tasks(tasks, horizon, quantile_levels, contexts, **options).quantiles
        return result.reshape(len(tasks), -1, *result.shape[1:]) if has_variates else result

    predict_df = frames.predict_df

    def predict_tasks(
        self,
        tasks: Sequence[Task],
        prediction_length: int,
        quantile_levels: Sequence[float],
        contexts: Sequence[Context],
        *,
        trust: Trust | None = None,
        progress: bool = True,
        **options: Any,
    ) -> ContextForecast:
        """Forecast each task's targets with its context, and without.

        `options` are those of `Forecaster.predict_tasks`.
        """
        mode = self.trust if trust is None else _checked_trust(trust)
        forecaster, prompter, levels = self.forecaster, self.reader.prompter, quantile_levels
        both = forecaster.predict_tasks(
            tasks, prediction_length, with_median(levels), progress=progress, **options
        )
        numbers_only, medians, horizon = both[..., :-1], both[..., -1], both.shape[1]
        steps = options.get("context_length") or forecaster.default_context_length
        every = [
            case
            for task, context in zip(tasks, contexts, strict=True)
            for case in cases_of(task, context, horizon, min(steps, forecaster.context_length))
        ]
        rows = [row for row, case in enumerate(every) if prompter.has_text(case)]
        if rows and horizon > MAX_HORIZON:
            raise InputError(
                f"With text, prediction_length is at most {MAX_HORIZON}, not {horizon:,}: the "
                "language model writes every step. Shorten it, or use longer steps."
            )
        cases = [every[row] for row in rows]
        prompter.warn_of_cuts(cases)
        options |= {"progress": progress, "cross_learning": False}
        answers = self.reader.read(cases, progress)
        _warn_of_failures(cases, answers)
        if mode == "full":
            hints = trust_fully(answers)
        else:
            hints = self.hints(cases, answers, medians[rows], **options)
        result = ContextForecast(numbers_only.copy(), numbers_only.copy(), np.zeros(len(every)))
        result.trust[rows] = [hint.trust for hint in hints]
        result.quantiles[rows] = refine(
            forecaster, cases, hints, numbers_only[rows], levels, self.reader.seed, **options
        )
        return result

    def hints(
        self, cases: Sequence[Case], answers: Sequence[Floats], medians: Floats, **options: Any
    ) -> list[Hint]:
        """The LLM's answers as "auto" weighs them against the numbers-only `medians`."""
        read = partial(self.reader.read, progress=options.get("progress", False))

        def forecast(earlier: Sequence[Case]) -> Floats:
            tasks, horizon = [case.task for case in earlier], earlier[0].horizon
            return self.forecaster.predict_tasks(tasks, horizon, [0.5], **options)[..., 0]

        return weigh(cases, answers, medians, read, forecast)


def _warn_of_failures(cases: Sequence[Case], answers: Sequence[Floats]) -> None:
    if failed := [c for c, drawn in zip(cases, answers, strict=True) if len(drawn) < LEAST_ANSWERS]:
        warn(
            f"The language model gave too few usable answers for {named(failed)}, so the text was "
            "not used."
        )


def _checked_trust(trust: Any) -> Trust:
    if trust not in get_args(Trust):
        raise InputError(f"trust must be auto or full, not {trust!r}.")
    return trust


def _contexts(given: Any, count: int) -> list[Context]:
    if isinstance(given, str | Context | None):
        given = [given] * count
    if isinstance(given, dict | bytes) or not hasattr(given, "__len__") or len(given) != count:
        raise InputError(
            f"context must be one text, or a list with a text for each of the {count:,} series."
        )
    contexts = []
    for index, item in enumerate(given):
        if item is None or (isinstance(item, float) and np.isnan(item)):  # a frame's empty cell
            item = ""
        if not isinstance(item, str | Context):
            raise InputError(f"context[{index}] must be text, not {item!r:.80}.")
        contexts.append(Context(item) if isinstance(item, str) else item)
    return contexts
