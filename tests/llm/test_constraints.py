import itertools
import re

import numpy as np
import pytest

import tsrt
from tests.llm.tiny import assert_drawn_from, tiny_model, tiny_tokenizer
from tsrt.llm import Chat, Choice, LocalLLM, Number, Numbers
from tsrt.llm.grammars import DONE, NumbersGrammar, numeric_spellings

STYLES = ["bytes", "pieces"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("form", "number"),
    [
        (Number(), r"-?(0|[1-9]\d{0,14})(\.\d{1,6})?"),
        (Numbers(7, digits=3, decimals=2), r"-?(0|[1-9]\d{0,2})(\.\d{1,2})?"),
        (Numbers(2, digits=1, decimals=0, negative=False), r"\d"),
    ],
)
def test_every_sample_parses(model, style, form, number):
    tokenizer = tiny_tokenizer(style)
    llm = LocalLLM(model, tokenizer, "cpu", "float32")
    (group,) = llm.sample(["go"], 64, max_tokens=1, temperature=3.0, constraint=form, seed=0)
    assert (len(group), group.dropped, all(group.finished)) == (64, 0, True)
    for row, text, value in zip(group.tokens, group.texts, group.values, strict=True):
        assert re.fullmatch(f"{number}(, ?{number}){{{form.count - 1}}}", text)
        assert (
            tokenizer.decode(row[row >= 0], skip_special_tokens=True).strip().rstrip(".,") == text
        )
        assert np.ravel(value).tolist() == [float(piece) for piece in text.split(",")]
    assert_drawn_from(model, [group])


@pytest.mark.parametrize("style", STYLES)
def test_a_token_is_open_exactly_when_an_answer_can_follow(style):
    chat = Chat(tiny_tokenizer(style))
    spellings = numeric_spellings(chat)
    assert any(re.search(r"\d\d", text) for text in spellings.values())
    assert any(re.search(r"\d,|, ?\d", text) for text in spellings.values())
    grammar = NumbersGrammar(Numbers(4, digits=3, decimals=2), spellings, chat.stop_tokens)
    whole = r" ?-?(0|[1-9]\d{0,2})"
    answer = re.compile(rf"({whole}(\.\d{{1,2}})?,){{3}}{whole}(\.\d{{0,2}})?[, \n]\s*")
    endings = ["", *(a + ",0" * n + "\n" for a, n in itertools.product(["", "0"], range(4)))]
    rng = np.random.default_rng(0)
    for _ in range(10):
        state, text = grammar.start, ""
        while state is not DONE:
            longer = [text + grammar.spellings[token] for token in grammar.allowed]
            viable = [any(answer.fullmatch(x + ending) for ending in endings) for x in longer]
            assert grammar.mask(state).tolist() == viable, text
            choice = rng.choice(np.flatnonzero(viable))
            state, text = grammar.step(state, grammar.allowed[choice]), longer[choice]
        assert answer.fullmatch(text)


@pytest.mark.parametrize("style", STYLES)
def test_a_choice_reaches_every_option_and_nothing_else(model, style):
    options = ["up", "up or down", "up.", "1", "10", "<|im_end|>"] + ["naïve 上"] * (
        style == "bytes"
    )
    llm = LocalLLM(model, tiny_tokenizer(style), "cpu", "float32")
    (group,) = llm.sample(["go"], 128, temperature=50.0, constraint=Choice(options), seed=0)
    assert set(group.values) == set(options)
    assert_drawn_from(model, [group])


def test_only_the_allowed_logits_are_computed():
    model = tiny_model()
    model.lm_head.weight.data[0] = np.nan
    llm = LocalLLM(model, tiny_tokenizer(), "cpu")
    assert len(llm.sample(["go"], 2, constraint=Number())[0]) == 2
    assert llm._engine.decoder._whole_head is None


@pytest.mark.parametrize(
    ("form", "text", "value"),
    [
        (Number(), " -1.5e3.\n", -1500.0),
        (Number(), "0", 0.0),
        (Number(), "1,200", None),
        (Number(), "about 3", None),
        (Number(), "nan", None),
        (Number(), "1e999", None),
        (Number(), "1_0", None),
        (Number(negative=False), "-1", None),
        (Number(decimals=0), "1.5", None),
        (Numbers(2), "[1, 2.5]", [1.0, 2.5]),
        (Numbers(2), "1", None),
        (Numbers(2), "1, 2, 3", None),
        (Choice(["a", "b."]), " a.", "a"),
        (Choice(["a", "b."]), "b.", "b."),
        (Choice(["a", "b"]), "a or b", None),
    ],
)
def test_parsing_is_strict(form, text, value):
    assert form.parse(text) == value


@pytest.mark.parametrize(
    "make",
    [
        lambda: Numbers(0),
        lambda: Numbers(10**6),
        lambda: Number(decimals=-1),
        lambda: Choice([]),
        lambda: Choice("abc"),
        lambda: Choice(["a", ""]),
        lambda: Choice([1, 2]),
    ],
)
def test_impossible_forms_are_refused(make):
    with pytest.raises(tsrt.InputError):
        make()
