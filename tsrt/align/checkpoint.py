"""A TS-Align folder: the language model's own, with the projector and the encoder's name added."""

import dataclasses
import json
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from tsrt.align import HOW_TO_TRAIN
from tsrt.align.network import Network
from tsrt.align.projector import Projector, ProjectorConfig
from tsrt.embed.encoder import Encoder
from tsrt.errors import InputError
from tsrt.models import checkpoints
from tsrt.names import ALIGN
from tsrt.training.checkpoints import fingerprint

KIND, SECTION, PROJECTOR = ALIGN, "ts_align", "projector.safetensors"
SHARD_BYTES = 4 << 30
_DAMAGE = (KeyError, TypeError, ValueError, ArithmeticError, RuntimeError, OSError, SafetensorError)


class Origin(NamedTuple):
    """What a network was trained with."""

    encoder: str  # a hub name or a folder; a relative one may lie in the checkpoint's
    encoder_checksum: int
    metrics: tuple[str, ...]
    longest: int
    max_channels: int


def save_network(
    folder: str | PathLike[str], network: Network, tokenizer: Any, origin: Origin
) -> None:
    # Always in shards: their index keeps other loaders away from the projector's file.
    size = min(SHARD_BYTES, sum(p.nbytes for p in network.llm.parameters()) * 2 // 3)
    weights = {k: v.detach().cpu().contiguous() for k, v in network.projector.state_dict().items()}
    section = {**origin._asdict(), "projector": dataclasses.asdict(network.projector.config)}
    with checkpoints.saving(folder, KIND) as draft:
        network.llm.save_pretrained(draft, max_shard_size=size)
        tokenizer.save_pretrained(draft)
        save_file(weights, draft / PROJECTOR, metadata={"format": "pt"})
        path = draft / checkpoints.CONFIG
        config = json.loads(path.read_bytes()) | {"tsrt_kind": KIND, SECTION: section}
        config[checkpoints.FORMAT_KEY] = checkpoints.FORMAT_VERSION
        path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def read_config(name: str | PathLike[str] | None) -> dict[str, Any]:
    if name is None:
        raise InputError(HOW_TO_TRAIN)
    try:
        checkpoints.locate(name, checkpoints.CONFIG)
    except InputError as error:
        raise InputError(f"{error} {HOW_TO_TRAIN}") from error
    return checkpoints.read_config(name)


def load_projector(name: str | PathLike[str]) -> tuple[Projector, Origin]:
    """The float32 projector, with no language model loaded."""
    config = read_config(name)
    if config.get("tsrt_kind") != KIND:
        raise InputError(f"{name} is not a TS-Align checkpoint. {HOW_TO_TRAIN}")
    try:
        section = config[SECTION]
        encoder, checksum, metrics, *sizes = (section[field] for field in Origin._fields)
        if (inside := Path(name).expanduser() / encoder).is_dir():
            encoder = str(inside.resolve())
        origin = Origin(encoder, checksum, tuple(metrics), *map(int, sizes))
        with torch.device("meta"):
            projector = Projector(ProjectorConfig(**section["projector"]))
        weights = load_file(checkpoints.locate(name, PROJECTOR))
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged ({error!r}). Copy or train it again.") from error
    checkpoints.assign_weights(projector, weights, {k: k for k in projector.state_dict()}, name)
    return projector.eval(), origin


def load_encoder(origin: Origin, device: str | torch.device, precision: str) -> Encoder:
    """The very encoder that was trained with: another would give confident nonsense."""
    mend = f'Point "encoder" in its {checkpoints.CONFIG} at a copy of that one.'
    try:
        encoder = Encoder.from_pretrained(origin.encoder, device, precision)
    except InputError as error:
        raise InputError(f"This TS-Align needs its frozen encoder: {error} {mend}") from error
    if fingerprint(encoder.model.parameters()) != origin.encoder_checksum:
        raise InputError(f"{origin.encoder} is not the encoder this TS-Align trained with. {mend}")
    return encoder
