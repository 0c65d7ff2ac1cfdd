"""Gives tracers Python's conversions to numbers, truth values, text and sequences."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from . import dtypes, numbers
from .array import Array, Number, Scalar
from .dispatch import call, xp
from .errors import UnknownValueError, error
from .operands import as_array
from .selection import Selection, get_item
from .sizes import SymbolicInt
from .trace import active
from .tracer import Traced, attach, attached


def _only_element(array: Array) -> Array:
    if array.size != 1:
        raise error(
            TypeError,
            f"an array of shape {array.shape} cannot be converted to a Python number",
            "index or reduce it first",
        )
    return as_array(xp.reshape(array, ()))


@attached("__bool__", Array)
def _bool(array: Array) -> bool:
    remedy = "use np.where(condition, a, b), and & | ~ in place of and, or, not"
    if array.size != 1:
        cause = f"the truth value of an array of shape {array.shape} is ambiguous"
        raise error(UnknownValueError, cause, remedy)
    value = _only_element(array).uniform()
    if value is None:
        array.refuse("a Python if, while, and, or or not", remedy)
    return active().branch(dtypes.cast(value, dtypes.BOOL)[0])


@attached("__index__", Array)
def _index(array: Array) -> int:
    if array.shape or array.dtype.kind not in "iu":
        raise error(
            TypeError,
            f"{array!r} cannot be interpreted as an integer",
            "convert it with int(), or divide with //",
        )
    return operator.index(numbers.plain(array, "a size, axis, loop bound or list index"))


for _type in (int, float, complex):
    attach(f"__{_type.__name__}__", lambda x, to=_type: to(numbers.plain(_only_element(x))), Array)
for _ufunc in (np.floor, np.ceil, np.trunc):
    attach(f"__{_ufunc.__name__}__", lambda x, f=_ufunc: numbers.to_int(call(f, x)), Scalar)


@attached("__round__", Scalar)
def _round(scalar: Scalar, digits: int | None = None) -> Traced:
    if digits is None:
        return numbers.to_int(xp.round(scalar))
    if isinstance(scalar, Number):  # Python rounds in decimal, which NumPy only approximates.
        return round(numbers.plain(scalar, "round() to decimals"), digits)
    return xp.round(scalar, digits)


@attached("__format__", Scalar)
def _format(scalar: Scalar, spec: str) -> str:
    if not scalar.uniform():
        return repr(scalar)
    value = numbers.plain(scalar)
    return format(value if isinstance(scalar, Number) else scalar.dtype.type(value), spec)


attach("__str__", lambda scalar: format(scalar), Scalar)


@attached("item", Array)
def _item(array: Array, *index: Any) -> Traced:
    if len(index) == 1 and not isinstance(index[0], tuple):
        return numbers.weakened(array.ravel()[index[0]])
    return numbers.weakened(_only_element(get_item(array, index[0] if len(index) == 1 else index)))


@attached("tolist", Array)
def _tolist(array: Array) -> Traced:
    return [row.tolist() for row in array] if array.shape else array.item()


@attached("__len__", Array)
def _len(array: Array) -> int:
    return operator.index(length(array))


def length(array: Traced) -> Traced:
    if not array.ndim:
        raise error(TypeError, "a 0-d array or scalar has no length", "use np.atleast_1d")
    return array.shape[0]


@attached("__iter__", Array)
def _iter(array: Array) -> Iterator[Traced]:
    return (get_item(array, position) for position in range(len(array)))


@attached("__contains__", Array)
def _contains(array: Array, value: Traced) -> bool:
    return bool(xp.any(xp.equal(array, value)))


def _refuse_selection(selection: Selection, *_: object) -> NoReturn:
    raise selection.refusal


for _name in ("bool", "len", "iter"):
    attach(f"__{_name}__", _refuse_selection, Selection)


attach("__hash__", None, Array, Selection)
attach("__hash__", lambda scalar: hash(numbers.plain(scalar, "a key")), Scalar)
attach(
    "__round__", lambda n, digits=None: n if digits is None else round(int(n), digits), SymbolicInt
)
attach("__floor__", lambda n: n, SymbolicInt)
attach("__ceil__", lambda n: n, SymbolicInt)
