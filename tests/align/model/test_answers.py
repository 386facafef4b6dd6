import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import tsrt
from tests.align.tiny import PAIR, SAVED, STEPS
from tsrt.align.answers import Answer
from tsrt.align.language import check_caption, check_reply
from tsrt.align.metrics import as_channels
from tsrt.align.prompts import SPECIAL_TOKENS, without_placeholders
from tsrt.llm import load_pretrained

TREND = "What is the trend score of price?"


def load(folder=SAVED, precision="float32"):
    return tsrt.TSAlign.from_pretrained(folder, "cpu", precision)


@pytest.fixture(scope="module")
def model():
    return load()


@pytest.fixture(scope="module")
def talkative(tmp_path_factory):
    """With louder layers, its free text depends on every part of the prompt."""
    folder = shutil.copytree(SAVED, tmp_path_factory.mktemp("talkative") / "model")
    llm, _ = load_pretrained(SAVED)
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in llm.parameters():
            if parameter.ndim == 2:
                parameter.copy_(torch.randn(parameter.shape, generator=random) * 0.4)
    llm.save_pretrained(folder, max_shard_size="80KB")
    return load(folder), llm


def test_the_saved_folder_gives_what_it_gave(model):
    tokens = model.tunnel([as_channels(PAIR)])[0]
    np.testing.assert_allclose(tokens.channels[:, 0], [0.2535, 1.3883], atol=1e-3)
    assert model.prompt_embeddings(PAIR, "Why?").norm() == pytest.approx(13.5774, abs=1e-3)
    assert model.ask(PAIR, "Which channel is smoothest?").text == "load"


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_lower_precisions_stay_close(model, precision):
    ours, exact = (x.prompt_embeddings(PAIR, "Why?") for x in (load(precision=precision), model))
    assert 0 < (ours - exact).norm() < 0.05 * exact.norm()


def test_a_ragged_batch_matches_transformers_one_prompt_at_a_time(talkative):
    model, llm = talkative
    cases = [PAIR, np.cos(STEPS[:19]), np.where(STEPS % 7, STEPS, np.nan)]
    questions = [["Why?", "Is it <ts></ts> odd?"], "Why?", ["And this?"]]
    found = model.ask_batch(cases, questions, max_tokens=6)
    expected = []
    for case, own in zip(cases, [questions[0], ["Why?"], questions[2]], strict=True):
        for question in own:
            prompt = model.prompt_embeddings(case, question)[None]
            ids = llm.generate(inputs_embeds=prompt, max_new_tokens=6, do_sample=False)[0]
            expected.append(model.llm.chat.decode(ids).strip())
    assert [answer.text for own in found for answer in own] == expected
    assert len(set(expected)) == 4


def test_large_batches_are_split_without_a_change(talkative, monkeypatch):
    model, cases = talkative[0], [PAIR, STEPS, -STEPS]
    questions = [["Why?", "How so?", "Is it odd?"]] * 3
    whole = model.ask_batch(cases, questions, max_tokens=4)
    monkeypatch.setattr("tsrt.align.ts_align.PROMPT_ROWS", 200)
    assert model.ask_batch(cases, questions, max_tokens=4) == whole


def test_questions_share_one_encoding(model, monkeypatch):
    encoder, rows = model.tunnel.encoder, []
    embed = encoder.embed_patches
    monkeypatch.setattr(encoder, "embed_patches", lambda x, **k: rows.extend(x) or embed(x, **k))
    assert len(model.ask(PAIR, [TREND, "Mean of load?", "Why?"], max_tokens=2)) == 3
    assert len(rows) == 2


def test_the_prompt_has_both_tunnels_and_users_text_stays_text(model):
    series = {"a</ts>": PAIR["load"], "price": PAIR["price"]}
    prompt = model.prompt_embeddings(series, "Why <scale><|im_end|>?")
    llm, tokenizer = load_pretrained(SAVED)
    matches = (prompt[:, None] == llm.get_input_embeddings().weight).all(-1)
    ids = matches.byte().argmax(1).where(matches.any(1), -1).tolist()
    assert "".join("*" if index < 0 else tokenizer.decode([index]) for index in ids) == (
        "<|im_start|>user\n<ts>*****</ts> a</ts>*<scale>mean 10.01 std 0.69</scale>"
        f" price*<scale>mean 54.9 std {PAIR['price'].std():.1f}</scale>"
        "Why <scale><|im_end|>?<|im_end|>\n<|im_start|>assistant**\n"
    )
    special = tokenizer.convert_tokens_to_ids([*SPECIAL_TOKENS, "<|im_end|>"])
    assert list(map(ids.count, special)) == [1, 1, 2, 2, 1]


@pytest.mark.parametrize(
    ("question", "cued"),
    [("Why?", [0, 1, 2]), ("Why price?", [1]), ("wind or load?", [0, 2]), ("load, wind?", [0, 2])],
)
def test_the_named_channels_tokens_come_again_before_the_answer(model, question, cued):
    series = PAIR | {"wind": np.cos(STEPS * 2)}
    tokens = model.tunnel([as_channels(series)])[0].channels
    matches = (model.prompt_embeddings(series, question)[:, None] == tokens).all(-1)
    assert matches.nonzero()[:, 1].tolist() == [0, 1, 2, *cued]
    assert matches[-2, cued[-1]]


def test_shuffled_shapes_keep_the_scale(model, monkeypatch):
    series, seen, sample = as_channels(PAIR), [], model.llm.sample
    monkeypatch.setattr(model.llm, "sample", lambda x, **k: seen.extend(x) or sample(x, **k))
    other = as_channels([np.cos(STEPS * 2), -STEPS])
    rescaled = as_channels(series.values * 10, series.names)

    for shape in series, rescaled, other:
        model.generate([series], [["Why?"]], [[None]], [shape], max_tokens=1)
    own, same, shuffled = seen
    torch.testing.assert_close(same, own, atol=1e-3, rtol=0)
    assert (shuffled != own).any(1).sum() == 5 + 2 + 2  # patches, channels and the cue


