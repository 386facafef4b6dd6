"""Covariates for a model that has no input for them.

Each target is regressed on the covariates that are known ahead, at the same step and one step
earlier. The model forecasts what is left, and the covariates' effect is added back.
"""

from collections.abc import Sequence

import numpy as np

from tsrt.data.tasks import Floats, Task
from tsrt.data.wording import first_of
from tsrt.errors import InputError, warn
from tsrt.forecast.backbone import Backbone, Request

LEAST_T = 3.0  # a term joins only if its t statistic is this large
STEPS_PER_TERM = 4


def forecast_with_regression(backbone: Backbone, tasks: Sequence[Task], request: Request) -> Floats:
    if request.cross_learning:
        raise InputError(f"{backbone.name} has no cross-learning. Use Chronos-2, or leave it off.")
    if all(len(task.history) == task.targets for task in tasks):
        return backbone.forecast(tasks, request)
    remainders, effects, unused = [], [], []
    for task in tasks:
        history = task.history[:, -request.context_length :]
        targets, length = history[: task.targets], history.shape[1]
        future = np.full((len(history), request.horizon), np.nan)
        future = future if task.future is None else task.future
        known = np.flatnonzero(~np.isnan(future).all(axis=1))
        if task.targets + len(known) < len(history):
            unused.append(task.name)
        terms = _terms(np.concatenate([history[known], future[known]], axis=1), length)
        effect = np.array([terms @ _coefficients(terms[:length], target) for target in targets])
        remainders.append(Task(task.name, targets - effect[:, :length], task.targets))
        effects.append(effect[:, length:])
    if unused:
        warn(
            f"{backbone.name} can use only covariates that are known ahead, so the others of "
            f"{first_of(unused)} were left out."
        )
    return backbone.forecast(remainders, request) + np.concatenate(effects)[..., None]


def _terms(covariates: Floats, length: int) -> Floats:
    """[time, terms]: each covariate and its lag, standardised on the history; 0 where missing."""
    values = np.ma.masked_invalid(covariates)
    # Measured from a value of its own, a constant is exactly 0 and not a rounding error.
    values = values - values[:, :length].min(axis=1, keepdims=True)
    values = values - values[:, :length].mean(axis=1, keepdims=True)
    values = (values / abs(values[:, :length]).max(axis=1, keepdims=True, fill_value=0)).filled(0)
    return np.concatenate([values, np.concatenate([values[:, :1], values[:, :-1]], axis=1)]).T


def _coefficients(terms: Floats, target: Floats) -> Floats:
    """Least squares with AR(1) errors, without which any two trends would look related."""
    observed = ~np.isnan(target)
    x, y = terms[observed], target[observed] - target[observed].mean()
    if not (scale := np.abs(y).max()):
        return np.zeros(x.shape[1])
    y /= scale
    coefficients = _select(x, y)
    for _ in range(2):
        errors = y - x @ coefficients
        errors -= errors.mean()
        memory = float(errors[1:] @ errors[:-1]) / max(float(errors @ errors), 1e-24)
        memory = min(memory + (1 + 4 * memory) / len(y), 1)  # the estimate is low by this much
        coefficients = _select(x[1:] - memory * x[:-1], y[1:] - memory * y[:-1])
    return scale * coefficients


def _select(x: Floats, y: Floats) -> Floats:
    """Least squares on the terms that forward selection keeps: an idle covariate gets 0."""
    x, y = x - x.mean(axis=0), y - y.mean()
    left, errors = x.copy(), y.copy()
    chosen: list[int] = []
    while len(chosen) < min(len(y) // STEPS_PER_TERM, x.shape[1]):
        sizes = np.square(left).sum(axis=0)
        gains = np.square(errors @ left) / np.where(sizes > 1e-12, sizes, np.inf)
        best, freedom = int(gains.argmax()), len(y) - len(chosen) - 2
        if gains[best] * freedom <= LEAST_T**2 * max(errors @ errors - gains[best], 1e-20):
            break
        unit = left[:, best] / np.sqrt(sizes[best])
        errors -= unit * (unit @ errors)
        left -= np.outer(unit, unit @ left)
        chosen.append(best)
    coefficients = np.zeros(x.shape[1])
    coefficients[chosen] = np.linalg.lstsq(x[:, chosen], y)[0]
    return coefficients
