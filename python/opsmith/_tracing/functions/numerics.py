"""Selecting, rounding, comparing, and other formulas that NumPy has a name for."""

from __future__ import annotations

import math
import operator
import sys
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..array import Array
from ..complexes import pair
from ..dispatch import implements, xp
from ..dtypes import BOOL, Value
from ..errors import error
from ..operands import (
    as_array,
    deliver,
    operand,
    result_type,
    weak_type,
)
from ..selection import true_positions
from ..sizes import broadcast_shapes
from ..stages import Position
from ..trace import active
from ..tracer import Traced


@implements(np.where)
def where(condition: Traced, x: Traced = None, y: Traced = None, /) -> Traced:
    if x is None and y is None:
        return true_positions(condition, "numpy.where with one argument")
    arms = [operand(x), operand(y)]
    dtype = result_type(*arms)
    # Unlike a ufunc, it wraps a Python int that does not fit.
    wraps = dtype.kind in "iu"
    arms = [as_array(arm, None if wraps else dtype) if weak_type(arm) else arm for arm in arms]
    operands = [as_array(condition), *arms]
    shape = broadcast_shapes([each.shape for each in operands])
    graph = active().graph
    is_lazy = bool(stages.free_in(operands) or active().compute_depth)

    def element(index: Position) -> Value:
        (test,), if_true, if_false = (
            dtypes.convert(each.broadcast_at(index, shape), each.dtype, wanted)
            for each, wanted in zip(operands, (BOOL, dtype, dtype), strict=True)
        )
        if is_lazy:
            return stages.choose(test, if_true, if_false)
        return tuple(
            graph.apply("select", test, *parts) for parts in zip(if_true, if_false, strict=True)
        )

    return stages.tabulate(
        shape, dtype, element, operands, stages.elementwise_layout(shape, operands)
    )


@implements(np.select)
def select(condlist: Traced, choicelist: Traced, default: Traced = 0) -> Traced:
    conditions, choices = (
        [as_array(each) for each in condlist],
        [operand(each) for each in choicelist],
    )
    if len(conditions) != len(choices) or not conditions:
        raise error(ValueError, "np.select needs one choice for each condition", "pair them up")
    if any(each.dtype != BOOL for each in conditions):
        raise error(TypeError, "the conditions of np.select must be bool", "pass comparisons")
    result = as_array(as_array(default), result_type(*choices, operand(default)))
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Traced, condlist: Traced, funclist: Traced, *args: Any, **kw: Any) -> Traced:
    array = as_array(x)
    is_one_condition = isinstance(condlist, Array) and condlist.ndim == array.ndim
    conditions = [condlist] if is_one_condition else list(condlist)
    if len(funclist) - len(conditions) not in (0, 1):
        raise error(ValueError, "np.piecewise needs one piece for each condition", "pair them up")
    pieces = [each(array, *args, **kw) if callable(each) else each for each in funclist]
    result = xp.full_like(array, pieces[-1] if len(pieces) > len(conditions) else 0)
    for condition, piece in zip(conditions, pieces, strict=False):
        result = where(condition, as_array(piece, array.dtype), result)
    return result


