"""A small regression objective, with no LLM, for tests of the loop."""

import torch
from torch import nn

from tsrt.training import Mean, Objective, TrainingConfig


class Network(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.first = nn.Linear(4, 15)
        self.blocks = nn.ModuleList(Block(dropout) for _ in range(2))
        self.last = nn.Linear(15, 1)

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = block(x)
        return self.last(x)[:, 0]


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.mix, self.drop = nn.Linear(15, 15), nn.Dropout(dropout)

    def forward(self, x):
        return x + self.drop(self.mix(x).tanh())


class Regression(Objective):
    def __init__(self, dropout=0.0, validation_sign=1, seed=0):
        torch.manual_seed(seed)
        super().__init__(Network(dropout), examples=40)
        self.x = torch.randn(51, 4, generator=torch.Generator().manual_seed(1))
        self.y = self.x.sum(1).sin() + self.x[:, 0]
        self.validation_sign = validation_sign

    def errors(self, model, rows, sign=1):
        device = model.last.weight.device
        return (model(self.x[rows].to(device)) - sign * self.y[rows].to(device)).square()

    def loss(self, model, batch):
        return self.errors(model, [draw.example for draw in batch]).sum()

    def validate(self):
        rows = list(self.replica.share(range(40, 51)))
        errors = self.errors(self.replica.whole_model(), rows, self.validation_sign)
        return {"loss": Mean(errors.sum(), len(rows))}


def settings(**changes):
    defaults = {"steps": 6, "batch_size": 7, "learning_rate": 0.01, "validate_every": 2}
    plain = {"device": "cpu", "precision": "float32", "tensorboard": False}
    return TrainingConfig(**defaults | plain | changes)


def flat(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])
