"""What the text in a cell is: blank, a number, a date or a word."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsrt.data.parallel import BLOCK_ROWS, in_blocks
from tsrt.data.tasks import Floats

MISSING = {
    *("", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", ":", "?", "x", "*"),
    *("**", "***", "****", "na", "n/a", "n.a.", "(na)", "<na>", "nan", "nat", "null", "none"),
    *("missing", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
YEARS = range(1500, 2200)  # bare numbers that may be years

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺]|USD|EUR|GBP|CHF)"
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])?(?:{_CURRENCY} ?)?(?P<second_sign>-)? ?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][+-]?\d+)?"
    rf" ?(?:{_CURRENCY}|%|(?P<unit>°?[^\W\d_]{{1,6}}[23]?(?:/[^\W\d_]{{1,3}}[23]?)?|°))?"
    r"(?P<last_sign>-)?(?(open)\))"
)
_SYMBOL = re.compile(rf"{_CURRENCY}|%")
_SAME_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
_DIGITS = {
    ".": re.compile(r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|[' ]\d{3})+|\d*)(?:\.\d*)?"),
    ",": re.compile(r"(?:[1-9]\d{0,2}(?:[.' ]\d{3})+|\d*)(?:,\d+)?"),
}
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d{1,4}$|\d{1,2}[-/]\d{4}$|\d{8}[T ]\d\d"
    rf"|\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*{MONTH}(?:[-/, ]*\d|$)|{MONTH}[-/, ]*\d"
    r"|\d{4}[-/: ]?[QMW]\d{1,2}(?:-\d)?$|Q[1-4][-/ ]?\d{4}$|\d{4}年|\d{1,2}:\d\d"
    r"|(?:0[1-9]|1[0-2])\.(?:19|20)\d\d$)",
    re.IGNORECASE,
)
# Agencies mark a provisional, estimated or revised figure so: 3.5*, 3.5(P), 3.5 [e], 3.5 bp.
_FOOTNOTE = re.compile(r"(?<=\d)(?: ?\*+| ?[(\[][a-zA-Z][)\]]| [bdepru]{1,3})$")
_SCALES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}
_INFINITE = re.compile(r"[+-]?(?:inf|infinity|∞)", re.IGNORECASE)


class Kind(Enum):
    BLANK = auto()
    NUMBER = auto()
    DATE = auto()
    WORD = auto()


@dataclass(frozen=True, slots=True)
class Numbers:
    """A column as numbers. Cells that are not numbers are NaN."""

    values: Floats
    words: tuple[str, ...] = ()  # what stood for a missing value, such as "X"
    unreadable: tuple[str, ...] = ()  # cells with digits that are no number, such as "about 5"
    footnoted: tuple[str, ...] = ()  # cells read without their mark, such as "3.5 p"
    symbols: NDArray[np.str_] | None = None  # each row's currency, % or "", if they differ


def plain(text: str) -> str:
    """Without padding, full-width forms, no-break spaces or the typographic minus."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return text.strip(" \t\r\n\0")


def kind_of(text: str) -> Kind:
    text = plain(text)
    if text.lower() in MISSING:
        return Kind.BLANK
    if _DATE.match(text):
        return Kind.DATE
    return Kind.NUMBER if _amount(text, ".") or _amount(text, ",") else Kind.WORD


def decimal_marks(texts: Iterable[str]) -> Counter[str]:
    """How many cells can be read with only one decimal mark; "?" counts those like 1,234."""
    marks: Counter[str] = Counter()
    for text in map(plain, texts):
        if "," in text or "." in text:
            point, comma = _amount(text, "."), _amount(text, ",")
            if point and comma:
                marks["?"] += "," in text
            elif point or comma:
                marks["." if point else ","] += 1
    return +marks


