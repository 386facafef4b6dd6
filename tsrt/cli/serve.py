"""tsrt serve: models over HTTP."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from tsrt.errors import InputError, require_extra


def _option(panel: str, metavar: str | None, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel, **settings)


def command(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in TOML. Options override them.")
    ] = None,
    model: Annotated[
        str | None,
        _option("Models", "NAME", "For /v1/forecast. With no other, amazon/chronos-2."),
    ] = None,
    llm: Annotated[
        str | None, _option("Models", "NAME", "Lets /v1/forecast read text: a name or a URL.")
    ] = None,
    encoder: Annotated[str | None, _option("Models", "NAME", "For /v1/embed.")] = None,
    classifier: Annotated[str | None, _option("Models", "DIR", "For /v1/classify.")] = None,
    align: Annotated[str | None, _option("Models", "DIR", "For /v1/ask and /v1/caption.")] = None,
    period: Annotated[
        int | None, _option("Models", "N", "A vision forecaster's season, in steps.")
    ] = None,
    device: Annotated[str | None, _option("Models", None, "auto, cpu, cuda or cuda:N.")] = None,
    precision: Annotated[
        str | None, _option("Models", None, "auto, float32, bfloat16, int16 or int8.")
    ] = None,
    host: Annotated[
        str | None, _option("Network", "ADDRESS", "127.0.0.1 by default. Others need a key.")
    ] = None,
    port: Annotated[int | None, _option("Network", "N", "8000 by default.")] = None,
    api_key: Annotated[
        str | None,
        _option("Network", "KEY", "What clients must send as a bearer.", envvar="TSRT_API_KEY"),
    ] = None,
    no_auth: Annotated[
        bool | None, _option("Network", None, "Serve any address with no key.", "--no-auth")
    ] = None,
    ray: Annotated[
        str | None, _option("Ray", "ADDRESS", "Deploy on this cluster; auto finds one.")
    ] = None,
    replicas: Annotated[int | None, _option("Ray", "N", "Copies of the models.")] = None,
) -> None:
    """Serve models over HTTP, batching concurrent requests."""
    given = {name: value for name, value in locals().items() if value is not None}
    given.pop("config", None)
    require_extra("serve", "fastapi", "uvicorn", "orjson", "prometheus_client")
    from tsrt.serve.config import ServeConfig

    settings = replace(ServeConfig.from_toml(config) if config else ServeConfig(), **given)
    if settings.ray is not None:
        require_extra("ray", "ray")
        from tsrt.serve.replicas import serve_on_ray

        serve_on_ray(settings)
    elif settings.replicas > 1:
        raise InputError("Replicas run on Ray. Add --ray ADDRESS, or leave --replicas out.")
    else:
        from tsrt.serve.server import serve

        serve(settings)
