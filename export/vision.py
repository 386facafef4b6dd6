"""The graphs that draw a series and read the image. Each has a fixed length."""

from functools import partial
from os import PathLike

from tsrt.export.graph import Graph, Plan, fold
from tsrt.models.exported.manifest import Port, Signature

_BATCH = {"batch": (16, 64)}


def forecaster_plan(
    name: str | PathLike[str],
    length: int | None = None,
    period: int | None = None,
    horizon: int | None = None,
) -> Plan:
    from tsrt.forecast import vision
    from tsrt.forecast.vision.model import KIND
    from tsrt.models.checkpoints import read_config

    options = {} if period is None else {"period": period}
    backbone = vision.load(name, read_config(name), "cpu", "float32", None, **options)
    module = backbone.window_model(horizon, length)
    window = module.window
    rows: list[str | int] = ["batch", window.variates] if window.variates > 1 else ["batch"]
    signature = Signature(
        {"history": Port("float32", [*rows, window.length])},
        {"median": Port("float32", [*rows, window.horizon])},
        _BATCH,
    )
    settings = {"window": window._asdict(), "provenance": backbone.model.provenance}
    graphs = {"forecaster": Graph(signature, partial(fold, module), module)}
    return Plan(KIND, graphs, settings)


def classifier_plan(name: str | PathLike[str], length: int | None = None) -> Plan:
    from tsrt.classify.network import KIND, OnSeries, load_network

    network = load_network(name)
    drawing, module = network.drawing, OnSeries(network).eval()
    shape: list[str | int] = ["batch", drawing.channels, length or drawing.length]
    signature = Signature(
        {"series": Port("float32", shape, takes_nan=True)},
        {"scores": Port("float32", ["batch", len(network.classes)])},
        _BATCH,
    )
    graphs = {"classifier": Graph(signature, partial(fold, module), module)}
    return Plan(KIND, graphs, network.description())
