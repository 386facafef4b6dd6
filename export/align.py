"""TS-Align's graph from series to soft tokens: the frozen encoder, then the projector."""

from functools import partial
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn

from tsrt.align import MAX_CHANNELS
from tsrt.align.checkpoint import KIND, load_encoder, load_projector
from tsrt.align.exported import GRAPH
from tsrt.align.projector import Projector, SoftTokens
from tsrt.embed.encoder import Encoder
from tsrt.export import chronos2
from tsrt.export.graph import Graph, Plan, fold
from tsrt.export.language import write_llm
from tsrt.models.exported.manifest import LLM, Port, Signature
from tsrt.models.moment.model import Moment


def plan(name: str | PathLike[str]) -> Plan:
    projector, origin = load_projector(name)
    encoder = load_encoder(origin, "cpu", "float32")
    sizes, is_moment = projector.config, isinstance(encoder.model, Moment)
    # Chronos-2 encodes a longer series in windows, which only the code around a graph can cut.
    longest = None if is_moment else encoder.model.config.context_length
    most = min(longest or 4096, 4096)
    grid: list[str | int] = ["batch", "channels", "length"]
    signature = Signature(
        {"series": Port("float32", grid), "mask": Port("bool", grid)},
        {
            "patch_tokens": Port("float32", ["batch", "patches", sizes.llm_width]),
            "channel_tokens": Port("float32", ["batch", "channels", sizes.llm_width]),
            "features": Port("float32", ["batch", "channels", sizes.features]),
        },
        {"batch": (1, 4), "channels": (2, MAX_CHANNELS), "length": (min(256, most), most)},
    )
    graph = Graph(
        signature,
        partial(_SoftTokens, encoder, projector),
        partial(_reference, encoder, projector),
    )
    settings = {
        # The graph holds the encoder, so where that came from is not kept.
        "origin": origin._replace(encoder="moment" if is_moment else "chronos-2")._asdict(),
        "patch": encoder.patch_length,
        "max_length": longest,
    }

    def write_rest(folder: Path) -> None:
        write_llm(name, folder / LLM)

    return Plan(KIND, {GRAPH: graph}, settings, write_rest)


class _SoftTokens(nn.Module):
    def __init__(self, encoder: Encoder, projector: Projector) -> None:
        super().__init__()
        model = encoder.model
        self.encoder = fold(model) if isinstance(model, Moment) else chronos2.Encode(model)
        self.projector = fold(projector)

    def forward(self, series: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        states, valid, *_ = self.encoder(series.flatten(0, 1), mask.flatten(0, 1))
        return tuple(self.projector(*(x.unflatten(0, series.shape[:2]) for x in (states, valid))))


def _reference(encoder: Encoder, projector: Projector, series: Tensor, mask: Tensor) -> SoftTokens:
    rows = series.double().where(mask, torch.nan).flatten(0, 1).numpy()
    states, valid, *_ = zip(*encoder.embed_patches(rows, progress=False), strict=True)
    joined = (torch.cat([torch.from_numpy(x) for x in parts]) for parts in (states, valid))
    return projector(*(x.unflatten(0, series.shape[:2]) for x in joined))
