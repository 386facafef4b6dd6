"""Sampling beside transformers' own forward, and what it refuses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tsrt
from tests.llm.tiny import (
    VOCABULARY,
    assert_drawn_from,
    greedy,
    plain_logprobs,
    random_ids,
    tiny_model,
    tiny_tokenizer,
)
from tsrt.llm import Choice, LocalLLM, Number, Numbers, engine
from tsrt.llm.sampling import draw


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, "factor": 4.0, **settings}}


SHORT = {"original_max_position_embeddings": 512}
PACKED = {
    "qwen3": ("qwen3", {}),
    "qwen3 tied, yarn": ("qwen3", {"tie_word_embeddings": True} | rope("yarn", **SHORT)),
    "llama": ("llama", {}),
    "llama 3": ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SHORT)),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 20}),
    "qwen2": ("qwen2", {}),
    "mistral": ("mistral", {"sliding_window": None, "num_key_value_heads": 6}),
}
OTHERS = {
    "gpt2": ("gpt2", {}),
    "gemma2": ("gemma2", {"sliding_window": 8, "final_logit_softcapping": 2.0}),
    "sliding mistral": ("mistral", {"sliding_window": 8}),
    "llama with gelu": ("llama", {"hidden_act": "gelu"}),
    "llama with dynamic rope": ("llama", rope("dynamic")),
}


@pytest.mark.parametrize("name", PACKED | OTHERS)
def test_greedy_equals_transformers(name, device):
    family, changes = (PACKED | OTHERS)[name]
    model = tiny_model(family, **changes).to(device)
    llm = LocalLLM(model, None, device, "float32")
    assert llm.packed == (name in PACKED)
    prompts = [random_ids(length, seed=length) for length in (1, 70, 17)]
    for prompt, group in zip(
        prompts, llm.sample(prompts, 2, max_tokens=12, temperature=0), strict=True
    ):
        assert group.tokens.tolist() == [greedy(model, prompt, 12)] * 2
    assert_drawn_from(model, llm.sample(prompts, 3, max_tokens=9, temperature=0.7, seed=0))


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_embeddings_are_run_as_given(family, device):
    model = tiny_model(family).to(device)
    llm = LocalLLM(model, None, device, "float32")
    ids = random_ids(30)
    embedded = model.get_input_embeddings()(ids.to(device))
    groups = llm.sample([ids, embedded, embedded + 0.1], 3, max_tokens=8, seed=0)
    assert torch.equal(groups[0].tokens, groups[1].tokens)
    assert_drawn_from(model, groups)


def test_bfloat16_is_as_close_as_transformers_own(model, device):
    (group,) = LocalLLM(model, None, device, "bfloat16").sample(
        [random_ids(50)], 8, max_tokens=16, seed=0
    )
    exact, theirs = (plain_logprobs(m, group) for m in (model, tiny_model().bfloat16()))
    assert 0 < (group.logprobs - exact).abs().mean() < 1.5 * (theirs - exact).abs().mean()


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_rows_stop_on_their_own(family):
    model, stops = tiny_model(family), range(2, 100)
    model.generation_config.eos_token_id = list(stops)
    llm = LocalLLM(model, tiny_tokenizer(), "cpu", "float32")
    groups = llm.sample([random_ids(20), random_ids(5)], 12, max_tokens=8, seed=0)
    assert_drawn_from(model, groups)
    for group in groups:
        assert set(group.finished) == {True, False}
        for row, text, finished in zip(group.tokens, group.texts, group.finished, strict=True):
            tokens = row[row >= 0].tolist()
            assert [t in stops for t in tokens] == [False] * (len(tokens) - 1) + [finished]
            assert text == tiny_tokenizer().decode(tokens[: len(tokens) - finished])


def test_token_logprobs_scores_what_was_sampled(model, llm):
    forms = [None, Numbers(3), Choice(["up", "up or down", "down"]), Number()]
    for group in llm.sample(
        list("abcd"), 4, max_tokens=6, temperature=1.3, constraint=forms, seed=1
    ):
        ids = torch.cat([group.prompt.expand(4, -1), group.tokens.clamp(0)], dim=1)
        hidden = model.model(ids).last_hidden_state[:, len(group.prompt) - 1 : -1]
        settings = {key: getattr(group, key) for key in ("temperature", "allowed", "mask")}
        scores = tsrt.ops.token_logprobs(hidden, model.lm_head.weight, group.tokens, **settings)
        torch.testing.assert_close(scores.logprobs, group.logprobs, atol=1e-4, rtol=0)
        scores.logprobs.sum().backward()


def questions():
    """Most share a long start, and one is the start of another."""
    start = random_ids(60)
    tails = [torch.cat([start, random_ids(3 + seed, seed + 1)]) for seed in range(3)]
    return [*tails, tails[0], start[:40], random_ids(33, seed=9)]


def test_a_common_start_is_run_once(model, llm, monkeypatch):
    rows, first = [], llm._engine.decoder.layers[0]
    hook = first.qkv.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    monkeypatch.setattr(engine, "batch_tokens", lambda device: 25)
    groups = llm.sample(questions(), 8, max_tokens=2, seed=0)
    hook.remove()
    assert sum(rows[:-1]) == 63 + 4 + 5 + 1 + 1 + 33
    assert_drawn_from(model, groups)


def test_answers_depend_on_nothing_but_their_request(llm, monkeypatch):
    prompts, seeds = questions(), [5, 6, 7, 8, 9, 10]
    forms = [None, Numbers(2), None, Choice(["up", "down"]), Number(), None]
    together = llm.sample(prompts, 5, max_tokens=9, constraint=forms, seed=seeds)
    monkeypatch.setattr(llm._engine, "max_rows", 2)
    for prompt, form, seed, group in zip(prompts, forms, seeds, together, strict=True):
        (alone,) = llm.sample([prompt], 3, max_tokens=9, constraint=form, seed=seed)
        steps = alone.tokens.shape[1]
        assert torch.equal(alone.tokens, group.tokens[:3, :steps])
        if llm._engine.decoder.layers[0].qkv.backend == "cpp":
            assert torch.equal(alone.logprobs, group.logprobs[:3, :steps])


def test_seeds_differ_and_torch_is_left_alone(llm):
    before = torch.get_rng_state()
    groups = llm.sample(["a"] * 4, 4, max_tokens=8, seed=[1, 2, None, None])
    assert len({text for group in groups for text in group.texts}) == 16
    assert torch.equal(before, torch.get_rng_state())


def test_batches_keep_to_the_cache_budget(model, llm, monkeypatch):
    sizes, allocate = [], llm._engine._allocate
    monkeypatch.setattr(llm._engine, "max_slots", 100)
    monkeypatch.setattr(llm._engine, "_allocate", lambda n: sizes.append(n) or allocate(n))
    assert_drawn_from(model, llm.sample(questions(), 6, max_tokens=10, seed=0))
    assert 90 < max(sizes) <= 101


def test_threads_and_autocast_change_nothing(llm):
    def texts(seed):
        return llm.sample([random_ids(20, seed)], 3, max_tokens=8, seed=seed)[0].texts

    with torch.autocast("cpu"):
        expected = [texts(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(texts, range(4))) == expected


def test_draws_follow_the_softmax(device):
    logits = torch.full((600,), -torch.inf)
    columns = torch.tensor([1, 255, 256, 300, 598])
    logits[columns] = torch.tensor([0.0, 1.0, -1.0, 2.0, 0.5]) + 500
    grid = (torch.arange(100, dtype=torch.float64) + 0.5) / 100
    ends = torch.tensor([[0.0, 0.0], [1 - 2**-53] * 2], dtype=torch.float64)
    uniforms = torch.cat([torch.cartesian_prod(grid, grid), ends])
    drawn, logprobs = draw(logits.expand(len(uniforms), -1).to(device), 2.0, uniforms.to(device))
    expected, drawn = (logits / 2).softmax(0), drawn.cpu()
    torch.testing.assert_close(
        drawn.bincount(minlength=600) / len(drawn), expected, atol=0.01, rtol=0
    )
    torch.testing.assert_close(logprobs.cpu().exp(), expected[drawn])
    assert drawn[-2:].tolist() == [1, 598]


def test_the_context_bounds_answers():
    llm = LocalLLM(tiny_model(max_position_embeddings=32), tiny_tokenizer(), "cpu")
    (cut,) = llm.sample([random_ids(28)], 2, seed=0)
    assert (cut.tokens.shape, cut.finished) == ((2, 4), [False, False])
    with pytest.warns(tsrt.InputWarning, match="ran past the model's context of 32"):
        (group,) = llm.sample([random_ids(26)], 8, constraint=Numbers(5), seed=0)
    assert group.dropped == 8 - len(group) > 0
    with pytest.raises(tsrt.InputError, match="32 tokens, which leaves no room"):
        llm.sample([random_ids(32)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompts": "hello"}, "give .prompt."),
        ({"prompts": [1, 2]}, "must be text"),
        ({"prompts": [[]]}, "is empty"),
        ({"prompts": [None]}, "must be text"),
        ({"prompts": [["a", "b"]]}, "must be text"),
        ({"prompts": [[1.5, 2.0]]}, "must be text"),
        ({"prompts": [[VOCABULARY]]}, "ids outside"),
        ({"prompts": [[-1]]}, "ids outside"),
        ({"prompts": [np.zeros((3, 7))]}, r"embeddings \[tokens, 64\]"),
        ({"prompts": [np.full((3, 64), np.nan)]}, "NaN"),
        ({"prompts": [[{"role": "user"}]]}, "A chat message is"),
        ({"prompts": ["\ud800"]}, "not valid Unicode"),
        ({"samples": 0}, "at least 1"),
        ({"samples": 10**9}, "at most"),
        ({"max_tokens": 2.5}, "whole number"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"seed": [1, 2]}, "2 values for 1 prompts"),
        ({"constraint": "number"}, "constraint must be"),
    ],
)
def test_bad_arguments_are_refused(llm, arguments, message):
    with pytest.raises(tsrt.InputError, match=message):
        llm.sample(**{"prompts": ["a"]} | arguments)


def test_no_prompts_give_no_answers(llm):
    assert llm.sample([]) == []


@pytest.mark.parametrize("settings", [{"temperature": 0}, {}, {"constraint": Number()}])
def test_diverged_weights_are_refused(settings):
    model = tiny_model()
    model.model.layers[0].mlp.up_proj.weight.data[0, 0] = torch.nan
    with pytest.raises(tsrt.InputError, match="not finite"):
        LocalLLM(model, tiny_tokenizer(), "cpu").sample(["a"], **settings)


def test_a_model_whose_cache_misleads_is_refused():
    model = tiny_model("gpt2")
    forward = model.forward
    model.forward = lambda input_ids, **_: forward(input_ids, use_cache=True)
    with pytest.raises(tsrt.InputError, match="cannot sample from GPT2LMHeadModel"):
        LocalLLM(model)
    with pytest.raises(tsrt.InputError, match="causal language model"):
        LocalLLM(tiny_model().model)


@pytest.fixture
def folder(tmp_path, model):
    model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    return tmp_path


def test_a_folder_loads(folder, llm):
    loaded = tsrt.llm.load(folder, "cpu", "float32")
    found, expected = (x.sample(["up"], 2, max_tokens=6, seed=0)[0] for x in (loaded, llm))
    assert found.texts == expected.texts


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("pickle", "in safetensors"),
        ("cut", "Cannot load"),
        ("tensor", "lacks the tensor"),
        ("tokenizer", "tokenizer"),
    ],
)
def test_a_damaged_folder_is_refused(folder, damage, message):
    path = folder / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    if damage == "pickle":
        torch.save(weights, folder / "pytorch_model.bin")
        path.unlink()
    elif damage == "cut":
        path.write_bytes(path.read_bytes()[:5000])
    elif damage == "tensor":
        del weights["model.norm.weight"]
        save_file(weights, path, {"format": "pt"})
    else:
        for file in folder.glob("tokenizer*"):
            file.unlink()
    with pytest.raises(tsrt.InputError, match=message):
        tsrt.llm.load(folder)


def test_int8_is_refused():
    with pytest.raises(tsrt.InputError, match="auto, float32, bfloat16 or int16, not 'int8'"):
        LocalLLM(tiny_model(), tiny_tokenizer(), "cpu", "int8")
    with pytest.raises(tsrt.InputError, match="not 'int8'"):  # before looking for the model
        LocalLLM.from_pretrained("./absent", "cpu", "int8")
