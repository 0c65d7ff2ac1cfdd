"""Ends a trace: stores what the function returned or updated, and describes it to the caller."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._core import Expr
from . import dtypes, layouts, stages
from .array import Array, Number, Scalar
from .buffer import Buffer
from .dtypes import DType
from .errors import error
from .operands import as_array
from .regions import small_region
from .sizes import lowered, lowered_all
from .trace import active
from .tracer import Tracer
from .twins import original


class NewArray(NamedTuple):
    """Dense memory for the caller to allocate. A complex array also fills `slot + 1`."""

    slot: int
    dtype: DType
    shape: tuple[Expr | int, ...]
    strides: tuple[Expr | int, ...]


class Argument(NamedTuple):
    """The caller's own object, for which `Trace.array` or `Trace.view` gave `array`."""

    array: Array


class Result(NamedTuple):
    """`Outcome.arrays[position]`; if 0-d, maybe as a NumPy scalar or a Python number."""

    position: int
    form: Literal["array", "scalar", "number"]


class ViewOf(NamedTuple):
    """A view whose first element is `offset` bytes after that of `base`."""

    base: Argument | Result
    dtype: DType
    offset: Expr | int
    shape: tuple[Expr | int, ...]
    strides: tuple[Expr | int, ...]
    writable: bool


class Constant(NamedTuple):
    """Something that was not traced: the same at every call."""

    value: object


Leaf: TypeAlias = Argument | Result | ViewOf | Constant


class Outcome(NamedTuple):
    arrays: list[NewArray]
    leaves: list[Leaf]


def finish(leaves: Sequence[object]) -> Outcome:
    """Completes the current trace's graph and conditions, given the flattened return value."""
    trace = active()
    returned = {id(leaf): _as_returned(leaf) for leaf in leaves if isinstance(leaf, Tracer)}
    by_buffer: dict[Buffer, list[Array]] = defaultdict(list)
    for array in returned.values():
        by_buffer[array.buffer].append(array)

    arrays: list[NewArray] = []
    described: dict[int, Leaf] = {}
    for buffer, views in by_buffer.items():
        described.update(zip(map(id, views), _describe(buffer, views, arrays), strict=True))
    for buffer in dict.fromkeys(argument.buffer for argument in trace.arguments):
        if buffer.is_written:
            _update(buffer)
    if trace.has_writes or any(isinstance(leaf, ViewOf) for leaf in described.values()):
        for condition in trace.layout_conditions:
            trace.assume(condition)
    return Outcome(
        arrays,
        [
            described[id(returned[id(leaf)])] if id(leaf) in returned else _constant(leaf)
            for leaf in leaves
        ],
    )


def _update(buffer: Buffer) -> None:
    graph, region = active().graph, small_region(buffer.shape, buffer.writes)
    for source, stage in zip(buffer.inputs, stored_stages(buffer), strict=True):
        if region is None:
            graph.update(source, stage)
        else:
            domain = lowered_all(region.shape)
            graph.update_part(source, stage, domain, region.locate(graph.axes(domain)))


def _constant(value: object) -> Constant:
    if isinstance(value, np.ndarray):
        as_array(value)  # Refuses it.
    return Constant(original(value))


def _as_returned(leaf: Tracer) -> Array:
    if isinstance(leaf, Array):
        array = leaf
    else:
        scalar = as_array(leaf)
        array = Number.holding(scalar.dtype, scalar.at(()))
    if array.buffer.trace is not active():
        array.buffer.use()  # Refuses it.
    if array.free:
        raise error(
            ValueError,
            "the result depends on an axis that was never reduced",
            "reduce over it with opsmith.sum(..., over=axis)",
        )
    return stages.copy(array) if array.view_map.depends_on_data else array


def _describe(buffer: Buffer, views: list[Array], arrays: list[NewArray]) -> list[Leaf]:
    """The leaves that share one buffer. Adds the memory that they need to `arrays`."""
    if buffer.inputs:
        arguments = [each for each in active().arguments if each.buffer is buffer]
        return [
            Argument(view)
            if any(view is each for each in arguments)
            else _view_of(Argument(arguments[0]), view)
            for view in views
        ]
    first = views[0]
    if len(views) == 1:  # Nobody can tell that it was a view, so only its elements are stored.
        layout = stages.layout_like(first)
        arrays.append(
            _store(stages.copy(first).buffer, None if layout.is_incidental else layout.order)
        )
        is_scalar = isinstance(first, Scalar)
        form = "number" if isinstance(first, Number) else "scalar" if is_scalar else "array"
        return [Result(len(arrays) - 1, form)]  # type: ignore[arg-type]
    arrays.append(_store(buffer, buffer.layout.order))
    whole = Result(len(arrays) - 1, "array")
    owner = next((view for view in views if view.is_whole), None)
    return [whole if view is owner else _view_of(whole, view) for view in views]


def _view_of(base: Argument | Result, view: Array) -> ViewOf:
    shape, strides = tuple(lowered_all(view.shape)), tuple(lowered_all(view.strides))
    return ViewOf(base, view.dtype, lowered(view.offset), shape, strides, view.writable)


def stored_stages(buffer: Buffer) -> list[int]:
    """Each part as a stage of the type that it has in memory."""
    graph, extents = active().graph, lowered_all(buffer.shape)
    last_use = buffer.last_use  # Storing is not a use by the function.
    value = buffer.read(graph.axes(extents))
    buffer.last_use = last_use
    storage = dtypes.storage_name(buffer.dtype)
    return [graph.map(extents, graph.cast(storage, part)) for part in value]


def _store(buffer: Buffer, order: layouts.Order) -> NewArray:
    graph = active().graph
    strides = lowered_all(layouts.dense_strides(buffer.shape, buffer.dtype.itemsize, order))
    slots = [graph.result(stage, strides) for stage in stored_stages(buffer)]
    return NewArray(slots[0], buffer.dtype, tuple(lowered_all(buffer.shape)), tuple(strides))
