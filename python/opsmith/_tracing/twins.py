"""Stand-ins for NumPy and `math` that work on tracers as well as on plain values.

NumPy's protocols alone would miss `np.zeros(3)[0] = x`, `np.float32(x)` and `math.sqrt(x)`.
"""

from __future__ import annotations

from functools import reduce
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from . import dtypes, numbers, stages
from .array import Array, Scalar
from .direct import call
from .dispatch import IMPLEMENTATIONS, Function, is_distribution, xp
from .elementwise import math_function
from .errors import error, unsupported
from .operands import as_array, weak_type
from .trace import current
from .tracer import Traced, Tracer, attach, contains_tracer

_PLAIN = (bool, int, float, complex, np.generic)
_FUNCTION_TYPES = (np.ufunc, FunctionType, BuiltinFunctionType, type(np.sum))
_TRACED_MODULES = ("math", "scipy", "scipy.special", "scipy.stats")
#: Functions that never look at an array's elements. They get an empty array in place of a tracer.
_ABOUT_TYPES = frozenset(
    "can_cast common_type iscomplexobj isdtype isrealobj isscalar issubdtype "
    "iterable promote_types result_type".split()
)


class Twin:
    """Behaves as `__wrapped__` does, apart from calls made while tracing."""

    def __init__(self, wrapped: Any, traced: Function) -> None:
        self.__wrapped__ = wrapped
        self._traced = traced

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self._traced if current() else self.__wrapped__)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        is_method = isinstance(self.__wrapped__, np.ufunc) and name in _UFUNC_METHODS
        return _function_twin(value) if is_method else value

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == original(other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")


class TypeTwin(Twin):
    """For `np.float32`, `float` and the like, which are also dtypes and classes."""

    @property
    def dtype(self) -> dtypes.DType:
        dtype: dtypes.DType = np.dtype(self.__wrapped__)
        return dtype

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(stand_in(value), self.__wrapped__)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(original(subclass), self.__wrapped__)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self.__wrapped__,)

    def __getitem__(self, parameters: object) -> Any:
        return self.__wrapped__[parameters]

    def __or__(self, other: object) -> Any:
        return self.__wrapped__ | original(other)

    def __ror__(self, other: object) -> Any:
        return original(other) | self.__wrapped__


class _Indexable(Twin):
    """For `np.mgrid` and the like."""

    def __getitem__(self, key: Any) -> Any:
        return self._traced(key)


class ModuleTwin:
    """For a module, or for an object that serves as one."""

    def __init__(self, module: Any) -> None:
        self.__wrapped__ = module

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported("freezing a distribution", "pass loc= and scale= to its methods")

    def __getattr__(self, name: str) -> Any:
        value = twin(getattr(self.__wrapped__, name))
        setattr(self, name, value)
        return value

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Random:
    """In place of `np.random`, or a generator: its numbers would be the same at every call."""

    def __init__(self, wrapped: object) -> None:
        self.__wrapped__ = wrapped

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise unsupported(
            "drawing random numbers", "draw the numbers outside the kernel, and pass them in"
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name) if name.startswith("__") else self


def original(value: Any) -> Any:
    return value.__wrapped__ if issubclass(type(value), (Twin, ModuleTwin, _Random)) else value


#: By the identity of the original, which its twin keeps alive.
TWINS: dict[int, Any] = {}


def twin(value: Any) -> Any:
    found = TWINS.get(id(value))
    if found is None:
        found = _make_twin(value)
        if found is not value and not isinstance(found, _Random):
            TWINS[id(value)] = found
    return found


attach("__array_namespace__", lambda _, *, api_version=None: twin(np), Array)


def _make_twin(value: Any) -> Any:
    if isinstance(value, ModuleType):
        name = value.__name__
        if name.startswith("numpy.random"):
            return _Random(value)
        is_traced = name in _TRACED_MODULES or name.split(".")[0] == "numpy"
        return ModuleTwin(value) if is_traced else value
    if isinstance(value, type):
        if issubclass(value, np.generic) and value not in _ABSTRACT_TYPES:
            return _scalar_type_twin(value)
        if value in (np.finfo, np.iinfo):
            return TypeTwin(value, on_stand_ins(value))
        if value is np.vectorize:
            return Twin(value, IMPLEMENTATIONS[value])
        return _Random(value) if value.__module__.startswith("numpy.random") else value
    owner = value.__self__ if isinstance(value, (MethodType, BuiltinFunctionType)) else None
    if any(type(each).__module__.startswith("numpy.random") for each in (value, owner)):
        return _Random(value)
    if isinstance(value, np.ufunc) or isinstance(owner, np.ufunc):
        return _function_twin(value)
    if is_distribution(value):
        return ModuleTwin(value)
    if is_distribution(owner):
        return _Random(value) if value.__name__ == "rvs" else _function_twin(value)
    if value is np.mgrid or value is np.ogrid or value is np.r_ or value is np.c_:
        return _Indexable(value, lambda key: call(type(value).__getitem__, value, key))
    if not isinstance(value, _FUNCTION_TYPES) and "cython" not in type(value).__name__:
        return value
    module = getattr(value, "__module__", None) or ""
    if module.startswith("numpy.random"):
        return _Random(value)
    if module == "math":
        return _math_twin(value)
    if module.startswith("scipy.special"):
        return _function_twin(value)
    return _function_twin(value) if module.split(".")[0] == "numpy" else value


