"""A file's metrics, and the metrics' definitions, as tables."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from tsrt.align.metrics.catalog import METRICS
from tsrt.align.metrics.channels import Channels, as_channels
from tsrt.align.metrics.definition import SIGMA
from tsrt.align.metrics.facts import NEEDS_CHANNELS, facts_of
from tsrt.errors import InputError
from tsrt.progress import progress_bar

if TYPE_CHECKING:
    from tsrt.embed.tables import Corpus

COLUMNS = ("metric", "channel", "other", "value", "which")


def describe_corpus(corpus: "Corpus", keys: Sequence[str]) -> pd.DataFrame:
    """The id columns, then `COLUMNS`. `which` is the channel that is picked, or a step's time."""
    rows: list[tuple[Any, ...]] = []
    owners: list[int] = []
    with progress_bar("Describing", len(corpus.stretches)) as advance:
        for part in corpus.stretches:
            series = as_channels(part.values, corpus.channels[part.owner])
            rows += _rows(series, keys, corpus.times[part.owner]())
            owners += [part.owner] * (len(rows) - len(owners))
            advance(1)
    if not rows:
        raise InputError(NEEDS_CHANNELS)
    return with_ids(pd.DataFrame(rows, columns=list(COLUMNS)), corpus.keys, owners)


def with_ids(table: pd.DataFrame, keys: pd.DataFrame, owners: list[int]) -> pd.DataFrame:
    """Each row after its owner's keys. A key that is named as one of the columns gets `_id`."""
    ids = keys.rename(columns={name: f"{name}_id" for name in table})
    return pd.concat([ids.take(owners).reset_index(drop=True), table], axis=1)


def _rows(series: Channels, keys: Sequence[str], times: pd.Index) -> Iterator[tuple[Any, ...]]:
    for fact in facts_of(series, keys):
        names, value, which = fact.options[: fact.metric.arity], fact.exact, ""
        if fact.metric.picks_channel:
            value, which = math.nan, str(fact.value or "")
        elif fact.metric.key.endswith("_step") and not math.isnan(value):
            which = str(times[int(value)]).removesuffix(" 00:00:00")
        yield fact.metric.key, *[*names, "", ""][:2], value, which


def definitions(keys: Sequence[str]) -> pd.DataFrame:
    metrics = [METRICS[key] for key in keys]
    return pd.DataFrame(
        [(m.key, m.kind, m.description, m.scale.name, SIGMA[m.kind]) for m in metrics],
        columns=["metric", "kind", "description", "natural_scale", "tolerance"],
    )
