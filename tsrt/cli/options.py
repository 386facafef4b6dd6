"""Options that commands share: those of a model, and of a forecast."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from tsrt.errors import InputError


def help_panel(title: str, **shared: Any) -> Callable[..., Any]:
    """`typer.Option`, with its help first, for the options that --help lists under `title`."""

    def option(text: str, *flags: str, **settings: Any) -> Any:
        settings |= shared
        return typer.Option(*flags, help=text, rich_help_panel=title, **settings)

    return option


model_option, training_option = help_panel("Model"), help_panel("Training")

Model = Annotated[str, model_option("A hub name or a folder.")]
Device = Annotated[str, model_option("auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, model_option("auto, float32, bfloat16, int16 or int8.")]
Period = Annotated[
    int | None, model_option("Steps in a cycle, for a vision model.", metavar="N", min=1)
]
Horizon = Annotated[int, typer.Option(min=1, metavar="N", help="Steps in each forecast.")]
Known = Annotated[
    list[str] | None,
    typer.Option(metavar="COL", help="A covariate that is known ahead of time; repeatable."),
]
ContextLength = Annotated[
    int | None, typer.Option(metavar="N", help="Use only the latest N steps.", min=1)
]
AllowNegative = Annotated[
    bool, typer.Option("--allow-negative", help="Let a series that touches zero go below it.")
]


def quantiles_option(default: str) -> Any:
    text = f"Levels, with commas between. Default: {default}."
    return typer.Option("--quantiles", "--quantile", metavar="LEVELS", help=text)


def read_levels(texts: list[str]) -> list[float]:
    """The distinct levels in every use of --quantiles."""
    text = ",".join(texts)
    try:
        levels = [float(level) for level in text.replace(",", " ").split()]
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise InputError(f"--quantiles takes levels between 0 and 1, as 0.1,0.5,0.9, not {text!r}.")
    return list(dict.fromkeys(levels))


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}
