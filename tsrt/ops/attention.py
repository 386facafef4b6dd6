"""Attention within segments of packed tokens: no padding, and no work between segments.

    out_i = sum_j softmax_j(scale * rotate(q_i) . rotate(k_j) + bias[position_j - position_i]) v_j

over the tokens j of i's segment.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.attention import SDPBackend

from tsrt import _layers
from tsrt.errors import InputError
from tsrt.ops.backends import Backend, Kernel, address, choose, needs_gradient, register, self_check

TRITON_WIDTHS = (32, 64, 128)
# PyTorch's attention kernels but for cuDNN's, which builds a plan for each new length.
ANY_LENGTH = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Segments(NamedTuple):
    """Which tokens attend to one another. Make it with `from_labels`; all fields are int64."""

    order: Tensor  # [tokens]: the tokens, segment after segment
    offsets: Tensor  # [segments + 1]: where each segment starts in `order`
    owners: Tensor  # [tokens]: the segment of each entry of `order`
    steps: Tensor  # arange(at least the longest segment); a tensor, so that exports can vary it

    @classmethod
    def from_labels(cls, labels: ArrayLike) -> Self:
        """Tokens with equal labels form a segment, wherever they stand."""
        labels = np.asarray(labels)
        if labels.ndim != 1 or len(labels) == 0:
            raise InputError(f"labels has shape {labels.shape}; give one label for each token.")
        order = labels.argsort(kind="stable")
        ordered = labels[order]
        starts = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
        offsets = starts.nonzero()[0]
        steps = np.arange((offsets[1:] - offsets[:-1]).max())
        return cls(*map(torch.from_numpy, (order, offsets, starts[:-1].cumsum() - 1, steps)))

    def padded(self, tokens: int) -> "Segments":
        """With more tokens, each alone, and shapes that depend on the token count only."""
        count, segments = len(self.order), len(self.offsets) - 1
        fields = np.empty((4, tokens + 1), dtype=np.int64)
        fields[:] = np.arange(tokens + 1)
        order, offsets, owners, steps = fields
        order[:count], owners[:count], offsets[:segments] = (
            x.numpy() for x in (self.order, self.owners, self.offsets[:-1])
        )
        owners[count:] += segments - count
        offsets[segments:] = np.minimum(offsets[segments:] + count - segments, tokens)
        return Segments(*map(torch.from_numpy, (order[:-1], offsets, owners[:-1], steps[:-1])))

    def to(self, device: torch.device | str) -> "Segments":
        return Segments(*(field.to(device) for field in self))


def rotary_table(positions: Tensor, width: int, theta: float = 10_000.0) -> Tensor:
    """[tokens, width]: the cosines, then the sines, that rotate a head's two halves."""
    exponents = torch.arange(0, width, 2, device=positions.device, dtype=torch.float32) / width
    angles = positions[:, None] * theta**-exponents
    return torch.cat([angles.cos(), angles.sin()], dim=-1)


