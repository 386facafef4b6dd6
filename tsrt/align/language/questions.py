"""Questions with exact answers, and the Gaussian reward."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from tsrt.align.language.wordings import word_question
from tsrt.align.metrics import CORE, METRICS, Channels, Fact, Metric

if TYPE_CHECKING:
    from tsrt.llm import Constraint

NUMBER = r"[-+\u2212]?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_LONE_NUMBER = re.compile(rf"({NUMBER})(?: steps?)?\.?")
WEAKEST_CYCLE = 0.25  # a period is not asked for when its cycle explains less


@dataclass(frozen=True)
class Question:
    text: str
    fact: Fact

    @property
    def metric(self) -> Metric:
        return self.fact.metric

    @property
    def exact(self) -> float:
        return self.fact.exact

    @property
    def tolerance(self) -> float:
        return self.fact.tolerance

    @property
    def answer(self) -> str:
        """The text to learn."""
        return spell(self.fact)

    @property
    def split(self) -> str:
        """single-channel, named-channel, bivariate or multivariate."""
        if self.metric.kind != "univariate":
            return self.metric.kind
        return "single-channel" if len(self.fact.series.names) == 1 else "named-channel"

    def constraint(self) -> "Constraint":
        """The answer's form, which depends on the series' size and spread but not on the answer."""
        from tsrt.llm import Choice, Number

        fact = self.fact
        if fact.metric.picks_channel:
            return Choice(fact.options)
        negative = fact.metric.scale.negative
        return Number(digits=fact.digits, decimals=fact.decimals, negative=negative)

    def score(self, text: str) -> float:
        """The Gaussian reward, from 0 to 1. An answer that does not parse gets 0."""
        return float(gaussian(error(self.fact, read_answer(self.fact, text))))


def spell(fact: Fact) -> str:
    if fact.metric.picks_channel:
        return str(fact.value)
    return f"{fact.exact:z.{fact.decimals}f}"


def read_answer(fact: Fact, text: str) -> float:
    """The number that is the whole of `text`, or the place of the channel it names, or NaN."""
    text = text.strip()
    if fact.metric.picks_channel:
        names = [name.strip() for name in fact.options]
        return next(
            (names.index(x) for x in (text, text.removesuffix(".")) if x in names), math.nan
        )
    return as_number(found[1]) if (found := _LONE_NUMBER.fullmatch(text)) else math.nan


def as_number(text: str) -> float:
    return float(text.replace(",", "").replace("\u2212", "-"))


def error(fact: Fact, stated: float) -> float:
    """In tolerances. It is infinite if either value is NaN."""
    gap = abs(stated - fact.exact)
    if gap == 0:
        return 0.0
    return gap / fact.tolerance if gap < math.inf and fact.tolerance > 0 else math.inf


@np.errstate(over="ignore")
def gaussian(errors: Any) -> Any:
    return np.exp(-np.square(errors) / 2)


def is_worth_asking(fact: Fact) -> bool:
    if not math.isfinite(fact.exact) or not (fact.metric.picks_channel or fact.tolerance > 0):
        return False
    if fact.metric.key == "period":
        return Fact(fact.series, METRICS["seasonality"], fact.channels).exact >= WEAKEST_CYCLE
    return True


def draw_questions(
    series: Channels,
    rng: np.random.Generator,
    count: int,
    metrics: Iterable[str] = CORE,
    held_out: bool = False,
) -> list[Question]:
    """`count` questions on different facts, or as many as the series has."""
    width = len(series.names)
    places: dict[str, list[tuple[int, ...]]] = {
        "univariate": list(permutations(range(width), 1)),
        "bivariate": list(permutations(range(width), 2)),
        "multivariate": [()] * (width > 2),
    }
    # Few series have several channels, so those that do are asked about them more.
    weights = {"univariate": 1.0, "bivariate": 3.0, "multivariate": 2.0}
    turns = []
    for metric in (METRICS[key] for key in metrics):
        own = places[metric.kind]
        waits = np.cumsum(rng.exponential(1 / weights[metric.kind], len(own)))
        turns += [
            (t, metric, own[i]) for t, i in zip(waits, rng.permutation(len(own)), strict=True)
        ]

    questions: list[Question] = []
    asked = set()
    for _, metric, channels in sorted(turns, key=lambda turn: turn[0]):
        if len(questions) == count:
            break
        fact = Fact(series, metric, channels)
        if fact.topic not in asked and is_worth_asking(fact):
            asked.add(fact.topic)
            questions.append(Question(word_question(fact, rng, held_out), fact))
    return questions
