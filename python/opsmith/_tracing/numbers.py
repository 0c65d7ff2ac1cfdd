"""Python's own arithmetic, for operands that are all Python numbers or stand for them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from . import sizes
from .array import Array, Number
from .dtypes import BOOL, FLOAT64, INT64
from .errors import error
from .operands import as_array, weak_type
from .sizes import SymbolicInt
from .trace import active
from .tracer import Traced, Tracer
from .ufuncs import apply

_SIZE_ARITHMETIC = frozenset({"add", "sub", "mul", "floordiv", "mod"})
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
_MAX_MULTIPLIED_OUT = 4


def weakened(scalar: Array, python_type: type | None = None) -> Traced:
    """The only element of an array as a Python number, as far as one can be had."""
    scalar = as_array(scalar, np.dtype(python_type or _python_type(scalar)))
    number = Number.holding(scalar.dtype, scalar.at([0] * scalar.ndim), scalar.free)
    value = number.uniform()
    is_constant = value is not None and all(part.constant is not None for part in value)
    if is_constant or (value is not None and number.dtype.kind in "bi"):
        return plain(number)
    return number


def to_int(scalar: Array) -> Traced:
    """`int(scalar)`."""
    if scalar.uniform() and not abs(as_array(scalar, FLOAT64)) < 2.0**63:
        return int(plain(scalar))  # Too big for int64, or an error.
    return weakened(scalar, int)


def _python_type(scalar: Array) -> type:
    return {"b": bool, "i": int, "u": int, "c": complex}.get(scalar.dtype.kind, float)


def plain(value: Traced, need: str = "a Python number") -> Any:
    """The value in this call, which every other call must then share."""
    if not isinstance(value, Tracer):
        return value
    if isinstance(value, SymbolicInt):
        return operator.index(value)
    array = as_array(value)
    parts = array.uniform()
    if parts is None:
        array.refuse(need, "keep it an array, and use NumPy's functions on it")
    trace, examples = active(), []
    for part in parts:
        examples.append(trace.example(part))
        fixed = trace.graph.constant(part.dtype, examples[-1])
        if part.dtype.startswith("float"):  # By bits, for the sake of NaN and signed zeros.
            bits = part.dtype.replace("float", "int")
            part, fixed = trace.graph.bitcast(bits, part), trace.graph.bitcast(bits, fixed)
        trace.assume(trace.graph.apply("eq", part, fixed))
    return complex(*examples) if len(examples) == 2 else examples[0]


def operate(name: str, ufunc: np.ufunc, *operands: Traced) -> Traced:
    """The operator called `name` in the `operator` module, of which `ufunc` is NumPy's form."""
    if name != "truediv" and all(type(each) in (int, bool, SymbolicInt) for each in operands):
        return _operate_on_sizes(name, *(int(n) if type(n) is bool else n for n in operands))
    if name in ("lt", "le", "gt", "ge") and complex in map(weak_type, operands):
        raise error(TypeError, "Python's complex numbers have no order", "compare their abs()")
    # A comparison that depends on array data is a tracer, never True.
    if name in ("truediv", "floordiv", "mod") and (operands[1] == 0) is True:
        raise error(ZeroDivisionError, "division by zero", "check the divisor first")
    if name == "pow" and _is_unlike_numpy(*operands):
        return plain(operands[0]) ** plain(operands[1])
    arrays = [as_array(each) for each in operands]
    if name not in ("and_", "or_", "xor"):
        arrays = [as_array(each, INT64) if each.dtype == BOOL else each for each in arrays]
    if name == "pow" and weak_type(operands[1]) is int and (operands[1] < 0) is True:
        arrays[1] = as_array(arrays[1], FLOAT64)
    result = apply(ufunc, *arrays)
    if name == "pow" and result.uniform() and apply(np.isinf, result):
        return plain(operands[0]) ** plain(operands[1])  # Python raises on overflow.
    return weakened(result)


def _is_unlike_numpy(base: Traced, exponent: Traced) -> bool:
    """Whether Python's power of real numbers is complex, or an error."""
    if complex in (weak_type(base), weak_type(exponent)):
        return False
    if weak_type(exponent) is float and (exponent % 1 != 0) is True and (base < 0) is True:
        return True
    return (exponent < 0) is True and (base == 0) is True


def _operate_on_sizes(name: str, a: Traced, b: Traced = None) -> Traced:
    if name in _SIZE_ARITHMETIC:
        return sizes.arithmetic(name, a, b)
    if name in _COMPARISONS:
        if name in ("gt", "ge"):
            return sizes.holds("lt" if name == "gt" else "le", b, a)
        return not sizes.holds("eq", a, b) if name == "ne" else sizes.holds(name, a, b)
    if b is None:
        if name == "abs":
            return sizes.extreme("max", a, 0 - a)
        return a if name == "pos" else 0 - a if name == "neg" else -1 - a
    if name == "pow" and type(b) is int and 0 <= b <= _MAX_MULTIPLIED_OUT:
        return math.prod([a] * b)
    if name in ("lshift", "rshift") and type(b) is int and 0 <= b < 64:
        return a * 2**b if name == "lshift" else a // 2**b
    if name == "and_" and type(b) is int and b >= 0 and b & (b + 1) == 0:
        return a % (b + 1)
    return getattr(operator, name)(plain(a), plain(b))
