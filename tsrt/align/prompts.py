"""A prompt as runs of token ids and soft tokens. A series' questions share its runs.

<ts> a token a patch </ts> name [its token] <scale>mean 12.3 std 4.5</scale> name ... question

The tokens of the channels that the question names come once more, just before the answer. A small
model takes thousands of steps to learn to fetch them from the start by their names.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tsrt.align.language.matching import PLACEHOLDER, named_channels
from tsrt.align.metrics import Channels, level_decimals
from tsrt.align.projector import SoftTokens
from tsrt.errors import InputError
from tsrt.llm.chat import Chat

SPECIAL_TOKENS = ("<ts>", "</ts>", "<scale>", "</scale>")
IN_SCALE_TEXT = ("mean", "std")  # the metrics that the model can copy


class Prompter:
    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        if missing := [token for token in SPECIAL_TOKENS if token not in chat.special_tokens]:
            raise InputError(f"The tokenizer lacks {missing[0]}. Use the one saved with the model.")
        start, self._end, self._open, self._close = map(chat.special_tokens.get, SPECIAL_TOKENS)
        ids = chat.encode([{"role": "user", "content": [start]}])
        cut = ids.index(start) + 1  # type: ignore[arg-type]
        self._head, self._tail = torch.tensor(ids[:cut]), ids[cut:-1]
        self._last = torch.tensor(ids[cut:][-1:] or [self._end])

    def series(self, series: Channels, tokens: SoftTokens) -> tuple[Tensor, ...]:
        runs = [self._head, tokens.patches]
        before: list[Any] = [self._end]
        for name, own, token in zip(series.names, series.profiles, tokens.channels, strict=True):
            # The token follows the name, where a model that meets the name again tends to look.
            runs += [torch.tensor(before + self.chat.tokenize(f" {name}")), token[None]]
            before = [self._open, *self.chat.tokenize(scale_text(own.mean, own.std)), self._close]
        return (*runs, torch.tensor(before))

    def question(self, text: str) -> Tensor:
        return torch.tensor(self.chat.tokenize(text) + self._tail)

    def cue(self, tokens: SoftTokens, channels: Sequence[int]) -> tuple[Tensor, Tensor]:
        """What follows a question about some channels, or with none given, about them all."""
        return tokens.channels[in_cue_order(channels, len(tokens.channels))], self._last

    def ending(self, text: str, series: Channels, tokens: SoftTokens) -> tuple[Tensor, ...]:
        return self.question(text), *self.cue(tokens, named_channels(text, series.names))


def in_cue_order(channels: Sequence[int], count: int) -> list[int]:
    """A channel's token tells of the next ones round the ring: of a pair, that one goes last."""
    order = list(channels or range(count))
    if len(channels) == 2 and 2 * ((order[1] - order[0]) % count) <= count:
        order.reverse()
    return order


def scale_text(mean: float, deviation: float) -> str:
    """What normalising removed."""
    decimals = level_decimals(deviation)
    return f"mean {mean:z.{decimals}f} std {deviation:.{decimals}f}"


def without_placeholders(question: str, series: Channels) -> str:
    """The series always comes first in a prompt, so a placeholder becomes words that point to it.

    One stands for the whole series, and one for each channel stands for that channel.
    """
    pieces, channels = PLACEHOLDER.split(question), len(series.names)
    count = len(pieces) - 1
    if count not in (0, 1, channels):
        raise InputError(
            f"The question has {count} <ts></ts> placeholders, and the series has {channels} "
            f"channel{'s' * (channels > 1)}. Give none, one, or one for each channel."
        )
    words = ["the series"] * count if count < 2 else list(series.names)
    if not "".join(pieces[:-1]).strip() or not "".join(pieces[1:]).strip():
        words = [""] * count  # they stand before or after the question, and not in it
    return "".join(piece + word for piece, word in zip(pieces, [*words, ""], strict=True)).strip()
