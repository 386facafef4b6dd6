"""The loop's settings, and reading any trainer's settings from TOML."""

import dataclasses
import difflib
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from tsrt.errors import InputError

MAX_BATCH_SIZE = 1_000_000
MAX_LORA_RANK = 4096


def within(default: Any, least: float = 0, most: float = math.inf, *, strict: bool = False) -> Any:
    """A numeric field of `Settings`. `strict` leaves `least` itself out."""
    return dataclasses.field(default=default, metadata={"range": (least, most, strict)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A base for frozen dataclasses whose fields are checked against their annotations.

    A field that is itself `Settings` is a table in TOML.
    """

    def __post_init__(self) -> None:
        kinds = get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = _convert(field.name, getattr(self, field.name), kinds[field.name])
            if value is not None and "range" in field.metadata:
                _check_range(field.name, value, *field.metadata["range"])
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_toml(cls, path: str | PathLike[str], **defaults: Any) -> Self:
        """Read a file. `defaults` stand in for the top-level keys that it leaves out."""
        try:
            table = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
            return cls.from_dict(defaults | table)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path}: {str(error).rstrip('.')}.") from error

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for key in table:
            if key not in fields:
                close = difflib.get_close_matches(str(key), fields, n=1)
                mend = f"Write {close[0]}, perhaps" if close else f"Use {', '.join(fields)}"
                raise InputError(f"There is no setting {key!r}. {mend}.")
        for name, field in fields.items():
            if name not in table and field.default is field.default_factory:  # both are MISSING
                raise InputError(f"The setting {name} is required.")
        return cls(**table)


def _convert(name: str, value: Any, kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):  # only `X | None`
        (kind,) = set(parts) - {NoneType}
        return None if value is None else _convert(name, value, kind)
    if origin is Literal:
        wanted = f"one of {', '.join(map(str, parts))}"
        if value in parts:
            return value
    elif origin is tuple:  # only `tuple[X, ...]`
        wanted = "a list"
        if isinstance(value, list | tuple):
            return tuple(_convert(f"Each of {name}", item, parts[0]) for item in value)
    elif issubclass(kind, Settings):
        wanted = "a table"
        if isinstance(value, kind):
            return value
        if isinstance(value, Mapping):
            try:
                return kind.from_dict(value)
            except InputError as error:
                raise InputError(f"[{name}] {error}") from error
    else:
        accepted, wanted = _SCALARS[kind]
        if isinstance(value, accepted) and isinstance(value, bool) == (kind is bool):
            return kind(value)
    raise InputError(f"{name} must be {wanted}, not {value!r}.")


_SCALARS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}


def _check_range(name: str, value: float, least: float, most: float, strict: bool) -> None:
    if not least <= value <= most or abs(value) == math.inf or (strict and value == least):
        lower = f"{'above' if strict else 'at least'} {least:,}"
        upper = "finite" if most == math.inf else f"at most {most:,}"
        raise InputError(f"{name} must be {lower} and {upper}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Lora(Settings):
    """Low-rank adapters. Everything else is frozen, but for `train_fully`."""

    rank: int = within(8, 1, MAX_LORA_RANK)
    alpha: float = within(16.0, strict=True)
    dropout: float = within(0.0, 0, 0.99)
    targets: tuple[str, ...] = ()  # names in linear layers' paths; none: all in the blocks
    train_fully: tuple[str, ...] = ()  # names in the paths of parameters to tune as they are


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(Settings):
    steps: int = within(1000, 1)
    batch_size: int = within(8, 1, MAX_BATCH_SIZE)  # examples a step, over all processes
    micro_batch_size: int | None = within(None, 1)  # examples a forward pass; None: all
    learning_rate: float = within(1e-5, strict=True)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup: float = within(0.0, 0, 1)  # a share of the steps
    weight_decay: float = within(0.0)
    beta1: float = within(0.9, 0, 0.99999)
    beta2: float = within(0.999, 0, 0.99999)
    max_grad_norm: float = within(1.0)  # 0: no clipping
    seed: int = within(0, 0, 2**63 - 1)
    lora: Lora | None = None  # None: tune every parameter that requires a gradient

    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    parallelism: Literal["ddp", "fsdp"] = "ddp"
    gradient_checkpointing: bool = False

    validate_every: int = within(100, 1)
    patience: int | None = within(None, 1)  # validations with no new best before stopping
    keep: Literal["best", "last"] = "best"
    save_every: int = within(100)  # 0: no checkpoints
    tensorboard: bool = True

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        ramp = math.ceil(self.warmup * self.steps)
        if step < ramp:
            return self.learning_rate * (step + 1) / ramp
        done = (step - ramp) / (self.steps - ramp)
        decay = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}
        return self.learning_rate * decay[self.schedule]


@dataclass(frozen=True, kw_only=True)
class GRPOConfig(TrainingConfig):
    """`batch_size` and `micro_batch_size` count prompts, each with all its rollouts."""

    learning_rate: float = within(1e-6, strict=True)
    rollouts: int = within(8, 2, 4096)
    max_tokens: int = within(256, 1, 131_072)  # of an answer with no constraint
    temperature: float = within(1.0, strict=True)
    updates_per_step: int = within(1, 1)  # on the same rollouts; clipping acts from the second
    clip: float = within(0.2, 0, 1, strict=True)
    clip_high: float | None = within(None, strict=True)  # None: the same as clip
    kl: float = within(0.0)  # the weight of the divergence from the untuned model
    standardize: bool = True  # divide advantages by their group's deviation
