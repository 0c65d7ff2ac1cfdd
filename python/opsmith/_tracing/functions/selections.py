"""Functions of `x[mask]`. Each returns NotImplemented for a use that needs the real array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..dispatch import F, Function, call, name_of, xp
from ..operands import as_array, as_axes, as_float
from ..selection import FUNCTIONS, Selection
from ..sizes import as_sizes
from ..tracer import Traced
from .reductions import squared_magnitude


def _handles(*functions: Function) -> Callable[[F], F]:
    def register(handler: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, handler))
        return handler

    return register


# ---- Element by element

_handles(
    *(np.where, np.clip, np.round, np.around, np.fix, np.nan_to_num, np.sinc, np.isclose),
    *(np.real, np.imag, np.angle, np.isposinf, np.isneginf, np.isreal, np.iscomplex),
    *(np.astype, np.copy, np.array, np.asarray, np.asanyarray),
    *(np.empty_like, np.zeros_like, np.ones_like, np.full_like),
)(Selection.map)

#: Functions of a table and of points, and which argument is the points.
_POINTS: dict[Function, int] = {
    np.interp: 0,
    np.digitize: 0,
    np.isin: 0,
    np.polyval: 1,
    np.searchsorted: 1,
}


@_handles(*_POINTS)
def _look_up(function: Function, *args: Any, **options: Any) -> Traced:
    place = _POINTS[function]
    if [k for k, each in enumerate(args) if isinstance(each, Selection)] != [place]:
        return NotImplemented
    points = args[place]
    return points.like(call(function, *args[:place], points.data, *args[place + 1 :], **options))


@_handles(np.take)
def _take(_: Function, a: Traced, indices: Traced, axis: Any = None, **options: Any) -> Traced:
    if isinstance(a, Selection) or axis not in (None, 0) or options:
        return NotImplemented
    return (xp.ravel(a) if axis is None else as_array(a))[indices.astype(np.intp)]


# ---- Shapes


@_handles(np.size, np.shape, np.ndim)
def _measure(function: Function, a: Selection, axis: int | None = None) -> Traced:
    return getattr(a, function.__name__) if axis is None else a.shape[axis]


@_handles(np.ravel)
def _ravel(_: Function, a: Selection, order: str = "C") -> Traced:
    return a.flattened() if order == "C" else NotImplemented


@_handles(np.reshape)
def _reshape(_: Function, a: Selection, shape: Traced, **options: Any) -> Traced:
    sizes = as_sizes(shape)
    if options or sorted(sizes) != [-1] + [1] * (len(sizes) - 1):
        return NotImplemented
    return a.flattened()[tuple(None if size == 1 else slice(None) for size in sizes)]


# ---- Reductions

#: Which of a type's limits leaves each unchanged.
_EXTREMES = {np.max: 0, np.amax: 0, np.min: 1, np.amin: 1, np.nanmax: 0, np.nanmin: 1}


@_handles(
    *(np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all),
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd),
    *_EXTREMES,
)
def _reduce(function: Function, a: Traced, axis: Any = None, *args: Any, **options: Any) -> Traced:
    if not isinstance(a, Selection) or args or {"where", "out"} & options.keys():
        return NotImplemented
    axes = as_axes(axis, a.ndim)
    moved = [each + a.mask.ndim - 1 if each > a.axis else each for each in axes]
    if a.axis not in axes:
        reduced = call(function, a.data, tuple(moved), **options)
        dropped = 0 if options.get("keepdims") else sum(each < a.axis for each in axes)
        return Selection(reduced, a.mask, a.axis - dropped, a.refusal)
    moved.remove(a.axis)
    moved += range(a.axis, a.axis + a.mask.ndim)
    keepdims = options.pop("keepdims", False)
    needs_elements = function in _EXTREMES and "initial" not in options
    if needs_elements:
        skips_nan = function in (np.nanmax, np.nanmin) and dtypes.is_inexact(a.dtype)
        options["initial"] = math.nan if skips_nan else dtypes.limits(a.dtype)[_EXTREMES[function]]
    result = call(function, a.data, tuple(moved), where=a.spread_mask(), **options)
    if needs_elements:
        cause = f"{name_of(function)} of an empty selection has no value"
        result = stages.as_result(stages.required(a.mask.any(), result, cause, "pass initial="))
    return xp.expand_dims(result, axes) if keepdims else result


@_handles(np.count_nonzero)
def _count_nonzero(_: Function, a: Traced, *args: Any, **options: Any) -> Traced:
    return xp.sum(a != 0, *args, **options)


@_handles(np.ptp)
def _ptp(_: Function, a: Traced, *args: Any, **options: Any) -> Traced:
    return xp.max(a, *args, **options) - xp.min(a, *args, **options)


@_handles(np.argmax, np.argmin)
def _position(function: Function, a: Traced, axis: Any = None, **options: Any) -> Traced:
    if options or (axis is not None and (a.ndim > 1 or axis not in (0, -1))):
        return NotImplemented
    a = a.flattened()
    best = a.max() if function is np.argmax else a.min()
    first = xp.argmax(a.mask & ((a.data == best) | xp.isnan(a.data)))
    return xp.count_nonzero(a.mask.ravel() & (xp.arange(a.mask.size) < first))


@_handles(np.average)
def _average(
    _: Function, a: Traced, axis: Any = None, weights: Traced = None, **options: Any
) -> Traced:
    if weights is None:
        return xp.mean(a, axis, **options) if "returned" not in options else NotImplemented
    if options or not all(isinstance(x, Selection) and x.ndim == 1 for x in (a, weights)):
        return NotImplemented
    return xp.average(_zeroed(a, a), axis, _zeroed(a, weights))


@_handles(np.linalg.norm)
def _norm(
    _: Function, x: Traced, ord: Traced = None, axis: Any = None, keepdims: bool = False
) -> Traced:
    if ord is not None and (ord != 2 or len(as_axes(axis, x.ndim)) != 1):
        return NotImplemented
    squares = x.like(squared_magnitude(as_float(x.data)))
    return xp.sqrt(xp.sum(squares, axis, keepdims=keepdims))


@_handles(np.dot, np.matmul)
def _product(function: Function, a: Traced, b: Traced, **options: Any) -> Traced:
    if options or not isinstance(a, Selection):
        return NotImplemented
    if isinstance(b, Selection):
        terms = xp.multiply(a, b) if a.ndim == b.ndim == 1 else None
        return NotImplemented if terms is None else xp.sum(terms, dtype=terms.dtype)
    if not a.trailing or xp.ndim(b) not in (1, 2):
        return NotImplemented
    return Selection(xp.matmul(a.data, b), a.mask, a.axis, a.refusal)


@_handles(np.bincount)
def _bincount(_: Function, x: Traced, weights: Traced = None, minlength: Traced = 0) -> Traced:
    if not isinstance(x, Selection) or x.ndim != 1:
        return NotImplemented
    totals = xp.bincount(_zeroed(x, x), _zeroed(x, 1 if weights is None else weights), minlength)
    return totals.astype(np.intp) if weights is None else totals


def _zeroed(model: Selection, values: Traced) -> Traced:
    """`values`, which go with a 1-d selection, flat and with zeros where it leaves elements out."""
    aligned = as_array(model.align(values))
    return xp.where(model.mask, aligned, xp.zeros((), aligned.dtype)).ravel()
