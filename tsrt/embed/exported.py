"""An exported MOMENT behind the Encoder."""

from collections.abc import Iterator
from os import PathLike

import torch

from tsrt.data.tasks import Floats
from tsrt.embed.backbones import Indices, MomentBackbone, States, magnify_faint
from tsrt.embed.encoder import Encoder
from tsrt.errors import InputError
from tsrt.models.exported.folder import Exported
from tsrt.models.exported.manifest import reading
from tsrt.models.exported.padding import by_length, with_mask
from tsrt.models.moment.config import Config
from tsrt.ops.scaling import Scaling

MAX_STEPS = 262_144  # a channel is scaled as a whole, so a graph takes it in one pass
_WIDEST = 1e4  # a deviation beside which MOMENT's epsilon no longer counts


class ExportedEncoder(Encoder):
    def __init__(
        self,
        name: str | PathLike[str],
        device: str | torch.device,
        precision: str,
        revision: str | None,
    ) -> None:
        self.exported = exported = Exported(name, device, precision, revision, opener="Encoder")
        self.backbone = backbone = _Backbone(exported)
        self.width, self.patch_length = backbone.config.width, backbone.config.patch
        self.device, self.precision = exported.device, exported.precision

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        self.exported.save(folder)

    def __repr__(self) -> str:
        return (
            f"Encoder(MOMENT on {self.exported.provider}, {self.width}, device='{self.device}', "
            f"precision='{self.precision}')"
        )


class _Backbone(MomentBackbone):
    def __init__(self, exported: Exported) -> None:
        self.exported, self.device = exported, exported.device
        with reading(exported.folder):
            self.config = Config(**exported.settings["config"])

    def encode(self, history: Floats, owners: Indices) -> Iterator[States]:
        history, patch = for_moment(history), self.config.patch
        for rows, length in by_length(history[:, None], patch):
            padded = self.exported.recurring("encoder", "length", length, patch)
            series, mask = with_mask(history[rows, -length:], padded)
            outputs = self.exported.run("encoder", series=series, mask=mask)
            valid = outputs["valid"]
            row, column = valid.nonzero()
            states = torch.from_numpy(outputs["states"][valid]).to(self.device)
            yield States(states, rows[row], valid.shape[1] - 1 - column)


def for_moment(rows: Floats) -> Floats:
    """Rows that MOMENT reads as it would these, and that lose nothing in float32."""
    if rows.shape[1] > MAX_STEPS:
        raise InputError(
            f"A channel has {rows.shape[1]:,} steps, and an exported encoder takes {MAX_STEPS:,}. "
            "Cut it into windows."
        )
    values = torch.from_numpy(magnify_faint(rows))
    centre, spread, _ = Scaling.fit(values, arcsinh=False)
    return ((values - centre) / (spread / _WIDEST).clamp(min=1)).numpy()
