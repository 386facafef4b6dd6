"""A whole GRPO step: sampling, rewards, forward, backward, AdamW, and renewing the sampler.

The CPU tunes SmolLM2-135M-Instruct fully beside TRL's `GRPOTrainer`, with float32 weights, and
bfloat16 products if the CPU has them. TRL checkpoints gradients by default. Memory is the whole
process's, and the run needs 13 GB free. A GPU tunes Qwen3-4B's shape, with random weights and LoRA,
beside the same step written on transformers and peft.
"""

import gc
import subprocess
import sys

import pytest
import torch

pytest.importorskip("peft")

import peft
import transformers

from benchmarks import grpo_steps
from benchmarks.grpo_steps import ANSWER, LEARNING_RATE, PROMPT, ROLLOUTS, reward, score
from benchmarks.test_sampling import QWEN3_4B
from tsrt.training import GRPO, GRPOConfig, Lora, Trainer

SHAPE = f"{PROMPT} tokens, {ROLLOUTS} x {ANSWER} each"
ON_CPU = [
    "tsrt",
    "tsrt, checkpointing",
    "TRL, checkpointing",
    "TRL, bfloat16 weights, eager attention",
]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak as Linux reports it")
@pytest.mark.parametrize("name", ON_CPU)
def test_on_cpu(measure, benchmark, capsys, name):
    if name.startswith("TRL"):
        pytest.importorskip("trl")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, grpo_steps.__file__, name], **pipes) as worker:
        peaks = (int(line.split()[1]) for line in worker.stdout if line.startswith("peak "))

        def step():
            print(file=worker.stdin, flush=True)
            return next(peaks, 0) or pytest.fail(f"it exited with {worker.wait()}; out of memory?")

        next(peaks)
        aims = {"targets": {"default": 3}} if name.startswith("tsrt") else {}
        title = f"GRPO step, SmolLM2-135M, 1 x {SHAPE}, on cpu"
        peak = measure(title, name, step, 3 if name.startswith("tsrt") else 1, **aims)
        worker.stdin.close()
        worker.wait()
    benchmark.extra_info["peak_mb"] = peak / 1e6
    with capsys.disabled():
        print(f"\n{name}: peak resident memory {peak / 1e9:.2f} GB")


def tsrt_step(model, prompts):
    config = GRPOConfig(
        batch_size=len(prompts),
        rollouts=ROLLOUTS,
        max_tokens=ANSWER,
        learning_rate=LEARNING_RATE,
        lora=Lora(),
        device=str(model.device),
    )
    trainer = Trainer(GRPO(model, None, [{"prompt": ids} for ids in prompts], reward), config)
    return lambda: trainer.step()["gradient_norm"]


def plain_step(model, prompts, compiled):
    """TRL's steps, in its order. It samples all prompts at once, and updates on one at a time."""
    model = peft.get_peft_model(model, peft.LoraConfig(lora_alpha=16, target_modules="all-linear"))
    for module in model.modules():
        # Attention holds its layer's number, so each would compile apart, for minutes in all.
        if compiled and type(module).__name__.endswith(("MLP", "RMSNorm")):
            module.compile(dynamic=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=0, fused=True)
    repeated = prompts.to(model.device).repeat_interleave(ROLLOUTS, dim=0)
    options = {"max_new_tokens": ANSWER, "do_sample": True, "top_k": 0}

    @torch.autocast(model.device.type, torch.bfloat16)
    def loss(ids):
        rewards = torch.tensor(list(map(score, ids[:, PROMPT:].tolist())), device=ids.device)
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
        logits = model(ids[:, :-1], logits_to_keep=ANSWER, use_cache=False).logits
        logprobs = logits.float().log_softmax(2).gather(2, ids[:, PROMPT:, None])[..., 0]
        return -((logprobs - logprobs.detach()).exp() * advantages[:, None]).mean()

    def step():
        with torch.autocast(model.device.type, torch.bfloat16):
            drawn = model.generate(repeated, attention_mask=torch.ones_like(repeated), **options)
        for ids in drawn.split(ROLLOUTS):
            (loss(ids) / len(prompts)).backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return norm.item()

    return step


def random_weights_step(name, count, device, sizes):
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.Qwen3Config(**sizes)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    prompts = torch.randint(config.vocab_size, (count, PROMPT))
    if name == "tsrt":
        return tsrt_step(model, prompts)
    return plain_step(model, prompts, compiled="compile" in name)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("count", "name"),
    [(1, "tsrt"), (1, "transformers"), (1, "transformers, torch.compile"), (8, "tsrt")],
)
def test_on_gpu(measure, any_length, benchmark, count, name):
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    step = random_weights_step(name, count, "cuda", QWEN3_4B)
    title = f"GRPO step, Qwen3-4B's shape, LoRA, {count} x {SHAPE}, on cuda"
    assert measure(title, name, step, rounds=3 if name == "tsrt" else 1) > 0
    benchmark.extra_info["peak_mb"] = torch.cuda.max_memory_allocated() / 1e6
