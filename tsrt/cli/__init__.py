"""The `tsrt` command.

Each subcommand is a module here with a `command`, a function or a Typer, or a package of those.
"""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from tsrt import __version__
from tsrt.cli.terminal import note
from tsrt.errors import InputError, InputWarning

COMMANDS = (
    *("forecast", "backtest", "embed", "image", "classify", "describe", "ask", "caption"),
    *("annotate", "train", "eval", "export", "serve", "doctor"),
)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2 and one message."""
    if arguments is None:  # the process is ours
        arguments = sys.argv[1:]
        # Collecting among the objects that imports make took a fifth of a short command.
        gc.set_threshold(100_000)
        atexit.register(_skip_last_collection)
        # As an exception, a kill lets a half-written output be removed.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if not sys.stderr.isatty():  # transformers would draw its bars into a log
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logger, handler = logging.getLogger("tsrt"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", InputWarning)
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            _application(arguments)(arguments, prog_name="tsrt")
    except InputError as error:
        note(f"Error: {error}", style="red")
        sys.exit(2)
    finally:
        logger.removeHandler(handler)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # its bindings would list every object left as a leak
        gc.freeze()


def _application(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_options)
    _add_commands(app, __name__, COMMANDS, arguments)
    return app


def _add_commands(
    app: typer.Typer, package: str, names: Sequence[str], arguments: list[str]
) -> None:
    """Import only the command that `arguments` name, or all of them for help."""
    for name in [name for name in arguments[:1] if name in names] or names:
        module = import_module(f"{package}.{name}")
        if hasattr(module, "__path__"):
            group = typer.Typer(help=module.__doc__, no_args_is_help=True)
            members = [member.name for member in iter_modules(module.__path__)]
            _add_commands(group, module.__name__, members, arguments[1:])
            app.add_typer(group, name=name)
        elif isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name)
        else:
            app.command(name)(module.command)


def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """A fast runtime for time-series foundation models."""
    if version:
        print(f"tsrt {__version__}")
        raise typer.Exit


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
