"""`reduce`, `accumulate` and `at` of ufuncs, on which the reductions and running totals rest."""

from __future__ import annotations

import functools
import math
import operator
from itertools import pairwise
from typing import Any

import numpy as np

from .. import dtypes, indexing, layouts, selection, stages, ufuncs
from ..array import Array
from ..dispatch import UFUNC_METHODS, Lazy, call, constant_elements, name_of, xp
from ..dtypes import BOOL, DType, Value
from ..errors import data_dependent_shape, error, unsupported
from ..layouts import Layout
from ..operands import as_array, as_axes, as_axis, deliver, destination, result_type
from ..sizes import product
from ..stages import Combiner, Position
from ..tracer import Traced
from .shapes import along

_COMBINERS: dict[np.ufunc, Combiner] = {
    np.add: "sum",
    np.multiply: "product",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_and: "min",
    np.logical_or: "max",
}
_SKIP_NAN: dict[np.ufunc, np.ufunc] = {np.fmin: np.minimum, np.fmax: np.maximum}
#: Ufuncs whose terms can be combined in any order.
_REORDERABLE = frozenset(
    {*_COMBINERS, *_SKIP_NAN, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
    | {np.gcd, np.hypot, np.logaddexp, np.logaddexp2}
)
#: The others are written out term by term, for up to this many terms.
MAX_UNROLLED = 1024


def _combiner(ufunc: np.ufunc, dtype: DType) -> Combiner | None:
    return None if dtype.kind == "c" and ufunc is not np.add else _COMBINERS.get(ufunc)


@functools.cache
def _total_dtype(ufunc: np.ufunc, given: DType, asked: DType | None) -> DType:
    if ufunc.nin != 2 or ufunc.nout != 1 or ufunc.signature:
        raise error(ValueError, f"{name_of(ufunc)} cannot reduce", "use a binary ufunc")
    try:
        types = ufunc.resolve_dtypes(
            (None, given, None), signature=(asked, None, None), casting="unsafe", reduction=True
        )
    except TypeError as problem:
        cause = f"{name_of(ufunc)} cannot reduce {given}: {problem}"
        raise error(TypeError, cause, "convert the array with astype") from None
    return dtypes.supported(types[0])


def _terms(ufunc: np.ufunc, array: Traced, dtype: Any, out: Traced) -> Array:
    terms = as_array(array)
    if dtype is None and isinstance(out, Array) and ufunc not in (np.logical_and, np.logical_or):
        dtype = result_type(terms, out)
    return as_array(terms, _total_dtype(ufunc, terms.dtype, dtype and np.dtype(dtype)))


def _neutral(ufunc: np.ufunc, dtype: DType) -> Array | None:
    """A term that changes no total."""
    if ufunc in (np.minimum, np.maximum):
        limit = dtypes.limits(dtype)[ufunc is np.minimum]
        return as_array(complex(limit, limit) if dtype.kind == "c" else limit, dtype)
    if ufunc in _SKIP_NAN:
        is_float = dtypes.is_inexact(dtype)
        return as_array(math.nan, dtype) if is_float else _neutral(_SKIP_NAN[ufunc], dtype)
    return None if ufunc.identity is None else as_array(as_array(ufunc.identity), dtype)


def _combine(terms: Array, axes: tuple[int, ...], combiner: Combiner, keepdims: bool) -> Array:
    kept = [axis for axis in range(terms.ndim) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else terms.shape[axis] for axis in kept)
    order, is_incidental = stages.layout_like(terms)
    layout = Layout(
        layouts.as_order(kept.index(k) for k in order or () if k in kept), is_incidental
    )

    def term(index: Position, inner: Position) -> Value:
        position = dict(zip(kept, index, strict=True)) | dict(zip(axes, inner, strict=True))
        return terms.at([position[axis] for axis in range(terms.ndim)])

    extents = tuple(terms.shape[axis] for axis in axes)
    return stages.reduce(shape, extents, terms.dtype, combiner, term, [terms], layout)


def reduce(
    ufunc: np.ufunc,
    array: Traced,
    axis: Any = 0,
    dtype: Any = None,
    out: Traced = None,
    keepdims: bool = False,
    initial: Traced = None,
    where: Traced = True,
) -> Array:
    terms: Traced = _terms(ufunc, array, dtype, out[0] if isinstance(out, tuple) else out)
    is_scalar = not terms.ndim and type(axis) is int and axis in (0, -1)
    axes = () if is_scalar else tuple(sorted(as_axes(axis, terms.ndim)))
    start = None if initial is None else as_array(initial, terms.dtype)
    needs_terms = start is None and ufunc.identity is None
    if needs_terms and (where is not True or any(terms.shape[each] == 0 for each in axes)):
        what = "with where=" if where is not True else "of no elements"
        cause = f"a reduction {what} has no value, as {name_of(ufunc)} has no identity"
        raise error(ValueError, cause, "pass initial=")
    mask = None if where is True else xp.broadcast_to(ufuncs.as_mask(where), terms.shape)
    if ufunc not in _REORDERABLE:
        return deliver(_fold(ufunc, terms, axes, start, mask, keepdims), out)
    if mask is not None:
        terms = xp.where(mask, terms, _neutral(ufunc, terms.dtype))
    total = _total(ufunc, terms, axes, bool(keepdims))
    return deliver(total if start is None else call(ufunc, start, total), out)


def _total(ufunc: np.ufunc, terms: Traced, axes: tuple[int, ...], keepdims: bool) -> Traced:
    dtype = terms.dtype
    if combiner := _combiner(ufunc, dtype):
        return _combine(terms, axes, combiner, keepdims)
    if ufunc in _SKIP_NAN and dtype.kind != "c":
        plain, is_number = _SKIP_NAN[ufunc], terms == terms
        found = _total(plain, xp.where(is_number, terms, _neutral(plain, dtype)), axes, keepdims)
        if not dtypes.is_inexact(dtype):
            return found
        return xp.where(_combine(is_number, axes, "max", keepdims), found, math.nan)
    if dtype == BOOL:
        if ufunc in (np.logical_xor, np.bitwise_xor):
            return _combine(terms.astype(np.uint8), axes, "sum", keepdims) % 2 == 1
        return _combine(terms, axes, "max" if ufunc is np.bitwise_or else "min", keepdims)
    for axis in axes:
        terms = _halve_until_one(ufunc, terms, axis)
    if ufunc.identity is not None and dtype.kind != "c":  # gcd and hypot drop a lone term's sign.
        terms = call(ufunc, _neutral(ufunc, dtype), terms)
    return stages.copy(terms if keepdims else xp.squeeze(terms, axes))


def _halve_until_one(ufunc: np.ufunc, terms: Traced, axis: int) -> Traced:
    count = operator.index(terms.shape[axis])
    if count == 0:
        shape = (*terms.shape[:axis], 1, *terms.shape[axis + 1 :])
        return xp.full(shape, _neutral(ufunc, terms.dtype))
    while count > 1:
        half = count // 2
        edges = slice(half), slice(half, 2 * half), slice(2 * half, None)
        low, high, odd = (along(terms, axis, edge) for edge in edges)
        terms, count = xp.concatenate([call(ufunc, low, high), odd], axis), count - half
    return terms


def _unrolled(ufunc: np.ufunc, count: Traced) -> range:
    if count > MAX_UNROLLED:
        raise unsupported(
            f"applying {name_of(ufunc)} {count!r} times in sequence (the limit is {MAX_UNROLLED})",
            "express it with add, multiply, minimum or maximum",
        )
    return range(count)


def _fold(
    ufunc: np.ufunc,
    terms: Traced,
    axes: tuple[int, ...],
    start: Traced,
    mask: Traced,
    keepdims: bool,
) -> Traced:
    """Reduces from left to right."""
    if len(axes) > 1:
        cause = f"{name_of(ufunc)} depends on the order of its terms"
        raise error(ValueError, cause, "reduce one axis at a time")
    rows = xp.moveaxis(terms, axes[0], 0) if axes else terms[None]
    masks = xp.ones(rows.shape, bool) if mask is None else xp.moveaxis(mask, axes, [0] * len(axes))
    masks = xp.broadcast_to(masks, rows.shape)
    if start is None:
        start, rows, masks = rows[0], rows[1:], masks[1:]
    total = xp.full(rows.shape[1:], start)
    if ufunc is np.subtract:
        total = total - xp.sum(rows, 0, terms.dtype, where=masks)
    else:
        for step in _unrolled(ufunc, rows.shape[0]):
            total = xp.where(masks[step], call(ufunc, total, rows[step]), total)
    return xp.expand_dims(total, axes) if keepdims else total


def accumulate(
    ufunc: np.ufunc, array: Traced, axis: int = 0, dtype: Any = None, out: Traced = None
) -> Array:
    terms: Traced = _terms(ufunc, array, dtype, out[0] if isinstance(out, tuple) else out)
    axis = as_axis(axis, terms.ndim)
    if combiner := _combiner(ufunc, terms.dtype):
        return deliver(stages.scan(terms, axis, combiner), out)
    rows = xp.moveaxis(terms, axis, 0).copy()
    if ufunc is np.subtract:
        rows = accumulate(np.add, xp.concatenate([rows[:1], -rows[1:]]), 0, terms.dtype)
    elif ufunc in _REORDERABLE:  # Each pass doubles how far back the totals reach.
        for level in range(max(operator.index(rows.shape[0]) - 1, 0).bit_length()):
            reach = 2**level
            rows = xp.concatenate([rows[:reach], call(ufunc, rows[:-reach], rows[reach:])])
    elif rows.shape[0] > 1:
        totals = [rows[0]]
        for step in _unrolled(ufunc, rows.shape[0] - 1):
            totals.append(call(ufunc, totals[-1], rows[step + 1]))
        rows = xp.stack(totals)
    return deliver(stages.copy(xp.moveaxis(rows, 0, axis), stages.layout_like(terms)), out)


def at(ufunc: np.ufunc, a: Traced, indices: Traced, b: Traced = None, /) -> None:
    target: Traced = destination(a)
    if (b is None) != (ufunc.nin == 1) or ufunc.nout != 1:
        cause = f"{name_of(ufunc)}.at needs a ufunc with one result, and each of its operands"
        raise error(ValueError, cause, "check the arguments against NumPy's manual")
    key = selection.parse(target, indices)
    operands = [] if b is None else [b if isinstance(b, Lazy) else as_array(b)]
    if selection.has_selections(key) and operands:
        gather, operands[0] = selection.spread_write(key, operands[0])
    elif selection.has_selections(key):
        raise data_dependent_shape(f"{name_of(ufunc)}.at with x[mask] as an index")
    elif key.picks and not selection.has_masks(key):
        gather = indexing.Gather(key)
    else:  # No element is named twice.
        target[indices] = call(ufunc, target[indices], *operands).astype(target.dtype)
        return
    _update_at(ufunc, gather, [as_array(each) for each in operands])


def _update_at(ufunc: np.ufunc, gather: indexing.Gather, operands: list[Array]) -> None:
    stored = gather.view.dtype
    dtype = ufuncs.resolve(ufunc, (stored, *(each.dtype for each in operands)))[-1]
    if ufunc is np.subtract:
        ufunc, operands = np.add, [-as_array(operands[0], dtype)]
    combiner = _combiner(ufunc, dtype)
    are_integers = dtype.kind in "iu" and stored.kind in "iu"
    if combiner is None or not (are_integers or dtypes.kind(dtype) == dtypes.kind(stored)):
        _apply_in_turn(ufunc, gather, operands)
    elif are_integers and dtype != stored and combiner in ("min", "max"):
        narrow, gather.view = gather.view, as_array(gather.view, dtype)  # Compares before it wraps.
        gather.write(operands[0], combiner)
        stages.assign(narrow, gather.view)
    else:
        gather.write(operands[0], combiner)


def _apply_in_turn(ufunc: np.ufunc, gather: indexing.Gather, operands: list[Array]) -> None:
    if gather.mask is not None:
        raise data_dependent_shape(f"{name_of(ufunc)}.at with x[mask] as an index")
    count, place = len(gather.picked), gather.place
    view = xp.moveaxis(gather.view, [pick.axis for pick in gather.picks], range(len(gather.picks)))
    positions = [xp.broadcast_to(pick.array, gather.picked).flatten() for pick in gather.picks]
    rows = [
        xp.moveaxis(xp.broadcast_to(each, gather.shape), range(place, place + count), range(count))
        .copy()
        .reshape(product(gather.picked), *view.shape[len(positions) :])
        for each in operands
    ]
    for step in _unrolled(ufunc, product(gather.picked)):
        index = tuple(each[step] for each in positions)
        view[index] = call(ufunc, view[index], *(each[step] for each in rows))


def reduceat(
    ufunc: np.ufunc,
    array: Traced,
    indices: Traced,
    axis: int = 0,
    dtype: Any = None,
    out: Traced = None,
) -> Array:
    terms, starts = _terms(ufunc, array, dtype, out), constant_elements(as_array(indices))
    if starts is None or starts.ndim != 1 or not starts.size or not _combiner(ufunc, terms.dtype):
        raise unsupported(f"this use of {name_of(ufunc)}.reduceat", "use np.add.at")
    axis = as_axis(axis, terms.ndim)
    if starts.min() < 0 or int(starts.max()) >= terms.shape[axis]:
        raise error(IndexError, "an index of reduceat is out of bounds", "check the array's shape")
    # A segment is its first term, and then those before the next start.
    spans = [*pairwise(starts.tolist()), (starts[-1], operator.index(terms.shape[axis]))]
    rest = [
        (segment, k) for segment, (start, end) in enumerate(spans) for k in range(start + 1, end)
    ]
    totals = xp.take(terms, indices, axis)
    if rest:
        segments, positions = zip(*rest, strict=True)
        at(ufunc, totals, (*[slice(None)] * axis, segments), xp.take(terms, positions, axis))
    return deliver(totals, out)


UFUNC_METHODS.update({each.__name__: each for each in (reduce, accumulate, reduceat, at)})
