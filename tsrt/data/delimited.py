"""CSV and its relatives, read as text so that 007 stays 007."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from mmap import mmap

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tsrt.data.cells import Kind, kind_of
from tsrt.data.header import HEAD_ROWS, find_header, name_columns, trim_sheet
from tsrt.data.options import ReadOptions
from tsrt.data.table import TEXT, Table
from tsrt.errors import InputError

Content = bytes | mmap
_HEAD_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 20  # stays in cache between Arrow's two passes
_SAMPLE_CHARACTERS = 20_000
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


def read_delimited(data: Content, source: str, options: ReadOptions) -> Table:
    """Read UTF-8 bytes. Rows are numbered as a spreadsheet would number them."""
    separator = _separator(_head(data), options)
    if separator == " ":  # columns lined up with blanks
        data = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=[ \t\r]|$)", b"", data).replace(b"\t", b" ")
    try:
        if f'{separator} "'.encode() in data[:_HEAD_BYTES]:
            data = _without_padding(data, separator)
        reader = csv.reader(io.StringIO(_head(data), newline=""), delimiter=separator)
        head = list(islice(reader, HEAD_ROWS + (options.header_row or 0)))
    except csv.Error as error:
        raise InputError(f"{source}: {error}. Look for a quote that is never closed.") from error
    header, start = find_header(head, options.header_row)
    names = [] if header is None else head[header]
    names = names[1:] if names[:1] == ["#"] and separator == " " else names
    widths = Counter(len(row) for row in head[start:] if any(row))
    width = widths.most_common(1)[0][0] if widths else len(names)
    if width == len(names) + 1 and any(
        row[-1].strip() for row in head[start:] if len(row) == width
    ):
        _check_split_numbers(source, head[start], start + 1, separator)
        names = ["", *names]  # R leaves its row names out of the header

    frame, uneven = _parse(data, source, separator, max(width, 1), start)
    columns = name_columns(names, max(width, len(names), 1))
    frame = frame.reindex(columns=range(len(columns))).astype(TEXT).set_axis(columns, axis=1)
    table = Table(frame, source, options, separator=separator)
    last_row = frame.index[-1] if len(frame) else 0
    if mended := {n: _fit(cells, n, last_row, table) for n, cells in uneven.items()}:
        extra = pd.DataFrame(list(mended.values()), list(mended), columns, dtype=TEXT)
        frame = pd.concat([frame, extra]).sort_index()
    _check_quotes(data, table.with_frame(frame))
    skipped = sum(any(row) for row in head[:start]) - (header is not None)
    return trim_sheet(table.with_frame(frame), skipped)


def _head(data: Content) -> str:
    """The first lines, whole: at least a few, however wide the table."""
    size = max(_HEAD_BYTES, 8 * data.find(b"\n"))
    end = data.find(b"\n", size)
    return data[: size if end < 0 else end].decode(errors="replace")


def _separator(head: str, options: ReadOptions) -> str:
    if options.separator is not None:
        separator = _NAMED_SEPARATORS.get(options.separator, options.separator)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise InputError(f"--separator must be one character, tab or space, not {separator!r}.")
        return separator

    lines = [line for line in head.splitlines()[:HEAD_ROWS] if line.strip() and line[0] != "#"]
    # The first line often tells ; from a decimal comma; the later ones are past any titles.
    lines = [re.sub(" +", " ", line.strip(" ")) for line in lines[:1] + lines[1:][-30:]]
    sample = "\n".join(lines[: 2 + _SAMPLE_CHARACTERS // len(lines[-1])]) if lines else ""
    present = [separator for separator in ",;\t|" if separator in sample]
    if len(present) == 1 and all(present[0] in line for line in lines):
        return present[0]  # nothing to decide, and the sniffer is slow to import

    from clevercsv import Detector

    for separators in present, [" "]:
        if any(separator in sample for separator in separators):
            dialect = Detector().detect(sample.replace("\0", ""), delimiters=separators)
            if dialect and dialect.delimiter:
                return dialect.delimiter
    return ","


def _without_padding(data: Content, separator: str) -> bytes:
    """Rewrite `a, "b, c"`, whose quotes Arrow would take literally."""
    text, rewritten = io.StringIO(str(data, "utf-8"), newline=""), io.StringIO()
    rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
    csv.writer(rewritten, delimiter=separator).writerows(rows)
    return rewritten.getvalue().encode()


def _check_split_numbers(source: str, row: list[str], number: int, separator: str) -> None:
    if separator == "," and re.search(r"(^|,)-?\d+,\d+$", ",".join(row)):
        raise InputError(
            f"{source}, row {number}: there is one more cell than the header has names. If "
            f"{row[-2]},{row[-1]} is one number, save the file with ; between cells; else name "
            "every column."
        )


def _parse(
    data: Content, source: str, separator: str, width: int, start: int
) -> tuple[pd.DataFrame, dict[int, list[str]]]:
    """The rows after the first `start` that have `width` cells, and the others by number."""
    uneven: dict[int, str] = {}

    def set_aside(row: pa.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    def read(threads: bool) -> pa.Table:
        names = [str(position) for position in range(width)]
        # Looking for line breaks in quotes takes one thread, and often only the header has quotes.
        first_line = data[: data.find(b"\n") + 1]
        unclosed = first_line.count(b'"') % 2 == 1 or b"\r" in first_line[:-2]
        quoted = unclosed or data.find(b'"', len(first_line)) >= 0
        return pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(
                use_threads=threads,
                block_size=min(max(_BLOCK_BYTES, width << 11), 1 << 30),
                skip_rows_after_names=start,
                column_names=names,
            ),
            pa.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted or (b'"' in first_line and not start) else False,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=None if threads else set_aside,
            ),
            pa.csv.ConvertOptions(
                check_utf8=False,  # it was checked when it was decoded
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    try:
        try:
            cells = read(threads=True)
        except pa.ArrowInvalid:  # uneven rows, which Arrow numbers only on one thread
            cells = read(threads=False)
        split = {n: next(csv.reader([text], delimiter=separator), []) for n, text in uneven.items()}
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(
            f"{source} cannot be read as a table ({error}). Look for a quote that is never closed."
        ) from error
    numbers = pd.RangeIndex(len(cells) + len(uneven)) + start + 1
    frame = cells.to_pandas(types_mapper=pd.ArrowDtype).set_axis(range(width), axis=1)
    return frame.set_axis(numbers.drop(list(uneven)) if uneven else numbers), split


def _fit(cells: list[str], number: int, last_row: int, table: Table) -> list[str | None]:
    """Pad a short row. A long one is refused, unless it is a footnote with separators in it."""
    width = len(table.columns)
    if any(cell.strip() for cell in cells[width:]):
        if number < last_row or kind_of(cells[0]) is not Kind.WORD:
            raise InputError(
                f"{table.source}, row {number}: {len(cells)} cells, where the table has {width} "
                f"columns. Put quotes around a value that has {table.separator!r} in it, or give "
                "--separator or --header-row."
            )
        cells = [table.separator.join(cells)]
    return [cell.strip() or None for cell in cells[:width]] + [None] * (width - len(cells))


def _check_quotes(data: Content, table: Table) -> None:
    """A quote that is never closed takes the rest of the file into one cell."""
    for name, cell in table.frame.iloc[-1].items() if len(table) else ():
        if isinstance(cell, str) and "\n" in cell.strip():
            ending = cell.strip()[-40:].encode()
            if data[-1000:].rstrip().endswith(ending):
                raise table.error("a quote is never closed. Remove or close it.", -1, name)
