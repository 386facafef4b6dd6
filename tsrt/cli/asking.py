"""What `tsrt ask` and `tsrt caption` share: their options, the series, and showing answers."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tsrt.align import HOW_TO_TRAIN
from tsrt.cli.corpus import read_corpus
from tsrt.cli.options import given
from tsrt.cli.tables import check_outputs, write_table
from tsrt.cli.terminal import printable
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from tsrt.align.answers import Answer
    from tsrt.align.metrics import Channels

COLUMNS = ("question", "answer", "metric", "stated", "exact", "verdict")

Series = Annotated[
    list[str] | None,
    typer.Option(
        metavar="VALUES", help='In place of FILE: "10,12,11" or "load=10,12,11"; one a channel.'
    ),
]
Trained = Annotated[
    str | None,
    typer.Option(metavar="FOLDER", help="What `tsrt train align` saved.", rich_help_panel="Model"),
]
Last = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Use only each series' last N steps.")
]
MaxTokens = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="The longest free text. Default: 192.")
]


def answer(
    questions: Sequence[str],
    *,
    file: Path | None,
    series: list[str] | None,
    options: ReadOptions,
    cases: bool | None,
    last: int | None,
    model: str | None,
    device: str,
    precision: str,
    max_tokens: int | None,
    out: Path | None,
) -> None:
    if (file is None) == (series is None):
        raise InputError('Give either a FILE or --series "10,12,11".')
    if series and (options != ReadOptions() or cases is not None):
        raise InputError("The options for reading a file do not apply to --series. Drop them.")
    if model is None:
        raise InputError(f"Give --model FOLDER. {HOW_TO_TRAIN}")
    check_outputs(file, out=out)

    import pandas as pd

    import tsrt
    from tsrt.align.language import sources
    from tsrt.align.metrics import Channels

    if file is None:
        keys, found = pd.DataFrame(index=[0]), [_parse(series or ())]
    else:
        corpus = read_corpus(file, options, cases, keep="rows")
        keys, found = corpus.keys, sources(corpus)
    if last:
        found = [Channels(one.values[:, -last:], one.names) for one in found]
    aligned = tsrt.TSAlign.from_pretrained(model, device, precision)
    answers = aligned.ask_batch(found, [questions] * len(found), **given(max_tokens=max_tokens))
    if out is None and sys.stdout.isatty():
        _show(keys, questions, answers)
    else:
        write_table(_table(keys, questions, answers), out)


def _parse(channels: Sequence[str]) -> "Channels":
    from tsrt.align.metrics import as_channels

    names, rows = [], []
    for index, text in enumerate(channels):
        name, _, values = text.rpartition("=")
        values = values.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
        try:
            cells = values.split("," if "," in values else None)
            rows.append([float(cell.strip() or "nan") for cell in cells])
        except ValueError as error:
            raise InputError(
                f"--series takes numbers separated by commas, with a blank for a gap: {error}."
            ) from error
        names.append(name.strip() or index)
    return as_channels(rows, names)


def _table(
    keys: "pd.DataFrame", questions: Sequence[str], answers: "list[list[Answer]]"
) -> "pd.DataFrame":
    """A row for each check, so that no stated number is without its verdict."""
    import pandas as pd

    from tsrt.align.language import Check
    from tsrt.align.metrics.tables import with_ids

    rows: list[tuple[Any, ...]] = [
        (owner, question, own.text, check.label, check.stated, check.exact, check.verdict)
        for owner, replies in enumerate(answers)
        for question, own in zip(questions, replies, strict=True)
        for check in own.checks or [Check("")]
    ]
    table = pd.DataFrame([row[1:] for row in rows], columns=list(COLUMNS))
    for name in "stated", "exact":  # numbers and channels' names share no Parquet type
        if table[name].dtype == object:
            table[name] = table[name].astype("string")
    return with_ids(table, keys, [row[0] for row in rows])


def _show(keys: "pd.DataFrame", questions: Sequence[str], answers: "list[list[Answer]]") -> None:
    for owner, replies in enumerate(answers):
        if len(answers) > 1:
            ids = ", ".join(f"{name} {value}" for name, value in keys.iloc[owner].items())
            print("\n" * bool(owner) + printable(ids))
        for question, own in zip(questions, replies, strict=True):
            print(printable(f"{question}  {own}" if len(questions) > 1 else str(own)))
