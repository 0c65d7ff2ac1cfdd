"""Elements and slices of a script's arrays, and assignment to them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from .._core import Expr
from .._tracing import dtypes, error
from .._tracing.operands import as_array
from .emitter import Emitter
from .values import Position, Sizes, View, is_scalar, parts_of, unsupported


def moved(emit: Emitter, view: View, shape: Sizes, move: Callable[[Position], Position]) -> View:
    """The view whose element at a position is that of `view` at `move(position)`."""

    def after(inner: Callable[[Position], Any]) -> Callable[[Position], Any]:
        return lambda index: inner(move(index))

    return dataclasses.replace(
        view,
        shape=shape,
        read=after(view.read),
        locate=after(view.locate),
        sources=[(leaf, after(place)) for leaf, place in view.sources],
        level=emit.steps.level,
        is_dense=False,
    )


def _slice(emit: Emitter, key: slice, extent: Expr) -> tuple[Expr, Expr, Expr]:
    """Its first element, its step and its length."""
    graph = emit.graph
    step = graph.index(1) if key.step is None else emit.size(key.step)
    if step.constant == 0:
        raise error(ValueError, "slice step cannot be zero", "check the step")
    rises = step.constant is None or step.constant > 0
    if step.constant is None:
        cause = "a slice's step must be positive unless it is a constant"
        emit.steps.require(graph.apply("lt", 0, step), "ValueError", cause, "loop over a range")
        step = graph.apply("max", step, 1)
    low, high = (graph.index(0), extent) if rises else (graph.index(-1), extent - 1)

    def clamped(bound: Any, default: Expr) -> Expr:
        if bound is None:
            return default
        given = emit.int64(bound)
        least, most, length = (graph.cast("int64", each) for each in (low, high, extent))
        from_end = graph.apply("max", given + length, least)
        position = graph.apply(
            "select", graph.apply("lt", given, 0), from_end, graph.apply("min", given, most)
        )
        return graph.cast("index", emit.hold_part(position, "bound"))

    first = clamped(key.start, low if rises else high)
    end = clamped(key.stop, high if rises else low)
    distance, stride = (end - first, step) if rises else (first - end, -step)
    return first, step, graph.apply("max", (distance + stride - 1) // stride, 0)


def subscript(emit: Emitter, view: View, key: Any, *, is_used_at_once: bool = False) -> View:
    """Gives a view even of one element. If that `is_used_at_once`, its index need not be kept."""
    keys = list(key) if isinstance(key, tuple) else [key]
    named = sum(each is not None and each is not ... for each in keys)
    if named > len(view.shape):
        cause = f"too many indices for an array with {len(view.shape)} axes"
        raise error(IndexError, cause, "check the array's shape")
    gap = next((place for place, each in enumerate(keys) if each is ...), len(keys))
    keys[gap : gap + 1] = [slice(None)] * (len(view.shape) - named)
    is_element = is_used_at_once and all(map(is_scalar, keys))
    shape: list[Expr] = []
    #: For each axis of the view: where it starts, its step, and the new axis that moves along it.
    walks: list[tuple[Expr, Expr | None, int]] = []
    for each in keys:
        axis = len(walks)
        if each is None:
            shape.append(emit.graph.index(1))
        elif isinstance(each, slice):
            first, step, length = _slice(emit, each, view.shape[axis])
            walks.append((first, step, len(shape)))
            shape.append(length)
        elif is_scalar(each) and as_array(each).dtype.kind in "iu":
            index = parts_of(each if is_element else emit.hold(each, "index"))[0]
            walks.append((emit.steps.checked(index, view.shape[axis], axis), None, 0))
        elif isinstance(each, View | list) or each is ...:
            raise unsupported("indexing with an array", "loop over the indices")
        else:
            what = as_array(each).dtype if is_scalar(each) else type(each).__name__
            raise error(IndexError, f"an index must be an integer, not {what}", "use int() or //")

    def move(index: Position) -> Position:
        return [at if step is None else at + index[axis] * step for at, step, axis in walks]

    result = moved(emit, view, tuple(shape), move)
    slices = list(itertools.dropwhile(is_scalar, keys))
    is_run = not slices or (isinstance(slices[0], slice) and slices[0].step is None)
    is_whole_after = all(
        isinstance(each, slice) and each.start is each.stop is each.step is None
        for each in slices[1:]
    )
    result.is_dense = view.is_dense and is_run and is_whole_after
    return result


def require_same(
    emit: Emitter,
    a: Expr,
    b: Expr,
    cause: str,
    remedy: str = "sizes must be equal, or a constant 1",
) -> None:
    is_same = emit.graph.apply("eq", a, b)
    if is_same.constant is False and emit.steps.level == 0:
        raise error(ValueError, f"{cause}: sizes {a} and {b}", remedy)
    emit.steps.require(is_same, "ValueError", cause, remedy)


def broadcast(emit: Emitter, view: View, shape: Sizes) -> View:
    skipped = len(shape) - len(view.shape)
    cause = "operands could not be broadcast together"
    for extent in view.shape[: max(-skipped, 0)]:
        require_same(emit, extent, emit.graph.index(1), cause)
    repeats = [axis + skipped < 0 or size.constant == 1 for axis, size in enumerate(view.shape)]
    for axis, extent in enumerate(view.shape):
        if not repeats[axis]:
            require_same(emit, extent, shape[axis + skipped], cause)
    zero = emit.graph.index(0)
    return moved(
        emit,
        view,
        shape,
        lambda index: [
            zero if same else index[axis + skipped] for axis, same in enumerate(repeats)
        ],
    )


def _may_overtake(emit: Emitter, target: View, source: View) -> bool:
    """Whether writing one element of `target` could change one that `source` reads for another."""
    first, second = ([emit.graph.variable("i", 2**40) for _ in target.shape] for _ in range(2))
    for leaf, place in source.leaves():
        if leaf.storage is not target.storage:
            continue
        reads = zip(leaf.locate(place(first)), leaf.locate(place(second)), strict=True)
        writes = zip(target.locate(first), target.locate(second), strict=True)
        for read, written in zip(reads, writes, strict=True):
            if read != written and (read[0] != read[1] or written[0] != written[1]):
                return True
    return False


def assign(emit: Emitter, target: View, value: Any) -> None:
    """`target[...] = value`, which reads all of the value before it writes any."""
    if target.storage is None:
        raise unsupported("assigning to part of an unnamed result", "give the array a name first")
    if not isinstance(value, View):
        parts = parts_of(emit.hold(value) if target.shape else value, target.dtype)
        return emit.fill(target, lambda _: parts)
    source = broadcast(emit, value, target.shape)
    if _may_overtake(emit, target, source):
        source = broadcast(emit, emit.copy(value, "copy"), target.shape)
    return emit.fill(target, lambda at: dtypes.convert(source.read(at), source.dtype, target.dtype))
