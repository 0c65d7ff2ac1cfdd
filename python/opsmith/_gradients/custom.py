"""Gradients that the user defines."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

from .._calls.kernel import Decoration, Kernel, kernel
from .._tracing import Traced, error, stages
from .._tracing.array import Scalar
from .._tracing.errors import unsupported
from . import tape
from .wrapping import Wrapped, inexact_leaves, paired_leaves, with_inexact_leaves

Function = Callable[..., Any]


def _snapshot(tree: Any) -> Any:
    """The tree as it is now, whatever is written to its arrays later."""
    leaves = inexact_leaves(tree)
    return with_inexact_leaves(
        tree, [x if isinstance(x, Scalar) else stages.copy(x) for x in leaves]
    )


@kernel
def stop_gradient(x: Traced) -> Traced:
    """A copy of `x`, or of each float array in it, that gradients treat as a constant."""
    recorded = tape.current()
    if recorded is None:
        return _snapshot(x)
    return with_inexact_leaves(x, recorded.constants(inexact_leaves(x)))


def cancelling(x: Traced) -> Traced:
    """For a value whose gradient is known to sum to zero, like the shift in a softmax."""
    recorded = tape.current()
    return x if recorded is None or x.free else recorded.constants([x])[0]


@overload
def custom_vjp(function: Function, /, *, gradient: Function) -> Kernel: ...
@overload
def custom_vjp(*, gradient: Function) -> Callable[[Function], Kernel]: ...
def custom_vjp(function: Function | None = None, /, *, gradient: Function) -> Any:
    """Makes a kernel of a function, with a gradient of your own. Use as `@custom_vjp(gradient=g)`.

    `gradient` gets the function's arguments and `cotangent=`, and `result=` if it has such a
    parameter. It returns a tuple with the gradient for each positional argument, or None for zeros.
    Those at the end that nothing is differentiated by may be left out, and one needs no tuple.
    """
    if function is None:
        return functools.partial(custom_vjp, gradient=gradient)
    custom = Custom(function, gradient)
    return Kernel(custom, custom.function.target)


class Custom(Decoration):
    """The function behind such a kernel. A class, so that it can be pickled."""

    def __init__(self, function: Function, gradient: Function) -> None:
        self.decorated = function
        self.function = Wrapped(function, "custom_vjp")
        self._gradient = Wrapped(gradient, "custom_vjp")
        self.__name__ = self.function.described.name
        self.__signature__ = self.function.described.signature
        for name in ("__module__", "__qualname__", "__doc__"):
            if hasattr(function, name):
                setattr(self, name, getattr(function, name))

    def around(self, function: Function) -> Custom:
        return Custom(function, self._gradient.callable)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        recorded = tape.current()
        if recorded is None:
            return self.function(*args, **kwargs)
        args, saved_kwargs = _snapshot(args), _snapshot(kwargs)
        inputs = inexact_leaves(args)
        constants = recorded.constants(inputs)
        value = self.function(*with_inexact_leaves(args, constants), **kwargs)
        if any(each.buffer.is_written for each in constants):
            what = f"differentiating '{self.__name__}', which updates an argument,"
            raise unsupported(what, "have it update a copy, and return that")

        def pull_back(parts: tape.Parts, wanted: list[bool]) -> tape.Parts:
            cotangents = tape.arrays_from(parts, inexact_leaves(result))
            extra = {"cotangent": with_inexact_leaves(result, cotangents, keeps_others=False)}
            if "result" in self._gradient.described.signature.parameters:
                extra["result"] = _snapshot(result)
            gradients = self._gradient(*_snapshot(args), **saved_kwargs, **extra)
            return self._parts(args, gradients, wanted)

        sources = [part for each in inputs for part in tape.stages_of(each)]
        outputs = recorded.with_rule(sources, inexact_leaves(value), pull_back)
        result = _snapshot(with_inexact_leaves(value, outputs))
        return with_inexact_leaves(value, outputs)

    def _parts(self, args: tuple[Any, ...], gradients: Any, wanted: list[bool]) -> tape.Parts:
        name = self._gradient.described.name
        gradients = gradients if type(gradients) is tuple else (gradients,)
        parts: tape.Parts = []
        for position, (argument, gradient) in enumerate(zip(args, gradients, strict=False)):
            for model, given, what in paired_leaves(argument, gradient, f"{name}()[{position}]"):
                parts += tape.parts_for(model, given, what)
        if any(wanted[len(parts) :]) or any(each is not None for each in gradients[len(args) :]):
            raise error(
                ValueError,
                f"{name} returns {len(gradients)} gradients for the {len(args)} positional "
                f"arguments of {self.__name__}",
                "return a tuple with a gradient, or None, for each",
            )
        return parts + [None] * (len(wanted) - len(parts))
