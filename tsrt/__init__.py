"""A fast runtime for time-series foundation models."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from tsrt.errors import InputError, InputWarning

if TYPE_CHECKING:
    from tsrt import llm, ops, training
    from tsrt.embed.encoder import Encoder
    from tsrt.forecast.backtesting import backtest
    from tsrt.forecast.forecaster import Forecaster
    from tsrt.forecast.tuning import fine_tune
    from tsrt.ops.imaging import to_image

# In the checkout this folder hides the installed one, which holds the compiled modules.
__path__ = extend_path(__path__, __name__)
__version__ = "0.1.0"
__all__ = [
    "Encoder",
    "Forecaster",
    "InputError",
    "InputWarning",
    "backtest",
    "fine_tune",
    "llm",
    "ops",
    "to_image",
    "training",
]

# Imported on first use: torch alone takes a second, and help or a refusal should not wait for it.
_HOMES = {
    "Encoder": "tsrt.embed.encoder",
    "Forecaster": "tsrt.forecast.forecaster",
    "backtest": "tsrt.forecast.backtesting",
    "fine_tune": "tsrt.forecast.tuning",
    "to_image": "tsrt.ops.imaging",
}


def __getattr__(name: str) -> Any:
    if name in ("llm", "ops", "training"):
        return import_module(f"tsrt.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'tsrt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
