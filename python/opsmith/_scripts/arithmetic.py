"""Operations on whole arrays of a script, as loops over the tracer's operations on scalars."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import Expr
from .._tracing import dtypes, error, twin
from .._tracing.array import Scalar
from .._tracing.dtypes import INT64, DType
from .._tracing.operands import as_array, as_axes
from .emitter import Emitter
from .indexing import broadcast, moved, require_same
from .values import INSIDE, Position, Sizes, View, integer, parts_of, unsupported


def elementwise(emit: Emitter, function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of scalars, or a formula that applies it to each element."""
    operands = tuple(x.at(()) if isinstance(x, View) and not x.shape else x for x in operands)
    views = [each for each in operands if isinstance(each, View)]
    if not views:
        with np.errstate(all="ignore"):
            return function(*operands)
    rank = max(len(view.shape) for view in views)
    shape = [emit.graph.index(1)] * rank
    for view in views:
        for axis, extent in enumerate(view.shape, rank - len(view.shape)):
            shape[axis] = extent if shape[axis].constant == 1 else shape[axis]
    fitted = [
        broadcast(emit, each, tuple(shape)) if isinstance(each, View) else emit.hold(each)
        for each in operands
    ]

    def element(index: Position) -> Any:
        return as_array(function(*(x.at(index) if isinstance(x, View) else x for x in fitted)))

    dtype = element([emit.graph.variable("i", 2**40) for _ in shape]).dtype
    sources = [leaf for each in fitted if isinstance(each, View) for leaf in each.leaves()]
    return View(dtype, tuple(shape), lambda index: element(index).at(()), sources=sources)


def count(emit: Emitter, shape: Sizes) -> Expr:
    return math.prod(shape, start=emit.graph.index(1))


def transposed(emit: Emitter, view: View, axes: Sequence[int] | None = None) -> View:
    order = list(range(len(view.shape)))[::-1] if axes is None else as_axes(axes, len(view.shape))
    shape = tuple(view.shape[axis] for axis in order)
    return moved(emit, view, shape, lambda index: [index[order.index(a)] for a in sorted(order)])


def reshaped(
    emit: Emitter, view: View, sizes: Sequence[Any], *, always_shares: bool = False
) -> View:
    shape = [emit.size(each) for each in sizes]
    total = count(emit, view.shape)
    for axis, extent in enumerate(shape):
        if extent.constant == -1:
            shape[axis] = total // count(emit, (*shape[:axis], *shape[axis + 1 :]))
    require_same(emit, total, count(emit, tuple(shape)), "cannot reshape an array to another size")

    def move(index: Position) -> Position:
        flat = emit.graph.index(0)
        for position, extent in zip(index, shape, strict=True):
            flat = flat * extent + position
        inner = []
        for extent in reversed(view.shape[1:]):
            inner.append(flat % extent)
            flat = flat // extent
        return [flat, *reversed(inner)][: len(view.shape)]

    result = moved(emit, view, tuple(shape), move)
    result.is_dense = view.is_dense
    return result if view.is_dense or always_shares else maybe_view(result)


def maybe_view(view: View) -> View:
    """For what NumPy may have copied, where a write could mean either of two things."""
    return View(view.dtype, view.shape, view.read, sources=view.leaves(), may_be_view=True)


def accumulate(
    emit: Emitter,
    shape: Sizes,
    extents: Sizes,
    dtype: DType,
    start: Any,
    step: Callable[[Scalar, Position, Position], Any],
) -> Any:
    """For each position in `shape`, applies `step` to a total for each one in `extents`."""
    totals = emit.empty("total", dtypes.working_dtype(dtype), shape)
    with emit.each_position(shape) as index:
        emit.write(totals, index, parts_of(start, totals.dtype))
        with emit.each_position(extents) as inner:
            emit.write(totals, index, parts_of(step(totals.at(index), index, inner), totals.dtype))
    if not shape:
        return Scalar.holding(dtype, totals.read(()), INSIDE)
    return totals if totals.dtype == dtype else View(dtype, shape, totals.read)


def reduce(emit: Emitter, ufunc: np.ufunc, view: View, axis: Any = None, dtype: Any = None) -> Any:
    axes = as_axes(axis, len(view.shape))
    kept = [each for each in range(len(view.shape)) if each not in axes]
    extents = tuple(view.shape[each] for each in axes)
    result = ufunc.reduce(np.zeros(1, view.dtype), dtype=dtype and np.dtype(dtype)).dtype
    start = ufunc.identity
    if start is None:
        cause = f"an empty array has no {ufunc.__name__}"
        is_filled = emit.graph.apply("lt", 0, count(emit, extents))
        emit.steps.require(is_filled, "ValueError", cause, "test its size first")
        start = dtypes.limits(result)[ufunc is np.minimum]

    def step(total: Scalar, index: Position, inner: Position) -> Any:
        position = dict(zip([*kept, *axes], [*index, *inner], strict=True))
        term = view.at([position[each] for each in range(len(view.shape))])
        return twin(ufunc)(total, as_array(term, total.dtype))

    return accumulate(emit, tuple(view.shape[each] for each in kept), extents, result, start, step)


def mean(emit: Emitter, view: View, axis: Any = None) -> Any:
    dtype = view.dtype if dtypes.is_inexact(view.dtype) else dtypes.FLOAT64
    terms = integer(count(emit, tuple(view.shape[each] for each in as_axes(axis, len(view.shape)))))
    return elementwise(emit, twin(np.divide), reduce(emit, np.add, view, axis, dtype), terms)


def variance(emit: Emitter, view: View) -> Any:
    centre = emit.hold(mean(emit, view))
    return mean(emit, elementwise(emit, lambda x: abs(x - centre) ** 2, view))


def position_of(emit: Emitter, ufunc: np.ufunc, view: View) -> Any:
    """Of the first greatest or least element, or NaN."""
    flat = reshaped(emit, view, [-1])
    best = emit.hold(reduce(emit, ufunc, flat))
    last = np.iinfo(INT64).max

    def step(first: Scalar, _: Position, inner: Position) -> Any:
        item: Any = flat.at(inner)
        found = twin(np.where)((item == best) | (item != item), integer(inner[0], Scalar), last)
        return twin(np.minimum)(first, found)

    return accumulate(emit, (), flat.shape, INT64, last, step)


def matmul(emit: Emitter, a: Any, b: Any) -> Any:
    if not all(isinstance(each, View) and len(each.shape) in (1, 2) for each in (a, b)):
        raise unsupported("a product of anything but vectors and matrices", "write it as loops")
    if a.shape[-1].constant is not None and b.shape[0].constant not in (None, a.shape[-1].constant):
        cause = f"shapes {a.shape} and {b.shape} are not aligned"
        raise error(ValueError, cause, "the last axis of one must match the first of the other")
    require_same(emit, a.shape[-1], b.shape[0], "shapes are not aligned")
    rows = len(a.shape) - 1
    dtype = np.result_type(a.dtype, b.dtype)

    def step(total: Scalar, index: Position, inner: Position) -> Any:
        left: Any = a.at([*index[:rows], *inner])
        return total + left * b.at([*inner, *index[rows:]])

    return accumulate(emit, (*a.shape[:-1], *b.shape[1:]), b.shape[:1], dtype, 0, step)
