"""Asking a forecaster what it would have said at past origins."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from tsrt.data.panel import Panel, Series
from tsrt.data.tasks import Floats
from tsrt.errors import InputError
from tsrt.forecast.forecaster import Forecaster
from tsrt.forecast.origins import Origins, time_of
from tsrt.forecast.panels import Known, series_with
from tsrt.forecast.provenance import tuned_on

Case = tuple[Series, int]  # and an origin


class Replay:
    def __init__(
        self,
        forecaster: Any,
        loading: dict[str, Any],
        known: Known,
        horizon: int,
        levels: list[float],
        context: int | None,
        options: dict[str, Any],
    ) -> None:
        if isinstance(forecaster, str | PathLike):
            self.name = str(forecaster)
            forecaster = Forecaster.from_pretrained(forecaster, **loading)
        elif loading != {"device": "auto", "precision": "auto"}:
            raise InputError(
                "model_options, device and precision apply to a model's name, not to a loaded one."
            )
        elif not callable(getattr(forecaster, "predict", None)):
            raise InputError(
                "The first argument must be a model's name, or have predict(series, "
                f"prediction_length, quantile_levels). It is a {type(forecaster).__name__}."
            )
        else:
            self.name = type(forecaster).__name__
        self.forecaster, self.known, self.horizon, self.levels = forecaster, known, horizon, levels
        self.seen = getattr(forecaster, "seen_in_training", None) or tuned_on(forecaster)
        # tsrt's own `predict` is skipped for what it calls, which needs no copy of the history.
        self.is_ours = getattr(forecaster.predict, "__func__", None) is Forecaster.predict
        self.asked = self.context = context or options.pop("context_length", None)
        if self.is_ours:
            _check_options(options)
            wanted = self.asked or forecaster.default_context_length
            self.context = min(wanted, forecaster.context_length)
            options = {**options, "context_length": self.context, "progress": False}
        self.options = options

    def note_cut(self, panel: Panel, origins: Origins) -> None:
        if self.context and self.context != self.asked:
            cut = np.unique(origins.owners[origins.steps > self.context])
            self.forecaster.note_cut([panel.series[owner].name for owner in cut], self.context)

    def __call__(self, cases: Sequence[Case]) -> Floats:
        """[every case's targets, horizon, levels]; NaN for a target with no history yet."""
        calls: dict[int, list[Case]] = defaultdict(list)  # `predict` takes one count of targets
        places: dict[int, list[int]] = defaultdict(list)
        row = 0
        for series, origin in cases:
            recent = series.values[:, self._since(origin) : origin]
            if np.isnan(recent[:, -1]).any():
                usable = np.flatnonzero(~np.isnan(recent).all(axis=1))
            else:
                usable = np.arange(len(recent))
            if len(usable):
                key = 0 if self.is_ours else len(usable)
                whole = len(usable) == len(recent)
                calls[key].append((series if whole else series_with(series, usable), origin))
                places[key] += (row + usable).tolist()
            row += len(recent)
        result = np.full((row, self.horizon, len(self.levels)), np.nan)
        for key, members in calls.items():
            result[places[key]] = self._ours(members) if self.is_ours else self._theirs(members)
        return result

    def _since(self, origin: int) -> int:
        return max(origin - self.context, 0) if self.context else 0

    def _ours(self, cases: Sequence[Case]) -> Floats:
        tasks = [series.task(self.horizon, origin, self.known) for series, origin in cases]
        found = self.forecaster.predict_tasks(tasks, self.horizon, self.levels, **self.options)
        return self._finite(found, cases)

    def _theirs(self, cases: Sequence[Case]) -> Floats:
        inputs = [self._input(series, origin) for series, origin in cases]
        targets, steps = len(cases[0][0].targets), (self.horizon, len(self.levels))
        shape = (len(cases), *steps) if targets == 1 else (len(cases), targets, *steps)
        found = self.forecaster.predict(inputs, self.horizon, list(self.levels), **self.options)
        found = np.asarray(found.detach().cpu().double() if hasattr(found, "detach") else found)
        if found.shape != shape or found.dtype.kind not in "fiu":
            raise InputError(
                f"{self.name}.predict returned {found.dtype} of shape {found.shape}. It must "
                f"return numbers of shape {shape}: series, {'targets, ' * (targets > 1)}steps "
                "and levels."
            )
        return self._finite(found.reshape(-1, *steps), cases)

    def _input(self, series: Series, origin: int) -> Any:
        """Copies, so that `predict` can neither change the data nor reach the rest of it."""
        past, ahead = slice(self._since(origin), origin), slice(origin, origin + self.horizon)
        target = (series.values[0] if len(series.targets) == 1 else series.values)[..., past].copy()
        if not series.covariates:
            return target
        columns = series.covariates.items()
        return {
            "target": target,
            "past_covariates": {name: column[past].copy() for name, column in columns},
            "future_covariates": {
                n: column[ahead].copy() for n, column in columns if n in self.known
            },
        }

    def _finite(self, found: Floats, cases: Sequence[Case]) -> Floats:
        if len(bad := np.flatnonzero(~np.isfinite(found).all(axis=(1, 2)))):
            series, origin = [case for case in cases for _ in case[0].targets][bad[0]]
            raise InputError(
                f"{self.name} gave a missing or infinite forecast for {series.name} from "
                f"{time_of(series, origin)}. Every quantile must be a number."
            )
        return found


def _check_options(options: dict[str, Any]) -> None:
    parameters = inspect.signature(Forecaster.predict_tasks).parameters.values()
    names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    for name in options:
        if name not in names:
            raise InputError(f"predict_options has no {name!r}. Choose from {', '.join(names)}.")
