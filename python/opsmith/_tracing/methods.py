"""Gives tracers Python's operators and NumPy's protocols, attributes and methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from . import dtypes, layouts, numbers, stages
from .array import Array, Number, Scalar
from .dispatch import Function, call, xp
from .errors import UnknownValueError, data_dependent_shape, error, refusal, unsupported
from .operands import as_array, is_array_like, weak_type
from .selection import Selection, get_item, set_item
from .sizes import SymbolicInt
from .trace import active
from .tracer import Traced, Tracer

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

#: Methods that are the function of the same name, with the array as its first argument.
_FORWARDED = (
    "all any argmax argmin choose conj conjugate cumprod cumsum diagonal dot max mean min prod put "
    "ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
).split()
#: And those that are forwarded only so that the function is refused by name.
_REFUSED = ("argpartition", "argsort", "nonzero", "partition", "sort")
#: The methods and attributes of arrays, for the manual. Filled in below.
SUPPORTED = [*_FORWARDED, "dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides"]


def _define(name: str, value: object, *owners: type) -> None:
    for owner in owners:
        setattr(owner, name, value)


def _method(name: str, *owners: type) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        if not name.startswith("_"):
            SUPPORTED.append(name)
        _define(name, function, *owners)
        return function

    return register


# ---- Operators


def _operate(name: str, ufunc: np.ufunc, a: Traced, b: Traced) -> Traced:
    if weak_type(a) and weak_type(b):
        return numbers.operate(name, ufunc, a, b)
    for this, other in ((a, b), (b, a)):
        if isinstance(other, (list, tuple, range)):
            if weak_type(this) or (name == "mul" and isinstance(this, Scalar)):
                return NotImplemented  # Python repeats the sequence.
        elif not isinstance(other, (Tracer, int, float, complex)) and not is_array_like(other):
            return NotImplemented
    if name == "pow" and type(b) is int and b == 2 and type(a) is Array:
        return call(np.square, a)
    return call(ufunc, a, b)


def _define_operator(name: str, ufunc: np.ufunc) -> None:
    stem = name.rstrip("_")
    _define(f"__{stem}__", lambda a, b: _operate(name, ufunc, a, b), Tracer)
    if name in _ARITHMETIC:
        _define(f"__r{stem}__", lambda b, a: _operate(name, ufunc, a, b), Tracer)
        _define(f"__i{stem}__", lambda a, b: call(ufunc, a, b, out=a), Array)
        _define(f"__i{stem}__", lambda a, b: _operate(name, ufunc, a, b), Scalar)
        _define(f"__i{stem}__", lambda a, b: a.update(call(ufunc, a, b)), Selection)


def _define_unary(name: str, ufunc: np.ufunc) -> None:
    def method(x: Traced) -> Traced:
        return numbers.operate(name, ufunc, x) if weak_type(x) else call(ufunc, x)

    _define(f"__{name}__", method, Tracer)


def _forward(name: str) -> None:
    def method(array: Traced, /, *args: Any, **kwargs: Any) -> Traced:
        result = call(getattr(np, name), array, *args, **kwargs)
        if name in ("partition", "sort"):  # Of constants, as nothing else gets this far.
            return set_item(array, ..., result)
        return array if name.startswith("conj") and array.dtype.kind != "c" else result

    _define(name, method, Array, Selection)


for _name, _ufunc in (_ARITHMETIC | _COMPARISONS).items():
    _define_operator(_name, _ufunc)
for _name, _ufunc in _UNARY.items():
    _define_unary(_name, _ufunc)
for _name in (*_FORWARDED, *_REFUSED):
    _forward(_name)

_define("__divmod__", lambda a, b: (a // b, a % b), Tracer)
_define("__rdivmod__", lambda b, a: (a // b, a % b), Tracer)
_define("__getitem__", get_item, Array)
_define("__setitem__", set_item, Array)
_define("__hash__", None, Array, Selection)
_define("__hash__", lambda scalar: hash(numbers.plain(scalar, "a key")), Scalar)
_define(
    "__round__", lambda n, digits=None: n if digits is None else round(int(n), digits), SymbolicInt
)
_define("__floor__", lambda n: n, SymbolicInt)
_define("__ceil__", lambda n: n, SymbolicInt)


# ---- NumPy's protocols


@_method("__array_ufunc__", Tracer)
def _array_ufunc(_: Tracer, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Traced:
    return call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)


@_method("__array_function__", Tracer)
def _array_function(_: Tracer, function: Function, types: Any, args: Any, kwargs: Any) -> Traced:
    return call(function, *args, **kwargs)


@_method("__array__", Array, Selection)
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


@_method("__array_namespace__", Array)
def _array_namespace(_: Array, *, api_version: str | None = None) -> Any:
    from .twins import twin

    return twin(np)


# ---- Conversions to Python values


def _only_element(array: Array) -> Array:
    if array.size != 1:
        raise error(
            TypeError,
            f"an array of shape {array.shape} cannot be converted to a Python number",
            "index or reduce it first",
        )
    return as_array(xp.reshape(array, ()))


@_method("__bool__", Array)
def _bool(array: Array) -> bool:
    remedy = "use np.where(condition, a, b), and & | ~ in place of and, or, not"
    if array.size != 1:
        cause = f"the truth value of an array of shape {array.shape} is ambiguous"
        raise error(UnknownValueError, cause, remedy)
    value = _only_element(array).uniform()
    if value is None:
        array.refuse("a Python if, while, and, or or not", remedy)
    return active().branch(dtypes.cast(value, dtypes.BOOL)[0])


@_method("__index__", Array)
def _index(array: Array) -> int:
    if array.shape or array.dtype.kind not in "iu":
        raise error(
            TypeError,
            f"{array!r} cannot be interpreted as an integer",
            "convert it with int(), or divide with //",
        )
    return operator.index(numbers.plain(array, "a size, axis, loop bound or list index"))


for _type in (int, float, complex):
    _define(f"__{_type.__name__}__", lambda x, to=_type: to(numbers.plain(_only_element(x))), Array)
for _ufunc in (np.floor, np.ceil, np.trunc):
    _define(f"__{_ufunc.__name__}__", lambda x, f=_ufunc: numbers.to_int(call(f, x)), Scalar)


@_method("__round__", Scalar)
def _round(scalar: Scalar, digits: int | None = None) -> Traced:
    if digits is None:
        return numbers.to_int(xp.round(scalar))
    if isinstance(scalar, Number):  # Python rounds in decimal, which NumPy only approximates.
        return round(numbers.plain(scalar, "round() to decimals"), digits)
    return xp.round(scalar, digits)


@_method("__format__", Scalar)
def _format(scalar: Scalar, spec: str) -> str:
    if not scalar.uniform():
        return repr(scalar)
    value = numbers.plain(scalar)
    return format(value if isinstance(scalar, Number) else scalar.dtype.type(value), spec)


_define("__str__", lambda scalar: format(scalar), Scalar)


@_method("item", Array)
def _item(array: Array, *index: Any) -> Traced:
    if len(index) == 1 and not isinstance(index[0], tuple):
        return numbers.weakened(array.ravel()[index[0]])
    return numbers.weakened(_only_element(get_item(array, index[0] if len(index) == 1 else index)))


@_method("tolist", Array)
def _tolist(array: Array) -> Traced:
    return [row.tolist() for row in array] if array.shape else array.item()


@_method("__len__", Array)
def _len(array: Array) -> int:
    return operator.index(length(array))


def length(array: Traced) -> Traced:
    if not array.ndim:
        raise error(TypeError, "a 0-d array or scalar has no length", "use np.atleast_1d")
    return array.shape[0]


@_method("__iter__", Array)
def _iter(array: Array) -> Iterator[Traced]:
    return (get_item(array, position) for position in range(len(array)))


@_method("__contains__", Array)
def _contains(array: Array, value: Traced) -> bool:
    return bool(xp.any(xp.equal(array, value)))


def _refuse_selection(selection: Selection, *_: object) -> NoReturn:
    raise selection.refusal


for _name in ("bool", "len", "iter"):
    _define(f"__{_name}__", _refuse_selection, Selection)


@_method("__getattr__", Array, Selection)
def _getattr(array: Traced, name: str) -> NoReturn:
    if name.startswith("_") or not hasattr(np.ndarray, name):
        raise AttributeError(f"{array!r} has no attribute {name!r}")
    if isinstance(array, Selection):
        raise data_dependent_shape(f"x[mask].{name}")
    raise refusal(AttributeError, f"ndarray.{name} is not supported in a kernel", "use it outside")


# ---- Methods that differ from the function of the same name, or have none


@_method("astype", Array, Selection)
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


@_method("clip", Array, Selection)
def _clip(
    array: Traced, min: Traced = None, max: Traced = None, *args: Any, **options: Any
) -> Traced:
    return xp.clip(array, min, max, *args, **options)


@_method("copy", Array, Selection)
def _copy(array: Traced, order: str = "C") -> Traced:
    return array if isinstance(array, Scalar) else xp.copy(array, order=order)


_define("__copy__", lambda array: array.copy("K"), Array)
_define("__deepcopy__", lambda array, memo: array.copy("K"), Array)


@_method("reshape", Array, Selection)
def _reshape(array: Array, *shape: Any, **options: Any) -> Traced:
    return xp.reshape(array, shape[0] if len(shape) == 1 else shape, **options)


@_method("transpose", Array)
def _transpose(array: Array, *axes: Any) -> Traced:
    return xp.transpose(array, axes[0] if len(axes) == 1 else axes or None)


@_method("flatten", Array, Selection)
def _flatten(array: Array, order: str = "C") -> Traced:
    return xp.copy(xp.ravel(array, order))


@_method("fill", Array)
def _fill(array: Array, value: Traced) -> None:
    set_item(array, ..., value)


@_method("view", Array)
def _view(array: Array, dtype: Any = None) -> Traced:
    wanted = array.dtype if dtype is None or dtype is np.ndarray else dtypes.supported(dtype)
    kinds = {array.dtype.kind, wanted.kind}
    if wanted != array.dtype and (wanted.itemsize != array.itemsize or "c" in kinds):
        raise unsupported(
            f"a view of {array.dtype} as {wanted}", "view it as a real type of one size"
        )
    view = array.viewed(array.view_map)
    view.dtype = wanted
    return stages.as_result(view) if isinstance(array, Scalar) else view


def _attribute(name: str, getter: Function, *owners: type) -> None:
    def setter(array: Traced, value: Traced) -> None:
        getter(array)[...] = value

    SUPPORTED.append(name)
    _define(name, property(getter, setter if name in ("real", "imag", "flat") else None), *owners)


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
        return _iter(self._array.ravel())  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return operator.index(self._array.size)


_attribute("T", xp.transpose, Array)
_attribute("mT", xp.matrix_transpose, Array)
_attribute("real", xp.real, Array, Selection)
_attribute("imag", xp.imag, Array, Selection)
_attribute("flags", _Flags, Array)
_attribute("flat", _Flat, Array)
_attribute("device", lambda _: "cpu", Array)
_define("is_integer", lambda x: x % 1 == 0, Number)
_define("conjugate", lambda x: numbers.weakened(xp.conjugate(x)), Number)
