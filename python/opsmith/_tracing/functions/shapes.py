"""Functions that give another view of the same elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided as numpy_as_strided
from numpy.lib.stride_tricks import sliding_window_view as numpy_sliding_window_view

from .. import dtypes, layouts, sizes, stages
from ..array import Array, Number, Scalar
from ..dispatch import implements, xp
from ..errors import error, unsupported
from ..layouts import C_LAYOUT
from ..numbers import weakened
from ..operands import as_array, as_axes, as_axis, replaced
from ..sizes import Shape, as_shape, as_sizes, hint, is_one, product, same
from ..tracer import Traced
from ..views import Step


def _like_input(source: Array, view: Array) -> Array:
    """Rearranging a scalar's no axes gives a scalar again."""
    return stages.as_result(view) if isinstance(source, Scalar) else view


@implements(np.shape)
def shape(a: Traced) -> Shape:
    return as_array(a).shape


@implements(np.ndim)
def ndim(a: Traced) -> int:
    return as_array(a).ndim


@implements(np.size)
def size(a: Traced, axis: Any = None) -> Traced:
    array = as_array(a)
    return product(array.shape[each] for each in as_axes(axis, array.ndim))


def _part(value: Traced, part: int) -> Traced:
    array = as_array(value)
    if array.dtype.kind == "c":
        view = array.viewed(array.view_map)
        view.dtype, view.part = dtypes.part_dtype(array.dtype), part
    elif part == 0:
        return value if isinstance(value, Array) else array
    else:
        view = stages.broadcast(xp.zeros((), array.dtype), array.shape)
    return weakened(view) if isinstance(value, Number) else _like_input(array, view)


@implements(np.real)
def real(val: Traced) -> Traced:
    return _part(val, 0)


@implements(np.imag)
def imag(val: Traced) -> Traced:
    return _part(val, 1)


# ---- Reshaping


def _resolve_shape(old: Shape, wanted: Shape) -> Shape:
    unknown = [axis for axis, size in enumerate(wanted) if hint(size) < 0 and size < 0]
    given = [size for axis, size in enumerate(wanted) if axis not in unknown]
    problem = f"cannot reshape an array of shape {old} into shape {wanted}"
    remedy = "keep the number of elements, and leave at most one size to be found with -1"
    if len(unknown) > 1 or (unknown and any(hint(size) == 0 and size == 0 for size in given)):
        raise error(ValueError, problem, remedy)
    if unknown:
        remaining, divisor = list(old), 1
        for size in given:  # Cancelling first keeps a symbolic quotient simple.
            match = next((k for k, each in enumerate(remaining) if same(each, size)), None)
            divisor = sizes.times(divisor, size if match is None else 1)
            if match is not None:
                del remaining[match]
        wanted = replaced(wanted, unknown[0], product(remaining) // divisor)
    if product(wanted) != product(old) or any(size < 0 for size in wanted):
        raise error(ValueError, problem, remedy)
    return wanted


def _is_fortran(array: Array, order: str | None) -> bool:
    if order not in (None, "C", "F", "A"):
        raise error(ValueError, f"order {order!r} is not allowed here", "use 'C', 'F' or 'A'")
    return order == "F" or (order == "A" and bool(array.flags.fnc))


@implements(np.reshape)
def reshape(a: Traced, /, shape: Traced, order: str = "C", *, copy: bool | None = None) -> Traced:
    source = array = as_array(a)
    if _is_fortran(array, order):
        return transpose(reshape(transpose(array), as_sizes(shape)[::-1], copy=copy))
    wanted = _resolve_shape(array.shape, as_sizes(shape))
    strides = layouts.reshaped_strides(array.shape, array.strides, wanted, array.itemsize)
    if strides is None and copy is False:
        raise error(ValueError, "unable to avoid a copy while reshaping", "pass copy=None")
    if strides is None or copy:
        array = stages.copy(array, C_LAYOUT)
        strides = layouts.dense_strides(wanted, array.itemsize)
    return _like_input(source, array.viewed(array.view_map.reshaped(wanted, strides)))


@implements(np.ravel)
def ravel(a: Traced, order: str = "C") -> Traced:
    array = as_array(a)
    if order == "K":
        moves = [
            0 if is_one(n) else abs(hint(s))
            for n, s in zip(array.shape, array.strides, strict=True)
        ]
        array = transpose(array, layouts.iteration_order([moves]) or range(array.ndim))
    elif _is_fortran(array, order):
        array = transpose(array)
    return reshape(array, array.size, copy=None if array.flags.c_contiguous else True)


@implements(np.resize)
def resize(a: Traced, new_shape: Traced) -> Traced:
    flat, wanted = ravel(a), as_shape(new_shape)
    if flat.size == 0:
        return xp.zeros(wanted, flat.dtype)
    return xp.take(flat, xp.arange(product(wanted)), mode="wrap").reshape(wanted)


def rearrange(array: Array, sources: Sequence[int | None]) -> Traced:
    """A view that takes each axis from `sources`, or adds one where that says None."""
    shape = tuple(1 if axis is None else array.shape[axis] for axis in sources)
    return _like_input(array, array.viewed(array.view_map.rearranged(shape, sources)))


@implements(np.expand_dims)
def expand_dims(a: Traced, axis: Any) -> Traced:
    array = as_array(a)
    rank = array.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    added, old = as_axes(axis, rank), iter(range(array.ndim))
    return rearrange(array, [None if each in added else next(old) for each in range(rank)])


@implements(np.squeeze)
def squeeze(a: Traced, axis: Any = None) -> Traced:
    array = as_array(a)
    dropped = [each for each in as_axes(axis, array.ndim) if array.shape[each] == 1]
    if axis is not None and len(dropped) != len(as_axes(axis, array.ndim)):
        cause = f"cannot squeeze axis {axis} of an array of shape {array.shape}"
        raise error(ValueError, cause, "only axes of size 1 can be squeezed")
    return rearrange(array, [each for each in range(array.ndim) if each not in dropped])


def _define_at_least(function: Any, patterns: list[list[int | None]]) -> None:
    @implements(function)
    def at_least(*arys: Traced) -> Traced:
        arrays = [as_array(each) for each in arys]
        views = [rearrange(a, patterns[a.ndim]) if a.ndim < len(patterns) else a for a in arrays]
        return views[0] if len(views) == 1 else tuple(views)


_define_at_least(np.atleast_1d, [[None]])
_define_at_least(np.atleast_2d, [[None, None], [None, 0]])
_define_at_least(np.atleast_3d, [[None, None, None], [None, 0, None], [0, 1, None]])


# ---- Transposing and flipping


@implements(np.transpose)
def transpose(a: Traced, axes: Any = None) -> Traced:
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else as_axes(axes, array.ndim)
    if len(order) != array.ndim:
        cause = f"axes {axes} do not match an array of shape {array.shape}"
        raise error(ValueError, cause, "name every axis once")
    return rearrange(array, order)


@implements(np.swapaxes)
def swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    array = as_array(a)
    order = list(range(array.ndim))
    first, second = as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    order[first], order[second] = second, first
    return rearrange(array, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Traced, /) -> Traced:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    array = as_array(a)
    sources, places = as_axes(source, array.ndim), as_axes(destination, array.ndim)
    if len(sources) != len(places):
        raise error(ValueError, "source and destination differ in length", "pair them up")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    return rearrange(array, [moved[k] if k in moved else next(others) for k in range(array.ndim)])


@implements(np.rollaxis)
def rollaxis(a: Traced, axis: int, start: int = 0) -> Traced:
    rank = ndim(a)
    source, before = as_axis(axis, rank), rank if start == rank else as_axis(start, rank)
    return moveaxis(a, source, before - (source < before))


def along(array: Traced, axis: int, item: Traced) -> Traced:
    """Indexes one axis."""
    return array[(*[slice(None)] * axis, item)]


@implements(np.flip)
def flip(m: Traced, axis: Any = None) -> Traced:
    array: Traced = as_array(m)
    axes = as_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim))]


