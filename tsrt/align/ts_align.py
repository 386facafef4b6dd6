"""TSAlign: series and questions in, checked answers out."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Protocol, Self, cast, overload

import torch
from torch import Tensor

from tsrt.align import MAX_CHANNELS
from tsrt.align.answers import Answer
from tsrt.align.checkpoint import Origin, load_encoder, load_projector, read_config, save_network
from tsrt.align.encoding import ShapeTunnel
from tsrt.align.language import CAPTION_PROMPT, check_caption, check_reply, match_question
from tsrt.align.language.matching import lacks_channels
from tsrt.align.metrics import Channels, as_channels
from tsrt.align.network import Network
from tsrt.align.projector import SoftTokens
from tsrt.align.prompts import Prompter, without_placeholders
from tsrt.data.wording import listed
from tsrt.errors import InputError, warn, whole_number
from tsrt.llm import Constraint, LocalLLM, load_pretrained
from tsrt.llm.interface import MAX_TOKENS
from tsrt.llm.weights import obstacle
from tsrt.models.exported.manifest import is_exported
from tsrt.models.hardware import resolve_device, resolve_precision
from tsrt.progress import progress_bar
from tsrt.training.scoring import joined_prompt

ANSWER_TOKENS = 192
MAX_PATCHES = 4096  # of a channel
MAX_QUESTIONS, MAX_CHARACTERS = 1024, 20_000  # of one series; of a question or a name
PROMPT_ROWS = 65_536  # about as many tokens are embedded at a time
Names = Sequence[Any] | None


class Tunnel(Protocol):
    patch_length: int

    def __call__(self, series: Sequence[Channels]) -> list[SoftTokens]: ...


class TSAlign:
    """Answers questions about series, and captions them. Threads may share one.

    A series is [time], [channels, time], a dict of channels, or a pandas Series or frame.
    NaN is missing. Decoding is greedy.
    """

    def __init__(
        self,
        llm: str | PathLike[str],
        tunnel: Tunnel,
        origin: Origin,
        device: str | torch.device = "auto",
        precision: str = "auto",
    ) -> None:
        """Use `from_pretrained`. `llm` is the tuned model's folder."""
        self.tunnel, self.origin, self.metrics = tunnel, origin, origin.metrics
        self.device = resolve_device(device)
        self.precision = resolve_precision(precision, self.device)
        self._folder = llm
        self._model, self._tokenizer = load_pretrained(llm)  # mapped from its files
        own = "auto" if self.precision == "int8" else self.precision  # only the encoder has int8
        self.llm = (
            LocalLLM.from_pretrained(llm, self.device, own)
            if obstacle(self._model)
            else LocalLLM(self._model, self._tokenizer, self.device, own)
        )
        self._prompter = Prompter(self.llm.chat)

    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str] | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
    ) -> Self:
        """Load what `tsrt train align` saved, or an export of it, from a folder or the hub."""
        precision = resolve_precision(precision, resolve_device(device))
        stored = read_config(name)
        assert name is not None
        if is_exported(stored):
            from tsrt.align.exported import load

            return cast(Self, load(name, device, precision))
        projector, origin = load_projector(name)
        tunnel = ShapeTunnel(load_encoder(origin, device, precision), projector)
        return cls(name, tunnel, origin, device, precision)

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """Write the language model, its tokenizer and the projector, but not the encoder."""
        network = Network(cast(ShapeTunnel, self.tunnel).unpacked, self._model)
        save_network(folder, network, self._tokenizer, self.origin)

    def __repr__(self) -> str:
        return f"TSAlign('{self._folder}', device='{self.device}', precision='{self.precision}')"

    @overload
    def ask(
        self, series: Any, question: str, *, names: Names = ..., max_tokens: int = ...
    ) -> Answer: ...
    @overload
    def ask(
        self, series: Any, question: Sequence[str], *, names: Names = ..., max_tokens: int = ...
    ) -> list[Answer]: ...
    def ask(
        self,
        series: Any,
        question: str | Sequence[str],
        *,
        names: Names = None,
        max_tokens: int = ANSWER_TOKENS,
    ) -> Answer | list[Answer]:
        """The answer to a question, or to each of a list, which share the series' encoding.

        A question about a known metric is answered with a number or a channel's name alone.
        `max_tokens` bounds any other answer.
        """
        [answers] = self.ask_batch([series], [question], names=[names], max_tokens=max_tokens)
        return answers[0] if isinstance(question, str) else answers

    def caption(
        self, series: Any, *, names: Names = None, max_tokens: int = ANSWER_TOKENS
    ) -> Answer:
        return self.ask(series, CAPTION_PROMPT, names=names, max_tokens=max_tokens)

    def ask_batch(
        self,
        cases: Sequence[Any],
        questions: str | Sequence[str | Sequence[str]],
        *,
        names: Sequence[Names] | None = None,
        max_tokens: int = ANSWER_TOKENS,
        progress: bool = True,
    ) -> list[list[Answer]]:
        """Each series' answers. They may differ in length and in channels.

        `questions` is one for all, or has a question or a list of them for each series.
        """
        if not (isinstance(cases, list | tuple) or getattr(cases, "ndim", 0) > 1):
            raise InputError("cases must be a list of series. For one series, give [series].")
        if hasattr(cases, "columns"):
            raise InputError("A data frame is one series. Give [frame], or a list of frames.")
        asked = [questions] * len(cases) if isinstance(questions, str) else questions
        labels = [None] * len(cases) if names is None else names
        for what, given in ("questions", asked), ("names", labels):
            if not hasattr(given, "__len__") or len(given) != len(cases):
                raise InputError(f"{what} needs one entry for each of the {len(cases):,} series.")
        series, prompts = [], []
        for index, (case, own, label) in enumerate(zip(cases, asked, labels, strict=True)):
            try:
                series.append(self._series(case, label))
                prompts.append(_prompts(own, series[-1]))
            except InputError as error:
                if len(cases) == 1:
                    raise
                raise InputError(f"Series {index}: {error}") from error

        pairs = list(zip(series, prompts, strict=True))
        known = [[match_question(one, prompt) for prompt in own] for one, own in pairs]
        self._warn_of_novelty(series, {x.metric.key for own in known for x in own if x})
        forms = [[x.constraint() if x else None for x in own] for own in known]
        texts = self.generate(series, prompts, forms, max_tokens=max_tokens, progress=progress)
        return [
            [_checked(one, *reply) for reply in zip(own, written, strict=True)]
            for one, own, written in zip(series, prompts, texts, strict=True)
        ]

    def caption_batch(
        self,
        cases: Sequence[Any],
        *,
        names: Sequence[Names] | None = None,
        max_tokens: int = ANSWER_TOKENS,
        progress: bool = True,
    ) -> list[Answer]:
        found = self.ask_batch(
            cases, CAPTION_PROMPT, names=names, max_tokens=max_tokens, progress=progress
        )
        return [answer for (answer,) in found]

    def generate(
        self,
        series: list[Channels],
        prompts: list[list[str]],
        constraints: list[list[Constraint | None]],
        shapes: list[Channels] | None = None,
        *,
        max_tokens: int = ANSWER_TOKENS,
        progress: bool = False,
    ) -> list[list[str]]:
        """The model's text, unchecked. As a control, `shapes` gives each another's soft tokens."""
        whole_number("max_tokens", max_tokens, most=MAX_TOKENS)
        seen = [self._series(one) for one in shapes or series]
        groups: list[list[int]] = []
        rows = PROMPT_ROWS
        for index, (one, own) in enumerate(zip(seen, prompts, strict=True)):
            patches = one.values.shape[1] // self.tunnel.patch_length
            size = (patches + 128) * (len(own) + len(one.names))
            if (rows := rows + size) > PROMPT_ROWS:
                groups.append([])
                rows = size
            groups[-1].append(index)

        texts: list[list[str]] = [[] for _ in series]
        with progress_bar("Answering", sum(map(len, prompts)), progress) as advance:
            for group in groups:
                tokens = self.tunnel([seen[index] for index in group])
                jobs = [
                    (index, (*start, *self._prompter.ending(prompt, series[index], own)), form)
                    for index, own in zip(group, tokens, strict=True)
                    for start in [self._prompter.series(series[index], own)]
                    for prompt, form in zip(prompts[index], constraints[index], strict=True)
                ]
                longest = max((sum(map(len, runs)) for _, runs, _ in jobs), default=1)
                step = max(1, PROMPT_ROWS // longest)
                for part in (jobs[first : first + step] for first in range(0, len(jobs), step)):
                    drawn = self.llm.sample(
                        [self._embed(runs) for _, runs, _ in part],
                        max_tokens=max_tokens,
                        temperature=0,
                        constraint=[form for *_, form in part],
                        progress=False,
                    )
                    for (index, *_), samples in zip(part, drawn, strict=True):
                        texts[index].append("".join(samples.texts).strip())
                    advance(len(part))
        return texts

    def prompt_embeddings(self, series: Any, question: str, *, names: Names = None) -> Tensor:
        """The whole prompt as [tokens, width], for another engine to run the language model on."""
        one = self._series(series, names)
        [prompt] = _prompts([question], one)
        [tokens], prompter = self.tunnel([one]), self._prompter
        return self._embed((*prompter.series(one, tokens), *prompter.ending(prompt, one, tokens)))

    def check(
        self, series: Any, question: str = CAPTION_PROMPT, *, names: Names = None
    ) -> Channels:
        """Refuse and warn as `ask` would, with no model run."""
        one = self._series(series, names)
        known = match_question(one, _prompts([question], one)[0])
        self._warn_of_novelty([one], {known.metric.key} if known else set())
        return one

    @torch.no_grad()
    def _embed(self, runs: tuple[Tensor, ...]) -> Tensor:
        return joined_prompt(self._model, runs)

    def _series(self, case: Any, names: Names = None) -> Channels:
        series = as_channels(case, names)
        channels, length = series.values.shape
        if channels > MAX_CHANNELS:
            raise InputError(
                f"The series has {channels:,} channels, and TS-Align reads at most {MAX_CHANNELS}. "
                "Choose some of them, or transpose it if time is not its last axis."
            )
        most = min(MAX_PATCHES, self.llm.context_length // 2) * self.tunnel.patch_length
        if length > most:
            raise InputError(
                f"The series has {length:,} steps, and this model reads at most {most:,}. "
                "Give its last steps, or resample it."
            )
        for name, profile in zip(series.names, series.profiles, strict=True):
            if len(name) > MAX_CHARACTERS // MAX_CHANNELS:
                raise InputError(f"The channel name {name:.40}... is too long. Shorten it.")
            if not profile.count:
                raise InputError(f"The channel {name!r} has only missing values. Leave it out.")
        return series

    def _warn_of_novelty(self, series: Sequence[Channels], metrics: set[str]) -> None:
        origin = self.origin
        limits = [(origin.max_channels, "channels"), (origin.longest, "steps")]
        beyond = [
            f"more than {most:,} {unit}"
            for axis, (most, unit) in enumerate(limits)
            if any(one.values.shape[axis] > most for one in series)
        ]
        beyond += [f"the metric {key}" for key in sorted(metrics - set(origin.metrics))]
        if beyond:
            warn(
                f"This model never trained on {' or '.join(beyond)}, so expect more misses. "
                "The exact values are not affected."
            )


def _checked(series: Channels, prompt: str, text: str) -> Answer:
    is_caption = prompt == CAPTION_PROMPT
    return Answer(
        text, check_caption(series, text) if is_caption else check_reply(series, prompt, text)
    )


def _prompts(questions: Any, series: Channels) -> list[str]:
    asked = [questions] if isinstance(questions, str) else questions
    if not isinstance(asked, list | tuple) or not all(isinstance(x, str) for x in asked):
        raise InputError(f"A question is text, or a list of texts, not {questions!r:.60}.")
    whole_number("The number of questions", len(asked), most=MAX_QUESTIONS)
    whole_number("A question's length", max(map(len, asked)), 0, MAX_CHARACTERS)
    prompts = [without_placeholders(question, series) for question in asked]
    if not all(prompts):
        raise InputError('A question is blank. Ask one such as "What is the trend score?"')
    if vague := next((prompt for prompt in prompts if lacks_channels(series, prompt)), None):
        raise InputError(
            f"{vague!r} names no channel of this series. Name the one you mean, "
            f"from {listed(series.names)}."
        )
    return prompts
