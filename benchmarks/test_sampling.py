"""`LocalLLM.sample` beside transformers' `generate`, with no early stops.

The CPU runs SmolLM2-135M-Instruct, and a GPU Qwen3-4B's shape with random weights. `generate`'s
default is the stored bfloat16, or float32 on a CPU that lacks that; "one prefill" runs each prompt
once by hand. The error is the mean distance of the drawn tokens' log-probabilities from those of a
float32 forward.
"""

import copy
from functools import cache

import pytest
import torch

from tests.llm.tiny import plain_logprobs
from tsrt.llm import LocalLLM, Numbers, Samples, load_pretrained

transformers = pytest.importorskip("transformers")
QWEN3_4B = {
    "vocab_size": 151_936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
PROMPT, ANSWER = 400, 48
SHAPES = {"cpu": [(1, 8), (1, 1), (2, 8)], "cuda": [(1, 8), (16, 8)]}  # prompts, samples
CONTENDERS = {
    "cpu": [
        "tsrt auto",
        "tsrt float32",
        "generate bfloat16",
        "generate float32",
        "generate bfloat16, one prefill",
        "generate float32, one prefill",
    ],
    "cuda": ["tsrt auto", "generate bfloat16", "generate bfloat16, torch.compile"],
}
CASES = [
    pytest.param(
        *(device, shape, contender),
        id=f"{device}-{shape[0]}x{shape[1]}-{contender}",
        marks=[pytest.mark.gpu] if device == "cuda" else [],
    )
    for device, shapes in SHAPES.items()
    for shape in shapes
    for contender in CONTENDERS[device]
    if shape == (1, 8) or "compile" not in contender
]


@cache
def pretrained(device, dtype):
    if device == "cpu":
        return load_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype)
    if dtype == torch.float32:
        return copy.deepcopy(pretrained(device, torch.bfloat16)[0]).float(), None
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.Qwen3Config(**QWEN3_4B)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval(), None


def prompts(tokenizer, count):
    """They differ from the first number on, so there is no common start to share."""
    generator = torch.Generator().manual_seed(0)
    values = torch.randint(1000, (count, PROMPT), generator=generator)
    if tokenizer is None:
        return values
    messages = [[{"role": "user", "content": f"Describe {row}"}] for row in values.tolist()]
    encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return torch.tensor([ids[: PROMPT - 6] + ids[-6:] for ids in encoded])


def case(device, shape):
    name = "SmolLM2-135M" if device == "cpu" else "Qwen3-4B's shape"
    return f"sample {name}, {shape[0]} x {PROMPT} tokens, {shape[1]} x {ANSWER} each, on {device}"


def generate(model, ids, samples, one_prefill):
    """The first prompt's samples. `one_prefill` is the best that transformers allows by hand."""
    ids, options = ids.to(model.device), {}
    if one_prefill:
        with torch.no_grad():
            output = model.model(ids[:, :-1], use_cache=True)
        name, stored = next(x for x in output.items() if isinstance(x[1], transformers.Cache))
        stored.batch_repeat_interleave(samples)
        options = {name: stored}
    repeated = ids.repeat_interleave(samples, dim=0)
    output = model.generate(
        repeated,
        attention_mask=torch.ones_like(repeated),
        max_new_tokens=ANSWER,
        eos_token_id=None,
        do_sample=True,
        top_k=0,
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    return ids[0], output.sequences[:samples, PROMPT:].cpu(), output.logits


def as_samples(prompt, tokens, logits):
    logprobs = torch.stack([step[: len(tokens)] for step in logits], dim=1).log_softmax(2).cpu()
    drawn = logprobs.gather(2, tokens[..., None])[..., 0]
    return Samples([], [], [], 0, 1.0, prompt, tokens, drawn)


@pytest.mark.parametrize(("device", "shape", "contender"), CASES)
def test_sampling(measure, any_length, device, shape, contender):
    model, tokenizer = pretrained(
        device, torch.float32 if "float32" in contender else torch.bfloat16
    )
    ids, (library, _, setting) = prompts(tokenizer, shape[0]), contender.partition(" ")

    def error(result):
        group = result if library == "tsrt" else as_samples(*result)
        assert group.tokens.shape == (shape[1], ANSWER)
        assert group.tokens.min() >= 0
        exact = plain_logprobs(pretrained(device, torch.float32)[0], group)
        return (group.logprobs - exact).abs().mean()

    if library == "tsrt":
        llm = LocalLLM(model, tokenizer, device, setting)
        llm.chat.stop_tokens = ()
    elif "compile" in setting:
        # Attention holds its layer's number, so each would compile apart, for minutes in all.
        model = copy.deepcopy(model)
        for module in model.modules():
            if type(module).__name__.endswith(("MLP", "RMSNorm")):
                module.compile(dynamic=True)

    def call():
        if library == "tsrt":
            return llm.sample(ids, shape[1], max_tokens=ANSWER, seed=0)[0]
        return generate(model, ids, shape[1], "one prefill" in setting)

    aims = {"targets": {"best": 4}} if (contender, shape) == ("tsrt auto", (1, 8)) else {}
    measure(case(device, shape), contender, call, 5 if library == "tsrt" else 2, error, **aims)


def test_numbers(measure):
    llm = LocalLLM(*pretrained("cpu", torch.bfloat16), "cpu")
    ids = prompts(llm.chat.tokenizer, 1)
    form = Numbers(12, decimals=1)

    def call():
        return llm.sample(ids, 8, constraint=form, seed=0)[0]

    steps = call().tokens.shape[1]
    measure("sample SmolLM2-135M, 8 x 12 numbers, on cpu", "tsrt auto", call, steps=steps)


def test_refresh(measure, device):
    model, _ = pretrained(device.type, torch.float32)
    llm = LocalLLM(model, None, device)
    measure(f"refresh from float32 weights on {device}", "tsrt auto", lambda: llm.refresh(model))
