"""Shared by the reader's tests."""

import warnings

import numpy as np
import pandas as pd

from tsrt import InputWarning
from tsrt.data.options import ReadOptions
from tsrt.data.reader import read_panel


def read(source, future=None, horizon=None, **options):
    """Read, with repairs silenced and any other warning an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", InputWarning)
        return read_panel(source, ReadOptions(**options), future, horizon)


def saved(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def wave(count):
    return np.round(20 + 5 * np.sin(np.arange(count) * 0.9), 2)


def dated(times, **columns):
    return pd.DataFrame({"date": times, **(columns or {"y": wave(len(times))})})


def next_times(panel, count=1):
    series = panel.series[0]
    return list(series.times(len(series), len(series) + count).astype(str))
