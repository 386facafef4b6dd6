"""tsrt ask: questions about series, with the exact value beside each answer."""

from os.path import isfile
from pathlib import Path
from typing import Annotated

import typer

from tsrt.cli.asking import Last, MaxTokens, Series, Trained, answer
from tsrt.cli.corpus import AsCases
from tsrt.cli.options import Device, Precision
from tsrt.cli.tables import Out, reads_table
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError


@reads_table(without=["covariates"])
def command(
    options: ReadOptions,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] QUESTION...",
            help="A table or a .ts file, unless --series is given; then each question, in quotes.",
        ),
    ] = None,
    series: Series = None,
    question: Annotated[
        list[str] | None,
        typer.Option("--question", "-q", metavar="TEXT", help="Another question."),
    ] = None,
    model: Trained = None,
    last: Last = None,
    max_tokens: MaxTokens = None,
    cases: AsCases = None,
    out: Out = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Ask a trained TS-Align about each series. Stated numbers are checked against exact ones."""
    rest = list(words or ())
    # Path.is_file would raise on a question that is too long for a file's name.
    has_file = rest and (series is None or rest[0] == "-" or isfile(rest[0]))  # noqa: PTH113
    file = Path(rest.pop(0)) if has_file else None
    if not (questions := [*rest, *(question or ())]):
        raise InputError(
            'Give a FILE or --series "10,12,11", and then a question such as "What is the mean?"'
        )
    answer(
        questions,
        file=file,
        series=series,
        options=options,
        cases=cases,
        last=last,
        model=model,
        device=device,
        precision=precision,
        max_tokens=max_tokens,
        out=out,
    )
