"""tsrt classify: fit on one file, and score or label another."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tsrt.cli.corpus import AsCases, holds_cases, read_case_file
from tsrt.cli.options import Device, Precision, given, help_panel
from tsrt.cli.tables import Out, check_outputs, reads_table, write_table
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tsrt.classify.files import Fitted, Source
    from tsrt.classify.fitting import Fit


_fitting = help_panel("Fitting")


@reads_table(without=["covariates", "series_in"])
def command(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="Cases to fit on, or to classify if --model is a saved classifier."
        ),
    ],
    options: ReadOptions,
    test: Annotated[
        Path | None, typer.Argument(metavar="[TEST]", help="Cases to score, or to label.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COL", help="A table's classes, else inferred.")
    ] = None,
    cases: AsCases = None,
    out: Out = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the confusion matrix as a picture.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    save: Annotated[Path | None, _fitting("Save the classifier.", metavar="FOLDER")] = None,
    method: Annotated[
        list[str] | None, _fitting("Repeatable. Default: line, area, scalogram and mvh.")
    ] = None,
    size: Annotated[int | None, _fitting("An image's side. Default: 64 to 112, by length.")] = None,
    layer: Annotated[
        list[int] | None, _fitting("Read tokens after this many blocks; repeatable.", metavar="N")
    ] = None,
    pooled: Annotated[
        bool | None, _fitting("Average neighbouring tokens (default).", "--pooled/--every-token")
    ] = None,
    max_channels: Annotated[
        int | None, _fitting("Past N channels (16), draw N principal components.", metavar="N")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="A saved classifier; or ViT, MAE, Swin or SimMIM to fit on. Default: Swin-tiny.",
            rich_help_panel="Model",
        ),
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Fit a classifier on FILE, and score or label TEST. With no TEST, leave each case out."""
    check_outputs(file, test, out=out, plot=plot)
    design = given(
        methods=method, size=size, layers=layer, pooled=pooled, max_channels=max_channels
    )
    is_fitted = model is not None and _is_fitted(model)
    if is_fitted and (test or save or design):
        raise InputError(f"{model} is fitted already. Give one file, and no option for fitting.")
    training = None if is_fitted else _read(file, options, cases, label, needs_labels=True)

    from tsrt.classify.files import Fitted
    from tsrt.classify.inputs import make_cases
    from tsrt.classify.running import load_runner

    if training is None:
        runner = load_runner(str(model), device, precision)
        like = Fitted(runner.drawing.channels, runner.drawing.names)
    else:
        like = Fitted(len(training.series[0]), training.channels)
    if training and not test:
        source = training
    else:  # a file that does not match need not wait for the fit
        source = _read(test or file, options, cases, label, fitted=like)
        series = make_cases(source.series_as(like.names), like.channels)
    if plot and source.labels is None:
        raise InputError(f"{source.name} has no labels, so no confusion matrix. Drop --plot.")
    if training:
        fitted = _fit(training, design | given(model=model), save, device, precision)
        runner = fitted.runner
    found = fitted.left_out if source is training else runner.probabilities(series)
    _report(source, runner.classes, found, source is training, probabilities, out, plot)


def _is_fitted(model: str) -> bool:
    from tsrt.classify.network import KIND
    from tsrt.models.checkpoints import read_config
    from tsrt.models.exported.manifest import is_exported

    stored = read_config(model)
    return stored.get("tsrt_kind") == KIND or is_exported(stored)


def _read(
    path: Path,
    options: ReadOptions,
    as_cases: bool | None,
    label: str | None,
    needs_labels: bool = False,
    fitted: "Fitted | None" = None,
) -> "Source":
    from tsrt.classify.files import Source, read_case_table

    if not holds_cases(path, as_cases):
        source = read_case_table(path, options, label, needs_labels, fitted)
    elif label:
        raise InputError(f"{path} is read as a classification file. Drop --label, or add --table.")
    else:
        source = Source.from_cases(read_case_file(path, options))
    if needs_labels and source.labels is None:
        raise InputError(
            f"{source.name} has no class labels to fit on. To label it, give a labelled file "
            "before it, or a saved classifier as --model."
        )
    if clash := source.keys.columns.intersection(["label", "prediction", "probability"]).tolist():
        raise InputError(f"The result has a column {clash[0]!r} of its own. Rename yours.")
    return source


def _fit(
    training: "Source", design: dict[str, Any], save: Path | None, device: str, precision: str
) -> "Fit":
    from tsrt.classify.fitting import Design, fit
    from tsrt.classify.inputs import encode_labels, make_cases
    from tsrt.classify.network import check_destination

    if save:
        check_destination(save)
    series = make_cases(training.series)
    classes, codes = encode_labels(training.labels, len(series))
    fitted = fit(
        series, classes, codes, Design(**design), device, precision, names=training.channels
    )
    note(f"Fitted on {len(series):,} cases of {len(classes):,} classes from {training.name}.")
    if save:
        fitted.runner.save(save)
        note(f"Saved the classifier. Use it with --model {shlex.quote(str(save))}.")
    return fitted


def _report(
    source: "Source",
    classes: "NDArray[Any]",
    found: "NDArray[Any]",
    left_out: bool,
    every_class: bool,
    out: Path | None,
    plot: Path | None,
) -> None:
    import pandas as pd

    from tsrt.classify.confusion import as_text, confusion_matrix, plot_confusion, spelled_as

    predictions = classes[found.argmax(1)]
    columns = given(label=source.labels) | {"prediction": predictions, "probability": found.max(1)}
    if every_class:
        columns |= {f"p({name})": found[:, index] for index, name in enumerate(classes.tolist())}
    write_table(pd.concat([source.keys, pd.DataFrame(columns)], axis=1), out)
    if source.labels is None:
        return
    matrix = confusion_matrix(spelled_as(source.labels, classes), predictions.astype(str))
    right, count = int(matrix.to_numpy().trace()), len(found)
    title = "Leave-one-out accuracy" if left_out else "Accuracy"
    title += f" on {Path(source.name).name}: {right / count:.1%} ({right:,} of {count:,})"
    note(as_text(matrix), style="none")
    note(f"{title}.", style="bold")
    if plot:
        plot_confusion(matrix, title, plot)
        note(f"Saved the confusion matrix to {plot}.")
