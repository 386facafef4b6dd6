"""Log-probabilities of chosen tokens, a slice of the vocabulary at a time.

The products are the vendors'. What follows each is a few PyTorch steps, or one Triton kernel.
Slicing the vocabulary rather than the tokens writes each row of the head's gradient once.
"""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tsrt.errors import InputError
from tsrt.ops import onednn
from tsrt.ops.arguments import (
    expand_mask,
    require_floats,
    require_shape,
    require_tensors,
    too_precise,
)
from tsrt.ops.backends import Backend, choose, register, self_check

CLOSED = -1e20  # the logit of a token that is not allowed; finite, so that p * log p is 0
CPU_SLICE_LOGITS = 2**21  # stays in cache between steps
GPU_SLICE_LOGITS = 2**26  # hides the cost of launches
SLICE_STEP = 512


class TokenScores(NamedTuple):
    logprobs: Tensor
    entropy: Tensor


def token_logprobs(
    hidden: Tensor,
    head: Tensor,
    tokens: Tensor,
    *,
    temperature: float = 1.0,
    allowed: Tensor | None = None,
    mask: Tensor | None = None,
    backend: Backend = "auto",
) -> TokenScores:
    """Score `tokens` [...] from `hidden` [..., width] and the LM `head` [vocabulary, width].

        log p = log_softmax(hidden @ head.T / temperature), over the open tokens
        logprobs = log p[token];  entropy = -sum(p * log p)

    `allowed` [choices] holds the ids of the only open tokens, and only their logits are computed.
    `mask` [..., choices or vocabulary] closes more of them, for each position, where it is false.

    A negative token marks padding: both results are 0, whatever `hidden` holds. A token that is not
    open has log-probability -inf, which passes on no gradient. The products run in `hidden`'s type
    (autocast's, if that is on), and the results are float32, or float64 for float64.
    """
    require_tensors(hidden=hidden, head=head, tokens=tokens, allowed=allowed, mask=mask)
    _check_arguments(hidden, head, tokens, temperature, allowed)
    choices = head.shape[0] if allowed is None else allowed.shape[0]
    mask = expand_mask("mask", mask, (*tokens.shape, choices))
    mask = None if mask is None else mask.reshape(-1, choices)
    columns = tokens.flatten().long()
    padding = columns < 0
    if allowed is not None:
        head, columns, mask = _restrict(head, columns, mask, allowed.long())

    device = hidden.device
    if torch.is_autocast_enabled(device.type) and hidden.dtype != torch.float64:
        hidden = hidden.to(torch.get_autocast_dtype(device.type))
    hidden = hidden.reshape(-1, head.shape[1]).masked_fill(padding[:, None], 0).contiguous()
    fused = choose("token_logprobs", backend, device, {"triton": too_precise(hidden)}) == "triton"
    results = _forward_op(hidden, head, columns.contiguous(), mask, 1 / temperature, fused)
    return TokenScores(*(x.masked_fill(padding, 0).view(tokens.shape) for x in results[:2]))


def _check_arguments(
    hidden: Tensor, head: Tensor, tokens: Tensor, temperature: float, allowed: Tensor | None
) -> None:
    require_floats("head", head, "vocabulary", "width")
    require_shape("hidden", hidden, (*tokens.shape, head.shape[1]))
    if not hidden.is_floating_point() or head.numel() == 0:
        raise InputError("hidden must be floating-point, and head must not be empty.")
    if not isinstance(temperature, Real) or not 0 < temperature < math.inf:
        raise InputError(f"temperature must be above 0, not {temperature!r}. For greedy, give 1.")
    for name, ids in [("tokens", tokens), ("allowed", allowed)]:
        if ids is not None and ids.dtype not in (torch.int32, torch.int64):
            raise InputError(f"{name} must hold token ids as int32 or int64, not {ids.dtype}.")
    if allowed is None:
        return
    if allowed.ndim != 1 or allowed.shape[0] == 0:
        raise InputError(f"allowed must list one or more ids, not be {list(allowed.shape)}.")
    free_to_read = allowed.is_cpu and not torch.compiler.is_compiling()
    if free_to_read and (allowed.min() < 0 or allowed.max() >= len(head)):
        raise InputError(f"allowed must hold ids from 0 to {len(head) - 1:,}, the head's rows.")


