"""Helpers for shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..tvm import _shapes


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """Constant extents as ints; ints and symbolic extents as they are."""
    return tuple(_shapes.plain(in_tuple))