def segment_attention(
    qkv: Tensor,
    segments: Segments,
    *,
    scale: float = 1.0,
    rotary: Tensor | None = None,
    bias: Tensor | None = None,
    positions: Tensor | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Attend within segments: qkv [tokens, 3, heads, width] -> [tokens, heads, width].

    `rotary` comes from `rotary_table`. `bias` is [heads, 2 * reach + 1], centred on distance 0 and
    held at its ends beyond `reach`; it needs `positions`, [tokens]. Gradients come from the
    definition, which "auto" takes when one is required.
    """
    _check_arguments(qkv, segments, rotary, bias, positions)
    width = qkv.shape[3]
    common = needs_gradient(qkv, rotary, bias)
    if qkv.dtype == torch.float64:
        common = "it computes in float32, and qkv is float64"
    kernels: dict[Kernel, str | None] = {
        "cpp": common or (None if width % 32 == 0 else "width must be a multiple of 32"),
        "triton": common or (None if width in TRITON_WIDTHS else "width must be 32, 64 or 128"),
    }
    chosen = choose("segment_attention", backend, qkv.device, kernels)
    if chosen == "torch":
        return _definition(qkv, segments, scale, rotary, bias, positions)
    return _kernel_op(qkv, *segments[:3], scale, rotary, bias, positions, chosen)


def dense_attention(qkv: Tensor) -> Tensor:
    """Attend within each item: [batch, tokens, 3, heads, width] -> [batch, tokens, heads, width].

    Scores are scaled by the root of the width. A GPU, training and exports use PyTorch's attention.
    """
    batch, tokens, _, _, width = qkv.shape
    obstacle = needs_gradient(qkv)
    if width % 32 or qkv.dtype == torch.float64:
        obstacle = "it takes float32 at most, and a width that is a multiple of 32"
    if choose("dense_attention", "auto", qkv.device, {"cpp": obstacle}) == "torch":
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        if qkv.is_cpu and qkv.dtype == torch.bfloat16:  # float32 has much the faster backward
            q, k, v = q.float(), k.float(), v.float()
        with torch.autocast("cpu", enabled=False):
            return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)
    order, offsets = torch.arange(batch * tokens), torch.arange(batch + 1) * tokens
    layout = (order, offsets, order // tokens)
    mixed = _kernel_op(qkv.flatten(0, 1), *layout, width**-0.5, None, None, None, "cpp")
    return mixed.unflatten(0, (batch, tokens))


def _definition(
    qkv: Tensor,
    segments: Segments,
    scale: float,
    rotary: Tensor | None,
    bias: Tensor | None,
    positions: Tensor | None,
) -> Tensor:
    order, offsets, owners, steps = segments
    q, k, v = qkv.to(torch.promote_types(qkv.dtype, torch.float32)).unbind(1)
    if rotary is not None:
        q, k = rotate(q, rotary), rotate(k, rotary)

    # Pad each segment with copies of its own last token, and mask those as keys.
    slots, ends = offsets[:-1, None] + steps, offsets[1:, None]
    table = order[torch.minimum(slots, ends - 1)]
    mask = ((slots < ends) | (steps == 0))[:, None, None, :]  # an empty segment keeps one key
    if bias is not None and positions is not None:
        reach, placed = bias.shape[1] // 2, positions[table]
        distance = (placed[:, None, :] - placed[:, :, None]).clamp(-reach, reach)
        mask = torch.where(mask, bias[:, distance + reach].transpose(0, 1).to(q.dtype), -torch.inf)
    # index_select, and float32 on the CPU, have much the faster backward.
    gathered = (x.index_select(0, table.flatten()).unflatten(0, table.shape) for x in (q, k, v))
    q, k, v = (x.transpose(1, 2) for x in gathered)
    with torch.autocast("cpu", enabled=False):
        mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=scale).transpose(1, 2)

    ranks = torch.arange(order.shape[0], device=order.device)
    slot = torch.empty_like(order).scatter(0, order, ranks)
    places = owners[slot] * steps.shape[0] + slot - offsets[owners[slot]]
    return mixed.flatten(0, 1).index_select(0, places).to(qkv.dtype)


def rotate(x: Tensor, rotary: Tensor) -> Tensor:
    (low, high), (cos, sin) = x.chunk(2, dim=-1), rotary[:, None].chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


def _check_arguments(
    qkv: Tensor,
    segments: Segments,
    rotary: Tensor | None,
    bias: Tensor | None,
    positions: Tensor | None,
) -> None:
    if qkv.ndim != 4 or qkv.shape[1] != 3 or not qkv.is_floating_point():
        raise InputError(f"qkv must be floats, [tokens, 3, heads, width], not {list(qkv.shape)}.")
    tokens, _, heads, width = qkv.shape
    if segments.order.shape != (tokens,) or segments.owners.shape != (tokens,):
        raise InputError(f"segments cover {len(segments.order):,} tokens, and qkv has {tokens:,}.")
    if rotary is not None and (rotary.shape != (tokens, width) or width % 2):
        raise InputError(f"rotary must be [{tokens}, {width}], with an even width.")
    if bias is not None:
        if bias.ndim != 2 or bias.shape[0] != heads or bias.shape[1] % 2 == 0:
            raise InputError(f"bias must be [{heads}, 2 * reach + 1], not {list(bias.shape)}.")
        if positions is None or positions.shape != (tokens,):
            raise InputError(f"bias needs positions, [{tokens}].")
    if any(x is not None and x.device != qkv.device for x in (*segments, rotary, bias, positions)):
        raise InputError(f"qkv is on {qkv.device}; move the segments and other arguments there.")


def _run_kernel(
    qkv: Tensor,
    order: Tensor,
    offsets: Tensor,
    owners: Tensor,
    scale: float,
    rotary: Tensor | None,
    bias: Tensor | None,
    positions: Tensor | None,
    kernel: str,
) -> Tensor:
    order, offsets, owners = (x.long().contiguous() for x in (order, offsets, owners))
    rotary, bias = (x if x is None else x.float().contiguous() for x in (rotary, bias))
    positions = None if bias is None or positions is None else positions.long().contiguous()
    if kernel == "triton":
        from tsrt.kernels.attention import launch

        return launch(qkv.contiguous(), order, offsets, owners, scale, rotary, bias, positions)

    tokens, _, heads, width = qkv.shape
    floats = qkv.float().contiguous()
    out = floats.new_empty(tokens, heads, width)
    reach = 0 if bias is None else bias.shape[1] // 2
    _layers.attention(
        *map(address, (floats, order, offsets, rotary, bias, positions, out)),
        *(tokens, offsets.shape[0] - 1, heads, width, reach, scale, torch.get_num_threads()),
    )
    return out.to(qkv.dtype)


_kernel_op = register(
    "segment_attention", _run_kernel, lambda qkv, *_: qkv.new_empty(qkv.shape[0], *qkv.shape[2:])
)


@self_check("segment_attention", "cpp", "triton")
def _check(device: torch.device, backend: Backend) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    positions = torch.arange(90, device=device)
    return segment_attention(
        torch.randn(90, 3, 2, 64, generator=generator).to(device),
        Segments.from_labels(torch.randint(3, (90,), generator=generator).numpy()).to(device),
        scale=0.125,
        rotary=rotary_table(positions, 64),
        bias=torch.randn(2, 9, generator=generator).to(device),
        positions=positions,
        backend=backend,
    )
