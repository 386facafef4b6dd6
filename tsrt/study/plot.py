"""A study's results as one figure: the score against each thing that varied, and its cost."""

from os import PathLike
from pathlib import PurePath
from typing import get_args

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsrt.plots import FORECAST, STYLE, literal_text, plain_label, save_figure
from tsrt.study.recipe import Perturbation

_AXES = {"model": "Backbone", "method": "Imaging", "tune": "Tuning", "context_length": "Look-back"}
_COSTS = {
    "train_s": "seconds to train",
    "test_ms": "ms a prediction",
    "parameters": "million parameters",
}
_GREY = "#9aa0a6"


def plot_study(results: pd.DataFrame, metric: str, path: str | PathLike[str]) -> None:
    results = results.assign(parameters=results["parameters"] / 1e6)
    varied = [name for name in _AXES if name in results and results[name].nunique() > 1]
    spoiled = [name for name in get_args(Perturbation) if name in results]
    count = len(varied) + bool(spoiled) + len(_COSTS)
    columns = 2 if count == 4 else 3
    rows = -(-count // columns)
    with literal_text(), mpl.rc_context(STYLE):
        figure = Figure(figsize=(4.4 * columns, 3.2 * rows + 0.3), layout="constrained")
        charts = (figure.add_subplot(rows, columns, n + 1, ylabel=metric) for n in range(count))
        for name in varied:
            others = [other for other in varied if other != name]
            groups = results.groupby(others or (lambda _: 0), sort=False)
            table = pd.DataFrame([group.groupby(name)[metric].mean() for _, group in groups])
            values = results[name].sort_values() if name == "context_length" else results[name]
            _compare(next(charts), table[list(values.unique())], _AXES[name])
        if spoiled:
            table = results[[metric, *spoiled]].rename(columns={metric: "none"})
            _compare(next(charts), table, "Perturbation")
        for (name, label), axes in zip(_COSTS.items(), charts, strict=True):
            for tune, group in results.groupby("tune", sort=False):
                axes.scatter(group[name], group[metric], s=18, label=tune)
            axes.set(xscale="log", xlabel=label, title="Cost", xmargin=0.1)
            axes.xaxis.set_major_formatter("{x:,g}")  # the default is math text, which is off
            axes.xaxis.set_minor_formatter("")
            axes.set_xlim(results[name].min() / 4, results[name].max() * 4)
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        title = f"Test {metric}. A grey line holds the other settings fixed; blue is the mean."
        figure.suptitle(title, x=0.01, ha="left", fontsize=10)
        save_figure(figure, path)


def _compare(axes: Axes, table: pd.DataFrame, title: str) -> None:
    """A line for each row of `table`, across its columns."""
    places = range(table.shape[1])
    axes.plot(places, table.T.to_numpy(), color=_GREY, linewidth=0.7, marker=".")
    axes.plot(places, table.mean(), color=FORECAST, linewidth=1.8, marker="o")
    labels = [plain_label(PurePath(str(name)).name, 16, lines=3) for name in table]
    axes.set_xticks(places, labels, rotation=30 * (len(labels) > 5))
    axes.set(title=title, xmargin=0.12)
