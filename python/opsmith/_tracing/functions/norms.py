"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dispatch import implements, xp
from ..errors import error, unsupported
from ..operands import (
    as_array,
    as_axes,
    as_float,
    deliver,
    narrowed,
    widened,
)
from ..tracer import Traced
from .reductions import squared_magnitude, sum


@implements(np.linalg.vector_norm)
def vector_norm(
    x: Traced, /, *, axis: Any = None, keepdims: bool = False, ord: Traced = 2
) -> Traced:
    array = as_float(x)
    if isinstance(ord, str):
        raise error(ValueError, f"vectors have no norm of order {ord!r}", "pass a number")
    if ord == 2:
        return xp.sqrt(sum(squared_magnitude(array), axis, keepdims=keepdims))
    lengths = xp.abs(array)
    if ord == math.inf:
        return xp.max(lengths, axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return xp.min(lengths, axis, keepdims=keepdims)
    if ord == 0:
        return sum(lengths != 0, axis, lengths.dtype, keepdims=keepdims)
    wide: Traced = widened(lengths)
    total = sum(wide ** as_array(ord, wide.dtype), axis, keepdims=keepdims)
    return deliver(narrowed(total ** as_array(1 / ord, wide.dtype), lengths.dtype))


@implements(np.linalg.norm)
def norm(x: Traced, ord: Traced = None, axis: Any = None, keepdims: bool = False) -> Traced:
    array = as_array(x)
    axes = as_axes(axis, array.ndim)
    is_euclidean = (ord is None or ord in ("fro", "f")) if len(axes) == 2 else ord is None
    if is_euclidean and (axis is None or len(axes) <= 2):
        return vector_norm(array, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        raise unsupported(f"the matrix norm of order {ord!r}, which needs singular values,")
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        cause = f"there is no norm of order {ord!r} over {len(axes)} axes"
        raise error(ValueError, cause, "name one axis or two with axis=")
    summed, compared = axes if ord in (1, -1) else axes[::-1]
    sums = vector_norm(array, axis=summed, keepdims=True, ord=1)
    result = vector_norm(sums, axis=compared, keepdims=True, ord=math.copysign(math.inf, ord))
    return deliver(result if keepdims else xp.squeeze(result, axes))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Traced, /, *, keepdims: bool = False, ord: Traced = "fro") -> Traced:
    return norm(x, ord, (-2, -1), keepdims)
