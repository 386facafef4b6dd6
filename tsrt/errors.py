"""How tsrt refuses input, and how it says that it repaired some."""

import operator
import sys
import warnings
from importlib.util import find_spec
from traceback import walk_stack
from typing import Any


class InputError(ValueError):
    """Input that tsrt refuses. The message names the cause and the mend."""


class InputWarning(UserWarning):
    """Input that tsrt repaired or cut before using it."""


def warn(message: str) -> None:
    """Raise an InputWarning from the line that called tsrt, however deep the repair was."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe())]
    outermost = max(i for i, name in enumerate(modules) if name.partition(".")[0] == "tsrt")
    warnings.warn(message, InputWarning, stacklevel=outermost + 2)


def whole_number(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return the argument `name` as an int, or refuse it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    number = operator.index(value)
    if number < least:
        raise InputError(f"{name} must be at least {least:,}, not {number:,}.")
    if most is not None and number > most:
        raise InputError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the install command, unless an extra's modules are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f'This needs {" and ".join(missing)}. In tsrt\'s folder, run: pip install ".[{extra}]"'
        )
