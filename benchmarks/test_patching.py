"""patch_encode at MOMENT-1-base's size."""

import pytest
import torch
import torch.nn.functional as F

from benchmarks.contest import contend, contenders, random
from tsrt.ops import patch_encode

WIDTH = 768


def ours(*inputs):
    return patch_encode(*inputs).tokens


def plain(series, weight, mask_embedding, positions, mask):
    """MOMENT's arithmetic in the fewest steps, with no care for infinities or short patches."""
    count = mask.sum(-1, keepdim=True)
    centred = (series - (series * mask).sum(-1, keepdim=True) / count) * mask
    z = centred / ((centred.square().sum(-1, keepdim=True) / count).sqrt() + 1e-5)
    tokens = F.linear(z.to(weight.dtype).unflatten(-1, (-1, 8)), weight)
    return tokens.where(mask.unflatten(-1, (-1, 8)).all(-1, True), mask_embedding) + positions


def problem(channels, device):
    series = random(channels, 512, device=device, dtype=torch.float32)
    weights = [random(*shape, device=device) for shape in [(WIDTH, 8), (WIDTH,), (64, WIDTH)]]
    return series, *weights, (torch.arange(512, device=device) >= 32).repeat(channels, 1)


@contenders
@pytest.mark.parametrize("size", ["small", "large"])
def test_patch_encode(measure, device, size, name):
    channels = 4 if size == "small" else {"cpu": 256, "cuda": 8192}[device.type]
    inputs = series, weight, *_, mask = problem(channels, device)
    traffic = series.nbytes + mask.nbytes + channels * 64 * WIDTH * weight.itemsize
    contend(measure, f"patch_encode {channels} x 512", name, ours, plain, inputs, traffic)


@pytest.mark.parametrize("channels", [4, 256])
def test_momentfm(measure, channels):
    layer = pytest.importorskip("momentfm.models.layers.embed").PatchEmbedding(
        WIDTH, add_positional_embedding=True
    )
    normalise = pytest.importorskip("momentfm.models.layers.revin").RevIN(1)
    inputs = problem(channels, torch.device("cpu"))
    layer.eval().requires_grad_(False)
    layer.value_embedding.weight.data, layer.mask_embedding.data = inputs[1:3]
    layer.position_embedding.pe = inputs[3][None]

    def theirs(series, weight, mask_embedding, positions, mask):
        z = normalise(series[:, None], mask=mask).nan_to_num(0, 0, 0)
        return layer(z.unfold(-1, 8, 8), mask)[:, 0]

    contend(measure, f"patch_encode {channels} x 512", "momentfm", ours, theirs, inputs, 0)