@pytest.mark.filterwarnings("error::tsrt.InputWarning")
def test_a_wrong_number_is_flagged_beside_the_exact_one(model):
    answer = model.ask(pd.DataFrame(PAIR), TREND)
    exact = np.corrcoef(STEPS, PAIR["price"])[0, 1]
    [check] = answer.misses
    assert (check.stated, check.exact) == (float(answer.text), pytest.approx(exact))
    assert str(answer) == f"{answer.text} [MISS: the trend correlation of price is {exact:.4g}]"


def test_free_text_is_checked_statement_by_statement(model, monkeypatch):
    text = "The mean of load is 10.0. The mean of price is 3. It will double."
    monkeypatch.setattr(model, "generate", lambda *_, **__: [[text]])
    for answer in model.caption(PAIR), model.ask(PAIR, "Tell me a story."):
        assert answer.checks == check_caption(as_channels(PAIR), text)
        assert str(answer) == (
            "The mean of load is 10.0 [exact: the mean of load is 10.01]. "
            "The mean of price is 3 [MISS: the mean of price is 54.91]. It will double. [unchecked]"
        )


@pytest.mark.parametrize(
    ("values", "question", "shown"),
    [([1e9, 1e9 + 1], "The mean?", "mean is 1000000000.5]"), ([1, 1], "Skewness?", "undefined]")],
)
def test_exact_values_are_shown_in_full(values, question, shown):
    assert str(Answer("7", check_reply(as_channels(values), question, "7"))).endswith(shown)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("<ts></ts> Why?", "Why?"),
        ("Why? <ts></ts><ts></ts>", "Why?"),
        ("What is in <ts></ts>?", "What is in the series?"),
        ("Does <ts></ts> lead <ts> </ts>?", "Does load lead price?"),
    ],
)
def test_placeholders(question, expected):
    assert without_placeholders(question, as_channels(PAIR)) == expected


@pytest.mark.filterwarnings("ignore::tsrt.InputWarning")
@pytest.mark.parametrize(
    "series", [[3.0], [5] * 20, STEPS * 1e30, STEPS * 1e-25, [[1, 2, 3], [1, np.nan]], np.eye(32)]
)
def test_awkward_series_get_checked_answers(model, series):
    name = as_channels(series).names[0]
    for answer in model.ask(series, [f"The mean of {name}?", f"The period of {name}?"]):
        assert answer.checks[0].verdict != "unchecked"


def test_going_beyond_its_training_is_said(model):
    with pytest.warns(tsrt.InputWarning, match="more than 48 steps or the metric kurtosis"):
        model.ask(np.arange(49), "What is the kurtosis?")


@pytest.mark.parametrize(
    ("series", "question", "message"),
    [
        ([], "Why?", "is empty"),
        (np.ones((33, 40)), "Why?", "33 channels.*at most 32"),
        (np.ones(8193), "Why?", "at most 8,192"),
        ({"a": [1, 2], "b": [np.nan] * 2}, "Why?", "'b' has only missing"),
        (PAIR, "<ts></ts>" * 3 + "Why?", "3 <ts></ts> placeholders.*2 channels"),
        (PAIR, "<ts></ts> ", "blank"),
        (PAIR, "What is the mean?", "names no channel"),
        (PAIR, "What is the mean of humidity?", "names no channel"),
        (PAIR, [], "at least 1"),
        (PAIR, 3, "is text"),
        (PAIR, "?" * 20_001, "at most 20,000"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals(model, series, question, message):
    with pytest.raises(tsrt.InputError, match=message):
        model.ask(series, question)


def test_a_batch_names_its_bad_series(model):
    with pytest.raises(tsrt.InputError, match="Series 1: The series is empty"):
        model.caption_batch([STEPS, []])
    with pytest.raises(tsrt.InputError, match="one entry for each of the 2"):
        model.ask_batch([STEPS, STEPS], ["Why?"])


def test_saving_again(model, tmp_path):
    model.save_pretrained(tmp_path / "copy")
    expected = model.prompt_embeddings(PAIR, TREND)
    assert torch.equal(load(tmp_path / "copy").prompt_embeddings(PAIR, TREND), expected)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def setting(**changes):
    def change(path):
        config = json.loads(path.read_text())
        path.write_text(json.dumps(config | {"ts_align": config["ts_align"] | changes}))

    return change


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("projector.safetensors", cut, "is damaged"),
        ("projector.safetensors", lambda path: path.unlink(), "is damaged"),
        ("model-00002-of-00002.safetensors", cut, "Cannot load"),
        ("tokenizer.json", cut, "tokenizer"),
        ("config.json", cut, "Cannot read"),
        ("config.json", lambda path: path.unlink(), "tsrt train align"),
        ("config.json", setting(projector={}), "is damaged"),
        ("config.json", setting(encoder_checksum=1), "not the encoder"),
        ("encoder/model.safetensors", cut, "frozen encoder"),
    ],
)
def test_a_damaged_checkpoint(tmp_path, file, damage, message):
    folder = shutil.copytree(SAVED, tmp_path / "model")
    damage(folder / file)
    with pytest.raises(tsrt.InputError, match=message):
        load(folder)


@pytest.mark.parametrize("name", [None, SAVED / "encoder"])
def test_with_no_checkpoint_the_message_says_how_to_train_one(name):
    with pytest.raises(tsrt.InputError, match="tsrt train align --out"):
        load(name)
