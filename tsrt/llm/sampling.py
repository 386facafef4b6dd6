"""The sampling loop: batches of rows, each drawing tokens until its answer is complete."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tsrt.errors import InputError
from tsrt.llm.engine import Engine
from tsrt.llm.grammars import DONE, Grammar

BLOCK = 256
COLDEST = 1e-30  # below this, dividing by the temperature overflows


@dataclass(eq=False)
class Row:
    """One answer. The rows of a request hold the same `prompt` object."""

    prompt: Tensor
    limit: int
    grammar: Grammar | None
    random: np.random.Generator
    state: Any
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)


def batches(rows: Sequence[Row], engine: Engine) -> Iterator[list[Row]]:
    """Whole requests for as long as they fit. Only one that is too large alone is split."""
    requests: dict[int, list[Row]] = {}
    for row in rows:
        requests.setdefault(id(row.prompt), []).append(row)
    batch: list[Row] = []
    prompts = slots = 0
    for request in requests.values():
        length, limit = len(request[0].prompt), request[0].limit
        most = max(1, min(engine.max_rows, (engine.max_slots - length) // limit))
        for start in range(0, len(request), most):
            part = request[start : start + most]
            needed = length + len(part) * limit
            if batch and (
                prompts == engine.max_prompts
                or len(batch) + len(part) > engine.max_rows
                or slots + needed > engine.max_slots
            ):
                yield batch
                batch, prompts, slots = [], 0, 0
            batch, prompts, slots = batch + part, prompts + 1, slots + needed
    if batch:
        yield batch


def complete(
    rows: list[Row],
    engine: Engine,
    temperature: float,
    stop_tokens: Collection[int],
    advance: Callable[[float], None],
) -> None:
    """Fill in one batch's answers. A row that is complete, or at its limit, leaves the batch."""
    prompts = {id(row.prompt): row.prompt for row in rows}
    places = {key: index for index, key in enumerate(prompts)}
    owners = np.array([places[id(row.prompt)] for row in rows])
    kinds: dict[tuple[int, ...], int] = {}  # the allowed tokens; none stands for all
    kind = {
        row: kinds.setdefault(row.grammar.allowed if row.grammar else (), len(kinds))
        for row in rows
    }
    heads = [engine.head(torch.tensor(ids, device=engine.device) if ids else None) for ids in kinds]

    states = engine.begin(list(prompts.values()), owners, np.array([row.limit for row in rows]))
    while True:
        alike: dict[int, list[int]] = {}
        for index, row in enumerate(rows):
            alike.setdefault(kind[row], []).append(index)
        for which, indices in alike.items():
            logits = heads[which](states if len(alike) == 1 else states[indices])
            _extend([rows[index] for index in indices], logits, temperature, stop_tokens)
        kept = [i for i, r in enumerate(rows) if r.state is not DONE and len(r.tokens) < r.limit]
        advance(len(rows) - len(kept))
        rows = [rows[index] for index in kept]
        if not rows:
            return
        states = engine.advance(kept, [row.tokens[-1] for row in rows])


def _extend(
    rows: list[Row], logits: Tensor, temperature: float, stop_tokens: Collection[int]
) -> None:
    """Add a token to each of some rows that have the same allowed tokens."""
    logits = logits.float()
    for row in rows:
        if row.grammar:
            row.masks.append(row.grammar.mask(row.state))
    if rows[0].grammar:
        closed = torch.from_numpy(~np.stack([row.masks[-1] for row in rows]))
        logits = logits.masked_fill(closed.to(logits.device, non_blocking=True), -math.inf)
    uniforms = torch.from_numpy(np.stack([row.random.random(2) for row in rows]))
    columns, logprobs = draw(logits, temperature, uniforms.to(logits.device, non_blocking=True))
    for row, column, logprob in zip(rows, columns.tolist(), logprobs.tolist(), strict=True):
        if not math.isfinite(logprob):
            raise InputError(
                "The model's logits are not finite: its weights hold NaN or are far too large. "
                "If it is being trained, lower the learning rate."
            )
        token = row.grammar.allowed[column] if row.grammar else column
        row.tokens.append(token)
        row.logprobs.append(logprob)
        if row.grammar:
            row.state = row.grammar.step(row.state, token)
        elif token in stop_tokens:
            row.state = DONE


def draw(logits: Tensor, temperature: float, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """A column of each row, and its log-probability. `uniforms` is float64 [rows, 2], in [0, 1).

    It draws a block of columns, then a column in it: two short running sums instead of a long one.
    At temperature 0 it takes the largest, and scores it at temperature 1.
    """
    shifted = logits - logits.amax(1, keepdim=True)
    if temperature == 0:
        return shifted.argmax(1), -shifted.exp().sum(1).log()
    if temperature != 1:
        shifted /= max(temperature, COLDEST)
    weights = shifted.exp_()
    if spare := -weights.shape[1] % BLOCK:
        weights = F.pad(weights, (0, spare))
    blocks = weights.unflatten(1, (-1, BLOCK))
    totals = blocks.sum(2)
    block = _invert(totals, uniforms[:, :1])
    inside = blocks.take_along_dim(block[..., None], dim=1)[:, 0]
    column = _invert(inside, uniforms[:, 1:])
    return (block * BLOCK + column)[:, 0], (inside.gather(1, column)[:, 0] / totals.sum(1)).log()


def _invert(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Where each row's running sum first passes that share of its total; never at a weight of 0."""
    sums = weights.cumsum(1, dtype=torch.float64)
    return ((sums > uniforms * sums[:, -1:]) & (weights > 0)).byte().argmax(1, keepdim=True)
