"""tsrt image: a file's series as a picture, or as an array for a vision model."""

import math
from collections.abc import Hashable, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from tsrt.cli.corpus import AsCases, holds_cases, read_corpus
from tsrt.cli.options import help_panel
from tsrt.cli.tables import File, check_outputs, reads_table, write_array
from tsrt.cli.terminal import note
from tsrt.data.options import ReadOptions
from tsrt.errors import InputError
from tsrt.files import atomic_file
from tsrt.names import ImagingMethod

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tsrt.data.tasks import Floats

MAX_PANELS = 24
MethodName = Literal[ImagingMethod, "all"]

# Each method's title, horizontal and vertical axis, and colour map.
_LEGENDS = {
    "line": ("line plot", "time", "value", "gray"),
    "uvh": ("folded heatmap", "cycle", "step in the cycle", "viridis"),
    "mvh": ("variates heatmap", "time", "variate", "viridis"),
    "stft": ("log spectrogram", "time", "frequency (lowest on top)", "magma"),
    "wavelet": ("Morlet transform", "time", "scale (smallest on top)", "RdBu_r"),
    "filterbank": ("filtered power", "time", "filter (lowest on top)", "magma"),
    "gaf": ("Gramian angular field", "time", "time", "RdBu_r"),
    "rp": ("recurrence plot", "time", "time", "gray_r"),
}


class Subject(NamedTuple):
    """One id or case."""

    key: str  # as --series spells it
    label: str
    variates: Sequence[Hashable]
    values: "Floats"  # [variates, time]

    def rows(self, method: str) -> list[tuple[str, "Floats"]]:
        """What each of its images is called, and is drawn from."""
        if method == "mvh":
            return [(self.label or "all targets", self.values)]
        names = (", ".join(filter(None, [self.label, str(name)])) for name in self.variates)
        return list(zip(names, self.values, strict=True))


_own = help_panel("Methods' own options")


@reads_table(without=["covariates"])
def command(
    file: File,
    options: ReadOptions,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A .png, an .svg sheet, or a .npy of every series.")
    ],
    method: Annotated[MethodName, typer.Option(help="all draws one labelled sheet.")] = "all",
    size: Annotated[str, typer.Option(help="N, HEIGHTxWIDTH, or none for unresized.")] = "224",
    resize: Annotated[
        Literal["area", "bilinear"], typer.Option(help="Average a longer axis, or sample it.")
    ] = "area",
    series: Annotated[str | None, typer.Option(metavar="ID", help="Only this id or case.")] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the last N steps.")
    ] = None,
    cases: AsCases = None,
    zscore: Annotated[
        bool | None,
        typer.Option(help="Standardise each series first. The default, except for a .npy."),
    ] = None,
    rescale: Annotated[bool, typer.Option(help="Bring a .npy's pixels to 0 to 1.")] = False,
    thickness: Annotated[float | None, _own("line: in pixels.")] = None,
    value_range: Annotated[
        tuple[float, float] | None, _own("line, gaf: a fixed range.", metavar="LOW HIGH")
    ] = None,
    period: Annotated[int | None, _own("uvh: in steps; else found by FFT.")] = None,
    window: Annotated[int | None, _own("stft, filterbank: 10 steps.")] = None,
    hop: Annotated[int | None, _own("stft, filterbank: 1 step.")] = None,
    filters: Annotated[int | None, _own("filterbank: 10.")] = None,
    log: Annotated[bool | None, _own("filterbank: take the logarithm.", "--log")] = None,
    scales: Annotated[int | None, _own("wavelet: 1 to this; 399.")] = None,
    field: Annotated[Literal["summation", "difference"] | None, _own("gaf: summation.")] = None,
    percentile: Annotated[float | None, _own("rp: of all distances; 30.")] = None,
    threshold: Annotated[float | None, _own("rp: a distance, instead.")] = None,
    distances: Annotated[bool | None, _own("rp: draw the distances.", "--distances")] = None,
    dimension: Annotated[int | None, _own("rp: values in a point; 1.")] = None,
    delay: Annotated[int | None, _own("rp: steps between those; 1.")] = None,
) -> None:
    """Draw the series in a table or a .ts file as images."""
    arguments = dict(locals())
    check_outputs(file, out=out, out_suffixes=(".png", ".svg", ".npy"))
    as_array = out.suffix.lower() == ".npy"
    if as_array and method == "all":
        raise InputError("--method all draws a sheet. Write a .png, or choose one method.")
    common = {"size": _size(size), "resize": resize, "rescale": rescale or not as_array}
    in_own_units = value_range is not None or threshold is not None
    common["zscore"] = not (as_array or in_own_units) if zscore is None else zscore
    subjects = _subjects(file, options, holds_cases(file, cases), series, last)
    settings = {name: common | own for name, own in _own_options(method, arguments).items()}

    if method == "all":
        return _write_methods(subjects, settings, out, file.name)
    rows = [row for subject in subjects for row in subject.rows(method)]
    if as_array:
        _write_array(rows, method, settings[method], out)
    elif len(rows) == 1 and out.suffix.lower() != ".svg":
        _write_picture(_draw(rows, method, settings[method])[0], out)
    else:
        shown = rows[:MAX_PANELS]
        images = _draw(shown, method, settings[method])
        panels = [(name, method, image) for (name, _), image in zip(shown, images, strict=True)]
        some = f"the first {len(shown)} of " if len(rows) > len(shown) else ""
        _write_sheet(
            f"{file.name}: {_LEGENDS[method][0]} of {some}{len(rows):,} series", panels, out
        )
        note("For one bare image, choose a series with --target and --series. A .npy holds all.")


