"""Exported Chronos-2 as an engine: ragged float64 rows in, through graphs on regular grids."""

import numpy as np
import torch
from numpy.typing import NDArray

from tsrt.data.tasks import Floats
from tsrt.errors import InputError
from tsrt.models.chronos2.config import Config
from tsrt.models.exported.folder import Exported
from tsrt.models.exported.manifest import reading
from tsrt.models.exported.padding import by_length, with_mask
from tsrt.ops.scaling import Scaling

UNIVARIATE, MULTIVARIATE = "univariate", "multivariate"
MAX_SCORES = 2**30  # of one group's attention in one block, which a graph holds all at once


class ExportedEngine:
    def __init__(self, exported: Exported) -> None:
        with reading(exported.folder):
            stored = exported.settings["config"]
            self.config = Config(**stored | {"quantiles": tuple(stored["quantiles"])})
        self.exported, self.device = exported, exported.device

    def forecast(
        self, history: Floats, future: Floats, groups: NDArray[np.integer] | None
    ) -> Floats:
        """As `chronos2.engine.Engine.forecast`."""
        scaling = standardizing(torch.from_numpy(history))
        past, known = (scaling.apply(torch.from_numpy(x)).numpy() for x in (history, future))
        scaled = np.empty((*future.shape, len(self.config.quantiles)), dtype=np.float32)
        for table in _by_size(np.arange(len(past)) if groups is None else groups):
            for members, length in by_length(past[table], self.config.patch):
                rows = table[members] if table.shape[1] > 1 else table[members, 0]
                scaled[rows] = self._run(past[rows, -length:], known[rows])
        return scaling.invert(torch.from_numpy(scaled)).numpy()

    def _run(self, past: NDArray[np.float32], known: NDArray[np.float32]) -> NDArray[np.float32]:
        graph, horizon = UNIVARIATE if past.ndim == 2 else MULTIVARIATE, known.shape[-1]
        length = self.exported.recurring(graph, "length", past.shape[-1], self.config.patch)
        if graph == MULTIVARIATE:
            self._refuse_wide(past.shape[1], length, horizon)
        history, history_mask = with_mask(past, length)
        future, future_mask = with_mask(known, horizon)
        outputs = self.exported.run(
            graph,
            history=history,
            history_mask=history_mask,
            future=future,
            future_mask=future_mask,
        )
        return outputs["quantiles"]

    def _refuse_wide(self, variates: int, length: int, horizon: int) -> None:
        tokens = int(self.config.tokens(np.array(length), horizon))
        if variates * tokens * self.config.heads * (variates + tokens) > MAX_SCORES:
            raise InputError(
                f"{variates:,} rows of {length:,} steps are too many for an exported graph to "
                "forecast jointly. Use fewer targets and covariates, or a shorter context_length."
            )


def standardizing(history: torch.Tensor) -> Scaling:
    """The graph scales too, but float32 would already have lost a small swing on a high level."""
    centre, spread, _ = Scaling.fit(history, arcsinh=False)
    return Scaling(centre, spread.where(spread > 0, 1.0), arcsinh=False)


def _by_size(groups: NDArray[np.integer]) -> list[NDArray[np.intp]]:
    """For each size of group, the rows of those groups: [groups, size]."""
    order = groups.argsort(kind="stable")
    _, counts = np.unique(groups, return_counts=True)
    sizes = counts.repeat(counts)
    return [order[sizes == size].reshape(-1, size) for size in np.unique(counts)]
