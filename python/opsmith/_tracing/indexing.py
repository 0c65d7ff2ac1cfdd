"""Reading and writing `array[key]`, for basic indices and integer arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import Expr
from . import dtypes, layouts, stages
from .array import Array, Scalar
from .dispatch import Lazy, constant_elements, xp
from .dtypes import BOOL, INT64, UINT64, Value
from .errors import error
from .layouts import Layout
from .operands import as_array, weak_type
from .sizes import (
    Index,
    Shape,
    Size,
    SymbolicInt,
    as_size,
    at_least,
    at_most,
    broadcast_shapes,
    is_one,
    lowered,
    same,
)
from .stages import Combiner, Position
from .trace import active
from .tracer import Traced
from .views import Step


class Pick(NamedTuple):
    """An array among the indices, for the axes of the view from `axis` on."""

    array: Traced
    axis: int
    #: The same axis of the array that was indexed, for messages.
    source_axis: int


class Key(NamedTuple):
    """An index, split into the view that its basic part selects and the arrays that remain."""

    view: Array
    picks: list[Pick]
    #: Where the axes that the arrays give go among the other axes of the result.
    place: int
    #: Whether it names one element, and whether a 0-d array makes it a copy.
    is_element: bool
    copies: bool


def _item(item: Traced) -> Traced:
    """A slice, None, Ellipsis, size, integer array or mask."""
    if item is None or item is ... or isinstance(item, (slice, Lazy)):
        return item
    if type(item) in (int, SymbolicInt) or isinstance(item, np.integer):
        return as_size(item)
    if isinstance(item, (list, tuple)) and not item:
        return as_array(item, INT64)
    if not isinstance(item, (Array, list, tuple, range, np.ndarray, np.bool_, bool)):
        if hasattr(item, "__index__"):
            return operator.index(item)
        raise _not_an_index(type(item).__name__)
    array = as_array(item)
    if array.dtype.kind not in "biu":
        raise _not_an_index(str(array.dtype))
    if isinstance(array, Scalar) and array.dtype != BOOL and not array.free:
        elements = constant_elements(array)
        return array if elements is None else int(elements)
    return array


def _not_an_index(what: str) -> IndexError:
    return error(
        IndexError,
        f"only integers, slices, ..., None and integer or bool arrays are indices, not {what}",
        "convert it with .astype(np.int64), or divide with //",
    )


def is_mask(item: Traced) -> bool:
    return isinstance(item, Array) and item.dtype == BOOL


def _axes_taken(item: Traced) -> int:
    return 0 if item is None or item is ... else item.ndim if is_mask(item) else 1


def parse(array: Array, key: Traced) -> Key:
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = array.ndim - sum(map(_axes_taken, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0 or ellipses > 1:
        raise error(
            IndexError,
            f"too many indices for an array of shape {array.shape}"
            if spare < 0
            else "an index can only have a single ellipsis",
            "give at most one index for each axis",
        )
    shape: list[Size] = []
    starts: list[Size] = []
    steps: list[Step] = []
    picks: list[Pick] = []
    scalars: list[Array] = []
    advanced: list[tuple[int, int]] = []  # Place in the key, and in the view.

    def keep(count: int) -> None:
        for axis in range(len(starts), len(starts) + count):
            shape.append(array.shape[axis])
            starts.append(0)
            steps.append(((axis, 1),))

    for position, item in enumerate(items if ellipses else [*items, ...]):
        axis = len(starts)
        if item is None:
            shape.append(1)
            steps.append(())
        elif item is ...:
            keep(spare)
        elif isinstance(item, slice):
            start, count, step = slice_range(item, array.shape[axis])
            shape.append(count)
            starts.append(start)
            steps.append(((axis, step),))
        else:
            advanced.append((position, len(shape)))
            if isinstance(item, Lazy) or (
                isinstance(item, Array) and (item.shape or is_mask(item))
            ):
                picks.append(Pick(item, len(shape), axis))
                keep(_axes_taken(item))
            else:
                starts.append(_single_index(item, array.shape[axis], axis))
                scalars += [item] if isinstance(item, Array) else []

    view = array.viewed(array.view_map.affine(tuple(shape), tuple(starts), steps))
    view.free |= stages.free_in(scalars)
    are_adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Key(
        view,
        picks,
        place=advanced[0][1] if are_adjacent else 0,
        is_element=not shape and not ellipses,
        copies=any(not isinstance(each, Scalar) for each in scalars),
    )


def slice_range(item: slice, extent: Size) -> tuple[Size, Size, int]:
    """The first position, the number of positions and the step."""
    step = 1 if item.step is None else operator.index(as_size(item.step))
    if step == 0:
        raise error(ValueError, "slice step cannot be zero", "use a step of 1 or more, or of -1")
    first, end = (None if each is None else _slice_bound(each) for each in (item.start, item.stop))
    if SymbolicInt not in (type(extent), type(first), type(end)):
        positions = range(*slice(first, end, step).indices(extent))
        count = len(positions)
        return positions.start if count else 0, count, step if count > 1 else 1
    # A bound is clamped only on the side where that does not just make the slice empty.
    if step > 0:
        start = 0 if first is None else first if first >= 0 else at_least(extent + first, 0)
        stop = extent if end is None else extent + end if end < 0 else at_most(end, extent)
    else:
        last = extent - 1
        start = last if first is None else extent + first if first < 0 else at_most(first, last)
        stop = -1 if end is None else end if end >= 0 else at_least(extent + end, -1)
    span = at_least(stop - start if step > 0 else start - stop, 0)
    return start, (span + abs(step) - 1) // abs(step), step


def _slice_bound(bound: Traced) -> Size:
    if isinstance(bound, Array) and bound.dtype.kind in "iu" and bound.uniform() is None:
        bound.refuse("the length of this slice", "index with start + np.arange(length) instead")
    return as_size(bound)


def _single_index(item: Traced, extent: Size, axis: int) -> Size | Expr:
    if isinstance(item, Array):
        return checked(item, item.at(()), extent, axis)
    if active().compute_depth:
        return checked(as_array(item), as_array(item).at(()), extent, axis)
    position = item + extent if item < 0 else item
    if not 0 <= position < extent:
        raise error(
            IndexError,
            f"index {item!r} is out of bounds for axis {axis} with size {extent!r}",
            "check the array's shape",
        )
    return position


def checked(source: Array, value: Value, extent: Size, axis: int) -> Expr:
    """An element of `source` as a position along an axis. Negative ones wrap in NumPy code only."""
    trace = active()
    trace.locate()
    wraps = not (source.free or trace.compute_depth or source.dtype == UINT64)
    return trace.graph.checked(value[0], lowered(extent), axis, wraps)


class Gather:
    """The elements of a view that integer arrays pick out, and the shape in which they come."""

    def __init__(self, key: Key) -> None:
        self.view, self.picks, self.place = key.view, key.picks, key.place
        shapes = [pick.array.shape for pick in self.picks]
        try:
            self.picked = broadcast_shapes(shapes)
        except ValueError:
            cause = f"index arrays of shapes {shapes} could not be broadcast together"
            raise error(IndexError, cause, "use np.ix_ to pick every combination") from None
        taken = {pick.axis for pick in self.picks}
        self.others = [axis for axis in range(self.view.ndim) if axis not in taken]
        rest = tuple(self.view.shape[axis] for axis in self.others)
        self.shape: Shape = rest[: self.place] + self.picked + rest[self.place :]
        #: Where a write takes effect, if not everywhere.
        self.mask: Array | None = None
        self.operands = [self.view, *(pick.array for pick in self.picks)]

    def position(self, index: Position) -> Position:
        end = self.place + len(self.picked)
        found: dict[int, Index] = dict(
            zip(self.others, [*index[: self.place], *index[end:]], strict=True)
        )
        for array, axis, source_axis in self.picks:
            value = array.broadcast_at(index[self.place : end], self.picked)
            found[axis] = checked(array, value, self.view.shape[axis], source_axis)
        return [found[axis] for axis in range(self.view.ndim)]

    def _with_checks(self, value: Value, position: Position, *, is_uniform: bool = False) -> Value:
        """Keeps the checks of those indices on which the element does not depend."""
        graph, view = active().graph, self.view
        for _, axis, _ in self.picks:
            extent, place = view.shape[axis], graph.index(position[axis])
            is_ignored = is_uniform or is_one(extent) or same(view.strides[axis], 0)
            if is_ignored and place.constant is None:
                # The core keeps the checks in the indices of any stage that is read.
                witness = graph.map([lowered(extent)], graph.constant("bool", True))
                is_read = graph.read(witness, [place])
                cause, remedy = "an index is out of bounds", "check the array's shape"
                value = tuple(stages.require(is_read, part, cause, remedy) for part in value)
        return value

    def _layout(self) -> Layout:
        """NumPy puts the picked axes outermost in memory."""
        if not self.others:
            return stages.elementwise_layout(self.shape, self.operands[1:])
        count, strides = len(self.picked), self.view.strides
        rest = layouts.stride_order(
            tuple(self.view.shape[axis] for axis in self.others),
            tuple(strides[axis] for axis in self.others),
        ) or range(len(self.others))
        order = [*range(self.place, self.place + count)]
        order += [axis if axis < self.place else axis + count for axis in rest]
        return Layout(layouts.as_order(order), is_incidental=True)

    def read(self) -> Array:
        view = self.view
        is_uniform = any(
            isinstance(part, Expr) and part.is_uniform for part in view.buffer.contents
        )

        def element(index: Position) -> Value:
            position = self.position(index)
            return self._with_checks(view.at(position), position, is_uniform=is_uniform)

        return stages.tabulate(self.shape, view.dtype, element, self.operands, self._layout())

    def write(self, source: Array, combiner: Combiner = "replace") -> None:
        source = stages.fit(source, self.shape)

        def element(index: Position) -> Value:
            value = source.broadcast_at(index, self.shape)
            value = dtypes.convert(value, source.dtype, self.view.dtype)
            return self._with_checks(value, self.position(index))

        operands = [source, *self.operands]
        stages.scatter(self.view, self.shape, self.position, element, combiner, operands, self.mask)


def check_mask_shape(view: Array, pick: Pick) -> None:
    sizes = view.shape[pick.axis : pick.axis + pick.array.ndim]
    if sizes != pick.array.shape:
        raise error(
            IndexError,
            f"a bool index of shape {pick.array.shape} does not match axes of sizes {sizes}",
            "give the mask the shape of the axes that it selects from",
        )


def with_masks_resolved(key: Key, *, even_unknown: bool) -> Key:
    """Replaces each mask whose elements are known with the positions where it is true."""
    picks: list[Pick] = []
    for pick in key.picks:
        resolves = False
        if is_mask(pick.array):
            check_mask_shape(key.view, pick)
            is_known = constant_elements(pick.array) is not None
            resolves = pick.array.ndim > 0 and (is_known or even_unknown)
        if not resolves:
            picks.append(pick)
        else:
            picks += [
                Pick(positions, pick.axis + step, pick.source_axis + step)
                for step, positions in enumerate(xp.nonzero(pick.array))
            ]
    return key._replace(picks=picks)


def read(key: Key) -> Array:
    if key.picks:
        gather = Gather(key)
        result = gather.read()
        _remember_gathered(gather, result)
        return result
    if key.is_element:
        return stages.as_result(key.view)
    return stages.copy(key.view) if key.copies else key.view


def _remember_gathered(gather: Gather, result: Array) -> None:
    source, *positions = (each.concrete() for each in gather.operands)
    if source is None or any(each is None for each in positions) or active().compute_depth:
        return
    count = len(gather.picked)
    in_front = np.moveaxis(source, [pick.axis for pick in gather.picks], range(len(positions)))
    try:
        elements = in_front[tuple(positions)]
    except IndexError as problem:
        raise error(IndexError, str(problem), "check the array's shape") from None
    result.buffer.remember(
        np.moveaxis(elements, range(count), range(gather.place, gather.place + count))
    )


def as_source(value: Traced, target: Array) -> Array:
    """What is assigned to `target`. Python numbers must fit its type; arrays are just cast."""
    is_python = weak_type(value) or isinstance(value, Sequence)
    return as_array(value, target.dtype if is_python else None)
