"""Finding the table in a sheet of text: past titles and units, short of totals and footnotes."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import takewhile
from statistics import median

import numpy as np
import pandas as pd

from tsrt.data.cells import YEARS, Kind, kind_of
from tsrt.data.names import CLASS_NAMES, bare
from tsrt.data.table import Table, folded, tidy
from tsrt.data.wording import counted, listed

HEAD_ROWS = 300
_MOST_DETAILS = 5  # rows such as "Exported,2024-01-31" that pass for data above a header
_VALUES = (Kind.NUMBER, Kind.DATE)
_UNIT = re.compile(r"[(\[].*[)\]]|.*[%°/$€].*|units?|[kcm]?[gml]|[kmg]?wh?|yyyy.*", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean|summe|gesamt|合计|总计):?", re.IGNORECASE)
Row = Sequence[str]


def find_header(rows: Sequence[Row], header_row: int | None) -> tuple[int | None, int]:
    """The position of the row of column names, if there is one, and of the first row of data."""
    if header_row is not None:
        return (header_row - 1 if 0 < header_row <= len(rows) else None), header_row
    kinds = {i: list(map(kind_of, row)) for i, row in enumerate(rows) if _filled(row)}
    if not kinds:
        return None, 0
    later = list(kinds)[len(kinds) // 2 :]
    usual = median(_filled(rows[i]) for i in later)
    full = [i for i in kinds if _filled(rows[i]) >= max(min(usual, 2), usual / 2)]
    votes = Counter(c for i in later for c, kind in enumerate(kinds[i]) if kind in _VALUES)
    against = Counter(c for i in later for c, kind in enumerate(kinds[i]) if kind is Kind.WORD)
    value_columns = sorted(c for c in votes if votes[c] >= against[c])

    def is_data(i: int) -> bool:
        cells = [kinds[i][c] for c in value_columns if c < len(kinds[i])]
        cells = [kind for kind in cells if kind is not Kind.BLANK]
        return (
            bool(cells) and cells[0] is not Kind.WORD and cells.count(Kind.WORD) <= len(cells) / 2
        )

    data = [i for i in full if is_data(i)]
    if not data:
        return full[0], full[0] + 1
    # A block of details may have numbers too, but it is narrower or wider than the table.
    width = Counter(len(rows[i]) for i in later).most_common(1)[0][0]
    first = next((i for i in data if len(rows[i]) == width), data[0])
    wordy = [i for i in full if set(kinds[i]) == {Kind.WORD} and len(rows[i]) == width > 1]
    if wordy and wordy[0] < data[-1] and 0 < sum(i < wordy[0] for i in data) <= _MOST_DETAILS:
        first = next(i for i in data if i > wordy[0])
    names = [i for i in full if i < first and not is_data(i) and len(rows[i]) >= width - 1]
    names = [i for i in names if Kind.DATE not in kinds[i] or Kind.WORD is kinds[i][0]]
    if first < data[-1] and _is_axis(rows[first], rows[data[-1]], bool(names)):
        return first, first + 1
    if not names:
        return None, next(i for i in kinds if is_data(i) and (i >= first or len(rows[i]) == width))

    def promise(i: int) -> tuple[bool, int, bool, int]:
        units = sum(bool(_UNIT.fullmatch(cell.strip())) for cell in rows[i])
        distinct = len({cell.strip() for cell in rows[i]} - {""})
        return units < _filled(rows[i]) / 2, distinct, Kind.DATE not in kinds[i], i

    header = max(names, key=promise)
    dated = [i for i in kinds if Kind.DATE in kinds[i] and i not in names]
    return header, min(i for i in kinds if i > header and (is_data(i) or i in dated))


def name_columns(header: Sequence[Hashable], width: int) -> list[Hashable]:
    """Distinct names for `width` columns."""
    names: dict[Hashable, None] = {}
    for position in range(width):
        given = header[position] if position < len(header) else ""
        if isinstance(given, str):
            given = tidy(given).lstrip("# ") if position == 0 and given[:2] == "# " else tidy(given)
        name = stem = f"column_{position + 1}" if given == "" else given
        copy = 1
        while name in names:
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return list(names)


def trim_sheet(table: Table, skipped: int) -> Table:
    """Without empty rows, nameless empty columns, totals and footnotes."""
    frame = table.frame
    if skipped:
        table.tell(f"skipped {counted(skipped, 'line')} of titles or units above the data.")
    empty = [
        n for n, column in frame.items() if pd.isna(column.iloc[:1]).all() and not column.count()
    ]
    frame = frame.drop(columns=[name for name in empty if re.fullmatch(r"column_\d+", str(name))])
    if frame.empty:
        return table.with_frame(frame)
    keep = np.ones(len(frame), dtype=bool)
    if frame.iloc[:, 0].hasnans:
        keep &= frame.notna().to_numpy().any(axis=1)
    if frame.shape[1] == 1 and keep.mean() > 0.6:  # here an empty line is a missing value
        keep[np.argmax(keep) : len(keep) - np.argmax(keep[::-1])] = True

    footer = []
    last_rows = [row for row in range(len(keep))[-HEAD_ROWS:] if keep[row]]
    while len(last_rows) > 1 and _is_footer(frame, last_rows[-1], last_rows[0]):
        footer.append(last_rows.pop())
    if footer:
        keep[footer] = False
        table.warn(f"left out totals or notes below the data ({table.rows(footer[::-1])}).")
    return _fill_headings(table.with_frame(frame if keep.all() else frame[keep]))


def _fill_headings(table: Table) -> Table:
    """Repeat a year or an id that is written only on its first row, as merged cells are.

    Such columns come first, and the next that varies within their rows starts over at each value.
    """
    frame, options = table.frame, table.options
    sparse = list(takewhile(lambda name: frame[name].count() <= len(frame) / 2, table.columns))
    values = set(map(folded, [*(options.targets or ()), *(options.covariates or ())]))
    if not (headings := [name for name in sparse if folded(name) not in values]):
        return table
    written = [frame[name].notna() for name in headings]
    for name in table.columns[len(sparse) : -1]:
        changes = frame[name].ne(frame[name].shift()).fillna(True)
        if all(rows.iloc[0] and _starts_over(frame[name], rows, changes) for rows in written):
            break
        if (changes & ~np.logical_or.reduce(written)).any():
            return table
    else:
        return table
    table.tell(f"filled the blanks in {listed(headings)} from the cell above.")
    filled = frame.copy()
    for name in headings:
        filled[name] = frame[name].ffill()
    return table.with_frame(filled)


def _starts_over(column: pd.Series, rows: pd.Series, changes: pd.Series) -> bool:
    restarts = column[rows & changes].value_counts().to_numpy().max(initial=0)
    return restarts > rows.sum() / 2 and column.nunique() > 1 and not column.is_unique


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_axis(row: Row, below: Row, has_names: bool) -> bool:
    """Whether a row that looks like data is a header of years, dates or column numbers."""
    pairs = [(kind_of(a), kind_of(b)) for a, b in zip(row, below, strict=False)]
    if pairs.count((Kind.DATE, Kind.NUMBER)) + pairs.count((Kind.DATE, Kind.BLANK)) >= 2:
        return True
    numbers = [int(cell) for cell in row if cell.strip().isdecimal()]
    steps = set(np.diff(numbers).tolist())
    if len(numbers) < sum(a is Kind.NUMBER for a, _ in pairs) or len(steps) > 1 or 0 in steps:
        return False
    if len(numbers) >= 3 and min(numbers) in YEARS and max(numbers) in YEARS:
        return not has_names or len(numbers) > 4
    if steps == {1} and numbers[0] == 1 and bare(row[-1]) in CLASS_NAMES and row[-1] != below[-1]:
        return not has_names
    corner = not row[0].strip() and bool(below[0].strip())
    return not has_names and steps <= {1} and numbers[:1] == [0] and (corner or len(numbers) > 1)


def _cells(frame: pd.DataFrame, row: int) -> list[str]:
    return ["" if pd.isna(cell) else tidy(cell) for cell in frame.iloc[row]]


def _is_footer(frame: pd.DataFrame, row: int, ordinary_row: int) -> bool:
    cells, ordinary = _cells(frame, row), _cells(frame, ordinary_row)
    if not any(kind_of(cell) in _VALUES for cell in ordinary):
        return False
    kinds = list(map(kind_of, cells))
    if Kind.DATE in kinds and Kind.WORD not in kinds:
        return False
    for name, cell in zip(frame.columns, cells, strict=True):
        if _TOTAL.fullmatch(cell) and (frame[name] == cell).sum() == 1:
            return Kind.DATE not in kinds
    words = [kind is Kind.WORD for kind in kinds]
    labelled_alike = words == [kind_of(cell) is Kind.WORD for cell in ordinary] and sum(words) > 1
    return any(words) and not labelled_alike and not any(kind in _VALUES for kind in kinds)
