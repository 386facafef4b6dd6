"""What `tsrt train coco` and `tsrt eval coco` share: series with their notes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tsrt.data.options import ReadOptions
from tsrt.errors import InputError

if TYPE_CHECKING:
    from tsrt.context.windows import DataSet
    from tsrt.data.notes import ModelWritten

Data = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="A table of series, or a .toml list of data sets."),
]
NoteFiles = Annotated[
    list[Path] | None, typer.Option("--notes", metavar="FILE", help="Dated notes; repeatable.")
]
Horizon = Annotated[int | None, typer.Option(metavar="N", help="Steps to forecast.")]
Holdout = Annotated[
    float, typer.Option(help="The last share of each series: not trained on, and scored.")
]


def read_data_sets(
    file: Path,
    notes: list[Path] | None,
    horizon: int | None,
    options: ReadOptions,
    model_written: "ModelWritten",
) -> list["DataSet"]:
    from tsrt.context.windows import DataSet, read_list
    from tsrt.data.reader import read_panel

    if file.suffix.lower() == ".toml":
        if notes or horizon is not None or options != ReadOptions():
            raise InputError(f"Give each data set's notes, horizon and columns in {file} itself.")
        return read_list(file, model_written)
    if not notes or horizon is None:
        raise InputError("A table needs --notes FILE and --horizon N. tsrt annotate writes notes.")
    panel, order = read_panel(file, options), options.day_first
    return [DataSet.read(panel, notes, horizon, model_written=model_written, day_first=order)]
