"""channel_attention, forward and backward, on tokens where they lie: nothing is transposed.

A tile's rows are the channels of as many whole patches as fit, and a block-diagonal mask keeps the
patches apart, so few channels still fill it. A patch with more channels than rows takes several
tiles, and the softmax runs online. The tiles that attend to one another form a bundle.

Every result has one writer, so there are no atomics, and runs repeat exactly.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

FEW_CHANNELS = 16  # up to here a bundle is one small tile, and the backward is one kernel
LOG2_E = tl.constexpr(1.4426950408889634)

# By bytes a value and padded head width, for few channels and for many: a program's own rows, the
# rows that they meet at a time, and its warps. Larger tiles spill registers.
TILES = {
    (2, 64): [(16, 16, 1), (64, 64, 4)],
    (2, 128): [(16, 16, 2), (64, 32, 4)],
    (2, 256): [(16, 16, 4), (32, 16, 4)],
    (2, 512): [(16, 16, 8), (16, 16, 8)],
    (4, 64): [(16, 16, 2), (32, 16, 4)],
    (4, 128): [(16, 16, 4), (16, 16, 4)],
    (4, 256): [(16, 16, 8), (16, 16, 8)],
}


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    scale: float,
    out: Tensor,
    log_total: Tensor,
) -> None:
    """Fill `out` and `log_total`. Those and `mask` are contiguous."""
    _launch(_attend, out, mask, scale, (_rows(query), _rows(key), _rows(value)), out, log_total)


def differentiate(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    scale: float,
    out: Tensor,
    log_total: Tensor,
    grad: Tensor,
    gradients: tuple[Tensor, Tensor, Tensor],
) -> None:
    """Fill the contiguous `gradients` of query, key and value."""
    inputs = _rows(query), _rows(key), _rows(value), _rows(grad)
    means = log_total.new_empty(log_total.shape)  # grad . out, from the first kernel to the next
    _launch(_query_gradient, out, mask, scale, inputs, out, log_total, means, gradients)
    if out.shape[1] > FEW_CHANNELS:
        for gradient, of_keys in [(gradients[1], True), (gradients[2], False)]:
            _launch(
                _key_or_value_gradient,
                out,
                mask,
                scale,
                inputs,
                log_total,
                means,
                gradient,
                of_keys,
            )


def _rows(tensor: Tensor) -> tuple[Tensor, int]:
    """A tensor as rows of tokens, and their stride. A slice of a fused projection needs no copy."""
    rows = tensor.flatten(0, 2).flatten(1)
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    return rows, rows.stride(0)


def _launch(
    kernel: triton.JITFunction, out: Tensor, mask: Tensor, scale: float, *arguments: object
) -> None:
    batch, channels, patches, heads, width = out.shape
    padded = max(64, triton.next_power_of_2(width))
    few = channels <= FEW_CHANNELS
    rows, step, warps = TILES[out.element_size(), padded][0 if few else 1]
    if kernel is _key_or_value_gradient:  # it holds the most
        step = max(16, step // 2)
    tiles = triton.cdiv(patches, max(1, rows // channels)) * triton.cdiv(channels, rows)
    with torch.cuda.device_of(out):
        kernel[(batch * tiles * heads,)](
            *arguments,
            mask,
            channels,
            patches,
            scale,
            HEADS=heads,
            WIDTH=width,
            PADDED=padded,
            ROWS=rows,
            STEP=step,
            FEW=few,
            num_warps=warps,
            num_stages=2,
            maxnreg=255,  # left to itself, ptxas spills a little to fit another program
        )


@triton.jit
def _place(
    channels: tl.tensor,
    patches: tl.tensor,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    FEW: tl.constexpr,
) -> tl.tuple:
    """This program's head, its tile's number within its bundle, and that bundle."""
    tiles = 1 if FEW else tl.cdiv(channels, ROWS)
    patches_each = tl.maximum(ROWS // channels, 1)
    bundles = tl.cdiv(patches, patches_each)
    head, index = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS
    sample, first_patch = index // tiles // bundles, index // tiles % bundles * patches_each
    first_token = sample.to(tl.int64) * channels * patches + first_patch
    bundle = first_token, tl.minimum(patches_each, patches - first_patch), channels, patches
    return head, index % tiles, bundle


@triton.jit
def _tokens(bundle: tl.tuple, tile: tl.tensor, mask: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """A tile's tokens, their patches within the bundle, which exist, and which are not masked."""
    first_token, patch_count, channels, patches = bundle
    row = tile * ROWS + tl.arange(0, ROWS)
    patch = row // channels
    token = first_token + (row % channels).to(tl.int64) * patches + patch
    exists = patch < patch_count
    return token, patch, exists, tl.load(mask + token, exists, 0) != 0


