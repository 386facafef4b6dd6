"""A vision forecaster's weights and settings, and the folder that holds them."""

from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from tsrt.errors import InputError, whole_number
from tsrt.forecast.vision.layouts import Inpainting, Layout, Picture, Window
from tsrt.models import checkpoints
from tsrt.models.vision.checkpoint import Encoder, build_encoder, parse_config, stored_names
from tsrt.models.vision.reconstruction import Reconstructor, build_reconstructor, has_decoder
from tsrt.names import VISION
from tsrt.ops.imaging.image import METHODS

KIND, SETTINGS = VISION, "tsrt_forecaster"
HEATMAPS = ("uvh", "mvh")  # the only methods whose pixels are the series' values
MAX_CONTEXT = 2**18
MAX_HEAD_WEIGHTS = 2**29


class LinearForecaster(nn.Module):
    """Every step of the horizon from all of an image's tokens, flattened."""

    def __init__(self, encoder: Encoder, outputs: int) -> None:
        super().__init__()
        config = encoder.config
        inputs = config.tokens(config.image_size, config.image_size) * config.final_width
        if inputs * outputs > MAX_HEAD_WEIGHTS:
            raise InputError(
                f"A linear head for {outputs:,} values has {inputs * outputs:,} weights, over the "
                f"limit of {MAX_HEAD_WEIGHTS:,}. Shorten the horizon, or use MAE with uvh."
            )
        self.encoder, self.head = encoder, _Head(inputs, outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images).flatten(1)).float()

    def stored_names(self) -> dict[str, str]:
        names = {f"encoder.{ours}": theirs for ours, theirs in stored_names(self.encoder).items()}
        return names | {name: name for name in ("head.weight", "head.bias")}


class _Head(nn.Linear):
    """Starts at the look-back's mean. Unscaled, one Adam step would move it by many deviations."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input * self.in_features**-0.5)


class VisionModel(nn.Module):
    """A network and how its images are drawn. A tuned one is fixed to its `window`."""

    def __init__(
        self,
        network: Reconstructor | LinearForecaster,
        stored: dict[str, Any],
        method: str = "uvh",
        period: int | None = None,
        window: Window | None = None,
    ) -> None:
        super().__init__()
        self.network, self.stored = network, stored
        self.method, self.period, self.window = method, period, window
        self.provenance: dict[str, Any] = {}

    @property
    def size(self) -> int:
        return self.network.encoder.config.image_size

    def layout(self, window: Window) -> Layout:
        if isinstance(self.network, LinearForecaster):
            return Picture(window, self.method, self.size)
        return Inpainting(window, self.network.grid)

    def save(self, folder: str | PathLike[str]) -> None:
        """With a decoder, the folder is in transformers' format too."""
        settings = {
            "head": "linear" if isinstance(self.network, LinearForecaster) else "decoder",
            "method": self.method,
            "period": self.period,
            "window": self.window and self.window._asdict(),
            "provenance": self.provenance,
        }
        names = self.network.stored_names()
        weights = {names[key]: tensor for key, tensor in self.network.state_dict().items()}
        config = {**self.stored, "tsrt_kind": KIND, SETTINGS: settings}
        checkpoints.write_checkpoint(folder, config, weights)


def load_model(
    name: str | PathLike[str],
    stored: dict[str, Any],
    revision: str | None = None,
    *,
    period: int | None = None,
    method: str | None = None,
) -> VisionModel:
    """A published MAE or SimMIM, or a folder that tsrt saved. `stored` is its config.json."""
    config = parse_config(stored, name)
    try:
        saved = stored.get(SETTINGS, {})
        window = Window(**saved["window"]) if saved.get("window") else None
        for field, value in (window._asdict() if window else {}).items():
            whole_number(field, value, most=MAX_CONTEXT)
    except (AttributeError, TypeError, InputError) as error:
        raise InputError(f"{name}: bad {SETTINGS} in {checkpoints.CONFIG}: {error}") from error
    linear = saved.get("head") == "linear" and window is not None
    if not linear and not has_decoder(config):
        raise InputError(
            f"{name} has no decoder, and an untrained head forecasts nothing. Train one with "
            f"`tsrt train vision FILE --horizon N --model {name} --out FOLDER`, or use "
            "facebook/vit-mae-base as it is."
        )
    for option, value in {"period": period, "method": method}.items():
        if window and value not in (None, saved.get(option)):
            raise InputError(f"{name} was tuned with {option} {saved.get(option)}. Leave it out.")
    method = saved.get("method", "uvh") if method is None else method
    if method not in (choices := list(METHODS if linear else HEATMAPS)):
        raise InputError(f"method must be {' or '.join(choices)} for {name}, not {method!r}.")
    if (period := saved.get("period") if period is None else period) is not None:
        period = whole_number("period", period, most=MAX_CONTEXT)
    if method == "mvh" and period not in (None, 1):
        raise InputError("mvh does not fold the history, so it takes no period. Leave it out.")

    with torch.device("meta"):
        network = (
            LinearForecaster(build_encoder(config), window.variates * window.horizon)
            if linear and window
            else build_reconstructor(stored, name)
        )
    weights = {  # transformers 5 saves MAE's decoder under a name of its own
        key.replace("decoder_encoder.layer.", "decoder_layers."): tensor
        for key, tensor in checkpoints.read_weights(name, revision).items()
    }
    checkpoints.assign_weights(network, weights, network.stored_names(), name)
    model = VisionModel(network, stored, method, period, window)
    model.provenance = saved.get("provenance", {})
    return model.eval()
