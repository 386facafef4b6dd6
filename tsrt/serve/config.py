"""A server's settings, from options or one TOML file."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import Literal

from tsrt.errors import InputError
from tsrt.names import DEFAULT_FORECASTER
from tsrt.training.config import Settings, within

MIN_KEY_LENGTH = 8


@dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    """The most that one request may hold."""

    body_bytes: int = within(32 << 20, 1024)
    series: int = within(10_000, 1)
    channels: int = within(1024, 1)  # of one series: its targets and covariates
    length: int = within(100_000, 1)
    horizon: int = within(10_000, 1)
    patches: int = within(65_536, 1)  # the work of one series, which no batch can split
    values: int = within(8_000_000, 1)  # in the request, and in its answer
    text: int = within(20_000, 1)  # characters in one context or question
    answer_tokens: int = within(1024, 1)


@dataclass(frozen=True, kw_only=True)
class ServeConfig(Settings):
    model: str | None = None  # /v1/forecast; Chronos-2 if there is no other to serve
    llm: str | None = None  # lets /v1/forecast read text
    encoder: str | None = None  # /v1/embed
    classifier: str | None = None  # /v1/classify
    align: str | None = None  # /v1/ask and /v1/caption
    period: int | None = within(None, 1)  # of a vision forecaster
    trust: Literal["auto", "full"] | None = None  # in the text
    device: str = "auto"
    precision: str = "auto"

    host: str = "127.0.0.1"
    port: int = within(8000, 0, 65_535)
    api_key: str | None = dataclasses.field(default=None, repr=False)
    no_auth: bool = False

    batch_patches: int | None = within(None, 1)  # None: what suits the device
    queue_batches: int = within(64, 2)
    limits: Limits = dataclasses.field(default_factory=Limits)

    ray: str | None = None  # a cluster's address
    replicas: int = within(1, 1)
    replica_cpus: float = within(1.0)
    replica_gpus: float | None = within(None)  # None: one if the cluster has any

    def __post_init__(self) -> None:
        super().__post_init__()
        key = self.api_key
        if key is not None and not (
            len(key) >= MIN_KEY_LENGTH and all("!" <= c <= "~" for c in key)
        ):
            raise InputError(
                f"The API key must be at least {MIN_KEY_LENGTH} ASCII characters, with no space. "
                "`openssl rand -hex 32` makes one."
            )
        if key is not None and self.no_auth:
            raise InputError("There is both an API key and --no-auth. Remove one.")

    def check_exposure(self) -> None:
        """Refuse to face a network with no key, unless that was asked for."""
        if not (is_loopback(self.host) or self.api_key or self.no_auth):
            raise InputError(
                f"On {self.host!r}, other machines could use this server. Set TSRT_API_KEY, or "
                "add --no-auth if something else guards it."
            )

    @property
    def forecaster(self) -> str | None:
        others = self.encoder or self.classifier or self.align
        return self.model or (None if others and not self.llm else DEFAULT_FORECASTER)

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


@lru_cache(256)
def is_loopback(host: str) -> bool:
    """No name is looked up, since whoever owns a name can point it anywhere."""
    with suppress(ValueError):
        address = ip_address(host)
        return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback
    return host.lower() == "localhost"
