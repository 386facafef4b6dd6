"""Classifying beside pyts and transformers, from arrays to probabilities.

Each side draws a GAF of every case of 448 steps, and runs seeded random weights and a linear head.
"At defaults", the work differs: transformers runs all of Swin-tiny at 224 pixels, and tsrt its
first half at 112. In the other cases both run the same blocks on the same pixels, and the error is
the mean distance from tsrt's float32 probabilities. ViT-base is whole, at 224 pixels, as in the
paper. transformers runs as it comes, in float32, and in bfloat16, which a CPU without it times on
single cases only. On a GPU, PyTorch draws the peer's GAF there, in place of pyts.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.models.vision.tiny import random_encoder, save_encoder
from tsrt.classify.drawing import Drawing
from tsrt.classify.fitting import Design, build_network
from tsrt.classify.inputs import make_cases
from tsrt.classify.network import Network
from tsrt.classify.running import Packed
from tsrt.models.vision.checkpoint import load_encoder
from tsrt.models.vision.config import SWIN_TINY, VIT_BASE

LENGTH, CLASSES = 448, 8
TARGETS = {"default": 3, "best": 1}
DEFAULTS = "Swin-tiny at defaults"
MODELS = {
    DEFAULTS: SWIN_TINY,
    "ViT-base": VIT_BASE,
    "half of Swin-tiny": replace(SWIN_TINY, image_size=112, depths=(2, 2, 2), heads=(3, 6, 12)),
}
OURS = ["tsrt auto", "tsrt float32"]
ON_CPU = [*OURS, "pyts + transformers", "pyts + transformers bfloat16"]
ON_GPU = [*OURS, "transformers", "transformers bfloat16"]
SIZES = [(DEFAULTS, 1), (DEFAULTS, 16), ("ViT-base", 1), ("ViT-base", 8), ("half of Swin-tiny", 32)]
RUNS = [
    *[("cpu", *size, name) for size in SIZES for name in ON_CPU],
    *[
        pytest.param("cuda", model, count, name, marks=pytest.mark.gpu)
        for model in MODELS
        for count in (1, 512)
        for name in ON_GPU
    ],
]


def walks(count):
    return np.random.default_rng(0).normal(size=(count, LENGTH)).cumsum(1)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A backbone's folder, and a network with a random head on it."""

    @cache
    def build(model):
        folder = save_encoder(random_encoder(MODELS[model]), tmp_path_factory.mktemp("backbone"))
        drawing = Drawing.fit(make_cases(walks(8)), ["gaf"], (MODELS[model].image_size,) * 2)
        network = Network(load_encoder(folder), drawing, np.arange(CLASSES)).eval()
        torch.manual_seed(0)
        torch.nn.init.normal_(network.head.weight, std=network.head.in_features**-0.5)
        return folder, network

    return build


@pytest.fixture(scope="module")
def ours(built):
    """`ImageClassifier.predict_proba`, without scikit-learn."""

    @cache
    def load(model, place, precision):
        folder, network = built(model)
        if model == DEFAULTS:
            network = build_network(make_cases(walks(8)), network.classes, Design(folder, "gaf"))
        runner = Packed(network, place, precision)
        return lambda X: runner.probabilities(make_cases(X), progress=False)

    return load


def torch_gaf(X, side, place):
    x = torch.from_numpy(X).to(place, torch.float32)
    x = F.adaptive_avg_pool1d(x, side)
    low, high = x.aminmax(dim=1, keepdim=True)
    angles = (2 * (x - low) / (high - low) - 1).clamp(-1, 1).acos()
    return (angles[:, :, None] + angles[:, None]).cos()


def pyts_gaf(X, side, place):
    from pyts.image import GramianAngularField

    return torch.from_numpy(GramianAngularField(image_size=side).transform(X)).to(place)


@pytest.fixture(scope="module")
def peer(built):
    @cache
    def load(model, place, name):
        from transformers import AutoModel

        (folder, network), config = built(model), MODELS[model]
        dtype = torch.bfloat16 if "bfloat16" in name else torch.float32
        backbone = AutoModel.from_pretrained(folder, dtype=dtype, add_pooling_layer=False).to(place)
        head = [x.detach().to(place) for x in network.head.parameters()]
        mean, std = (torch.tensor(x).to(place).view(-1, 1, 1) for x in (config.mean, config.std))
        draw = pyts_gaf if "pyts" in name else torch_gaf

        @torch.inference_mode()
        def classify(X):
            grey = (draw(X, config.image_size, place).float()[:, None] + 1) / 2
            pixels = ((grey - mean) / std).to(dtype).expand(-1, 3, -1, -1)
            tokens = backbone(pixels).last_hidden_state
            return F.linear(tokens.flatten(1).float(), *head).softmax(1).cpu().numpy()

        return classify

    return load


@pytest.mark.parametrize(("place", "model", "count", "name"), RUNS)
def test_probabilities(measure, ours, peer, place, model, count, name):
    X, facts = walks(count), {"targets": TARGETS} if name == OURS[0] else {}
    classify = ours(model, place, name.split()[1]) if name in OURS else peer(model, place, name)
    if "pyts" in name:
        pyts_gaf(X, 112, place)  # numba compiles

    def error(found):
        return np.abs(found[:2] - ours(model, place, "float32")(X[:2])).mean()

    if model != DEFAULTS:
        facts["error"] = error
    case = f"GAF and {model}, {count} x {LENGTH} on {place}"
    measure(case, name, lambda: classify(X), 5 if count == 1 else 3, emulate=count == 1, **facts)