@triton.jit
def _load(
    rows: tl.tuple,
    token: tl.tensor,
    live: tl.tensor,
    head: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
) -> tl.tensor:
    column = tl.arange(0, PADDED)[None, :]
    at = rows[0] + token[:, None] * rows[1] + head * WIDTH + column
    return tl.load(at, live[:, None] & (column < WIDTH), 0.0)


@triton.jit
def _store(
    start: tl.tensor, slot: tl.tensor, exists: tl.tensor, tile: tl.tensor, WIDTH: tl.constexpr
) -> None:
    column = tl.arange(0, tile.shape[1])[None, :]
    tl.store(start + slot[:, None] * WIDTH + column, tile, exists[:, None] & (column < WIDTH))


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor, total: tl.tensor = None) -> tl.tensor:
    return tl.dot(left.to(right.dtype), right, total, input_precision="ieee")  # never TF32


@triton.jit
def _scores(
    left: tl.tensor,
    left_patch: tl.tensor,
    left_live: tl.tensor,
    right: tl.tensor,
    right_patch: tl.tensor,
    right_live: tl.tensor,
    scale: tl.tensor,
) -> tl.tensor:
    """Scores in base 2, and -inf unless both tokens are live and at one patch."""
    left_patch = tl.where(left_live, left_patch, -1)
    right_patch = tl.where(right_live, right_patch, -2)
    scores = _dot(left, tl.trans(right)) * (scale * LOG2_E)
    return tl.where(left_patch[:, None] == right_patch[None, :], scores, float("-inf"))


@triton.jit
def _steps(
    bundle: tl.tuple, mask: tl.tensor, first_row: tl.tensor, STEP: tl.constexpr
) -> tl.tensor:
    """How many steps reach the bundle's last live row. A tile that starts past it takes none."""
    SCAN: tl.constexpr = 256
    ends = tl.zeros([SCAN], tl.int32)
    for part in range(tl.cdiv(bundle[1] * bundle[2], SCAN)):
        live = _tokens(bundle, part, mask, SCAN)[3]
        ends = tl.where(live, part * SCAN + tl.arange(0, SCAN) + 1, ends)
    end = tl.max(ends)
    return tl.where(first_row < end, tl.cdiv(end, STEP), 0)


