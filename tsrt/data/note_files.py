"""Files of notes to a `Table`. People who type notes do not quote the commas in them."""

import csv
import io
import re
from os import PathLike
from typing import Any

import pandas as pd

from tsrt.data.cells import MONTH, Kind, kind_of
from tsrt.data.header import name_columns
from tsrt.data.names import words_of
from tsrt.data.options import ReadOptions
from tsrt.data.sources import BINARY, as_frame, as_utf8, load_table, read_bytes, table_from_bytes
from tsrt.data.table import TEXT, Table
from tsrt.data.wording import listed
from tsrt.errors import InputError, warn

_TEXT_WORDS = {"text", "note", "fact", "pred", "event", "outlook", "headline", "title", "summary"}
_TEXT_WORDS |= {"description", "body", "comment", "content", "context", "message", "news", "report"}
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|{MONTH} {_DAY},? \d{{4}}"
    rf"|{_DAY}[- ]{MONTH},?[- ]\d{{2,4}}|{MONTH}[- ]\d{{4}}"
    r"|\d{4}[- ]?[QW]\d\d?|Q[1-4][- ]\d{4}|\d{4}[-/]\d\d?)"
    r"(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m\b)?(?:Z| ?UTC| ?[+-]\d\d:?\d\d)?)?"
)
_DASHES = "-\N{EN DASH}\N{EM DASH}"
SPAN = re.compile(rf"({_DATE})(?: to | ?[{_DASHES}/] ?)({_DATE})", re.IGNORECASE)
# A date or a span, then text: in quotes, or to the line's end and on through indented lines.
_ENTRY = re.compile(
    rf'[ \t]*(?:[-*] )?"?(?P<date>{_DATE}|\d+(?="?[,;:|\t]))"?'
    rf'(?:(?:(?P<span> to | ?[{_DASHES}/] ?(?=\d)| - (?={_DATE}[,;:|\t]))|[,;\t] ?)"?'
    rf'(?P<end>{_DATE})"?(?(span)|(?=[,;\t])))?'
    rf"(?: *[,;:|\t] *| +(?:[{_DASHES}] +)?|$)"
    r'(?:"(?P<quoted>(?:[^"]|"")*+)"[ \t,;]*$'
    rf"|(?P<plain>.*(?:\n[ \t]+(?!(?:[-*] )?{_DATE})\S.*)*))",
    re.IGNORECASE | re.MULTILINE,
)
_FILLER = re.compile(r"(?:[ \t,;]*(?:#.*)?(?:\n|\Z))*")


def is_text_name(name: Any) -> bool:
    last = words_of(name)[-1:]
    return any(word in _TEXT_WORDS or word.removesuffix("s") in _TEXT_WORDS for word in last)


def load_notes(source: Any, options: ReadOptions) -> Table:
    """Any table that the reader knows, or lines that each begin with a date."""
    if not isinstance(source, str | PathLike):
        given = as_frame(source, "notes")
        return (
            Table(given, "notes", options) if given.empty else load_table(given, options, "notes")
        )
    data, name = read_bytes(source)
    frame = None
    if not data[:8].startswith(BINARY):
        data = as_utf8(data, name)
        text = re.sub(r"\r\n?", "\n", str(data, "utf-8"))
        frame = _typed(re.sub(r"[^\S\t\n]", " ", text), name)  # no-break spaces too
    return table_from_bytes(data, name, options) if frame is None else Table(frame, name, options)


def _typed(text: str, source: str) -> pd.DataFrame | None:
    """The rows of a file whose text comes last on each line; None for any other file."""
    start = _past_filler(text, 0)
    if _ENTRY.match(text, start):
        return _entries(text, start, source)
    header = text[start:].partition("\n")[0]
    separator = max(",;\t|", key=header.count)
    names = [name.strip(' "') for name in header.rstrip(separator).split(separator)]
    body = _past_filler(text, start + len(header))
    has_text_last = is_text_name(names[-1])
    if header.lstrip()[:1] in "[{":
        return None
    if len(names) <= 2 and (first := _ENTRY.match(text, body)):
        worded = has_text_last or kind_of(first["plain"] or first["quoted"] or "") is Kind.WORD
        if worded and re.search(r"\d", header):  # a title, or a note whose date is misspelled
            warn(f"{source}: left out {listed([header])}, which does not begin with a date.")
        return _entries(text, body, source) if worded else None
    return _rows(text, body, names, separator, source) if has_text_last and len(names) > 1 else None


def _past_filler(text: str, position: int) -> int:
    filler = _FILLER.match(text, position)
    return filler.end() if filler else position


def _entries(text: str, position: int, source: str) -> pd.DataFrame:
    rows, line = {}, text.count("\n", 0, position) + 1
    while position < len(text):
        if not (entry := _ENTRY.match(text, position)):
            found = listed([text[position:].partition("\n")[0]])
            raise InputError(
                f"{source}, row {line}: {found} does not begin with a date. Give it one, or "
                "indent it to continue the note above."
            )
        note = (entry["plain"] or "").rstrip(",; \t") or (entry["quoted"] or "").replace('""', '"')
        rows[line] = entry["date"], entry["end"], note
        following = _past_filler(text, entry.end())
        line, position = line + text.count("\n", position, following), following
    frame = pd.DataFrame(list(rows.values()), list(rows), ["date", "end", "text"], dtype=TEXT)
    return frame.dropna(axis=1, how="all")


def _rows(text: str, position: int, names: list[str], separator: str, source: str) -> pd.DataFrame:
    """CSV in which the cells past the last column belong to it."""
    last, above = len(names) - 1, text.count("\n", 0, position)
    padded = re.sub(rf'(?<={re.escape(separator)}) +(?=")', "", text[position:])
    reader = csv.reader(io.StringIO(padded), delimiter=separator, strict=True)
    rows, line = {}, above + 1
    try:
        for cells in reader:
            cells = [*cells[:last], separator.join(cells[last:]).rstrip(separator)]
            if any(cell.strip() for cell in cells):
                rows[line] = [cell.strip() or None for cell in cells + [""] * last][: last + 1]
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, row {line}: {error}. Put a cell that begins with a quote wholly in "
            "quotes, and double the quotes inside it."
        ) from error
    columns = name_columns(names, len(names))
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=TEXT)
