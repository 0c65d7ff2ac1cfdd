"""Gives tracers Python's operators, and the protocols by which NumPy hands them its calls."""

from __future__ import annotations

from array import array as PackedArray
from typing import Any

import numpy as np

from . import numbers
from .array import Array, Scalar
from .direct import call
from .dispatch import Function
from .errors import refusal
from .operands import is_array_like, weak_type
from .selection import Selection, get_item, set_item
from .tracer import Traced, Tracer, attach, attached

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "matmul": np.matmul,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


def _operate(name: str, ufunc: np.ufunc, a: Traced, b: Traced) -> Traced:
    if type(a) is Array and type(b) in (Array, float):
        return call(ufunc, a, b)
    if weak_type(a) and weak_type(b):
        return numbers.operate(name, ufunc, a, b)
    for this, other in ((a, b), (b, a)):
        if isinstance(other, (Tracer, int, float, complex)):
            continue
        if isinstance(other, (list, tuple, range)):
            if weak_type(this) or (name == "mul" and isinstance(this, Scalar)):
                return NotImplemented  # Python repeats the sequence.
        elif not is_array_like(other) and not isinstance(other, PackedArray):
            return NotImplemented
    if name == "pow" and type(b) is int and b == 2 and type(a) is Array:
        return call(np.square, a)
    return call(ufunc, a, b)


def _define_operator(name: str, ufunc: np.ufunc) -> None:
    stem = name.rstrip("_")
    attach(f"__{stem}__", lambda a, b: _operate(name, ufunc, a, b), Tracer)
    if name in _ARITHMETIC:
        attach(f"__r{stem}__", lambda b, a: _operate(name, ufunc, a, b), Tracer)
        attach(f"__i{stem}__", lambda a, b: call(ufunc, a, b, out=a), Array)
        attach(f"__i{stem}__", lambda a, b: _operate(name, ufunc, a, b), Scalar)
        attach(f"__i{stem}__", lambda a, b: a.update(call(ufunc, a, b)), Selection)


def _define_unary(name: str, ufunc: np.ufunc) -> None:
    def method(x: Traced) -> Traced:
        return numbers.operate(name, ufunc, x) if weak_type(x) else call(ufunc, x)

    attach(f"__{name}__", method, Tracer)


for _name, _ufunc in (_ARITHMETIC | _COMPARISONS).items():
    _define_operator(_name, _ufunc)
for _name, _ufunc in _UNARY.items():
    _define_unary(_name, _ufunc)
attach("__divmod__", lambda a, b: (a // b, a % b), Tracer)
attach("__rdivmod__", lambda b, a: (a // b, a % b), Tracer)
attach("__getitem__", get_item, Array)
attach("__setitem__", set_item, Array)

# ---- NumPy's protocols


@attached("__array_ufunc__", Tracer)
def _array_ufunc(_: Tracer, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Traced:
    return call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)


@attached("__array_function__", Tracer)
def _array_function(_: Tracer, function: Function, types: Any, args: Any, kwargs: Any) -> Traced:
    return call(function, *args, **kwargs)


@attached("__array__", Array, Selection)
def _array(array: Traced, dtype: Any = None, copy: Any = None) -> Any:
    if isinstance(array, Scalar) and array.uniform():
        return np.array(numbers.plain(array), dtype or array.dtype)
    if isinstance(array, Scalar):
        array.refuse(
            "this conversion", "write value.astype(dtype), or name the type: np.float32(value)"
        )
    raise refusal(
        TypeError,
        "a traced array was passed to code that needs its elements, which are not known yet",
        "use the NumPy functions that kernels support, or call that code outside the kernel",
    )
