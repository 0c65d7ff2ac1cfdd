"""NumPy's element types as the core's: halves are worked on in float32, complex ones as pairs."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from .._core import Expr
from .errors import error, refusal
from .trace import active

DType: TypeAlias = np.dtype[Any]
#: One element: an expression of the working type, or a real and an imaginary one.
Value: TypeAlias = tuple[Expr, ...]

BOOL, INT64, UINT64 = np.dtype(bool), np.dtype("int64"), np.dtype("uint64")
FLOAT32, FLOAT64, COMPLEX128 = np.dtype("float32"), np.dtype("float64"), np.dtype("complex128")
PYTHON_TYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}

_HALVES = ("float16", "bfloat16")
_STORAGE = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{name: name for name in ("bool", *_HALVES, "float32", "float64")},
    "complex64": "float32",
    "complex128": "float64",
}


@cache
def storage_name(dtype: DType) -> str:
    """The core's type for an element, or for each part of a complex one, in memory."""
    if dtype.name not in _STORAGE or not dtype.isnative:
        raise refusal(
            TypeError,
            f"dtype {dtype} is not supported in a kernel",
            "use bool, an integer, or a float or complex type with parts of up to 64 bits, in "
            "native byte order",
        )
    return _STORAGE[dtype.name]


@cache
def working_name(dtype: DType) -> str:
    return "float32" if is_half(dtype) else storage_name(dtype)


@cache
def is_half(dtype: DType) -> bool:
    return storage_name(dtype) in _HALVES


@cache
def kind(dtype: DType) -> str:
    """NumPy's letter for the kind, with bfloat16 counted as a float."""
    return "f" if is_half(dtype) else dtype.kind


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def supported(dtype: Any) -> DType:
    result: DType = np.dtype(dtype)
    storage_name(result)
    return result


def part_dtype(dtype: DType) -> DType:
    return np.dtype(storage_name(dtype)) if dtype.kind == "c" else dtype


def working_dtype(dtype: DType) -> DType:
    return FLOAT32 if is_half(dtype) else dtype


@cache
def limits(dtype: DType) -> tuple[Any, Any]:
    """The values below and above which there is no other."""
    if dtype.kind == "b":
        return False, True
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return -np.inf, np.inf


def lowest(dtype: DType) -> Any:
    return limits(dtype)[0]


def out_of_bounds(value: object, dtype: DType) -> OverflowError:
    return error(
        OverflowError,
        f"Python integer {value!r} out of bounds for {dtype}",
        "cast the array to a wider type first",
    )


def not_real(dtype: DType) -> TypeError:
    return error(TypeError, f"cannot convert a complex number to {dtype}", "take its .real")


def constant(dtype: DType, number: Any) -> Value:
    """A Python number as an element, converted as NumPy would."""
    graph = active().graph
    name = storage_name(dtype)
    if dtype.kind == "c":
        return graph.constant(name, float(number.real)), graph.constant(name, float(number.imag))
    if dtype.kind == "b":
        return (graph.constant(name, bool(number)),)
    if isinstance(number, complex):
        raise not_real(dtype)
    if dtype.kind in "iu":
        low, high = limits(dtype)
        if number != number:
            raise error(ValueError, f"cannot convert float NaN to {dtype}", "use a float array")
        if abs(number) == math.inf or not low <= int(number) <= high:
            raise out_of_bounds(number, dtype)
        return (graph.constant(name, int(number)),)
    return (graph.cast(working_name(dtype), graph.constant(name, float(number))),)


def cast(value: Value, dtype: DType) -> Value:
    """Rounds to `dtype`, halves included."""
    graph = active().graph
    name = storage_name(dtype)
    parts = [graph.cast(name, part) for part in value]
    if dtype.kind == "c":
        return parts[0], parts[1] if len(parts) == 2 else graph.constant(name, 0.0)
    if dtype.kind == "b" and len(parts) == 2:
        return (graph.apply("or", *parts),)
    return (graph.cast("float32", parts[0]) if name in _HALVES else parts[0],)


def convert(value: Value, source: DType, target: DType) -> Value:
    """An implicit conversion: a half that stays one is not rounded."""
    return value if source == target else cast(value, target)


def reinterpret(element: Expr, source: DType, target: DType) -> Expr:
    """The same bits as another real type of the same size."""
    graph = active().graph
    stored = graph.cast(storage_name(source), element)
    if BOOL in (source, target):
        return graph.cast(storage_name(target), stored)
    bits = graph.bitcast(storage_name(target), stored)
    return graph.cast(working_name(target), bits)


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if source != target and not np.can_cast(source, target, casting):
        raise error(
            TypeError,
            f"cannot cast from {source} to {target} with casting rule {casting!r}",
            "convert with astype, or write x = x + y instead of x += y",
        )
