from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tsrt
from tsrt.models import graphs
from tsrt.models.chronos2.tokens import pad_to_bucket, tokenize


def test_buckets_are_few_and_tight():
    sizes = np.arange(1, 8193)
    buckets = np.array([graphs.bucket(size) for size in sizes.tolist()])
    assert (buckets >= sizes).all()
    assert (buckets - sizes < np.maximum(16, buckets / 5)).all()
    assert len(set(buckets)) == 32


@pytest.fixture
def graphed(tiny_chronos, device):
    """A forecaster on graphs. On the CPU, a replay reruns the function on the same buffers."""
    forecaster = tsrt.Forecaster.from_pretrained(tiny_chronos, device, "float32")
    if device.type == "cpu":
        forecaster.backbone.engine.graphs = graphs.GraphRunner(
            forecaster.backbone.engine.forward, device
        )
        forecaster.backbone.engine.graphs.capture = lambda run: (run, 0)
    return forecaster


@pytest.mark.parametrize("variates", [1, 3])
def test_one_graph_serves_other_lengths_and_values(tiny_chronos, graphed, variates):
    plain = tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu", "float32")
    rng = np.random.default_rng(0)
    for lengths in [(100, 200), (290, 3), (20, 20, 205), (100, 200)]:
        series = [rng.normal(size=(variates, length)) for length in lengths]
        np.testing.assert_allclose(graphed.predict(series, 9), plain.predict(series, 9), atol=2e-5)
    assert len(graphed.backbone.engine.graphs.graphs) == 1


def test_old_graphs_are_dropped(graphed, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    series = np.random.default_rng(0).normal(size=(1, 900))
    first = [graphed.predict(series[:, :length], 4) for length in (100, 400, 900)]
    assert len(graphed.backbone.engine.graphs.graphs) == 2
    np.testing.assert_array_equal(graphed.predict(series[:, :100], 4), first[0])


def test_graphs_keep_a_bounded_memory(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPH_BYTES", 10_000)
    runner = graphs.GraphRunner(lambda inputs: inputs[0], torch.device("cpu"))
    runner.capture = lambda run: (run, 3000)
    results = [runner([torch.full([size], size)]) for size in (1, 2, 3, 4, 1)]
    assert len(runner.graphs) == 3
    assert [x.tolist() for x in results[:2]] == [[1], [2, 2]]


def test_a_forward_pass_reads_no_value_on_the_host(tiny_chronos):
    """Meta tensors have no values, so any synchronisation would raise."""
    from tsrt.models.layers import pack

    model = tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu").model
    history = torch.ones(3, 40, dtype=torch.float64)
    tokens = pad_to_bucket(tokenize(model.config, history, history[:, :5], np.array([0, 0, 1]))[0])
    meta = torch.device("meta")
    assert pack(model, meta, torch.bfloat16)(tokens.to(meta)).shape == (16, 16, 21)


@pytest.mark.gpu
def test_bulk_on_the_gpu_matches_the_cpu(tiny_chronos):
    series = np.random.default_rng(0).normal(size=(2500, 512))
    expected = tsrt.Forecaster.from_pretrained(tiny_chronos, "cpu", "float32").predict(series, 24)
    found = tsrt.Forecaster.from_pretrained(tiny_chronos, "cuda").predict(series, 24)
    assert np.abs(found - expected).mean() < 5e-3


@pytest.mark.gpu
def test_overlapping_batches_and_callers_do_not_disturb_one_another(tiny_chronos):
    forecaster = tsrt.Forecaster.from_pretrained(tiny_chronos, "cuda", "float32")
    series = np.random.default_rng(0).normal(size=(4, 600, 512))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: forecaster.predict(x, 24, batch_size=70), series))
    np.testing.assert_allclose(found, [forecaster.predict(x, 24) for x in series], atol=1e-4)
