"""Makes kernels that compute the gradients of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from .._calls.kernel import Kernel
from .._tracing import Array, dtypes, error, stages
from .._tracing.array import Scalar
from .._tracing.errors import unsupported
from .._tracing.operands import as_array
from . import tape
from .wrapping import Wrapped, inexact_leaves, paired_leaves, with_inexact_leaves

#: An argument, by position or by name.
Key: TypeAlias = int | str
Keys: TypeAlias = Key | Sequence[Key]
Form: TypeAlias = Literal["grad", "value_and_grad", "vjp"]

_Parameter = inspect.Parameter


def grad(function: Callable[..., Any], wrt: Keys = 0, *, has_aux: bool = False) -> Kernel:
    """A kernel for the gradient of a function whose result is one real number.

    `wrt` picks an argument by position or by name; a tuple of them gives a tuple of gradients. Each
    has the form, shapes and dtypes of its argument. With `has_aux`, the function returns
    `(number, other)`, and the kernel returns `(gradient, other)`.
    """
    return Derivative(function, "grad", wrt, has_aux).as_kernel()


def value_and_grad(function: Callable[..., Any], wrt: Keys = 0, *, has_aux: bool = False) -> Kernel:
    """As `grad`, but the kernel returns `(what the function returns, gradient)`."""
    return Derivative(function, "value_and_grad", wrt, has_aux).as_kernel()


def vjp(function: Callable[..., Any], wrt: Keys | None = None) -> Kernel:
    """A kernel for the gradients of `sum(function(...) * cotangent)`.

    It takes the function's arguments and `cotangent=`, which has the form of the function's result.
    Without `wrt`, it returns a tuple with a gradient for each argument that holds float arrays.
    """
    return Derivative(function, "vjp", wrt).as_kernel()


class Derivative:
    """The function behind such a kernel. A class, so that it can be pickled."""

    def __init__(
        self, function: Callable[..., Any], form: Form, wrt: Keys | None, has_aux: bool = False
    ) -> None:
        self._function = Wrapped(function, form)
        self._form, self._has_aux = form, has_aux
        self._gives_tuple = not isinstance(wrt, int | str)
        self._wrt = None if wrt is None and form == "vjp" else _checked_keys(wrt)
        described = self._function.described
        self.__name__ = f"{described.name}_{form}"
        self.__doc__ = f"The gradient of {described.name}, as opsmith.{form} gives it."
        self.__signature__ = described.signature
        if form == "vjp":
            self.__signature__ = _with_cotangent(described.signature, described.name)

    def as_kernel(self) -> Kernel:
        return Kernel(self, self._function.target)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        cotangent = kwargs.pop("cotangent") if self._form == "vjp" else 1.0
        arguments: dict[Key, Any] = dict([*enumerate(args), *kwargs.items()])
        keys = self._chosen(arguments, len(args))
        chosen = {key: arguments[key] for key in keys}
        originals = inexact_leaves(chosen)

        with tape.recording() as recorded:
            copies, sources = tape.aliased(originals)
            others = [value for key, value in arguments.items() if key not in chosen]
            arguments.update(with_inexact_leaves(chosen, copies))
            value = self._function(
                *(arguments[position] for position in range(len(args))),
                **{name: arguments[name] for name in kwargs},
            )
            _pass_on_writes(originals, copies, inexact_leaves(others))
            results: list[int] = []
            cotangents: tape.Parts = []
            for result, given, name in paired_leaves(self._result(value), cotangent, "cotangent"):
                results += tape.stages_of(result)
                cotangents += tape.parts_for(result, given, name)
            parts = recorded.gradients(sources, results, cotangents)

        by_key = with_inexact_leaves(chosen, tape.arrays_from(parts, originals), keeps_others=False)
        gradient = tuple(by_key[key] for key in keys) if self._gives_tuple else by_key[keys[0]]
        if self._form == "value_and_grad":
            return value, gradient
        return (gradient, value[1]) if self._has_aux else gradient

    def _chosen(self, arguments: dict[Key, Any], positional: int) -> list[Key]:
        described = self._function.described
        names = list(described.signature.parameters)
        if self._wrt is None:
            later = [name for name in names if name in arguments]
            ordered = dict.fromkeys([*range(positional), *later, *arguments])
            return [key for key in ordered if any(map(_is_array, inexact_leaves(arguments[key])))]
        keys = []
        keywords = described.keywords()
        for wanted in self._wrt:
            # The same parameter may have been given the other way.
            key = wanted + positional if isinstance(wanted, int) and wanted < 0 else wanted
            if key not in arguments and key in keywords:
                key = keywords.index(key)
            elif key not in arguments and isinstance(key, int) and 0 <= key < len(keywords):
                key = keywords[key] or key
            if key not in arguments:
                cause = f"wrt={wanted!r} is none of the arguments that {described.name} was given"
                raise error(ValueError, cause, "pass that argument, or count positions from zero")
            if not inexact_leaves(arguments[key]):
                cause = f"cannot differentiate {described.name} by argument {wanted!r}"
                raise error(
                    TypeError, f"{cause}, which holds no floats", "pass it as a float array"
                )
            keys.append(key)
        return keys

    def _result(self, value: Any) -> Any:
        """The part of what the function returned that is differentiated."""
        name = self._function.described.name
        if self._form == "vjp":
            if value is None:
                cause = f"{name} returns nothing to differentiate"
                raise error(TypeError, cause, "return the arrays that it updates")
            return value
        if self._has_aux:
            if not isinstance(value, tuple | list) or len(value) != 2:
                cause = f"with has_aux, {name} must return a pair"
                raise error(TypeError, cause, "return (number, everything else)")
            value = value[0]
        if isinstance(value, float):
            value = as_array(value)
        if isinstance(value, Array) and not value.ndim and dtypes.kind(value.dtype) == "f":
            return value
        what = "None" if value is None else f"a {type(value).__name__}"
        if isinstance(value, Array):
            what = f"{value.dtype} of shape {value.shape}"
        raise error(
            TypeError,
            f"{self._form} needs one real float, and {name} returns {what}",
            "sum the result, pass has_aux=True for a pair, or use opsmith.vjp with a cotangent",
        )


def _is_array(leaf: Array) -> bool:
    return not isinstance(leaf, Scalar)


def _checked_keys(wrt: Any) -> tuple[Key, ...]:
    keys = tuple(wrt) if isinstance(wrt, tuple | list | range) else (wrt,)
    if not all(isinstance(key, int | str) and not isinstance(key, bool) for key in keys):
        remedy = "give an argument's position or name, or a tuple of those"
        raise error(TypeError, f"wrt cannot be {wrt!r}", remedy)
    return keys


def _with_cotangent(signature: inspect.Signature, name: str) -> inspect.Signature:
    if "cotangent" in signature.parameters:
        cause = f"{name} has a parameter called cotangent, which vjp needs for its own"
        raise error(TypeError, cause, "wrap it in a function that has another name for it")
    parameters = [*signature.parameters.values(), _Parameter("cotangent", _Parameter.KEYWORD_ONLY)]
    return signature.replace(parameters=sorted(parameters, key=lambda each: each.kind))


def _pass_on_writes(originals: list[Array], copies: list[Array], others: list[Array]) -> None:
    """A function updates its arguments under a derivative as it does alone."""
    for position, (original, copy) in enumerate(zip(originals, copies, strict=True)):
        if not copy.buffer.is_written:
            continue
        rest = [*originals[:position], *originals[position + 1 :], *others]
        if any(each.buffer is original.buffer for each in rest):
            what = "differentiating by an array that is updated and shares memory with another"
            raise unsupported(what, "pass a copy of it")
        stages.assign(original, copy)
