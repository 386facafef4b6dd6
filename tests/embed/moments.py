"""MOMENT with seeded random weights, and the oracles for it."""

import dataclasses
import math
import warnings

import numpy as np
import pytest
import torch

from tsrt.models.moment.checkpoint import stored_names
from tsrt.models.moment.config import Config
from tsrt.models.moment.model import Moment

TINY = Config(width=48, layers=2, heads=2, head_width=32, hidden=80)


@torch.no_grad()
def random_moment(config=TINY):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Moment(config)
        for name, parameter in model.named_parameters():
            if name.endswith("norm.weight"):
                parameter.uniform_(0.5, 1.5)
            elif name in ("mask_embedding", "bucket_bias"):
                parameter.normal_()
    return model.eval()


def walks(*shape, seed=0):
    rng = np.random.default_rng(seed)
    season = np.sin(np.arange(shape[-1]) / rng.uniform(1, 9, (*shape[:-1], 1)))
    return 5 + 2 * season + 0.3 * rng.normal(size=shape).cumsum(-1)


def published_config(config):
    """The settings of the published config.json files that momentfm reads."""
    sizes = dataclasses.astuple(config)
    keys = "d_model", "num_layers", "num_heads", "d_kv", "d_ff", "layer_norm_epsilon"
    return {
        "task_name": "reconstruction",
        "model_name": "MOMENT",
        "transformer_type": "encoder_only",
        "transformer_backbone": "google/flan-t5-base",
        "d_model": None,
        "seq_len": 512,
        "patch_len": 8,
        "patch_stride_len": 8,
        "model_kwargs": {},
        "t5_config": dict(zip(keys, sizes, strict=False), feed_forward_proj="gated-gelu"),
    }


def t5_encoder(model):
    """transformers' T5 stack, with the weights of one of our modules."""
    transformers = pytest.importorskip("transformers")
    settings = transformers.T5Config(**published_config(model.config)["t5_config"], vocab_size=1)
    with torch.device("meta"):
        stack = transformers.T5EncoderModel(settings).get_encoder()
    names = stored_names(model.config)
    weights = {
        names[key].removeprefix("encoder."): tensor
        for key, tensor in model.state_dict().items()
        if names[key].startswith("encoder.")
    }
    weights["embed_tokens.weight"] = torch.zeros(1, model.config.width)
    stack.load_state_dict(weights, assign=True)
    return stack.eval()


@torch.no_grad()
def t5_patches(model, stack, channel):
    """One channel's states and valid patches: padded to whole windows and masked, through T5."""
    scaled = (channel - np.nanmean(channel)) / (np.nanstd(channel) + 1e-5)
    padded = np.concatenate([np.full(-len(channel) % 512, np.nan), scaled])
    patches = torch.tensor(padded).float().view(-1, 64, 8)
    valid = ~patches.isnan().all(-1)
    width = model.config.width
    positions = [
        [(math.sin, math.cos)[i % 2](p / 10_000 ** (i // 2 * 2 / width)) for i in range(width)]
        for p in range(64)
    ]
    tokens = model.projection(patches.nan_to_num()) + torch.tensor(positions)
    states = stack(inputs_embeds=tokens, attention_mask=valid.long()).last_hidden_state
    count = math.ceil(len(channel) / 8)
    states = states.where(valid[..., None], 0)
    return states.flatten(0, 1)[-count:].numpy(), valid.flatten()[-count:].numpy()


def import_momentfm():
    return pytest.importorskip("momentfm", reason="needs pip install --no-deps momentfm==0.1.4")


def save_with_momentfm(config, folder, t5_weights=None):
    """A checkpoint that momentfm itself makes and saves, random but for `t5_weights`."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        settings = published_config(config)
        pipeline = import_momentfm().MOMENTPipeline(settings, model_kwargs={})
        for name, parameter in pipeline.named_parameters():
            if "layer_norm" in name or "mask_embedding" in name:
                parameter.uniform_(0.5, 1.5)
    if t5_weights is not None:
        pipeline.encoder.load_state_dict(t5_weights)
    pipeline.save_pretrained(folder)


def load_with_momentfm(folder):
    task = {"task_name": "embedding"}
    pipeline = import_momentfm().MOMENTPipeline.from_pretrained(folder, model_kwargs=task)
    with warnings.catch_warnings(action="ignore"):  # that its other heads are untrained
        pipeline.init()
    return pipeline.eval()


def flan_t5_base():
    """The encoder weights of google/flan-t5-base, which has MOMENT-1-base's exact shape."""
    from tsrt import InputError
    from tsrt.models.checkpoints import read_weights

    try:
        weights = read_weights("google/flan-t5-base")
    except InputError:
        pytest.skip("needs google/flan-t5-base from the hub")
    stack = {k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")}
    return stack | {"embed_tokens.weight": weights["shared.weight"]}


def left_padded(series, length=512):
    """momentfm's arguments for [cases, channels, time], as its authors advise."""
    x = torch.nn.functional.pad(torch.as_tensor(series).float(), (length - series.shape[-1], 0))
    mask = torch.arange(length) >= length - series.shape[-1]
    return {"x_enc": x, "input_mask": mask.long().expand(len(x), -1)}
