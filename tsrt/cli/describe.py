"""tsrt describe: a file in, its exact metrics out. It loads no model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tsrt.cli.corpus import AsCases, read_corpus
from tsrt.cli.tables import Out, check_outputs, reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

SIDE_BY_SIDE = 4  # channels that fit across a terminal


@reads_table(without=["covariates"])
def command(
    options: ReadOptions,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A table or a .ts file; - for standard input."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metrics", metavar="KEYS", help="all, core, or keys separated by commas."),
    ] = None,
    list_metrics: Annotated[
        bool, typer.Option("--list", help="Show the metrics' definitions instead.")
    ] = False,
    cases: AsCases = None,
    out: Out = None,
) -> None:
    """Give exact metrics of each series: level, spread, trend, period, outliers, lead and lag."""
    from tsrt.align.metrics import select_metrics
    from tsrt.align.metrics.tables import definitions, describe_corpus

    check_outputs(file, out=out)
    keys = select_metrics(metrics or "all")
    if list_metrics:
        write_table(definitions(keys), out, whole=True)
        return
    if file is None:
        raise InputError("Give a FILE to describe, or --list for the metrics' definitions.")
    corpus = read_corpus(file, options, cases, keep="rows")
    table = describe_corpus(corpus, keys)
    if out is None and sys.stdout.isatty() and len(corpus.stretches) == 1:
        _show(table.iloc[:, corpus.keys.shape[1] :])
    else:
        write_table(table, out)


def _show(table: "pd.DataFrame") -> None:
    """One series: its channels side by side, then its pairs, then what is of all its channels."""
    from tsrt.align.metrics import METRICS

    numbers = table["value"].map(
        lambda x: f"{x:,.0f}" if 1000 <= abs(x) < 1e15 and x % 1 == 0 else f"{x:,.6g}"
    )
    cells = numbers.where(table["value"].notna(), "-")
    table = table.assign(value=cells.where(table["which"] == "", table["which"]))
    arity = table["metric"].map(lambda key: METRICS[key].arity)

    own = table[arity == 1]
    names = own["channel"].unique().tolist()
    if names:
        wide = own.pivot(index="metric", columns="channel", values="value")
        wide = wide.loc[own["metric"].unique(), names[:SIDE_BY_SIDE]]
        write_table(wide.reset_index(allow_duplicates=True), whole=True)
    if len(names) > SIDE_BY_SIDE:
        note(
            f"{SIDE_BY_SIDE} of {len(names):,} channels shown, and no pairs. Choose with --target, "
            "or add --out FILE or a pipe for all."
        )
    elif (arity == 2).any():
        write_table(table.loc[arity == 2, ["metric", "channel", "other", "value"]])
    if (arity == 0).any():
        write_table(table.loc[arity == 0, ["metric", "value"]])
