"""What a backtest found, as tables and a plot."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import numpy as np
import pandas as pd

from tsrt.data.panel import Panel
from tsrt.data.tasks import Floats
from tsrt.data.wording import counted
from tsrt.errors import InputError
from tsrt.forecast.metrics import metrics_of
from tsrt.forecast.origins import Origins

BASELINE = "seasonal naive"


@dataclass(frozen=True, repr=False, eq=False)
class Backtest:
    """The result of `backtest`: `overall`, `by_series`, `forecasts` and `plot`."""

    panel: Panel
    origins: Origins
    prediction_length: int
    quantile_levels: list[float]
    season: int
    model: str
    sums: Floats  # [targets, the model and the baseline, ...], as `metrics_of` takes them
    kept: Floats | None

    def __repr__(self) -> str:
        return f"{self.describe()}\n{self.overall}"

    def describe(self) -> str:
        """What was scored, in a sentence or two."""
        times = self.panel.calendar.times(*self.origins.offsets(self.panel))
        first, last = times.sort_values()[[0, -1]].astype(str)
        count, width = len(self.origins), self.quantile_levels[-1] - self.quantile_levels[0]
        return (
            f"Scored {counted(count, 'window')} of {self.prediction_length:,} steps, from "
            + (first if first == last else f"origins {first} to {last}")
            + f", with a season of {self.season:,}."
            + (f" Ideal coverage is {width:.4g}." if width else "")
        )

    @cached_property
    def overall(self) -> pd.DataFrame:
        """Each metric over all scored values: a row for the model, and one for seasonal naive."""
        models = pd.Index([self.model, BASELINE], name="model")
        return pd.DataFrame(metrics_of(self.sums.sum(axis=0)), index=models)

    @cached_property
    def by_series(self) -> pd.DataFrame:
        """The same two rows for each target of each series."""
        scores = {name: values.ravel() for name, values in metrics_of(self.sums).items()}
        models = [self.model, BASELINE] * len(self.sums)
        return _joined(self.panel.rows(2), pd.DataFrame({"model": models, **scores}))

    @property
    def quantiles(self) -> Floats:
        """Every forecast, [rows, steps, levels], by series, then origin, then target."""
        if self.kept is None:
            raise InputError("The forecasts were not kept. Run backtest with keep_forecasts=True.")
        return self.kept

    @cached_property
    def forecasts(self) -> pd.DataFrame:
        """One row for each step of each forecast, with its origin and the actual value."""
        panel, horizon, levels = self.panel, self.prediction_length, self.quantile_levels
        quantiles = self.quantiles.reshape(-1, len(levels))
        counts = np.array([len(series.targets) for series in panel.series])
        sizes = counts[self.origins.owners]
        targets, actual = [], []
        firsts = counts.cumsum() - counts
        for owner, origin in zip(self.origins.owners, self.origins.steps, strict=True):
            targets.append(firsts[owner] + np.arange(counts[owner]))
            actual.append(panel.series[owner].values[:, origin : origin + horizon])
        anchors, offsets = (part.repeat(sizes)[:, None] for part in self.origins.offsets(panel))
        labels = panel.rows().take(np.concatenate(targets).repeat(horizon)).reset_index(drop=True)
        times = panel.calendar.times(anchors, offsets + np.arange(horizon))
        labels.insert(panel.ids.shape[1], panel.time_column, times)
        columns = {
            "origin": times[::horizon].repeat(horizon),
            "actual": np.concatenate(actual).ravel(),
            "predictions": quantiles[:, levels.index(0.5)],
            **{str(level): quantiles[:, place] for place, level in enumerate(levels)},
        }
        return _joined(labels, pd.DataFrame(columns))

    def plot(self, path: str | PathLike[str]) -> None:
        """Save a plot of the latest forecasts over what happened."""
        from tsrt.forecast.backtest_plot import plot_backtest

        plot_backtest(self, path)


def _joined(labels: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Side by side. A user's column with the name of one of ours gets a trailing underscore."""
    clashes = {name: f"{name}_" for name in labels.columns if name in results.columns}
    return pd.concat([labels.rename(columns=clashes), results], axis=1)
