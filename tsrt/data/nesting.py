"""Telling a list or an array from a single value."""

from collections.abc import Sequence
from typing import Any


def is_sequence(item: Any) -> bool:
    """Text is not one, and neither is a sparse matrix, which has no length."""
    if isinstance(item, str | bytes) or hasattr(item, "tocsr"):
        return False
    return isinstance(item, Sequence) or getattr(item, "ndim", 0) > 0
