"""Free text as people and chat models write it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsrt.align.language import check_caption, check_reply, draw_caption, synthetic
from tsrt.align.metrics import as_channels

X = [10, 12, 11, 13, 12, 14, 13, 15]  # mean 12.5, deviation 1.5
ONE = as_channels(X)
THREE = as_channels({"load": X, "load 2.5": X[::-1], "Temp (C)": [3, 1, 4, 1, 5, 9, 2, 6]})


def claims(checks):
    """Each as its key, its channels if there are several, and its value."""
    return " | ".join(
        " ".join(
            [c.fact.metric.key]
            + [str(index) for index in c.fact.channels if c.fact.series is not ONE]
            + [f"{c.stated:g}" if isinstance(c.stated, float) else str(c.stated)]
        )
        for c in checks
        if c.fact
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "The mean of the time series is approximately 5.1, and the standard deviation is "
            "about 2.43.",
            "mean 5.1 | std 2.43",
        ),
        ("The mean of the data points is 30.67. It is the sum over the count.", "mean 30.67"),
        ("The series shows an upward trend, with a mean of **12.5**.", "mean 12.5"),
        ("Values range from 10 to 15, averaging about 12.5.", "min 10 | max 15 | mean 12.5"),
        ("It varies between a low of 10°C and a high of 15°C.", "min 10 | max 15"),
        ("Range: 10 \u2013 15", "min 10 | max 15"),
        ("The min and max of the given series are 10 and 15, respectively.", "min 10 | max 15"),
        ("In this case, the largest value is 15. So the range is 15 - 10 = 5.", "max 15 | range 5"),
        ("The range is 5.", "range 5"),
        ("It starts at 10 and climbs to a peak of 15 at step 7.", "first 10 | max 15 | max_step 7"),
        ("The series peaks at index 7 and bottoms out at 10.", "max_step 7 | min 10"),
        ("It peaks at 15 on 2024-01-08.", "max 15"),
        ("The data contains 8 data points and 1 outlier.", "length 8 | outliers 1"),
        ("There are 2 missing values in the series.", "missing 2"),
        ("Overall, the highest value in the dataset is $1,500.", "max 1500"),
        ("The standard deviation (SD) is relatively low at 1.5, indicating calm.", "std 1.5"),
        ("The trend is downward, with a negative slope of 0.5 per step.", "slope -0.5"),
        ("The pattern repeats every 12 time steps.", "period 12"),
        ("The share of rises is 57%.", "rising_share 0.57"),
        ("Mean = (10 + 15) / 2 = 12.5", "mean 12.5"),
        (r"The mean is \( \boxed{12.5} \).", "mean 12.5"),
        ("The std. dev. is approx. 1.5.", "std 1.5"),
        ("The lag 1 autocorrelation is \u22120.2.", "autocorrelation -0.2"),
        ("The lag\u20111 autocorrelation is\u202f\u20130.2\u00a0overall.", "autocorrelation -0.2"),
        ("## Summary\r\n1. **Mean:** 12.5\r\n2. **Max**: 15\r\n", "mean 12.5 | max 15"),
        (
            "| Metric | Value |\n|---|---|\n| Median | 12 |\n| Q3 | 13 |",
            "median 12 | upper_quartile 13",
        ),
        ("- Trend: flat in the first half\n- Level: the mean is 12.5", "mean 12.5"),
        ("The series is smooth. Its minimum is 10.", "min 10"),
        # The metric is known, but the unit cannot be compared.
        ("The period is 7 days.", "period None"),
        ("The net change is 50%.", "net_change None"),
        ("The total is 1.2 million.", "sum None"),
    ],
)
def test_prose_about_one_channel(text, expected):
    assert claims(check_caption(ONE, text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("load rises steadily, with a mean of 12.5 and a max of 15.", "mean 0 12.5 | max 0 15"),
        ("For Temp (C), the median is 3.5, while load averages 12.", "median 2 3.5 | mean 0 12"),
        ("load is smooth. Its mean is 12.5. The max is 9.", "mean 0 12.5"),
        ("### load\n- Min: 10\n\n**Temp (C)**\n- Min: 1\n\nOther:\n- Min: 0", "min 0 10 | min 2 1"),
        ("load and Temp (C) move together (r = 0.6).", "correlation 0 2 0.6"),
        ("There is a strong correlation of 0.6 between load and Temp (C).", "correlation 0 2 0.6"),
        ("Temp (C) lags behind load by 2 steps.", "lead 0 2 2"),
        ("load 2.5 leads load.", "leader 1 0 load 2.5"),
        ("load has the highest mean. The smoothest channel is Temp (C).",
         "highest_channel load | smoothest_channel Temp (C)"),
        ("load is above Temp (C), with a mean of 12.5.", ""),
        ("load and Temp (C) have a mean of 8.", ""),
    ],
)  # fmt: skip
def test_prose_about_several_channels(text, expected):
    assert claims(check_caption(THREE, text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "In the first half, the mean is 11.5.",
        "At the start, the mean is 11.5.",
        "The mean is 11.5 and the max is 13 in the first half.",
        "The mean is 12, excluding outliers.",
        "The mean is 12 with the spike removed.",
        "The mean is 11.5 (first half).",
        "The mean is not 12.5.",
        "The mean is 12 or 13.",
        "The mean is 3 higher than the minimum.",
        "The mean is above 12.",
        "Is the mean 12.5?",
        "The mean of the last 3 values is 14.",
        "The difference between the maximum and the minimum is 5.",
        "The ratio of the maximum and the minimum is 1.5.",
        "The minimum and maximum are 10 and 13 in the first half.",
        "The gaps between the minimum and maximum are 3 and 5.",
        "The series has noise with a standard deviation of 0.3.",
        "The series jumps after step 4, with a mean of 13.5.",
        "The series ranges from 2014 to 2023 in time.",
        "The maximum is in 2020.",
        "The moving average is 12.",
        "The autocorrelation is 0.6 at lag 2.",
        "It rises over a period of 8 steps.",
        "It is low (10).",
        "Winter is cold. Its mean is 3.",
        "First half:\n- Mean: 11.5\n- Max: 13",
        "### Residuals\nThey are small.\n- Std: 0.4",
        "| Metric | Before | After |\n|---|---|---|\n| Mean | 11.5 | 13.5 |",
        "### Residuals\nThe std is 0.4.",
        "If we double it, the mean is 25.",
        "The forecast has a mean of 16.",
    ],
)
def test_numbers_about_something_else_are_unchecked(text):
    assert claims(check_caption(ONE, text)) == ""


@pytest.mark.parametrize(
    ("series", "question", "reply", "expected"),
    [
        (ONE, "Mean?", "**12.5**", "mean 12.5"),
        (ONE, "Mean?", "About 12.5 units.", "mean 12.5"),
        (ONE, "Mean?", "12. That is the sum over the count.", "mean 12"),
        (ONE, "Mean?", "The sum is 100.\n\nFinal answer: $\\boxed{12.5}$", "sum 100 | mean 12.5"),
        (ONE, "Mean?", "The median is 12.", "median 12 | mean None"),
        (ONE, "Mean?", "The mean is 1. The mean is 2.", "mean 1 | mean 2 | mean None"),
        (ONE, "Mean?", "The series is short (8).", "mean None"),
        (ONE, "Mean?", "10, 12, 11", "mean None"),
        (ONE, "Anything odd?", "No, the maximum is 15.", "max 15"),
        (ONE, "What is the mean of the first half?", "The mean is 11.5.", ""),
        (THREE, "What is the max of load?", "The maximum is 15.", "max 0 15"),
        (THREE, "Tell me about load.", "The maximum is 15.", "max 0 15"),
        (THREE, "Which channel is smoothest?", "It is **LOAD**.", "smoothest_channel load"),
        (THREE, "Which channel is smoothest?", "load or Temp (C)", "smoothest_channel None"),
    ],
)
def test_replies(series, question, reply, expected):
    assert claims(check_reply(series, question, reply)) == expected


def test_a_wrong_number_in_a_sentence_is_flagged():
    *_, check = check_reply(ONE, "What's the average?", "Sure, the average is roughly 20.")
    assert (check.verdict, check.stated, check.exact) == ("miss", 20, 12.5)


def test_every_drawn_caption_is_read_whole():
    rng = np.random.default_rng(0)
    for _ in range(100):
        caption = draw_caption(series := synthetic(rng), rng)
        checks = check_caption(series, caption.text)
        assert [check.fact for check in checks] == list(caption.facts), caption.text
        assert {check.verdict for check in checks} == {"exact"}


PIECES = [
    *("the mean", "max", "is", "of", "load", "Temp (C)", "ranges from", "to", "and", "with a"),
    *("at step", "days", "leads", "by", "points", "has", "it", "negative", "in June", "\n- ", "**"),
    *",.:()\n%####",
]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from([ONE, THREE]))
def test_no_number_passes_unseen(pieces, series):
    text = " ".join(str(700 + i) if piece == "#" else piece for i, piece in enumerate(pieces))
    for checks in check_caption(series, text), check_reply(series, "Max of load?", text):
        assert re.search(".*".join(re.escape(c.text) for c in checks), text, re.S)  # in order
        seen = {abs(c.stated) for c in checks if isinstance(c.stated, float)}
        doubted = " ".join(c.text for c in checks if c.verdict == "unchecked")
        assert all(int(x) in seen or x in doubted for x in re.findall(r"7\d\d", text))
