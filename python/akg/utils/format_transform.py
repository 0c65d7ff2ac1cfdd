"""Conversions between the forms that shapes come in."""

from __future__ import annotations

from typing import Any

from ..tvm import _shapes
from ..tvm.tensor import Tensor


def get_shape(data: Any) -> list[Any]:
    """A new list of ints and symbolic extents, from a tensor, a sequence or one extent."""
    if isinstance(data, Tensor):
        return _shapes.plain(data.shape)
    return _shapes.plain(data if hasattr(data, "__len__") else [data])
