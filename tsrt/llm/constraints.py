"""The forms that an answer can be held to, and how each is read from text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from math import isfinite
from typing import Any

from tsrt.errors import InputError, whole_number

MAX_COUNT = 4096
MAX_DIGITS = 30
MAX_OPTIONS = 4096
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


class Constraint(ABC):
    @abstractmethod
    def parse(self, text: str) -> Any:
        """The answer's value, or None if the text is anything but such an answer."""

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The value's JSON schema, for servers."""

    @property
    @abstractmethod
    def longest(self) -> int:
        """The most tokens that an answer can take, at one byte a token."""


@dataclass(frozen=True)
class Numbers(Constraint):
    """Exactly `count` comma-separated numbers, as a list of floats.

    Each has at most `digits` digits before the point and `decimals` after it.
    """

    count: int
    _: KW_ONLY
    digits: int = 15
    decimals: int = 6
    negative: bool = True

    def __post_init__(self) -> None:
        whole_number("count", self.count, most=MAX_COUNT)
        whole_number("digits", self.digits, most=MAX_DIGITS)
        whole_number("decimals", self.decimals, least=0, most=MAX_DIGITS)

    def parse(self, text: str) -> Any:
        text = text.strip().removesuffix(".")
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1]
        pieces = [piece.strip() for piece in text.split(",")]
        if len(pieces) != self.count or not all(map(_NUMBER.fullmatch, pieces)):
            return None
        values = [float(piece) for piece in pieces]
        return values if all(map(self._admits, values)) else None

    def _admits(self, value: float) -> bool:
        if not isfinite(value) or abs(value) > float(10**self.digits):
            return False
        return (self.negative or value >= 0) and (self.decimals > 0 or value.is_integer())

    def schema(self) -> dict[str, Any]:
        item = {"type": "number" if self.decimals else "integer"}
        bound = {} if self.negative else {"minimum": 0}
        sizes = {"minItems": int(self.count), "maxItems": int(self.count)}
        return {"type": "array", "items": {**item, **bound}, **sizes}

    @property
    def longest(self) -> int:
        return self.count * (self.digits + self.decimals + len(" -.,"))


class Number(Numbers):
    """One number, as a float."""

    def __init__(self, *, digits: int = 15, decimals: int = 6, negative: bool = True) -> None:
        super().__init__(1, digits=digits, decimals=decimals, negative=negative)

    def parse(self, text: str) -> Any:
        values = super().parse(text)
        return None if values is None else values[0]

    def schema(self) -> dict[str, Any]:
        return super().schema()["items"]


@dataclass(frozen=True, init=False)
class Choice(Constraint):
    """One of `options`, as that string."""

    options: tuple[str, ...]

    def __init__(self, options: Iterable[str]) -> None:
        if isinstance(options, str) or not isinstance(options, Iterable):
            raise InputError(f"options must be a list of strings, not {options!r:.80}.")
        listed = list(options)
        whole_number("The number of options", len(listed), most=MAX_OPTIONS)
        for option in listed:
            if not isinstance(option, str) or not option.strip():
                raise InputError(f"Each option must be a string with text in it, not {option!r}.")
        object.__setattr__(self, "options", tuple(dict.fromkeys(map(str, listed))))

    def parse(self, text: str) -> Any:
        for candidate in (text, text.strip(), text.strip().removesuffix(".")):
            if candidate in self.options:
                return candidate
        return None

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.options)}

    @property
    def longest(self) -> int:
        return max(len(option.encode()) for option in self.options) + 2
