"""The settings of a whole run, and the two that come with tsrt. It imports no torch."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal

from tsrt.align import MAX_CHANNELS
from tsrt.align.metrics import select_metrics
from tsrt.errors import InputError
from tsrt.training.config import GRPOConfig, Lora, Settings, TrainingConfig, within

SHIPPED = ("paper", "cpu")
MAX_LENGTH = 16_384


@dataclass(frozen=True, kw_only=True)
class Data(Settings):
    metrics: tuple[str, ...] = ("all",)
    shortest: int = within(32, 16, MAX_LENGTH)
    longest: int = within(512, 16, MAX_LENGTH)
    max_channels: int = within(8, 1, MAX_CHANNELS)
    from_files: float = within(0.5, 0, 1)  # the share of series, if any files are given

    def __post_init__(self) -> None:
        super().__post_init__()
        if not select_metrics(self.metrics) or self.shortest > self.longest:
            raise InputError("Name at least one metric, and keep shortest at or below longest.")


@dataclass(frozen=True, kw_only=True)
class Sizes(Settings):
    width: int = within(768, 1, 4096)
    heads: int = within(8, 1, 64)
    features: int = within(128, 1, 4096)
    min_channels: int = within(2, 1)  # the paper's channel_pool_attn_min

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"heads ({self.heads}) must divide width ({self.width}).")


@dataclass(frozen=True, kw_only=True)
class ReadingConfig(TrainingConfig):
    learning_rate: float = within(1e-3, strict=True)
    series: int = within(20_000, 1, 10_000_000)  # encoded once, and kept in memory


@dataclass(frozen=True, kw_only=True)
class LanguageConfig(TrainingConfig):
    """`batch_size` counts series. Each has `questions`, and a caption with that chance."""

    questions: int = within(8, 1, 256)
    captions: float = within(0.5, 0, 1)
    validation_series: int = within(0, 0, 10_000)
    max_tokens: int = within(160, 1, 131_072)  # of a caption


@dataclass(frozen=True, kw_only=True)
class WarmStartConfig(LanguageConfig):
    softness: float = within(0.3)  # of digits' labels, in tolerances
    hint: float = within(1.0)  # the weight of the inner layers' losses
    drills: int = within(0, 0, 64)  # other series' cues and answers after each shape question
    caption_weight: float = within(0.25, strict=True)  # of a caption's token, against an answer's


@dataclass(frozen=True, kw_only=True)
class ReinforcementConfig(LanguageConfig, GRPOConfig):
    learning_rate: float = within(1e-6, strict=True)


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    """A stage with no table is left out."""

    encoder: str = "AutonLab/MOMENT-1-base"
    llm: str = "Qwen/Qwen3-4B-Instruct-2507"
    llm_layers: tuple[int, ...] = ()  # the LLM's blocks to keep, counted from 0; none: all
    schedule: Literal["joint", "curriculum"] = "joint"
    seed: int = within(0, 0, 2**63 - 1)
    frozen: tuple[str, ...] = ()  # names in the paths of parameters that the LLM's stages keep
    lora: Lora | None = None  # for the LLM; the projector is still tuned fully
    data: Data = field(default_factory=Data)
    projector: Sizes = field(default_factory=Sizes)
    reading: ReadingConfig | None = None
    warm_start: WarmStartConfig | None = None
    grpo: ReinforcementConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.warm_start or self.grpo):
            raise InputError("There is nothing to train the LLM. Add [warm_start] or [grpo].")


def read_recipe(name: str | PathLike[str]) -> Recipe:
    """A TOML file, or "paper" or "cpu"."""
    return Recipe.from_toml(recipe_path(name))


def recipe_path(name: str | PathLike[str]) -> Path:
    if name in SHIPPED:
        return Path(__file__).with_name(f"{name}.toml")
    if not (path := Path(name).expanduser()).exists():
        raise InputError(f"There is no file {name}. Give {', '.join(SHIPPED)} or a TOML file.")
    return path
