"""What local and remote models share: the `sample` call, its checks and its result."""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from tsrt.errors import InputError, whole_number
from tsrt.llm.constraints import Constraint
from tsrt.progress import progress_bar

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages | Sequence[int] | np.ndarray | Tensor
MAX_SAMPLES = 4096
MAX_TOKENS = 131_072


@dataclass(frozen=True)
class Samples:
    """The answers to one prompt. The tensors are on the CPU, and only a local model gives them.

    `token_logprobs(hidden, head, tokens, temperature=, allowed=, mask=)`, with these fields, scores
    the answers under the distribution that they were drawn from.
    """

    texts: list[str]
    values: list[Any]  # as the constraint parses them; with no constraint, the texts
    finished: list[bool]  # False where free text was cut short
    dropped: int  # answers that did not parse; they are in no other field
    temperature: float
    prompt: Tensor | None = field(default=None, repr=False)  # the ids or embeddings that were run
    tokens: Tensor | None = field(default=None, repr=False)  # [answers, steps], padded with -1
    logprobs: Tensor | None = field(default=None, repr=False)  # likewise, padded with 0
    allowed: Tensor | None = field(default=None, repr=False)  # [choices]: the constraint's ids
    mask: Tensor | None = field(default=None, repr=False)  # [answers, steps, choices]: those open

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True)
class Request:
    prompt: Any
    samples: int
    max_tokens: int
    temperature: float
    constraint: Constraint | None
    seed: int

    def random(self, sample: int) -> np.random.Generator:
        """One answer's own stream, which neither its neighbours nor their number affect."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(sample,)))


class LLM(ABC):
    """A language model that answers prompts."""

    def sample(
        self,
        prompts: Sequence[Prompt] | np.ndarray | Tensor,
        samples: int = 1,
        *,
        max_tokens: int = 256,
        temperature: float = 1.0,
        constraint: Constraint | Sequence[Constraint | None] | None = None,
        seed: int | Sequence[int] | None = None,
        progress: bool = True,
    ) -> list[Samples]:
        """Draw `samples` answers to each prompt.

        A prompt is a user's message or a list of chat messages. A local model also takes token
        ids, or embeddings [tokens, width], and runs them as they are.

        `constraint` and `seed` are one for all prompts, or a list with one each. `max_tokens`
        bounds free text; a constrained answer is bounded by its form. Temperature 0 is greedy.
        """
        if isinstance(prompts, str) or not _is_list(prompts):
            raise InputError("prompts must be a list. For one prompt, give [prompt].")
        if any(isinstance(prompt, Mapping) for prompt in prompts):
            raise InputError("Each prompt is a list of messages. For one chat, give [messages].")
        samples = whole_number("samples", samples, most=MAX_SAMPLES)
        max_tokens = whole_number("max_tokens", max_tokens, most=MAX_TOKENS)
        if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
            raise InputError(f"temperature must be a number, 0 or more, not {temperature!r}.")
        requests = [
            Request(prompt, samples, max_tokens, float(temperature), _checked(form), _seed(number))
            for prompt, form, number in zip(
                prompts,
                _one_each("constraint", constraint, len(prompts)),
                _one_each("seed", seed, len(prompts)),
                strict=True,
            )
        ]
        with progress_bar("Sampling", len(requests) * samples, progress) as advance:
            return self._answer(requests, advance)

    @abstractmethod
    def _answer(self, requests: list[Request], advance: Callable[[float], None]) -> list[Samples]:
        """Answer each request, and advance by one for each answer."""


def as_messages(prompt: Any) -> list[dict[str, Any]] | None:
    """A prompt's chat messages, or None if it is not made of text."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if not isinstance(prompt, Sequence) or not any(isinstance(m, Mapping) for m in prompt):
        return None
    for message in prompt:
        if not (
            isinstance(message, Mapping)
            and message.get("role") in ("system", "user", "assistant")
            and isinstance(message.get("content"), str | list | tuple)
        ):
            raise InputError(
                'A chat message is {"role": "system", "user" or "assistant", "content": text}, '
                f"not {message!r:.80}."
            )
    return [{"role": message["role"], "content": _content(message)} for message in prompt]


def _content(message: Mapping[str, Any]) -> Any:
    """OpenAI's {"text": ...} parts are text, and content of text alone is joined."""
    parts = [message["content"]] if isinstance(message["content"], str) else message["content"]
    parts = [part.get("text", part) if isinstance(part, Mapping) else part for part in parts]
    return "".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def _one_each(name: str, value: Any, count: int) -> Sequence[Any]:
    if isinstance(value, str) or not _is_list(value):
        return [value] * count
    if len(value) != count:
        raise InputError(
            f"{name} lists {len(value):,} values for {count:,} prompts. Give one, or one each."
        )
    return value


def _checked(constraint: Any) -> Constraint | None:
    if constraint is None or isinstance(constraint, Constraint):
        return constraint
    raise InputError(
        f"constraint must be Number(), Numbers(count) or Choice(options), not {constraint!r:.80}."
    )


def _seed(seed: Any) -> int:
    return secrets.randbits(64) if seed is None else whole_number("seed", seed, least=0)
