"""`to_image`'s inputs, outputs and refusals, and how it composes with torch."""

import numpy as np
import pandas as pd
import pytest
import torch

import tsrt
from tests.ops.imaging.oracles import assert_close, walk
from tests.ops.kernel_checks import assert_replays, scattered
from tsrt.ops.imaging import METHODS

every_method = pytest.mark.parametrize("method", METHODS)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@every_method
def test_leading_axes_are_independent(draw, method):
    x = walk(3, 5, 2, 90)
    images = draw(scattered(torch.tensor(x)), method, (130, 126))
    assert images.shape == (3, 5, *[2] * (method != "mvh"), 130, 126)
    assert_close(images[2, 3], draw(x[2, 3], method, (130, 126)), 1e-6)
    assert draw(x[:0], method, 8).shape == (0, *images.shape[1:-2], 8, 8)


@pytest.mark.parametrize("length", [20, 300])
@every_method
def test_channels_are_standardised(draw, method, length):
    x = walk(2, 1, length)
    plain = draw(x, method, 32, rescale=True)
    assert -1e-6 <= plain.min() < 0.3 < 0.7 < plain.max() <= 1 + 1e-6
    assert_close(plain, tsrt.to_image(x, method, 32, rescale=True, backend="torch"))
    mean, std = (torch.tensor(values)[:, None, None] for values in (MEAN, STD))
    standardised = draw(x, method, 32, rescale=True, mean=MEAN, std=STD)
    assert_close(standardised, (plain[..., None, :, :] - mean) / std, 1e-6)
    assert_close(draw(x, method, 32, rescale=True, channels=3), torch.stack([plain] * 3, -3), 1e-6)
    assert_close(draw(x, method, 32, rescale=True, mean=0.5, std=0.5), 2 * plain - 1, 1e-6)


@pytest.mark.parametrize("dimension", [1, 3])
def test_rescaled_distances_are_shares_of_the_farthest_possible(draw, dimension):
    x, options = np.array([0.0, 4, 1, 0, 4, 2]), {"distances": True, "dimension": dimension}
    expected = draw(x, "rp", None, **options) / (4 * dimension**0.5)
    assert_close(draw(x, "rp", None, rescale=True, **options), expected)


@every_method
def test_a_ragged_list_is_drawn_item_by_item(device, method):
    items = [torch.tensor(walk(2, n, seed=i), device=device) for i, n in enumerate([30, 70, 30])]
    images = tsrt.to_image(items, method, 16, channels=3)
    assert_close(
        images, torch.stack([tsrt.to_image(x, method, 16, channels=3) for x in items]), 1e-6
    )
    rows = [item[:1] if method == "mvh" else item[0] for item in items]
    for image, row in zip(tsrt.to_image(rows, method, None), rows, strict=True):
        assert_close(image, tsrt.to_image(row, method, None), 1e-6)


def test_mvh_takes_a_list_of_series_as_variates():
    x = walk(3, 40)
    for listed in list(x), x.tolist():
        assert torch.equal(tsrt.to_image(listed, "mvh"), tsrt.to_image(x, "mvh"))


def test_a_pandas_series_of_arrays_is_a_list():
    items = [walk(30), walk(9)]
    assert torch.equal(tsrt.to_image(pd.Series(items, [7, 8]), "rp"), tsrt.to_image(items, "rp"))


def test_any_kind_of_array_will_do():
    x = np.array([3, 1, 4, 1, 5, 9, 2, 6])
    expected = tsrt.to_image(x * 1.0, "gaf", 8)
    frozen = x * 1.0
    frozen.flags.writeable = False
    kinds = [x, x.tolist(), x.astype(">f8"), frozen, (1.0 * x[::-1])[::-1], pd.Series(x)]
    kinds += [torch.tensor(x + 2**40), torch.tensor(x).bfloat16(), x.astype(np.float32)]
    for kind in kinds:
        assert torch.equal(tsrt.to_image(kind, "gaf", 8), expected)
    gappy = tsrt.to_image([3, np.nan, 4], "gaf", 8)
    for kind in [3, None, 4], np.ma.masked_equal([3, 0, 4], 0):
        assert torch.equal(tsrt.to_image(kind, "gaf", 8), gappy)


