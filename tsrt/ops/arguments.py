"""Checks on tensor arguments. They read shapes and types only, so none waits for a device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tsrt.errors import InputError


def require_tensors(**tensors: Tensor | None) -> None:
    """Refuse arguments that are not tensors on the first one's device. None passes."""
    first, reference = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if tensor is None and name != first:
            continue
        if not isinstance(tensor, Tensor) or not isinstance(reference, Tensor):
            raise InputError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}.")
        if tensor.device != reference.device:
            raise InputError(
                f"{name} is on {tensor.device} and {first} on {reference.device}. "
                "Move them to one device."
            )


def require_floats(name: str, tensor: Tensor, *axes: str) -> None:
    """Refuse a tensor unless it is floating-point, with one dimension for each named axis."""
    if tensor.ndim != len(axes) or not tensor.is_floating_point():
        raise InputError(
            f"{name} must be floating-point with shape [{', '.join(axes)}], "
            f"not {tensor.dtype} with shape {list(tensor.shape)}."
        )


def require_shape(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        raise InputError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}.")


def expand_mask(name: str, mask: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    """A mask as booleans of the given shape.

    It must have every axis, of full size or 1: broadcasting from the right would pair a
    [batch, time] mask with [batch, channels, time] wrongly whenever the sizes happen to agree.
    """
    if mask is None:
        return None
    if mask.ndim != len(shape) or any(
        size != 1 and size != full for size, full in zip(mask.shape, shape, strict=True)
    ):
        raise InputError(
            f"{name} must have shape {list(shape)}, or 1 along axes that share it, "
            f"not {list(mask.shape)}."
        )
    if mask.is_floating_point():  # 0 means "keep" in an additive mask, and "drop" in one of 0 and 1
        raise InputError(f"{name} must be boolean, true where a value counts, not {mask.dtype}.")
    return mask.bool().expand(*shape)


def too_precise(tensor: Tensor) -> str | None:
    """The obstacle, for `choose`, to a kernel that computes in float32."""
    return "it does not compute in float64" if tensor.dtype == torch.float64 else None
