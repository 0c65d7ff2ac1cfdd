"""Index notation: arrays given by a formula for one element."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import dtypes, stages
from .array import Array, Scalar
from .buffer import Buffer, contents_of
from .dispatch import call, xp
from .dtypes import INT64
from .errors import error
from .operands import as_array, index_value
from .sizes import Size, as_shape, lowered, lowered_all
from .trace import active
from .tracer import Traced


class Axis(Scalar):
    """An int64 index that runs from zero up to an extent."""

    __slots__ = ("extent", "variable")

    def __init__(self, extent: Size, name: str) -> None:
        self.extent = extent
        self.variable = active().graph.variable(name, lowered(extent))
        # Tracers cannot be members of a set, as their == is elementwise.
        free = frozenset({object()})
        super().__init__(Buffer(INT64, (), index_value(self.variable), free=free))


def axis(extent: Traced, name: str = "k") -> Traced:
    """An index from 0 to `extent - 1`, to reduce over with `sum`, `prod`, `max` or `min`."""
    shape = as_shape(extent)
    if len(shape) != 1:
        raise error(TypeError, f"an axis has one extent, not {shape}", "make an axis for each")
    return Axis(shape[0], name)


def compute(shape: Traced, element: Callable[..., Traced], dtype: Any = None) -> Traced:
    """The array whose element `[i, j, ...]` is `element(i, j, ...)`.

    The indices are int64 scalars. An index that is negative or too large raises IndexError, unless
    it is in the arm of a `where` that is not taken. A tuple of elements gives a tuple of arrays.
    """
    trace = active()
    axes = [Axis(extent, f"i{position}") for position, extent in enumerate(as_shape(shape))]
    trace.compute_depth += 1
    try:
        value = element(*axes)
    except TypeError as problem:
        if problem.__traceback__ is None or problem.__traceback__.tb_next is not None:
            raise
        remedy = f"give it {len(axes)} parameters, one for each axis"
        raise error(TypeError, f"cannot call the formula of compute: {problem}", remedy) from None
    finally:
        trace.compute_depth -= 1
    wanted = None if dtype is None else dtypes.supported(dtype)
    if isinstance(value, tuple):
        return tuple(_tabulate(axes, as_array(each, wanted)) for each in value)
    return _tabulate(axes, as_array(value, wanted))


def _tabulate(axes: list[Axis], element: Array) -> Array:
    if element.shape:
        raise error(
            ValueError,
            f"the formula of compute gave an array of shape {element.shape}, not one element",
            "index every axis, or add those axes to the shape of compute",
        )
    return close(axes, element)


def close(axes: list[Axis], array: Array) -> Array:
    """Turns indices that `array` depends on into leading axes."""
    trace = active()
    trace.locate()
    shape = (*(each.extent for each in axes), *array.shape)
    index = trace.graph.axes(lowered_all(shape))
    own = dict(zip((each.variable for each in axes), index, strict=False))
    value = tuple(trace.graph.substitute(part, own) for part in array.at(index[len(axes) :]))
    free = array.free - stages.free_in(axes)
    return Array(Buffer(array.dtype, shape, contents_of(shape, value, free), free=free))


def _reduce(function: Callable[..., Any], term: Traced, over: Traced) -> Traced:
    axes = list(over) if isinstance(over, Sequence) else [over]
    if not all(isinstance(each, Axis) for each in axes) or len(set(map(id, axes))) != len(axes):
        raise error(
            TypeError,
            "over= takes an axis or a tuple of different axes",
            "make one with opsmith.axis(extent); for an array's own axes, use NumPy's reductions",
        )
    array = as_array(term)
    is_extreme = function in (np.max, np.min)
    if array.dtype.kind == "c" and function is not np.sum:
        raise error(
            TypeError, "only sums run over an axis of complex terms", "use np.prod or np.max"
        )
    if is_extreme and builtins.any(each.extent == 0 for each in axes):
        raise error(ValueError, "an empty axis has no greatest or least term", "check its extent")
    dtype = array.dtype if is_extreme else xp.sum(xp.zeros((), array.dtype)).dtype
    combiner: Any = {np.sum: "sum", np.prod: "product", np.max: "max", np.min: "min"}[function]
    graph = active().graph
    variables = [each.variable for each in axes if each.variable.constant is None]
    active().locate()
    terms = dtypes.convert(array.at(graph.axes(lowered_all(array.shape))), array.dtype, dtype)
    value = tuple(
        graph.reduction(combiner, part, variables) if variables else part for part in terms
    )
    free = array.free - stages.free_in(axes)
    buffer = Buffer(dtype, array.shape, contents_of(array.shape, value, free), free=free)
    return stages.as_result(Array(buffer))


def sum(term: Traced, over: Traced) -> Traced:
    """The sum of `term` over one `axis` or a tuple of them, in the type that `np.sum` gives."""
    return _reduce(np.sum, term, over)


def prod(term: Traced, over: Traced) -> Traced:
    """The product of `term` over one `axis` or a tuple of them."""
    return _reduce(np.prod, term, over)


def max(term: Traced, over: Traced) -> Traced:
    """The greatest `term` over one `axis` or a tuple of them; NaN if there is one."""
    return _reduce(np.max, term, over)


def min(term: Traced, over: Traced) -> Traced:
    """The least `term` over one `axis` or a tuple of them; NaN if there is one."""
    return _reduce(np.min, term, over)


def where(condition: Traced, if_true: Traced, if_false: Traced) -> Traced:
    """`np.where`. Inside `compute`, the arm that is not taken is neither loaded nor checked."""
    return call(np.where, condition, if_true, if_false)
