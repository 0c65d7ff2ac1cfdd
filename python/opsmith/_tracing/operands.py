"""Turns what users pass into traced arrays, with NumPy's promotion and argument conventions."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import Expr
from . import dtypes, stages
from .array import Array, Number, Scalar
from .buffer import Buffer
from .dtypes import INT64, PYTHON_TYPES, DType, Value
from .errors import error, refusal
from .sizes import Index, Shape, Size, SymbolicInt, compare, is_sequence, lowered, same_shape
from .trace import active
from .tracer import Traced, Tracer


def weak_type(value: object) -> type | None:
    """The type of a Python number, or of what stands for one; None for everything else."""
    kind = type(value)
    if kind in PYTHON_TYPES:
        return kind
    if kind is SymbolicInt:
        return int
    return value.apparent_type if type(value) is Number else None


def operand(value: Traced) -> Traced:
    """An array, or a number that is still weak."""
    if isinstance(value, Array) or weak_type(value):
        return value
    return as_array(value)


def result_type(*values: Traced) -> DType:
    """The promoted type of what `operand` gave, and of dtypes."""
    examples = [
        weak() if (weak := weak_type(each)) else getattr(each, "dtype", each) for each in values
    ]
    try:
        return dtypes.supported(np.result_type(*examples))
    except np.exceptions.DTypePromotionError:
        names = " and ".join(str(np.result_type(each)) for each in examples)
        raise error(TypeError, f"{names} have no common type", "convert with astype") from None


def as_array(value: Traced, dtype: DType | None = None) -> Array:
    """As `np.asarray`, except that scalars stay scalars."""
    if isinstance(value, Array) and type(value) is not Number:
        return value if dtype is None or dtype == value.dtype else cast(value, dtype)
    if weak := weak_type(value):
        if dtype is None:
            is_large = type(value) is int and not -(2**63) <= value < 2**63
            dtype = dtypes.supported(np.result_type(value)) if is_large else PYTHON_TYPES[weak]
        return _strong(value, dtype)
    if isinstance(value, np.generic):
        return as_array(Scalar(Buffer.literal(np.asarray(value))), dtype)
    if isinstance(value, range):
        return as_array(_progression(value), dtype)
    if isinstance(value, deque):
        return as_array(list(value), dtype)
    if isinstance(value, (list, tuple)):
        if _is_literal(value):
            return Array(Buffer.literal(np.array(value, dtype)))
        return _gather_items(value, dtype)
    if isinstance(value, (int, float, complex)):  # An enumeration, say.
        return as_array(np.asarray(value)[()], dtype)
    raise _not_an_array(value)


def is_array_like(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _not_an_array(value: object) -> Exception:
    if isinstance(value, Tracer):
        return value.refusal  # type: ignore[attr-defined, no-any-return]
    if is_array_like(value):
        return refusal(
            TypeError,
            "an array reached the kernel by a way that tracing cannot follow, so later changes "
            "to it would be missed",
            "pass it as an argument, or keep it in a global or an attribute that the kernel names",
        )
    return error(
        TypeError,
        f"expected a NumPy array or a number, not a value of type '{type(value).__name__}'",
        "pass np.asarray() of it, with a bool, integer, float or complex dtype",
    )


def _strong(number: Traced, dtype: DType) -> Scalar:
    if isinstance(number, Number):
        if number.dtype.kind == "c" and dtype.kind not in "bc":
            raise dtypes.not_real(dtype)
        value = dtypes.convert(number.at(()), number.dtype, dtype)
        if dtype.kind in "iu" and number.dtype not in (dtype, dtypes.BOOL):
            value = (_checked_to_fit(number, value[0], dtype),)
        return Scalar.holding(dtype, value, number.free)
    if type(number) is SymbolicInt:
        low, high = dtypes.limits(dtype)
        if dtype.kind in "iu" and not low <= number <= high:
            raise dtypes.out_of_bounds(number, dtype)
        scalar = Scalar.holding(dtype, dtypes.cast(index_value(number.expr), dtype))
        scalar.symbolic_int = number if dtype.kind in "iu" else None
        return scalar
    return Scalar.holding(dtype, dtypes.constant(dtype, number))


def _checked_to_fit(number: Number, converted: Expr, dtype: DType) -> Expr:
    """Python numbers, unlike arrays, do not wrap when they become integers."""
    trace, (low, high) = active(), dtypes.limits(dtype)
    graph = trace.graph
    (given,) = number.at(())
    if number.dtype.kind == "f":
        whole = graph.apply("trunc", given)
        least, end = (graph.constant("float64", float(limit)) for limit in (low, high + 1))
        above, below = graph.apply("le", least, whole), graph.apply("lt", whole, end)
    else:
        above, below = graph.apply("le", low, given), graph.apply("le", given, min(high, 2**63 - 1))
    fits = graph.apply("and", above, below)
    if not fits.is_uniform:
        cause = f"a Python number is out of bounds for {dtype}"
        return stages.require(fits, converted, cause, "keep it a NumPy value, and use astype")
    if not trace.branch(fits):
        dtypes.constant(dtype, trace.example(given))  # Raises.
    return converted


def index_value(index: Index) -> Value:
    """An index as an int64 element."""
    graph = active().graph
    return (graph.cast("int64", graph.index(index)),)


def _progression(numbers: range) -> Array:
    array = iota(len(numbers), numbers.start, numbers.step)
    if len(numbers) <= MAX_KNOWN:
        array.buffer.remember(np.array(numbers, INT64))
    return array


#: Constant arrays of up to this many elements are worked out while tracing.
MAX_KNOWN = 4096


def iota(count: Size, start: Size = 0, step: Size = 1) -> Array:
    def element(index: stages.Position) -> Value:
        graph = active().graph
        origin, distance = (as_array(each, INT64).at(())[0] for each in (start, step))
        return (graph.apply("add", graph.apply("mul", index_value(index[0])[0], distance), origin),)

    return stages.tabulate((count,), INT64, element)


def _is_literal(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_is_literal, value))
    return isinstance(value, (int, float, complex, np.generic, range))


def _gather_items(items: Sequence[Traced], dtype: DType | None) -> Array:
    arrays = [as_array(item, dtype) for item in items]
    shape = arrays[0].shape
    if not all(same_shape(each.shape, shape) or each.shape == shape for each in arrays):
        raise error(
            ValueError,
            f"cannot make one array of items with shapes {[each.shape for each in arrays]}",
            "give every item the same shape, for example with np.broadcast_arrays",
        )
    common = dtype or result_type(*{each.dtype for each in arrays})
    rows = [
        each.viewed(each.view_map.rearranged((1, *shape), [None, *range(len(shape))]))
        for each in arrays
    ]
    return join(rows, 0, common)


#: One formula that chooses among hundreds of pieces is slow both to compile and to run.
_JOINED_AT_ONCE = 32


def join(arrays: Sequence[Array], axis: int, dtype: DType) -> Array:
    """Concatenates arrays that are known to fit together."""
    starts: list[Size] = [0]
    for array in arrays:
        starts.append(starts[-1] + array.shape[axis])
    shape = replaced(arrays[0].shape, axis, starts[-1])
    layout = stages.elementwise_layout(shape, arrays)

    def element(index: stages.Position, first: int = 0, end: int = len(arrays)) -> Value:
        if end - first == 1:
            inner = [*index[:axis], index[axis] - lowered(starts[first]), *index[axis + 1 :]]
            return dtypes.convert(arrays[first].at(inner), arrays[first].dtype, dtype)
        middle = (first + end) // 2
        is_before = compare("lt", index[axis], lowered(starts[middle]))
        return stages.choose(is_before, element(index, first, middle), element(index, middle, end))

    if len(arrays) <= 2 * _JOINED_AT_ONCE or stages.free_in(arrays):
        return stages.tabulate(shape, dtype, element, arrays, layout)
    result = stages.tabulate(shape, dtype, lambda _: dtypes.constant(dtype, 0), (), layout)
    for first in range(0, len(arrays), _JOINED_AT_ONCE):
        _place(
            result, join(arrays[first : first + _JOINED_AT_ONCE], axis, dtype), axis, starts[first]
        )
    return result


def _place(target: Array, piece: Array, axis: int, start: Size) -> None:
    def position(index: stages.Position) -> stages.Position:
        return replaced(index, axis, index[axis] + lowered(start))

    stages.scatter(target, piece.shape, position, piece.at, "replace", [piece])


def cast(array: Array, dtype: DType) -> Array:
    """An explicit cast, which rounds halves even if the type stays."""
    result = stages.tabulate(
        array.shape,
        dtype,
        lambda index: dtypes.cast(array.at(index), dtype),
        [array],
        stages.layout_like(array),
    )
    if (elements := array.concrete()) is not None and array.dtype.kind != "c":
        with np.errstate(all="ignore"):
            result.buffer.remember(elements.astype(dtype))
    return stages.as_result(result) if isinstance(array, Scalar) else result


def as_float(value: Traced) -> Traced:
    """An array that is float64 if it was of bools or integers."""
    array = as_array(value)
    return array if dtypes.is_inexact(array.dtype) else cast(array, dtypes.FLOAT64)


def widened(array: Array) -> Array:
    """Halves as float32, for the steps of a function that should not see their precision."""
    return as_array(array, dtypes.working_dtype(array.dtype))


def narrowed(value: Traced, dtype: DType) -> Array:
    """Undoes `widened`: converts to `dtype`, but leaves halves unrounded."""
    array = as_array(value, dtypes.working_dtype(dtype))
    if array.dtype == dtype:
        return array
    return stages.tabulate(array.shape, dtype, array.at, [array], stages.layout_like(array))


def deliver(result: Traced, out: Traced = None, casting: str = "unsafe") -> Array:
    """Returns a function's result as NumPy does, in `out` if there is one."""
    array = as_array(result)
    if isinstance(out, tuple) and len(out) == 1:
        out = out[0]
    if out is None or out is ...:
        return stages.as_result(array) if out is None else stages.copy(array)
    target = destination(out)
    if target.shape != array.shape:
        raise error(
            ValueError,
            f"out has shape {target.shape}, but the result has shape {array.shape}",
            "pass an array of the result's shape",
        )
    dtypes.check_cast(array.dtype, target.dtype, casting)
    stages.assign(target, array)
    return target


def destination(value: object) -> Array:
    if isinstance(value, Array):
        return value
    if isinstance(value, (np.ndarray, Tracer)):
        raise _not_an_array(value)
    raise error(TypeError, f"cannot write to a {type(value).__name__}", "pass an array")


def as_axis(axis: Any, rank: int) -> int:
    number = operator.index(axis)
    if not -rank <= number < rank:
        raise error(
            np.exceptions.AxisError,
            f"axis {number} is out of bounds for array of dimension {rank}",
            "check the array's shape",
        )
    return number % rank


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(as_axis(axis, rank) for axis in (axes if is_sequence(axes) else (axes,)))
    if len(set(result)) != len(result):
        raise error(ValueError, f"repeated axis in {axes}", "name each axis once")
    return result


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
