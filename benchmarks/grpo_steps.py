"""GRPO steps by tsrt or TRL, in a process of their own so that its peak memory is theirs.

It makes a step for each line of standard input, and then prints its peak resident bytes.
"""

import re
import sys
import tempfile
import zlib
from pathlib import Path

import torch
import transformers

from tsrt.ops.linear import has_kernel

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, ROLLOUTS, ANSWER, LEARNING_RATE = 400, 8, 48, 1e-6


def score(tokens):
    """Arbitrary, so that every group has variance and none is skipped."""
    assert len(tokens) == ANSWER
    return zlib.crc32(str(tokens).encode()) / 2**32


def reward(examples, groups):
    return [list(map(score, group.tokens.tolist())) for group in groups]


def prompt_text(tokenizer):
    values = torch.randint(1000, (PROMPT,), generator=torch.Generator().manual_seed(0))
    text = tokenizer.decode(tokenizer(f"Describe {values.tolist()}")["input_ids"][:PROMPT])
    assert len(tokenizer(text)["input_ids"]) == PROMPT
    return text


def report_and_wait():
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print("peak", int(peak) * 1024, flush=True)
    if not sys.stdin.readline():
        sys.exit()


def run_tsrt(model, tokenizer, options):
    from tsrt.training import GRPO, GRPOConfig, Trainer

    examples = [{"prompt": tokenizer(prompt_text(tokenizer))["input_ids"]}]
    model.generation_config.eos_token_id = tokenizer.eos_token = None  # no early stops
    config = GRPOConfig(
        batch_size=1,
        rollouts=ROLLOUTS,
        max_tokens=ANSWER,
        learning_rate=LEARNING_RATE,
        device="cpu",
        precision="float32" if "float32" in options else "auto",
        gradient_checkpointing="checkpointing" in options,
    )
    trainer = Trainer(GRPO(model, tokenizer, examples, reward), config)
    while True:
        report_and_wait()
        assert trainer.step()["gradient_norm"] > 0


def run_trl(model, tokenizer, options):
    import datasets
    import trl

    class Pause(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            report_and_wait()

    with tempfile.TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            folder,
            per_device_train_batch_size=ROLLOUTS,
            num_generations=ROLLOUTS,
            max_completion_length=ANSWER,
            generation_kwargs={"min_new_tokens": ANSWER},
            learning_rate=LEARNING_RATE,
            use_cpu=True,
            bf16=has_kernel(torch.bfloat16) and not options & {"float32", "bfloat16 weights"},
            gradient_checkpointing="checkpointing" in options,
            max_steps=1000,
            save_strategy="no",
            disable_tqdm=True,
        )
        trl.GRPOTrainer(
            model,
            lambda completion_ids, **_: list(map(score, completion_ids)),
            config,
            datasets.Dataset.from_dict({"prompt": [prompt_text(tokenizer)] * 1000}),
            processing_class=tokenizer,
            callbacks=[Pause()],
        ).train()


if __name__ == "__main__":
    library, *options = sys.argv[1].split(", ")
    dtype = torch.bfloat16 if "bfloat16 weights" in options else torch.float32
    attention = "eager" if "eager attention" in options else "sdpa"
    {"tsrt": run_tsrt, "TRL": run_trl}[library](
        transformers.AutoModelForCausalLM.from_pretrained(
            MODEL, dtype=dtype, attn_implementation=attention
        ),
        transformers.AutoTokenizer.from_pretrained(MODEL),
        set(options),
    )
