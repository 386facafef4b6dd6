"""The Encoder: series in, embeddings out."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from tsrt.data.tasks import Floats, Task
from tsrt.embed.backbones import Backbone, Chronos2Backbone, Indices, MomentBackbone, States
from tsrt.embed.cases import make_cases
from tsrt.errors import InputError, whole_number
from tsrt.models import batching, checkpoints
from tsrt.models.chronos2.checkpoint import is_chronos2, load_chronos2, save_chronos2
from tsrt.models.chronos2.model import Chronos2
from tsrt.models.exported.manifest import is_exported
from tsrt.models.hardware import PRECISIONS, batch_tokens, resolve_device, resolve_precision
from tsrt.models.moment.checkpoint import is_moment, load_moment, save_moment
from tsrt.models.moment.model import Moment
from tsrt.models.overlap import run_batches
from tsrt.ops.attention import Segments
from tsrt.ops.scaling import Scaling
from tsrt.progress import progress_bar

MAX_EMBEDDING_VALUES = 2_000_000_000
Embeddings = NDArray[np.float32]


class PatchEmbeddings(NamedTuple):
    """One case. Patches are counted from its end, so only the first can be short."""

    embeddings: Embeddings  # [channels, patches, width]; 0 where not valid
    valid: NDArray[np.bool_]  # [channels, patches]: whether the patch holds a value
    mean: Floats  # [channels]; NaN for a channel with no value
    scale: Floats  # [channels]: the population standard deviation


class Encoder:
    """Embeddings of any series, from MOMENT or Chronos-2. Threads may share one.

    It runs a packed copy of `model`, so wrap the module again after changing its weights.
    """

    def __init__(
        self, model: Moment | Chronos2, device: str | torch.device = "auto", precision: str = "auto"
    ) -> None:
        if not isinstance(model, Moment | Chronos2):
            raise InputError(
                f"Encoder wraps a MOMENT or Chronos-2 module, not a {type(model).__name__}. "
                "For a name or a folder, call Encoder.from_pretrained."
            )
        self.model, self.width, self.patch_length = model, model.config.width, model.config.patch
        self.device = resolve_device(device)
        self.precision = resolve_precision(precision, self.device)
        dtype = PRECISIONS[self.precision]
        self.backbone: Backbone = (
            MomentBackbone(model, self.device, dtype)
            if isinstance(model, Moment)
            else Chronos2Backbone(model, self.device, dtype)
        )

    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str] = "AutonLab/MOMENT-1-base",
        device: str | torch.device = "auto",
        precision: str = "auto",
        *,
        revision: str | None = None,
    ) -> Self:
        """Load MOMENT, an export of it, or Chronos-2, by hub name or from a folder."""
        resolve_precision(precision, resolve_device(device))  # refuse before a download
        stored = checkpoints.read_config(name, revision)
        if is_exported(stored):
            from tsrt.embed.exported import ExportedEncoder  # which subclasses this

            return cast(Self, ExportedEncoder(name, device, precision, revision))
        if is_moment(stored):
            return cls(load_moment(name, revision), device, precision)
        if is_chronos2(stored):
            return cls(load_chronos2(name, revision), device, precision)
        raise InputError(
            f"{name} is neither MOMENT nor Chronos-2. "
            "Try AutonLab/MOMENT-1-base or amazon/chronos-2."
        )

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write the float32 weights as a folder that the model's own library loads too."""
        if isinstance(self.model, Moment):
            save_moment(self.model, folder)
        else:
            save_chronos2(self.model, folder)

    def __repr__(self) -> str:
        name = type(self.model).__name__
        return (
            f"Encoder({name}, {self.width}, device='{self.device}', precision='{self.precision}')"
        )

    def embed(
        self,
        X: Any,
        pooling: Literal["mean", "channel"] = "mean",
        *,
        names: Sequence[str] | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> Embeddings:
        """The mean state of each case's patches, as float32 [cases, width].

        Args:
            X: an array [cases, time] or [cases, channels, time], or a list of cases. A case is
                [time], [channels, time] or a list of channels of any lengths. NaN is missing.
            pooling: "channel" keeps channels apart, as [cases, channels, width]. A channel that
                a case lacks, or that has no value, is 0.
            names: what messages call the cases.
            batch_size: the most channels in a batch. Without it, batches are sized by their work.
            progress: show a bar on a terminal, once the work has taken a second.
        """
        if pooling not in ("mean", "channel"):
            raise InputError(
                f"pooling must be 'mean' or 'channel', not {pooling!r}. "
                "For each patch's own state, call embed_patches."
            )
        cases = make_cases(X, names)
        apart = pooling == "channel"
        channels = max(map(len, cases)) if apart else 1
        sums = self._allocate(len(cases) * channels)
        counts = np.zeros(len(sums), dtype=np.float32)

        def pool(states: States, case: Indices, channel: Indices) -> tuple[Any, ...]:
            slots = case * channels + channel * apart
            order, offsets, *_ = Segments.from_labels(slots)
            # Unlike index_add, this sums in a fixed order on a GPU too.
            bags = order.to(self.device), states.values, offsets[:-1].to(self.device)
            total = F.embedding_bag(*bags, mode="sum").cpu().numpy()
            return slots[order.numpy()[offsets.numpy()[:-1]]], total, np.diff(offsets.numpy())

        for slots, total, count in self._run(cases, pool, batch_size, progress):
            sums[slots] += total
            counts[slots] += count
        sums /= np.maximum(counts, 1)[:, None]
        return sums.reshape(len(cases), channels, -1) if apart else sums

    def embed_patches(
        self,
        X: Any,
        *,
        names: Sequence[str] | None = None,
        batch_size: int | None = None,
        progress: bool = True,
    ) -> list[PatchEmbeddings]:
        """Every patch's state, and each channel's mean and scale. Arguments are as for `embed`."""
        cases = make_cases(X, names)
        patches = np.array([-(-case.shape[1] // self.patch_length) for case in cases])
        starts = np.cumsum([0, *(patches * [len(case) for case in cases])])
        embeddings = self._allocate(int(starts[-1]))
        valid = np.zeros(len(embeddings), dtype=bool)

        def place(states: States, case: Indices, channel: Indices) -> tuple[Indices, Embeddings]:
            slots = starts[case] + (channel + 1) * patches[case] - 1 - states.ages
            return slots, states.values.cpu().numpy()

        for slots, values in self._run(cases, place, batch_size, progress):
            embeddings[slots], valid[slots] = values, True
        parts = (np.split(array, starts[1:-1]) for array in (embeddings, valid))
        return [_describe(*part) for part in zip(cases, *parts, strict=True)]

    def _allocate(self, count: int) -> Embeddings:
        if count * self.width > MAX_EMBEDDING_VALUES:
            raise InputError(
                f"{count:,} embeddings of {self.width:,} numbers are over the limit of "
                f"{MAX_EMBEDDING_VALUES:,} values. Embed the cases in several calls."
            )
        return np.zeros((count, self.width), dtype=np.float32)

    def _run[T](
        self,
        cases: list[Floats],
        collect: Callable[[States, Indices, Indices], T],
        batch_size: int | None,
        progress: bool,
    ) -> Iterator[T]:
        """Encode in batches. `collect` gets some states, and the case and channel of each."""
        max_rows = None if batch_size is None else whole_number("batch_size", batch_size)
        owned = [(i, piece) for i, case in enumerate(cases) for piece in self.backbone.split(case)]
        tasks = [Task("", piece.values) for _, piece in owned]
        origins = np.array([(index, piece.age) for index, piece in owned])
        rows, lengths = np.array([task.history.shape for task in tasks]).T
        patches = -(-lengths // self.patch_length)
        tokens = patches + self.backbone.extra_tokens
        if (joint := int((rows * tokens)[rows > 1].max(initial=0))) > batching.MAX_GROUP_TOKENS:
            raise InputError(
                f"One case's channels make {joint:,} patches, and Chronos-2 encodes at most "
                f"{batching.MAX_GROUP_TOKENS:,} jointly. Use fewer channels, or MOMENT."
            )
        budget = batch_tokens(self.device)
        batches = list(batching.plan_batches(rows.tolist(), tokens.tolist(), budget, max_rows))

        @torch.inference_mode()
        def run(batch: batching.Batch) -> list[T]:
            members = [tasks[index] for index in batch.members]
            history, _, owners, _ = batching.stack_rows(members, lengths[batch.members].max(), 0)
            case, age = origins[batch.members][owners].T
            channel = np.array([c for index in batch.members for c in owned[index][1].channels])
            results, left = [], batch.tokens
            for states in self.backbone.encode(history, owners):
                row = states.rows
                aged = states._replace(ages=states.ages + age[row])
                results.append(collect(aged, case[row], channel[row]))
                advance(len(row))
                left -= len(row)
            advance(left)
            return results

        with progress_bar("Embedding", sum(batch.tokens for batch in batches), progress) as advance:
            for results in run_batches(run, batches, self.device):
                yield from results


def _describe(case: Floats, embeddings: Embeddings, valid: NDArray[np.bool_]) -> PatchEmbeddings:
    valid = valid.reshape(len(case), -1)
    scaling = Scaling.fit(torch.from_numpy(case.copy()), arcsinh=False)
    mean, scale = (np.where(valid.any(1), x[:, 0].numpy(), np.nan) for x in scaling[:2])
    return PatchEmbeddings(embeddings.reshape(*valid.shape, -1), valid, mean, scale)