def _restrict(
    head: Tensor, tokens: Tensor, mask: Tensor | None, allowed: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The same problem over the head's allowed rows. A repeated id counts where it is first."""
    vocabulary, choices = head.shape[0], allowed.shape[0]
    order = torch.arange(choices, device=head.device)
    column_of = order.new_full((vocabulary + 1,), choices).scatter_reduce(0, allowed, order, "amin")
    first = column_of[allowed] == order
    mask = first.expand(tokens.shape[0], choices) if mask is None else mask & first
    return head.index_select(0, allowed), column_of[tokens.clamp(0, vocabulary)], mask


def _slices(
    hidden: Tensor, head: Tensor, mask: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
    budget = CPU_SLICE_LOGITS if hidden.is_cpu else GPU_SLICE_LOGITS
    size = max(1, budget // max(hidden.shape) // SLICE_STEP) * SLICE_STEP
    for start in range(0, len(head), size):
        part = slice(start, start + size)
        rows = head[part].to(hidden.dtype).contiguous()
        yield part, rows, None if mask is None else mask[:, part]


def _wide(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, in at least float32."""
    if left.is_cuda and left.dtype != _wide(left):
        return torch.mm(left, right, out_dtype=torch.float32)  # never rounded to 16 bits
    if left.is_cpu and left.dtype == torch.float32 and left.numel() and onednn.supports(left.dtype):
        return onednn.linear(left, right.T, None)  # twice as fast as torch.mm on AMD's processors
    return torch.mm(left, right).to(_wide(left))


def _temper(logits: Tensor, mask: Tensor | None, coldness: float) -> Tensor:
    if coldness != 1:
        logits *= coldness
    return logits if mask is None else logits.masked_fill_(~mask, CLOSED)


def _locate(columns: Tensor, start: int, size: int) -> tuple[Tensor, Tensor]:
    """Each token's column in a slice, moved into range, and whether it really is there."""
    local = (columns - start)[:, None]
    clamped = local.clamp(0, size - 1)
    return clamped, clamped == local


def _summarise(
    logits: Tensor, mask: Tensor | None, columns: Tensor, start: int, coldness: float
) -> Tensor:
    """[4, tokens, 1]: the peak, the sums of exp(d) and d exp(d) below it, and the chosen logit."""
    logits = _temper(logits, mask, coldness)
    column, here = _locate(columns, start, logits.shape[1])
    chosen = logits.gather(1, column).where(here, CLOSED)
    peak = logits.amax(1, keepdim=True)
    weights = logits.sub_(peak).exp()
    moment = logits.mul_(weights).sum(1, keepdim=True)
    return torch.stack([peak, weights.sum(1, keepdim=True), moment, chosen])


def _differentiate(
    logits: Tensor,
    mask: Tensor | None,
    columns: Tensor,
    start: int,
    coldness: float,
    terms: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """The logits' gradient: p * (slope * log p + level), plus `spike` at the chosen token."""
    log_total, slope, level, spike = terms[..., None]
    log_p = _temper(logits, mask, coldness).sub_(log_total)
    gradient = log_p.exp().mul_(log_p.mul_(slope).add_(level))
    column, here = _locate(columns, start, logits.shape[1])
    return gradient.scatter_add_(1, column, spike * here).to(dtype)


def _steps(fused: bool) -> tuple[Any, Any]:
    if not fused:
        return _summarise, _differentiate
    from tsrt.kernels.logprobs import differentiate, summarise

    return summarise, differentiate


def _forward(
    hidden: Tensor, head: Tensor, columns: Tensor, mask: Tensor | None, coldness: float, fused: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Log-probabilities, entropies, and the log of each softmax's denominator."""
    summarise, _ = _steps(fused)
    with torch.autocast(hidden.device.type, enabled=False):
        summaries = [
            summarise(_product(hidden, rows.T), open_, columns, part.start, coldness)
            for part, rows, open_ in _slices(hidden, head, mask)
        ]
    peaks, totals, moments, chosen = torch.cat(summaries, 2)
    peak, chosen = peaks.amax(1), chosen.amax(1)
    drops = peaks - peak[:, None]
    shares = drops.exp()
    total = (shares * totals).sum(1)
    entropy = total.log() - (shares * (moments + drops * totals)).sum(1) / total
    logprobs = (chosen - peak - total.log()).masked_fill(chosen <= CLOSED, -math.inf)
    none_open = peak <= CLOSED
    return (
        logprobs,
        entropy.masked_fill(none_open, 0),
        (peak + total.log()).masked_fill(none_open, 0),
    )


def _allocate_gradients(hidden: Tensor, head: Tensor, wanted: list[bool], *_: Any) -> Any:
    return (
        hidden.new_zeros(hidden.shape if wanted[0] else 0, dtype=_wide(hidden)),
        head.new_empty(head.shape if wanted[1] else 0),
    )


def _gradients(
    hidden: Tensor,
    head: Tensor,
    wanted: list[bool],
    columns: Tensor,
    mask: Tensor | None,
    coldness: float,
    fused: bool,
    terms: Tensor,
) -> tuple[Tensor, Tensor]:
    _, differentiate = _steps(fused)
    d_hidden, d_head = _allocate_gradients(hidden, head, wanted)
    with torch.autocast(hidden.device.type, enabled=False):
        for part, rows, open_ in _slices(hidden, head, mask):
            d_logits = differentiate(
                _product(hidden, rows.T), open_, columns, part.start, coldness, terms, hidden.dtype
            )
            if wanted[0]:
                d_hidden += _product(d_logits, rows)
            if wanted[1] and d_head.dtype == hidden.dtype != _wide(hidden):
                torch.mm(d_logits.T, hidden, out=d_head[part])
            elif wanted[1]:
                d_head[part] = _product(d_logits.T, hidden)
    return d_hidden, d_head


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.coldness, ctx.fused = inputs
    ctx.mark_non_differentiable(output[2])
    ctx.save_for_backward(*tensors, *output)


@torch.autograd.function.once_differentiable
def _backward(ctx: Any, d_logprobs: Tensor, d_entropy: Tensor, _: Tensor) -> tuple[Any, ...]:
    hidden, head, columns, mask, logprobs, entropy, log_total = ctx.saved_tensors
    spike = d_logprobs.masked_fill(logprobs == -math.inf, 0) * ctx.coldness
    slope = d_entropy * -ctx.coldness
    terms = torch.stack([log_total, slope, slope * entropy - spike, spike])
    wanted = list(ctx.needs_input_grad[:2])
    d_hidden, d_head = _gradients_op(
        hidden, head, wanted, columns, mask, ctx.coldness, ctx.fused, terms
    )
    return (
        d_hidden.to(hidden.dtype) if wanted[0] else None,
        d_head if wanted[1] else None,
        *[None] * 4,
    )


_forward_op = register(
    "token_logprobs",
    _forward,
    lambda hidden, *_: tuple(
        hidden.new_empty(hidden.shape[0], dtype=_wide(hidden)) for _ in range(3)
    ),
)
_gradients_op = register("token_logprobs_backward", _gradients, _allocate_gradients)
torch.library.register_autograd(_forward_op, _backward, setup_context=_save)


@self_check("token_logprobs", "triton")
def _check(device: torch.device, backend: Backend) -> tuple[Tensor, ...]:
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(5, 32, generator=generator).to(device).requires_grad_()
    head = torch.randn(5000, 32, generator=generator).to(device)
    tokens = torch.randint(5000, (5,), generator=generator).to(device)
    with torch.enable_grad():
        logprobs, entropy = token_logprobs(hidden, head, tokens, temperature=2.0, backend=backend)
        (gradient,) = torch.autograd.grad((logprobs + entropy).sum(), hidden)
    return logprobs.detach(), entropy.detach(), gradient
