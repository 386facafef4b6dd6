"""The classifier as a plain module, and the folder that holds one."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from tsrt.classify.drawing import MAX_SIDE, Drawing, check_methods
from tsrt.errors import InputError, whole_number
from tsrt.models import checkpoints
from tsrt.models.vision.ablations import Ablation
from tsrt.models.vision.checkpoint import (
    Encoder,
    assign_encoder,
    parse_config,
    stored_config,
    stored_names,
)
from tsrt.names import CLASSIFIER

KIND = CLASSIFIER
GRIDS = ((4, 4), (4, 1))  # rows and columns of cells to average in; the second ignores time
MAX_HEAD_WEIGHTS = 2**29
Grids = Sequence[Sequence[int]]


class Features(nn.Module):
    """Images [batch, height, width] or [batch, views, height, width] to [batch, features].

    `taps` counts the blocks after which tokens are read; None reads the backbone's output. With
    `grids`, each tap's tokens are normalised and averaged in each grid's cells.
    """

    def __init__(
        self, backbone: Encoder, size: tuple[int, int], taps: Sequence[int] | None, grids: Grids
    ) -> None:
        super().__init__()
        config = backbone.config
        self.backbone, self.taps, self.grids = backbone, taps and sorted(set(taps)), grids
        self.blocks: list[int] = []  # the sizes of an image's groups of features
        self.pools = nn.ModuleList()
        if any(side % config.stride for side in size):
            raise InputError(f"size is {size}, and this model needs multiples of {config.stride}.")
        stages = [0, *config.stages]
        for stage in [stages[tap] for tap in self.taps or [-1]]:
            rows, columns = (side // (config.patch << stage) for side in size)
            width, first = config.width << stage, config.tokens(0, 0)  # a ViT's class token
            if grids:
                self.pools.append(pool := _Pool(rows, columns, grids))
                self.blocks += [cells * width for cells in pool.cells]
            else:
                self.blocks.append((first + rows * columns) * width)

    def forward(self, images: Tensor) -> Tensor:
        flat = images.flatten(0, -3)
        if self.taps and not isinstance(self.backbone, Ablation):
            states = [x for done, x in enumerate(self.backbone.states(flat)) if done in self.taps]
        else:
            states = [self.backbone(flat)]
        if self.grids:
            states = [pool(x) for pool, x in zip(self.pools, states, strict=True)]
        features = torch.cat([x.flatten(1).float() for x in states], 1)
        return features.reshape(images.shape[0], -1)


class _Pool(nn.Module):
    """Means of normalised tokens in overlapping cells, as one product."""

    weights: Tensor

    def __init__(self, rows: int, columns: int, grids: Grids) -> None:
        super().__init__()
        tokens = torch.eye(rows * columns).view(-1, rows, columns)
        shapes = [(min(down, rows), min(across, columns)) for down, across in grids]
        parts = [F.adaptive_avg_pool2d(tokens, shape).flatten(1).T for shape in shapes]
        self.cells = [len(part) for part in parts]
        self.register_buffer("weights", torch.cat(parts), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        patches = x[:, -self.weights.shape[1] :].float()
        return self.weights @ F.layer_norm(patches, patches.shape[-1:])


class Network(nn.Module):
    """A case's images [batch, views, height, width] to logits [batch, classes]."""

    def __init__(
        self,
        backbone: Encoder,
        drawing: Drawing,
        classes: NDArray[Any],
        taps: Sequence[int] | None = None,
        pooled: bool | Grids = False,
    ) -> None:
        super().__init__()
        self.drawing, self.classes = drawing, classes
        grids = GRIDS if pooled is True else pooled or ()
        self.encoder = Features(backbone, drawing.size, taps, grids)
        features = drawing.views * sum(self.encoder.blocks)
        if features * len(classes) > MAX_HEAD_WEIGHTS:
            raise InputError(
                f"{len(classes):,} classes of {features:,} features make a head past the limit of "
                f"{MAX_HEAD_WEIGHTS:,} weights. Use fewer classes, channels or methods."
            )
        self.head = nn.Linear(features, len(classes), device="meta").to_empty(device="cpu")
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def description(self) -> dict[str, Any]:
        """All but the weights, for JSON."""
        drawing = {k: np.asarray(v).tolist() for k, v in vars(self.drawing).items()}
        return {
            "backbone": stored_config(self.encoder.backbone.config),
            "classes": self.classes.tolist(),
            "drawing": drawing,
            "taps": self.encoder.taps,
            "grids": self.encoder.grids,
        }

    def save(self, folder: str | PathLike[str]) -> None:
        backbone = self.encoder.backbone
        names = stored_names(backbone)
        weights = {names[key]: tensor for key, tensor in backbone.state_dict().items()}
        weights |= self.head.state_dict(prefix="head.")
        checkpoints.write_checkpoint(folder, self.description() | {"tsrt_kind": KIND}, weights)


class OnSeries(nn.Module):
    """Series [batch, channels, time] to logits, in operators that export. NaN is missing.

    Series whose level or size float32 cannot hold come in as (series - centres) / spreads.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.drawing = network, network.drawing.for_float32()

    def forward(self, series: Tensor) -> Tensor:
        return self.network(self.drawing.paint(self.drawing.scale(series), gaps=True))


def check_destination(folder: str | PathLike[str]) -> None:
    """Refuses before a fit what `Network.save` would refuse after it."""
    checkpoints.check_destination(folder, KIND)


def load_network(name: str | PathLike[str], revision: str | None = None) -> Network:
    stored = checkpoints.read_config(name, revision)
    if stored.get("tsrt_kind") != KIND:
        raise InputError(
            f"{name} is not a fitted classifier. To fit one on a backbone, call "
            "ImageClassifier(model=...).fit(X, y), or run tsrt classify on a labelled file."
        )
    drawing, classes = parse_description(stored, name)
    weights = checkpoints.read_weights(name, revision)
    try:
        backbone = assign_encoder(parse_config(stored["backbone"], name), weights, name)
        network = Network(backbone, drawing, classes, stored["taps"], stored["grids"])
    except InputError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise _damaged(name, error) from error
    names = {key: f"head.{key}" for key in network.head.state_dict()}
    # Copied, since the file's tensors lie unaligned, which would change the product's rounding.
    head = {key: tensor.clone() for key, tensor in weights.items() if key.startswith("head.")}
    checkpoints.assign_weights(network.head, head, names, name)
    return network.eval()


def parse_description(stored: dict[str, Any], name: object) -> tuple[Drawing, NDArray[Any]]:
    try:
        fields, classes = dict(stored["drawing"]), np.array(stored["classes"])
        for key in "centres", "spreads", "components":
            fields[key] = fields[key] and np.array(fields[key], dtype=np.float64)
        height, width = (whole_number("size", side, most=MAX_SIDE) for side in fields["size"])
        fields |= {"methods": check_methods(fields["methods"]), "size": (height, width)}
        drawing = Drawing(**fields)
        mixed = drawing.channels if drawing.components is None else drawing.components.shape[1] - 1
        if classes.ndim != 1 or not drawing.centres.shape == drawing.spreads.shape == (mixed,):
            raise ValueError("its shapes disagree")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise _damaged(name, error) from error
    return drawing, classes


def _damaged(name: object, error: Exception) -> InputError:
    return InputError(f"{name} has a damaged {checkpoints.CONFIG} ({error!r}). Save it again.")
