"""`TSAlign.ask` beside the same model on momentfm and transformers' `generate`.

Eight questions on one series, of channels x length. The encoder is MOMENT-1-base's size and the
projector the paper's, with seeded random weights; the LLM is SmolLM2-135M-Instruct, or on a GPU a
random one of Qwen3-4B's size. Each peer encodes the series once, and answers all eight in one
batch, with as many tokens as our longest answer. "shared cache" also runs the series' part of the
prompt once, and copies its cache. Our time includes computing the exact values. The error is the
prompt embeddings' distance from tsrt's float32, relative to their size.
"""

import copy
import dataclasses
import sys
from types import SimpleNamespace

import pytest
import torch

import tsrt
from tests.embed import moments
from tsrt.align.checkpoint import Origin, load_projector, save_network
from tsrt.align.metrics import METRICS, as_channels
from tsrt.align.network import new_network
from tsrt.align.projector import ProjectorConfig, SoftTokens
from tsrt.align.prompts import Prompter
from tsrt.align.training.recipe import Sizes
from tsrt.models.moment.checkpoint import save_moment
from tsrt.models.moment.config import BASE
from tsrt.training.checkpoints import fingerprint
from tsrt.training.scoring import joined_prompt

pytestmark = pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
NAMES = ["load", "price", "wind", "heat"]
METRIC_WORDS = ["mean", "maximum", "trend score", "period", "autocorrelation", "skewness"]
QUESTIONS = {
    1: [f"What is the {word}?" for word in [*METRIC_WORDS, "minimum", "peak position"]],
    4: [f"What is the {word} of {NAMES[i % 4]}?" for i, word in enumerate(METRIC_WORDS)]
    + ["What is the correlation of load and price?", "Which channel is smoothest?"],
}
OURS = ["tsrt auto", "tsrt float32"]
PEERS = ["float32", "float32, shared cache", "bfloat16", "bfloat16, shared cache"]


class Peer:
    def __init__(self, folder, device, setting):
        self.device, self.shares = device, "shared" in setting
        self.dtype = getattr(torch, setting.partition(",")[0])
        projector, origin = load_projector(folder)
        self.projector = projector.to(device)
        self.encoder = moments.load_with_momentfm(origin.encoder).to(device, self.dtype)
        llm, self.tokenizer = tsrt.llm.load_pretrained(folder, self.dtype)
        self.llm, self.prompter = llm.to(device), Prompter(tsrt.llm.Chat(self.tokenizer))

    @torch.inference_mode()
    def ask(self, series, questions, tokens):
        """Returns the first prompt's embeddings, and the answers."""
        x, mask = (t.to(self.device) for t in moments.left_padded(series.values[None]).values())
        found = self.encoder.embed(x_enc=x.to(self.dtype), input_mask=mask, reduction="none")
        states = found.embeddings[:, :, -series.values.shape[1] // 8 :].float()
        with torch.autocast(self.device, torch.bfloat16, self.dtype == torch.bfloat16):
            soft = self.projector(states, torch.ones_like(states[..., 0], dtype=torch.bool))
        own = SoftTokens(*(part[0] for part in soft))
        start = joined_prompt(self.llm, self.prompter.series(series, own))
        ends = [joined_prompt(self.llm, self.prompter.ending(x, series, own)) for x in questions]
        inputs = start.new_zeros(len(ends), len(start) + max(map(len, ends)), start.shape[1])
        seen = torch.zeros_like(inputs[..., 0], dtype=torch.long)
        for row, end in enumerate(ends):  # the padding lies between the series and the question
            inputs[row, : len(start)], inputs[row, -len(end) :] = start, end
            seen[row, : len(start)] = seen[row, -len(end) :] = 1
        options = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}
        if self.shares:
            cache = self.llm.model(inputs_embeds=start[None], use_cache=True).past_key_values
            cache.batch_repeat_interleave(len(ends))
            options["past_key_values"] = cache
        ids = self.llm.generate(inputs_embeds=inputs, attention_mask=seen, **options)
        return torch.cat([start, ends[0]]), self.tokenizer.batch_decode(ids)


