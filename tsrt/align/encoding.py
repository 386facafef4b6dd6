"""Series through the frozen encoder, and ragged encodings through the projector."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from tsrt.align.metrics import Channels
from tsrt.align.projector import Projector, SoftTokens
from tsrt.embed.encoder import Encoder
from tsrt.models.hardware import PRECISIONS
from tsrt.models.layers import pack

BATCH_PATCHES = 16_384


class Encoding(NamedTuple):
    states: Tensor  # [channels, patches, width], on the CPU
    valid: Tensor  # [channels, patches]


class ShapeTunnel:
    """Series to soft tokens, on packed layers."""

    def __init__(self, encoder: Encoder, projector: Projector) -> None:
        self.encoder, self.patch_length = encoder, encoder.patch_length
        self.unpacked = projector  # to save: its folder may be replaced meanwhile
        self.projector = pack(projector, encoder.device, PRECISIONS[encoder.precision])

    @torch.inference_mode()
    def __call__(self, series: Sequence[Channels]) -> list[SoftTokens]:
        return project(self.projector, encode(self.encoder, series))


def encode(encoder: Encoder, series: Sequence[Channels]) -> list[Encoding]:
    """Each channel is encoded alone, by Chronos-2 too: mixing them is the projector's job."""
    rows = [row for one in series for row in one.values]
    found = iter(encoder.embed_patches(rows, progress=False) if rows else ())
    encodings = []
    for one in series:
        parts = list(islice(found, len(one.values)))
        states = torch.cat([torch.from_numpy(part.embeddings) for part in parts])
        valid = torch.cat([torch.from_numpy(part.valid) for part in parts])
        encodings.append(Encoding(states, valid))
    return encodings


def padded_batches(
    encodings: Sequence[Encoding], device: torch.device
) -> Iterator[tuple[list[int], Encoding]]:
    """Indices of encodings with as many channels and like lengths, and those as one batch."""
    alike: dict[tuple[int, int], list[int]] = {}
    for index, (_, valid) in enumerate(encodings):
        channels, patches = valid.shape
        alike.setdefault((channels, max(16, 1 << (patches - 1).bit_length())), []).append(index)
    for (channels, most), members in alike.items():
        size = max(1, BATCH_PATCHES // (channels * most))
        for start in range(0, len(members), size):
            chosen = members[start : start + size]
            states, masks = zip(*(encodings[index] for index in chosen), strict=True)
            yield chosen, Encoding(_stacked(states).to(device).float(), _stacked(masks).to(device))


def project(projector: Projector, encodings: Sequence[Encoding]) -> list[SoftTokens]:
    """Each series' own tokens, with no batch axis and no padding."""
    found: dict[int, SoftTokens] = {}
    for chosen, batch in padded_batches(encodings, projector.pool_query.device):
        for index, patches, *rest in zip(chosen, *projector(*batch), strict=True):
            found[index] = SoftTokens(patches[-encodings[index].valid.shape[1] :], *rest)
    return [found[index] for index in range(len(encodings))]


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    channels, _, *rest = parts[0].shape
    batch = parts[0].new_zeros(len(parts), channels, max(x.shape[1] for x in parts), *rest)
    for row, part in zip(batch, parts, strict=True):
        row[:, -part.shape[1] :] = part
    return batch
