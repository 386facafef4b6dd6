"""Options of every command that loads a model."""

from typing import Annotated

import typer

_PANEL = "Model"

Model = Annotated[str, typer.Option(help="A hub name or a folder.", rich_help_panel=_PANEL)]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.", rich_help_panel=_PANEL)]
Precision = Annotated[str, typer.Option(help="auto, float32 or bfloat16.", rich_help_panel=_PANEL)]
