"""The functions and methods that a script may call, apart from the user's own."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from .._tracing import Array, dtypes, error, original, twin
from .._tracing.array import Number, Scalar
from .._tracing.operands import as_array, weak_type
from .._tracing.twins import Twin
from . import arithmetic, indexing
from .arithmetic import elementwise, reduce
from .emitter import Emitter
from .values import INSIDE, Position, View, integer, is_scalar, parts_of, unsupported


class Intrinsic:
    """A Python function of the tracer's scalars and of constants, run as a script is translated."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def as_view(emit: Emitter, value: Any) -> View:
    """Nested lists and tuples of scalars become formulas."""
    if isinstance(value, View):
        return value
    array = as_array(emit.hold(value))
    if not array.free:
        outer = emit.enter(array if array.shape else array[...], "constant")
        return View(outer.dtype, outer.shape, outer.read)
    return View(array.dtype, tuple(map(emit.graph.index, array.shape)), array.at)


def _dtype(given: Any, default: Any) -> dtypes.DType:
    return dtypes.supported(default if given is None else original(given))


def _empty(emit: Emitter, shape: Any, dtype: Any = None, order: str = "C") -> View:
    sizes = tuple(map(emit.size, shape if isinstance(shape, tuple | list) else [shape]))
    for size in sizes:
        is_valid = emit.graph.apply("le", 0, size)
        emit.steps.require(
            is_valid, "ValueError", "negative dimensions are not allowed", "check the shape"
        )
    return emit.empty("array", _dtype(dtype, float), sizes)


