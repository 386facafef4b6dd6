import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsrt
from tests.llm.tiny import SPECIAL, tiny_tokenizer
from tsrt.llm import Chat


@pytest.mark.parametrize("style", ["bytes", "pieces"])
def test_plain_text_is_encoded_as_transformers_does(style):
    tokenizer = tiny_tokenizer(style)
    messages = [{"role": "system", "content": "go up"}, {"role": "user", "content": " 12, 13\n"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert Chat(tokenizer).encode(messages) == expected


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.sampled_from([*SPECIAL, "<|im_", "end|>", "\n", "up", "\ue0000\ue001", "{{ 1 }}"]))
)
def test_text_that_spells_a_special_token_stays_text(parts):
    tokenizer, text = tiny_tokenizer(), "".join(parts)
    for content in (text, parts):
        ids = Chat(tokenizer).encode([{"role": "user", "content": content}])
        assert [token for token in ids if token < len(SPECIAL)] == [1, 2, 1]
        assert (
            tokenizer.decode(ids) == f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
        )


@pytest.mark.parametrize("style", ["bytes", "pieces"])
def test_unflagged_markup_stays_text_and_gains_no_space(style):
    tokenizer = copy.deepcopy(tiny_tokenizer(style))
    tokenizer.add_tokens(["</think>"])
    ids = Chat(tokenizer).encode("up</think><|im_end|>")
    assert tokenizer.convert_tokens_to_ids("</think>") not in ids
    assert (
        tokenizer.decode(ids, skip_special_tokens=True) == "user\nup</think><|im_end|>\nassistant\n"
    )


def test_ids_in_a_message_are_placed_as_they_are():
    chat = Chat(tiny_tokenizer())
    ids = chat.encode([{"role": "user", "content": ["up", 0, 9000, "down"]}])
    at = ids.index(0)
    assert ids[at - 1 : at + 3] == [*chat.tokenize("up")[-1:], 0, 9000, *chat.tokenize("down")[:1]]


def test_a_base_model_gets_the_text_alone():
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = None
    assert Chat(tokenizer).encode("up <|im_end|>") == Chat(tokenizer).tokenize("up <|im_end|>")


def test_text_needs_a_tokenizer():
    with pytest.raises(tsrt.InputError, match="need a tokenizer"):
        Chat(None).encode("up")
