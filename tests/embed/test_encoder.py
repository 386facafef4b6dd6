import threading

import numpy as np
import pandas as pd
import pytest
import torch

import tsrt
from tests.embed.moments import random_moment, t5_encoder, t5_patches, walks
from tests.random_models import random_chronos2
from tsrt.embed import backbones, cases
from tsrt.embed import encoder as encoder_module
from tsrt.models.graphs import GraphRunner

CHRONOS_SIZES = {"width": 64, "layers": 2, "heads": 2, "head_width": 32, "hidden": 96}


@pytest.fixture(scope="module")
def moment():
    return tsrt.Encoder(random_moment(), "cpu", "float32")


@pytest.fixture(scope="module")
def chronos():
    return tsrt.Encoder(random_chronos2(**CHRONOS_SIZES, context_length=512), "cpu", "float32")


@pytest.fixture(params=["moment", "chronos"])
def encoder(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def t5(moment):
    return t5_encoder(moment.model)


def ragged():
    gappy = walks(3, 700, seed=1)
    gappy[0, 100:400] = gappy[1, ::3] = gappy[2, -40:] = np.nan
    return [walks(13), gappy, [walks(90, seed=2), walks(7, seed=3)], walks(1), walks(2, 1100)]


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=3e-5, rtol=0)


@pytest.mark.parametrize("seed", range(25))
def test_moment_matches_t5_at_any_length_and_with_gaps(moment, t5, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, [12, 130, 1300][seed % 3], rng.integers(1, 4), endpoint=True)
    gap = rng.integers(700) * (seed % 2)
    channels = [walks(length, seed=seed + i) for i, length in enumerate(lengths)]
    for channel in channels:
        channel[1 + seed : 1 + seed + gap] = channel[5::11] = np.nan
    (found,) = moment.embed_patches([channels])
    states = []
    for index, channel in enumerate(channels):
        expected, valid = t5_patches(moment.model, t5, channel)
        close(found.embeddings[index, -len(valid) :], expected)
        assert found.valid[index].tolist() == [False] * (found.valid.shape[1] - len(valid)) + [
            *valid
        ]
        assert found.mean[index] == pytest.approx(np.nanmean(channel))
        assert found.scale[index] == pytest.approx(np.nanstd(channel))
        states.append(expected[valid])
    close(moment.embed([channels])[0], np.concatenate(states).mean(0))
    close(moment.embed([channels], "channel")[0], [state.mean(0) for state in states])


@pytest.mark.parametrize("shape", [(3, 1, 100), (2, 3, 64)])
def test_chronos_matches_its_library(tiny_chronos, shape):
    upstream = pytest.importorskip("chronos").Chronos2Pipeline.from_pretrained(tiny_chronos)
    encoder = tsrt.Encoder.from_pretrained(tiny_chronos, "cpu", "float32")
    X = walks(*shape)
    X[0, 0, 5:50] = np.nan
    states, scalings = upstream.embed(X)
    pooled = encoder.embed(X)
    for index, found in enumerate(encoder.embed_patches(X)):
        expected = states[index][:, :-2].numpy()  # less the separator and the future patch
        close(found.embeddings[found.valid], expected[found.valid])
        close(pooled[index], expected[found.valid].mean(0))
        close([found.mean, found.scale], torch.stack(scalings[index])[..., 0])
        assert found.valid.all() == (index > 0)


def test_chronos_takes_a_long_case_window_by_window(chronos):
    case = walks(2, 1700)
    case[:, -1024:-512] = np.nan
    (whole,) = chronos.embed_patches([case])
    first, second, last = chronos.embed_patches([case[:, :164], case[:, 164:676], case[:, -512:]])
    gap = np.zeros_like(last.embeddings)
    close(whole.embeddings, np.hstack([first.embeddings, second.embeddings, gap, last.embeddings]))


