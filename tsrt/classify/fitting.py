"""Fitting a head on a frozen backbone's features."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import ceil
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tsrt.classify.drawing import MAX_SIDE, Drawing, check_methods
from tsrt.classify.inputs import Codes
from tsrt.classify.network import Network
from tsrt.classify.ridge import fit_head
from tsrt.classify.running import Packed
from tsrt.data.tasks import Floats
from tsrt.errors import InputError, warn, whole_number
from tsrt.models.hardware import resolve_device, resolve_precision
from tsrt.models.vision.checkpoint import Name, cut, load_encoder, read_vision_config
from tsrt.models.vision.config import Config

MAX_CASES = 16_384  # the head's solver holds about four float64 matrices of cases by cases
SHORT_STEPS, SHORT_SIDE = 224, 64
MAX_MEMORY_BYTES = 2**30  # of features; more go to a temporary file

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Design:
    """`ImageClassifier` documents these."""

    model: Name = "microsoft/swin-tiny-patch4-window7-224"
    methods: str | Sequence[str] = ("line", "area", "scalogram", "mvh")
    size: int | tuple[int, int] | None = None
    layers: int | Sequence[int] | None = None
    pooled: bool = True
    max_channels: int | None = 16


class Fit(NamedTuple):
    runner: Packed
    penalty: float
    left_out: Floats  # each case's probabilities, by the head fitted on the others


def fit(
    cases: Sequence[Floats],
    classes: NDArray[Any],
    codes: Codes,
    design: Design,
    device: str | torch.device = "auto",
    precision: str = "auto",
    progress: bool = True,
    names: Sequence[str] | None = None,
) -> Fit:
    """`names` are the channels', and are saved with the result."""
    if len(cases) > MAX_CASES:
        raise InputError(
            f"There are {len(cases):,} cases, and the head is fitted on at most {MAX_CASES:,}. "
            "Fit on a sample of them."
        )
    if len(classes) == len(cases) > 2:
        warn("Every case has a class of its own. Check that the labels are not ids or values.")
    resolve_precision(precision, resolve_device(device))  # refuse before a download
    network = build_network(cases, classes, design)
    network.drawing = replace(network.drawing, names=names)
    runner = Packed(network, device, precision)
    columns = feature_columns(network.drawing.images, network.encoder.blocks)
    with _table(len(cases), network.head.in_features) as features:
        for rows, found in runner.batches(runner.features, cases, "Fitting", progress):
            features[rows] = found.numpy()
        head = fit_head(features, columns, codes, len(classes))
    network.head.load_state_dict({"weight": head.weight, "bias": head.bias}, assign=True)
    return Fit(runner, head.penalty, head.left_out)


def build_network(cases: Sequence[Floats], classes: NDArray[Any], design: Design) -> Network:
    """The network that `design` describes, with a head of zeros."""
    methods, most = check_methods(design.methods), design.max_channels
    most = None if most is None else whole_number("max_channels", most)
    if not isinstance(design.model, str | PathLike):
        raise InputError(f"model must be a hub name or a folder, not {design.model!r}.")
    config = read_vision_config(design.model)
    taps = _taps(design.layers, config)
    size = _size(design.size, cut(config, taps[-1]), max(case.shape[1] for case in cases))
    drawing = Drawing.fit(cases, methods, size, most)
    backbone = load_encoder(design.model, layers=taps[-1])
    return Network(backbone, drawing, classes, taps, bool(design.pooled)).eval()


def _taps(layers: Any, config: Config) -> list[int]:
    """By default, half way in: later blocks are given to naming objects, and do no better."""
    depth = len(config.stages)
    if layers is None:
        return [-(-depth // 2)]
    counts = layers if isinstance(layers, list | tuple) and layers else [layers]
    return sorted({whole_number("layers", count, 0, depth) for count in counts})


def _size(size: Any, config: Config, length: int) -> tuple[int, int]:
    """By default half the model's own side, and less for short cases, which gain nothing by it."""
    if size is None:
        half = config.image_size / 2
        size = ceil((half if length > SHORT_STEPS else min(half, SHORT_SIDE)) / config.stride)
        size *= config.stride
    sides = size if isinstance(size, list | tuple) and len(size) == 2 else (size, size)
    height, width = (whole_number("size", side, config.stride, MAX_SIDE) for side in sides)
    return height, width


def feature_columns(images: Sequence[int], blocks: Sequence[int]) -> list[list[list[slice]]]:
    """For each method and each block of an image's features, its columns in every channel."""
    width = sum(blocks)
    return [
        [
            [slice(view * width + start, view * width + stop) for view in range(*views)]
            for start, stop in pairwise(accumulate(blocks, initial=0))
        ]
        for views in pairwise(accumulate(images, initial=0))
    ]


@contextmanager
def _table(rows: int, columns: int) -> Iterator[NDArray[np.float32]]:
    if (needed := 4 * rows * columns) <= MAX_MEMORY_BYTES:
        yield np.empty((rows, columns), np.float32)
        return
    folder = tempfile.gettempdir()
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The features take {needed / 2**30:,.1f} GiB, and {folder} has {free / 2**30:,.1f} "
            "free. Set TMPDIR to a larger disk, or use fewer cases, channels or methods."
        )
    logger.info(f"Keeping {needed / 2**30:,.1f} GiB of features in {folder} while fitting.")
    with tempfile.TemporaryFile() as file:
        yield np.memmap(file, np.float32, "w+", shape=(rows, columns))
