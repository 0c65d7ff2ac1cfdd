"""The few ways of making and changing arrays. Every NumPy function comes down to these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from .._core import Expr
from . import dtypes, layouts
from .array import Array, Scalar
from .buffer import CLOSED, Buffer, Free, contents_of
from .dtypes import BOOL, DType, Value
from .errors import error, unsupported
from .layouts import C_LAYOUT, Layout
from .sizes import (
    Index,
    Shape,
    check_broadcasts_to,
    hint,
    is_one,
    lowered_all,
    padded,
    same_shape,
)
from .trace import active

Position: TypeAlias = Sequence[Index]
Combiner: TypeAlias = Literal["sum", "product", "min", "max", "replace"]

#: What they count for towards the limit on operations, as they take longer to trace.
_REDUCTION_OPERATIONS = 6
_WRITE_OPERATIONS = 4


def free_in(operands: Sequence[Array]) -> Free:
    free = CLOSED
    for operand in operands:
        if operand.free:
            free |= operand.free
    return free


def _axes(shape: Shape, operations: int = 1) -> list[Expr]:
    trace = active()
    trace.count_operations(operations)
    trace.locate()
    return trace.graph.axes(lowered_all(shape))


def choose(condition: Expr, if_true: Value, if_false: Value) -> Value:
    graph = active().graph
    return tuple(graph.choose(condition, a, b) for a, b in zip(if_true, if_false, strict=True))


def require(condition: Expr, value: Expr, cause: str, remedy: str) -> Expr:
    """`value`, with a ValueError at run time wherever `condition` is false."""
    return active().graph.require(condition, value, cause, remedy)


# ---- Layouts of new arrays


def layout_like(array: Array) -> Layout:
    """That of a copy which keeps the order of the axes."""
    if array.view_map.is_whole:
        return array.buffer.layout
    strides = array.strides
    order = layouts.stride_order(array.shape, strides)
    repeats = any(hint(s) == 0 and not is_one(n) for n, s in zip(array.shape, strides, strict=True))
    return Layout(order, order is not None and (repeats or array.buffer.layout.is_incidental))


def elementwise_layout(shape: Shape, operands: Sequence[Array]) -> Layout:
    """That of a ufunc's result."""
    for each in operands:
        if len(each.view_map.shape) > 1 and layout_like(each).order is not None:
            return _combined_layout(shape, operands)
    return C_LAYOUT


def _combined_layout(shape: Shape, operands: Sequence[Array]) -> Layout:
    rank, all_strides, suggested = len(shape), [], set()
    for operand in operands:
        sizes = padded(operand.shape, rank)
        strides = padded(operand.strides, rank)
        moves = [0 if is_one(n) else abs(hint(s)) for n, s in zip(sizes, strides, strict=True)]
        all_strides.append(moves)
        if all(move or is_one(size) for move, size in zip(moves, shape, strict=True)):
            incidental = operand.buffer.layout.is_incidental
            suggested.add(None if incidental else layouts.stride_order(shape, strides))
    order = layouts.iteration_order(all_strides)
    return Layout(order, order is not None and (len(suggested) != 1 or None in suggested))


# ---- New arrays


def tabulate(
    shape: Shape,
    dtype: DType,
    element: Callable[[Position], Value],
    operands: Sequence[Array] = (),
    layout: Layout = C_LAYOUT,
) -> Array:
    """An array given by a formula for its elements, which reads `operands`."""
    free = free_in(operands)
    contents = contents_of(shape, element(_axes(shape)), free)
    return Array(Buffer(dtype, shape, contents, layout, free))


def copy(array: Array, layout: Layout | None = None) -> Array:
    layout = layout or layout_like(array)
    if array.is_whole:
        contents = array.buffer.contents if array.buffer.known is not None else array.buffer.held()
        result = Array(Buffer(array.dtype, array.shape, contents, layout, array.free))
    else:
        result = tabulate(array.shape, array.dtype, array.at, [array], layout)
    if (elements := array.concrete()) is not None:
        result.buffer.remember(elements)
    return result


def required(condition: Array, array: Array, cause: str, remedy: str) -> Array:
    """`array`, with a ValueError at run time wherever the broadcast `condition` is false."""

    def element(index: Position) -> Value:
        (holds,) = condition.broadcast_at(index, array.shape)
        return tuple(require(holds, part, cause, remedy) for part in array.at(index))

    return tabulate(array.shape, array.dtype, element, [condition, array], layout_like(array))


def broadcast(array: Array, shape: Shape) -> Array:
    """A read-only view with a shape that the array is known to broadcast to."""
    if same_shape(array.shape, shape):
        return array.viewed(array.view_map, writable=False)
    skipped = len(shape) - array.ndim
    sources = [
        None
        if axis < 0 or is_one(array.shape[axis]) or hint(array.shape[axis]) != hint(n)
        else axis
        for axis, n in enumerate(shape, -skipped)
    ]
    return array.viewed(array.view_map.rearranged(shape, sources), writable=False)


def as_result(array: Array) -> Array:
    """A new array as NumPy's functions return it: a scalar if it has no axes."""
    if array.shape or type(array) is Scalar:
        return array
    return Scalar(copy(array, C_LAYOUT).buffer)