def prepared(folder, llm, tokenizer, device):
    encoder = moments.random_moment(BASE)
    save_moment(encoder, folder / "moment")
    width = llm.config.hidden_size
    config = ProjectorConfig(encoder_width=768, llm_width=width, **dataclasses.asdict(Sizes()))
    torch.manual_seed(0)
    network = new_network(config, llm, tokenizer)
    for layer in network.projector.to_patch, network.projector.reader.to_features:
        torch.nn.init.normal_(layer.get_parameter("parts.0.weight"), std=0.01)  # 0 until trained
    checksum = fingerprint(encoder.parameters())
    origin = Origin(str(folder / "moment"), checksum, tuple(METRICS), 512, 8)
    save_network(folder / "model", network, tokenizer, origin)
    exact, cases = tsrt.TSAlign.from_pretrained(folder / "model", device, "float32"), {}
    for shape in (4, 512), (1, 96):
        series = as_channels(moments.walks(*shape), NAMES[: shape[0]])
        questions = QUESTIONS[shape[0]]
        tokens = max(len(exact.llm.chat.tokenize(x.text)) for x in exact.ask(series, questions))
        cases[shape] = series, questions, tokens, exact.prompt_embeddings(series, questions[0])
    return SimpleNamespace(folder=folder / "model", cases=cases, device=device, loaded={})


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    llm, tokenizer = tsrt.llm.load_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    return prepared(tmp_path_factory.mktemp("align"), llm, tokenizer, "cpu")


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    from tests.llm.tiny import tiny_model, tiny_tokenizer

    sizes = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    with torch.device("cuda"):
        llm = tiny_model(**sizes, **heads, vocab_size=151_936, initializer_range=0.02)
    tokenizer = copy.deepcopy(tiny_tokenizer())
    return prepared(tmp_path_factory.mktemp("align"), llm.bfloat16(), tokenizer, "cuda")


def compare(measure, setup, shape, contender):
    series, questions, tokens, exact = setup.cases[shape]
    name = f"8 questions on {shape[0]} x {shape[1]} on {setup.device}"
    if contender not in setup.loaded:
        setup.loaded.clear()
        setup.loaded[contender] = (
            tsrt.TSAlign.from_pretrained(setup.folder, setup.device, contender.split()[1])
            if contender in OURS
            else Peer(setup.folder, setup.device, contender)
        )
    model = setup.loaded[contender]

    def distance(prompt):
        return (prompt.float().cpu() - exact.float()).norm() / exact.float().norm()

    if contender in OURS:
        aims = {"targets": {"default": 4 if (shape, contender) == ((4, 512), OURS[0]) else 2}}
        prompt = model.prompt_embeddings(series, questions[0])
        values, names = series.values, series.names

        def call():
            return model.ask(values, questions, names=names)

        measure(name, contender, call, error=lambda _: distance(prompt), **aims)
    else:
        measure(
            name,
            f"momentfm, generate {contender}",
            lambda: model.ask(series, questions, tokens),
            rounds=3,
            error=lambda result: distance(result[0]),
        )


@pytest.mark.parametrize("shape", [(4, 512), (1, 96)], ids=str)
@pytest.mark.parametrize("contender", [*OURS, *PEERS])
def test_questions(measure, on_cpu, shape, contender):
    compare(measure, on_cpu, shape, contender)


@pytest.mark.parametrize("contender", ["tsrt ask", "momentfm, generate float32"])
def test_command(measure_command, on_cpu, contender):
    series, questions, tokens, _ = on_cpu.cases[4, 512]
    folder = on_cpu.folder
    on_cpu.loaded.clear()
    if contender == "tsrt ask":
        rows = zip(series.names, series.values.tolist(), strict=True)
        arguments = ["-m", "tsrt", "ask", "--model", folder, *questions]
        arguments += [f"--series={name}={values}" for name, values in rows]
    else:
        arguments = [
            "-c",
            "from benchmarks.test_questions import *\n"
            f"peer = Peer({str(folder)!r}, 'cpu', 'float32')\n"
            "series = as_channels(moments.walks(4, 512), NAMES)\n"
            f"print(peer.ask(series, QUESTIONS[4], {tokens})[1])",
        ]
    name = "8 questions on 4 x 512, whole process"
    measure_command(name, contender, [sys.executable, *arguments], rounds=2, targets={"default": 1})


@pytest.mark.gpu
@pytest.mark.parametrize("contender", [OURS[0], *PEERS[2:]])
def test_questions_on_the_gpu(measure, any_length, on_gpu, contender):
    compare(measure, on_gpu, (4, 512), contender)
