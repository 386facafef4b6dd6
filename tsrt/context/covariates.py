"""The published layout of a language model's answers as two covariates.

With z the history's z-scores, m the answers' median on that scale, and v their variance on it:

    position          forecast covariate    confidence covariate
    past, t < T       z(t + 1) + noise      noise
    past, t = T       m(1)                  noise
    future, h < H     m(h + 1)              v(h)
    future, h = H     m(H) + noise          v(H)
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from tsrt.context.cases import Case, mean_and_deviation
from tsrt.context.trust import Hint
from tsrt.data.tasks import Floats, Task
from tsrt.forecast.forecaster import Forecaster

NOISE = 0.05
COVARIATES = ("forecast", "confidence")


def with_covariates(
    case: Case, answers: Floats, seed: int, which: Collection[str] = COVARIATES
) -> Task:
    """The case's task, with rows added for `answers`, which are [answers, horizon]."""
    task, steps = case.task, len(case)
    mean, deviation = mean_and_deviation(case.values)
    scaled = (answers - mean) / deviation
    median = np.median(scaled, axis=0)
    # Drawn from the end, so that older history does not change the noise on recent steps.
    noise = np.random.default_rng(case.seed(seed)).normal(0, NOISE, (steps, 2))[::-1].T
    preview = (case.values[1:] - mean) / deviation + noise[0, :-1]
    rows = {
        "forecast": np.concatenate([preview, median, median[-1:] + noise[0, -1]]),
        "confidence": np.concatenate([noise[1], scaled.var(axis=0)]),
    }
    added = np.array([rows[name] for name in COVARIATES if name in which])
    unknown = np.full((len(task.history), case.horizon), np.nan)
    return Task(
        task.name,
        np.vstack([task.history, added[:, :steps]]),
        future=np.vstack([unknown if task.future is None else task.future, added[:, steps:]]),
    )


def refine(
    forecaster: Forecaster,
    cases: Sequence[Case],
    hints: Sequence[Hint],
    numbers_only: Floats,
    levels: Sequence[float],
    seed: int,
    which: Collection[str] = COVARIATES,
    **options: Any,
) -> Floats:
    """Move each numbers-only forecast, by its hint's trust, to the forecast with that hint."""
    result = numbers_only.copy()
    if not (trusted := [index for index, hint in enumerate(hints) if hint.trust]):
        return result
    tasks = [with_covariates(cases[i], hints[i].answers, seed, which) for i in trusted]
    predict = partial(forecaster.predict_tasks, prediction_length=cases[0].horizon, **options)
    if forecaster.backbone.takes_covariates:
        informed = predict(tasks=tasks, quantile_levels=levels)
    else:
        # The covariate's past is the target's own, which leaves a regression no error to size its
        # interval by. So the text shifts the numbers-only quantiles.
        both = predict(tasks=[*tasks, *(cases[i].task for i in trusted)], quantile_levels=[0.5])
        informed = numbers_only[trusted] + both[: len(tasks)] - both[len(tasks) :]
    for index, quantiles in zip(trusted, informed, strict=True):
        values, (answers, trust) = cases[index].values, hints[index]
        if np.nanmin(values) == np.nanmax(values):  # with no scale, a forecaster cannot move
            quantiles = np.quantile(answers, levels, axis=0).T
        result[index] = (1 - trust) * result[index] + trust * quantiles
        if not options.get("allow_negative"):
            result[index] = np.maximum(result[index], cases[index].floor)
    return result
