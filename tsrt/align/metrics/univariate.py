"""The metrics of one channel."""

from dataclasses import replace

import numpy as np

from tsrt.align.metrics.definition import CORRELATION, FRACTION, Metric, Scale, definer
from tsrt.align.metrics.profile import Profile, correlation

UNIVARIATE: list[Metric] = []
_define = definer("univariate", UNIVARIATE)

LEVEL = Scale("std", 1.0, lambda p: p.std, lambda p: p.magnitude)
CHANGE = replace(LEVEL, bound=lambda p: p.high - p.low)
SPREAD = replace(CHANGE, name="0.4 std", share=0.4, negative=False)
TOTAL = Scale("count x std", 1.0, lambda p: p.count * p.std, lambda p: p.count * p.magnitude)
VARIANCE = Scale("0.8 variance", 0.8, lambda p: p.std**2, lambda p: (p.high - p.low) ** 2)
SLOPE = Scale("std / length", 1.0, lambda p: p.std / p.length, lambda p: p.high - p.low)
STEP = Scale("length / 5", 0.2, lambda p: p.length, lambda p: p.length, 0, negative=False)
COUNT = replace(STEP, name="length / 10", share=0.1)
RARE_COUNT = replace(STEP, name="length / 50", share=0.02)
PERIOD = replace(STEP, name="0.4 period", share=0.4, unit=lambda p: p.cycle.period)
ZSCORE = Scale("1", 1.0, bound=lambda p: np.sqrt(p.count), decimals=1)
SKEWNESS = replace(ZSCORE, name="0.6", share=0.6)
KURTOSIS = replace(ZSCORE, bound=lambda p: p.count)


def _position(p: Profile, step: float) -> float:
    return step / (p.length - 1) if p.varies else np.nan


def _step_of(p: Profile, value: float) -> int:
    return int(np.argmax(p.values == value))


def _mean(values: np.ndarray) -> float:
    return values.mean() if len(values) else np.nan


def _outliers(p: Profile) -> int:
    low, _, high = p.quartiles
    reach = 1.5 * (high - low)
    return int(np.count_nonzero((p.observed < low - reach) | (p.observed > high + reach)))


def _peaks(p: Profile) -> int:
    moves = np.diff(p.observed)
    rising = moves[moves != 0] > 0
    return int(np.count_nonzero(rising[:-1] & ~rising[1:]))


def _longest_rise(p: Profile) -> int:
    breaks = np.flatnonzero(~(p.changes.values > 0))
    return int(np.diff(breaks, prepend=-1, append=p.length - 1).max()) - 1


def _memory(p: Profile) -> float:
    if not p.varies:
        return np.nan
    sums = np.fft.irfft(np.abs(p.transform) ** 2)[: p.length]
    return int(np.argmax(sums < sums[0] / np.e))


def _curvature(p: Profile) -> float:
    if p.count < 3:
        return np.nan
    time = p.time.z
    parabola = time * time
    return correlation(p, Profile(parabola - (parabola @ time / p.count) * time))


