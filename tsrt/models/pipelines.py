"""Chronos-3 and Chronos-Bolt through chronos-forecasting, on rows as Chronos-2's engine takes them.

Rows are standardised in float64 first, since the library works in float32.
"""

import threading
from collections import defaultdict
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tsrt.data.tasks import Floats
from tsrt.errors import require_extra
from tsrt.models.checkpoints import kind_of, load_with_transformers, saving
from tsrt.models.chronos2.config import Config
from tsrt.ops.scaling import Scaling

NAMES = {"Chronos3Model": "Chronos-3", "ChronosBoltModelForForecasting": "Chronos-Bolt"}


def pipeline_name(stored: dict[str, Any]) -> str | None:
    """Which of the two a config.json describes, if either."""
    return next((n for key, n in NAMES.items() if stored.get("architectures") == [key]), None)


class Pipeline:
    def __init__(
        self,
        source: str | PathLike[str],
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        revision: str | None = None,
    ) -> None:
        require_extra("chronos", "chronos")
        import chronos

        self.name, self.device, self.takes_covariates = name, device, name == "Chronos-3"
        module, pipeline = chronos.Chronos3Model, chronos.Chronos3Pipeline
        if not self.takes_covariates:
            module = chronos.chronos_bolt.ChronosBoltModelForForecasting
            pipeline = chronos.ChronosBoltPipeline
        model = load_with_transformers(module, source, name, revision=revision, dtype=dtype)
        self.model = model.to(device).eval()
        self.pipeline = pipeline(self.model)
        patch = self.model.chronos_config.input_patch_size
        self.config = Config(  # for its limits and its count of tokens
            patch=patch,
            context_length=self.pipeline.model_context_length,
            output_patches=max(self.pipeline.model_prediction_length // patch, 1),
            quantiles=tuple(self.pipeline.quantiles),
        )
        self._lock = threading.Lock()

    def save(self, folder: str | PathLike[str]) -> None:
        with saving(folder, kind_of(self.model.config.to_dict())) as draft:
            self.model.save_pretrained(draft)

    def forecast(
        self, history: Floats, future: Floats, groups: NDArray[np.integer] | None
    ) -> Floats:
        scaling = Scaling.fit(torch.from_numpy(history), arcsinh=False)
        # Chronos-3 treats a series whose least value is 0 apart, so that one keeps its zero.
        at_zero = torch.from_numpy(np.fmin.reduce(history, axis=1, keepdims=True) == 0)
        scaling = scaling._replace(centre=scaling.centre.masked_fill(at_zero, 0))
        past, ahead = (scaling.apply(torch.from_numpy(rows)) for rows in (history, future))
        with self._lock:
            if self.takes_covariates:
                scaled = self._in_groups(
                    past, ahead, np.arange(len(past)) if groups is None else groups
                )
            else:
                scaled = self.pipeline.predict(past, ahead.shape[1])
        return scaling.invert(scaled.double().transpose(1, 2)).numpy()

    def _in_groups(
        self, past: torch.Tensor, ahead: torch.Tensor, groups: NDArray[np.integer]
    ) -> torch.Tensor:
        """[rows, quantiles, horizon]. Rows that are known ahead are not forecast, and get 0."""
        is_known = ~ahead.isnan().all(1).numpy()
        calls = defaultdict(list)  # the groups of one call must be laid out alike
        for group in np.unique(groups):
            free, known = (np.flatnonzero((groups == group) & k) for k in (~is_known, is_known))
            start = int(past[groups == group].isnan().all(0).int().argmin())
            item = {
                "target": past[free, start:],
                "past_covariates": {str(i): past[row, start:] for i, row in enumerate(known)},
                "future_covariates": {str(i): ahead[row] for i, row in enumerate(known)},
            }
            calls[len(free), len(known)].append((free, item))
        scaled = torch.zeros(len(past), len(self.config.quantiles), ahead.shape[1])
        for members in calls.values():
            rows, items = zip(*members, strict=True)
            forecasts = self.pipeline.predict(
                list(items),
                ahead.shape[1],
                cross_learning=False,
                clip_nonnegative=False,
                snap_integers=False,
            )
            scaled[np.concatenate(rows)] = torch.cat(forecasts).float().cpu()
        return scaled
