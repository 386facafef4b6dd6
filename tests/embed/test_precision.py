"""The narrow precisions on trained weights, whose outliers random ones lack."""

import numpy as np
import pytest

import tsrt
from tests.embed import moments
from tsrt.models.hardware import PRECISIONS
from tsrt.models.moment.checkpoint import stored_names
from tsrt.models.moment.config import BASE
from tsrt.ops.linear import has_kernel


def chronos2():
    try:
        return tsrt.Encoder.from_pretrained("amazon/chronos-2", "cpu", "float32")
    except tsrt.InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip("needs amazon/chronos-2 from the hub")


def moment_on_flan_t5():
    stack, model = moments.flan_t5_base(), moments.random_moment(BASE)
    trained = {
        ours: stack[theirs.removeprefix("encoder.")]
        for ours, theirs in stored_names(BASE).items()
        if theirs.startswith("encoder.")
    }
    model.load_state_dict(model.state_dict() | trained)
    return tsrt.Encoder(model, "cpu", "float32")


@pytest.mark.parametrize(
    ("load", "bounds"),
    [
        (chronos2, {"bfloat16": 0.01, "int16": 0.002, "int8": 0.03}),
        (moment_on_flan_t5, {"bfloat16": 0.02, "int16": 0.01, "int8": 0.1}),
    ],
    ids=["chronos-2", "moment"],
)
def test_how_far_a_precision_moves_an_embedding(load, bounds):
    bounds = {name: bound for name, bound in bounds.items() if has_kernel(PRECISIONS[name])}
    if not bounds:
        pytest.skip("needs AVX2")
    exact, samples = load(), [moments.walks(8, 96), moments.walks(4, 512)]
    embeddings = [exact.embed(X) for X in samples]
    for precision, bound in bounds.items():
        encoder = tsrt.Encoder(exact.model, "cpu", precision)
        for X, expected in zip(samples, embeddings, strict=True):
            distances = np.linalg.norm(encoder.embed(X) - expected, axis=1)
            error = np.mean(distances / np.linalg.norm(expected, axis=1))
            print(f"{load.__name__}, {precision}, {X.shape[1]} steps: {error:.2%}")
            assert 0 < error < bound
