"""Made-up data, and reading what a run changed."""

import numpy as np
from safetensors.torch import load_file

from tests.forecast.vision.models import cycles
from tsrt.study import Recipe

SERIES = np.stack([scale * cycles(200, 6, seed) + 50 for seed, scale in enumerate([1, 30])])
SMALL = {"context_length": 24, "period": 6, "training_windows": 16, "progress": False}


def recipe(**settings):
    quick = {"epochs": 2, "batch_size": 8, "learning_rate": 1e-2, "patience": 0}
    return Recipe(**quick | {"device": "cpu", "precision": "float32"} | settings)


def ramps(count, seed=0, channels=2):
    """Cases of unequal lengths that rise or fall, so that only their order tells them apart."""
    rng = np.random.default_rng(seed)
    labels = np.array(["up", "down"])[np.arange(count) % 2]
    cases = [
        np.linspace(-1, 1, length) * (1 if label == "up" else -1)
        + 0.1 * rng.normal(size=(channels, length))
        for label, length in zip(labels, rng.integers(20, 24, count), strict=True)
    ]
    return cases, labels


def write_cases(path, cases, labels):
    lines = [
        ":".join([*(",".join(map(str, row)) for row in case), label])
        for case, label in zip(cases, labels, strict=True)
    ]
    path.write_text("\n".join([f"@classLabel true {' '.join(set(labels))}", "@data", *lines]))
    return path


def weights(folder):
    """By transformers' names, with the one that it has respelled put back."""
    stored = load_file(folder / "model.safetensors")
    return {k.replace("decoder_encoder.layer.", "decoder_layers."): v for k, v in stored.items()}


def changed(before, after):
    """The names of the tensors that both folders hold, and of those that differ."""
    old, new = weights(before), weights(after)
    shared = old.keys() & new.keys()
    return shared, {name for name in shared if not old[name].equal(new[name])}


def may_change(name, mode):
    is_mlp = ".intermediate." in name or (".output.dense" in name and "attention" not in name)
    return {"frozen": False, "norm": "norm" in name, "mlp": "norm" in name or is_mlp}.get(
        mode, True
    )