def test_a_case_does_not_depend_on_its_batch(encoder, monkeypatch):
    X = ragged()
    alone = np.concatenate([encoder.embed([case]) for case in X])
    patches = [encoder.embed_patches([case])[0] for case in X]
    close(encoder.embed(X), alone)
    close(encoder.embed(X[::-1], batch_size=2), alone[::-1])
    for module in backbones, encoder_module:  # so that one channel takes several passes
        monkeypatch.setattr(module, "batch_tokens", lambda device: 50)
    close(encoder.embed(X), alone)
    for found, expected in zip(encoder.embed_patches(X), patches, strict=True):
        close(found.embeddings, expected.embeddings)


def test_left_padding_changes_nothing(encoder):
    X = walks(2, 3, 91)
    close(
        encoder.embed(np.pad(X, [(0, 0), (0, 0), (421, 0)], constant_values=np.nan)),
        encoder.embed(X),
    )


@pytest.mark.parametrize("length", [3, 12, 515, 1030])
def test_every_point_counts(encoder, length):
    X = np.tile(walks(length), (3, 1))
    X[1, :2], X[2, -2:] = X[0, 1::-1], X[0, :-3:-1]  # swaps keep the mean and the scale
    plain, *swapped = encoder.embed(X)
    assert all(np.abs(other - plain).max() > 1e-5 for other in swapped)


def test_moment_sees_a_step_between_windows(moment):
    flat, step = moment.embed([np.ones(1024), np.repeat([0.0, 1.0], 512)])
    assert np.abs(flat - step).max() > 0.01


def test_an_infinity_is_one_missing_value(encoder):
    X = walks(2, 2, 50)
    X[0, 0, 7] = np.nan
    expected = encoder.embed(X)
    with pytest.warns(tsrt.InputWarning, match="1 infinite value"):
        close(encoder.embed(np.nan_to_num(X, nan=np.inf)), expected)


def test_level_and_size_do_not_matter(encoder):
    x = np.round(walks(100) * 1000)
    plain, *moved = encoder.embed([x, x.astype(np.int64) + 10**12, x * 1e30])
    close(moved, [plain, plain])
    close(*encoder.embed([np.zeros(20), np.full(20, 1e9 + 0.1)]))


def test_moment_sees_a_faint_channel_and_ignores_rounding(moment):
    wave = np.sin(np.arange(100) / 3)
    plain, faint, flat, rounded = moment.embed([wave, wave * 1e-9, np.ones(100), 1 + wave * 1e-15])
    np.testing.assert_allclose(faint, plain, atol=1e-3)
    np.testing.assert_allclose(rounded, flat, atol=1e-3)
    assert np.abs(plain - flat).max() > 0.01


def test_an_empty_channel_is_left_out(encoder):
    x = walks(40)
    with pytest.warns(tsrt.InputWarning, match="missing values: case 0, channel 0"):
        pooled, apart, (patches,) = (
            encoder.embed([[[], x]]),
            encoder.embed([[[], x], x], "channel"),
            encoder.embed_patches([[[], x]]),
        )
    close(pooled, encoder.embed([x]))
    close(apart, [[0 * pooled[0], pooled[0]], [pooled[0], 0 * pooled[0]]])
    assert np.isnan([patches.mean[0], patches.scale[0]]).all()


