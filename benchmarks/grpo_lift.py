"""Does GRPO teach SmolLM2-135M-Instruct a task whose answers can be checked?

    python benchmarks/grpo_lift.py [--seeds 0 1 2]

The model names the largest of four two-digit numbers, and only the exact answer is rewarded. No
series is both trained on and held out, and the last weights are the ones scored. Repeating the
number at a fixed or random place would score 0.25.
"""

import argparse
import random
import statistics

import torch

from tsrt.llm import Number, load_pretrained
from tsrt.training import GRPO, GRPOConfig, train

SPLITS = {"train": slice(3000), "development": slice(3000, 3100), "test": slice(3100, 3400)}


def questions(split):
    generator = random.Random(0)
    drawn = [generator.sample(range(10, 100), 4) for _ in range(3500)]
    distinct = list({frozenset(values): values for values in drawn}.values())
    return [
        {"prompt": f"What is the largest of {str(values)[1:-1]}?", "largest": max(values)}
        for values in distinct[SPLITS[split]]
    ]


def reward(examples, groups):
    return [
        [value == example["largest"] for value in group.values]
        for example, group in zip(examples, groups, strict=True)
    ]


def run(seed, options):
    model, tokenizer = load_pretrained(options.model, torch.float32)
    objective = GRPO(
        model,
        tokenizer,
        questions("train"),
        reward,
        constraint=Number(digits=2, decimals=0, negative=False),
        validation=questions(options.split),
    )
    config = GRPOConfig(
        steps=options.steps,
        batch_size=12,
        learning_rate=options.learning_rate,
        validate_every=options.steps,
        keep="last",
        seed=seed,
    )
    result = train(objective, config)
    rewards = [record["reward"] for record in result.history[1:]]
    curve = [statistics.mean(rewards[i : i + 10]) for i in range(0, len(rewards), 10)]
    before, after = (scores["reward"] for scores in result.validation.values())
    print(f"{seed:4} {before:7.3f} {after:7.3f}  ", *(f"{x:.2f}" for x in curve), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    parser.add_argument("--split", choices=["development", "test"], default="test")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    print("seed  before   after   training reward, by 10 steps")
    for seed in options.seeds:
        run(seed, options)


if __name__ == "__main__":
    main()
