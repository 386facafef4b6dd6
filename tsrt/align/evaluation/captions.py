"""Captions' precision and recall, with their claims extracted by rules or by a language model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tsrt.align.evaluation.predictions import Predictions, Prompt, prompt_id
from tsrt.align.evaluation.scores import score_rows
from tsrt.align.language import Check, Item, check_caption
from tsrt.align.language.checks import check_value
from tsrt.align.language.questions import NUMBER, as_number
from tsrt.align.metrics import METRICS, Channels, Fact

if TYPE_CHECKING:
    from tsrt.llm import LLM

_EXTRACTION = """These are metrics of a time series:
{definitions}

The series' channels are: {names}.
List every value that the caption below states for one of these metrics. Write one line for each:
key | channel | number
Give two channels, as key | first | second | number, for a metric of two, and none for a metric of \
all. Copy each number from the caption, and write nothing else.

Caption: {caption}"""


def caption_prompt(item: Item) -> Prompt:
    return Prompt(prompt_id(item.id, item.series, item.caption.prompt), item.caption.prompt)


def score_captions(
    items: Sequence[Item], systems: Mapping[str, Predictions], extractor: "LLM | None"
) -> Iterator[tuple[Any, ...]]:
    """`items` are of one source. A claim is correct if it is within its metric's tolerance."""
    tallies: list[dict[str, list[float]]] = [{name: [] for name in systems} for _ in range(5)]
    correct, claimed, covered, due, rewards = tallies
    for name, predictions in systems.items():
        texts = [predictions.get(caption_prompt(item).id, "") for item in items]
        found = extract([item.series for item in items], texts, extractor)
        for item, text, checks in zip(items, texts, found, strict=True):
            # Repeating a correct claim must not raise precision.
            claims = {
                (c.fact.topic, c.stated): c.error for c in checks if c.fact and c.stated is not None
            }
            correct[name].append(sum(error <= 1 for error in claims.values()))
            claimed[name].append(len(claims))
            covered[name].append(sum(error <= 1 for error in item.caption.errors(checks)))
            due[name].append(len(item.caption.facts))
            rewards[name].append(item.caption.reward(text))
    source, owners = items[0].source, range(len(items))
    yield from score_rows((source, "captions", "precision"), owners, correct, claimed)
    yield from score_rows((source, "captions", "recall"), owners, covered, due)
    yield from score_rows((source, "captions", "reward"), owners, rewards)


def extract(
    series: Sequence[Channels], captions: Sequence[str], llm: "LLM | None"
) -> list[list[Check]]:
    if llm is None:
        return list(map(check_caption, series, captions))
    definitions = "\n".join(
        f"{key} ({metric.kind}; {metric.terms[0].format(a='first', b='second')}): "
        f"{metric.description}"
        for key, metric in METRICS.items()
        if not metric.picks_channel
    )
    prompts = [
        _EXTRACTION.format(definitions=definitions, names=", ".join(one.names), caption=caption)
        for one, caption in zip(series, captions, strict=True)
    ]
    replies = [
        "".join(samples.texts)
        for samples in llm.sample(prompts, max_tokens=512, temperature=0, seed=0)
    ]
    return [list(_claims(*case)) for case in zip(series, captions, replies, strict=True)]


def _claims(series: Channels, caption: str, reply: str) -> Iterator[Check]:
    """A line is dropped unless its metric, channels and number all exist."""
    in_caption = set(map(as_number, re.findall(NUMBER, caption)))
    for line in reply.splitlines():
        cells = [cell.strip(" `") for cell in line.lstrip("-* ").split("|") if cell.strip()]
        if len(cells) < 2 or (metric := METRICS.get(cells[0])) is None or metric.picks_channel:
            continue
        names, value = cells[1:-1], cells[-1]
        if not names and len(series.names) == metric.arity:
            names = list(series.names)
        if (
            len(names) == len(set(names) & set(series.names)) == metric.arity
            and re.fullmatch(NUMBER, value)
            and as_number(value) in in_caption
        ):
            fact = Fact(series, metric, tuple(map(series.names.index, names)))
            yield check_value(fact, line, value)
