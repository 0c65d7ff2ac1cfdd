"""`opsmith.kernel`, and the objects that it makes."""

from __future__ import annotations

import abc
import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

from .._core import Executable
from .._tracing import error
from . import settings
from .built import BuiltKernel
from .cache import Cache, CacheInfo
from .specialise import Call, Function
from .targets import Backend


class Decoration(abc.ABC):
    """What a decorator of ours puts between a user's function and its kernel."""

    #: The user's function.
    decorated: Any

    @abc.abstractmethod
    def around(self, function: FunctionType) -> Callable[..., Any]:
        """The same for another function."""


class Kernel(Cache):
    """A function that is compiled for each kind of call that it gets. `kernel` makes one."""

    def __init__(
        self, function: Callable[..., Any], target: str | None, backend: Backend = Executable
    ) -> None:
        super().__init__(Function(function), target, backend)
        self.__name__: str = self._function.name
        self.__qualname__: str = self._function.name
        functools.update_wrapper(self, function, updated=())
        self._binds: bool = isinstance(function, FunctionType) or getattr(function, "_binds", False)

    def build(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> BuiltKernel:
        """Compiles now, for arguments like these. A `spec` may take the place of any array."""
        if not isinstance(target, str | None):
            raise error(
                TypeError,
                f"build's target= names a processor, and has the type {type(target).__name__}",
                "if the function has a `target` of its own, pass that by position",
            )
        call = Call(*self._normalise(args, kwargs))
        target = self._target if target is None else target
        built = BuiltKernel(self._function, call, target, self._backend)
        built._origin = self
        return built

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name):
            if name in ("explain", "export", "save", "source"):
                cause = f"only a built kernel has {name}(), since a kernel has many compiled forms"
                raise error(AttributeError, cause, f"write {self.__name__}.build(...).{name}(...)")
            return object.__getattribute__(self, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return BoundKernel(self, instance) if instance is not None and self._binds else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        function = self._function.callable
        if found is not self:
            return Kernel, (function, self._target)
        if self.__module__ != "__main__" or self._twin is None:
            return str(self.__qualname__)
        twin = function.around(self._twin) if isinstance(function, Decoration) else self._twin
        return Kernel, (twin, self._target)

    @functools.cached_property
    def _twin(self) -> FunctionType | None:
        """The user's function under a name that leads to it, as the kernel has taken its own.

        pickle follows that name. cloudpickle sends it whole, to workers that lack the main module.
        """
        function = self._function.callable
        if isinstance(function, Decoration):
            function = function.decorated
        if not isinstance(function, FunctionType):
            return None
        twin = FunctionType(
            function.__code__,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
        twin.__module__, twin.__qualname__ = self.__module__, f"{self.__qualname__}._twin"
        return twin

    def __repr__(self) -> str:
        return f"<opsmith kernel {self.__qualname__}>"


class BoundKernel(functools.partial[Any]):
    """A kernel that is a method, with its object."""

    def _kernel(self) -> Kernel:
        assert isinstance(self.func, Kernel)
        return self.func

    def build(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> BuiltKernel:
        unbound = self._kernel()
        method = functools.partial(unbound._function.callable, *self.args)
        bound = Kernel(method, unbound._target, unbound._backend)
        return bound.build(*args, target=target, **kwargs)

    def cache_info(self) -> CacheInfo:
        return self._kernel().cache_info()

    @property
    def __name__(self) -> str:
        return self._kernel().__name__

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self._kernel().__doc__


@overload
def kernel(function: Callable[..., Any], /, *, target: str | None = None) -> Kernel: ...
@overload
def kernel(*, target: str | None = None) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, *, target: str | None = None) -> Any:
    """Compiles a function of NumPy calls or index notation. Use as `@kernel` or `@kernel(...)`.

    The function is traced when it meets new dtypes, shapes, layouts or constants. Besides its own
    arguments, a call takes `out=`: arrays to hold the results.
    """
    if target is not None:
        settings.check_target(target)
    if function is None:
        return functools.partial(kernel, target=target)
    if not callable(function):
        raise error(
            TypeError,
            f"kernel takes a function, and was given {function!r}",
            "write @opsmith.kernel or @opsmith.kernel(target='cpu') above a function",
        )
    return Kernel(function, target)
