"""One forecast with text, beside the same steps on `generate` and chronos-forecasting.

The models are untuned SmolLM2-135M-Instruct and Chronos-2, on 512 values with a horizon of 12. On a
GPU they are seeded random weights of Qwen3-4B's and Chronos-2's shapes. The peer draws five answers
to the same prompt, as long as ours, and forecasts once with the two covariates. "Every test" forces
the most that "auto" can do: it asks again without the text, and with notes it replays three earlier
origins both ways. `generate` runs in bfloat16 where the hardware has it, and else in float32.
The error is the distance of the peer's median from ours given the same answers, in deviations.
"""

import json
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import tsrt
from benchmarks.test_chronos2 import ordered_chronos2
from benchmarks.test_sampling import pretrained
from tests.llm.tiny import tiny_tokenizer
from tsrt.context import trust
from tsrt.context.cases import Context, cases_of, mean_and_deviation
from tsrt.context.covariates import with_covariates
from tsrt.data.notes import Note
from tsrt.data.tasks import make_task
from tsrt.llm import LocalLLM
from tsrt.models.hardware import has_native_bfloat16

LLM, HORIZON, STEPS = "HuggingFaceTB/SmolLM2-135M-Instruct", 12, 512
REPORT = (
    "Week {}: refiners raised output while stocks on the coast stayed below their five-year "
    "average. Crude oil was steady, and imports slowed after a storm closed two ports. Analysts "
    "expect retail prices to firm over the next month as demand picks up, though more supply from "
    "the reopened pipeline could cap the rise."
)
VALUES = (3 + 0.03 * np.random.default_rng(0).normal(size=STEPS).cumsum()).round(3)
CONTEXTS = {
    "one sentence": Context("A strike halves the refineries' output next week."),
    "notes that fill the budget": Context(notes=[Note(s, REPORT.format(s)) for s in range(STEPS)]),
}
PEER_SCRIPT = """
import json, sys
import numpy as np
from chronos import Chronos2Pipeline
from transformers import AutoModelForCausalLM, AutoTokenizer

llm, dtype, messages, tokens, item, horizon = json.load(open(sys.argv[1]))
inputs = AutoTokenizer.from_pretrained(llm).apply_chat_template(
    messages, add_generation_prompt=True, return_tensors="pt"
)
AutoModelForCausalLM.from_pretrained(llm, dtype=dtype).generate(
    **inputs, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=True, num_return_sequences=5
)
for part in "past_covariates", "future_covariates":
    item[part] = {name: np.array(row) for name, row in item[part].items()}
item["target"] = np.array(item["target"])
print(Chronos2Pipeline.from_pretrained("amazon/chronos-2").predict_quantiles([item], horizon))
"""
PLACES = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
pytestmark = pytest.mark.filterwarnings("ignore::tsrt.InputWarning")


def native_type(place):
    return "bfloat16" if has_native_bfloat16(torch.device(place)) else "float32"


@cache
def language_model(place, dtype):
    model, tokenizer = pretrained(place, getattr(torch, dtype))
    return model, tokenizer or tiny_tokenizer()


@cache
def ours(place):
    if place == "cpu":
        return tsrt.ContextForecaster.from_pretrained(device=place, llm=LLM)
    llm = LocalLLM(*language_model(place, "bfloat16"), place)
    return tsrt.ContextForecaster(tsrt.Forecaster(ordered_chronos2(), place), llm)


@cache
def drawn(place, text):
    """The case, its question, our answers, and how many tokens the longest of them took."""
    reader = ours(place).reader
    (case,) = cases_of(make_task("x", VALUES, horizon=HORIZON), CONTEXTS[text], HORIZON, STEPS)
    question = reader.prompter.question(case)
    (group,) = reader.llm.sample(
        [question.messages], 5, constraint=question.notation.form, seed=case.seed(0)
    )
    return case, question, question.notation.read(group.values), group.tokens.shape[1]


def peer_input(case, answers):
    task = with_covariates(case, answers, 0)  # of our answers: unconstrained ones do not parse
    return {
        "target": VALUES,
        "past_covariates": dict(zip("ab", task.history[1:], strict=True)),
        "future_covariates": dict(zip("ab", task.future[1:], strict=True)),
    }


@PLACES
@pytest.mark.parametrize("text", CONTEXTS)
@pytest.mark.parametrize("mode", ["full", "auto", "auto, every test"])
def test_tsrt(measure, monkeypatch, place, text, mode):
    if "every" in mode:
        monkeypatch.setattr(trust, "STANDARD_ERRORS", (0, 1e-9))

    forecaster = ours(place)

    def call():
        return forecaster.predict([VALUES], HORIZON, context=CONTEXTS[text], trust=mode[:4])

    targets = {"default": 4 if mode == "full" else 2}
    measure(f"one forecast with {text} on {place}", f"tsrt {mode}", call, 3, targets=targets)


@PLACES
@pytest.mark.parametrize("text", CONTEXTS)
def test_peer(measure, any_length, tmp_path, place, text):
    chronos = pytest.importorskip("chronos")
    dtype = native_type(place)
    model, tokenizer = language_model(place, dtype)
    ours(place).forecaster.save_pretrained(tmp_path / "chronos")
    pipeline = chronos.Chronos2Pipeline.from_pretrained(tmp_path / "chronos")
    pipeline.model.to(place)
    case, question, answers, tokens = drawn(place, text)

    def call():
        inputs = tokenizer.apply_chat_template(
            question.messages, add_generation_prompt=True, return_tensors="pt"
        ).to(place)
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        model.generate(**inputs, **lengths, do_sample=True, top_k=0, num_return_sequences=5)
        item = peer_input(case, answers)
        return pipeline.predict_quantiles([item], HORIZON, [0.5])[0][0].numpy().ravel()

    def error(median):
        own = ours(place).predict([VALUES], HORIZON, [0.5], CONTEXTS[text], trust="full")
        return np.abs(own.ravel() - median).mean() / mean_and_deviation(VALUES)[1]

    title = f"one forecast with {text} on {place}"
    measure(title, f"generate {dtype}", call, rounds=1, error=error, answer_tokens=tokens)


@pytest.mark.parametrize("side", ["tsrt", "generate"])
def test_command(measure_command, tmp_path, side):
    pytest.importorskip("chronos")
    case, question, answers, tokens = drawn("cpu", "one sentence")
    table, given = tmp_path / "values.csv", tmp_path / "given.json"
    pd.DataFrame({"value": VALUES}).to_csv(table, index=False)
    parts = [LLM, native_type("cpu"), question.messages, tokens, peer_input(case, answers), HORIZON]
    given.write_text(json.dumps(parts, default=np.ndarray.tolist))
    options = [f"--horizon={HORIZON}", f"--llm={LLM}", f"--context={case.text}", "--trust=full"]
    arguments = {
        "tsrt": ["-m", "tsrt", "forecast", table, *options],
        "generate": ["-c", PEER_SCRIPT, given],
    }
    measure_command("tsrt forecast --context", side, [sys.executable, *arguments[side]], 1)
