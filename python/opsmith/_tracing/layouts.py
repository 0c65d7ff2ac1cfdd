"""How NumPy would lay arrays out in memory, which decides whether a reshape is a view.

An order lists the axes from slowest to fastest; None is C order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from .sizes import Shape, Size, compare, hint, is_one, is_static, lowered, same, same_shape, times
from .trace import active

Order: TypeAlias = tuple[int, ...] | None


class Layout(NamedTuple):
    order: Order = None
    #: Whether a kernel returns the array in C order all the same, as no operand suggests another.
    is_incidental: bool = False


C_LAYOUT = Layout()


def fortran(rank: int) -> Layout:
    return Layout(as_order(reversed(range(rank))))


def as_order(axes: Iterable[int]) -> Order:
    order = tuple(axes)
    return None if order == tuple(range(len(order))) else order


def dense_strides(shape: Shape, itemsize: int, order: Order = None) -> Shape:
    strides: list[Size] = [0] * len(shape)
    step = itemsize
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step = times(step, shape[axis])
    return tuple(strides)


def stride_order(shape: Shape, strides: Shape) -> Order:
    """The axes by falling stride; those of extent one stay where they are."""
    moving = [axis for axis, size in enumerate(shape) if not is_one(size)]
    ranked = iter(sorted(moving, key=lambda axis: -abs(hint(strides[axis]))))
    return as_order(axis if is_one(size) else next(ranked) for axis, size in enumerate(shape))


def iteration_order(operands: Sequence[Sequence[int]]) -> Order:
    """The order that a ufunc gives its result, from each operand's absolute broadcast strides."""
    fastest_first: list[int] = []
    for axis in reversed(range(len(operands[0]))):
        place = len(fastest_first)
        for position in reversed(range(place)):
            other = fastest_first[position]
            votes = [each[other] > each[axis] for each in operands if each[other] and each[axis]]
            if not all(votes):
                break
            if votes:
                place = position
        fastest_first.insert(place, axis)
    return as_order(reversed(fastest_first))


def _coincide(a: Size, b: Size) -> bool:
    """Whether two sizes are equal in this call, for a choice between a view and a copy."""
    outcome = hint(a) == hint(b)
    if not same(a, b):
        active().layout_conditions.append(
            compare("eq" if outcome else "ne", lowered(a), lowered(b))
        )
    return outcome


def _counts_coincide(a: Size, b: Size) -> bool:
    """As `_coincide`, where which of the two is greater matters as well."""
    if active().has_declared_sizes:
        return same(a, b)
    if hint(a) == hint(b):
        return _coincide(a, b)
    less, more = sorted((a, b), key=hint)
    active().layout_conditions.append(compare("lt", lowered(less), lowered(more)))
    return False


def _settled(shape: Shape) -> Shape:
    """Makes each size either a number below two, where strides do not matter, or at least two."""
    trace = active()
    if is_static(shape):
        return shape
    for size in shape:
        comparison, bound = ("le", 2) if hint(size) >= 2 else ("eq", hint(size))
        trace.layout_conditions.append(compare(comparison, bound, lowered(size)))
    return tuple(size if hint(size) >= 2 else hint(size) for size in shape)


def is_dense(shape: Shape, strides: Shape, itemsize: int, order: Order = None) -> bool:
    if same_shape(strides, dense_strides(shape, itemsize, order)):
        return True
    shape = _settled(shape)
    if any(same(size, 0) for size in shape):
        return True
    wanted = dense_strides(shape, itemsize, order)
    return all(is_one(n) or _coincide(a, b) for n, a, b in zip(shape, strides, wanted, strict=True))


def reshape_groups(
    old: Shape, new: Shape, are_equal: Callable[[Size, Size], bool] = same
) -> Iterator[tuple[list[int], list[int]]]:
    """Runs of axes that hold as many elements in either shape. Leaves out axes of extent one."""
    shapes = (old, new)
    pending = [[k for k in reversed(range(len(s))) if not is_one(s[k])] for s in shapes]
    while pending[0] or pending[1]:
        groups: tuple[list[int], list[int]] = ([], [])
        counts: list[Size] = [1, 1]
        while pending[0] or pending[1]:
            side = int(not pending[0] or bool(pending[1] and hint(counts[1]) < hint(counts[0])))
            groups[side].append(pending[side].pop())
            counts[side] = times(counts[side], shapes[side][groups[side][-1]])
            if are_equal(*counts):
                break
        yield groups


def reshaped_strides(old: Shape, strides: Shape, new: Shape, itemsize: int) -> Shape | None:
    """The strides of a view with the shape `new`, or None if NumPy would have to copy."""
    if is_dense(old, strides, itemsize):
        return dense_strides(new, itemsize)
    old, new = _settled(old), _settled(new)
    result: list[Size] = [itemsize] * len(new)
    for merged, split in reshape_groups(old, new, _counts_coincide):
        for outer, inner in pairwise(merged):
            if not _coincide(strides[outer], times(strides[inner], old[inner])):
                return None
        step = strides[merged[-1]] if merged else itemsize
        for axis in reversed(split):
            result[axis] = step
            step = times(step, new[axis])
    return tuple(result)
