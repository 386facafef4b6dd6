"""Passes over long columns on all cores. Arrow and NumPy release the interpreter's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

BLOCK_ROWS = 1 << 17


def on_all_cores(work: Callable[[Any], object], items: Sequence[Any]) -> list[object]:
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, items))


def in_blocks(work: Callable[[slice], object], rows: int) -> None:
    on_all_cores(work, [slice(at, min(at + BLOCK_ROWS, rows)) for at in range(0, rows, BLOCK_ROWS)])


def gather(values: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    """values[positions]"""
    result = np.empty(len(positions), values.dtype)
    in_blocks(lambda rows: values.take(positions[rows], out=result[rows], mode="wrap"), len(result))
    return result
