"""Joining, splitting and repeating arrays."""

from __future__ import annotations

import operator
from itertools import pairwise
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..array import Array
from ..dispatch import constant_elements, implements, xp
from ..dtypes import Value
from ..errors import data_dependent_shape, error, unsupported
from ..operands import as_array, as_axis, deliver, join, operand, replaced, result_type
from ..sizes import (
    Size,
    as_shape,
    as_size,
    as_sizes,
    compare,
    extreme,
    hint,
    lowered,
    padded,
    times,
)
from ..stages import Position
from ..trace import active
from ..tracer import Traced
from .shapes import along


@implements(np.concatenate)
def concatenate(
    arrays: Traced,
    /,
    axis: int | None = 0,
    out: Traced = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    items = [operand(each) for each in arrays]
    if not items:
        raise error(ValueError, "need at least one array to join", "pass a list of arrays")
    wanted = dtypes.supported(dtype or getattr(out, "dtype", None) or result_type(*items))
    pieces = [as_array(each) if axis is not None else xp.ravel(each) for each in items]
    first = pieces[0]
    axis = as_axis(axis or 0, first.ndim)
    for piece, item in zip(pieces, items, strict=True):
        dtypes.check_cast(piece.dtype if piece is item else wanted, wanted, casting)
        if piece.ndim != first.ndim or replaced(piece.shape, axis) != replaced(first.shape, axis):
            raise error(
                ValueError,
                f"cannot join arrays of shapes {first.shape} and {piece.shape} along axis {axis}",
                "all their other sizes must be equal",
            )
    return deliver(join(pieces, axis, wanted), out)


@implements(np.stack)
def stack(arrays: Traced, axis: int = 0, out: Traced = None, **options: Any) -> Array:
    if isinstance(arrays, Array) and out is None and not options:
        return stages.copy(xp.moveaxis(arrays, 0, axis))
    return concatenate([xp.expand_dims(each, axis) for each in arrays], axis, out, **options)


@implements(np.vstack)
def vstack(tup: Traced, **options: Any) -> Array:
    return concatenate([xp.atleast_2d(each) for each in tup], 0, **options)


@implements(np.hstack)
def hstack(tup: Traced, **options: Any) -> Array:
    arrays = [xp.atleast_1d(each) for each in tup]
    return concatenate(arrays, 0 if arrays and arrays[0].ndim == 1 else 1, **options)


@implements(np.dstack)
def dstack(tup: Traced) -> Array:
    return concatenate([xp.atleast_3d(each) for each in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Traced) -> Array:
    return concatenate([xp.atleast_2d(a).T if xp.ndim(a) < 2 else a for a in tup], 1)


@implements(np.block)
def block(arrays: Traced) -> Traced:
    def depth_of(item: Traced) -> int:
        return 1 + max(map(depth_of, item), default=0) if type(item) is list else 0

    def rank_of(item: Traced) -> int:
        return max(map(rank_of, item), default=0) if type(item) is list else xp.ndim(item)

    def assemble(item: Traced, depth: int) -> Traced:
        if (type(item) is list) != (depth > 0):
            raise error(ValueError, "the lists of np.block differ in depth", "nest them evenly")
        if depth == 0:
            return xp.array(item, ndmin=rank)
        return concatenate([assemble(each, depth - 1) for each in item], -depth)

    rank = max(depth_of(arrays), rank_of(arrays))
    return assemble(arrays, depth_of(arrays))


@implements(np.append)
def append(arr: Traced, values: Traced, axis: int | None = None) -> Array:
    return concatenate([as_array(arr), as_array(values)], axis)


def flat_or_along(array: Traced, axis: int | None) -> tuple[Traced, int]:
    """The convention that no axis means the flattened array."""
    if axis is None:
        return xp.ravel(array), 0
    array = xp.atleast_1d(array)
    return array, as_axis(axis, array.ndim)


def _constant(value: Traced, what: str) -> Any:
    elements = constant_elements(as_array(value))
    if elements is None:
        raise data_dependent_shape(what)
    return elements


def _is_single(position: Traced) -> bool:
    return not isinstance(position, slice) and not xp.ndim(position)


def _split_at(array: Traced, axis: int, position: Traced, limit: Size) -> Size:
    place, extent = as_size(position), array.shape[axis]
    if not -extent <= place < limit:
        cause = f"index {place!r} is out of bounds for axis {axis} with size {extent!r}"
        raise error(IndexError, cause, "check the array's shape")
    return place + extent if place < 0 else place


@implements(np.delete)
def delete(arr: Traced, obj: Traced, axis: int | None = None) -> Traced:
    array, axis = flat_or_along(arr, axis)
    if _is_single(obj):
        place = _split_at(array, axis, obj, array.shape[axis])
        halves = slice(place), slice(place + 1, None)
        return concatenate([along(array, axis, half) for half in halves], axis)
    dropped = obj if isinstance(obj, slice) else _constant(obj, "numpy.delete at traced positions")
    positions = np.arange(operator.index(array.shape[axis]))
    kept = np.delete(positions, dropped if getattr(dropped, "size", 1) else [])
    return xp.take(array, kept.tolist(), axis)


@implements(np.insert)
def insert(arr: Traced, obj: Traced, values: Traced, axis: int | None = None) -> Traced:
    array, axis = flat_or_along(arr, axis)
    if not _is_single(obj):
        raise unsupported("numpy.insert at several positions", "use np.concatenate")
    place = _split_at(array, axis, obj, array.shape[axis] + 1)
    added = xp.moveaxis(xp.array(values, array.dtype, ndmin=array.ndim), 0, axis)
    added = xp.broadcast_to(added, replaced(array.shape, axis, added.shape[axis]))
    pieces = [along(array, axis, slice(place)), added, along(array, axis, slice(place, None))]
    return concatenate(pieces, axis)


# ---- Splitting


@implements(np.array_split)
def array_split(ary: Traced, indices_or_sections: Traced, axis: int = 0) -> list[Traced]:
    array = as_array(ary)
    axis = as_axis(axis, array.ndim)
    if xp.ndim(indices_or_sections):
        edges = [0, *as_sizes(indices_or_sections), None]
    else:
        count = _section_count(indices_or_sections)
        least, longer = divmod(array.shape[axis], count)
        edges = [k * least + extreme("min", k, longer) for k in range(count + 1)]
    return [along(array, axis, slice(start, end)) for start, end in pairwise(edges)]


def _section_count(sections: Traced) -> int:
    if sections <= 0:
        raise error(ValueError, f"cannot split into {sections!r} sections", "ask for 1 or more")
    return operator.index(sections)


@implements(np.split)
def split(ary: Traced, indices_or_sections: Traced, axis: int = 0) -> list[Traced]:
    if xp.ndim(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    array, count = as_array(ary), _section_count(indices_or_sections)
    axis = as_axis(axis, array.ndim)
    length, rest = divmod(array.shape[axis], count)
    if rest != 0:
        cause = f"{array.shape[axis]!r} elements do not split into {count} equal sections"
        raise error(ValueError, cause, "use np.array_split")
    sections = xp.reshape(array, replaced(array.shape, axis, count, length))
    return [along(sections, axis, k) for k in range(count)]


@implements(np.vsplit)
def vsplit(ary: Traced, indices_or_sections: Traced) -> list[Traced]:
    return split(ary, indices_or_sections, 0)


@implements(np.hsplit)
def hsplit(ary: Traced, indices_or_sections: Traced) -> list[Traced]:
    return split(ary, indices_or_sections, 1 if xp.ndim(ary) > 1 else 0)


@implements(np.dsplit)
def dsplit(ary: Traced, indices_or_sections: Traced) -> list[Traced]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Traced, /, *, axis: int = 0) -> tuple[Traced, ...]:
    return tuple(xp.moveaxis(x, axis, 0))


# ---- Repeating and rotating


@implements(np.repeat)
def repeat(a: Traced, repeats: Traced, axis: int | None = None) -> Traced:
    array, axis = flat_or_along(a, axis)
    if xp.size(repeats) != 1 or (as_array(repeats).shape and not as_array(repeats).uniform()):
        counts = _constant(repeats, "numpy.repeat with traced counts")
        positions = np.repeat(np.arange(operator.index(array.shape[axis])), counts)
        return xp.take(array, positions.tolist(), axis)
    (count,) = as_shape(repeats)
    shape = replaced(array.shape, axis, times(array.shape[axis], count))
    return stages.tabulate(
        shape,
        array.dtype,
        lambda i: array.at(replaced(i, axis, i[axis] // lowered(count))),
        [array],
    )


@implements(np.tile)
def tile(A: Traced, reps: Traced) -> Array:
    counts = as_shape(reps)
    array = xp.array(A, ndmin=len(counts), copy=None)
    counts = padded(counts, array.ndim)

    def element(index: Position) -> Value:
        return array.at([i % lowered(n) for i, n in zip(index, array.shape, strict=True)])  # type: ignore[no-any-return]

    return stages.tabulate(tuple(map(times, array.shape, counts)), array.dtype, element, [array])


@implements(np.roll)
def roll(a: Traced, shift: Traced, axis: Any = None) -> Traced:
    array: Traced = as_array(a)
    if axis is None:
        return roll(array.ravel(), shift, 0).reshape(array.shape)
    shifts = list(shift) if xp.ndim(shift) else [shift]
    axes = [as_axis(each, array.ndim) for each in as_sizes(axis)]
    (count,) = xp.broadcast_shapes(len(shifts), len(axes))
    for step in range(count):
        array = _rotate(array, shifts[step % len(shifts)], axes[step % len(axes)])
    return array if count else array.copy()


def _rotate(array: Array, shift: Traced, axis: int) -> Traced:
    extent = array.shape[axis]
    if as_array(shift).uniform() is None:
        return xp.take(array, xp.arange(extent) - shift, axis, mode="wrap")
    amount = as_size(shift)
    is_short = abs(hint(amount)) <= hint(extent) and not active().has_declared_sizes
    if type(amount) is int and is_short and abs(amount) <= extent:
        split = lowered(amount if amount >= 0 else extent + amount)
    else:
        split = lowered(amount % extreme("max", extent, 1))

    def element(index: Position) -> Value:
        moved = index[axis] - split
        wrapped = array.at(replaced(index, axis, moved + lowered(extent)))
        return stages.choose(
            compare("lt", moved, 0), wrapped, array.at(replaced(index, axis, moved))
        )

    return stages.tabulate(array.shape, array.dtype, element, [array], stages.layout_like(array))
