"""A whole backtest, and a fine-tuning step, beside the same work on chronos-forecasting.

The horizon is 24 and the context 512 or, where it grows, 50 to 506. The peer's backtest is every
window in one call and one metric; the error is the relative distance of the WQL from tsrt's in
float32. A tuning step is 32 rows, from drawing windows to updating the weights. The peer's default
step is float32 with dropout, and the others have none. On the CPU both load amazon/chronos-2, and
on a GPU seeded random weights.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tsrt
from benchmarks.test_chronos2 import make_series, ordered_chronos2
from tsrt.models.chronos2.checkpoint import load_chronos2, save_chronos2

HORIZON, CONTEXT = 24, 512
DECILES = np.arange(1, 10) / 10
BACKTESTS = {  # series, targets, length, windows
    "8 series x 8 windows": (8, 1, 1000, 8),
    "7 targets x 8 windows": (1, 7, 1000, 8),
    "3 series x 20 growing windows": (3, 1, 530, 20),
    "256 series x 16 windows": (256, 1, 1000, 16),
}
CONTENDERS = ["tsrt", "default", "bfloat16", "compiled bfloat16"]
EXACT = {}


def on_gpu(case):
    names = ["tsrt", "bfloat16", "compiled bfloat16"]
    return [pytest.param("cuda", case, name, marks=pytest.mark.gpu) for name in names]


@pytest.fixture(scope="module")
def random_weights(tmp_path_factory):
    save_chronos2(ordered_chronos2(), folder := tmp_path_factory.mktemp("chronos"))
    return folder


@pytest.fixture
def weights(place, request):
    return "amazon/chronos-2" if place == "cpu" else request.getfixturevalue("random_weights")


def load_peer(weights, place, name, **options):
    torch.compiler.reset()  # earlier cases must not use up its recompilations
    pipeline = pytest.importorskip("chronos").Chronos2Pipeline.from_pretrained(weights, **options)
    pipeline.model.to(place)
    for block in pipeline.model.encoder.block if name.startswith("compiled") else ():
        block.compile(dynamic=False)  # the blocks share one compilation
    return pipeline


@pytest.mark.parametrize(
    ("place", "case", "name"),
    [
        *[("cpu", case, name) for case in list(BACKTESTS)[:2] for name in CONTENDERS],
        *[("cpu", list(BACKTESTS)[2], name) for name in CONTENDERS[:3]],  # no shape recurs
        *[("cpu", case, "tsrt int8") for case in list(BACKTESTS)[:3]],
        *on_gpu("256 series x 16 windows"),
    ],
)
def test_backtest(measure, weights, place, case, name):
    count, targets, length, windows = BACKTESTS[case]
    data = np.reshape(make_series([length] * count * targets, 0, 0), (count, targets, length))

    def ours(forecaster):
        result = tsrt.backtest(forecaster, data, HORIZON, windows=windows, context_length=CONTEXT)
        return result.overall["WQL"].iloc[0]

    def theirs(pipeline):
        """Every window in one call, and one metric."""
        cuts = [(x, length - back * HORIZON) for back in range(1, windows + 1) for x in data]
        contexts = [x[:, max(at - CONTEXT, 0) : at] for x, at in cuts]
        # Where lengths differ, a careful user sorts, as here, and takes small batches.
        size = 12 if "growing" in case and name != "default" else 256
        found, _ = pipeline.predict_quantiles(contexts, HORIZON, DECILES.tolist(), batch_size=size)
        actual = np.stack([x[:, at : at + HORIZON] for x, at in cuts])
        errors = actual[..., None] - torch.stack(found).float().numpy()
        return 2 * (errors * (DECILES - (errors < 0))).mean() / np.abs(actual).mean()

    def error(found):
        if (place, case) not in EXACT:
            EXACT[place, case] = ours(tsrt.Forecaster.from_pretrained(weights, place, "float32"))
        return abs(found / EXACT[place, case] - 1)

    aims = {"targets": {"default": 2}} if name == "tsrt int8" else {}
    if name.startswith("tsrt"):
        run, model = ours, tsrt.Forecaster.from_pretrained(weights, place, name[5:] or "auto")
    else:
        options = {"dtype": torch.bfloat16} if "bfloat16" in name else {}
        run, model = theirs, load_peer(weights, place, name, **options)
    measure(f"Backtest of {case} on {place}", name, lambda: run(model), 3, error, **aims)


def our_step(weights, place, method, data, rows):
    from tsrt.forecast.objective import QuantileLoss
    from tsrt.forecast.panels import as_panel
    from tsrt.forecast.splits import split_by_time
    from tsrt.forecast.tuning import LORA_TARGETS
    from tsrt.training import Lora, Trainer, TrainingConfig

    panel, known = as_panel(data, None, {})
    split = split_by_time(panel, HORIZON, None, 0)
    split = replace(split, first_origin=np.full(len(data), CONTEXT))
    sizes = {"context_length": CONTEXT, "batch_rows": rows, "validation_rows": rows}
    objective = QuantileLoss(load_chronos2(weights), panel, known, split, **sizes)
    lora = Lora(targets=LORA_TARGETS) if method == "lora" else None
    config = TrainingConfig(batch_size=rows // data.shape[1], lora=lora, device=place)
    return Trainer(objective, config).step


def peer_step(weights, place, method, data, rows, name):
    """What `fit` does in a step, less its Trainer's own overhead.

    "default" has its float32 on a CPU and its dropout. The others, like tsrt, have none.
    """
    model = load_peer(weights, place, name).model.train(name == "default")
    from chronos.chronos2.dataset import Chronos2Dataset, DatasetMode
    from peft import LoraConfig, inject_adapter_in_model

    if method == "lora":
        layers = [f"self_attention.{x}" for x in "qkvo"] + ["output_patch_embedding.output_layer"]
        inject_adapter_in_model(LoraConfig(r=8, lora_alpha=16, target_modules=layers), model)
    sizes = {"batch_size": rows, "output_patch_size": 16, "min_past": CONTEXT}
    batches = iter(Chronos2Dataset(data, CONTEXT, HORIZON, mode=DatasetMode.TRAIN, **sizes))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, fused=True)

    def step():
        batch = {k: v.to(place) if torch.is_tensor(v) else v for k, v in next(batches).items()}
        with torch.autocast(place, torch.bfloat16, enabled="bfloat16" in name):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


STEPS = {  # method, targets a window, rows a step
    "LoRA, 32 series": ("lora", 1, 32),
    "LoRA, 8 series x 4 targets": ("lora", 4, 32),
    "full, 32 series": ("full", 1, 32),
    "LoRA, 256 series": ("lora", 1, 256),
}


@pytest.mark.parametrize(
    ("place", "case", "name"),
    [
        *[
            ("cpu", case, name) for case in list(STEPS)[:-1] for name in CONTENDERS[:3]
        ],  # compiled is slower
        *on_gpu("LoRA, 256 series"),
    ],
)
def test_tuning_step(measure, weights, place, case, name):
    pytest.importorskip("peft")
    method, targets, rows = STEPS[case]
    data = np.reshape(make_series([2000] * rows, 0, 0), (-1, targets, 2000))
    setting = (weights, place, method, data, rows)
    step = our_step(*setting) if name == "tsrt" else peer_step(*setting, name)
    measure(f"Fine-tuning step, {case}, on {place}", name, step, 3 if place == "cpu" else 10)
