"""The settings of one training run."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from tsrt.names import ImagingMethod
from tsrt.training.config import MAX_BATCH_SIZE, Settings, within

Mode = Literal["frozen", "norm", "mlp", "all", "scratch", "wo-lvm", "lvm2attn"]
Perturbation = Literal["sf-all", "sf-half", "ex-half", "masking"]


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    """None is the task's own default."""

    tune: Mode | None = None
    method: ImagingMethod | None = None
    epochs: int | None = within(None, 1, 100_000)
    patience: int | None = within(None)  # epochs with no new best; 0 never stops
    batch_size: int = within(32, 1, MAX_BATCH_SIZE)
    learning_rate: float = within(1e-4, strict=True)
    seed: int = within(0, 0, 2**63 - 1)
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    def with_defaults(self, **defaults: Any) -> Self:
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})
