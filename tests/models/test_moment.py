import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tsrt
from tests.embed.moments import TINY, published_config, random_moment, t5_encoder, t5_patches, walks
from tsrt.models.layers import pack
from tsrt.models.moment import config as sizes
from tsrt.models.moment.checkpoint import load_moment, save_moment
from tsrt.models.moment.model import Moment
from tsrt.models.moment.windows import dense_windows
from tsrt.ops import segment_attention


@pytest.fixture(scope="module")
def model():
    return random_moment()


def gappy(rows, length):
    series = walks(rows, length)
    series[0, length // 8 : length // 2] = np.nan
    series[-1, : length // 3] = np.nan
    return series


@pytest.mark.parametrize("length", [5, 96, 512, 513, 1500])
def test_the_plain_and_the_packed_module_match_t5(model, length):
    series, stack = gappy(3, length), t5_encoder(model)
    expected = np.stack([t5_patches(model, stack, channel)[0] for channel in series])
    for module in model, pack(model, torch.device("cpu"), torch.float32):
        found = module(torch.from_numpy(series)[None]).tokens[0]
        np.testing.assert_allclose(found.detach(), expected, atol=3e-5)


def test_an_empty_row_gives_zeros_and_finite_gradients():
    model, series = random_moment(), torch.from_numpy(gappy(3, 600))
    states = model(series, torch.tensor([[True], [False], [True]])).tokens
    assert states[0].any()
    assert not states[1].any()
    states.sin().sum().backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all()
        assert parameter.grad.any() == (name != "mask_embedding"), name


def test_the_gpu_kernel_takes_dense_windows_and_their_empty_segments(triton_device):
    valid = torch.tensor([[1] * 11, [0] * 11, [1, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1]]).bool()
    windows = dense_windows(valid.to(triton_device), 4)
    qkv = torch.randn(33, 3, 1, 32, generator=torch.Generator().manual_seed(0)).to(triton_device)
    found, expected = (segment_attention(qkv, windows, backend=b) for b in ("triton", "torch"))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_one_export_serves_every_batch_and_length(model):
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    example = torch.from_numpy(gappy(3, 700))
    exported = torch.export.export(model, (example,), dynamic_shapes=(free,)).module()
    for shape in (1, 100), (5, 512), (2, 1301):
        series = torch.from_numpy(gappy(*shape))
        torch.testing.assert_close(exported(series).tokens, model(series).tokens)


def test_a_forward_pass_reads_no_value_on_the_host(model):
    packed = pack(model, torch.device("meta"), torch.bfloat16)
    assert packed(torch.empty(2, 3, 600, device="meta")).tokens.shape == (2, 3, 75, TINY.width)


@pytest.mark.parametrize(("size", "count"), [(sizes.BASE, 109_641_608), (sizes.LARGE, 341_248_520)])
def test_published_parameter_counts(size, count):
    with torch.device("meta"):
        model = Moment(size)
    unused = (32_128 + 8) * size.width + 8  # T5's vocabulary, and the reconstruction head
    assert sum(parameter.numel() for parameter in model.parameters()) + unused == count


@pytest.fixture
def folder(model, tmp_path):
    """A checkpoint laid out as the published ones are."""
    save_moment(model, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(published_config(TINY)))
    add_tensors(tmp_path, "encoder.embed_tokens.weight", "head.linear.weight")
    return tmp_path


def add_tensors(folder, *names):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors | {name: torch.zeros(3) for name in names}, path)


def test_loads_by_hub_name(model, folder, monkeypatch):
    def cached(name, file, revision):
        assert name == "AutonLab/MOMENT-1-base"
        return str(folder / file)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", cached)
    loaded = tsrt.Encoder.from_pretrained().model
    assert loaded.config == TINY
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.pop("t5_config"), "needs 't5_config'"),
        (lambda c: c.pop("patch_len"), "neither MOMENT nor Chronos-2"),
        (lambda c: c.update(seq_len=500), "whole patches"),
        (lambda c: c.update(patch_stride_len=4), "patch_stride_len=4"),
        (lambda c: c.update(model_kwargs={"add_positional_embedding": False}), "positional"),
        (lambda c: c["t5_config"].pop("feed_forward_proj"), "'relu'"),
        (lambda c: c["t5_config"].update(d_ff="wide"), "bad setting"),
        (lambda c: c["t5_config"].update(d_ff=64), "calls for"),
        (lambda c: c["t5_config"].update(num_layers=3), "lacks the tensor"),
        (lambda c: c["t5_config"].update(num_layers=1), "has the tensor encoder.block.1"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(folder, change, message):
    config = published_config(TINY)
    change(config)
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(tsrt.InputError, match=message):
        tsrt.Encoder.from_pretrained(folder)


def test_a_tensor_that_would_change_the_result_is_not_ignored(folder):
    add_tensors(folder, "normalizer.affine_weight")
    with pytest.raises(tsrt.InputError, match="affine_weight"):
        load_moment(folder)
