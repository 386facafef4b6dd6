"""The settings of a CoCo training run."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from tsrt.context.prompts import PromptStyle
from tsrt.names import DEFAULT_FORECASTER
from tsrt.training.config import GRPOConfig, Settings, TrainingConfig, within

SHIPPED = {path.stem: path for path in Path(__file__).with_name("configs").glob("*.toml")}
DEFAULT_LLM = "Qwen/Qwen3-4B-Instruct-2507"
SAMPLES, MAX_SAMPLES, TEXT_TOKENS, MAX_TEXT_TOKENS = 5, 256, 1024, 1_000_000
STAGES = ("warm_start", "grpo", "tuning")


@dataclass(frozen=True, kw_only=True)
class WarmStartConfig(TrainingConfig):
    textless: float = within(0.1, 0, 1)  # the share of examples that show no text


@dataclass(frozen=True, kw_only=True)
class TuningConfig(TrainingConfig):
    windows: int | None = within(None, 1)  # the most that the LLM is sampled on; None: all


@dataclass(frozen=True, kw_only=True)
class CocoConfig(Settings):
    """A stage that has no table is skipped."""

    llm: str = DEFAULT_LLM
    forecaster: str = DEFAULT_FORECASTER
    samples: int = within(SAMPLES, 2, MAX_SAMPLES)
    text_tokens: int = within(TEXT_TOKENS, 1, MAX_TEXT_TOKENS)
    context_length: int = within(512, 16)
    validation_windows: int = within(256)
    prompt: PromptStyle = PromptStyle()  # noqa: RUF009 (frozen)
    warm_start: WarmStartConfig | None = None
    grpo: GRPOConfig | None = None
    tuning: TuningConfig | None = None

    @classmethod
    def load(cls, name: str | PathLike[str]) -> Self:
        """Read "paper", "cpu" or a TOML file."""
        return cls.from_toml(SHIPPED.get(str(name), name))

    def stages(self) -> dict[str, Any]:
        return {name: stage for name in STAGES if (stage := getattr(self, name)) is not None}

    def in_every_stage(self, **settings: Any) -> Self:
        stages: dict[str, Any] = {n: replace(s, **settings) for n, s in self.stages().items()}
        return replace(self, **stages)
