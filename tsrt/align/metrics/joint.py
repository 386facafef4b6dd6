"""The metrics of two channels, A and B, and of all channels together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tsrt.align.metrics.channels import Channels, Pair
from tsrt.align.metrics.definition import (
    CHANNEL,
    CHANNEL_BY_SIZE,
    CORRELATION,
    FRACTION,
    Measure,
    Metric,
    Scale,
    definer,
)
from tsrt.align.metrics.profile import Profile, correlation

JOINT: list[Metric] = []
_of_pair, _of_all = definer("bivariate", JOINT), definer("multivariate", JOINT)


def _in_units(name: str, unit: Measure) -> Scale:
    """For a correlation times `unit`."""
    return Scale(name, CORRELATION.share, unit, unit)


LAG = Scale("length / 20", 0.05, lambda pair: pair.length, lambda pair: pair.length // 4, 0)
COVARIANCE = _in_units("0.4 std A x std B", lambda pair: pair.a.std * pair.b.std)
BETA = _in_units("0.4 std B / std A", lambda pair: pair.b.std / pair.a.std)
GAP = Scale(
    "the larger std",
    1.0,
    lambda pair: max(pair.a.std, pair.b.std),
    lambda pair: pair.a.magnitude + pair.b.magnitude,
)
# Halved, since the multivariate tolerance is twice the others.
JOINT_CORRELATION = replace(CORRELATION, name="0.2", share=0.2)
JOINT_FRACTION = replace(FRACTION, name="0.1", share=0.1)


def _comovement(pair: Pair) -> float:
    if pair.a.varies and pair.b.varies:
        return correlation(pair.a, pair.b)
    return 0.0


def _same_direction(pair: Pair) -> float:
    a, b = pair.a.changes.observed, pair.b.changes.observed
    return np.mean(np.sign(a) == np.sign(b)) if len(a) else np.nan


def _leader(pair: Pair) -> float:
    lead = pair.strongest_lag[0]
    return 0 if lead > 0 else 1 if lead < 0 else np.nan


def _over_pairs(reduce: Callable[[np.ndarray], float]) -> Measure:
    def compute(series: Channels) -> float:
        pairs = series.correlations[np.triu_indices(len(series.names), 1)]
        return reduce(defined) if len(defined := pairs[~np.isnan(pairs)]) else np.nan

    return compute


def _common_share(series: Channels) -> float:
    varying = [profile.varies for profile in series.profiles]
    matrix = series.correlations[np.ix_(varying, varying)]
    if len(matrix) < 2 or np.isnan(matrix).any():
        return np.nan
    return min(np.linalg.eigvalsh(matrix)[-1] / len(matrix), 1.0)


def _highest(measure: Callable[[Profile], float]) -> Measure:
    def compute(series: Channels) -> float:
        scores = np.array([measure(p) if p.count else np.nan for p in series.profiles])
        winners = np.flatnonzero(scores == np.fmax.reduce(scores))
        return winners[0] if len(winners) == 1 else np.nan

    return compute


# fmt: off
_of_pair("correlation", "Pearson's correlation, from -1 to 1.", CORRELATION,
         lambda pair: correlation(pair.a, pair.b),
         "correlation|Pearson correlation|correlation coefficient|linear correlation",
         "How correlated are {a} and {b}?")
_of_pair("rank_correlation", "Spearman's correlation.", CORRELATION,
         lambda pair: correlation(pair.a.ranks, pair.b.ranks),
         "rank correlation|Spearman correlation|Spearman rank correlation")
_of_pair("change_correlation", "The correlation of their step-to-step changes, from -1 to 1.",
         CORRELATION, lambda pair: correlation(pair.a.changes, pair.b.changes),
         "correlation of the changes|correlation of the differences|change correlation|"
         "correlation of the step changes")
_of_pair("same_direction", "The share of steps on which both rise, both fall or both stay.",
         FRACTION, _same_direction, "share of matching moves|fraction of matching moves")
_of_pair("lead", "The steps by which the first leads the second; negative if it follows.", LAG,
         lambda pair: pair.strongest_lag[0],
         "lead of {a} over {b}|lag of {b} behind {a}|lead time of {a} over {b}|"
         "lead in steps of {a} over {b}",
         "By how many steps does {a} lead {b}?|By how many steps does {b} lag {a}?")
_of_pair("lead_correlation", "The cross-correlation at that lead.", CORRELATION,
         lambda pair: pair.strongest_lag[1],
         "strongest cross-correlation|cross-correlation at the best lag")
_of_pair("leader", "The one that leads.", CHANNEL, _leader, "leader|leading channel",
         "Which leads, {a} or {b}?|Which of {a} and {b} leads?|Which channel leads, {a} or {b}?")
_of_pair("covariance", "The population covariance.", COVARIANCE,
         lambda pair: _comovement(pair) * pair.a.std * pair.b.std,
         "covariance|population covariance")
_of_pair("beta", "The least-squares slope of the second on the first.", BETA,
         lambda pair: _comovement(pair) * pair.b.std / pair.a.std,
         "slope of {b} on {a}|beta of {b} on {a}|regression slope of {b} on {a}")
_of_pair("mean_gap", "The mean of the first less the second.", GAP,
         lambda pair: Profile(pair.a.values - pair.b.values).mean,
         "mean excess of {a} over {b}|average excess of {a} over {b}")

_of_all("mean_correlation", "The mean correlation of all pairs, from -1 to 1.", JOINT_CORRELATION,
        _over_pairs(np.mean),
        "mean correlation|average correlation|mean pairwise correlation|"
        "average pairwise correlation")
_of_all("max_correlation", "The highest correlation of any pair.", JOINT_CORRELATION,
        _over_pairs(np.max), "highest correlation|maximum correlation|highest pairwise correlation")
_of_all("min_correlation", "The lowest correlation of any pair.", JOINT_CORRELATION,
        _over_pairs(np.min), "lowest correlation|minimum correlation|lowest pairwise correlation")
_of_all("common_share", "The first principal component's share of the standardized variance.",
        JOINT_FRACTION, _common_share, "common variance share|share of common variance")
_of_all("highest_channel", "The channel with the highest mean.", CHANNEL_BY_SIZE,
        _highest(lambda p: p.mean),
        "channel with the highest mean|channel with the highest average|"
        "channel with the largest mean", "Which channel has the highest mean?")
_of_all("widest_channel", "The channel with the highest standard deviation.", CHANNEL_BY_SIZE,
        _highest(lambda p: p.std),
        "channel with the highest variance|channel with the largest standard deviation",
        "Which channel has the highest variance?|Which channel varies most?")
_of_all("smoothest_channel", "The channel with the highest autocorrelation at lag 1.", CHANNEL,
        _highest(lambda p: p.autocorrelation),
        "smoothest channel|most autocorrelated channel|channel that is smoothest",
        "Which channel is smoothest?")
_of_all("rising_channel", "The channel with the highest correlation with time.", CHANNEL,
        _highest(lambda p: p.trend),
        "channel with the highest trend score|channel with the highest trend correlation")
# fmt: on
