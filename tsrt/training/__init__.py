"""One training loop for every model, with supervised and GRPO objectives for causal LLMs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tsrt.errors import require_extra

if TYPE_CHECKING:
    from tsrt.training.config import GRPOConfig, Lora, Settings, TrainingConfig, within
    from tsrt.training.grpo import GRPO
    from tsrt.training.loop import Result, Trainer, train
    from tsrt.training.metrics import Mean
    from tsrt.training.objective import Draw, Objective, Work
    from tsrt.training.supervised import Supervised

__all__ = [
    "GRPO",
    "Draw",
    "GRPOConfig",
    "Lora",
    "Mean",
    "Objective",
    "Result",
    "Settings",
    "Supervised",
    "Trainer",
    "TrainingConfig",
    "Work",
    "train",
    "within",
]

# Imported on first use, so that a bad configuration is refused without waiting for torch.
_MODULES = {
    "config": ["GRPOConfig", "Lora", "Settings", "TrainingConfig", "within"],
    "grpo": ["GRPO"],
    "loop": ["Result", "Trainer", "train"],
    "metrics": ["Mean"],
    "objective": ["Draw", "Objective", "Work"],
    "supervised": ["Supervised"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            require_extra("train", "accelerate")
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
