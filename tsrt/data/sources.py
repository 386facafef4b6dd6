"""Files of every format, and data frames, to a `Table`."""

import codecs
import gzip
import io
import logging
import re
import sys
import warnings
import zlib
from dataclasses import replace
from mmap import ACCESS_READ, mmap
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tsrt.data.cells import YEARS
from tsrt.data.delimited import Content, read_delimited
from tsrt.data.header import HEAD_ROWS, find_header, name_columns, trim_sheet
from tsrt.data.json_tables import read_json
from tsrt.data.options import ReadOptions
from tsrt.data.parallel import on_all_cores
from tsrt.data.table import TEXT, Table
from tsrt.data.wording import listed
from tsrt.errors import InputError

MAX_BYTES = 8 << 30
_MAPPED_BYTES = 8 << 20  # copying a larger file takes a fifth of the time to read it
_FEW_COLUMNS = 32
# What spreadsheets save. Among all encodings, a few names in a table of numbers fit too many.
_ENCODINGS = [
    "utf_16",
    "utf_16_le",
    "utf_16_be",
    "utf_32",
    "cp1252",
    "cp1251",
    "cp932",
    "cp949",
    "gb18030",
]
# Without this the detector takes a lone °C for a Korean syllable, and Größe for Japanese.
_NOT_WESTERN = re.compile(rb"[\x00\x81-\x83]|(?<![A-Za-z])[\x80-\xff]{2}")
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
BINARY = (*_WORKBOOK, b"\x93NUMPY", b"PAR1")  # how the formats that are not text begin
_TS_TAG = re.compile(rb"(?im)^[ \t]*@(problemName|classLabel|targetLabel|univariate)[ \t]")
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[\]{"\d-]|\[\s*(null|NaN))')


def load_table(source: Any, options: ReadOptions, frame_name: str) -> Table:
    """Read a path, "-" for standard input, or a data frame. Content decides the format."""
    if isinstance(source, str | PathLike):
        data, name = read_bytes(source)
        table = table_from_bytes(data, name, options)
    else:
        table = Table(_flat(as_frame(source, frame_name)), frame_name, options, from_file=False)
    if table.frame.empty:
        raise table.error("there are no rows of data.")
    return table


def as_frame(source: Any, name: str) -> pd.DataFrame:
    if isinstance(source, pd.Series):
        return source.to_frame("target" if source.name is None else source.name)
    if isinstance(source, pd.DataFrame):
        return source
    if hasattr(source, "to_pandas"):  # Polars and Arrow
        return as_frame(source.to_pandas(), name)
    raise InputError(f"{name} must be a data frame, not a {type(source).__name__}.")


def read_bytes(path: str | PathLike[str]) -> tuple[Content, str]:
    """A file's content, unpacked if it is gzip, and what messages call it."""
    name = "standard input" if str(path) == "-" else str(path)
    too_large = InputError(f"{name} is larger than {MAX_BYTES >> 30} GiB. Split it by id.")
    data: Content
    try:
        if str(path) != "-":
            file = Path(path).expanduser()
            if (size := file.stat().st_size) > MAX_BYTES:
                raise too_large
            with file.open("rb") as stream:
                if size > _MAPPED_BYTES:
                    data = mmap(stream.fileno(), 0, access=ACCESS_READ)
                else:
                    data = _read_stream(stream, too_large)
        elif sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Give a file name.")
        else:
            data = _read_stream(sys.stdin.buffer, too_large)
        if data[:8].startswith(b"\x1f\x8b"):
            data = _read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), too_large)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {name}: {getattr(error, 'strerror', 0) or error}."
        ) from error
    if not re.search(rb"\S", data):
        raise InputError(f"{name} is empty.")
    return data, name


def as_utf8(data: Content, name: str, encoding: str | None = None) -> Content:
    """Text in any encoding as UTF-8, without a byte-order mark."""
    if encoding is None:
        if b"\0" not in data[:16] and _is_utf8(data):
            return data[3:] if data[:3] == codecs.BOM_UTF8 else data

        from charset_normalizer import from_bytes

        likely = _ENCODINGS if _NOT_WESTERN.search(data) else ["cp1252"]
        if (best := from_bytes(data[:], cp_isolation=likely).best()) is None:
            raise InputError(
                f"{name} is not text, Parquet, Excel or .npy. Save it as one of them, "
                "or give --encoding."
            )
        encoding = best.encoding
        logging.getLogger(__name__).info("%s: read as %s; --encoding changes that.", name, encoding)
    try:
        return str(data, encoding).encode().removeprefix(codecs.BOM_UTF8)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {name} as {encoding}: {error}. Set --encoding.") from error


def _is_utf8(data: Content) -> bool:
    """The detector is not asked then: it takes some valid UTF-8 for other encodings."""
    parts = np.array_split(np.frombuffer(data, np.uint8), len(data) // _MAPPED_BYTES + 1)
    try:
        return all(on_all_cores(lambda part: part.max() < 128, parts)) or bool(str(data, "utf-8"))
    except UnicodeDecodeError:
        return False


def _read_stream(stream: Any, too_large: InputError) -> bytes:
    gathered = io.BytesIO()
    while block := stream.read(1 << 24):
        if gathered.tell() + len(block) > MAX_BYTES:
            raise too_large
        gathered.write(block)
    return gathered.getvalue()


def table_from_bytes(data: Content, name: str, options: ReadOptions) -> Table:
    if data[:8].startswith(_WORKBOOK):
        return _workbook(data, name, options)
    if re.match(rb"(?i)\s*<(!doctype|html|table|\?xml)", data[:100]):
        raise InputError(f"{name} is HTML or XML. Open it in a spreadsheet and save it as CSV.")
    if data[:8].startswith(b"\x93NUMPY"):
        return _array(data, name, options)
    if data[:8].startswith(b"PAR1"):
        try:
            frame = pd.read_parquet(io.BytesIO(data))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{name} is a damaged Parquet file: {error}") from error
    else:
        data = as_utf8(data, name, options.encoding)
        if _TS_TAG.search(data[: 1 << 16]):
            raise not_a_table(name, "To forecast its cases, save them with a row an id and step.")
        if not (_JSON.match(data) or name.lower().endswith((".json", ".jsonl", ".ndjson"))):
            return read_delimited(data, name, options)
        frame = read_json(data[:], name)
    frame = _flat(frame)
    return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), name, options)


