"""Other words that people and language models use for metrics. They are read, never written."""

import re

# By metric, separated by `|`. Words that cannot change the meaning are left out.
ALIASES = {
    "mean": "avg|averages|averaging|mean level|\u03bc|on average",
    "median": "50th percentile|middle quartile",
    "first": "starts at|starting at|begins at|beginning at|first point|start value",
    "last": "ends at|ending at|finishes at|last point|final point|ending value|end value|"
    "most recent value|most recent observation|final observation",
    "lower_quartile": "Q1",
    "upper_quartile": "Q3",
    "sum": "sums to|adds up to|total sum",
    "std": "stdev|stddev|st dev|SD|std deviation|\u03c3",
    "min": "trough|lowest point|bottoms out at|bottoming out at|global minimum|lowest observation",
    "max": "peak|highest point|peaks at|peaking at|tops out at|global maximum|biggest value|"
    "greatest value|highest peak|highest observation",
    "min_step": "minimum at step|lowest at step|lowest point at step|trough at step|argmin|"
    "bottoms out at step|when lowest point|at which step minimum|at step minimum",
    "max_step": "maximum at step|highest at step|highest point at step|peak at step|argmax|"
    "peaks at step|peaking at step|when highest|at which step maximum|at step maximum",
    "largest_rise": "largest increase|biggest increase|largest jump|biggest jump",
    "largest_drop": "largest fall|biggest fall|largest decrease|biggest decrease",
    "slope": "slope of the trend line|trend line slope|linear trend slope|slope per step",
    "net_change": "total change",
    "period": "repeats every|repeating every|seasonal period|cycle period|period length|"
    "pattern repeats every|cycle repeats every|periodicity|length of the cycle|"
    "period of the cycle|how often repeat",
    "autocorrelation": "autocorrelation at lag-1|first-order autocorrelation|"
    "autocorrelation coefficient|lag-1 autocorrelation coefficient",
    "peaks": "how many local maxima|how many peaks",
    "shift_step": "change point at step|level shift at step|changepoint|changepoint at step|"
    "where change point|when change point",
    "length": "number of points|number of values|number of observations|number of samples|count|"
    "how many points|how many values|how many observations|how many steps",
    "missing": "missing values",
    "correlation": "r|Pearson r|Pearson correlation coefficient|how strongly correlated",
    "rank_correlation": "Spearman rho|Spearman correlation coefficient",
    "lead": "{a} leads {b} by|{a} leading {b} by|{b} lags {a} by|{b} lags behind {a} by|"
    "{b} follows {a} by|how many steps does {a} lead {b} by|how far does {a} lead {b}|"
    "by how much does {a} lead {b}|by how many steps does {b} lag behind {a}",
    "leader": "which one leads",
    "highest_channel": "which channel has the highest average|which has the highest mean|"
    "which channel has the largest mean|which channel is highest on average|"
    "which one is highest on average|which is highest on average|which one has the highest mean",
    "widest_channel": "which channel has the highest standard deviation|most variable channel|"
    "which channel has the largest variance|which channel is the most variable",
    "smoothest_channel": "which is smoothest|which one is smoothest",
}

WHOLE = (
    r"(?:in|over|across|within|throughout|from|among) (?:the|this|these|my|our) "
    r"(?:(?:whole|entire|full|observed) (?:period|span)|(?:(?:whole|entire|full|given|provided) )?"
    r"(?:time[- ]series|series|data ?set|data|signal|sequence|values))\b"
)
_SYMBOL = r"[\u03bc\u03c3r]|sd|std|std dev|iqr|rms|avg|average|mean|min|max|q[13]"
_IS = (
    r"(?:is|are) (?:equal|close) to|(?:stands?|sits?) at|comes (?:out )?to|"
    r"(?:found|calculated|computed|estimated) (?:to be|as|at)|"
    r"(?:ris(?:es|ing)|climb(?:s|ing)|fall(?:s|ing)|drop(?:s|ping)) to(?= (?:an?|its) )"
)
# In lower case, and in this order.
RESPELLINGS = tuple(
    (re.compile(pattern), spelling)
    for pattern, spelling in (
        (r"\s+", " "),
        (rf"\b{WHOLE}|['\u2019]s\b|\btime[- ]?series\b|\((?:{_SYMBOL})\)|\b(?:{_IS})\b", " "),
        (r"\b(?:of|for) (?:all )?(?:the|these) (?:data points|observations|numbers)\b", " "),
        (r"(?<=number of )values\b|(?<=how many )values\b", "points"),
        (r"\blag[- ](?:1|one)\b", "lag-1"),
        (r"\bz score\b", "z-score"),
        (r"\bauto-correlation\b", "autocorrelation"),
        (r"\b(?:time ?step|index)\b", "step"),
        (r"\btime ?steps\b", "steps"),
        (r"\b(?:an?|its) high of\b", "maximum"),
        (r"\b(?:an?|its) low of\b", "minimum"),
    )
)
