import numpy as np
import pytest

from tsrt.align.language import (
    check_caption,
    check_reply,
    draw_questions,
    match_question,
    synthetic,
)
from tsrt.align.metrics import METRICS, as_channels

X = [10, 12, 11, 13, 12, 14, 13, 15]  # mean 12.5, deviation 1.5
ONE = as_channels(X)
THREE = as_channels({"load": X, "load 2.5": X[::-1], "Temp (C)": [3, 1, 4, 1, 5, 9, 2, 6]})


def matched(series, text):
    question = match_question(series, text)
    return question and (question.metric.key, *question.fact.channels)


@pytest.mark.parametrize("held_out", [False, True])
def test_every_drawn_question_matches_its_own_fact(held_out):
    rng, seen = np.random.default_rng(0), set()
    for _ in range(25):
        series = synthetic(rng)
        for question in draw_questions(series, rng, 60, METRICS, held_out):
            [check] = check_reply(series, question.text, question.answer)
            assert (check.verdict, check.fact.metric) == ("exact", question.metric), question.text
            assert check.exact == pytest.approx(question.fact.value)
            seen.add(question.metric.key)
    assert seen == set(METRICS)


@pytest.mark.parametrize(
    ("series", "text", "expected"),
    [
        (ONE, "<ts></ts> What is the mean of this series?", ("mean", 0)),
        (ONE, "whats the average", ("mean", 0)),
        (ONE, "What is the time series' lag 1 autocorrelation?", ("autocorrelation", 0)),
        (ONE, "When does it peak?", ("max_step", 0)),
        (ONE, "What's the highest value in my dataset? Answer with a number only.", ("max", 0)),
        (ONE, "Hi, can you get the stdev, rounded to 2 decimals? Thanks!", ("std", 0)),
        (ONE, "How many data points are there?", ("length", 0)),
        (ONE, "How many values are in this series?", ("length", 0)),
        (ONE, "At what index does the maximum occur?", ("max_step", 0)),
        (THREE, "What is the peak value in load?", ("max", 0)),
        (THREE, "Which channel has the highest average?", ("highest_channel",)),
        (ONE, "How many outliers are there?", ("outliers", 0)),
        (as_channels({"mean": X}), "What is the mean?", ("mean", 0)),
        (THREE, "What is LOAD's maximum?", ("max", 0)),
        (THREE, "median of load 2.5", ("median", 1)),
        (THREE, "Correlation of temp (c) with load?", ("correlation", 2, 0)),
        (THREE, "What is the lag of load behind Temp (C)?", ("lead", 2, 0)),
        (THREE, "Which channel is the smoothest?", ("smoothest_channel",)),
        (as_channels([X, X]), "What is the correlation?", ("correlation", 0, 1)),
        (as_channels([X, X]), "Which channel leads?", ("leader", 0, 1)),
        (as_channels({"A": X, "B": X}), "Give a mean for B", ("mean", 1)),
    ],
)
def test_users_wordings_match(series, text, expected):
    assert matched(series, text) == expected


@pytest.mark.parametrize(
    ("series", "text"),
    [
        (ONE, "What is the mean of the first 3 values?"),
        (ONE, "What is the mean absolute deviation?"),
        (ONE, "What is the mean and the maximum?"),
        (ONE, "What is the autocorrelation at lag 2?"),
        (ONE, "What is the lag-12 autocorrelation?"),
        (ONE, "What is the sample variance?"),
        (ONE, "What is the second highest value?"),
        (ONE, "What will the maximum be?"),
        (ONE, "What is the mean of humidity?"),
        (ONE, "What is the slope in %?"),
        (ONE, "What does this series mean?"),
        (ONE, "What does skewness mean?"),
        (ONE, "What is a median?"),
        (ONE, "What is the maximum work?"),
        (ONE, "Is there a trend?"),
        (ONE, "What is the maximum in 2020?"),
        (ONE, "What is the mean? Use only the first half."),
        (ONE, "How many peaks are above the mean?"),
        (ONE, "What is the correlation?"),
        (ONE, ""),
        (THREE, "What is the mean?"),
        (THREE, "What is the correlation of load?"),
        (THREE, "What is the mean of load and Temp (C)?"),
        (THREE, "What is the mean of load - Temp (C)?"),
        (THREE, "What is the mean of load 3?"),
        (THREE, "What is the mean correlation of load?"),
        (THREE, "What is the lag between load and Temp (C)?"),
    ],
)
def test_near_misses_are_unchecked(series, text):
    [check] = check_reply(series, text, "12.5")
    assert (check.verdict, check.exact) == ("unchecked", None)


@pytest.mark.parametrize(
    ("question", "answer", "verdict"),
    [
        ("mean", "12.5", "exact"),
        ("mean", "1.25e1", "exact"),
        ("mean", "12.6", "close"),
        ("mean", "13.3", "miss"),
        ("mean", "1e1", "miss"),
        ("mean", "-12.5", "miss"),
        ("mean", "1e999", "miss"),
        ("autocorrelation", "0.9", "miss"),
        ("mean", "12.5 or 99", "unchecked"),
        ("mean", "not 12.5", "unchecked"),
    ],
)
def test_verdicts(question, answer, verdict):
    [check] = check_reply(ONE, question, answer)
    assert check.verdict == verdict
    assert check.exact is not None


def test_a_number_for_an_undefined_metric_is_a_miss():
    assert check_reply(as_channels([2, 2, 2]), "skewness", "0")[0].verdict == "miss"


def test_captions_are_checked_number_by_number():
    caption = (
        "The mean of load 2.5 is 12.5. load has a minimum of 10 and a maximum of 1,500.\n"
        "It looks noisy! In the first half, the mean of load is 11.5 and the max of load is 15. "
        "The max of load is 15 in June. The mean is 12.5."
    )
    assert [(c.verdict, c.label, c.stated, c.exact) for c in check_caption(THREE, caption)] == [
        ("exact", "mean of load 2.5", 12.5, 12.5),
        ("exact", "minimum of load", 10, 10),
        ("miss", "maximum of load", 1500, 15),
        *[("unchecked", None, None, None)] * 4,
    ]


def test_a_pronoun_after_an_unread_sentence_is_not_guessed():
    checks = check_caption(ONE, "The first half is low. Its mean is 11.5.")
    assert [check.verdict for check in checks] == ["unchecked"] * 2
