"""`opsmith.script`: a kernel whose function is translated from its source instead of being run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from .._calls import rebinding
from .._calls.kernel import Decoration, Kernel, kernel
from .._tracing import attributed_to, error
from .._tracing.trace import active
from .emitter import Emitter, Lessons, Retry
from .scope import Names, globals_of
from .source import Files, Source, pack_files, source_of, unpack_files
from .statements import Frame, bound_arguments

#: Translating the least of scripts takes as long as tracing this many operations.
_OPERATIONS_PER_CALL = 35


def _translate(source: Source, names: Names, bind: Callable[[Emitter], dict[str, Any]]) -> Any:
    lessons, trace = Lessons(), active()
    trace.count_operations(_OPERATIONS_PER_CALL)
    operations = trace.operations
    while True:
        trace.operations = operations  # An attempt that is thrown away does not count.
        emit = Emitter(source.name, lessons)
        try:
            frame = Frame(emit, source, names)
            returned = frame.run(bind(emit))
            with attributed_to((source.file, frame.last_line)):
                result = emit.leave(returned)
            emit.finish()
        except Retry:
            emit.steps.abandon()
        except BaseException:
            emit.steps.abandon()
            raise
        else:
            return result


def translate(source: Source, names: Names, *args: Any) -> Any:
    """Adds a call of a function, with an argument for each parameter, to the current trace."""
    parameters = [each.arg for each in (*source.parameters.posonlyargs, *source.parameters.args)]
    if len(args) != len(parameters):
        cause = f"{source.name} takes {len(parameters)} arguments, and was given {len(args)}"
        raise error(TypeError, cause, "pass one for each parameter")
    pairs = list(zip(parameters, args, strict=True))
    return _translate(source, names, lambda emit: {n: emit.enter(x, n) for n, x in pairs})


class ScriptFunction(Decoration):
    """A call adds the function's loops to the graph or, outside a trace, has Python run them."""

    _binds = True

    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__signature__ = inspect.signature(function)
        self.decorated = function
        source_of(function.__code__)  # Read now, before its file can change.

    def around(self, function: FunctionType) -> ScriptFunction:
        return ScriptFunction(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pack_files(self.decorated), self.decorated)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if rebinding.active.get() is None:
            return self.decorated(*args, **kwargs)
        function = rebinding.current().root(self.decorated)
        return _translate(
            source_of(function.__code__),
            globals_of(function),
            lambda emit: bound_arguments(emit, function, args, kwargs),
        )


def _unpickled(files: Files, function: FunctionType) -> ScriptFunction:
    unpack_files(files)
    return ScriptFunction(function)


@overload
def script(function: Callable[..., Any], /, *, target: str | None = None) -> Kernel: ...
@overload
def script(*, target: str | None = None) -> Callable[[Callable[..., Any]], Kernel]: ...
def script(function: Callable[..., Any] | None = None, /, *, target: str | None = None) -> Any:
    """Compiles a function of loops over arrays. Use as `@script` or `@script(target=...)`.

    The loops are reordered, tiled, vectorised and threaded as far as their dependences allow. The
    result is a kernel like any other, and may be called inside one.
    """
    if function is None:
        return functools.partial(script, target=target)
    if not isinstance(function, FunctionType):
        raise error(
            TypeError,
            f"script takes a Python function, and was given {function!r}",
            "write @opsmith.script directly above a def",
        )
    return kernel(ScriptFunction(function), target=target)
