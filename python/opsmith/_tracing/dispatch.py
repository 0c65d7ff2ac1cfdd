"""Routes calls of NumPy's functions to their traced implementations."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from . import dtypes
from .array import Array, Number, Scalar
from .buffer import Buffer, Concrete
from .errors import data_dependent_shape, error, unsupported
from .operands import MAX_KNOWN, as_array
from .sizes import is_static
from .tracer import Traced, Tracer

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

IMPLEMENTATIONS: dict[Function, Function] = {}

SORTING = frozenset(
    "argpartition argsort lexsort median nanmedian nanpercentile nanquantile partition "
    "percentile quantile sort sort_complex".split()
)
DATA_DEPENDENT = frozenset(
    "argwhere compress extract intersect1d real_if_close setdiff1d setxor1d "
    "trim_zeros union1d unique unique_all unique_counts unique_inverse unique_values".split()
)


#: These would act only while tracing, and the kernel would miss what they do at a later call.
_INPUT_AND_OUTPUT = frozenset(
    "fromfile fromregex genfromtxt load loadtxt open_memmap save savetxt savez "
    "savez_compressed".split()
)


def implements(*functions: Function) -> Callable[[F], F]:
    """Registers the decorated function, which takes the same arguments, for NumPy's."""

    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


class Lazy(Tracer):
    """A tracer that is not an array yet, and decides for itself what a function does to it."""

    __slots__ = ()

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        raise NotImplementedError


def call(function: Function, /, *args: Any, **kwargs: Any) -> Traced:
    """Traces a function, a ufunc or a ufunc's method."""
    for argument in args:
        if issubclass(type(argument), Lazy) and function.__name__ != "at":
            return argument.call(function, args, kwargs)
    implementation = IMPLEMENTATIONS.get(function) or _implementation_by_name(function)
    constants = _constants(args, kwargs)
    if implementation is None:
        if constants is None or function.__name__ in _INPUT_AND_OUTPUT:
            raise _refusal(function)
        return _adopt(_evaluate(function, constants))
    try:
        result = implementation(*args, **kwargs)
    except NotImplementedError:
        if constants is None:
            raise
        return _adopt(_evaluate(function, constants))
    except TypeError as problem:
        if problem.__traceback__ is None or problem.__traceback__.tb_next is not None:
            raise
        # The call itself failed, so the arguments do not fit the signature.
        cause = f"{name_of(function)}() {str(problem).partition('() ')[2] or problem}"
        raise error(TypeError, cause, "check the arguments against NumPy's manual") from None
    return result if constants is None else _fold(result, function, constants)


#: What traces a ufunc's "__call__", "reduce" and so on, given the ufunc and then its arguments.
UFUNC_METHODS: dict[str, Function] = {}
#: The ufuncs that can be traced, by name.
UFUNC_NAMES: set[str] = set()


#: The functions of modules that may not be loaded, by `name_of`.
NAMED_FUNCTIONS: dict[str, Function] = {}


def implements_named(*names: str) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        NAMED_FUNCTIONS.update(dict.fromkeys(names, implementation))
        return implementation

    return register


def is_traceable(ufunc: np.ufunc) -> bool:
    """Other libraries make ufuncs too, under any name."""
    name = ufunc.__name__
    owners = (np, sys.modules.get("scipy.special"))
    return name in UFUNC_NAMES and any(getattr(owner, name, None) is ufunc for owner in owners)


def _implementation_by_name(function: Function) -> Function | None:
    ufunc = getattr(function, "__self__", function)
    if not isinstance(ufunc, np.ufunc):
        return NAMED_FUNCTIONS.get(name_of(function))
    if not is_traceable(ufunc):
        return None
    method = UFUNC_METHODS.get("__call__" if ufunc is function else function.__name__)
    return method and partial(method, ufunc)


def is_distribution(value: object) -> bool:
    """Whether it is one of scipy.stats's own, such as `norm`, and not a frozen one."""
    stats = sys.modules.get("scipy.stats")
    is_theirs = stats is not None and type(value).__module__.startswith("scipy.stats")
    return is_theirs and getattr(stats, str(getattr(value, "name", "")), None) is value


