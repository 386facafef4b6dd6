"""tsrt serve: models over HTTP."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tsrt.cli.options import given, help_panel
from tsrt.errors import InputError, require_extra

_models, _network, _ray = help_panel("Models"), help_panel("Network"), help_panel("Ray")


def command(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in TOML. Options override them.")
    ] = None,
    model: Annotated[
        str | None,
        _models("For /v1/forecast. With no other, amazon/chronos-2.", metavar="NAME"),
    ] = None,
    llm: Annotated[
        str | None, _models("Lets /v1/forecast read text: a name or a URL.", metavar="NAME")
    ] = None,
    encoder: Annotated[str | None, _models("For /v1/embed.", metavar="NAME")] = None,
    classifier: Annotated[str | None, _models("For /v1/classify.", metavar="DIR")] = None,
    align: Annotated[str | None, _models("For /v1/ask and /v1/caption.", metavar="DIR")] = None,
    period: Annotated[
        int | None, _models("A vision forecaster's season, in steps.", metavar="N")
    ] = None,
    device: Annotated[str | None, _models("auto, cpu, cuda or cuda:N.")] = None,
    precision: Annotated[str | None, _models("auto, float32, bfloat16, int16 or int8.")] = None,
    host: Annotated[
        str | None, _network("127.0.0.1 by default. Others need a key.", metavar="ADDRESS")
    ] = None,
    port: Annotated[int | None, _network("8000 by default.", metavar="N")] = None,
    api_key: Annotated[
        str | None,
        _network("What clients must send as a bearer.", metavar="KEY", envvar="TSRT_API_KEY"),
    ] = None,
    no_auth: Annotated[bool | None, _network("Serve any address with no key.", "--no-auth")] = None,
    ray: Annotated[
        str | None, _ray("Deploy on this cluster; auto finds one.", metavar="ADDRESS")
    ] = None,
    replicas: Annotated[int | None, _ray("Copies of the models.", metavar="N")] = None,
) -> None:
    """Serve models over HTTP, batching concurrent requests."""
    options = given(**locals() | {"config": None})
    require_extra("serve", "fastapi", "uvicorn", "orjson", "prometheus_client")
    from tsrt.serve.config import ServeConfig

    settings = replace(ServeConfig.from_toml(config) if config else ServeConfig(), **options)
    if settings.ray is not None:
        require_extra("ray", "ray")
        from tsrt.serve.replicas import serve_on_ray

        serve_on_ray(settings)
    elif settings.replicas > 1:
        raise InputError("Replicas run on Ray. Add --ray ADDRESS, or leave --replicas out.")
    else:
        from tsrt.serve.server import serve

        serve(settings)
