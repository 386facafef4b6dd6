"""A model behind an OpenAI-compatible URL: vLLM, llama.cpp, `transformers serve` and others."""

import json
import logging
import re
import threading
from collections.abc import Callable
from numbers import Real
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import unquote

from tsrt.errors import InputError, warn, whole_number
from tsrt.llm.constraints import Choice, Constraint, Numbers
from tsrt.llm.interface import LLM, Request, Samples, as_messages
from tsrt.llm.transport import Endpoint

logger = logging.getLogger(__name__)
JSON_TOKENS = 32  # for the object around a constrained answer
MAX_TIMEOUT = 86_400
# The server tokenizes, so text that looks like a common family's special token is broken up.
_SPECIAL = re.compile(
    r"<(?=[|\uff5c]|/?s>|(?:bos|eos|pad|unk|(?:start|end)_of_\w+)>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)


class _Reply(NamedTuple):
    text: str | None
    finished: bool


class RemoteLLM(LLM):
    """Asks the chat API at `url`, one request an answer, `concurrency` at a time.

    The model is `model`, or what follows # in the URL, or the only one that the server lists. The
    key, if any, is read from the environment variable `key_variable`. With `structured`, a
    constraint is sent as a JSON schema; either way, an answer that does not parse is dropped.
    """

    url: str
    model: str
    structured: bool
    concurrency: int
    _endpoint: Endpoint

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        key_variable: str = "TSRT_LLM_API_KEY",
        timeout: float = 120.0,
        retries: int = 3,
        concurrency: int = 8,
        structured: bool = True,
    ) -> None:
        if not isinstance(timeout, Real) or not 0 < timeout <= MAX_TIMEOUT:
            raise InputError(f"timeout is in seconds, above 0 and up to a day, not {timeout!r}.")
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", key_variable):
            raise InputError("key_variable is an environment variable's name, in capitals.")
        url, _, named = url.partition("#")
        retries = whole_number("retries", retries, least=0, most=20)
        self._endpoint = Endpoint(url, key_variable, float(timeout), retries)
        self.url, self.structured = self._endpoint.url, structured
        self.concurrency = whole_number("concurrency", concurrency, most=512)
        self.model = model or unquote(named) or self._only_model()

    def _only_model(self) -> str:
        names = self._endpoint.call("/models", None, _read_names, threading.Event())
        if len(names) != 1:
            raise InputError(
                f"{self.url} lists {len(names)} models. Name one, as {self.url}#NAME. "
                + self._endpoint.quote(", ".join(names))
            )
        logger.info("Using the server's only model, %s.", self._endpoint.quote(names[0]))
        return names[0]

    def _answer(self, requests: list[Request], advance: Callable[[float], None]) -> list[Samples]:
        bodies = []
        for index, request in enumerate(requests):
            body = self._body(request, index)
            seeds = (int(request.random(k).integers(2**31)) for k in range(request.samples))
            bodies += [{**body, "seed": seed} for seed in seeds]
        replies = iter(self._ask(bodies, advance))
        results = [_collect(r, [next(replies) for _ in range(r.samples)]) for r in requests]
        if dropped := sum(result.dropped for result in results):
            warn(f"Dropped {dropped:,} of {len(bodies):,} answers, which did not parse.")
        return results

    def _body(self, request: Request, index: int) -> dict[str, Any]:
        messages, form = as_messages(request.prompt), request.constraint
        if messages is None or not all(isinstance(m["content"], str) for m in messages):
            raise InputError(
                f"prompts[{index}] is not text. Token ids and embeddings need a local model."
            )
        for message in messages:
            message["content"] = _SPECIAL.sub("\\g<0>\u200b", message["content"])
        body = {
            "model": self.model,
            "messages": messages,
            "temperature": request.temperature,
            "top_p": 1.0,
            "max_tokens": form.longest + JSON_TOKENS if form else request.max_tokens,
        }
        if form and self.structured:
            fields = {"properties": {"answer": form.schema()}, "required": ["answer"]}
            schema = {"type": "object", **fields, "additionalProperties": False}
            named = {"name": "answer", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return body

    def _ask(self, bodies: list[dict[str, Any]], advance: Callable[[float], None]) -> list[_Reply]:
        """The first failure ends the call. Daemon threads, since a pool would wait out a hang."""
        jobs, taking, stop = enumerate(bodies), threading.Lock(), threading.Event()
        done: SimpleQueue[tuple[int, _Reply] | Exception] = SimpleQueue()

        def work() -> None:
            while not stop.is_set():
                with taking:
                    index, body = next(jobs, (0, None))
                if body is None:
                    return
                try:
                    reply = self._endpoint.call("/chat/completions", body, _read_reply, stop)
                except Exception as error:
                    return done.put(error)
                done.put((index, reply))

        replies: dict[int, _Reply] = {}
        try:
            for _ in range(min(self.concurrency, len(bodies))):
                threading.Thread(target=work, daemon=True).start()
            for _ in bodies:
                if isinstance(outcome := done.get(), Exception):
                    raise outcome
                replies[outcome[0]] = outcome[1]
                advance(1)
        finally:
            stop.set()
        return [replies[index] for index in range(len(bodies))]


def _read_names(listing: Any) -> list[str]:
    return [str(model["id"]) for model in listing["data"]]


def _read_reply(reply: Any) -> _Reply:
    choice = reply["choices"][0]
    text = choice["message"].get("content")
    finished = choice.get("finish_reason") not in ("length", "content_filter")
    return _Reply(text if isinstance(text, str) else None, finished)


def _collect(request: Request, replies: list[_Reply]) -> Samples:
    form, texts, values, ends = request.constraint, [], [], []
    for text, finished in replies:
        if text is None or (form and not finished):  # a number cut short would still parse
            continue
        text = _plain(text, form) if form else text
        if (value := form.parse(text) if form else text) is not None:
            texts.append(text)
            values.append(value)
            ends.append(finished)
    return Samples(texts, values, ends, len(replies) - len(texts), request.temperature)


def _plain(text: str, form: Constraint) -> str:
    """The answer as a local model writes it: out of any reasoning, code fence and JSON."""
    text = _THINKING.sub("", text).strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    if form.parse(text) is not None and not _groups_thousands(text, form):
        return text
    try:
        value = json.loads(text)["answer"]
    except (LookupError, RecursionError, TypeError, ValueError):
        return _respelled(text, form)
    return (
        value if isinstance(value, str) else json.dumps(value).removeprefix("[").removesuffix("]")
    )


def _respelled(text: str, form: Constraint) -> str:
    """Dropping "Up", or a typeset minus sign, would skew the answers that are left."""
    if isinstance(form, Choice):
        said = text.removesuffix(".").casefold()
        matches = [option for option in form.options if option.casefold() == said]
        return matches[0] if len(matches) == 1 else text
    return "" if _groups_thousands(text, form) else text.replace("\u2212", "-")


def _groups_thousands(text: str, form: Constraint) -> bool:
    """Neither "1,250, 980" nor "1,000,2" is three numbers, though "1,250,980" may be."""
    pattern = r"\d,\d{3}\b" if ", " in text else r"\d,0\d\d\b"
    return isinstance(form, Numbers) and re.search(pattern, text) is not None
