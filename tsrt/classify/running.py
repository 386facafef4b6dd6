"""A network at inference: cases in, features or probabilities out, a bounded batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from tsrt.classify.drawing import Drawing
from tsrt.classify.network import Network, load_network
from tsrt.data.tasks import Floats
from tsrt.models import checkpoints
from tsrt.models.exported.manifest import is_exported
from tsrt.models.hardware import PRECISIONS, resolve_device, resolve_precision
from tsrt.models.overlap import run_batches
from tsrt.models.vision.engine import Engine
from tsrt.progress import progress_bar

BATCH_VALUES = 2**24  # of the series that are stacked to be drawn together


class Runner:
    """What a fitted classifier runs on. Threads may share one."""

    drawing: Drawing
    classes: NDArray[Any]
    batch_images: int
    device = torch.device("cpu")

    def logits(self, cases: Sequence[Floats]) -> Tensor:
        raise NotImplementedError

    def save(self, folder: str | PathLike[str]) -> None:
        raise NotImplementedError

    def probabilities(self, cases: Sequence[Floats], progress: bool = True) -> Floats:
        result = np.empty((len(cases), len(self.classes)))
        for rows, logits in self.batches(self.logits, cases, "Classifying", progress):
            result[rows] = logits.double().softmax(1).numpy()
        return result

    def batches(
        self,
        run: Callable[[Sequence[Floats]], Tensor],
        cases: Sequence[Floats],
        label: str,
        progress: bool,
    ) -> Iterator[tuple[slice, Tensor]]:
        """Each batch's rows, and `run`'s result for them on the CPU."""
        largest = max(case.size for case in cases)
        step = max(min(self.batch_images // self.drawing.views, BATCH_VALUES // largest), 1)
        parts = [slice(start, start + step) for start in range(0, len(cases), step)]
        with progress_bar(label, len(cases), progress) as advance:
            for part in run_batches(lambda x: (x, run(cases[x]).cpu()), parts, self.device):
                yield part
                advance(step)


class Packed(Runner):
    """Runs a packed copy of the backbone, and the network's own head."""

    def __init__(self, network: Network, device: str | torch.device, precision: str) -> None:
        self.network, self.drawing, self.classes = network, network.drawing, network.classes
        self.place, self.device = (device, precision), resolve_device(device)
        dtype = PRECISIONS[resolve_precision(precision, self.device)]
        self.engine = Engine(network.encoder, self.device, dtype)
        # An image's cost in a ViT's tokens, which is about a Swin's too.
        self.tokens = max(self.drawing.size[0] * self.drawing.size[1] // 16**2, 1)
        self.batch_images = self.engine.batch_size(self.tokens)

    def __reduce__(self) -> tuple[Any, ...]:
        """Packed weights suit one machine, so a copy packs its own."""
        return Packed, (self.network, *self.place)

    def features(self, cases: Sequence[Floats]) -> Tensor:
        """[cases, features], on the device."""
        is_small = self.engine.has_graph(len(cases) * self.drawing.views * self.tokens)
        images = self.drawing.draw(cases, "cpu" if is_small else self.device).flatten(0, 1)
        return self.engine(images, tokens=self.tokens, to=self.device).view(len(cases), -1)

    @cached_property
    def head(self) -> list[Tensor]:
        """Moved at first use, since fitting fills it in after the backbone is packed."""
        return [x.detach().to(self.device) for x in self.network.head.parameters()]

    @torch.inference_mode()
    def logits(self, cases: Sequence[Floats]) -> Tensor:
        return F.linear(self.features(cases), *self.head).cpu()

    def save(self, folder: str | PathLike[str]) -> None:
        self.network.save(folder)


def load_runner(
    name: str | PathLike[str],
    device: str | torch.device,
    precision: str,
    revision: str | None = None,
) -> Runner:
    if is_exported(checkpoints.read_config(name, revision)):
        from tsrt.classify.exported import ExportedRunner

        return ExportedRunner(name, device, precision, revision)
    return Packed(load_network(name, revision), device, precision)