def _full(emit: Emitter, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> View:
    default = fill_value.dtype if isinstance(fill_value, View) else as_array(fill_value).dtype
    array = _empty(emit, shape, _dtype(dtype, default))
    indexing.assign(emit, array, fill_value)
    return array


def _filled_with(value: int) -> Callable[..., View]:
    def make(emit: Emitter, shape: Any, dtype: Any = None, order: str = "C") -> View:
        return _full(emit, shape, value, _dtype(dtype, float))

    return make


def _like(make: Callable[..., View], values: int = 0) -> Callable[..., View]:
    def made(emit: Emitter, model: Any, *args: Any, shape: Any = None, **options: Any) -> View:
        view = as_view(emit, model)
        given = args[values] if len(args) > values else options.pop("dtype", None)
        sizes = tuple(map(integer, view.shape)) if shape is None else shape
        return make(emit, sizes, *args[:values], dtype=_dtype(given, view.dtype), **options)

    return made


def _converted(emit: Emitter, value: Any, dtype: Any = None, *, copy: Any = True) -> View:
    view = as_view(emit, value)
    wanted = _dtype(dtype, view.dtype)
    if wanted == view.dtype and not copy:
        return view
    return View(
        wanted, view.shape, lambda at: dtypes.cast(view.read(at), wanted), sources=view.leaves()
    )


def _contiguous(emit: Emitter, value: Any, dtype: Any = None) -> View:
    view = _converted(emit, value, dtype, copy=False)
    if view.is_dense or view.storage is None:
        return view
    is_argument = any(view is each for each in emit.sharing.arguments)
    return _converted(emit, view) if is_argument else arithmetic.maybe_view(view)


def _arange(emit: Emitter, *bounds: Any, dtype: Any = None) -> Any:
    if not any(isinstance(each, Scalar) for each in bounds):
        return as_view(emit, twin(np.arange)(*bounds, dtype=dtype))
    if len(bounds) > 2:
        raise unsupported("np.arange with a step and a bound that varies", "scale np.arange(n)")
    first, end = map(emit.size, (0, *bounds)[-2:])
    wanted = _dtype(dtype, np.int64)
    length = emit.graph.apply("max", end - first, 0)
    return View(wanted, (length,), lambda at: parts_of(integer(first + at[0], Scalar), wanted))


def _eye(emit: Emitter, rows: Any, columns: Any = None, dtype: Any = None) -> View:
    wanted = _dtype(dtype, float)

    def read(index: Position) -> dtypes.Value:
        return dtypes.cast((emit.graph.apply("eq", *index),), wanted)

    return View(wanted, (emit.size(rows), emit.size(rows if columns is None else columns)), read)


def _length(emit: Emitter, value: Any) -> Any:
    if not isinstance(value, View):
        return len(value)
    if not value.shape:
        raise error(TypeError, "an array with no axes has no len()", "use its size")
    return integer(value.shape[0])


def _python_extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps the first item unless a later one beats it, which NaN never does."""

    def pick(best: Any, other: Any) -> Any:
        if not isinstance(best, Scalar) and not isinstance(other, Scalar):
            return function(best, other)
        dtype = twin(np.result_type)(best, other)
        a, b = as_array(best, dtype), as_array(other, dtype)
        if dtype.kind in "iu":
            picked = twin(np.maximum if function is max else np.minimum)(a, b)
        else:
            picked = twin(np.where)(
                operator.gt(b, a) if function is max else operator.lt(b, a), b, a
            )
        kind = Number if weak_type(best) and weak_type(other) else Scalar
        return kind.holding(dtype, picked.at(()), INSIDE)

    def extreme(emit: Emitter, *items: Any) -> Any:
        if len(items) > 1 or not isinstance(items[0], View):
            values = items if len(items) > 1 else items[0]
            if not all(map(is_scalar, values)):
                raise error(
                    ValueError, "min and max compare scalars", "use np.minimum or np.maximum"
                )
            return functools.reduce(pick, values)
        view = items[0]
        if len(view.shape) != 1:
            raise error(ValueError, "min and max take an array with one axis", "use its method")
        first = indexing.subscript(emit, view, 0).at(())
        return arithmetic.accumulate(
            emit, (), view.shape, view.dtype, first, lambda best, _, at: pick(best, view.at(at))
        )

    return extreme


def _whole(function: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    """For the functions that round to a Python int."""

    def rounded(emit: Emitter, value: Any, *digits: Any) -> Any:
        if not isinstance(value, Scalar):
            return function(value, *digits)
        if digits:
            return twin(np.round)(value, *digits)
        return twin(int)(twin(ufunc)(value) if dtypes.is_inexact(value.dtype) else value)

    return rounded


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda emit, a, axis=None, dtype=None: reduce(
        emit, ufunc, as_view(emit, a), axis, original(dtype)
    )


def _python_sum(emit: Emitter, items: Any, start: Any = 0) -> Any:
    if not isinstance(items, View):
        return functools.reduce(functools.partial(elementwise, emit, operator.add), items, start)
    dtype = twin(np.result_type)(start, items.dtype)
    return elementwise(emit, operator.add, start, reduce(emit, np.add, items, 0, dtype))


def _on_view(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    return lambda emit, a, *args, **kwargs: function(
        emit, *fixed, as_view(emit, a), *args, **kwargs
    )


def _norm(emit: Emitter, view: View) -> Any:
    squares = elementwise(emit, lambda x: abs(x * 1.0) ** 2, view)
    return twin(np.sqrt)(reduce(emit, np.add, squares))


def _sizes(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


#: By the function's identity. Each takes the emitter, and then the function's own arguments.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.empty: _empty,
    np.zeros: _filled_with(0),
    np.ones: _filled_with(1),
    np.full: _full,
    np.empty_like: _like(_empty),
    np.zeros_like: _like(_filled_with(0)),
    np.ones_like: _like(_filled_with(1)),
    np.full_like: _like(_full, values=1),
    np.array: _converted,
    np.asarray: functools.partial(_converted, copy=False),
    np.ascontiguousarray: _contiguous,
    np.copy: lambda emit, a, order="K": _converted(emit, a),
    np.astype: _converted,
    np.arange: _arange,
    np.eye: _eye,
    np.identity: lambda emit, n, dtype=None: _eye(emit, n, dtype=dtype),
    np.sum: _reduction(np.add),
    np.prod: _reduction(np.multiply),
    np.max: _reduction(np.maximum),
    np.amax: _reduction(np.maximum),
    np.min: _reduction(np.minimum),
    np.amin: _reduction(np.minimum),
    np.any: _reduction(np.logical_or),
    np.all: _reduction(np.logical_and),
    np.mean: _on_view(arithmetic.mean),
    np.var: _on_view(arithmetic.variance),
    np.std: lambda emit, a: twin(np.sqrt)(arithmetic.variance(emit, as_view(emit, a))),
    np.argmax: _on_view(arithmetic.position_of, np.maximum),
    np.argmin: _on_view(arithmetic.position_of, np.minimum),
    np.linalg.norm: _on_view(_norm),
    np.dot: arithmetic.matmul,
    np.matmul: arithmetic.matmul,
    np.transpose: lambda emit, a, *axes: arithmetic.transposed(emit, a, _sizes(axes) or None),
    np.reshape: lambda emit, a, *sizes: arithmetic.reshaped(emit, a, _sizes(sizes)),
    np.ravel: lambda emit, a: arithmetic.reshaped(emit, a, [-1]),
    np.shape: lambda emit, a: tuple(map(integer, as_view(emit, a).shape)),
    len: _length,
    min: _python_extreme(min),
    max: _python_extreme(max),
    sum: _python_sum,
    any: _reduction(np.logical_or),
    all: _reduction(np.logical_and),
    round: _whole(round, np.rint),
    math.floor: _whole(math.floor, np.floor),
    math.ceil: _whole(math.ceil, np.ceil),
    math.trunc: _whole(math.trunc, np.trunc),
    divmod: lambda emit, a, b: tuple(
        elementwise(emit, each, a, b) for each in (operator.floordiv, operator.mod)
    ),
}
_ELEMENTWISE = {abs, pow, np.where, np.clip, np.round, np.real, np.imag, np.nan_to_num, np.sinc}
_SCALAR_TYPES = (int, float, bool, complex)
_METHODS = (
    "sum prod max min any all mean var std argmax argmin dot transpose reshape ravel copy astype"
)


def _is_known(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_known, value))
    return not isinstance(value, View | Scalar)


def call(emit: Emitter, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, Intrinsic):
        return elementwise(emit, functools.partial(function.function, **kwargs), *args)
    plain = original(function)
    name = getattr(plain, "__name__", type(plain).__name__)
    if plain in _FUNCTIONS:
        return _FUNCTIONS[plain](emit, *args, **kwargs)
    if plain in _SCALAR_TYPES or getattr(plain, "__module__", None) == "math":
        if any(isinstance(each, View) and each.shape for each in args):
            raise error(TypeError, f"{name} takes a number, not an array", "use NumPy's function")
        if isinstance(twin(plain), Twin):
            return elementwise(emit, twin(plain), *args)
    is_numpy_type = isinstance(plain, type) and issubclass(plain, np.generic)
    if (
        isinstance(plain, np.ufunc) or plain in _ELEMENTWISE or is_numpy_type
    ) and "out" not in kwargs:
        if isinstance(plain, np.ufunc) and len(args) > plain.nin:
            raise unsupported(f"{name} with an array for its result", "assign to out[...]")
        result = elementwise(emit, functools.partial(twin(plain), **kwargs), *args)
        return as_view(emit, result).at(()) if type(result) is Array else result
    if plain in (tuple, list, isinstance, slice) and not any(isinstance(x, View) for x in args):
        return twin(plain)(*args)
    is_library = isinstance(function, Twin | BuiltinFunctionType) or plain is np.dtype
    if not is_library or plain is print or not _is_known([*args, *kwargs.values()]):
        raise unsupported(
            f"calling {name}", "write it as loops, or call it in a kernel around the script"
        )
    result = function(*map(original, args), **kwargs)
    return as_view(emit, result) if type(result) is Array else emit.enter(result, name)


def attribute(emit: Emitter, view: View, name: str) -> Any:
    match name:
        case "shape":
            return tuple(map(integer, view.shape))
        case "size":
            return integer(arithmetic.count(emit, view.shape))
        case "ndim":
            return len(view.shape)
        case "dtype":
            return view.dtype
        case "itemsize":
            return view.dtype.itemsize
        case "T":
            return arithmetic.transposed(emit, view)
        case "flat":
            return arithmetic.reshaped(emit, view, [-1], always_shares=True)
        case "real" if view.dtype.kind != "c":
            return view
        case "real" | "imag":
            part = elementwise(emit, operator.attrgetter(name), view)
            return arithmetic.maybe_view(part) if isinstance(part, View) else part
        case "fill":
            return Method(lambda value: indexing.assign(emit, view, value))
        case "flatten":
            return Method(lambda: _converted(emit, arithmetic.reshaped(emit, view, [-1])))
    if name not in _METHODS.split():
        raise unsupported(f"an array's {name}", "write it as loops, or use it outside the script")
    return Method(functools.partial(_FUNCTIONS[getattr(np, name)], emit, view))


class Method:
    """Of an array, bound to it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
