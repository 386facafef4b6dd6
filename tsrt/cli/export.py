"""tsrt export: a model in, a folder for another runtime out."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from tsrt.cli.options import Device, Model, help_panel
from tsrt.cli.terminal import note
from tsrt.errors import InputError
from tsrt.names import DEFAULT_FORECASTER

command = typer.Typer(help="Export a model to ONNX, TensorRT or vLLM.", no_args_is_help=True)


_fixed = help_panel("Fixed in a vision graph", metavar="N", min=1)


Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")]
Repository = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Also add it to this Triton Inference Server repository."),
]
Length = Annotated[int | None, _fixed("Steps of history, or in a case.")]
Period = Annotated[int | None, _fixed("Steps in a cycle.")]
Horizon = Annotated[int | None, _fixed("Steps that one pass forecasts.")]


@command.command()
def onnx(
    out: Out,
    model: Model = DEFAULT_FORECASTER,
    triton_repository: Repository = None,
    length: Length = None,
    period: Period = None,
    horizon: Horizon = None,
) -> None:
    """Write ONNX graphs, checked against PyTorch. Any command's --model takes the folder."""
    from tsrt.export import to_onnx

    fixed = {"length": length, "period": period, "horizon": horizon}
    to_onnx(model, out, triton_repository=triton_repository, **fixed)
    _report(out, triton_repository)


@command.command()
def tensorrt(
    out: Out,
    model: Model = DEFAULT_FORECASTER,
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"], typer.Option(help="Of the matrix products.")
    ] = "float32",
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS=[N:]N",
            help="An axis' largest size, or its typical and largest, as in length=512:2048.",
        ),
    ] = None,
    timing_cache: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Kernel timings to reuse and add to.")
    ] = None,
    library: Annotated[
        Literal["tensorrt", "tensorrt-rtx"], typer.Option(help="tensorrt-rtx builds with no GPU.")
    ] = "tensorrt",
    device: Device = "auto",
    triton_repository: Repository = None,
    length: Length = None,
    period: Period = None,
    horizon: Horizon = None,
) -> None:
    """Build TensorRT engines for this GPU, from a model or from its ONNX folder."""
    shapes = dict(map(_parse_shape, shape or []))
    from tsrt.export import to_tensorrt

    to_tensorrt(
        model,
        out,
        precision=precision,
        shapes=shapes,
        timing_cache=timing_cache,
        device=device,
        library=library,
        triton_repository=triton_repository,
        length=length,
        period=period,
        horizon=horizon,
    )
    _report(out, triton_repository)


@command.command()
def llm(model: Model, out: Out) -> None:
    """Write the tuned language model of CoCo, TS-Align or a LoRA adapter, merged, for vLLM."""
    from tsrt.export import to_llm

    to_llm(model, out)
    _report(out, None)


def _parse_shape(text: str) -> tuple[str, int | tuple[int, int]]:
    if not (match := re.fullmatch(r"(\w+)=(?:(\d{1,9}):)?(\d{1,9})", text)):
        raise InputError(f"--shape takes length=2048 or length=512:2048, not {text!r}.")
    axis, typical, most = match.groups()
    return axis, int(most) if typical is None else (int(typical), int(most))


def _report(out: Path, repository: Path | None) -> None:
    note(f"Wrote {out}" + (f", and added it to {repository}." if repository else "."))