@implements(np.clip)
def clip(
    a: Traced,
    a_min: Traced = None,
    a_max: Traced = None,
    out: Traced = None,
    *,
    min: Traced = None,
    max: Traced = None,
    **options: Any,
) -> Traced:
    array = as_array(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if array.dtype.kind in "iu":  # A Python int beyond the type's range is no limit at all.
        least, greatest = dtypes.limits(array.dtype)
        low = None if weak_type(low) is int and (low <= least) is True else low
        high = None if weak_type(high) is int and (high >= greatest) is True else high
    limits = [operand(each) for each in (low, high) if each is not None]
    array = as_array(array, result_type(array, *limits))
    if high is None:
        return xp.maximum(array, array if low is None else low, out=out, **options)
    return xp.minimum(array if low is None else xp.maximum(array, low), high, out=out, **options)


@implements(np.round, np.around)
def round(a: Traced, decimals: int = 0, out: Traced = None) -> Traced:
    array: Traced = as_array(a)
    digits = operator.index(decimals)
    if array.dtype.kind == "c":
        return deliver(pair(round(array.real, digits), round(array.imag, digits)), out)
    if array.dtype.kind in "iu" and digits >= 0:
        return deliver(stages.copy(array), out)
    if digits == 0:
        return xp.rint(array, out=out)
    scale = 10.0 ** abs(digits) if abs(digits) <= sys.float_info.max_10_exp else math.inf
    rounded = xp.rint(array * scale) / scale if digits > 0 else xp.rint(array / scale) * scale
    return deliver(as_array(rounded, array.dtype), out)


@implements(np.fix)
def fix(x: Traced, out: Traced = None) -> Traced:
    return xp.trunc(x, out=out)


@implements(np.isclose)
def isclose(
    a: Traced, b: Traced, rtol: Traced = 1e-5, atol: Traced = 1e-8, equal_nan: bool = False
) -> Traced:
    x, y = operand(a), operand(b)
    y = y * 1.0 if weak_type(y) else as_array(y, result_type(y, 1.0))
    is_near = xp.less_equal(abs(x - y), atol + rtol * abs(y))
    close = (is_near & xp.isfinite(y)) | xp.equal(x, y)
    return close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(*args: Any, **options: Any) -> Traced:
    return as_array(xp.all(isclose(*args, **options))).item()


@implements(np.array_equal)
def array_equal(a1: Traced, a2: Traced, equal_nan: bool = False) -> Traced:
    x, y = as_array(a1), as_array(a2)
    if x.shape != y.shape:
        return False
    return xp.all(xp.equal(x, y) | (xp.isnan(x) & xp.isnan(y) & equal_nan)).item()


@implements(np.nan_to_num)
def nan_to_num(
    x: Traced, copy: bool = True, nan: Traced = 0.0, posinf: Traced = None, neginf: Traced = None
) -> Traced:
    array = xp.array(x, copy=copy or None)
    if dtypes.is_inexact(array.dtype):
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            largest = _largest(part.dtype)
            cases = [xp.isnan(part), part == math.inf, part == -math.inf]
            fills = (
                nan,
                largest if posinf is None else posinf,
                -largest if neginf is None else neginf,
            )
            part[...] = select(cases, [as_array(each, part.dtype) for each in fills], part)
    return deliver(array)


def _largest(dtype: dtypes.DType) -> float:
    is_bfloat = dtype.name == "bfloat16"  # np.finfo does not know it.
    return float.fromhex("0x1.fep127") if is_bfloat else float(np.finfo(dtype).max)


@implements(np.isposinf)
def isposinf(x: Traced, out: Traced = None) -> Traced:
    return xp.logical_and(xp.isinf(x), ~xp.signbit(x), out=out)


@implements(np.isneginf)
def isneginf(x: Traced, out: Traced = None) -> Traced:
    return xp.logical_and(xp.isinf(x), xp.signbit(x), out=out)


@implements(np.isreal)
def isreal(x: Traced) -> Traced:
    return xp.equal(xp.imag(x), 0)


@implements(np.iscomplex)
def iscomplex(x: Traced) -> Traced:
    return ~isreal(x)


@implements(np.angle)
def angle(z: Traced, deg: bool = False) -> Traced:
    array = as_array(z)
    radians = xp.arctan2(array.imag if array.dtype.kind == "c" else 0, array.real)
    return radians * (180 / math.pi) if deg else radians


@implements(np.sinc)
def sinc(x: Traced) -> Traced:
    turned = math.pi * as_array(x)
    # One at zero, with the curvature that a second derivative needs.
    return deliver(where(turned == 0, 1 - turned * turned / 6, xp.sin(turned) / turned))


@implements(np.polyval)
def polyval(p: Traced, x: Traced) -> Traced:
    points = as_array(x)
    total = xp.zeros_like(points)
    for coefficient in as_array(p):
        total = total * points + coefficient
    return total


@implements(np.cross, np.linalg.cross)
def cross(
    a: Traced, b: Traced, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Traced:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = xp.moveaxis(a, axisa, -1), xp.moveaxis(b, axisb, -1)
    if u.shape[-1] not in (3, 2) or v.shape[-1] not in (3, 2):
        cause = f"no cross product for vectors of {u.shape[-1]!r} and {v.shape[-1]!r} components"
        raise error(ValueError, cause, "pass vectors of 3 components")
    (a0, a1, a2), (b0, b1, b2) = (
        (w[..., 0], w[..., 1], w[..., 2] if w.shape[-1] == 3 else 0) for w in (u, v)
    )
    normal = a0 * b1 - a1 * b0
    if u.shape[-1] == v.shape[-1] == 2:
        return xp.asarray(normal)
    return xp.moveaxis(xp.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, normal], -1), -1, axisc)
