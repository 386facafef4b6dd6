"""Text to token ids and back. Only the chat template can write a special token."""

import re
import secrets
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from tsrt.errors import InputError, whole_number
from tsrt.llm.interface import Messages, as_messages

_MARKUP = re.compile(r"<.+>|\[.+\]")  # Qwen3 does not flag <think> or <tool_call> as special


class Chat:
    """A transformers tokenizer, with the tokens that end an answer. Add its tokens beforehand."""

    def __init__(self, tokenizer: Any, stop_tokens: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        own = getattr(tokenizer, "eos_token_id", None)
        self.stop_tokens = tuple(dict.fromkeys([*([] if own is None else [own]), *stop_tokens]))

    @property
    def tokenizer(self) -> Any:
        if self._tokenizer is None:
            raise InputError("Text and constraints need a tokenizer. Give one with the model.")
        return self._tokenizer

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        added = self.tokenizer.added_tokens_decoder.items()
        named = zip(self.tokenizer.all_special_tokens, self.tokenizer.all_special_ids, strict=True)
        marks = {
            t.content: index for index, t in added if t.special or _MARKUP.fullmatch(t.content)
        }
        return marks | dict(named)

    def tokenize(self, text: str) -> list[int]:
        """The ids of plain text, with no template and no special token."""
        return self._literal(text, first=True)

    def decode(self, tokens: Sequence[int]) -> str:
        if self._tokenizer is None:
            return ""
        return self._tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def encode(self, prompt: str | Messages) -> list[int]:
        """The ids of a user's message, or of chat messages, up to where the answer starts.

        A message's content may be a list of texts and token ids. The ids are placed as they are,
        which is how a caller adds special tokens of its own, or keeps room for embeddings.
        """
        messages = as_messages(prompt)
        if messages is None:
            raise InputError(f"A prompt to encode is text or chat messages, not {prompt!r:.80}.")
        # Stand-ins carry ids, and text that spells a special token, through the template.
        mark, hidden = secrets.token_hex(8), list[str | int]()

        def hide(part: str | int) -> str:
            hidden.append(part)
            return f"\ue000{mark}{len(hidden) - 1}\ue001"

        for message in messages:
            message["content"] = "".join(
                self._special.sub(lambda match: hide(match[0]), part)
                if isinstance(part, str)
                else hide(whole_number("A token id in a message", part, least=0))
                for part in _joined(message["content"])
            )
        text = self._render(messages)
        if not hidden:
            return self._ids(text)

        parts: list[str | int] = []
        for index, piece in enumerate(re.split(f"\ue000{mark}(\\d+)\ue001", text)):
            if index % 2:
                parts.append(hidden[int(piece)])
            else:
                words = enumerate(self._special.split(piece))
                parts += [self.special_tokens[word] if i % 2 else word for i, word in words]
        ids: list[int] = []
        for part in _joined(parts):
            ids += self._literal(part, first=not ids) if isinstance(part, str) else [part]
        return ids

    def _literal(self, text: str, first: bool) -> list[int]:
        """Text is cut one character into each special token that it spells, so none can match."""
        cuts = [match.start() + 1 for match in re.finditer(f"(?={self._special.pattern})", text)]
        ids: list[int] = []
        for start, end in pairwise([0, *cuts, len(text)]):
            anchor = "" if first and not start else self._anchor
            ids += self._ids(anchor + text[start:end])[bool(anchor) :]
        return ids

    @cached_property
    def _anchor(self) -> str:
        """A token to put before a later piece, since SentencePiece adds a space to a first one."""
        added = self.tokenizer.added_tokens_decoder.values()
        return next((t.content for t in added if t.special and not (t.rstrip or t.single_word)), "")

    @cached_property
    def _special(self) -> re.Pattern[str]:
        names = sorted(self.special_tokens, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def _ids(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The text is not valid Unicode: {error}.") from error
        options = {"add_special_tokens": False, "split_special_tokens": False, "verbose": False}
        return self.tokenizer(text, **options)["input_ids"]

    def _render(self, messages: list[dict[str, Any]]) -> str:
        from jinja2 import TemplateError

        if not self.tokenizer.chat_template:  # a base model continues the text itself
            starts = self.tokenizer("")["input_ids"][:1] == [self.tokenizer.bos_token_id]
            text = "\n\n".join(message["content"] for message in messages)
            return self.tokenizer.bos_token + text if starts else text
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses the messages: {error}") from error


def _joined(parts: str | Sequence[Any]) -> list[Any]:
    """The parts, with neighbouring texts made one."""
    joined: list[Any] = []
    for part in [parts] if isinstance(parts, str) else parts:
        if isinstance(part, str) and joined and isinstance(joined[-1], str):
            joined[-1] += part
        else:
            joined.append(part)
    return joined
