"""A median forecast by MAE beside the visionts package, from arrays to arrays.

Both have the sizes of facebook/vit-mae-base and the same seeded random weights, and forecast 96
steps with period 24. visionts runs as it comes, in float32; with its network in bfloat16; and, for
the large batch, with that compiled. A CPU that only emulates bfloat16 runs it on one series alone.
On a GPU, transformers' MAE under the same recipe is timed too, since it needs neither timm nor
torchvision. The error is the mean distance from tsrt's float32, in standard deviations of the
series. The command forecasts 7 columns of 2,880 rows.
"""

import copy
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import tsrt
from tests.forecast.vision.models import cycles, recipe
from tsrt.forecast.vision.model import VisionModel
from tsrt.models.vision.blocks import initialize
from tsrt.models.vision.reconstruction import build_reconstructor

HORIZON, PERIOD = 96, 24
TARGETS = {"default": 3, "best": 1}
VARIANTS = ["", " bfloat16", " compiled bfloat16"]
CONTENDERS = ["tsrt auto", "tsrt float32", *(f"visionts{variant}" for variant in VARIANTS)]
ON_GPU = [*CONTENDERS[:-1], *(f"transformers{variant}" for variant in VARIANTS)]
RUNS = [
    *[("cpu", 1, 2880, name) for name in CONTENDERS[:-1]],
    *[("cpu", 14, 2880, name) for name in CONTENDERS],
    *[("cpu", 14, 336, name) for name in CONTENDERS[:-1]],
    *[
        pytest.param("cuda", n, 2880, name, marks=pytest.mark.gpu)
        for n in (1, 256)
        for name in ON_GPU
    ],
]
SCRIPT = f"""
import sys
import pandas as pd
import torch
from visionts import VisionTS

model = VisionTS(ckpt_dir=sys.argv[2]).eval()
df = pd.read_csv(sys.argv[1], index_col=0, parse_dates=True)
model.update_config(len(df), {HORIZON}, {PERIOD})
with torch.no_grad():
    print(pd.DataFrame(model(torch.tensor(df.to_numpy())[None].float())[0].numpy()).to_csv())
"""


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    stored = {"model_type": "vit_mae", "layer_norm_eps": 1e-6}  # the peer's
    torch.manual_seed(0)
    initialize(network := build_reconstructor(stored, "random"))
    VisionModel(network, stored).save(folder := tmp_path_factory.mktemp("mae"))
    return folder


def timm_weights(mae):
    """Our MAE's tensors, by visionts' names."""
    encoder = mae.encoder
    weights = {"cls_token": encoder.class_token, "pos_embed": encoder.positions}
    weights |= {"mask_token": mae.mask_token, "decoder_pos_embed": mae.positions}
    layers = {"patch_embed.proj": [encoder.patches.projection], "norm": [encoder.norm]}
    layers |= {"decoder_embed": mae.narrow.parts, "decoder_pred": mae.paint.parts}
    layers["decoder_norm"] = [mae.paint.norm]
    for prefix, blocks in ("blocks", encoder.blocks), ("decoder_blocks", mae.blocks):
        for index, block in enumerate(blocks):
            parts = {"norm1": [block.qkv.norm], "attn.qkv": block.qkv.parts}
            parts |= {"attn.proj": block.out.parts, "norm2": [block.up.norm]}
            parts |= {"mlp.fc1": block.up.parts, "mlp.fc2": block.down.parts}
            layers |= {f"{prefix}.{index}.{name}": modules for name, modules in parts.items()}
    for name, modules in layers.items():
        for tensor in "weight", "bias":
            weights[f"{name}.{tensor}"] = torch.cat([getattr(m, tensor) for m in modules])
    return {name: tensor.detach() for name, tensor in weights.items()}


@pytest.fixture(scope="module")
def ours(checkpoint):
    @cache
    def load(place, precision):
        return tsrt.Forecaster.from_pretrained(checkpoint, place, precision, period=PERIOD)

    return load


@pytest.fixture(scope="module")
def peer(checkpoint, ours):
    @cache
    def load(place, library, dtype):
        if library == "transformers":
            from transformers import ViTMAEForPreTraining

            return ViTMAEForPreTraining.from_pretrained(checkpoint, dtype=dtype).to(place)
        model = pytest.importorskip("visionts").VisionTS(load_ckpt=False)
        model.vision_model.load_state_dict(timm_weights(ours(place, "float32").model.network))
        return model.to(place, dtype).eval()

    def forecaster(place, name, length):
        dtype = torch.bfloat16 if "bfloat16" in name else torch.float32
        model = load(place, name.split()[0], dtype)
        if name.startswith("visionts"):
            model.update_config(length, HORIZON, PERIOD)

        def forward(x):
            if name.startswith("visionts"):
                return model(x.T[None].to(dtype))[0].T
            return recipe(model, x[:, None], PERIOD, HORIZON)[:, 0]

        run = forward
        if name.startswith("transformers compiled"):  # its blocks share code, and so one compiling
            model = copy.deepcopy(model)
            for block in model.modules():
                if type(block).__name__.endswith("Layer"):
                    block.compile(dynamic=False)
        elif "compiled" in name:
            run = torch.compile(forward, dynamic=False)
        return torch.no_grad()(
            lambda x: run(torch.tensor(x).float().to(place)).float().cpu().numpy()
        )

    return forecaster


@pytest.mark.parametrize(("place", "count", "length", "name"), RUNS)
def test_median(measure, ours, peer, place, count, length, name):
    series = np.stack([cycles(length, PERIOD, seed) for seed in range(count)])

    def median(precision):
        return ours(place, precision).predict(series, HORIZON, [0.5])[..., 0]

    def error(found):
        return (np.abs(found - median("float32")) / series.std(axis=1, keepdims=True)).mean()

    if name.startswith("tsrt"):
        ours(place, precision := name.split()[1])
        call, facts = lambda: median(precision), {"targets": TARGETS} if precision == "auto" else {}
    else:
        forecast = peer(place, name, length)
        call, facts = lambda: forecast(series), {}
    case = f"MAE median of {count} x {length:,} on {place}"
    measure(case, name, call, 10 if count == 1 else 3, error, emulate=count == 1, **facts)


@pytest.mark.parametrize("name", ["tsrt", "visionts"])
def test_command(measure_command, checkpoint, ours, tmp_path, name):
    pytest.importorskip("visionts")
    columns = {f"sensor {seed}": cycles(2880, PERIOD, seed) for seed in range(7)}
    frame = pd.DataFrame(columns, pd.date_range("2024-01-01", periods=2880, freq="h", name="date"))
    frame.to_csv(file := tmp_path / "sensors.csv")
    if name == "tsrt":
        options = [f"--horizon={HORIZON}", f"--period={PERIOD}", "--quantiles=0.5"]
        arguments = ["-m", "tsrt", "forecast", file, "--model", checkpoint, *options]
    else:
        weights = timm_weights(ours("cpu", "float32").model.network)
        torch.save({"model": weights}, tmp_path / "mae_visualize_vit_base.pth")
        arguments = ["-c", SCRIPT, file, tmp_path]
    assert measure_command("tsrt forecast with MAE", name, [sys.executable, *arguments], 2)
