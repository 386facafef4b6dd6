"""Small language tasks for tests of the supervised and GRPO objectives."""

import zlib

import torch
from torch import nn

from tests.llm.tiny import random_ids, tiny_model
from tsrt.training import GRPO, GRPOConfig

EXAMPLES = [{"prompt": random_ids(5 + 3 * index, index), "index": index} for index in range(6)]


def short_winded(family="qwen3"):
    """A tenth of its tokens end an answer, so that lengths differ."""
    model = tiny_model(family)
    model.generation_config.eos_token_id = list(range(2, 66))
    return model


def arbitrary(examples, groups):
    return [[zlib.crc32(row.numpy().tobytes()) % 7 for row in group.tokens] for group in groups]


def grpo(reward=arbitrary, model=None, **options):
    return GRPO(model or short_winded(), None, EXAMPLES, reward, **options)


def grpo_settings(**changes):
    sizes = {"steps": 2, "batch_size": 3, "rollouts": 4, "max_tokens": 8, "learning_rate": 1e-3}
    plain = {"device": "cpu", "precision": "float32", "tensorboard": False, "keep": "last"}
    return GRPOConfig(**sizes | plain | changes)


class Projected(nn.Module):
    """A language model whose prompts are numbers, through a layer that is trained with it."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project, self.llm = nn.Linear(1, 64), short_winded()


def embed(model, example):
    return model.project(example["prompt"][:, None].to(model.project.weight) / 640)
