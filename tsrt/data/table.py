"""A table as it was given, with what it takes to read its columns and to point at its cells."""

import difflib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsrt.data.cells import (
    Kind,
    Numbers,
    decimal_marks,
    kind_of,
    parse_numbers,
    repeats_often,
    spread,
)
from tsrt.data.names import is_id_name
from tsrt.data.options import COLUMN_KEYWORDS, ReadOptions
from tsrt.data.parallel import BLOCK_ROWS, on_all_cores
from tsrt.data.wording import listed
from tsrt.errors import InputError, warn

Codes = NDArray[np.signedinteger[Any]]
TEXT = pd.ArrowDtype(pa.string())
# ReadOptions' fields, where the command and predict_df call them something else.
_FLAGS = {"ids": "id", "targets": "target", "covariates": "covariate"}
_KEYWORDS = {name: keyword for keyword, name in COLUMN_KEYWORDS.items()}


@dataclass
class Table:
    """Columns with distinct names. The frame's index is what messages call each row."""

    frame: pd.DataFrame
    source: str
    options: ReadOptions
    from_file: bool = True
    separator: str = ","
    _numbers: dict[Hashable, Numbers | None] = field(default_factory=dict, init=False)
    _labels: dict[Hashable, tuple[Codes, pd.Index]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def columns(self) -> list[Hashable]:
        return list(self.frame.columns)

    def with_frame(self, frame: pd.DataFrame) -> "Table":
        return replace(self, frame=frame)

    def find(self, names: Iterable[Hashable]) -> list[Hashable]:
        """The columns that the user named, forgiving case and spacing."""
        found = []
        for name in names:
            if name not in self.frame.columns:
                alike = [c for c in self.columns if folded(c) == folded(name)]
                if len(alike) != 1:
                    close = difflib.get_close_matches(str(name), list(map(str, self.columns)), 1)
                    hint = f" Did you mean {close[0]!r}?" if close else ""
                    raise self.error(
                        f"there is no column {name!r}; the columns are "
                        f"{listed(self.columns, 12)}.{hint}"
                    )
                name = alike[0]
            found.append(name)
        return list(dict.fromkeys(found))

    def is_text(self, name: Hashable) -> bool:
        dtype = self.frame[name].dtype
        return dtype.kind in "OUS" and not isinstance(dtype, pd.PeriodDtype)

    def texts(self, name: Hashable) -> pa.ChunkedArray:
        column = self.frame[name]
        if not isinstance(column.dtype, pd.StringDtype) and column.dtype != TEXT:
            column = column.astype(object).map(str, na_action="ignore").astype(TEXT)
        return _chunks(column)

    def kind(self, name: Hashable) -> Kind:
        """What most cells of a text column are."""
        kinds = Counter(map(kind_of, spread(self.texts(name), 30)))
        del kinds[Kind.BLANK]
        return max(kinds, key=kinds.__getitem__, default=Kind.BLANK)

    def numbers(self, name: Hashable) -> Numbers | None:
        """The column as numbers, or None if it holds something else."""
        if name not in self._numbers:
            column, numbers = self.frame[name], None
            if column.dtype.kind in "fiub":
                numbers = Numbers(column.to_numpy(np.float64, na_value=np.nan))
            elif self.is_text(name):
                texts = self.texts(name)
                if declared := self.options.missing:
                    marks = pa.array([m for m in map(str, declared) if not _is_float(m)], "string")
                    texts = pc.if_else(pc.is_in(pc.utf8_trim_whitespace(texts), marks), None, texts)
                numbers = parse_numbers(texts, self._decimal_of(name))
            self._numbers[name] = numbers
        return self._numbers[name]

    def labels(self, name: Hashable) -> tuple[Codes, pd.Index]:
        """Each row's code, -1 if blank, and the distinct values in order of appearance."""
        if name not in self._labels:
            codes, values = _factorize(self.frame[name])
            if self.from_file and values.inferred_type == "string" and _is_untidy(values):
                tidied = np.array([tidy(value) or None for value in values.tolist()], dtype=object)
                merged, distinct = pd.factorize(tidied)
                if len(distinct) < len(values):
                    codes = np.append(merged, -1)[codes]
                values = pd.Index(distinct)
            self._labels[name] = codes, values
        return self._labels[name]

    def label_ahead(self) -> None:
        """In a long table, encode the columns of ids and dates side by side, not in turn."""
        if len(self) > BLOCK_ROWS:
            text = [name for name in self.columns if self.frame[name].dtype == TEXT]
            labels = [
                name for name in text if is_id_name(name) or self.kind(name) is not Kind.NUMBER
            ]
            on_all_cores(self.labels, [name for name in labels if repeats_often(self.texts(name))])

    def error(self, message: str, row: int | None = None, column: Hashable = None) -> InputError:
        """A refusal that names the source, and the row (by position) and column if given."""
        place = "" if row is None else f", row {self.frame.index[row]}"
        place += "" if column is None else f", column {column!r}"
        return InputError(f"{self.source}{place}: {message}")

    def warn(self, message: str) -> None:
        warn(f"{self.source}: {message}")

    def tell(self, message: str) -> None:
        logging.getLogger(__name__).info("%s: %s", self.source, message)

    def rows(self, positions: Iterable[int]) -> str:
        names = self.frame.index[list(positions)].unique()
        return f"row{'s' * (len(names) > 1)} {listed(names, 10, str)}"

    def option(self, name: str, value: object = None) -> str:
        """An option as this caller spells it: --freq D for a file, freq='D' for a frame."""
        if self.from_file:
            flag = "--" + _FLAGS.get(name, name).replace("_", "-")
            return flag if value is None or value is True else f"{flag} {value}"
        return f"{_KEYWORDS.get(name, name)}={'' if value is None else repr(value)}"

    @property
    def order_options(self) -> str:
        """How this caller says whether the day or the month comes first."""
        return "--day-first or --month-first" if self.from_file else "day_first=True or False"

    def unlike_times(self, own: object, source: str, theirs: object) -> InputError:
        """The refusal of a second table whose times cannot be compared with the history's."""
        return self.error(
            f"its times, such as {own}, are not of the same kind as those of {source}, such as "
            f"{theirs}. Write both alike."
        )

    @cached_property
    def _marks(self) -> dict[Hashable, Counter[str]]:
        text = [name for name in self.columns if self.is_text(name)]
        count = min(300, 10_000 // max(len(text), 1) + 3)
        return {name: decimal_marks(spread(self.texts(name), count)) for name in text}

    @cached_property
    def _all_marks(self) -> Counter[str]:
        return sum(self._marks.values(), Counter())

    def _decimal_of(self, name: Hashable) -> str:
        """The mark that the column shows, or else the table, or else the separator."""
        if self.options.decimal:
            return self.options.decimal
        for marks in self._marks[name], self._all_marks:
            if marks["."] or marks[","]:
                return "." if marks["."] >= marks[","] else ","
        if self.separator == ",":
            return "."
        cells = spread(self.texts(name), 300)
        grouped = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell)]
        # 987 beside 1,023 suggests thousands, as a semicolon suggests a decimal comma.
        hundreds = any(re.fullmatch(r"-?\d{3}", cell) for cell in cells)
        if self._marks[name]["?"] and hundreds != (self.separator == ";"):
            return "." if hundreds else ","
        if grouped and ("," in grouped[0] or (hundreds and self.separator == ";")):
            raise self.error(
                f"{grouped[0]!r} may have decimals or thousands. Say which mark is the decimal "
                f"one: {self.option('decimal', ',')} or {self.option('decimal', '.')}",
                column=name,
            )
        return "."


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip(" \t\r\n\0\N{NO-BREAK SPACE}\ufeff"))


def _chunks(column: pd.Series) -> pa.ChunkedArray:
    texts = pa.array(column)
    return texts if isinstance(texts, pa.ChunkedArray) else pa.chunked_array([texts])


def _factorize(column: pd.Series) -> tuple[Codes, pd.Index]:
    if column.dtype == TEXT:  # Arrow's int32 codes, which pandas would widen
        encoded = pc.dictionary_encode(_chunks(column))
        codes = np.concatenate([chunk.indices.fill_null(-1) for chunk in encoded.chunks])
        return codes, pd.Index(encoded.chunks[-1].dictionary.to_numpy(zero_copy_only=False))
    try:
        codes, values = column.factorize()
    except (TypeError, pa.ArrowException):  # lists and the like
        codes, values = column.astype(str).factorize()
    return codes, pd.Index(values)


def _is_untidy(labels: pd.Index) -> bool:
    return any(not label or tidy(label) != label for label in labels.tolist())


def _is_float(text: str) -> bool:
    """Such marks of a missing value are compared as numbers, and only in targets and covariates."""
    return bool(pd.notna(pd.to_numeric(text, errors="coerce")))


def folded(name: Hashable) -> str:
    return re.sub(r"[\s_]+", " ", tidy(str(name)).casefold())
