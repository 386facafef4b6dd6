"""`tsrt eval align`: how right are a system's answers and captions?"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tsrt.cli.corpus import read_corpus
from tsrt.cli.options import Device, Precision, given, help_panel
from tsrt.cli.tables import Out, check_outputs, reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


_systems, _questions, _results = (
    help_panel("Systems"),
    help_panel("Questions"),
    help_panel("Results"),
)


@reads_table(without=["covariates"])
def command(
    options: ReadOptions,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Tables or .ts files to draw real windows from."),
    ] = None,
    model: Annotated[str | None, _systems("A trained TS-Align.", metavar="FOLDER")] = None,
    shuffled: Annotated[
        bool, _systems("Also score it with shapes shuffled between series.")
    ] = True,
    llm: Annotated[
        str | None, _systems("A hub name, folder or URL to read series as text.", metavar="NAME")
    ] = None,
    predictions: Annotated[
        list[Path] | None, _systems("Another system's answers; repeatable.", metavar="FILE")
    ] = None,
    metrics: Annotated[
        str | None,
        _questions("all, core or keys. Default: the model's, or core.", metavar="KEYS"),
    ] = None,
    synthetic: Annotated[
        int | None, _questions("Series. Default: 128; 0 with only an exam.", metavar="N")
    ] = None,
    windows: Annotated[int | None, _questions("Of files. Default: 96.", metavar="N")] = None,
    seed: Annotated[int, _questions("Another seed draws another set.")] = 0,
    captions: Annotated[bool, _questions("Ask for a caption of each series.")] = True,
    exam: Annotated[
        list[Path] | None,
        _questions("A TimeSeriesExam or TSQA file; repeatable.", metavar="FILE"),
    ] = None,
    extractor: Annotated[
        str | None, _results("An LLM to read captions, in place of rules.", metavar="NAME")
    ] = None,
    by_metric: Annotated[bool, _results("Add a split for each metric.")] = False,
    write_questions: Annotated[
        Path | None, _results("Write the questions for another system.", metavar="FILE.jsonl")
    ] = None,
    save_predictions: Annotated[
        Path | None, _results("Keep each system's answers.", metavar="FOLDER")
    ] = None,
    out: Out = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score answers and captions on held-out series and wordings, beside their baselines."""
    inputs = [*(files or ()), *(exam or ()), *(predictions or ())]
    check_outputs(*inputs, out=out)
    check_outputs(*inputs, out=write_questions, out_suffixes=[".jsonl"])
    runs = ["model"] * bool(model) + ["shuffled"] * bool(model and shuffled) + ["text"] * bool(llm)
    saved = {name: save_predictions / f"{name}.jsonl" for name in runs if save_predictions}
    for path in saved.values():
        check_outputs(*inputs, out=path)
    if not (runs or predictions or write_questions):
        raise InputError("Give --model, --llm or --predictions to score, or --write-questions.")

    import tsrt
    from tsrt.align import evaluation
    from tsrt.align.language import evaluation_set, sources

    series = [sources(read_corpus(file, options, None)) for file in files or ()]
    exams = [evaluation.read_exam(path) for path in exam or ()]
    stored = {
        name: evaluation.read_predictions(path) for name, path in _named(predictions, runs).items()
    }
    aligned = tsrt.TSAlign.from_pretrained(model, device, precision) if model else None
    keys = metrics or (aligned.metrics if aligned else "core")
    if synthetic is None and exams and not files:
        synthetic = 0
    sizes = given(synthetic_series=synthetic, real_windows=windows)
    suite = evaluation.Suite(evaluation_set(series, keys, seed=seed, **sizes), exams, captions)
    for name, answers in stored.items():
        suite.check(name, answers)
    sheets = suite.sheets()
    if write_questions:
        evaluation.write_questions(sheets, write_questions)
        note(
            f"Wrote {sum(len(sheet.prompts) for sheet in sheets):,} questions to {write_questions}."
        )
        if not (runs or stored):
            return

    reader = tsrt.llm.load(extractor, device, precision) if extractor else None
    text = evaluation.TextBaseline(tsrt.llm.load(llm, device, precision)) if llm else None
    systems = {}
    for name in runs:
        system = text if name == "text" else aligned
        assert system is not None
        systems[name] = evaluation.predict(system, sheets, shuffled=name == "shuffled")
        if saved:
            evaluation.write_predictions(systems[name], saved[name])
    table = suite.score(systems | stored, extractor=reader, by_metric=by_metric)
    if out is None and sys.stdout.isatty():
        write_table(_summary(table), whole=True)
        note("± is half a 95% interval. For more kernels and the gaps, add --out FILE or a pipe.")
    else:
        write_table(table, out)
    if suite.metrics:
        note(f"The questions cover {len(suite.metrics)} metrics: {', '.join(suite.metrics)}.")


def _named(paths: list[Path] | None, taken: list[str]) -> dict[str, Path]:
    """A file goes by its stem, unless another system does."""
    stems = [path.stem for path in paths or ()] + taken
    return {path.stem if stems.count(path.stem) == 1 else str(path): path for path in paths or ()}


def _summary(table: "pd.DataFrame") -> "pd.DataFrame":
    """The main measures, with a column for each system."""
    main = table["measure"].isin(["gaussian", "precision", "recall", "accuracy", "rouge-l"])
    table = table[main]
    cells = [
        f"{score:.3f} ±{(high - low) / 2:.3f}".replace(" ±nan", "").replace("nan", "-")
        for score, low, high in table[["score", "low", "high"]].to_numpy()
    ]
    wide = table.assign(cell=cells).pivot_table(
        "cell", ["source", "split", "measure"], "system", "first", fill_value="", sort=False
    )
    return wide.reset_index(allow_duplicates=True)