def test_containers_agree_and_are_left_unchanged(encoder):
    X = walks(2, 30).astype(np.float32).astype(np.float64)
    X[0, 3] = np.nan
    X.flags.writeable = False
    expected = encoder.embed(X)
    assert (expected.shape, expected.dtype) == ((2, encoder.width), np.float32)
    for same in (
        X[:, None],
        X.tolist(),
        [[None if x != x else x for x in row] for row in X],
        X.astype(object),
        torch.tensor(X, dtype=torch.float32, requires_grad=True),
        list(torch.tensor(X)),
        [pd.Series(row, dtype="Float64") for row in X],
        pd.Series(list(X), index=[7, 3]),
        np.ma.masked_equal(np.nan_to_num(X, nan=-9), -9),
        X[:, ::-1].copy()[:, ::-1],
    ):
        close(encoder.embed(same), expected)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([], {}, "X is empty"),
        ("series.csv", {}, "must be a list"),
        (np.ones(9), {}, r"pass \[values\]"),
        ([[1.0], []], {}, "case 1 is empty"),
        (np.ones((2, 0, 5)), {}, "case 0 is empty"),
        ([[1.0], [np.nan] * 9], {"names": ["a", "store 'B'"]}, "store 'B' has only missing"),
        ([["a", "b"]], {}, "not an array of real numbers"),
        (np.ones((1, 2, 3, 4)), {}, r"a case is \[time\] or"),
        ([[[[1.0]]]], {}, "channel 0, has shape"),
        (pd.DataFrame({"a": [1.0]}), {}, "not a data frame"),
        ([[0, 1e200]], {}, "Rescale case 0"),
        (np.broadcast_to(0.0, (1, cases.MAX_LENGTH + 1)), {}, "over the limit"),
        ([[np.broadcast_to(0.0, 10**6), *[[1.0]] * 300]], {}, "over the limit"),
        (np.ones((300, 1)), {}, "Time is the last axis"),
        ([np.ones((300, 1))], {}, "Time is the last axis"),
        ([[1, 2], [np.nan]], {"names": pd.Series(["a", "b"], [7, 8])}, "b has only missing"),
        ([[1.0]], {"pooling": "none"}, "call embed_patches"),
        ([[1.0]], {"batch_size": 0}, "at least 1"),
        ([[1.0]], {"names": []}, "0 names for 1"),
    ],
)
def test_refusals(moment, X, options, message):
    with pytest.raises(tsrt.InputError, match=message):
        moment.embed(X, **options)


def test_a_name_is_not_a_module():
    with pytest.raises(tsrt.InputError, match=r"call Encoder\.from_pretrained"):
        tsrt.Encoder("amazon/chronos-2")


def test_work_past_the_limits_is_refused(chronos, monkeypatch):
    with pytest.raises(tsrt.InputError, match="at most 500,000 jointly"):
        chronos.embed(np.broadcast_to(1.0, (1, 170_000, 2)))
    monkeypatch.setattr(encoder_module, "MAX_EMBEDDING_VALUES", 500)
    with pytest.raises(tsrt.InputError, match="several calls"):
        chronos.embed_patches(walks(1, 512))


def test_save_and_load(encoder, tmp_path):
    encoder.save_pretrained(tmp_path)
    loaded = tsrt.Encoder.from_pretrained(tmp_path, "cpu", "float32")
    np.testing.assert_array_equal(loaded.embed(ragged()), encoder.embed(ragged()))


def test_bfloat16_stays_close(encoder, device):
    expected = encoder.embed(ragged())
    found = tsrt.Encoder(encoder.model, device, "bfloat16").embed(ragged())
    assert 0 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 0.02


@pytest.mark.filterwarnings("ignore:This CPU lacks")
def test_int8_stays_close(encoder):
    expected = encoder.embed(ragged())
    found = tsrt.Encoder(encoder.model, "cpu", "int8").embed(ragged())
    assert 0 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 0.02


def test_one_graph_serves_other_lengths_and_values(encoder, device):
    graphed = tsrt.Encoder(encoder.model, device, "float32")
    engine = getattr(graphed.backbone, "engine", graphed.backbone)
    if device.type == "cpu":  # a replay reruns the function on the same buffers
        engine.graphs = GraphRunner(engine.forward, device)
        engine.graphs.capture = lambda run: (run, 0)
    for seed, lengths in enumerate([(100, 200, 30), (250, 3, 20, 40), (100, 200, 30)]):
        X = [walks(length, seed=seed) for length in lengths]
        close(graphed.embed(X), encoder.embed(X))
    assert len(engine.graphs.graphs) == 1
    close(graphed.embed(ragged(), batch_size=1), encoder.embed(ragged()))


def test_threads_share_an_encoder(encoder):
    X, found = walks(4, 3, 200), {}
    work = [
        threading.Thread(target=lambda i=i: found.update({i: encoder.embed(X[i])}))
        for i in range(4)
    ]
    for thread in work:
        thread.start()
    for thread in work:
        thread.join()
    close([found[i] for i in range(4)], [encoder.embed(x) for x in X])


@pytest.mark.gpu
def test_bulk_on_the_gpu_matches_the_cpu(encoder):
    X = walks(1300, 512)
    close(tsrt.Encoder(encoder.model, "cuda", "float32").embed(X), encoder.embed(X))
