"""Against momentfm, from checkpoints that it saved: left-padded and masked, whole patches."""

import dataclasses

import numpy as np
import pytest
import torch

import tsrt
from tests.embed import moments
from tsrt.models.moment.config import BASE, LARGE, SMALL

pytestmark = pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")


@torch.no_grad()
def assert_matches(encoder, pipeline, shape):
    X = moments.walks(*shape)
    arguments = moments.left_padded(X)
    if shape[-1] > 48:  # two whole patches are missing from the first case
        X[0, :, -40:-24] = np.nan
        arguments["input_mask"] = arguments["input_mask"].clone()
        arguments["input_mask"][0, -40:-24] = 0
    pooled = pipeline(**arguments).embeddings
    np.testing.assert_allclose(encoder.embed(X), pooled, atol=1e-4, rtol=0)
    states = pipeline(**arguments, reduction="none").embeddings[:, :, -shape[-1] // 8 :].numpy()
    for (found, valid, *_), expected in zip(encoder.embed_patches(X), states, strict=True):
        np.testing.assert_allclose(found[valid], expected[valid], atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
def test_two_layers_of_a_published_size(size, tmp_path):
    moments.save_with_momentfm(dataclasses.replace(size, layers=2), tmp_path)
    encoder = tsrt.Encoder.from_pretrained(tmp_path, "cpu", "float32")
    pipeline = moments.load_with_momentfm(tmp_path)
    for shape in (1, 1, 8), (2, 2, 96), (2, 1, 512):
        assert_matches(encoder, pipeline, shape)


def test_base_with_flan_t5s_weights(tmp_path):
    moments.import_momentfm()
    moments.save_with_momentfm(BASE, tmp_path, moments.flan_t5_base())
    exact = tsrt.Encoder.from_pretrained(tmp_path, "cpu", "float32")
    pipeline = moments.load_with_momentfm(tmp_path)
    for shape in (1, 2, 96), (2, 1, 512):
        assert_matches(exact, pipeline, shape)

    X = moments.walks(2, 96)
    expected, found = exact.embed(X), tsrt.Encoder(exact.model, "cpu").embed(X)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
    (tmp_path / "model.safetensors").unlink()  # pytest keeps its folders, and this is 450 MB


def test_momentfm_loads_what_we_save(tmp_path):
    encoder = tsrt.Encoder(moments.random_moment(), "cpu", "float32")
    encoder.save_pretrained(tmp_path)
    assert_matches(encoder, moments.load_with_momentfm(tmp_path), (2, 3, 200))