def _late_volatility(p: Profile) -> float:
    squares = p.changes.in_place(p.changes.z) ** 2
    return squares[len(squares) // 2 :].sum() / p.changes.count if p.changes.varies else np.nan


# fmt: off
# Level
_define("mean", "The mean.", LEVEL, lambda p: p.mean,
        "mean|average|mean value|arithmetic mean|average level")
_define("median", "The median.", LEVEL, lambda p: p.quartiles[1], "median|median level")
_define("first", "The first observed value.", LEVEL, lambda p: p.observed[0],
        "first value|starting value|initial value|first observation")
_define("last", "The last observed value.", LEVEL, lambda p: p.observed[-1],
        "last value|final value|latest value|last observation")
_define("lower_quartile", "The 25th percentile, interpolated.", LEVEL, lambda p: p.quartiles[0],
        "lower quartile|25th percentile|first quartile")
_define("upper_quartile", "The 75th percentile, interpolated.", LEVEL, lambda p: p.quartiles[2],
        "upper quartile|75th percentile|third quartile")
_define("sum", "The sum.", TOTAL, lambda p: p.observed.sum(), "sum|total|sum total")
_define("rms", "The root of the mean square.", LEVEL, lambda p: np.hypot(p.mean, p.std),
        "root mean square|RMS|RMS level")

# Spread
_define("std", "The population standard deviation.", SPREAD, lambda p: p.std,
        "standard deviation|std|std dev|population standard deviation")
_define("variance", "The population variance.", VARIANCE, lambda p: p.std**2,
        "variance|population variance")
_define("range", "The maximum less the minimum.", CHANGE, lambda p: p.high - p.low,
        "range|peak-to-peak range|full range")
_define("iqr", "The upper quartile less the lower.", SPREAD,
        lambda p: p.quartiles[2] - p.quartiles[0], "interquartile range|IQR|interquartile spread")
_define("mad", "The median distance from the median.", SPREAD,
        lambda p: np.median(np.abs(p.observed - p.quartiles[1])),
        "median absolute deviation|median distance from the median")
_define("mean_abs_change", "The mean size of a change from one step to the next.", SPREAD,
        lambda p: Profile(np.abs(p.changes.observed)).mean,
        "mean absolute change|average absolute change")

# Extremes, and where they fall
_define("min", "The lowest value.", LEVEL, lambda p: p.low,
        "minimum|min|lowest value|smallest value|minimum level", "How low does {a} go?")
_define("max", "The highest value.", LEVEL, lambda p: p.high,
        "maximum|max|highest value|largest value|maximum level", "How high does {a} go?")
_define("min_step", "The first step with the lowest value, counted from 0.", STEP,
        lambda p: _step_of(p, p.low), "step of the minimum|index of the minimum|step of the trough",
        "When is {a} lowest?|At which step is {a} lowest?|When is the minimum of {a}?")
_define("max_step", "The first step with the highest value, counted from 0.", STEP,
        lambda p: _step_of(p, p.high), "step of the maximum|index of the maximum|step of the peak",
        "When does {a} peak?|At which step is {a} highest?|When is the maximum of {a}?")
_define("min_position", "Where the minimum falls, from 0 (start) to 1 (end).", FRACTION,
        lambda p: _position(p, _step_of(p, p.low)),
        "trough position|position of the minimum|position of the lowest point|"
        "relative position of the trough", "Where is the trough of {a}?")
_define("max_position", "Where the maximum falls, from 0 (start) to 1 (end).", FRACTION,
        lambda p: _position(p, _step_of(p, p.high)),
        "peak position|position of the maximum|position of the highest point|"
        "relative position of the peak", "Where is the peak of {a}?")
_define("largest_rise", "The largest rise from one step to the next, or 0.", CHANGE,
        lambda p: np.maximum(p.changes.high, 0), "largest rise|biggest rise|largest one-step rise")
_define("largest_drop", "The largest fall from one step to the next, or 0.", CHANGE,
        lambda p: np.maximum(0 - p.changes.low, 0),
        "largest drop|biggest drop|largest one-step drop")

# Trend
_define("trend", "The correlation with time, from -1 to 1.", CORRELATION, lambda p: p.trend,
        "trend correlation|trend score|correlation with time|linear trend score",
        "What is the trend of {a}?|How does {a} trend?")
_define("rank_trend", "Spearman's correlation with time.", CORRELATION,
        lambda p: correlation(p.ranks, p.ranks.time), "rank trend|rank correlation with time")
_define("slope", "The least-squares line's change in a step.", SLOPE,
        lambda p: (p.trend if p.varies else 0) * p.std / p.time.std,
        "slope|trend slope|slope of the trend|linear slope")
_define("net_change", "The last value less the first.", CHANGE,
        lambda p: p.observed[-1] - p.observed[0], "net change|change from start to end")
_define("curvature", "The correlation with a parabola that has no slope: a U is positive.",
        CORRELATION, _curvature, "curvature score|curvature correlation")
_define("rising_share", "The share of changes that are rises.", FRACTION,
        lambda p: _mean(p.changes.observed > 0), "share of rises|fraction of rises")
_define("longest_rise", "The most rises in a row.", COUNT, _longest_rise,
        "longest rising streak|longest run of rises")

# Period and autocorrelation
_define("period", "The steps in the strongest cycle.", PERIOD, lambda p: p.cycle.period,
        "period|cycle length|dominant period|period of the main cycle",
        "How long is the cycle of {a}?")
_define("seasonality", "The strongest cycle's share of the detrended variance, from 0 to 1.",
        FRACTION, lambda p: p.cycle.strength,
        "seasonal strength|seasonality|seasonality score|strength of the seasonality",
        "How seasonal is {a}?")
_define("spectral_entropy", "The entropy of the detrended periodogram, from 0 to 1.", FRACTION,
        lambda p: p.cycle.entropy, "spectral entropy|entropy of the spectrum")
_define("autocorrelation", "The autocorrelation at lag 1, from -1 to 1.", CORRELATION,
        lambda p: p.autocorrelation,
        "autocorrelation|lag-1 autocorrelation|serial correlation|one-step autocorrelation",
        "How autocorrelated is {a}?")
_define("change_autocorrelation", "The changes' autocorrelation at lag 1.", CORRELATION,
        lambda p: p.changes.autocorrelation,
        "autocorrelation of the changes|autocorrelation of the differences")
_define("memory", "The first lag whose autocorrelation is below 1/e.", COUNT, _memory,
        "decorrelation time|decorrelation lag")

# Shape
_define("skewness", "The population skewness.", SKEWNESS, lambda p: (p.z * p.z) @ p.z / p.count,
        "skewness|skew|skew coefficient|skewness coefficient", "How skewed is {a}?")
_define("kurtosis", "The population kurtosis less 3.", KURTOSIS,
        lambda p: np.square(p.z * p.z).mean() - 3, "excess kurtosis|kurtosis|kurtosis coefficient")
_define("end_zscore", "The last value's distance above the mean, in deviations.", ZSCORE,
        lambda p: p.z[-1],
        "final z-score|last z-score|z-score of the last value|z-score of the final point")
_define("above_mean", "The share of values above the mean.", FRACTION,
        lambda p: _mean(p.observed > p.mean), "share above the mean|fraction above the mean")
_define("mean_crossings", "How often it goes above the mean or comes back.", COUNT,
        lambda p: np.count_nonzero(np.diff(p.observed > p.mean)),
        "number of mean crossings|count of mean crossings")
_define("peaks", "The local maxima; a plateau counts once.", COUNT, _peaks,
        "number of local maxima|number of local peaks|count of local maxima")

# Outliers and change points
_define("outliers", "The values over 1.5 interquartile ranges outside the quartiles.", RARE_COUNT,
        _outliers, "number of outliers|outlier count|count of outliers",
        "How many outliers does {a} have?")
_define("max_zscore", "The furthest value's distance from the mean, in deviations.", ZSCORE,
        lambda p: np.abs(p.z).max(), "largest absolute z-score|maximum absolute z-score")
_define("shift_step", "The step that starts the second of the two levels that fit best.", STEP,
        lambda p: p.shift.step, "change point|step of the level shift|main change point",
        "When does {a} shift?")
_define("shift_size", "The mean from that step on, less the mean before it.", CHANGE,
        lambda p: p.shift.size, "size of the level shift|level shift size")
_define("shift_strength", "The share of the variance that those two levels explain.", FRACTION,
        lambda p: p.shift.strength, "strength of the level shift|level shift strength")
_define("late_volatility", "The second half's share of the changes' variance.", FRACTION,
        _late_volatility, "late volatility share|late share of the volatility")

# Size
_define("length", "The steps, missing ones included.", COUNT, lambda p: p.length,
        "length|number of steps|length in steps", "How long is {a}?")
_define("missing", "The steps with no value.", RARE_COUNT, lambda p: p.length - p.count,
        "number of missing values|count of missing values",
        "How many missing values does {a} have?")
# fmt: on