def parse_numbers(texts: pa.ChunkedArray, decimal: str) -> Numbers | None:
    """The numbers in a column of text, or None if most of it is something else."""
    if decimal == "." or not pc.any(pc.match_substring(texts, ".")).as_py():
        with suppress(pa.ArrowInvalid):
            pointed = texts if decimal == "." else pc.replace_substring(texts, ",", ".")
            return Numbers(cast(pointed, pa.float64()))
    kinds = Counter(map(kind_of, spread(texts)))
    if kinds[Kind.WORD] + kinds[Kind.DATE] > 2 * kinds[Kind.NUMBER] + kinds[Kind.BLANK]:
        return None

    encoded = texts.fill_null("").dictionary_encode().combine_chunks()
    codes, cells = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    counts = np.bincount(codes, minlength=len(cells))
    amounts = [_amount(plain(cell), decimal) for cell in cells]
    if (
        len(marks := {amount[1] for amount in amounts if amount}) > 1 + ("" in marks)
        and marks <= _SCALES.keys()
    ):
        amounts = [amount and (amount[0] * _SCALES[amount[1]], "") for amount in amounts]
    # 5 kg beside 7 kg is a column of numbers, but 5 k beside 900 may be anything.
    units: Counter[str] = Counter()
    for amount, count in zip(amounts, counts.tolist(), strict=True):
        if amount:
            units[amount[1]] += count
    unit = max(units, key=units.__getitem__, default="")

    values = np.full(len(cells), np.nan)
    words: list[str] = []
    unreadable: list[str] = []
    footnoted: list[str] = []
    strangers = 0
    for code, (cell, amount) in enumerate(zip(cells, amounts, strict=True)):
        if amount and (amount[1] == unit or amount[0] == 0):
            values[code] = amount[0]
        elif plain(cell).lower() in MISSING:
            words += [plain(cell)] if plain(cell) else []
        elif (marked := _amount(_FOOTNOTE.sub("", plain(cell)), decimal)) and marked[1] == unit:
            values[code] = marked[0]
            footnoted.append(plain(cell))
        else:
            strangers += counts[code]
            (unreadable if any(c.isdigit() for c in cell) else words).append(cell)
    if strangers and strangers >= units[unit]:
        return None
    symbols = np.array([_symbol(cell) for cell in cells])
    by_row = symbols[codes] if len(set(symbols[np.abs(values) > 0].tolist())) > 1 else None
    return Numbers(values[codes], tuple(words), tuple(unreadable), tuple(footnoted), by_row)


def cast(texts: pa.ChunkedArray, kind: pa.DataType) -> NDArray[Any]:
    """Convert with Arrow, on all cores. Raises ArrowInvalid, and early for a column of words."""
    result = np.empty(len(texts), texts[:100].cast(kind).to_numpy().dtype)

    def convert(rows: slice) -> None:
        result[rows] = texts[rows].cast(kind).to_numpy()

    in_blocks(convert, len(texts))
    return result


def repeats_often(texts: pa.ChunkedArray) -> bool:
    head = texts[:BLOCK_ROWS]
    return bool(len(head.unique()) <= len(head) / 2)


def spread(texts: pa.ChunkedArray, count: int = 100) -> list[str]:
    """Some cells that are not blank, from all along a column."""
    texts = texts.drop_null() if texts.null_count else texts
    rows = np.linspace(0, len(texts) - 1, min(count, len(texts))).astype(np.int64)
    return [texts[row].as_py() for row in rows.tolist()]  # `take` would join all the chunks


def _symbol(cell: str) -> str:
    match = _SYMBOL.search(plain(cell))
    return _SAME_SYMBOLS.get(match[0], match[0]) if match else ""


def _amount(text: str, decimal: str) -> tuple[float, str] | None:
    """A number as people type it, and its unit."""
    if not (match := _AMOUNT.fullmatch(text)):
        return (float(text.replace("∞", "inf")), "") if _INFINITE.fullmatch(text) else None
    digits = match["digits"]
    if not _DIGITS[decimal].fullmatch(digits):
        return None
    if not digits.isdigit():
        digits = re.sub(rf"[^\d{decimal}]", "", digits).replace(",", ".")
    negative = match["open"] or "-" in match.group("sign", "second_sign", "last_sign")
    return float(digits + (match["exponent"] or "")) * (-1 if negative else 1), match["unit"] or ""
