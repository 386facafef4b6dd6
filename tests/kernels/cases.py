"""Calls of the public ops that between them reach every kernel and configuration.

Each tile shape and each branch on a constant is taken in float32 and, where a kernel reads 16-bit
values, in bfloat16. float16 shares bfloat16's configurations, and is taken once for each kernel.
Sizes are those of real models, since alignment changes the code. Values do not matter.
"""

from functools import partial

import torch
from torch import bfloat16, float16, float32, float64

from tsrt import ops
from tsrt.kernels import channel_mixing, decoding, rollouts
from tsrt.ops.activation import finish

CASES = {}


def cases(*argument_lists):
    def add(function):
        for arguments in argument_lists:
            name = " ".join([function.__name__, *map(str, arguments)]).replace("torch.", "")
            CASES[name] = partial(function, *arguments)
        return function

    return add


def trained(*shape, dtype):
    return torch.zeros(shape, dtype=dtype, requires_grad=True)


def flags(*shape):
    return torch.ones(shape, dtype=torch.bool)


@cases(
    (bfloat16, float32, 768, 8, 512, False),
    (bfloat16, bfloat16, 1024, 16, 100, True),
    (float16, float16, 512, 8, 96, True),
    (float32, float32, 768, 8, 100, False),
    (float32, float64, 1024, 16, 512, True),
)
def patch_encode(dtype, series_dtype, width, patch, length, masked):
    weights = [trained(*shape, dtype=dtype) for shape in [(width, patch), (width,), (64, width)]]
    series, mask = torch.zeros(2, length, dtype=series_dtype), flags(2, length)
    ops.patch_encode(series, *weights, mask if masked else None, backend="triton")


@cases(
    *[
        ({2: bfloat16, 4: float32}[size], channels, width)
        for size, width in channel_mixing.TILES
        for channels in (4, 256)
    ],
    (bfloat16, 256, 72),
    (float16, 256, 96),
)
def channel_attention(dtype, channels, width):
    query, key, value = trained(1, channels, 1, 3, 8, width, dtype=dtype).unbind(3)
    out = ops.channel_attention(query, key, value, backend="triton")
    out.backward(torch.zeros_like(out))


@cases(
    *[
        (dtype, channels, 8, width, 2)
        for dtype in (bfloat16, float32)
        for channels in (4, 256)
        for width in (32, 64, 96, 256, 320)
    ],
    (bfloat16, 256, 1, 2560, 3),
    (float16, 4, 8, 72, 2),
    (float32, 4, 1, 576, 3),
)
def channel_pool(dtype, channels, heads, width, min_channels):
    tokens = trained(2, channels, 3, heads * width, dtype=dtype)
    query = trained(heads, width, dtype=dtype)
    ops.channel_pool(tokens, query, min_channels=min_channels, backend="triton").sum().backward()


@cases(
    *[(dtype, 4096, masked) for dtype in (bfloat16, float32) for masked in (False, True)],
    (bfloat16, 13, True),
    (float16, 4099, False),
)
def token_logprobs(dtype, vocabulary, masked):
    hidden, head = trained(2, 16, dtype=dtype), trained(vocabulary, 16, dtype=dtype)
    mask = flags(2, vocabulary) if masked else None
    scores = ops.token_logprobs(hidden, head, torch.arange(2), mask=mask, backend="triton")
    scores.logprobs.sum().backward()


@cases(
    *[
        (dtype, reward, count, steps)
        for count, *_ in rollouts.TILES
        for dtype, steps in [(float32, 96), (float64, 12)]
        for reward in ("sigma", "baseline", "given")
    ],
    (bfloat16, "sigma", 8, 1),
)
def score_rollouts(dtype, reward, count, steps):
    values, target = torch.zeros(2, count, steps, dtype=dtype), torch.zeros(2, steps, dtype=dtype)
    inputs = {"values": values, "target": target, reward: target}
    inputs = {"values": values[..., 0]} if reward == "given" else inputs
    ops.score_rollouts(**inputs, valid=flags(2, count) if steps > 12 else None, backend="triton")


@cases(
    *[
        (dtype, width, extra)
        for dtype in (bfloat16, float32)
        for width in (32, 64, 128)
        for extra in ("plain", "rotary", "bias")
    ],
    (bfloat16, 128, "rotary bias"),
    (float32, 128, "rotary bias"),
    (float16, 64, "rotary"),
)
def segment_attention(dtype, width, extra):
    ops.segment_attention(
        torch.zeros(4, 3, 12, width, dtype=dtype),
        ops.Segments.from_labels([0, 0, 1, 1]),
        rotary=torch.zeros(4, width) if "rotary" in extra else None,
        bias=torch.zeros(12, 257) if "bias" in extra else None,
        positions=torch.arange(4),
        backend="triton",
    )


@cases(
    *[(float32, dtype, width) for dtype in (bfloat16, float32) for width in (768, 2048, 16_384)],
    (bfloat16, bfloat16, 16_383),
    (float16, float16, 512),
)
def rms_norm(dtype, out_dtype, width):
    x = torch.zeros(2, width, dtype=dtype)
    ops.rms_norm(x, dtype=out_dtype, backend="triton")
    ops.rms_norm(x, dtype=out_dtype, centre=True, backend="triton")


@cases((bfloat16, "none"), (bfloat16, "gated_silu"), (float32, "gated_gelu"), (float16, "gelu"))
def activation(dtype, name):
    residual = None if name.startswith("gated") else torch.zeros(2, 768)
    finish(torch.zeros(2, 768, dtype=dtype), name, residual, "triton")


@cases(
    *[
        (dtype, *model)
        for dtype in (bfloat16, float32)
        for model in [(9, 3, 64, False), (32, 8, 128, True), (8, 4, 256, True)]
    ],
    (float16, 32, 8, 128, False),
)
def cached_attention(dtype, heads, kv_heads, width, normed):
    qkv = torch.zeros(2, (heads + 2 * kv_heads) * width, dtype=dtype)
    cache = torch.zeros(2, kv_heads, 64, width, dtype=dtype)
    spans, gains = torch.ones(2, 3, 2, dtype=torch.long), torch.ones(2, width) if normed else None
    queries = decoding.store(qkv, torch.zeros(2, width), gains, 1e-6, spans, cache)
    decoding.attend(queries, spans, cache)