@pytest.mark.parametrize(
    ("x", "method", "options", "message"),
    [
        ([1, 2], "gasf", {}, "no method 'gasf'. Choose from line"),
        ([1, 2], "gaf", {"period": 2}, "gaf has no option 'period'. Its own options: field"),
        ([1, 2], "gaf", {"size": 0}, "size must be at least 1"),
        ([1, 2], "gaf", {"size": 2.5}, "size must be a whole number"),
        ([1, 2], "gaf", {"size": 10**6}, "size must be at most 32,768"),
        (np.ones(10**5), "rp", {"size": None}, "100,000 x 100,000 is past the limit"),
        (np.ones((10**3, 2)), "line", {"size": 10**4}, r"would take 372\.5 GiB"),
        ([[1] * 2, [1] * 3] * 50, "line", {"size": 10**4}, r"would take 37\.3 GiB"),
        ([1, 2], "gaf", {"resize": "nearest"}, "resize must be"),
        ([1, 2], "gaf", {"field": "sum"}, "field must be"),
        ([1, 2], "gaf", {"value_range": (1, 1)}, "low < high"),
        ([1, 2], "gaf", {"channels": 2}, "1 or 3 channels"),
        ([1, 2], "gaf", {"channels": 1, "mean": MEAN}, "1 or 3 channels"),
        ([1, 2], "gaf", {"std": 0}, "std must be positive"),
        ([1, 2], "gaf", {"backend": "cuda"}, "needs cuda tensors"),
        ([1, 2], "wavelet", {"backend": "cpp"}, "a matrix product"),
        ([1, 2], "wavelet", {"scales": [1e9]}, "too many filter taps"),
        ([1, 2], "wavelet", {"scales": []}, "scales must be"),
        ([1, 2], "rp", {"percentile": 101}, "percentile must be from 0 to 100"),
        ([1, 2], "rp", {"percentile": 5, "threshold": 1}, "only one of"),
        ([1, 2], "rp", {"dimension": 2, "delay": 2}, "needs 3 points"),
        (np.ones(9000), "rp", {"dimension": 2, "resize": "bilinear"}, "at most 8,192 points"),
        ([1, 2], "stft", {"hop": 11}, "hop must be at most 10"),
        ([1, 2], "uvh", {"period": 0}, "period must be at least 1"),
        ([1, 2], "uvh", {"period": 10**8}, "far longer than the series"),
        ([0, 1e30], "filterbank", {}, "overflows past 1e"),
        ([], "gaf", {}, "x is empty"),
        ([[1, 2], []], "gaf", {}, r"x\[1\] is empty"),
        (np.ones((300, 1)), "gaf", {}, "Time is the last axis"),
        ([np.ones((300, 1))], "mvh", {}, "Time is the last axis"),
        ([[1, 2], [1, 2, 3]], "mvh", {}, "need one length"),
        (3.0, "gaf", {}, "a single number"),
        (["a", "b"], "gaf", {}, "not an array of real numbers"),
        (torch.ones(3, dtype=torch.complex64), "gaf", {}, "not an array of real numbers"),
        (pd.DataFrame({"a": [1, 2]}), "mvh", {}, "a data frame"),
        (np.array([[1, 2], [np.nan] * 2]), "gaf", {}, r"x\[1\] has only missing values"),
        ([np.ones((2, 5)), np.ones((3, 5))], "gaf", {}, "Only their lengths may differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(x, method, options, message):
    with pytest.raises(tsrt.InputError, match=message):
        tsrt.to_image(x, method, **options)


@every_method
def test_gradients_follow_finite_differences(method):
    options = {"rp": {"distances": True}, "uvh": {"period": 5}}.get(method, {})
    x, step = torch.tensor(walk(40), requires_grad=True), 1e-3 * torch.tensor(walk(40, seed=1))

    def loss(series):
        return tsrt.to_image(series, method, 24, **options).double().square().sum()

    (gradient,) = torch.autograd.grad(loss(x), x)
    change = (loss(x.detach() + step) - loss(x.detach() - step)) / 2
    assert (gradient @ step).item() == pytest.approx(change.item(), rel=0.05)


class Imaging(torch.nn.Module):
    def __init__(self, method):
        super().__init__()
        self.method, self.options = method, {"period": 7} if method == "uvh" else {}

    def forward(self, x):
        return tsrt.to_image(x, self.method, 16, rescale=True, mean=MEAN, std=STD, **self.options)


@every_method
def test_compiles_as_one_graph(device, method):
    x = torch.tensor(walk(3, 2, 50), device=device)
    torch.compiler.reset()
    compiled = torch.compile(Imaging(method), fullgraph=True, backend="eager")
    assert_close(compiled(x), Imaging(method)(x), 1e-6)


@every_method
def test_exports_standard_float32_operators_with_any_batch(method):
    example, x = (torch.tensor(walk(count, 2, 50)).float() for count in (3, 5))
    x[1, 0, 20:23] = torch.nan
    program = torch.export.export(
        Imaging(method), (example,), dynamic_shapes=[{0: torch.export.Dim("batch")}]
    )
    assert "tsrt" not in program.graph_module.code
    results = [node.meta.get("val") for node in program.graph.nodes]
    assert torch.float64 not in [getattr(result, "dtype", None) for result in results]
    assert_close(program.module()(x), Imaging(method)(x), 1e-3)


@pytest.mark.gpu
@every_method
def test_replays_in_a_cuda_graph(method):
    assert_replays(lambda x: tsrt.to_image(x, method), torch.tensor(walk(4, 2, 300), device="cuda"))


@pytest.mark.gpu
@every_method
def test_a_large_batch_on_a_side_stream_matches_the_cpu(method):
    x = torch.tensor(walk(1200, 1, 300))
    with torch.cuda.stream(torch.cuda.Stream()):
        images = tsrt.to_image(x.cuda() * 1, method, 96).cpu()
    assert_close(images, tsrt.to_image(x, method, 96))
