import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.data.reading import dated, read, wave
from tsrt import plots


def test_bands_run_between_opposite_levels():
    axes = Figure().add_subplot()
    levels = [0.9, 0.25, 0.5, 0.1, 0.75]
    plots.draw_forecast(axes, pd.Index([1, 2]), np.array([levels, levels]), levels)
    assert axes.lines[0].get_ydata().tolist() == [0.5, 0.5]
    spans = {band.get_label(): set(band.get_paths()[0].vertices[:, 1]) for band in axes.collections}
    assert spans == {"10% to 90%": {0.1, 0.9}, "25% to 75%": {0.25, 0.75}}


def test_a_value_between_gaps_is_a_dot():
    axes = Figure().add_subplot()
    plots.draw_history(axes, pd.RangeIndex(6), np.array([1, 2, np.nan, 3, np.nan, np.nan]))
    assert axes.lines[0].get_markevery() == [3]


@pytest.mark.parametrize(("horizon", "levels"), [(1, [0.1, 0.5, 0.9]), (5, [0.5])])
def test_many_series_are_cut_and_the_title_says_so(tmp_path, horizon, levels):
    frame = dated(np.arange(1990, 2020), **{f"y{n}": wave(30) + n for n in range(14)})
    plots.plot_forecast(
        read(frame), np.ones((14, horizon, len(levels))), levels, tmp_path / "a.svg"
    )
    drawing = (tmp_path / "a.svg").read_text()
    assert "the first 12 of 14 series" in drawing
    assert ">y11<" in drawing
    assert ">y12<" not in drawing
