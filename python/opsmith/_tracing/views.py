"""Index maps from a view to the buffer behind it, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from .._core import Expr
from .layouts import reshape_groups
from .sizes import (
    Index,
    Shape,
    Size,
    compare,
    is_one,
    lowered,
    lowered_all,
    same,
    same_shape,
    times,
)
from .trace import active

#: How far one step along an axis moves along each of some other axes.
Step: TypeAlias = tuple[tuple[int, Size], ...]


class Frame(NamedTuple):
    """The elements of `parent`, in C order, as another shape."""

    parent: ViewMap
    shape: Shape
    strides: Shape


class ViewMap:
    """An affine map into a buffer, or into a frame over another map.

    A start is a size, or an expression if it depends on data. `steps` has an entry for each axis
    of the view, and is None for the identity.
    """

    __slots__ = ("frame", "shape", "starts", "steps")

    def __init__(
        self,
        shape: Shape,
        starts: Shape = (),
        steps: tuple[Step, ...] | None = None,
        frame: Frame | None = None,
    ) -> None:
        self.shape = shape
        self.starts = starts
        self.steps = steps
        self.frame = frame

    @property
    def is_whole(self) -> bool:
        return self.steps is None and self.frame is None

    @property
    def depends_on_data(self) -> bool:
        return any(isinstance(start, Expr) for link in self._chain() for start in link.starts)

    def _chain(self) -> Iterator[ViewMap]:
        link = self
        yield link
        while link.frame is not None:
            link = link.frame.parent
            yield link

    # ---- Making views

    def affine(self, shape: Shape, starts: Shape, steps: Sequence[Step]) -> ViewMap:
        """A view of this view, with `starts` and `steps` given along the axes of this one."""
        if self.steps is None:
            return ViewMap(shape, starts, tuple(steps), self.frame)
        origin = list(self.starts)
        for start, step in zip(starts, self.steps, strict=True):
            for axis, distance in step:
                if isinstance(start, Expr) or isinstance(origin[axis], Expr):
                    origin[axis] = lowered(origin[axis]) + lowered(start) * lowered(distance)
                else:
                    origin[axis] = origin[axis] + times(start, distance)
        composed = tuple(
            tuple((axis, times(a, b)) for through, a in step for axis, b in self.steps[through])
            for step in steps
        )
        return ViewMap(shape, tuple(origin), composed, self.frame)

    def rearranged(self, shape: Shape, sources: Sequence[int | None]) -> ViewMap:
        """Takes each axis from `sources`; None is a new axis that repeats the elements."""
        steps = [() if axis is None else ((axis, 1),) for axis in sources]
        return self.affine(shape, (0,) * len(self.shape), steps)

    def strided(self, offset: Size, shape: Shape, strides: Shape) -> ViewMap:
        return self.affine(shape, (offset,), [((0, stride),) for stride in strides])

    def reshaped(self, shape: Shape, strides: Shape) -> ViewMap:
        source = self.frame.parent if self.steps is None and self.frame else self
        if same_shape(source.shape, shape):
            return source
        kept = [axis for axis, size in enumerate(source.shape) if not is_one(size)]
        sizes = tuple(size for size in shape if not is_one(size))
        if same_shape(tuple(source.shape[axis] for axis in kept), sizes):
            axes = iter(kept)
            return source.rearranged(shape, [None if is_one(n) else next(axes) for n in shape])
        return ViewMap(shape, frame=Frame(source, shape, strides))

    # ---- Where the view lies in memory

    def strides(self, buffer_strides: Shape) -> Shape:
        base = self.frame.strides if self.frame else buffer_strides
        if self.steps is None:
            return base
        return tuple(sum(times(base[axis], n) for axis, n in step) for step in self.steps)

    def offset(self, buffer_strides: Shape) -> Size:
        return sum(
            times(start, (link.frame.strides if link.frame else buffer_strides)[axis])
            for link in self._chain()
            for axis, start in enumerate(link.starts)
        )

    # ---- Mapping indices

    def locate(self, index: Sequence[Index]) -> Sequence[Index]:
        """The position in the buffer of an element of the view."""
        if self.is_whole:
            return index
        for link in self._chain():
            if link.steps is not None:
                moved = lowered_all(link.starts)
                for position, step in zip(index, link.steps, strict=True):
                    for axis, distance in step:
                        moved[axis] = moved[axis] + position * lowered(distance)
                index = moved
            if link.frame is not None:
                index = reshaped_index(index, link.frame.shape, link.frame.parent.shape)
        return index

    def find(self, index: Sequence[Index]) -> tuple[Expr, Sequence[Index]] | None:
        """Whether the view holds an element of the buffer, and where; None if that is hard."""
        if self.depends_on_data:
            return None
        graph = active().graph
        inside = graph.constant("bool", True)
        for link in reversed(list(self._chain())):
            if link.frame is not None:
                index = reshaped_index(index, link.frame.parent.shape, link.frame.shape)
            if link.steps is not None:
                solution = link._solve(link.steps, index)
                if solution is None:
                    return None
                conditions, index = solution
                for condition in conditions:
                    inside = graph.apply("and", inside, condition)
        return inside, index

    def _solve(
        self, steps: Sequence[Step], target: Sequence[Index]
    ) -> tuple[list[Expr], list[Index]] | None:
        offsets = {axis: target[axis] - lowered(start) for axis, start in enumerate(self.starts)}
        conditions: list[Expr] = []
        index: list[Index] = []
        for size, step in zip(self.shape, steps, strict=True):
            if is_one(size):
                index.append(0)
                continue
            if len(step) != 1:
                return None
            axis, distance = step[0]
            if axis not in offsets or type(distance) is not int or distance == 0:
                return None
            travelled = offsets.pop(axis) * (1 if distance > 0 else -1)
            conditions.append(compare("le", 0, travelled))
            conditions.append(compare("lt", travelled, lowered(size) * abs(distance)))
            conditions.append(compare("eq", travelled % abs(distance), 0))
            index.append(travelled // abs(distance))
        return conditions + [compare("eq", offset, 0) for offset in offsets.values()], index


def reshaped_index(index: Sequence[Index], old: Shape, new: Shape) -> list[Index]:
    """The index in `new` that has the same place in C order as `index` has in `old`."""
    graph = active().graph
    if any(same(size, 0) for size in old):  # No index is in range, and its check must not be lost.
        return [sum(index, graph.index(0))] * len(new)
    result: list[Index] = [0] * len(new)
    for merged, split in reshape_groups(old, new):
        flat = graph.index(0)
        for axis in merged:
            flat = flat * lowered(old[axis]) + index[axis]
        for axis in reversed(split[1:]):
            result[axis] = flat % lowered(new[axis])
            flat = flat // lowered(new[axis])
        if split:
            result[split[0]] = flat
    return result