def reduce(
    shape: Shape,
    extents: Shape,
    dtype: DType,
    combiner: Combiner,
    term: Callable[[Position, Position], Value],
    operands: Sequence[Array],
    layout: Layout = C_LAYOUT,
) -> Array:
    """Combines `term(index, inner)` over every `inner` within `extents`, part by part."""
    graph, free = active().graph, free_in(operands)
    contents: list[int | Expr]

    def only_term(index: Position) -> Value:
        value = term(index, [0] * len(extents))
        # A sum starts from zero, which clears the sign of -0.0.
        return tuple(part + 0 for part in value) if combiner == "sum" and dtype != BOOL else value

    if all(map(is_one, extents)):
        return tabulate(shape, dtype, only_term, operands, layout)
    if free:
        inner = [graph.variable("k", extent) for extent in lowered_all(extents)]
        variables = [each for each in inner if each.constant is None]
        contents = [
            graph.reduction(combiner, part, variables) for part in term(_axes(shape), inner)
        ]
    else:
        rank, axes = len(shape), _axes(shape + extents, _REDUCTION_OPERATIONS)
        domain = lowered_all(shape + extents)
        value = term(axes[:rank], axes[rank:])
        contents = [graph.reduce(domain, rank, combiner, part) for part in value]
    return Array(Buffer(dtype, shape, contents, layout, free))


def scan(array: Array, axis: int, combiner: Combiner) -> Array:
    _check_closed([array], "a running total of values that depend on an index of compute")
    graph, extents = active().graph, lowered_all(array.shape)
    value = array.at(_axes(array.shape, _REDUCTION_OPERATIONS))
    contents = [graph.scan(extents, axis, combiner, part) for part in value]
    return Array(Buffer(array.dtype, array.shape, contents, layout_like(array)))


# ---- Writes


def _check_closed(operands: Sequence[Array], what: str) -> None:
    if free_in(operands):
        raise unsupported(what, "make the whole array before compute, and index that")


def check_writable(target: Array, operands: Sequence[Array] = ()) -> None:
    if isinstance(target, Scalar):
        raise error(TypeError, "a scalar does not support assignment", "make an array of it first")
    if not target.writable:
        name = f" '{target.buffer.name}'" if target.buffer.name else ""
        raise error(ValueError, f"assignment destination{name} is read-only", "write to a copy")
    _check_closed([target, *operands], "an assignment that depends on an index of compute")


def fit(source: Array, shape: Shape) -> Array:
    """Checks that `source` can be assigned to `shape`, and drops its surplus leading axes."""
    surplus = source.ndim - len(shape)
    if surplus > 0 and all(size == 1 for size in source.shape[:surplus]):
        kept = range(surplus, source.ndim)
        source = source.viewed(source.view_map.rearranged(source.shape[surplus:], kept))
    check_broadcasts_to(source.shape, shape)
    return source


def is_same_view(a: Array, b: Array) -> bool:
    if a.buffer is not b.buffer or a.dtype != b.dtype or a.part != b.part:
        return False
    if not same_shape(a.shape, b.shape):
        return False
    index = active().graph.axes(lowered_all(a.shape))
    return list(a.view_map.locate(index)) == list(b.view_map.locate(index))


def _replaces_whole(target: Array, source: Array) -> bool:
    are_alike = source.dtype == target.dtype and same_shape(source.shape, target.shape)
    return are_alike and target.is_whole and source.is_whole


def assign(target: Array, source: Array, mask: Array | None = None) -> None:
    """`target[...] = source`, where `mask` holds. Both are read before anything is written."""
    check_writable(target, [source] if mask is None else [source, mask])
    if is_same_view(target, source):  # The second half of `x[i] += y`.
        return
    shape, buffer, graph = target.shape, target.buffer, active().graph
    source = fit(source, shape)
    if mask is not None:
        check_broadcasts_to(mask.shape, shape)
    elif _replaces_whole(target, source):
        return buffer.overwrite(source.buffer.held())

    def element(index: Position) -> Value:
        return dtypes.convert(source.broadcast_at(index, shape), source.dtype, target.dtype)

    axes = _axes(buffer.shape, _WRITE_OPERATIONS)
    found = target.view_map.find(axes)
    if found is None:
        return scatter(target, shape, lambda i: i, element, "replace", [], mask)
    written, index = found
    if mask is not None:
        (selected,) = mask.broadcast_at(index, shape)
        written = graph.choose(written, selected, graph.constant("bool", False))
    changes = target.encode(element(index))
    contents = list(buffer.held())
    for part, old in enumerate(buffer.read(axes)):
        if part in changes:
            (contents[part],) = contents_of(buffer.shape, choose(written, (changes[part],), (old,)))
    return buffer.overwrite(contents, target.view_map)


def scatter(
    target: Array,
    domain: Shape,
    position: Callable[[Position], Position],
    element: Callable[[Position], Value],
    combiner: Combiner,
    operands: Sequence[Array],
    mask: Array | None = None,
) -> None:
    """Combines `element(i)` into `target[position(i)]` in order, wherever `mask` holds."""
    check_writable(target, operands)
    graph, index = active().graph, _axes(domain, _WRITE_OPERATIONS)
    places = target.view_map.locate(position(index))
    enabled = None if mask is None else mask.broadcast_at(index, domain)[0]
    changes = target.encode(element(index))
    contents = target.buffer.stages()
    for part, value in changes.items():
        contents[part] = graph.scatter(
            contents[part], lowered_all(domain), places, value, combiner, enabled
        )
    target.buffer.overwrite(contents)
