"""Which end of a row holds its class, where no header says."""

from collections.abc import Sequence

from tsrt.errors import InputError

_SEEN = 4  # columns at each end
Rows = Sequence[Sequence[str]]


def ends[T](row: Sequence[T]) -> list[T]:
    """As much of a row as `class_column` reads. A large file's cells would not fit as text."""
    return [*row[:_SEEN], *row[_SEEN:][-_SEEN:]]


def class_column(rows: Rows, source: str) -> int | None:
    """0 or -1, or None if both ends look like steps."""
    first, last = (_classes([row[::way][:_SEEN] for row in rows]) for way in (1, -1))
    if not last:
        return 0 if first else None
    if not first:
        return -1
    if first < last:  # the other is then a step that happens to be whole
        return 0
    raise InputError(
        f"{source}: the first column and the last could each hold the classes. Add a header line "
        "that names one of them 'label'."
    )


def could_be_classes(cells: Sequence[str]) -> bool:
    """Anything but fractions that hardly repeat."""
    values = set(map(_value, cells))
    return not _has_fractions(values) or len(values) <= len(cells) / 2


def _classes(rows: Rows) -> int:
    """How many labels the first column has, or 0 unless it stands out from those beside it."""
    columns = [set(map(_value, cells)) for cells in zip(*rows, strict=False)]
    if len(columns) < 2:
        return 0
    column, *beside = columns
    if len(column) < 2 or "" in column or _has_fractions(column):
        return 0
    stands_out = (
        all(isinstance(value, str) for value in column)
        or any(map(_has_fractions, beside))
        or 2 * len(column) <= min(map(len, beside))
    )
    return len(column) if stands_out else 0


def _value(cell: str) -> float | str:
    try:
        return "" if cell.lower() in ("?", "nan") else float(cell.replace(",", "."))
    except ValueError:
        return cell


def _has_fractions(values: set[float | str]) -> bool:
    return any(isinstance(value, float) and value % 1 > 0 for value in values)
