"""Constraints in a tokenizer's own tokens: which may come next, and when an answer is complete."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tsrt.errors import InputError
from tsrt.llm.chat import Chat
from tsrt.llm.constraints import Choice, Numbers

DONE = "done"
# Vocabularies write a space as Ġ or ▁, and a new line as Ċ or <0x0A>.
_MAYBE_NUMERIC = re.compile(r"[-0-9.,\n ĠĊ▁]{1,12}|<0x0A>")
_NUMERIC = re.compile(r"[-0-9.,\n ]+")


class Grammar(ABC):
    """A machine over tokens. From any state that it can reach, some open token leads to DONE."""

    allowed: tuple[int, ...]  # every token that is ever open, in order
    start: Any

    @abstractmethod
    def mask(self, state: Any) -> np.ndarray:
        """Which of `allowed` are open."""

    @abstractmethod
    def step(self, state: Any, token: int) -> Any:
        """The state after an open token."""

    @abstractmethod
    def text(self, tokens: Sequence[int]) -> str:
        """A complete answer's text."""


def numeric_spellings(chat: Chat) -> dict[int, str]:
    """The text of each token that can be part of a list of numbers."""
    # Decoded after another token, since some decoders drop a space at the very start.
    anchor = chat.tokenize("a")
    skipped = len(chat.decode(anchor))
    spellings = {
        token: chat.decode([*anchor, token])[skipped:]
        for piece, token in chat.tokenizer.get_vocab().items()
        if _MAYBE_NUMERIC.fullmatch(piece)
    }
    spellings = {token: text for token, text in spellings.items() if _NUMERIC.fullmatch(text)}
    if missing := set("-0123456789.,") - set(spellings.values()):
        raise InputError(
            f"This tokenizer has no token for {min(missing)!r}, so it cannot be held to numbers."
        )
    return spellings


class _Place(NamedTuple):
    left: int  # numbers still to come after this one
    part: str  # start, spaced, signed, zero, whole, or fraction
    digits: int = 0  # in that part so far


class NumbersGrammar(Grammar):
    """Reads each token a character at a time, so a token may hold any run of digits and marks.

    A comma, a space or a new line ends the last number, as a stop token does. Were the stop token
    the only way out, a model that wanted to go on would have to add digits, and make 12 into 1200.
    """

    def __init__(self, form: Numbers, spellings: dict[int, str], stops: Sequence[int]) -> None:
        self.form, self.start = form, _Place(form.count - 1, "start")
        self.spellings = spellings | dict.fromkeys(stops, "\n")
        self.allowed = tuple(sorted(self.spellings))
        self._reach = 1 + max(text.count(",") for text in spellings.values())
        self._masks: dict[_Place, np.ndarray] = {}

    def mask(self, state: _Place) -> np.ndarray:
        # No token reaches past a few numbers, so places far from the end share their masks.
        state = state._replace(left=min(state.left, self._reach))
        if state not in self._masks:
            self._masks[state] = np.array([self.step(state, t) is not None for t in self.allowed])
        return self._masks[state]

    def step(self, state: Any, token: int) -> Any:
        for character in self.spellings[token]:
            if state is DONE:
                state = DONE if character.isspace() else None
            else:
                state = self._read(state, character)
            if state is None:
                break
        return state

    def text(self, tokens: Sequence[int]) -> str:
        return "".join(self.spellings[token] for token in tokens).rstrip(",. \n").lstrip()

    def _read(self, place: _Place, character: str) -> _Place | str | None:
        left, part, digits = place
        if part in ("start", "spaced", "signed"):
            if character.isdigit():
                return _Place(left, "zero" if character == "0" else "whole", 1)
            if character == "-" and part != "signed" and self.form.negative:
                return _Place(left, "signed")
            return _Place(left, "spaced") if (character, part) == (" ", "start") else None
        if character.isdigit():
            room = {"zero": 0, "whole": self.form.digits, "fraction": self.form.decimals}[part]
            return _Place(left, part, digits + 1) if digits < room else None
        if character == "." and part != "fraction" and (self.form.decimals or not left):
            return _Place(left, "fraction")
        if not left:  # with no digit after it, the point was a full stop
            # A lone number's comma is likelier to mark thousands, and 1,200 must not become 1.
            ends = character.isspace() or (character == "," and self.form.count > 1)
            return DONE if ends else None
        return _Place(left - 1, "start") if character == "," and digits else None


class ChoiceGrammar(Grammar):
    """The options as the tokenizer writes them, in a tree. A state is the tokens so far."""

    def __init__(self, form: Choice, chat: Chat) -> None:
        self.start = ()
        self.options: dict[tuple[int, ...], str] = {}
        for option in form.options:
            same = self.options.setdefault(tuple(chat.tokenize(option)), option)
            if same != option:
                raise InputError(f"The tokenizer cannot tell option {same!r} from {option!r}.")
        self.next: dict[tuple[int, ...], set[int]] = {}
        for path in self.options:
            for depth, token in enumerate(path):
                self.next.setdefault(path[:depth], set()).add(token)
        for path in self.options.keys() & self.next.keys():  # it is the start of another option
            ends = {*chat.stop_tokens, *(chat.tokenize(mark)[-1] for mark in ".,")}
            self.next[path] |= ends
        self.allowed = tuple(sorted(set().union(*self.next.values())))

    def mask(self, state: tuple[int, ...]) -> np.ndarray:
        return np.array([token in self.next[state] for token in self.allowed])

    def step(self, state: tuple[int, ...], token: int) -> Any:
        return path if (path := (*state, token)) in self.next else DONE

    def text(self, tokens: Sequence[int]) -> str:
        return self.options.get(tuple(tokens)) or self.options[tuple(tokens[:-1])]
