"""The `tsrt` command. Each subcommand is a module here with a `command`: a function or a Typer."""

import atexit
import gc
import logging
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from tsrt import __version__
from tsrt.cli.terminal import note
from tsrt.errors import InputError, InputWarning

COMMANDS = ("forecast", "backtest", "train", "embed", "image", "doctor")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2 and one message."""
    if arguments is None:  # the process is ours
        arguments = sys.argv[1:]
        # Collecting among the objects that imports make took a fifth of a short command.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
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


def _application(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_options)
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        command = import_module(f"tsrt.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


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