@implements(np.flipud)
def flipud(m: Traced) -> Traced:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Traced) -> Traced:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Traced, k: int = 1, axes: Sequence[int] = (0, 1)) -> Traced:
    first, second = as_axes(tuple(axes), ndim(m))
    turns = operator.index(k % 4)
    flipped = flip(m, [(), second, (first, second), first][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


# ---- Views that repeat elements


@implements(np.broadcast_to)
def broadcast_to(array: Traced, shape: Traced, subok: bool = False) -> Array:
    source, wanted = as_array(array), as_shape(shape)
    sizes.check_broadcasts_to(source.shape, wanted)
    return stages.broadcast(source, wanted)


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Traced) -> Shape:
    return sizes.broadcast_shapes([as_shape(each) for each in args])


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Traced, subok: bool = False) -> tuple[Traced, ...]:
    arrays = [xp.asarray(each) for each in args]
    shape = sizes.broadcast_shapes([each.shape for each in arrays])
    return tuple(
        a if sizes.same_shape(a.shape, shape) else stages.broadcast(a, shape) for a in arrays
    )


@implements(numpy_as_strided)
def as_strided(
    x: Traced,
    shape: Traced = None,
    strides: Traced = None,
    subok: bool = False,
    writeable: bool = True,
) -> Array:
    array = as_array(x)
    wanted = array.shape if shape is None else as_shape(shape)
    if strides is None:
        strides = array.strides if shape is None else layouts.dense_strides(wanted, array.itemsize)
    steps = tuple(stride // array.itemsize for stride in as_sizes(strides))
    last = sum(step * (size - 1) for step, size in zip(steps, wanted, strict=True))
    is_aligned = all(each >= 0 and each % array.itemsize == 0 for each in as_sizes(strides))
    if not array.flags.c_contiguous or not is_aligned or (0 not in wanted and last >= array.size):
        raise unsupported(
            "as_strided to anything but elements of a C-contiguous array",
            "use sliding_window_view",
        )
    flat = ravel(array)
    view: Array = flat.viewed(flat.view_map.strided(0, wanted, steps), writable=writeable)
    return view


@implements(numpy_sliding_window_view)
def sliding_window_view(
    x: Traced,
    window_shape: Traced,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> Array:
    array, windows = as_array(x), as_shape(window_shape)
    named = range(array.ndim) if axis is None else as_sizes(axis)
    axes = [as_axis(each, array.ndim) for each in named]
    if len(axes) != len(windows):
        cause = f"a window of shape {windows} does not match {len(axes)} axes"
        raise error(ValueError, cause, "give one size for each axis")
    shape = list(array.shape)
    for each, window in zip(axes, windows, strict=True):
        if window > shape[each]:
            cause = f"a window of shape {windows} does not fit an array of shape {array.shape}"
            raise error(ValueError, cause, "pad the array, or use a smaller window")
        shape[each] = shape[each] - window + 1
    steps: list[Step] = [((each, 1),) for each in (*range(array.ndim), *axes)]
    view = array.view_map.affine((*shape, *windows), (0,) * array.ndim, steps)
    return array.viewed(view, writable=writeable)