def not_a_table(name: str, mend: str) -> InputError:
    return InputError(
        f"{name} is a classification file, with a case a line. tsrt classify, embed, image and "
        f"describe read it, with --cases. {mend}"
    )


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """With distinct column names, and an index that holds times or ids turned into columns."""
    names: list[Any] = list(frame.columns)
    if isinstance(frame.columns, pd.MultiIndex):
        names = [" ".join(filter(None, map(str, name))) for name in names]
    if len(set(names)) < len(names):
        names = name_columns(names, len(names))
    frame, index = frame.set_axis(names, axis=1), frame.index
    if index.names == [None] and index.dtype.kind in "iuf":
        if not _counts_years(index):
            return frame
        index = index.rename("index")
    levels = {}
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        dated = isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)
        name = name if name is not None else "timestamp" if dated else f"level_{level}"
        if name not in names:
            levels[name] = values
    return pd.concat([pd.DataFrame(levels), frame.reset_index(drop=True)], axis=1)


def _counts_years(index: pd.Index) -> bool:
    within = 1 < len(index) < 700 and index.isin(YEARS).all()
    return bool(within and abs(np.diff(index.to_numpy(float)).mean()) == 1)


def _workbook(data: Content, name: str, options: ReadOptions) -> Table:
    from python_calamine import CalamineError

    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pandas' calls
            sheets = pd.read_excel(
                io.BytesIO(data),
                None,
                header=None,
                dtype=object,
                na_filter=False,
                engine="calamine",
            )
    except CalamineError as error:
        raise InputError(
            f"{name} is not a workbook that can be read ({error}). If it is an archive, unpack it."
        ) from error
    if options.sheet is not None and options.sheet not in sheets:
        raise InputError(f"{name} has no sheet {options.sheet!r}; it has {listed(sheets, 12)}.")
    title = options.sheet or max(sheets, key=lambda title: sheets[title].size)
    cells = sheets[title].to_numpy().tolist()
    rows = [[_cell_text(cell) for cell in row] for row in cells]
    header, start = find_header(rows[: HEAD_ROWS + (options.header_row or 0)], options.header_row)
    columns = name_columns([] if header is None else rows[header], len(rows[0]) if rows else 0)
    body = [[cell or None for cell in row] for row in rows[start:]]
    frame = pd.DataFrame(body, pd.RangeIndex(start + 1, start + 1 + len(body)), columns, dtype=TEXT)
    table = Table(frame, name, options)
    if len(sheets) > 1 and options.sheet is None:
        table.tell(f"read the largest sheet, {title!r}; --sheet chooses another.")
    return trim_sheet(table, sum(map(any, rows[:start])) - (header is not None))


def _cell_text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell)
    # A fourth decimal keeps 1.234 from being taken for thousands beside cells typed as text.
    return text + "0" if re.fullmatch(r"-?\d+\.\d{3}", text) else text


def _array(data: Content, name: str, options: ReadOptions) -> Table:
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"Cannot read {name}: {error}. Save an array of numbers.") from error
    if array.dtype.names and array.ndim == 1:
        return Table(pd.DataFrame(array), name, options)
    if array.dtype.kind not in "fiub" or not 1 <= array.ndim <= 3:
        raise InputError(
            f"{name} holds {array.dtype} of shape {array.shape}. Save real numbers as [time], "
            "[series, time] or [series, variates, time]."
        )
    tall = array.ndim == 2 and array.shape[1] <= min(_FEW_COLUMNS, len(array) - 1)
    if array.ndim == 1:
        axes, frame = "time", pd.DataFrame({"value": array.astype(np.float64)})
    elif array.ndim == 2 and (options.series_in == "columns" or (tall and not options.series_in)):
        axes = "time, columns"
        frame = pd.DataFrame(array.astype(np.float64), columns=name_columns([], array.shape[1]))
    else:
        axes = "series, time" if array.ndim == 2 else "series, variates, time"
        rows = [array] if array.ndim == 2 else list(array.swapaxes(0, 1))
        names = ["value"] if array.ndim == 2 else [f"value_{i}" for i in range(len(rows))]
        frame = pd.DataFrame(
            {n: r.astype(np.float64).ravel() for n, r in zip(names, rows, strict=True)}
        )
        frame.insert(0, "series", np.repeat(np.arange(len(array)), array.shape[-1]))
    ids = options.ids if options.ids is not None else ["series"] if "series" in frame else []
    table = Table(frame, name, replace(options, time=(), ids=ids, series_in="columns"))
    other = "; --series-in changes that" if array.ndim == 2 else ""
    table.tell(f"took the shape {array.shape} as [{axes}]{other}.")
    return table
