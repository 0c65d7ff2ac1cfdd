"""Gives tracers the methods and attributes of NumPy's arrays."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from . import dtypes, layouts, numbers, stages
from .array import Array, Number, Scalar
from .dispatch import Function, call, xp
from .errors import data_dependent_shape, is_users, refusal, unsupported
from .selection import Selection, set_item
from .trace import active
from .tracer import Traced, attach, attached

#: Methods that are the function of the same name, with the array as its first argument.
_FORWARDED = (
    "all any argmax argmin choose conj conjugate cumprod cumsum diagonal dot max mean min prod put "
    "ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
).split()
#: And those that are forwarded only so that the function is refused by name.
REFUSED = ("argpartition", "argsort", "nonzero", "partition", "sort")


def _forward(name: str) -> None:
    def method(array: Traced, /, *args: Any, **kwargs: Any) -> Traced:
        result = call(getattr(np, name), array, *args, **kwargs)
        if name in ("partition", "sort"):  # Of constants, as nothing else gets this far.
            return set_item(array, ..., result)
        return array if name.startswith("conj") and array.dtype.kind != "c" else result

    attach(name, method, Array, Selection)


for _name in (*_FORWARDED, *REFUSED):
    _forward(_name)


@attached("__getattr__", Array, Selection)
def _getattr(array: Traced, name: str) -> NoReturn:
    if name.startswith("_") or not hasattr(np.ndarray, name):
        raise AttributeError(f"{array!r} has no attribute {name!r}")
    if isinstance(array, Selection):
        raise data_dependent_shape(f"x[mask].{name}")
    raise refusal(AttributeError, f"ndarray.{name} is not supported in a kernel", "use it outside")


# ---- Methods that differ from the function of the same name, or have none


@attached("astype", Array, Selection)
def _astype(
    array: Traced,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Traced:
    dtypes.check_cast(array.dtype, np.dtype(dtype), casting)
    result = xp.astype(array, dtype, copy=copy)
    return result if order == "K" else xp.asarray(result, order=order)


@attached("clip", Array, Selection)
def _clip(
    array: Traced, min: Traced = None, max: Traced = None, *args: Any, **options: Any
) -> Traced:
    return xp.clip(array, min, max, *args, **options)


@attached("copy", Array, Selection)
def _copy(array: Traced, order: str = "C") -> Traced:
    return array if isinstance(array, Scalar) else xp.copy(array, order=order)


attach("__copy__", lambda array: array.copy("K"), Array)
attach("__deepcopy__", lambda array, memo: array.copy("K"), Array)


@attached("reshape", Array, Selection)
def _reshape(array: Array, *shape: Any, **options: Any) -> Traced:
    return xp.reshape(array, shape[0] if len(shape) == 1 else shape, **options)


@attached("transpose", Array)
def _transpose(array: Array, *axes: Any) -> Traced:
    return xp.transpose(array, axes[0] if len(axes) == 1 else axes or None)


@attached("flatten", Array, Selection)
def _flatten(array: Array, order: str = "C") -> Traced:
    return xp.copy(xp.ravel(array, order))


@attached("fill", Array)
def _fill(array: Array, value: Traced) -> None:
    set_item(array, ..., value)


@attached("view", Array)
def _view(array: Array, dtype: Any = None) -> Traced:
    wanted = array.dtype if dtype is None or dtype is np.ndarray else dtypes.supported(dtype)
    kinds = {array.dtype.kind, wanted.kind}
    if wanted != array.dtype and (wanted.itemsize != array.itemsize or "c" in kinds):
        raise unsupported(
            f"a view of {array.dtype} as {wanted}", "view it as a real type of one size"
        )
    # NumPy's copies keep their byte order, so any array of the trace may be affected.
    if dtype is not None and (name := active().swapped_argument) and is_users(sys._getframe(1)):
        raise unsupported(
            f"a view as another dtype, beside the byte-swapped array '{name}',",
            "convert that with astype(dtype.newbyteorder('=')), or take the view outside",
        )
    view = array.viewed(array.view_map)
    view.dtype = wanted
    return stages.as_result(view) if isinstance(array, Scalar) else view


def _attribute(name: str, getter: Function, *owners: type) -> None:
    def setter(array: Traced, value: Traced) -> None:
        getter(array)[...] = value

    attach(name, property(getter, setter if name in ("real", "imag", "flat") else None), *owners)


class _Flags:
    def __init__(self, array: Array) -> None:
        self._array = array

    def _is_dense(self, order: layouts.Order) -> bool:
        array = self._array
        return layouts.is_dense(array.shape, array.strides, array.itemsize, order)

    c_contiguous = contiguous = property(lambda self: self._is_dense(None))
    f_contiguous = property(lambda self: self._is_dense(layouts.fortran(self._array.ndim).order))
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)

    @property
    def writeable(self) -> bool:
        return self._array.writable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        raise unsupported("setting an array's flags", "set them on the kernel's result")

    def __getitem__(self, name: str) -> Any:
        return getattr(self, {"C": "c_contiguous", "F": "f_contiguous"}.get(name, name.lower()))


class _Flat:
    """`array.flat`, for indexing and iteration."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: Traced) -> Traced:
        return self._array.ravel()[index].copy()

    def __setitem__(self, index: Traced, value: Traced) -> None:
        elements = self._array.flatten()
        if xp.ndim(value):  # Repeated or cut short to fit.
            value = xp.resize(value, xp.shape(elements[index]))
        elements[index] = value
        set_item(self._array, ..., elements.reshape(self._array.shape))

    def __iter__(self) -> Iterator[Traced]:
        elements: Iterable[Traced] = self._array.ravel()
        return iter(elements)

    def __len__(self) -> int:
        return operator.index(self._array.size)


_attribute("T", xp.transpose, Array)
_attribute("mT", xp.matrix_transpose, Array)
_attribute("real", xp.real, Array, Selection)
_attribute("imag", xp.imag, Array, Selection)
_attribute("flags", _Flags, Array)
_attribute("flat", _Flat, Array)
_attribute("device", lambda _: "cpu", Array)
attach("is_integer", lambda x: x % 1 == 0, Number)
attach("conjugate", lambda x: numbers.weakened(xp.conjugate(x)), Number)
