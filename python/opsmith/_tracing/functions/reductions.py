"""Totals, the positions of extremes, and running totals."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..dispatch import Function, implements, xp
from ..dtypes import INT64
from ..errors import error
from ..operands import (
    as_array,
    as_axis,
    deliver,
    iota,
    replaced,
)
from ..sizes import SymbolicInt, is_static, product
from ..tracer import Traced
from .joining import flat_or_along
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


def squared_magnitude(x: Traced) -> Traced:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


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
