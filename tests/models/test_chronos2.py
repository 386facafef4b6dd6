import json
import shutil

import numpy as np
import pytest
import torch

from tsrt import InputError
from tsrt.models.chronos2.checkpoint import load_chronos2, save_chronos2, stored_names
from tsrt.models.chronos2.tokens import tokenize
from tsrt.models.layers import pack


def rows(count=4, length=70, horizon=20, seed=0):
    generator = torch.Generator().manual_seed(seed)
    history = torch.randn(count, length, generator=generator, dtype=torch.float64)
    history[1, :40] = history[2, 30:60] = torch.nan
    future = torch.full((count, horizon), torch.nan, dtype=torch.float64)
    future[1] = torch.randn(horizon, generator=generator)
    return history, future


@pytest.mark.parametrize("groups", [None, np.array([0, 0, 1, 0])])
def test_forward_and_gradients_match_chronos_forecasting(tiny_chronos, groups):
    theirs = pytest.importorskip("chronos").Chronos2Pipeline.from_pretrained(tiny_chronos).model
    ours = load_chronos2(tiny_chronos)
    history, future = rows(horizon=32)
    tokens, scaling = tokenize(ours.config, history, future, groups)
    found = scaling.invert(ours(tokens).reshape(4, 32, -1))
    expected = theirs(
        history.float(),
        future_covariates=future.float(),
        group_ids=None if groups is None else torch.from_numpy(groups),
        num_output_patches=2,
    ).quantile_preds.mT
    torch.testing.assert_close(found.float(), expected, atol=2e-5, rtol=0)

    found.square().mean().backward()
    expected.square().mean().backward()
    names = stored_names(ours)
    for key, parameter in ours.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        torch.testing.assert_close(
            gradient, theirs.get_parameter(names[key]).grad, atol=1e-5, rtol=1e-3
        )


@pytest.mark.parametrize("groups", [None, np.array([0, 0, 1, 0])])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@torch.no_grad()
def test_packing_keeps_the_result(tiny_chronos, device, groups, dtype, tolerance):
    model = load_chronos2(tiny_chronos)
    tokens, _ = tokenize(model.config, *rows(), groups)
    found = pack(model, device, dtype)(tokens.to(device))
    torch.testing.assert_close(found.cpu(), model(tokens), atol=tolerance, rtol=0)


@torch.no_grad()
def test_the_same_forward_exports_with_free_sizes(tiny_chronos):
    model = load_chronos2(tiny_chronos)
    traced, _ = tokenize(model.config, *rows(), np.array([0, 0, 1, 1]))
    free = torch.utils._pytree.tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, traced)
    program = torch.export.export(model, (traced,), dynamic_shapes=(free,))
    assert "tsrt." not in str(program.graph)
    fresh, _ = tokenize(model.config, *rows(5, 200, 40, seed=1), np.array([0, 1, 1, 1, 2]))
    torch.testing.assert_close(program.module()(fresh), model(fresh))


def test_saving_over_the_loaded_folder_keeps_weights_and_other_files(tiny_chronos, tmp_path):
    folder = shutil.copytree(tiny_chronos, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    model = load_chronos2(folder)
    save_chronos2(model, folder)
    again = load_chronos2(folder)
    assert again.config == model.config
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert sorted(p.name for p in folder.iterdir()) == [
        "config.json",
        "model.safetensors",
        "notes.txt",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["BertModel"]}, "BertModel.*not Chronos-2"),
        ({"tsrt_format_version": 2}, "Upgrade tsrt"),
        ({"num_layers": 3}, "lacks the tensor encoder.block.2"),
        ({"num_layers": 1}, "tensor encoder.block.1.*no place"),
        ({"d_ff": 5}, r"is \[96, 48\].*calls for \[5, 48\]"),
        ({"d_model": "wide"}, "bad setting"),
        ({"num_heads": -1}, "bad setting"),
        ({"chronos_config": {}}, "lacks the setting"),
        ({"feed_forward_proj": "gelu"}, "runs 'relu' only"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tiny_chronos, tmp_path, change, message):
    config = shutil.copytree(tiny_chronos, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_chronos2(config.parent)


def test_damaged_and_missing_files_are_named(tiny_chronos, tmp_path):
    weights = shutil.copytree(tiny_chronos, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged"):
        load_chronos2(weights.parent)
    with pytest.raises(InputError, match="is a file"):
        load_chronos2(weights)
    weights.rename(weights.with_name("pytorch_model.bin"))
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        load_chronos2(weights.parent)
    with pytest.raises(InputError, match="not a folder"):
        load_chronos2(tmp_path / "absent")
