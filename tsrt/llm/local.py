"""A transformers causal model, sampled in this process."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import torch

from tsrt.errors import InputError, warn
from tsrt.llm.chat import Chat
from tsrt.llm.constraints import Choice, Constraint, Numbers
from tsrt.llm.engine import Engine, PackedEngine
from tsrt.llm.fallback import TransformersEngine
from tsrt.llm.grammars import DONE, ChoiceGrammar, Grammar, NumbersGrammar, numeric_spellings
from tsrt.llm.interface import LLM, MAX_TOKENS, Request, Samples
from tsrt.llm.loading import load_pretrained
from tsrt.llm.prompts import read_prompt
from tsrt.llm.sampling import Row, batches, complete
from tsrt.llm.weights import obstacle, unwrap
from tsrt.models.hardware import FLOATS, PRECISIONS, resolve_device, resolve_precision
from tsrt.ops.backends import Backend
from tsrt.ops.linear import float_type

logger = logging.getLogger(__name__)
KEPT_GRAMMARS = 256
_PRECISIONS = (*FLOATS, "int16")


class LocalLLM(LLM):
    """Samples from `model`, which may be wrapped by peft, DDP or FSDP2.

    A Llama, Mistral, Qwen2 or Qwen3 model is copied into packed layers, on `device` and in
    `precision`. Any other runs its own forward, where it is. Without a tokenizer, prompts must be
    ids or embeddings, and the texts are empty. `backend` forces the packed layers' attention.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        *,
        backend: Backend = "auto",
    ) -> None:
        model = _causal_model(model)
        place = resolve_device(device)
        dtype = PRECISIONS[resolve_precision(precision, place, _PRECISIONS)]
        self._lock = threading.Lock()
        self._engine: Engine
        with self._exclusive():
            if reason := obstacle(model):
                logger.info("Sampling through the model's own, slower forward: %s.", reason)
                self._engine = TransformersEngine(model)
            else:
                self._engine = PackedEngine(model, place, dtype, backend)
        self.packed = reason is None
        self.device = self._engine.device
        self.vocabulary, self.width = model.get_input_embeddings().weight.shape
        self.context_length = _context_length(model.config.get_text_config())
        stops = model.generation_config.eos_token_id
        self.chat = Chat(tokenizer, [stops] if isinstance(stops, int) else stops or ())
        self._grammars: dict[Constraint, Grammar] = {}

    @classmethod
    def from_pretrained(
        cls, name: str | PathLike[str], device: str | torch.device = "auto", precision: str = "auto"
    ) -> Self:
        """Load a hub name or a folder."""
        place = resolve_device(device)
        precision = resolve_precision(precision, place, _PRECISIONS)
        model, tokenizer = load_pretrained(name)  # mapped from its files, so it costs no copy
        if obstacle(model):
            del model  # casting it would round its rotary frequencies too
            model = load_pretrained(name, float_type(PRECISIONS[precision]))[0].to(place)
        return cls(model, tokenizer, place, precision)

    def refresh(self, model: Any) -> None:
        """Take the weights that `model` has now. Under FSDP2, call this on every rank."""
        model = _causal_model(model)
        if self.packed and (reason := obstacle(model)):
            raise InputError(f"Cannot refresh from this model: {reason}. Make a new LocalLLM.")
        with self._exclusive():
            self._engine.refresh(model)

    def release(self) -> None:
        """Free the cache and the graphs that a GPU keeps from call to call."""
        with self._exclusive():
            self._engine.release()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with (
            self._lock,
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield

    def _answer(self, requests: list[Request], advance: Callable[[float], None]) -> list[Samples]:
        with self._exclusive():
            groups = [self._rows(request, index) for index, request in enumerate(requests)]
            for batch in batches([row for rows in groups for row in rows], self._engine):
                try:
                    stops = self.chat.stop_tokens
                    complete(batch, self._engine, requests[0].temperature, stops, advance)
                finally:
                    self._engine.end()
            results = [self._collect(*pair) for pair in zip(requests, groups, strict=True)]
        if dropped := sum(result.dropped for result in results):
            warn(
                f"Dropped {dropped:,} answers that ran past the model's context of "
                f"{self.context_length:,} tokens. Shorten the prompt or the answer."
            )
        return results

    def _rows(self, request: Request, index: int) -> list[Row]:
        name = f"prompts[{index}]"
        prompt = read_prompt(request.prompt, name, self.chat, self.vocabulary, self.width)
        prompt = prompt.detach().cpu()
        form, room = request.constraint, self.context_length - len(prompt)
        least = form.count if isinstance(form, Numbers) else 1
        if room < least:
            raise InputError(
                f"{name} has {len(prompt):,} tokens, which leaves no room for the answer "
                f"in the model's context of {self.context_length:,}. Shorten it."
            )
        grammar = self._grammar(form) if form else None
        limit = min(form.longest if form else request.max_tokens, room)
        return [
            Row(prompt, limit, grammar, request.random(sample), grammar and grammar.start)
            for sample in range(request.samples)
        ]

    @cached_property
    def _spellings(self) -> dict[int, str]:
        return numeric_spellings(self.chat)

    def _grammar(self, form: Constraint) -> Grammar:
        grammar = self._grammars.pop(form, None)
        if grammar is None:
            if isinstance(form, Numbers):
                grammar = NumbersGrammar(form, self._spellings, self.chat.stop_tokens)
            elif isinstance(form, Choice):
                grammar = ChoiceGrammar(form, self.chat)
            else:
                raise InputError("A local model takes Number, Numbers or Choice as a constraint.")
        if grammar.allowed[-1] >= self.vocabulary:
            raise InputError("The tokenizer has tokens that the model lacks. Give the model's own.")
        self._grammars[form] = grammar
        if len(self._grammars) > KEPT_GRAMMARS:
            del self._grammars[next(iter(self._grammars))]
        return grammar

    def _collect(self, request: Request, drawn: list[Row]) -> Samples:
        form, grammar = request.constraint, drawn[0].grammar
        rows = [row for row in drawn if row.state is DONE or not grammar]
        shape = (len(rows), max((len(row.tokens) for row in rows), default=0))
        tokens, logprobs = np.full(shape, -1), np.zeros(shape, dtype=np.float32)
        mask = np.ones((*shape, len(grammar.allowed) if grammar else 0), dtype=bool)
        texts = []
        for index, row in enumerate(rows):
            steps = len(row.tokens)
            tokens[index, :steps], logprobs[index, :steps] = row.tokens, row.logprobs
            if grammar:
                mask[index, :steps] = row.masks
                texts.append(grammar.text(row.tokens))
            else:
                texts.append(self.chat.decode(row.tokens[: steps - (row.state is DONE)]))
        return Samples(
            texts=texts,
            values=[form.parse(text) if form else text for text in texts],
            finished=[row.state is DONE for row in rows],
            dropped=len(drawn) - len(rows),
            temperature=request.temperature,
            prompt=drawn[0].prompt,
            tokens=torch.from_numpy(tokens),
            logprobs=torch.from_numpy(logprobs),
            allowed=torch.tensor(grammar.allowed) if grammar else None,
            mask=torch.from_numpy(mask) if grammar else None,
        )


def _causal_model(model: Any) -> Any:
    if isinstance(model, torch.nn.Module):
        model = unwrap(model)
        if hasattr(model, "active_peft_config"):
            raise InputError("Prompt and prefix tuning are not supported. Use LoRA or full tuning.")
        if hasattr(model, "generate") and not model.config.is_encoder_decoder:
            return model
    raise InputError(
        f"model must be a transformers causal language model, not a {type(model).__name__}. "
        "For a name or a folder, use LocalLLM.from_pretrained."
    )


def _context_length(config: Any) -> int:
    length = getattr(config, "max_position_embeddings", None) or MAX_TOKENS
    rotation = getattr(config, "rope_parameters", None) or {}
    if rotation.get("rope_type") == "longrope":  # past this, it would need its whole cache redone
        length = rotation.get("original_max_position_embeddings", length)
    return length
