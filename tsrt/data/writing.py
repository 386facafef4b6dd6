"""Results to files."""

import json
import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)\s*[=+\-@]|[\t\r]")


def write_frame(frame: pd.DataFrame, path: Path) -> None:
    """Write in the format that the suffix names, or else as CSV."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        frame.to_parquet(path, index=False)
    elif suffix in (".json", ".jsonl"):
        _write_json(frame, path, lines=suffix == ".jsonl")
    else:
        with path.open("wb") as file:
            write_csv(frame, file, "\t" if suffix == ".tsv" else ",")


def write_csv(frame: pd.DataFrame, file: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8, with an apostrophe before text that a spreadsheet would run as a formula."""
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype.kind in "OU" and any(_inert(v) is not v for v in column.unique()):
            frame[name] = column.map(_inert)
    frame.rename(columns=_inert).to_csv(file, sep=separator, index=False, lineterminator="\n")


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _write_json(frame: pd.DataFrame, path: Path, lines: bool) -> None:
    # pandas' own writer rounds to fixed decimals and moves times to UTC.
    times = {name: str for name, column in frame.items() if column.dtype.kind == "M"}
    plain = frame.astype(times).astype(object).where(frame.notna(), None)
    records = ({k: _finite(cell) for k, cell in row.items()} for row in plain.to_dict("records"))
    rows = (json.dumps(row, ensure_ascii=False, default=str) for row in records)
    text = "\n".join(rows) if lines else "[\n" + ",\n".join(rows) + "\n]"
    path.write_text(text + "\n", encoding="utf-8")


def _finite(cell: Any) -> Any:
    """JSON has no infinity."""
    return None if isinstance(cell, float) and math.isinf(cell) else cell
