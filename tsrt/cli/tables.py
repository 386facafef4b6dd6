"""What commands share: the options for reading a file, and writing a result."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Collection
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tsrt.cli.options import given, help_panel
from tsrt.cli.terminal import note, printable
from tsrt.data.options import Decimal, Duplicates, ReadOptions, SeriesIn
from tsrt.errors import InputError
from tsrt.files import atomic_file

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".json", ".jsonl")
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
TERMINAL_ROWS = 60

File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV, Parquet, JSON, JSON Lines, Excel or .npy; - for standard input.",
    ),
]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help=f"Write the result: {' '.join(TABLE_SUFFIXES)}")
]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help=f"Save a plot: {' '.join(PLOT_SUFFIXES)}")
]


_column = help_panel("Columns (else inferred)", metavar="COL")
_spelling = help_panel("Reading (else inferred)")


# ReadOptions' fields, as options.
_READING: dict[str, Any] = {
    "time": Annotated[
        list[str] | None, _column("The time; repeat for its parts; 'none' numbers rows.", "--time")
    ],
    "ids": Annotated[
        list[str] | None, _column("What tells series apart; repeatable; or 'none'.", "--id")
    ],
    "targets": Annotated[
        list[str] | None, _column("Repeatable. By default, every numeric column.", "--target")
    ],
    "covariates": Annotated[
        list[str] | None, _column("A column that helps to forecast; repeatable.", "--covariate")
    ],
    "freq": Annotated[str | None, _spelling("The step: 15min, h, D, B, W, M, Q, Y...")],
    "duplicates": Annotated[
        Duplicates | None,
        _spelling("For rows of one time: last, mean, sum or renumber.", metavar="RULE"),
    ],
    "zero_gaps": Annotated[
        bool | None, _spelling("A step with no row is 0, not missing.", "--zero-gaps")
    ],
    "day_first": Annotated[
        bool | None, _spelling("How to read 01/02/2024.", "--day-first/--month-first")
    ],
    "time_format": Annotated[str | None, _spelling("A strptime format, such as %d.%m.%y.")],
    "decimal": Annotated[Decimal | None, _spelling("The decimal mark.")],
    "missing": Annotated[
        list[str] | None, _spelling("A value that means missing; repeatable.", metavar="VALUE")
    ],
    "series_in": Annotated[SeriesIn | None, _spelling("rows: time runs across the table.")],
    "separator": Annotated[str | None, _spelling("One character, or tab or space.")],
    "encoding": Annotated[str | None, _spelling("Such as cp1252 or shift_jis.")],
    "header_row": Annotated[
        int | None, _spelling("The row of column names; 0 if none.", min=0, metavar="N")
    ],
    "sheet": Annotated[str | None, _spelling("A workbook's sheet, by name.")],
}


def reads_table(*, without: Collection[str] = ()) -> Callable[[Callable[..., None]], Any]:
    """Give a command the reading options. It gets them in its parameter `options: ReadOptions`."""
    offered = {name: kind for name, kind in _READING.items() if name not in without}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            said = given(**{name: arguments.pop(name) for name in offered})
            said |= {name: () for name in ("time", "ids") if said.get(name) == ["none"]}
            command(options=ReadOptions(**said), **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != "options"
        ] + [inspect.Parameter(n, keyword, default=None, annotation=k) for n, k in offered.items()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def check_outputs(
    *inputs: Path | None,
    out: Path | None = None,
    plot: Path | None = None,
    out_suffixes: Collection[str] = TABLE_SUFFIXES,
    **tables: Path | None,
) -> None:
    """Before the long work, refuse outputs that cannot be written or would replace an input.

    `tables` are further outputs, by the names of their options.
    """
    paths = {f"--{name}": path for name, path in given(out=out, **tables, plot=plot).items()}
    for one, other in combinations(paths, 2):
        if _same_file(paths[one], paths[other]):
            raise InputError(f"{one} and {other} are both {paths[one]}. Give each its own name.")
    for flag, path in paths.items():
        suffixes = {"--out": out_suffixes, "--plot": PLOT_SUFFIXES}.get(flag, TABLE_SUFFIXES)
        if any(source is not None and _same_file(source, path) for source in inputs):
            raise InputError(f"{flag} {path} would overwrite the input. Give another name.")
        target = Path(os.path.realpath(path.expanduser()))
        if target.is_dir():
            raise InputError(f"{flag} {path} is a folder. Give a file name.")
        if flag != "--plot" and path.exists() and not path.is_file():  # a pipe or a device
            continue
        if path.suffix.lower() not in suffixes:
            raise InputError(f"{flag} {path} must end in one of {', '.join(suffixes)}.")
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"{flag} {path}: cannot write in {folder}. Choose another folder.")


def write_table(frame: "pd.DataFrame", out: Path | None = None, *, whole: bool = False) -> None:
    """Write a result to `out`, or else to standard output: a table on a terminal, or CSV.

    A terminal gets only the ends of a long table, unless it is wanted `whole`.
    """
    from tsrt.data.wording import counted
    from tsrt.data.writing import write_csv, write_frame

    if out is not None:
        with atomic_file(out) as draft:
            write_frame(frame, draft)
        note(f"Wrote {counted(len(frame), 'row')} to {out}.")
    elif sys.stdout.isatty():
        _show(frame, whole)
    else:
        sys.stdout.flush()
        write_csv(frame, sys.stdout.buffer)


def write_array(array: Any, out: Path, contents: str = "") -> None:
    """Write a NumPy array as .npy."""
    import numpy as np

    with atomic_file(out) as draft, draft.open("wb") as stream:
        np.save(stream, array)
    shape = " x ".join(f"{size:,}" for size in array.shape)
    note(f"Wrote an array of {shape} to {out}{f': {contents}' if contents else '.'}")


def _same_file(one: Path, other: Path) -> bool:
    one, other = one.expanduser(), other.expanduser()
    if str(one) == "-":
        one = Path("/dev/stdin")
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def _show(frame: "pd.DataFrame", whole: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    half = TERMINAL_ROWS // 2
    cut = len(frame) > TERMINAL_ROWS and not whole
    shown = frame.iloc[[*range(half), *range(-half, 0)]] if cut else frame
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    columns = []
    for name, column in shown.items():
        numeric = column.dtype.kind in "fiu"
        header = Text(printable(str(name)))
        table.add_column(header, justify="right" if numeric else "left", overflow="fold")
        cells = map(_rounded, column) if column.dtype.kind == "f" else column.astype(str)
        columns.append([Text(printable(str(cell))) for cell in cells])
    for index, row in enumerate(zip(*columns, strict=True)):
        if cut and index == half:
            table.add_row(*["..."] * len(row))
        table.add_row(*row)
    Console().print(table)
    if cut:
        note(f"{TERMINAL_ROWS} of {len(frame):,} rows shown. For all, add --out FILE or a pipe.")


def _rounded(number: float) -> str:
    """Three decimals, or what it takes to show a very large or small number."""
    if number != number:
        return "-"
    return f"{number:,.3f}" if number == 0 or 0.1 <= abs(number) < 1e12 else f"{number:.4g}"
