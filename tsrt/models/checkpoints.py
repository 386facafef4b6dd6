"""Checkpoint folders, local or on the hub: config.json and model.safetensors, never pickle."""

import json
import zlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tsrt.errors import InputError, first_line
from tsrt.files import as_folder, atomic_folder

CONFIG, WEIGHTS = "config.json", "model.safetensors"
FORMAT_KEY, FORMAT_VERSION = "tsrt_format_version", 1
ADAPTER_CONFIG = "adapter_config.json"
# What loaders would read beside a new model's files, or in their place, if it were left.
MODEL_FILES = (
    WEIGHTS,
    f"{WEIGHTS}.index.json",
    "model-*-of-*.safetensors",
    "chat_template.jinja",
    "additional_chat_templates",
)


def locate(name: str | PathLike[str], file: str, revision: str | None = None) -> Path:
    """A checkpoint's file. The hub is asked only for what is not in its cache already."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / file).is_file():
            raise InputError(f"{name} has no {file}. A checkpoint holds {CONFIG} and {WEIGHTS}.")
        return folder / file
    if folder.exists():
        raise InputError(f"{name} is a file. Give the folder that holds {CONFIG} and {WEIGHTS}.")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = try_to_load_from_cache(str(name), file, revision=revision)
        return Path(
            cached
            if isinstance(cached, str)
            else hf_hub_download(str(name), file, revision=revision)
        )
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        beside = [path.name for path in folder.parent.glob("*/")]
        if alike := get_close_matches(folder.name, beside, 1, 0.75):
            meant = folder.with_name(alike[0])
            raise InputError(f"{name} is not a folder. Did you mean {meant}?") from error
        if isinstance(error, HFValidationError):  # no model on the hub could have this name
            raise InputError(f"{name} is not a folder. Check the path.") from error
        raise InputError(
            f"{name} is not a folder, and its {file} could not be fetched from the Hugging Face "
            f"hub. Check the name and the connection. ({first_line(error)})"
        ) from error


def read_config(
    name: str | PathLike[str], revision: str | None = None, file: str = CONFIG
) -> dict[str, Any]:
    path = locate(name, file, revision)
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} does not hold a JSON object.")
    if config.get(FORMAT_KEY, FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {config[FORMAT_KEY]!r}, and this tsrt reads "
            f"{FORMAT_VERSION}. Upgrade tsrt."
        )
    return config


def read_weights(
    name: str | PathLike[str], revision: str | None = None, file: str = WEIGHTS
) -> dict[str, Tensor]:
    path = locate(name, file, revision)
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged: {error}. Fetch or save it again.") from error


def load_with_transformers(kind: Any, name: str | PathLike[str], what: str, **options: Any) -> Any:
    """`kind.from_pretrained`, with no pickle, no remote code and no tensor left random."""
    folder = Path(name).expanduser()
    try:
        model, report = kind.from_pretrained(
            str(folder if folder.is_dir() else name),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    except Exception as error:  # transformers raises its own, safetensors', the hub's and the OS's
        reason = first_line(error)
        raise InputError(f"Cannot load {name} as {what} in safetensors: {reason}") from error
    if missing := report["missing_keys"]:
        raise InputError(f"{name} lacks the tensor {min(missing)}, which its {CONFIG} calls for.")
    return model


def assign_weights(
    model: nn.Module, weights: Mapping[str, Tensor], stored_names: Mapping[str, str], source: object
) -> None:
    """Give a model built on the meta device its weights, as float32, by their stored names."""
    state = {}
    for key, expected in model.state_dict().items():
        name = stored_names[key]
        if name not in weights:
            raise InputError(f"{source} lacks the tensor {name}, which its {CONFIG} calls for.")
        if weights[name].shape != expected.shape:
            raise InputError(
                f"{source}: {name} is {list(weights[name].shape)}, and its {CONFIG} calls for "
                f"{list(expected.shape)}."
            )
        state[key] = weights[name].float()
    model.load_state_dict(state, assign=True)


def kind_of(config: Mapping[str, Any]) -> str | None:
    """tsrt's own mark, or else that of the model's library."""
    keys = "tsrt_kind", "architectures", "model_name", "model_type"
    return next((str(config[key]) for key in keys if config.get(key)), None)


def check_destination(folder: str | PathLike[str], kind: str | None) -> None:
    """A save replaces a model of its own `kind` and no other; with None, no model at all."""
    path = as_folder(folder)
    if kind and (path / CONFIG).exists() and not (path / ADAPTER_CONFIG).exists():
        taken = kind_of(read_config(path)) != kind
    else:
        taken = any(any(path.glob(name)) for name in (CONFIG, ADAPTER_CONFIG, *MODEL_FILES))
    if taken:
        raise InputError(
            f"{folder} already holds another model, which would be lost. Give a new folder."
        )


def saving(folder: str | PathLike[str], kind: str | None) -> AbstractContextManager[Path]:
    """A draft that on success replaces the model of that kind in `folder`, if there is one."""
    check_destination(folder, kind)
    return atomic_folder(folder, MODEL_FILES)


def write_checkpoint(
    folder: str | PathLike[str], config: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> None:
    with saving(folder, kind_of(config)) as draft:
        text = json.dumps({**config, FORMAT_KEY: FORMAT_VERSION}, indent=2, sort_keys=True)
        (draft / CONFIG).write_text(text + "\n", encoding="utf-8")
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
        save_file(tensors, draft / WEIGHTS, metadata={"format": "pt"})


def checksum(arrays: Iterable[NDArray[Any]]) -> int:
    """Of every shape and value, to tell whether a resumed run has the same data."""
    digest = 0
    for array in arrays:
        digest = zlib.crc32(array.tobytes(), zlib.crc32(str(array.shape).encode(), digest))
    return digest
