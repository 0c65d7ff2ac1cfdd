"""The part of an argument that a function has assigned to, so that the rest is left alone."""

from __future__ import annotations

import math
from functools import partial, reduce

from .sizes import Shape, Size, extreme, hint
from .views import ViewMap

#: A part that is larger than this share is quicker to update in a pass over the whole array.
_LARGEST_SHARE = 1 / 8
_MOST_WRITES = 32


def small_region(shape: Shape, writes: list[ViewMap]) -> ViewMap | None:
    """A view of an array of `shape` that covers all the writes, if there is a small one."""
    if len(writes) == 1:
        region = writes[0]
    elif len(writes) > _MOST_WRITES or any(each.frame or each.steps is None for each in writes):
        return None
    else:
        region = _box_around(shape, writes)
    elements, whole = (math.prod(map(hint, each)) for each in (region.shape, shape))
    return region if 0 < elements <= whole * _LARGEST_SHARE else None


def _box_around(shape: Shape, writes: list[ViewMap]) -> ViewMap:
    starts, sizes = [], []
    for axis, extent in enumerate(shape):
        firsts, lasts = zip(*(_reach(each, axis) for each in writes), strict=True)
        # An empty view may start anywhere.
        first = extreme("max", reduce(partial(extreme, "min"), firsts), 0)
        end = extreme("min", reduce(partial(extreme, "max"), lasts) + 1, extent)
        starts.append(first)
        sizes.append(extreme("max", end - first, 0))
    return ViewMap(tuple(sizes), tuple(starts), tuple(((axis, 1),) for axis in range(len(shape))))


def _reach(view: ViewMap, axis: int) -> tuple[Size, Size]:
    """The least and the greatest position of a view along an axis of its buffer."""
    first = last = view.starts[axis]
    for size, step in zip(view.shape, view.steps or (), strict=True):
        for distance in (distance for along, distance in step if along == axis):
            travel = (size - 1) * distance
            first, last = first + extreme("min", travel, 0), last + extreme("max", travel, 0)
    return first, last
