"""Totals, statistics, norms and running totals."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..array import Array
from ..dispatch import Function, implements, xp
from ..dtypes import FLOAT64, INT64
from ..errors import error, unsupported
from ..operands import (
    as_array,
    as_axes,
    as_axis,
    deliver,
    iota,
    narrowed,
    replaced,
    result_type,
    widened,
)
from ..sizes import SymbolicInt, is_static, product
from ..tracer import Traced
from .joining import flat_or_along
from .shapes import rearrange
from .ufunc_methods import accumulate, reduce


def _is_sizes(value: Traced) -> bool:
    kinds = set(map(type, value)) if isinstance(value, (tuple, list)) else set()
    return SymbolicInt in kinds and kinds <= {int, SymbolicInt}


@implements(np.sum)
def sum(a: Traced, axis: Any = None, *args: Any, **options: Any) -> Traced:
    if _is_sizes(a) and axis is None and not args and not options:
        return as_array(builtins.sum(a))
    return reduce(np.add, a, axis, *args, **options)


@implements(np.prod)
def prod(a: Traced, axis: Any = None, *args: Any, **options: Any) -> Traced:
    if _is_sizes(a) and axis is None and not args and not options:  # Stays usable as a size.
        return as_array(math.prod(a))
    return reduce(np.multiply, a, axis, *args, **options)


def _define_without_dtype(ufunc: np.ufunc, *functions: Function) -> None:
    @implements(*functions)
    def reduction(a: Traced, axis: Any = None, *args: Any, **options: Any) -> Traced:
        return reduce(ufunc, a, axis, None, *args, **options)


_define_without_dtype(np.maximum, np.max, np.amax)
_define_without_dtype(np.minimum, np.min, np.amin)
_define_without_dtype(np.fmax, np.nanmax)
_define_without_dtype(np.fmin, np.nanmin)
_define_without_dtype(np.logical_and, np.all)
_define_without_dtype(np.logical_or, np.any)


@implements(np.ptp)
def ptp(a: Traced, axis: Any = None, out: Traced = None, keepdims: bool = False) -> Traced:
    return xp.subtract(*(f(a, axis, keepdims=keepdims) for f in (xp.max, xp.min)), out=out)


@implements(np.count_nonzero)
def count_nonzero(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return sum(as_array(a, dtypes.BOOL), axis, keepdims=keepdims)


def _without_nan(a: Traced, replacement: float) -> Traced:
    array = as_array(a)
    return (
        xp.where(xp.isnan(array), replacement, array) if dtypes.is_inexact(array.dtype) else array
    )


@implements(np.nansum)
def nansum(a: Traced, *args: Any, **options: Any) -> Traced:
    return sum(_without_nan(a, 0), *args, **options)


@implements(np.nanprod)
def nanprod(a: Traced, *args: Any, **options: Any) -> Traced:
    return prod(_without_nan(a, 1), *args, **options)


# ---- Means and spreads


def _floating(array: Array, dtype: Any) -> dtypes.DType:
    if dtype is not None:
        return dtypes.supported(dtype)
    return array.dtype if dtypes.is_inexact(array.dtype) else FLOAT64


def _count(array: Array, axis: Any, keepdims: bool, where: Traced) -> Traced:
    if where is True:
        return product(array.shape[each] for each in as_axes(axis, array.ndim))
    return count_nonzero(xp.broadcast_to(where, array.shape), axis, keepdims=keepdims)


def _share(total: Traced, count: Traced) -> Traced:
    """`total / count`, in the type of `total`."""
    if not dtypes.is_inexact(total.dtype):
        return (total / count).astype(total.dtype)
    wide: Traced = widened(total)
    return narrowed(wide / as_array(count, dtypes.part_dtype(wide.dtype)), total.dtype)


@implements(np.mean)
def mean(
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    out: Traced = None,
    keepdims: bool = False,
    *,
    where: Traced = True,
) -> Traced:
    array = as_array(a)
    total = sum(array, axis, _floating(array, dtype), keepdims=keepdims, where=where)
    return deliver(_share(total, _count(array, axis, keepdims, where)), out)


def squared_magnitude(x: Traced) -> Traced:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@implements(np.var)
def var(
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    out: Traced = None,
    ddof: Traced = 0,
    keepdims: bool = False,
    *,
    where: Traced = True,
    mean: Traced = None,
    correction: Traced = None,
) -> Traced:
    array: Traced = as_array(a)
    if not dtypes.is_inexact(array.dtype) and dtype is None:
        array = array.astype(FLOAT64)
    centre = xp.mean(array, axis, dtype, keepdims=True, where=where) if mean is None else mean
    total = sum(squared_magnitude(array - centre), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(array, axis, keepdims, where) - (ddof if correction is None else correction)
    return deliver(_share(total, xp.maximum(freedom, 0)), out)


def _define_deviation(function: Function, variance: Function) -> None:
    @implements(function)
    def deviation(
        a: Traced,
        axis: Any = None,
        dtype: Any = None,
        out: Traced = None,
        *args: Any,
        **options: Any,
    ) -> Traced:
        spread = variance(a, axis, dtype, None, *args, **options)
        return deliver(as_array(xp.sqrt(spread), spread.dtype), out)


def _numbers_among(array: Array, where: Traced) -> Traced:
    return xp.logical_and(~xp.isnan(array), where) if dtypes.is_inexact(array.dtype) else where


@implements(np.nanmean)
def nanmean(a: Traced, *args: Any, where: Traced = True, **options: Any) -> Traced:
    return mean(a, *args, where=_numbers_among(as_array(a), where), **options)


@implements(np.nanvar)
def nanvar(
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    out: Traced = None,
    ddof: Traced = 0,
    keepdims: bool = False,
    *,
    where: Traced = True,
    mean: Traced = None,
    correction: Traced = None,
) -> Traced:
    array = as_array(a)
    counted, lost = _numbers_among(array, where), ddof if correction is None else correction
    spread = var(array, axis, dtype, None, lost, keepdims, where=counted, mean=mean)
    if dtypes.is_inexact(array.dtype):
        spread = xp.where(_count(array, axis, keepdims, counted) > lost, spread, math.nan)
    return deliver(spread, out)


_define_deviation(np.std, var)
_define_deviation(np.nanstd, nanvar)


@implements(np.average)
def average(
    a: Traced,
    axis: Any = None,
    weights: Traced = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Traced:
    array: Traced = as_array(a)
    if weights is None:
        result = mean(array, axis, keepdims=keepdims)
        scale = as_array(_count(array, axis, keepdims, True), result.dtype)
    else:
        shares = _aligned_weights(array, as_array(weights), axis)
        least = [] if dtypes.is_inexact(array.dtype) else [FLOAT64]
        dtype = result_type(array, shares, *least)
        scale = sum(shares, axis, dtype, keepdims=keepdims)
        scale = stages.required(scale != 0, scale, "the weights sum to zero", "use other weights")
        result = sum(xp.multiply(array, shares, dtype=dtype), axis, keepdims=keepdims) / scale
    return (result, deliver(xp.full(result.shape, scale))) if returned else result


def _aligned_weights(array: Array, weights: Array, axis: Any) -> Traced:
    if weights.shape == array.shape:
        return weights
    axes = as_axes(axis, array.ndim)
    if axis is None or weights.shape != tuple(array.shape[each] for each in axes):
        raise error(
            TypeError if axis is None else ValueError,
            f"weights of shape {weights.shape} do not fit an array of shape {array.shape}",
            "give them the shape of the array, or of the axes named in axis=",
        )
    return rearrange(weights, [axes.index(k) if k in axes else None for k in range(array.ndim)])


# ---- Positions of extremes


def _first_position(array: Traced, extreme: Function, axis: int | None, keepdims: bool) -> Traced:
    if not array.ndim:
        return xp.zeros((), INT64)
    shape = array.shape
    if axis is not None:
        axis = as_axis(axis, array.ndim)
        shape = replaced((1,) * array.ndim, axis, shape[axis])
    # Narrow positions fill as many vector lanes as the elements that they go with.
    is_short = is_static(shape) and product(shape) < 2**31 and array.itemsize <= 4
    positions = as_array(iota(product(shape)), np.dtype("int32" if is_short else "int64"))
    wins = (array == extreme(array, axis, keepdims=True)) | xp.isnan(array)
    candidates = xp.where(wins, xp.reshape(positions, shape), dtypes.limits(positions.dtype)[1])
    return xp.min(candidates, axis, keepdims=keepdims).astype(INT64)


def _define_positions(plain: Function, skipping: Function, extreme: Function, worst: float) -> None:
    @implements(plain)
    def position(
        a: Traced, axis: int | None = None, out: Traced = None, *, keepdims: bool = False
    ) -> Traced:
        return deliver(_first_position(as_array(a), extreme, axis, keepdims), out)

    @implements(skipping)
    def position_among_numbers(
        a: Traced, axis: int | None = None, out: Traced = None, *, keepdims: bool = False
    ) -> Traced:
        found = _first_position(_without_nan(a, worst), extreme, axis, keepdims)
        has_number = xp.any(~xp.isnan(a), axis, keepdims=keepdims)
        remedy = "replace NaN with np.nan_to_num first"
        return deliver(stages.required(has_number, found, "All-NaN slice encountered", remedy), out)


_define_positions(np.argmax, np.nanargmax, xp.max, -math.inf)
_define_positions(np.argmin, np.nanargmin, xp.min, math.inf)


# ---- Norms


@implements(np.linalg.vector_norm)
def vector_norm(
    x: Traced, /, *, axis: Any = None, keepdims: bool = False, ord: Traced = 2
) -> Traced:
    array = as_array(x)
    array = as_array(array, _floating(array, None))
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


# ---- Running totals


def _define_running(ufunc: np.ufunc, plain: Function, skipping: Function, newer: Function) -> None:
    @implements(plain)
    def running(
        a: Traced, axis: int | None = None, dtype: Any = None, out: Traced = None
    ) -> Traced:
        return accumulate(ufunc, *flat_or_along(a, axis), dtype, out)

    @implements(skipping)
    def running_over_numbers(a: Traced, *args: Any, **options: Any) -> Traced:
        return running(_without_nan(a, ufunc.identity), *args, **options)

    @implements(newer)
    def cumulative(
        x: Traced,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Traced = None,
        include_initial: bool = False,
    ) -> Traced:
        if axis is None and xp.ndim(x) > 1:
            raise error(ValueError, "an array of several axes needs axis=", "name the axis")
        totals = running(x, axis, dtype)
        if include_initial:
            axis = as_axis(axis or 0, totals.ndim)
            start = xp.full(replaced(totals.shape, axis, 1), ufunc.identity, totals.dtype)
            totals = xp.concatenate([start, totals], axis)
        return deliver(totals, out)


_define_running(np.add, np.cumsum, np.nancumsum, np.cumulative_sum)
_define_running(np.multiply, np.cumprod, np.nancumprod, np.cumulative_prod)
