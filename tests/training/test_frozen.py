import copy

import pytest
import torch
from torch import nn

pytest.importorskip("accelerate")

from tsrt.training import Lora, Objective, Trainer, TrainingConfig, frozen, replica


def network():
    torch.manual_seed(0)
    layers = [nn.Linear(8, 256), nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256, bias=False)]
    return nn.Sequential(*layers, nn.Linear(256, 256))


def packed_layers(model):
    return [name for name, layer in model.named_modules() if "forward" in vars(layer)]


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_results_and_gradients_are_float64s(scale):
    model = network()
    model[1:4].requires_grad_(False)
    exact, x = copy.deepcopy(model).double(), torch.randn(3, 20, 8)
    frozen.pack_frozen(model, torch.int16)
    assert packed_layers(model) == ["1", "3"]
    found, expected = (
        [y := m(given), *torch.autograd.grad(y.square().sum() * scale, [m[0].weight, m[4].weight])]
        for m, given in [(model, x), (exact, x.double())]
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_a_model_past_the_limit_is_not_copied(monkeypatch):
    monkeypatch.setattr(frozen, "MOST_WEIGHTS", 300_000)
    frozen.pack_frozen(model := network().requires_grad_(False), torch.int16)
    assert not packed_layers(model)


@pytest.mark.parametrize(("precision", "count"), [("auto", 3), ("float32", 0)])
def test_only_auto_packs_and_never_the_users_model(monkeypatch, precision, count):
    class Squares(Objective):
        def loss(self, model, batch):
            return model(torch.ones(len(batch), 8)).square().sum()

    def on_avx2(name, device, choices=("int16",)):
        return "int16" if name == "auto" and "int16" in choices else "float32"

    monkeypatch.setattr(replica, "resolve_precision", on_avx2)
    config = TrainingConfig(lora=Lora(), device="cpu", precision=precision, learning_rate=1e-3)
    trainer = Trainer(Squares(model := network(), 8), config)
    losses = [trainer.step()["loss"] for _ in range(5)]
    assert losses == sorted(set(losses), reverse=True)
    assert (len(packed_layers(trainer.replica.model)), packed_layers(model)) == (count, [])
