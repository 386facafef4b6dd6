"""Reading a table or a classification file, for the commands that take either."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tsrt.cli.terminal import note
from tsrt.data.names import CASES_FILE
from tsrt.data.options import Names, ReadOptions
from tsrt.errors import InputError

if TYPE_CHECKING:
    from tsrt.data.cases import Cases
    from tsrt.data.grid import Keep
    from tsrt.embed.tables import Corpus

AsCases = Annotated[
    bool | None,
    typer.Option(
        "--cases/--table",
        help="Read a classification file, a case a line. "
        "The default for *.ts, and for *_TRAIN and *_TEST as .tsv or .txt.",
    ),
]


def holds_cases(file: Path, as_cases: bool | None) -> bool:
    return bool(CASES_FILE.search(file.name)) if as_cases is None else as_cases


def read_case_file(file: Path, options: ReadOptions, *, has_targets: bool = False) -> "Cases":
    """Refuses the options that are for tables. With `has_targets`, --target chooses channels."""
    from tsrt.data.cases import read_cases

    taken = ReadOptions(encoding=options.encoding, targets=options.targets if has_targets else None)
    if options != taken:
        raise InputError(
            f"{file} is read as a classification file, which takes no reading option but "
            f"--encoding{' and --target' * has_targets}. Drop the others, or add --table."
        )
    return read_cases(file, options.encoding)


def read_corpus(
    file: Path, options: ReadOptions, as_cases: bool | None, keep: "Keep" = "values"
) -> "Corpus":
    from tsrt.data.reader import read_panel
    from tsrt.embed.tables import Corpus

    if not holds_cases(file, as_cases):
        return Corpus.from_panel(read_panel(file, options, keep=keep))
    cases = read_case_file(file, options, has_targets=True)
    note(f"{cases.source}: a classification file; cases: {len(cases.series):,}.")
    return Corpus.from_cases(cases, _channels(options.targets, len(cases.series[0]), file))


def _channels(targets: Names | None, count: int, file: Path) -> Sequence[int]:
    known = {str(channel): channel for channel in range(count)}
    for target in targets or ():
        if target not in known:
            raise InputError(
                f"{file} has no channel {target!r}. Give --target a number from 0 to {count - 1}."
            )
    return [known[str(target)] for target in dict.fromkeys(targets or known)]
