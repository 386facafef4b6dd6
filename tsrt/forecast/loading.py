"""From a hub name or a folder to the backbone that its config.json calls for."""

from importlib import import_module
from os import PathLike
from typing import Any

import torch

from tsrt.errors import InputError
from tsrt.forecast.backbone import Backbone
from tsrt.forecast.chronos import Chronos2Backbone, PipelineBackbone
from tsrt.models import adapters, checkpoints
from tsrt.models.chronos2.checkpoint import is_chronos2, load_chronos2
from tsrt.models.hardware import FLOATS, PRECISIONS, resolve_device, resolve_precision
from tsrt.models.pipelines import Pipeline, pipeline_name
from tsrt.names import CONTEXT, VISION

# By tsrt_kind or model_type. Each module has `load`, and is imported only when it is needed.
_HOMES = {
    "exported": "tsrt.forecast.exported",
    **dict.fromkeys((VISION, "vit", "vit_mae", "swin"), "tsrt.forecast.vision"),
}


def load_backbone(
    name: str | PathLike[str],
    device: str | torch.device,
    precision: str,
    revision: str | None,
    options: dict[str, Any],
) -> Backbone:
    place = resolve_device(device)
    chosen = resolve_precision(precision, place)  # refuses before a download
    base = adapters.base_of(name, revision)
    stored = (
        checkpoints.read_config(name, revision) if base is None else checkpoints.read_config(base)
    )
    kind = str(stored.get("tsrt_kind") or stored.get("model_type") or "another kind of model")
    if kind == CONTEXT:  # with no text, its forecaster alone
        for file in checkpoints.CONFIG, checkpoints.WEIGHTS:
            folder = checkpoints.locate(name, f"forecaster/{file}", revision).parent
        return load_backbone(folder, device, precision, None, options)
    if kind in _HOMES and base is None:
        home = import_module(_HOMES[kind])
        return home.load(name, stored, device, precision, revision, **options)
    if not is_chronos2(stored) and (base is not None or not pipeline_name(stored)):
        raise InputError(
            f"{name} holds {'an adapter for ' * (base is not None)}{kind}, which Forecaster does "
            "not run. Try amazon/chronos-2."
        )
    if options:
        raise InputError(
            f"{next(iter(options))} is an option of vision models, and {name} is not one."
        )
    if title := pipeline_name(stored):
        # Their bfloat16 is not mixed, and its error is too large for a default.
        chosen = "float32" if precision == "auto" else resolve_precision(chosen, place, FLOATS)
        return PipelineBackbone(Pipeline(name, title, place, PRECISIONS[chosen], revision), chosen)
    return Chronos2Backbone(load_chronos2(name, revision), place, chosen)
