"""Setting the exact value beside each number that an answer or a caption states."""

import math
import re
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal

from tsrt.align.language.matching import match_question, named_channels
from tsrt.align.language.prose import as_prose
from tsrt.align.language.questions import NUMBER, as_number, error, read_answer
from tsrt.align.language.scope import names_other_data
from tsrt.align.language.statements import Statement, read_statements
from tsrt.align.language.wordings import phrase
from tsrt.align.metrics import Channels, Fact

Verdict = Literal["exact", "close", "miss", "unchecked"]


@dataclass(frozen=True)
class Check:
    """One statement, beside the truth.

    exact: right to the digits stated. close: not that, but within the metric's tolerance.
    miss: further off, or the metric is undefined. unchecked: not certainly about a known metric.
    """

    text: str
    verdict: Verdict = "unchecked"
    stated: float | str | None = None
    exact: float | str | None = None
    label: str | None = None
    error: float = field(default=math.inf, repr=False)  # in tolerances
    fact: Fact | None = field(default=None, repr=False, compare=False)


def check_reply(series: Channels, question: str, reply: str) -> list[Check]:
    """A check for each statement, in order. A known metric that was asked for always gets one."""
    if (known := match_question(series, question)) is not None:
        answer, checks = _check_known(known.fact, reply)
        if not any(check.fact for check in checks):
            return [answer]
        return checks if answer in checks else [*checks, replace(answer, text="")]
    # "The mean is 3" says nothing of the whole series if the question was about June.
    if names_other_data(as_prose(question, series.names).masked):
        return [Check(reply)]
    topic = named_channels(question, series.names)
    return list(map(_check, read_statements(series, reply, topic))) or [Check(reply)]


def check_caption(series: Channels, caption: str) -> list[Check]:
    """A check for each stated value, and an unchecked one for each stretch of other text."""
    return list(map(_check, read_statements(series, caption)))


def stated_value(fact: Fact, reply: str) -> float:
    """As `read_answer`, but the answer may stand in prose, if that gives no second one."""
    stated = _check_known(fact, reply)[0].stated
    if isinstance(stated, str):
        return fact.options.index(stated)
    return math.nan if stated is None else stated


def check_value(fact: Fact, text: str, value: str) -> Check:
    """`value` is the part of `text` that gives the number or the name."""
    number = read_answer(fact, value)
    if math.isnan(number):
        return Check(text, exact=fact.value, label=phrase(fact), fact=fact)
    distance = error(fact, number)
    verdict: Verdict = "close" if distance <= 1 else "miss"
    if fact.metric.picks_channel:
        stated: float | str = fact.options[int(number)]
        verdict = "miss" if distance else "exact"
    else:
        stated, rounding = number, _rounding(value)
        # Rounding is no excuse for being far off, as 0 is for a correlation of 0.45.
        near = distance <= 1 or rounding <= 10.0**-fact.decimals / 2
        if near and abs(number - fact.exact) <= rounding * (1 + 1e-9):
            verdict = "exact"
    return Check(text, verdict, stated, fact.value, phrase(fact), distance, fact)


def _rounding(value: str) -> float:
    """Half of the last stated digit's worth."""
    digits = re.findall(NUMBER, value)[0].replace(",", "").replace("\u2212", "-")
    return as_number(f"5e{int(Decimal(digits).as_tuple().exponent) - 1}")


def _check(statement: Statement) -> Check:
    if statement.fact is None:
        return Check(statement.text)
    return check_value(statement.fact, statement.text, statement.value or "")


def _check_known(fact: Fact, reply: str) -> tuple[Check, list[Check]]:
    """The answer's check, and every statement's. No answer, or two, is unchecked."""
    alone = check_value(fact, reply, reply)
    if alone.stated is not None:
        return alone, []
    checks = list(map(_check, read_statements(fact.series, reply, fact.channels, fact)))
    answers = [check for check in checks if check.fact and _is_same(check.fact, fact)]
    return answers[0] if len({check.stated for check in answers}) == 1 else alone, checks


def _is_same(one: Fact, other: Fact) -> bool:
    order = list if one.metric.directed else sorted
    return one.metric is other.metric and order(one.channels) == order(other.channels)
