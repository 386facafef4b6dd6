"""The saved folder: config.json, forecaster/ and, unless it is on the hub or a server, llm/."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tsrt.context.config import DEFAULT_LLM, MAX_SAMPLES, MAX_TEXT_TOKENS, SAMPLES, TEXT_TOKENS
from tsrt.context.prompts import PromptStyle
from tsrt.errors import InputError, first_line
from tsrt.files import atomic_file, atomic_folder
from tsrt.forecast.forecaster import Forecaster
from tsrt.llm import load_pretrained
from tsrt.models.checkpoints import (
    CONFIG,
    FORMAT_KEY,
    FORMAT_VERSION,
    MODEL_FILES,
    locate,
    read_config,
)
from tsrt.names import CONTEXT, DEFAULT_FORECASTER
from tsrt.training.config import Settings, within

if TYPE_CHECKING:  # it would import pandas
    from tsrt.forecast.provenance import Record

KIND = CONTEXT
FORECASTER, LLM, RUN = "forecaster", "llm", "training"
WARM_LLM, SEEN = f"{RUN}/warm_start/llm", f"{RUN}/seen.json"
HUB_FILES = ("*.safetensors", "*.json", "*.jinja", "merges.txt", "tokenizer.model")  # no pickle


@dataclass(frozen=True, kw_only=True)
class Saved(Settings):
    trust: Literal["auto", "full"] = "auto"
    samples: int = within(SAMPLES, 2, MAX_SAMPLES)
    text_tokens: int = within(TEXT_TOKENS, 1, MAX_TEXT_TOKENS)
    seed: int = within(0)
    prompt: PromptStyle = PromptStyle()  # noqa: RUF009 (frozen)
    hub_llm: str | None = None  # with no llm/ in the folder
    base_llm: str | None = None  # what training started from, where it changed that model
    base_forecaster: str | None = None
    context_length: int | None = within(None, 1)  # of the training windows


class OwnLLM(NamedTuple):
    name: str | PathLike[str]
    prompt: PromptStyle | None = None
    base: str | None = None  # what its training started from
    seen: Sequence["Record"] = ()  # and the data in that training


def is_context_folder(name: str | PathLike[str], revision: str | None = None) -> bool:
    """Whether `name`, here or on the hub, is a saved ContextForecaster."""
    if "://" in str(name) or name in (DEFAULT_FORECASTER, DEFAULT_LLM):
        return False
    try:
        locate(name, CONFIG, revision)
    except InputError:  # the model's own loader says what is wrong
        return False
    return read_config(name, revision).get("tsrt_kind") == KIND


def fetched(name: str | PathLike[str], parts: Sequence[str], revision: str | None = None) -> Path:
    """The folder, or the hub's snapshot with the subfolders `parts` in it."""
    if (path := Path(name).expanduser()).is_dir():
        return path
    from huggingface_hub import snapshot_download

    commit = locate(name, CONFIG, revision).parent.name
    files = [CONFIG, SEEN, *(f"{part}/{file}" for part in parts for file in HUB_FILES)]
    try:
        return Path(snapshot_download(str(name), revision=commit, allow_patterns=files))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the OS's
        raise InputError(f"Cannot fetch {name} from the hub: {first_line(error)}") from error


def read_saved(folder: str | PathLike[str], revision: str | None = None) -> Saved:
    stored, names = read_config(folder, revision), [field.name for field in fields(Saved)]
    try:
        saved = Saved.from_dict({name: stored[name] for name in names if name in stored})
    except InputError as error:
        raise InputError(f"{folder}/{CONFIG}: {error}") from error
    # Otherwise a stranger's folder could choose where your series and key are sent.
    if any("://" in (name or "") for name in (saved.hub_llm, saved.base_llm)):
        raise InputError(f"{folder}/{CONFIG} names a server. Remove that, and give it as the llm.")
    return saved


def stored_settings(folder: str | PathLike[str], saved: Saved, has_llm: bool) -> dict[str, Any]:
    """ContextForecaster's, less those of an LLM that is replaced."""
    settings: dict[str, Any] = {"trust": saved.trust, "samples": saved.samples, "seed": saved.seed}
    if not has_llm:
        settings |= {"llm": folder, "text_tokens": saved.text_tokens}
    return settings


def own_llm(name: str | PathLike[str]) -> OwnLLM:
    """An LLM's weights and, if `name` is a saved folder or an llm/ in one, how it was trained."""
    path = Path(name).expanduser()
    if path.match(WARM_LLM) and path.is_dir() and is_context_folder(path.parents[2]):
        return own_llm(path.parents[2])._replace(name=path)
    if path.name == LLM and path.is_dir() and is_context_folder(path.parent):
        name = path.parent
    if not is_context_folder(name):
        return OwnLLM(name)
    path = fetched(name, [LLM])
    saved = read_saved(path)
    if not (saved.hub_llm or (path / LLM).is_dir()):
        raise InputError(f"{path} was saved without its language model. Give one as the llm.")
    try:
        seen = json.loads((path / SEEN).read_bytes()) if (path / SEEN).exists() else []
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path / SEEN}: {error}.") from error
    return OwnLLM(saved.hub_llm or path / LLM, saved.prompt, saved.base_llm, seen)


def write_folder(
    folder: str | PathLike[str], saved: Saved, forecaster: Forecaster, llm: OwnLLM | None
) -> None:
    """`llm` is None if it was given as an object. A server's address is not kept."""
    path = Path(folder).expanduser()
    if (path / CONFIG).exists() and not is_context_folder(path):
        raise InputError(f"{folder} holds another kind of model. Give another folder.")
    source = None if llm is None or "://" in str(llm.name) else llm.name
    is_in_place = source is not None and Path(source).resolve() == (path / LLM).resolve()
    has_stages = any((path / RUN).glob("*/"))  # evaluation would take them for this model's
    if (source is None and (path / LLM).exists()) or (has_stages and not is_in_place):
        raise InputError(f"{folder} holds another language model. Give another folder.")
    forecaster.save_pretrained(path / FORECASTER)  # first, since it may be refused
    if source is not None and Path(source).expanduser().is_dir():
        write_llm(path / LLM, *load_pretrained(source))
    elif source is not None:
        saved = replace(saved, hub_llm=str(source))
    write_seen(path, llm.seen if llm else [])
    write_config(path, replace(saved, base_llm=llm.base if llm else None))


def write_seen(folder: Path, records: Sequence["Record"]) -> None:
    if not records:
        (folder / SEEN).unlink(missing_ok=True)
        return
    with atomic_file(folder / SEEN) as draft:
        draft.write_text(json.dumps(records))


def write_llm(folder: Path, model: Any, tokenizer: Any, **options: Any) -> None:
    with atomic_folder(folder, MODEL_FILES) as draft:
        model.save_pretrained(draft, **options)
        tokenizer.save_pretrained(draft)


def write_config(folder: Path, saved: Saved) -> None:
    """Written last, since it is what makes the folder load."""
    stored = {**asdict(saved), "tsrt_kind": KIND, FORMAT_KEY: FORMAT_VERSION}
    with atomic_file(folder / CONFIG) as draft:
        draft.write_text(json.dumps(stored, indent=2, sort_keys=True) + "\n", encoding="utf-8")
