"""Chronos-2 beside chronos-forecasting, from arrays to three quantiles.

Cases are series x length, and the horizon is 24 (12 for 128 x 96). The ragged lengths are 32 to
2,048, and "sorted" gives the peer those by length, in fours. On the CPU both load amazon/chronos-2,
and on a GPU seeded random weights; there the peer is compiled block by block, with no CUDA graph.
The error is the mean distance from tsrt's float32, in standard deviations of the series.
"""

from functools import cache

import numpy as np
import pytest
import torch

import tsrt
from tests.random_models import random_chronos2
from tsrt.models.chronos2.checkpoint import save_chronos2

LEVELS = [0.1, 0.5, 0.9]
RAGGED = np.random.default_rng(0).permutation(np.geomspace(32, 2048, 32).astype(int)).tolist()
CASES = {  # lengths, horizon, covariates
    "1 x 512": ([512], 24, 0),
    "32 x 512": ([512] * 32, 24, 0),
    "128 x 96": ([96] * 128, 12, 0),
    "1 x 8192": ([8192], 24, 0),
    "16 x 512, 3 covariates": ([512] * 16, 24, 3),
    "32 ragged": (RAGGED, 24, 0),
    "4096 x 512": ([512] * 4096, 24, 0),
}
CONTENDERS = ["tsrt auto", "tsrt float32", "default", "bfloat16", "compiled bfloat16"]
EXACT = {}
RUNS = [
    *[("cpu", case, name) for case in list(CASES)[:-1] for name in [*CONTENDERS, "tsrt int8"]],
    ("cpu", "32 ragged", "sorted bfloat16"),
    *[
        pytest.param("cuda", case, name, marks=pytest.mark.gpu)
        for case in ("1 x 512", "4096 x 512")
        for name in CONTENDERS
    ],
]


def targets(case, name):
    if name == "tsrt int8":
        return {"best": 2} if case in ("1 x 512", "32 x 512") else {"default": 2}
    is_short = case in ("1 x 512", "32 x 512", "128 x 96")
    if name == "tsrt float32":
        return {"default": 2.5 if is_short else 2}
    if case == "32 ragged":
        return {"bfloat16": 3}
    return {"default": 4, "best": 1} if is_short else {"default": 3}


def ordered_chronos2():
    """Random weights whose quantiles never cross, since tsrt sorts them and its peer does not."""
    model = random_chronos2()
    levels = torch.tensor(model.config.quantiles)[:, None]
    with torch.no_grad():
        for layer in model.head.down.parts[0], model.head.skip.parts[0]:
            weight, bias = (x.unflatten(0, (len(levels), -1)) for x in layer.parameters())
            weight[1:], bias[:] = weight[0], levels - 0.5
    return model


def make_series(lengths, horizon, covariates):
    rng = np.random.default_rng(0)

    def row(length):
        season = np.sin(2 * np.pi * (np.arange(length) / rng.choice([7, 12, 24]) + rng.random()))
        return season + 0.3 * rng.normal(size=length) + 0.05 * rng.normal(size=length).cumsum()

    def task(length):
        known = {f"c{i}": row(length + horizon) for i in range(covariates)}
        return {
            "target": row(length),
            "past_covariates": {name: values[:length] for name, values in known.items()},
            "future_covariates": {name: values[length:] for name, values in known.items()},
        }

    return [task(length) if covariates else row(length) for length in lengths]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @cache
    def checkpoint(device):
        if device == "cpu":
            return "amazon/chronos-2"
        save_chronos2(ordered_chronos2(), folder := tmp_path_factory.mktemp("chronos"))
        return folder

    @cache
    def load(device, name):
        if name.startswith("tsrt"):
            return tsrt.Forecaster.from_pretrained(checkpoint(device), device, name.split()[1])
        options = {"dtype": torch.bfloat16} if "bfloat16" in name else {}
        chronos = pytest.importorskip("chronos")
        pipeline = chronos.Chronos2Pipeline.from_pretrained(checkpoint(device), **options)
        pipeline.model.to(device)
        if name.startswith("compiled") and device == "cpu":
            pipeline.model.compile(dynamic=False)
        elif name.startswith("compiled"):  # the whole model takes minutes; its blocks share code
            for block in pipeline.model.encoder.block:
                block.compile(dynamic=False)
        return pipeline

    return load


@pytest.mark.parametrize(("place", "case", "name"), RUNS)
def test_predict(measure, load, place, case, name):
    lengths, horizon, covariates = CASES[case]
    series, model = make_series(lengths, horizon, covariates), load(place, name)

    def call():
        if name.startswith("tsrt"):
            return model.predict(series, horizon, LEVELS)
        if name.startswith("sorted"):  # by length, in small batches, as a careful user would
            order = np.argsort(lengths)
            found, _ = model.predict_quantiles(
                [series[i] for i in order], horizon, LEVELS, batch_size=4
            )
            return torch.cat(found).numpy()[order.argsort()]
        return torch.cat(model.predict_quantiles(series, horizon, LEVELS)[0]).numpy()

    def error(found):
        if (place, case) not in EXACT:
            EXACT[place, case] = load(place, "tsrt float32").predict(series, horizon, LEVELS)
        expected = EXACT[place, case]
        deviation = np.array([np.std(x["target"] if covariates else x) for x in series])
        return (np.abs(np.sort(found) - expected) / deviation[:, None, None]).mean()

    rounds = 30 if sum(lengths) < 1000 else 3 if case == "32 ragged" else 5
    aims = {"targets": targets(case, name)} if name.startswith("tsrt") else {}
    measure(f"Chronos-2 {case} on {place}", name, call, rounds, error, **aims)
