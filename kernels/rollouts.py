"""score_rollouts in one launch: a program takes one group from its values to its advantages."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# Rollouts, steps and warps of a tile. With one warp, no reduction needs a barrier.
TILES = [(8, 64, 1), (32, 16, 1), (256, 8, 4)]
INFINITY = tl.constexpr(float("inf"))


def score(
    values: Tensor,
    target: Tensor | None,
    sigma: Tensor | None,
    baseline: Tensor | None,
    valid: Tensor | None,
    results: tuple[Tensor, ...],
    fill: float,
    standardize: bool,
    epsilon: float,
) -> None:
    """Fill `results`: contiguous rewards, advantages and informative."""
    groups, rollouts, steps = values.shape
    block_rollouts, block_steps, warps = next(tile for tile in TILES if tile[0] >= rollouts)
    strided = [
        part
        for tensor in (values, target, sigma, baseline, valid)
        for part in (tensor, (0, 0) if tensor is None else tensor.stride())
    ]
    with torch.cuda.device_of(values):
        _score[(groups,)](
            *strided,
            *results,
            rollouts,
            steps,
            fill,
            int(standardize),
            EPSILON=epsilon,
            TINY=torch.finfo(values.dtype).tiny,
            BLOCK_ROLLOUTS=block_rollouts,
            BLOCK_STEPS=block_steps,
            num_warps=warps,
        )


@triton.jit
def _read(table: tl.tensor, strides: tl.tuple, columns: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Columns of this group's row."""
    group = tl.program_id(0).to(tl.int64)
    return tl.load(table + group * strides[0] + columns * strides[1], inside, 0)


@triton.jit(do_not_specialize=["rollouts", "standardize"])
def _score(
    values: tl.tensor,
    value_strides: tl.tuple,
    target: tl.tensor,
    target_strides: tl.tuple,
    sigma: tl.tensor,
    sigma_strides: tl.tuple,
    baseline: tl.tensor,
    baseline_strides: tl.tuple,
    valid: tl.tensor,
    valid_strides: tl.tuple,
    rewards_out: tl.tensor,
    advantages_out: tl.tensor,
    informative_out: tl.tensor,
    rollouts: tl.tensor,
    steps: tl.tensor,
    fill: tl.float64,
    standardize: tl.tensor,
    EPSILON: tl.constexpr,
    TINY: tl.constexpr,
    BLOCK_ROLLOUTS: tl.constexpr,
    BLOCK_STEPS: tl.constexpr,
) -> None:
    dtype: tl.constexpr = values.dtype.element_ty
    group = tl.program_id(0).to(tl.int64)
    rollout = tl.arange(0, BLOCK_ROLLOUTS).to(tl.int64)
    exists = rollout < rollouts

    if target is None:
        rewards = _read(values, value_strides, rollout, exists)
        sound = tl.abs(rewards) < INFINITY
    else:
        values += group * value_strides[0] + rollout[:, None] * value_strides[1]
        sums = tl.zeros([BLOCK_ROLLOUTS, BLOCK_STEPS], dtype)
        baseline_sums = tl.zeros([1, BLOCK_STEPS], dtype)
        counts = tl.zeros([1, BLOCK_STEPS], tl.int32)
        for start in range(0, steps, BLOCK_STEPS):
            step = (start + tl.arange(0, BLOCK_STEPS)).to(tl.int64)[None, :]
            inside = step < steps
            guess = tl.load(values + step * value_strides[2], exists[:, None] & inside, 0.0)
            truth = _read(target, target_strides, step, inside)
            errors = tl.abs(guess - truth)
            if sigma is not None:
                scored = inside & (tl.abs(truth) < INFINITY)
                spread = tl.abs(_read(sigma, sigma_strides, step, inside))
                tiny = tl.full([], TINY, dtype)
                ratios = errors / tl.where(spread < tiny, tiny, spread)
                # 0 * errors carries a NaN or an infinity into the sum, as NaN.
                terms = tl.exp(-0.5 * ratios * ratios) + 0.0 * errors
            else:
                misses = tl.abs(_read(baseline, baseline_strides, step, inside) - truth)
                scored = inside & (misses < INFINITY)
                baseline_sums += tl.where(scored, misses, 0.0)
                terms = errors + 0.0 * errors
            sums += tl.where(scored, terms, 0.0)
            counts += scored.to(tl.int32)
        scored_steps = tl.sum(counts).to(dtype)
        rewards = tl.sum(sums, 1) / scored_steps
        if baseline is not None:
            theirs = tl.sum(baseline_sums) / scored_steps
            rewards = tl.where(theirs + rewards == 0, 0.0, 2 * (theirs / (theirs + rewards)) - 1)
        sound = tl.abs(rewards) < INFINITY

    if valid is not None:
        sound &= _read(valid, valid_strides, rollout, exists) != 0
    rewards = tl.where(sound, rewards, tl.full([], fill, tl.float64).to(dtype))

    kept = exists & (rewards == rewards)
    count = tl.sum(kept.to(tl.int32))
    gaps = tl.where(kept, rewards - tl.max(tl.where(kept, rewards, -INFINITY)), 0.0)
    advantages = tl.where(kept, gaps - tl.sum(gaps) / tl.maximum(count, 1).to(dtype), 0.0)
    if standardize != 0:
        variance = tl.sum(advantages * advantages) / tl.maximum(count - 1, 1).to(dtype)
        advantages /= tl.sqrt(variance) + tl.full([], EPSILON, dtype)
    tl.store(rewards_out + group * rollouts + rollout, rewards, exists)
    tl.store(advantages_out + group * rollouts + rollout, advantages, exists)
    tl.store(informative_out + group, tl.min(gaps) < 0)