@triton.jit(do_not_specialize=["channels", "patches"])
def _attend(
    inputs: tl.tuple,
    out: tl.tensor,
    log_total: tl.tensor,
    mask: tl.tensor,
    channels: tl.tensor,
    patches: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    FEW: tl.constexpr,
) -> None:
    head, tile, bundle = _place(channels, patches, HEADS, ROWS, FEW)
    token, patch, exists, live = _tokens(bundle, tile, mask, ROWS)
    query = _load(inputs[0], token, live, head, WIDTH, PADDED)
    peak = tl.full([ROWS], -1e30, tl.float32)  # finite: a query may meet no key in a tile
    total = tl.zeros([ROWS], tl.float32)
    mixed = tl.zeros([ROWS, PADDED], tl.float32)
    for other in range(1 if FEW else _steps(bundle, mask, tile * ROWS, STEP)):
        key_token, key_patch, _, key_live = _tokens(bundle, other, mask, STEP)
        key = _load(inputs[1], key_token, key_live, head, WIDTH, PADDED)
        value = _load(inputs[2], key_token, key_live, head, WIDTH, PADDED)
        scores = _scores(query, patch, live, key, key_patch, key_live, scale)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        decay, weights = tl.exp2(peak - new_peak), tl.exp2(scores - new_peak[:, None])
        mixed = _dot(weights, value, mixed * decay[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)

    total = tl.where(live, total, 1.0)
    mixed = tl.where(live[:, None], mixed * (1.0 / total)[:, None], 0.0)
    _store(out, token * HEADS + head, exists, mixed, WIDTH)
    tl.store(log_total + token * HEADS + head, peak + tl.log2(total), exists)


@triton.jit(do_not_specialize=["channels", "patches"])
def _query_gradient(
    inputs: tl.tuple,
    out: tl.tensor,
    log_totals: tl.tensor,
    means: tl.tensor,
    gradients: tl.tuple,
    mask: tl.tensor,
    channels: tl.tensor,
    patches: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    FEW: tl.constexpr,
) -> None:
    """The queries' gradient. With few channels the tile sees all its pairs, and does all three."""
    head, tile, bundle = _place(channels, patches, HEADS, ROWS, FEW)
    token, patch, exists, live = _tokens(bundle, tile, mask, ROWS)
    slot = token * HEADS + head
    query = _load(inputs[0], token, live, head, WIDTH, PADDED)
    grad = _load(inputs[3], token, live, head, WIDTH, PADDED)
    log_total = tl.load(log_totals + slot, live, 0.0)
    if not FEW:
        mixed = _load((out, HEADS * WIDTH), token, live, head, WIDTH, PADDED)
        mean = tl.sum(grad.to(tl.float32) * mixed.to(tl.float32), 1)
        tl.store(means + slot, mean, exists)

    d_query = tl.zeros([ROWS, PADDED], tl.float32)
    for other in range(1 if FEW else _steps(bundle, mask, tile * ROWS, STEP)):
        key_token, key_patch, _, key_live = _tokens(bundle, other, mask, STEP)
        key = _load(inputs[1], key_token, key_live, head, WIDTH, PADDED)
        value = _load(inputs[2], key_token, key_live, head, WIDTH, PADDED)
        scores = _scores(query, patch, live, key, key_patch, key_live, scale)
        weights = tl.exp2(scores - log_total[:, None])
        d_weights = _dot(grad, tl.trans(value))
        if FEW:
            mean = tl.sum(weights * d_weights, 1)
        d_scores = (weights * (d_weights - mean[:, None]) * scale).to(key.dtype)
        if FEW:
            _store(gradients[2], slot, exists, _dot(tl.trans(weights), grad), WIDTH)
            _store(gradients[1], slot, exists, _dot(tl.trans(d_scores), query), WIDTH)
        d_query = _dot(d_scores, key, d_query)
    _store(gradients[0], slot, exists, d_query, WIDTH)


@triton.jit(do_not_specialize=["channels", "patches"])
def _key_or_value_gradient(
    inputs: tl.tuple,
    log_totals: tl.tensor,
    means: tl.tensor,
    gradient: tl.tensor,
    OF_KEYS: tl.constexpr,
    mask: tl.tensor,
    channels: tl.tensor,
    patches: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    FEW: tl.constexpr,
) -> None:
    """One at a time, because two accumulators would spill. Here scores are [keys, queries]."""
    head, tile, bundle = _place(channels, patches, HEADS, ROWS, FEW)
    token, patch, exists, live = _tokens(bundle, tile, mask, ROWS)
    key = _load(inputs[1], token, live, head, WIDTH, PADDED)
    if OF_KEYS:
        value = _load(inputs[2], token, live, head, WIDTH, PADDED)
    total = tl.zeros([ROWS, PADDED], tl.float32)
    for other in range(_steps(bundle, mask, tile * ROWS, STEP)):
        asker, asker_patch, _, asker_live = _tokens(bundle, other, mask, STEP)
        query = _load(inputs[0], asker, asker_live, head, WIDTH, PADDED)
        grad = _load(inputs[3], asker, asker_live, head, WIDTH, PADDED)
        log_total = tl.load(log_totals + asker * HEADS + head, asker_live, 0.0)
        scores = _scores(key, patch, live, query, asker_patch, asker_live, scale)
        weights = tl.exp2(scores - log_total[None, :])
        if OF_KEYS:
            mean = tl.load(means + asker * HEADS + head, asker_live, 0.0)
            d_scores = weights * (_dot(value, tl.trans(grad)) - mean[None, :]) * scale
            total = _dot(d_scores, query, total)
        else:
            total = _dot(weights, grad, total)
    _store(gradient, token * HEADS + head, exists, total, WIDTH)
