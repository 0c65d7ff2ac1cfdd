"""Differences, slopes and integrals along an axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import stages
from ..dispatch import implements, xp
from ..dtypes import BOOL
from ..errors import error
from ..operands import (
    as_array,
    as_axes,
    as_axis,
    as_float,
    operand,
    replaced,
    result_type,
)
from ..tracer import Traced
from .numerics import where
from .shapes import along


def _neighbours(array: Traced, axis: int) -> tuple[Traced, Traced]:
    return along(array, axis, slice(None, -1)), along(array, axis, slice(1, None))


@implements(np.diff)
def diff(
    a: Traced, n: int = 1, axis: int = -1, prepend: Traced = None, append: Traced = None
) -> Traced:
    if n < 0:
        raise error(ValueError, f"the order of a difference cannot be {n!r}", "pass n >= 0")
    if n == 0:
        return a
    array = as_array(a)
    axis = as_axis(axis, array.ndim)
    if prepend is not None or append is not None:
        pieces = [as_array(each) for each in (prepend, array, append) if each is not None]
        layer = replaced(array.shape, axis, 1)
        array = xp.concatenate([p if p.ndim else xp.broadcast_to(p, layer) for p in pieces], axis)
    for _ in range(n):
        before, after = _neighbours(array, axis)
        array = after != before if array.dtype == BOOL else after - before
    return array


@implements(np.ediff1d)
def ediff1d(ary: Traced, to_end: Traced = None, to_begin: Traced = None) -> Traced:
    steps = diff(xp.ravel(ary))
    pieces = [xp.ravel(each) for each in (to_begin, steps, to_end) if each is not None]
    return xp.concatenate(pieces, dtype=steps.dtype)


@implements(np.trapezoid)
def trapezoid(y: Traced, x: Traced = None, dx: Traced = 1.0, axis: int = -1) -> Traced:
    values = as_array(y)
    place = as_axis(axis, values.ndim)
    if x is not None and xp.ndim(x) == 1:
        dx = diff(x).reshape(replaced((1,) * values.ndim, place, -1))
    elif x is not None:
        dx = diff(x, axis=axis)
    before, after = _neighbours(values, place)
    return xp.sum(dx * (after + before) / 2.0, axis)


@implements(np.unwrap)
def unwrap(
    p: Traced, discont: Traced = None, axis: int = -1, *, period: Traced = 2 * math.pi
) -> Traced:
    array, steps = as_array(p), diff(p, axis=axis)
    dtype = result_type(steps, operand(period))
    is_whole = dtype.kind in "iu"
    half = period // 2 if is_whole else period / 2
    wrapped = (steps + half) % period - half
    if not is_whole or period % 2 == 0:
        wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    result = xp.array(array, dtype)
    along(result, as_axis(axis, array.ndim), slice(1, None))[...] += xp.cumsum(jumps, axis)
    return result


@implements(np.gradient)
def gradient(f: Traced, *varargs: Traced, axis: Any = None, edge_order: int = 1) -> Traced:
    array = as_float(f)
    axes = as_axes(axis, array.ndim)
    is_shared = len(varargs) == 1 and not xp.ndim(varargs[0])
    spacings = (varargs or (1.0,)) * len(axes) if is_shared or not varargs else varargs
    if len(spacings) != len(axes):
        raise error(TypeError, f"{len(varargs)} spacings for {len(axes)} axes", "give one for each")
    slopes = []
    for each, spacing in zip(axes, spacings, strict=True):
        if edge_order not in (1, 2) or array.shape[each] <= edge_order:
            cause = f"no gradient of edge order {edge_order} for an array of shape {array.shape}"
            raise error(ValueError, cause, "use an order of 1 or 2, and longer axes than that")
        slope = _slope(xp.moveaxis(array, each, -1), spacing, edge_order)
        slope = as_array(xp.moveaxis(slope, -1, each), array.dtype)
        slopes.append(stages.copy(slope, stages.layout_like(array)))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Traced, spacing: Traced, edge_order: int) -> Traced:
    """The derivative along the last axis: that of the parabola through each three points."""
    if not xp.ndim(spacing):
        middle = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
        first, last = (f[..., 1:2] - f[..., :1]) / spacing, (f[..., -1:] - f[..., -2:-1]) / spacing
        if edge_order == 2:
            first, last = 2 * first - middle[..., :1], 2 * last - middle[..., -1:]
        return xp.concatenate([first, middle, last], -1)
    if xp.shape(spacing) != f.shape[-1:]:
        raise error(ValueError, "the coordinates do not fit the axis", "give one for each point")
    gaps = diff(as_array(spacing, result_type(as_array(spacing), 1.0)))
    chords = diff(f) / gaps
    middle = (gaps[1:] * chords[..., :-1] + gaps[:-1] * chords[..., 1:]) / (gaps[:-1] + gaps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = 2 * first - middle[..., :1], 2 * last - middle[..., -1:]
    return xp.concatenate([first, middle, last], -1)
