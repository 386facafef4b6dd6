"""Asking a language model for forecasts, with the text held to a budget of tokens."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tsrt.context.cases import Case, named
from tsrt.context.config import MAX_SAMPLES, MAX_TEXT_TOKENS
from tsrt.context.prompts import Passage, PromptStyle, Question, ask, passages_of
from tsrt.context.trust import LEAST_ANSWERS
from tsrt.data.tasks import Floats
from tsrt.errors import warn, whole_number
from tsrt.llm import LLM, Chat, LocalLLM, Numbers

BYTES_A_TOKEN = 3  # assumed of a server, whose tokenizer is out of reach
LONGEST_TOKEN = 32  # characters; spares tokenizing text that cannot fit


@dataclass(frozen=True)
class Prompter:
    """Writes the same questions for training and for forecasts."""

    style: PromptStyle
    text_tokens: int
    chat: Chat | None = None

    def question(self, case: Case) -> Question:
        return ask(case, self._fitted(case), self.style)

    def has_text(self, case: Case) -> bool:
        return bool(passages_of(case, self.style))

    def warn_of_cuts(self, cases: Sequence[Case]) -> None:
        if cut := [c for c in cases if self._fitted(c) != passages_of(c, self.style)]:
            warn(
                f"The text for {named(cut)} was cut to its newest "
                f"{self.text_tokens:,} tokens. To keep more, raise text_tokens (--text-tokens)."
            )

    def _fitted(self, case: Case) -> list[Passage]:
        """The newest passages that fit. The oldest of them may have lost its start."""
        kept, room = [], self.text_tokens
        for passage in reversed(passages_of(case, self.style)):
            text = passage.text
            if len(text) > room * LONGEST_TOKEN or (size := self._count(text)) > room:
                if ending := _ending(text, room, self._count):
                    kept.append(passage._replace(text=ending))
                break
            kept.append(passage)
            room -= size
        return kept[::-1]

    def _count(self, text: str) -> int:
        if self.chat is None:
            return -(-len(text.encode(errors="replace")) // BYTES_A_TOKEN)
        return len(self.chat.tokenize(text))


def _ending(text: str, room: int, count: Callable[[str], int]) -> str:
    """The longest end of `text` within `room` tokens, from the start of a word if it has one."""
    starts = range(max(len(text) - room * LONGEST_TOKEN, 0), len(text) + 1)
    start = starts[bisect_left(starts, True, key=lambda at: count(text[at:]) <= room)]
    _, space, words = text[max(start - 1, 0) :].partition(" ")
    return words if space and count(words) <= room else text[start:]


class Reader:
    """Draws a language model's forecasts of cases."""

    def __init__(
        self, llm: LLM, style: PromptStyle, text_tokens: int, samples: int, seed: int
    ) -> None:
        self.llm, self.seed = llm, whole_number("seed", seed, least=0)
        self.samples = whole_number("samples", samples, LEAST_ANSWERS, MAX_SAMPLES)
        chat, most = None, MAX_TEXT_TOKENS
        if isinstance(llm, LocalLLM):
            chat, most = llm.chat, llm.context_length - 1
        self.prompter = Prompter(style, whole_number("text_tokens", text_tokens, most=most), chat)

    def read(self, cases: Sequence[Case], progress: bool = False) -> list[Floats]:
        """Each case's usable answers, in its own units: [answers, horizon]."""
        if not cases:
            return []
        questions = [self.prompter.question(case) for case in cases]
        # A tight form makes a local model brief. A server's answers would only be dropped by it.
        is_local = isinstance(self.llm, LocalLLM)
        forms = [q.notation.form if is_local else Numbers(q.notation.form.count) for q in questions]
        drawn = self.llm.sample(
            [question.messages for question in questions],
            self.samples,
            constraint=forms,
            seed=[case.seed(self.seed) for case in cases],
            progress=progress,
        )
        return [q.notation.read(group.values) for q, group in zip(questions, drawn, strict=True)]
