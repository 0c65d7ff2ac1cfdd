"""Whose code a value is, and whether a trace can follow what it depends on."""

from __future__ import annotations

import builtins
import functools
import os
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._tracing import Tracer, twin
from .foreign import adopt
from .host_arrays import RefusedError
from .spec import Spec

#: Packages whose code and objects are used as they are.
OPAQUE_PACKAGES = frozenset(
    {"numpy", "scipy", "ml_dtypes", "opsmith", "akg", "jax", "logging", "_io"}
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_RANDOM_MODULES = ("numpy.random", "random", "_random", "secrets")
#: Modules whose functions read clocks, files or the operating system.
_VOLATILE_MODULES = frozenset("datetime glob pathlib posix shutil subprocess time uuid".split())
#: NumPy's objects that have attributes and never change.
_UNCHANGING = (np.finfo, np.iinfo, np.ufunc, np.errstate, type(np.s_))


@functools.lru_cache(maxsize=1024)
def is_library(module: str) -> bool:
    """Whether a module's code is run as it is, rather than copied and rebound."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:  # unless a file of the user's has taken the name
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_LIBRARY)
    return package in OPAQUE_PACKAGES | {"torch"} and not _is_within(module, "opsmith.ops")


def _is_within(module: str, package: str) -> bool:
    return module == package or module.startswith(package + ".")


def is_user_function(value: object) -> bool:
    if not isinstance(value, FunctionType):
        return False
    module = str(value.__globals__.get("__name__"))
    return not is_library(module) and not module.startswith("namedtuple_")


def _is_random(value: Any) -> bool:
    if isinstance(value, MethodType | BuiltinFunctionType) and value.__self__ is not None:
        value = value.__self__
    module = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
    return any(_is_within(str(module), name) for name in _RANDOM_MODULES) and is_library(module)


def _is_volatile(value: Any) -> bool:
    if value is builtins.open or value is builtins.input or isinstance(value, os.PathLike):
        return True
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, type):
        value = value.__self__
    if isinstance(value, ModuleType):
        module = value.__name__
    elif isinstance(value, type | FunctionType | BuiltinFunctionType):
        module = value.__module__
    else:
        return False
    return module in _VOLATILE_MODULES and is_library(module)


def check_usable(value: Any) -> None:
    """Raises RefusedError for what is no part of a kernel, or would go stale in one."""
    if isinstance(value, Tracer):
        raise RefusedError(
            "a traced value that has outlived its kernel", "return it from the kernel instead"
        )
    if isinstance(value, Spec):
        raise RefusedError("a spec, which has no data", "give specs to the kernel's build()")
    if _is_random(value):
        raise RefusedError(
            "a source of random numbers, which a kernel would draw once and repeat for ever",
            "draw the numbers outside the kernel and pass them in",
            NotImplementedError,
        )
    if _is_volatile(value):
        raise RefusedError(
            "a way to the clock, files or the system, which a kernel would consult only once",
            "use it outside the kernel, and pass in what it gives",
            NotImplementedError,
        )
    if hasattr(type(value), "__dlpack__"):
        adopt(value)
    if isinstance(value, np.generic) and not isinstance(value, str):
        raise RefusedError(f"a scalar of dtype {value.dtype}", "convert it to an ordinary type")
    if getattr(type(value), "__array_ufunc__", None) is not None:
        raise RefusedError(
            f"a {type(value).__name__}, which has its own rules for NumPy's functions",
            "convert it with np.asarray() outside the kernel",
        )
    if str(type(value).__module__).startswith("numba.") and hasattr(value, "__wrapped__"):
        raise RefusedError(
            "compiled by Numba, which hides what it does",
            "pass the Python function: through np.vectorize, or as an opsmith.script",
            NotImplementedError,
        )
    if isinstance(value, Iterator) and not hasattr(value, "write"):
        raise RefusedError("an iterator, which a trace would use up", "pass a list or a tuple")


def check_unchanging(value: Any) -> None:
    """Refuses a library's object if comparing it with itself would miss a change."""
    cls = type(value)
    if isinstance(value, np.ufunc) and value.ntypes == 1 and "O" in value.types[0]:
        raise RefusedError("made by np.frompyfunc, which hides what it uses", "use np.vectorize")
    is_numerical = cls.__module__.partition(".")[0] in ("numpy", "scipy")
    has_state = is_numerical and hasattr(value, "__dict__") and not isinstance(value, _UNCHANGING)
    if has_state and twin(value) is value:
        raise RefusedError(
            f"a {cls.__name__}, whose state a kernel cannot follow",
            "take the arrays and numbers that you need from it outside the kernel",
            NotImplementedError,
        )
