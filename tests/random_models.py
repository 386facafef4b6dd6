"""Models with seeded random weights, for tests and benchmarks that have no network."""

import torch

from tsrt.models.chronos2.config import Config
from tsrt.models.chronos2.model import Chronos2


@torch.no_grad()
def random_chronos2(**sizes):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Chronos2(Config(**sizes))
        model.markers.normal_()
        for module in model.modules():
            if isinstance(module, torch.nn.RMSNorm):
                module.weight.uniform_(0.5, 1.5)  # gains of 1 would hide a fault in folding them
    return model.eval()
