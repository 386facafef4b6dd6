"""Training a vision model to forecast."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tsrt.data.tasks import MAX_HORIZON
from tsrt.errors import InputError, warn, whole_number
from tsrt.forecast.forecaster import Forecaster
from tsrt.forecast.panels import as_panel
from tsrt.forecast.provenance import with_seen
from tsrt.forecast.splits import split_by_time
from tsrt.forecast.vision.backbone import VisionBackbone
from tsrt.forecast.vision.history import find_period
from tsrt.forecast.vision.layouts import Window
from tsrt.forecast.vision.model import (
    HEATMAPS,
    MAX_CONTEXT,
    SETTINGS,
    LinearForecaster,
    VisionModel,
    load_model,
)
from tsrt.forecast.vision.passes import default_lookback
from tsrt.models import checkpoints
from tsrt.models.checkpoints import checksum
from tsrt.models.hardware import resolve_device, resolve_precision
from tsrt.models.vision.checkpoint import Name, load_encoder, parse_config, stored_config
from tsrt.models.vision.config import ABLATIONS
from tsrt.models.vision.reconstruction import has_decoder
from tsrt.models.vision.tuning import ablated, unfreeze
from tsrt.study.fitting import NO_FOLDER, Run, Trained, fit, seeded
from tsrt.study.perturbations import Perturb
from tsrt.study.recipe import Recipe
from tsrt.study.windows import Source, WindowExamples, Windows, sources_of

PERIOD_VOTES = 64
log = logging.getLogger(__name__)


class Forecasting:
    """Series to forecast, split by time. Counts of windows are limits, and 0 lifts one."""

    metric, default_model = "MSE", "facebook/vit-mae-base"
    defaults: ClassVar = {"tune": "norm", "method": "uvh", "epochs": 10, "patience": 3}

    def __init__(
        self,
        data: Any,
        prediction_length: int,
        *,
        period: int | None = None,
        validation: float | None = None,
        holdout: float = 0,
        training_windows: int = 2048,
        scored_windows: int = 512,
        **reading: Any,
    ) -> None:
        horizon = whole_number("prediction_length", prediction_length, most=MAX_HORIZON)
        self.period = None if period is None else whole_number("period", period, most=MAX_CONTEXT)
        self.most_trained = whole_number("training_windows", training_windows, least=0)
        self.most_scored = whole_number("scored_windows", scored_windows, least=0)
        self.panel, _ = as_panel(data, None, reading)
        if self.panel.covariates:
            warn("A vision model is trained on the targets alone, so the covariates were left out.")
        self.split = split_by_time(self.panel, horizon, validation, holdout)

    def identity(self) -> dict[str, Any]:
        arrays = [self.split.training_end, self.split.seen_end]
        return {
            "data checksum": checksum(arrays + [series.values for series in self.panel.series]),
            "horizon": self.split.horizon,
            "period": self.period,
            "windows": [self.most_trained, self.most_scored],
        }

    def check(self, recipe: Recipe, context_length: int | None) -> None:
        self._test_windows(self._windows(recipe, context_length)[0].window)

    def train(
        self, name: Name, recipe: Recipe, context_length: int | None, run: Run = NO_FOLDER
    ) -> Trained:
        recipe, device = recipe.with_defaults(**self.defaults), resolve_device(recipe.device)
        parts = self._windows(recipe, context_length)
        window = parts[0].window
        with seeded(recipe):
            model = _untrained(name, str(recipe.method), str(recipe.tune), window)
        log.info(
            f"Look-back {window.length:,}, period {window.period:,}: {len(parts[0]):,} windows to "
            f"train on, and {len(parts[1]):,} to validate."
        )
        training, validation = (WindowExamples(part, model.layout(window)) for part in parts)
        facts = {**self.identity(), "model": str(name), "window": window}
        trained = fit(model.network, training, validation, recipe, facts, run)
        if trained.kept_epoch:
            model.provenance = with_seen(model.provenance, self.panel, self.split.seen_end.tolist())
        precision = resolve_precision(recipe.precision, device)
        forecaster = Forecaster(VisionBackbone.from_model(model, device, precision))
        table = trained.validation.rename(columns={"loss": "MSE"})
        return replace(trained, model=forecaster, validation=table)

    def test(self, forecaster: Forecaster, perturb: Perturb) -> tuple[dict[str, float], int]:
        """The errors on the held-out steps, and the number of forecasts."""
        window = forecaster.model.window
        windows, sums = self._test_windows(window), np.zeros(3)
        rows = len(windows) * len(windows.sources[0].values)
        for part in np.array_split(np.arange(len(windows)), min(-(-rows // 512), len(windows))):
            batch = part.tolist()
            histories = [perturb(history) for history in windows.histories(batch)]
            found = forecaster.predict(histories, window.horizon, [0.5], allow_negative=True)
            errors = np.abs(windows.errors_of(found[..., 0], batch))
            sums += np.nansum(errors**2), np.nansum(errors), np.isfinite(errors).sum()
        scores = {
            "context_length": window.length,
            "MSE": sums[0] / sums[2],
            "MAE": sums[1] / sums[2],
        }
        return scores, rows

    def _windows(self, recipe: Recipe, context_length: int | None) -> list[Windows]:
        """To train on and to validate."""
        split, joint = self.split, recipe.method == "mvh"
        sources = sources_of(self.panel, split.training_end, joint)
        if not sources:
            raise InputError(f"No target of {self.panel.source} varies over its training steps.")
        if len({len(source.values) for source in sources}) > 1:
            raise InputError("mvh needs the same targets in every series. Use uvh.")
        window = self._window(sources, 1 if joint else self.period, context_length)
        start, middle, end = 0 * split.training_end, split.training_end, split.seen_end
        return [
            Windows("training", sources, window, start, middle, self.most_trained),
            Windows("validation", sources, window, middle, end, self.most_scored),
        ]

    def _test_windows(self, window: Window) -> Windows:
        """Of whole series where they are alike, so that uvh and mvh are scored on the same ones."""
        sources = sources_of(self.panel, self.split.training_end, joint=True)
        if len({len(source.values) for source in sources}) != 1:
            sources = sources_of(self.panel, self.split.training_end, joint=False)
        lengths = np.array([len(series) for series in self.panel.series])
        most = -(-self.most_scored // len(sources[0].values))
        return Windows("held-out", sources, window, self.split.seen_end, lengths, most)

    def _window(
        self, sources: list[Source], period: int | None, context_length: int | None
    ) -> Window:
        """What is not given comes from the training steps alone."""
        horizon, ends = self.split.horizon, self.split.training_end
        if period is None:
            voters = sources[:: -(-len(sources) // PERIOD_VOTES)]
            votes = Counter(find_period(s.values[0, s.begin : ends[s.owner]]) for s in voters)
            period = votes.most_common(1)[0][0]
        if context_length is None:
            steps = int(np.median([ends[source.owner] - source.begin for source in sources]))
            room = max((steps - horizon) // 3 // period * period, period, 2)
            context_length = min(default_lookback(period, horizon), room, MAX_CONTEXT)
        length = whole_number("context_length", context_length, least=2, most=MAX_CONTEXT)
        if length < period:
            raise InputError(
                f"The look-back, {length:,}, is shorter than the period, {period:,}. Give a longer "
                "one, or another period."
            )
        return Window(length, period, horizon, len(sources[0].values))


def train_forecaster(
    model: Name,
    data: Any,
    prediction_length: int,
    recipe: Recipe | None = None,
    *,
    context_length: int | None = None,
    out: Name | None = None,
    resume: bool = False,
    progress: bool = True,
    **options: Any,
) -> Trained:
    """Tune a vision model on windows of `data`, and keep the epoch that validates best.

    Args:
        data: a file, a frame, or arrays as `predict` takes them.
        out: a folder for the result, and for the log and checkpoints on the way.
        options: `period`; `validation`, `holdout` and those for reading, as for `tsrt.fine_tune`;
            `training_windows` and `scored_windows`, the most to train and to validate on.
    """
    run = Run.into(out, resume, progress)
    task = Forecasting(data, prediction_length, **options)
    return run.save(task.train(model, recipe or Recipe(), context_length, run))


def _untrained(name: Name, method: str, mode: str, window: Window) -> VisionModel:
    """With its decoder, where it has one that can read the image; otherwise with a linear head."""
    stored = checkpoints.read_config(name)
    saved = stored.get(SETTINGS, {})
    decodes = has_decoder(parse_config(stored, name)) and saved.get("head") != "linear"
    network: Any
    if decodes and method in HEATMAPS and mode not in ABLATIONS:
        network = load_model(name, stored).network
        reach, size = (network.grid.patches - 1) * window.length, network.grid.size
        if window.horizon > reach or window.variates > size:
            raise InputError(
                f"One image holds at most {size} targets, and a horizon of {reach:,} after this "
                "look-back. Use uvh, or a longer look-back."
            )
        unfreeze(network, mode)
    else:
        encoder = ablated(load_encoder(name), mode)
        unfreeze(encoder, mode)
        network = LinearForecaster(encoder, window.variates * window.horizon)
        stored = stored_config(encoder.config)
    model = VisionModel(network, stored, method, window.period, window)
    model.provenance = saved.get("provenance", {})
    return model
