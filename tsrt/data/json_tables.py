"""JSON and JSON Lines to a data frame."""

import json
from itertools import islice
from typing import Any

import pandas as pd

from tsrt.data.cells import Kind, kind_of
from tsrt.data.header import name_columns
from tsrt.errors import InputError

_LONGEST_RECORD = 32


def read_json(data: bytes, name: str) -> pd.DataFrame:
    try:
        try:
            document = json.loads(data)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            document = _lines(data, name)
        return _frame(document)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
        ) from error
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{name} is JSON but not a table ({error}). Give a list of records, or an object "
            "with a list for each column."
        ) from error


def _lines(data: bytes, name: str) -> list[Any]:
    records = []
    for number, line in enumerate(data.splitlines(), start=1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {number}: not valid JSON ({error.msg}).") from error
    return records


def _frame(document: Any) -> pd.DataFrame:
    """Records, columns or pandas' own layouts, however deep an API has wrapped them."""
    if isinstance(document, list):
        return _from_list(document)
    if {"columns", "data"} <= document.keys():
        index = pd.Index(document["index"], name="index") if "index" in document else None
        return pd.DataFrame(document["data"], index, document["columns"])
    parts = {key: part for key, part in document.items() if isinstance(part, list | dict) and part}
    if not parts:
        return pd.Series(document, name="value").rename_axis("index").to_frame()
    largest = max(parts.values(), key=_size)
    inner = next(iter(largest.values() if isinstance(largest, dict) else largest))
    if isinstance(inner, list | dict):
        frames = {k: _frame(part) for k, part in parts.items() if _shape(part) == _shape(largest)}
        if len(frames) == 1:
            return _frame(largest)
        return pd.concat(frames, names=["series"]).reset_index("series")
    if isinstance(largest, list):
        lists = {key: part for key, part in parts.items() if isinstance(part, list)}
        return pd.DataFrame({k: pd.Series(part) for k, part in lists.items() if len(part) > 1})
    by_row = _keyed_by_time(parts) and not _keyed_by_time(largest)
    parts = {key: part for key, part in parts.items() if isinstance(part, dict)}
    return pd.DataFrame.from_dict(parts, "index" if by_row else "columns").rename_axis("index")


def _from_list(items: list[Any]) -> pd.DataFrame:
    first = items[0] if items else None
    if isinstance(first, dict):
        nested = any(isinstance(value, dict) for value in first.values())
        return pd.json_normalize(items) if nested else pd.DataFrame(items)
    if isinstance(first, list) and len(first) <= _LONGEST_RECORD:
        if all(isinstance(cell, str) and not cell[:1].isdigit() for cell in first):
            return pd.DataFrame(items[1:], columns=first)
        if all(len(item) == len(first) for item in items):
            return pd.DataFrame(items, columns=name_columns([], len(first)))
    return pd.DataFrame({"value": items})


def _shape(part: Any) -> Any:
    """Equal for parts that hold the same kind of table, as one list of records for each id does."""
    if isinstance(part, list):
        return [_shape(item) for item in part[:1]]
    if isinstance(part, dict):
        return _shape(list(part.values())) if _keyed_by_time(part) else set(part)
    return None


def _keyed_by_time(part: dict[str, Any]) -> bool:
    return all(
        kind_of(key) in (Kind.DATE, Kind.NUMBER) and key[-1] in "0123456789Z"
        for key in islice(part, 20)
    )


def _size(part: Any) -> int:
    if isinstance(part, dict):
        return sum(map(_size, part.values()))
    return len(part) if isinstance(part, list) else 1
