"""JSON over HTTP, with a deadline, bounded retries, and a key that only the server ever sees."""

import json
import logging
import os
import random
import re
import threading
import time
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tsrt.errors import InputError

logger = logging.getLogger(__name__)
MAX_REPLY_BYTES = 16 << 20
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60.0
_PASSING = (408, 409, 429, 500, 502, 503, 504, 529)


class ServerError(InputError):
    """The server refused a request, or did not answer it within the retries."""


class _Passing(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, pause: float = 0.0) -> None:
        super().__init__(reason)
        self.pause = pause


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None  # urllib would send the key on to the new address


class Endpoint:
    def __init__(self, url: str, key_variable: str, timeout: float, retries: int) -> None:
        self.url, self.key_variable = _checked(url, key_variable), key_variable
        self.timeout, self.retries = timeout, retries
        self._opener = build_opener(_NoRedirects)

    def call(self, path: str, body: Any, read: Any, stop: threading.Event) -> Any:
        """`read(reply)`, from a POST of `body` or else a GET. Setting `stop` ends the retries."""
        for attempt in range(self.retries + 1):
            try:
                return self._attempt(path, body, read)
            except _Passing as failure:
                reason = str(failure)
                pause = max(failure.pause, FIRST_PAUSE * 2**attempt * random.uniform(0.75, 1.25))
            if attempt == self.retries or stop.wait(min(pause, LONGEST_PAUSE)):
                break
            logger.debug("Trying %s again: %s", self.url, reason)
        attempts = f"{attempt + 1} attempts" if attempt else "1 attempt"
        raise ServerError(f"No answer from {self.url}{path} in {attempts}: {reason}")

    def quote(self, text: str) -> str:
        """The server's words, on one short line, without the key, which some servers echo."""
        if key := self._key():
            for spelling in (key, json.dumps(key)[1:-1], key.replace("/", "\\/")):
                text = text.replace(spelling, "[key]")
        return "".join(filter(str.isprintable, " ".join(text.split())[:300]))

    def _key(self) -> str:
        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise InputError(
                f"{self.key_variable} holds a character that no key has. Set it again."
            )
        return key

    def _attempt(self, path: str, body: Any, read: Any) -> Any:
        headers = {"Content-Type": "application/json", "User-Agent": "tsrt"}
        if key := self._key():
            headers["Authorization"] = f"Bearer {key}"
        data = None if body is None else json.dumps(body).encode()
        deadline = time.monotonic() + self.timeout
        try:
            try:
                reply = self._opener.open(
                    Request(self.url + path, data, headers), None, self.timeout
                )
            except HTTPError as error:
                reply = error
            with reply:
                text = _read(reply, deadline)
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                reason = f"it timed out after {self.timeout:g} s. If it is slow, raise timeout."
            else:
                reason = f"{self.quote(str(cause))}. Check the URL, and that the server is up."
            raise _Passing(reason) from None
        if reply.status != 200:
            raise self._failure(reply, path, text)
        try:
            return read(json.loads(text))
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise _Passing(f"its reply is not in OpenAI's format: {self.quote(text)}") from None

    def _failure(self, reply: HTTPResponse, path: str, text: str) -> Exception:
        status = reply.status
        said = f"HTTP {status} {self.quote(text)}".strip()
        if status in _PASSING:
            asked = reply.headers.get("Retry-After", "")
            return _Passing(said, float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else 0.0)
        mend = ""
        if status in (401, 403):
            mend = f"Put a valid key in the environment variable {self.key_variable}."
        elif status in (404, 405):
            mend = "Check the model's name, and the URL, which usually ends in /v1."
        elif 300 <= status < 400:
            mend = "Redirects are not followed: give the final URL."
        elif "response_format" in text or "json_schema" in text:
            mend = "If the server takes no JSON schema, set structured=False."
        return ServerError(f"{self.url}{path} refused the request: {said}. {mend}".strip())


def _read(reply: HTTPResponse, deadline: float) -> str:
    """The socket's time-out is for silence, so a reply that trickles needs the deadline too."""
    received = bytearray()
    while chunk := reply.read1(1 << 16):
        received += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(received) > MAX_REPLY_BYTES:
            raise ServerError(
                f"The server's reply is over {MAX_REPLY_BYTES >> 20} MB. Check the URL."
            )
    return received.decode(errors="replace")


def _checked(url: str, key_variable: str) -> str:
    """The base of the API. No message repeats the URL, in case it holds a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise InputError("The URL must look like http://host:8000/v1.")
    if "@" in parts.netloc or parts.query:
        raise InputError(f"The URL must hold no password or query. Put a key in {key_variable}.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"