def _function_twin(function: Function) -> Twin:
    if function.__name__ in _ABOUT_TYPES:
        return Twin(function, on_stand_ins(function))
    is_ufunc = isinstance(function, np.ufunc)

    def traced(*args: Any, **kwargs: Any) -> Any:
        if is_ufunc and not kwargs and all(issubclass(type(each), _PLAIN) for each in args):
            with np.errstate(all="ignore"):
                return function(*args)
        options = {name: original(value) for name, value in kwargs.items()}
        return call(function, *map(original, args), **options)

    return Twin(function, traced)


def stand_in(value: Any) -> Any:
    """A plain value of the type that a tracer stands for."""
    if type(value) is tuple:
        return tuple(map(stand_in, value))
    if not isinstance(value, Tracer):
        return original(value)
    if weak := weak_type(value):
        return weak()
    traced: Traced = value
    return (
        traced.dtype.type(0)
        if isinstance(value, Scalar)
        else np.empty((0,) * traced.ndim, traced.dtype)
    )


def on_stand_ins(function: Function) -> Function:
    return lambda *args, **kwargs: function(*map(stand_in, args), **kwargs)


def _scalar_type_twin(kind: Any) -> TypeTwin:
    def convert(value: Traced = 0, *rest: Any) -> Traced:
        if not contains_tracer(value) and not isinstance(value, (list, tuple, range, np.ndarray)):
            return kind(value, *rest)
        dtype = dtypes.supported(kind)
        is_python = weak_type(value) or not isinstance(value, Tracer)
        return stages.as_result(as_array(value, dtype)) if is_python else _rounded(value, dtype)

    return TypeTwin(kind, convert)


def _rounded(value: Traced, dtype: dtypes.DType) -> Traced:
    result = xp.astype(value, dtype, copy=dtypes.is_half(dtype))
    return stages.as_result(result) if isinstance(result, Array) else result


_ABSTRACT_TYPES = frozenset(
    {np.generic, np.number, np.integer, np.signedinteger, np.unsignedinteger, np.inexact}
    | {np.floating, np.complexfloating, np.flexible, np.character}
)


# ---- math


def math_operand(value: Traced) -> Array:
    array = as_array(value)
    if array.shape:
        cause = f"math's functions take one number, not an array of shape {array.shape}"
        raise error(TypeError, cause, "use NumPy's function of the same name")
    if array.dtype.kind == "c":
        raise error(TypeError, "math's functions take real numbers", "use NumPy's function")
    return as_array(array, dtypes.FLOAT64)


MATH_FORMULAS: dict[str, Function] = {
    **{
        name: getattr(xp, name)
        for name in "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp "
        "exp2 expm1 fabs fmod isfinite isinf isnan log10 log1p log2 nextafter pow radians sin sinh "
        "sqrt tan tanh".split()
    },
    "log": lambda x, base=None: xp.log(x) if base is None else xp.log(x) / xp.log(base),
    "hypot": lambda *xs: reduce(xp.hypot, xs, 0.0),
    "erf": lambda x: math_function("erf", x),
    "erfc": lambda x: math_function("erfc", x),
}


def _math_twin(function: Function) -> Any:
    formula = MATH_FORMULAS.get(function.__name__)
    if formula is None:  # Works through the operators, or guards on its arguments' values.
        return function

    def traced(*args: Any) -> Any:
        if not contains_tracer(args):
            return function(*args)
        result = formula(*map(math_operand, args))
        if result.dtype.kind == "f" and result.uniform() and not xp.isfinite(result):
            return function(*map(numbers.plain, args))  # Python may raise here.
        return numbers.weakened(result)

    return Twin(function, traced)
