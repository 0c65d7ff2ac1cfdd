"""Evenly spaced numbers, and grids of them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..dispatch import Function, implements, xp
from ..dtypes import FLOAT64, INT64
from ..errors import error, unsupported
from ..operands import as_array, iota, operand, result_type, weak_type
from ..sizes import Size, as_shape, as_size, at_least
from ..tracer import Traced
from .creation import zeros


def _is_integer(value: Traced) -> bool:
    return as_array(value).dtype.kind in "biu"


@implements(np.arange)
def arange(
    start: Traced = None,
    stop: Traced = None,
    step: Traced = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Traced:
    if stop is None:
        start, stop = 0, start
    bounds = [0 if start is None else start, stop, 1 if step is None else step]
    wanted = dtypes.supported(dtype or result_type(INT64, *map(as_array, bounds)))
    for bound in map(as_array, bounds):
        if bound.uniform() is None:
            bound.refuse("the length of np.arange", "write start + step * np.arange(length)")
    if bounds[2] == 0:
        raise error(ZeroDivisionError, "the step of np.arange is zero", "use another step")
    whole = [int(each) if type(each) is float and each.is_integer() else each for each in bounds]
    if all(map(_is_integer, whole)):
        first, end, stride = as_size(whole[0]), as_size(whole[1]), operator.index(whole[2])
        span = at_least(end - first if stride > 0 else first - end, 0)
        return as_array(iota((span + abs(stride) - 1) // abs(stride), first, stride), wanted)
    return _float_range(*(as_array(each, FLOAT64) for each in bounds), wanted=wanted)


def _float_range(*bounds: Traced, wanted: dtypes.DType) -> Traced:
    first, end, stride = bounds
    count = max(math.ceil((end - first) / stride), 0)
    # NumPy steps by the difference of the first two elements, as rounded.
    origin: Traced = as_array(first, wanted)
    return _grid_points(
        origin, as_array(iota(count), wanted), as_array(first + stride, wanted) - origin
    )


def _grid_points(origin: Traced, counts: Traced, step: Traced) -> Traced:
    """Rounds as NumPy does, for a grid's exact zeros. A product with two uses is never fused."""
    offsets = counts * step
    return origin + (xp.copysign(offsets, offsets) if offsets.dtype.kind == "f" else offsets)


def _ramp(count: Size, rank: int, dtype: Any) -> Traced:
    return as_array(iota(count), dtype)[(..., *[None] * rank)]


@implements(np.linspace)
def linspace(
    start: Traced,
    stop: Traced,
    num: Traced = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Traced:
    (count,) = as_shape(num)
    working = result_type(operand(start), operand(stop), 1.0)
    first: Traced = as_array(start, working)
    last: Traced = as_array(stop, working)
    intervals = at_least(count - 1 if endpoint else count, 1)
    step = (last - first) / intervals
    points = _grid_points(first, _ramp(count, step.ndim, working), step)
    if endpoint:
        points = xp.where(_ramp(count, step.ndim, INT64) == intervals, last, points)
    points = xp.moveaxis(points, 0, axis)
    if dtype is not None:
        points = (xp.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    if not retstep:
        return points
    return points, step if count > int(endpoint) else math.nan


@implements(np.logspace)
def logspace(
    start: Traced,
    stop: Traced,
    num: Traced = 50,
    endpoint: bool = True,
    base: Traced = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Traced:
    if as_array(base).ndim:
        raise unsupported("numpy.logspace with an array of bases", "use base ** np.linspace(...)")
    points = xp.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else points.astype(dtype)


@implements(np.geomspace)
def geomspace(
    start: Traced,
    stop: Traced,
    num: Traced = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Traced:
    working = result_type(
        as_array(start), as_array(stop), FLOAT64 if dtype is None else np.dtype(dtype), 1.0
    )
    first, last = xp.broadcast_arrays(as_array(start, working), as_array(stop, working))
    first = stages.required(
        first * xp.sign(last) != 0,
        first,
        "a geometric sequence cannot include zero",
        "start above it",
    )
    sign = xp.sign(first)
    points = sign * logspace(xp.log10(first / sign), xp.log10(last / sign), num, endpoint)
    if endpoint:
        points[-1:] = last
    points[:1] = first
    return xp.moveaxis(points, 0, axis).astype(dtype or working)


def _along(vector: Traced, axis: int, rank: int) -> Traced:
    return vector[tuple(slice(None) if each == axis else None for each in range(rank))]


@implements(np.indices)
def indices(dimensions: Traced, dtype: Any = int, sparse: bool = False) -> Traced:
    shape = as_shape(dimensions)
    grids = [_along(arange(n, dtype=dtype), axis, len(shape)) for axis, n in enumerate(shape)]
    if sparse:
        return tuple(grids)
    return xp.stack(xp.broadcast_arrays(*grids)) if grids else zeros(0, dtype)


@implements(np.fromfunction)
def fromfunction(
    function: Function, shape: Traced, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Traced:
    return function(*meshgrid(*indices(shape, dtype, sparse=True), indexing="ij"), **kwargs)


@implements(np.meshgrid)
def meshgrid(*xi: Traced, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Traced:
    if indexing not in ("xy", "ij"):
        raise error(ValueError, f"unknown indexing {indexing!r}", "use 'xy' or 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = [_along(xp.ravel(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    if not sparse:
        grids = xp.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


@implements(np.ix_)
def ix_(*args: Traced) -> Traced:
    vectors = [as_array(each) for each in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise error(ValueError, "np.ix_ takes 1-d indices", "flatten them with ravel")
    vectors = [xp.nonzero(each)[0] if each.dtype == bool else each for each in vectors]
    return tuple(_along(vector, axis, len(args)) for axis, vector in enumerate(vectors))


def _slice_points(item: slice) -> Traced:
    if weak_type(item.step) is complex:
        return linspace(item.start or 0, item.stop, int(abs(item.step)))
    return arange(item.start, item.stop, item.step)


@implements(type(np.mgrid).__getitem__)
def _grid(grid: Any, key: Any) -> Traced:
    if isinstance(key, slice):
        return _slice_points(key)
    vectors = [_slice_points(item) for item in key]
    common = result_type(*vectors)
    grids = meshgrid(*(each.astype(common) for each in vectors), indexing="ij", sparse=grid.sparse)
    return grids if grid.sparse else xp.stack(grids)


@implements(type(np.r_).__getitem__)
def _concatenator(joiner: Any, key: Any) -> Traced:
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str) for item in items):
        raise unsupported("a directive in np.r_ or np.c_", "use np.concatenate")
    pieces = [_slice_points(item) if isinstance(item, slice) else operand(item) for item in items]
    arrays = [xp.atleast_1d(as_array(each, result_type(*pieces))) for each in pieces]
    return xp.concatenate(arrays) if joiner is np.r_ else xp.column_stack(arrays)