def _size(text: str) -> tuple[int, int] | None:
    if text.lower() == "none":
        return None
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise InputError(f"--size is a number, HEIGHTxWIDTH or none, not {text!r}.")
    return int(sides[0]), int(sides[-1])


def _own_options(method: str, arguments: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each method to draw, those of its options that were given."""
    from tsrt.ops.imaging.image import OPTIONS

    given = {
        name: {option: arguments[option] for option in known if arguments[option] is not None}
        for name, known in OPTIONS.items()
    }
    if method == "all":
        return given
    for name, own in given.items():
        if stray := [option for option in own if option not in OPTIONS[method]]:
            raise InputError(f"--{stray[0].replace('_', '-')} is for {name}, not for {method}.")
    return {method: given[method]}


def _subjects(
    file: Path, options: ReadOptions, as_cases: bool, key: str | None, last: int | None
) -> list[Subject]:
    corpus = read_corpus(file, options, as_cases)
    subjects, ended = [], set[str]()
    for index, (ids, stretch) in enumerate(
        zip(corpus.keys.to_numpy(object), corpus.stretches, strict=True)
    ):
        variates, values = corpus.channels[index], stretch.values[:, -(last or 0) :]
        own = label = ", ".join(map(str, ids))
        if as_cases:
            own, label = str(index), f"case {index}" + "".join(f" ({name})" for name in ids[1:])
            variates = [f"channel {name}" * (list(variates) != [0]) for name in variates]
        elif options.targets is None and 0 < sum(seen := (values == values).any(1)) < len(seen):
            ended.update(map(repr, compress(variates, ~seen)))
            variates, values = list(compress(variates, seen)), values[seen]
        subjects.append(Subject(own, label, variates, values))
    if ended:
        note(f"Left out where the last {last:,} steps have no value: {', '.join(sorted(ended))}.")
    chosen = [subject for subject in subjects if key in (None, subject.key)]
    if not chosen:
        some = ", ".join(repr(subject.key) for subject in subjects[:5])
        known = f"Its first are {some}." if subjects[0].key else "It has no id column."
        raise InputError(f"{file.name} has no series {key!r}. {known}")
    return chosen


def _draw(rows: list[tuple[str, "Floats"]], method: str, settings: dict[str, Any]) -> Any:
    import numpy as np

    from tsrt.ops.imaging import to_image

    for name, values in rows:
        if np.isnan(values).all(-1).any():
            raise InputError(f"{name}: a target has no values in the steps drawn. Leave it out.")
    return to_image([values for _, values in rows], method, **settings)


def _write_array(
    rows: list[tuple[str, "Floats"]], method: str, settings: dict[str, Any], out: Path
) -> None:
    images = _draw(rows, method, settings)
    if isinstance(images, list):
        raise InputError("These series' unresized images differ in shape. Give a --size.")
    order = "; ".join(name for name, _ in rows[:3]) + "; ..." * (len(rows) > 3)
    write_array(images.numpy(), out, order)


def _write_picture(image: Any, out: Path) -> None:
    from PIL import Image

    with atomic_file(out) as draft:
        Image.fromarray((255 * image).round().byte().numpy()).save(draft, "PNG")
    note(f"Wrote an image of {image.shape[0]:,} x {image.shape[1]:,} to {out}.")


def _write_methods(
    subjects: list[Subject], settings: dict[str, dict[str, Any]], out: Path, source: str
) -> None:
    """Every method on the first series."""
    from tsrt.ops.imaging import dominant_period

    subject, panels = subjects[0], []
    name, values = subject.rows("line")[0]
    for method, own in settings.items():
        image = _draw(subject.rows(method)[:1], method, own)[0]
        title = f"{method}: {_LEGENDS[method][0]}"
        if method == "uvh":
            title = f"uvh: folded at {own.get('period') or int(dominant_period(values)):,} steps"
        elif method == "mvh" and len(subject.variates) > 1:
            title = f"mvh: all {len(subject.variates):,} targets"
        panels.append((title, method, image))
    _write_sheet(f"{source}: {name}, {len(values):,} steps", panels, out)
    if len(subjects) > 1 or len(subject.variates) > 1:
        note(f"The sheet shows {name}. Choose another with --target or --series.")


def _write_sheet(heading: str, panels: Sequence[tuple[str, str, Any]], out: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    from tsrt.data.wording import counted
    from tsrt.plots import literal_text, plain_label, save_figure

    columns = min(len(panels), 4 if len(panels) <= 16 else 6)
    rows = math.ceil(len(panels) / columns)
    with literal_text(), mpl.rc_context({"font.size": 9}):
        figure = Figure(figsize=(2.5 * columns, 2.7 * rows + 0.3))
        figure.set_layout_engine("constrained", wspace=0.05, hspace=0.04)
        figure.suptitle(
            plain_label(heading, 26 * columns), x=0.01, ha="left", size=11, weight="bold"
        )
        for place, (title, method, image) in enumerate(panels, start=1):
            _show(
                figure.add_subplot(rows, columns, place),
                plain_label(title, 32, lines=2),
                method,
                image,
            )
        save_figure(figure, out)
    note(f"Wrote a sheet of {counted(len(panels), 'image')} to {out}.")


def _show(axes: "Axes", title: str, method: str, image: Any) -> None:
    _, across, down, colours = _LEGENDS[method]
    axes.imshow(image.numpy(), cmap=colours, vmin=0, vmax=1, aspect="auto")
    axes.set(xticks=[], yticks=[], xlabel=across, ylabel=down, box_aspect=1)
    axes.set_title(title, size=10, loc="left")