def name_of(function: Function) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if is_distribution(owner):
        return f"scipy.stats.{owner.name}.{function.__name__}"  # type: ignore[union-attr]
    module = getattr(function, "__module__", None)
    name: str = getattr(function, "__name__", repr(function))
    return f"{module.partition('._')[0]}.{name}" if module else name


def _refusal(function: Function) -> NotImplementedError:
    name = getattr(function, "__name__", "")
    if name in DATA_DEPENDENT:
        return data_dependent_shape(name_of(function))
    if name in SORTING:
        return unsupported(f"{name_of(function)}, which sorts,", "sort outside the kernel")
    return unsupported(name_of(function), "call it outside the kernel, and pass its result in")


# ---- Constants. Small arrays that depend on no argument are worked out while tracing, so that
# they can serve as sizes, masks and loop bounds.


class _Unknown(Exception):
    pass


class _Constants:
    """The arguments of a call as plain NumPy values, and the buffers that they came from."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.buffers: list[Buffer] = []
        self.args = self._plain(args)
        self.kwargs = {name: self._plain(value) for name, value in kwargs.items()}

    def _plain(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._plain, value))
        if isinstance(value, slice):
            return slice(*self._plain((value.start, value.stop, value.step)))
        if isinstance(value, np.ndarray):
            as_array(value)  # Refuses it.
        if isinstance(value, Array) and (elements := constant_elements(value)) is not None:
            self.buffers.append(value.buffer)
            if isinstance(value, Scalar):
                return elements.item() if isinstance(value, Number) else elements[()]
            return elements
        # Other collections may hold tracers, and so may a function that the user passes in.
        is_collection = isinstance(value, Iterable) and not isinstance(value, (str, bytes, range))
        is_function = callable(value) and not hasattr(value, "__mro__")
        if isinstance(value, Tracer) or is_collection or is_function:
            raise _Unknown
        return value


def constant_elements(array: Array) -> Concrete | None:
    if not _is_filled(array) or not is_static(array.shape) or array.size > MAX_KNOWN:
        return array.concrete()
    parts: list[Any] = [part.constant for part in array.at([0] * array.ndim)]
    element = np.array(complex(*parts) if len(parts) == 2 else parts[0], array.dtype)
    return np.broadcast_to(element, array.shape)


def _is_filled(array: Array) -> bool:
    """Whether every element is the same constant."""
    contents = array.buffer.contents
    return bool(contents) and all(getattr(part, "constant", None) is not None for part in contents)


def _constants(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Constants | None:
    for each in args:  # The usual case, decided quickly.
        if isinstance(each, Array) and each.buffer.known is None and not _is_filled(each):
            return None
    try:
        return _Constants(args, kwargs)
    except _Unknown:
        return None


def _evaluate(function: Function, constants: _Constants) -> Any:
    with np.errstate(all="ignore"):
        return function(*constants.args, **constants.kwargs)


def _adopt(value: Any) -> Traced:
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray:
            raise unsupported(f"making a {type(value).__name__}", "use a plain array")
        return Array(Buffer.literal(value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_adopt, value))
    return type(value)(map(_adopt, value)) if isinstance(value, (list, tuple)) else value


def _fold(result: Traced, function: Function, constants: _Constants) -> Traced:
    """Gives the new, small arrays in `result` the elements that NumPy finds for them."""
    arrays = result if isinstance(result, (list, tuple)) else (result,)
    wanted = [
        position
        for position, array in enumerate(arrays)
        if isinstance(array, Array)
        and array.buffer.known is None
        and array.buffer not in constants.buffers
        and is_static(array.shape)
        and array.size <= MAX_KNOWN
        and not _is_filled(array)
    ]
    if not wanted:
        return result
    values = _evaluate(function, constants)
    for position in wanted:
        array = arrays[position]
        elements = np.asarray(values[position] if arrays is result else values)
        if array.is_whole and not dtypes.is_inexact(array.dtype):
            array.buffer.remember(elements)  # Keeps the formula too, which makes better indices.
        else:  # A compiled float could differ in its last digit, so only one of the two may stay.
            Array.__init__(array, Buffer.literal(elements), writable=array.writable)
    return result


class _Namespace:
    """NumPy for the library's own use: every function is traced, whatever its arguments."""

    def __getattr__(self, name: str) -> Function:
        function = partial(call, getattr(np, name))
        setattr(self, name, function)
        return function


xp: Any = _Namespace()
