"""What the functions that transform a user's function have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._calls import rebinding, trees
from .._calls.kernel import BoundKernel, Kernel
from .._calls.specialise import Function
from .._core import is_branch
from .._tracing import Array, error
from .tape import is_inexact


class Wrapped:
    """A user's function, to be called while tracing."""

    def __init__(self, function: Callable[..., Any], transform: str) -> None:
        if not callable(function):
            cause = f"{transform} takes a function, and was given a {type(function).__name__}"
            raise error(TypeError, cause, f"write opsmith.{transform}(function)(arguments)")
        self.callable = function
        owner = function.func if isinstance(function, BoundKernel) else function
        self.target: str | None = owner._target if isinstance(owner, Kernel) else None
        self.described = function._function if isinstance(function, Kernel) else Function(function)
        # What traced code hands over has been rebound already.
        self._is_rebound = rebinding.active.get() is not None

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out `described`, whose function has lost its name if it is a kernel's."""
        return Wrapped, (self.callable, "unpickle")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.callable if self._is_rebound else rebinding.current().root(self.callable)
        return function(*args, **kwargs)


def inexact_leaves(tree: Any) -> list[Array]:
    return [leaf for leaf in trees.leaves(tree) if is_inexact(leaf)]


def with_inexact_leaves(tree: Any, leaves: Sequence[Array], *, keeps_others: bool = True) -> Any:
    """The tree with other float leaves. The rest stay, or become None."""
    remaining = iter(leaves)

    def replace(leaf: Any, _: str) -> Any:
        return next(remaining) if is_inexact(leaf) else leaf if keeps_others else None

    return trees.map_tree(replace, tree, "value")


def paired_leaves(model: Any, given: Any, name: str) -> list[tuple[Array, Any, str]]:
    """Each float leaf of `model`, what `given` has in its place, and the name of that."""
    if not is_branch(model):
        return [(model, given, name)] if is_inexact(model) else []
    if given is not None and not trees.has_keys_of(given, model):
        raise error(
            ValueError,
            f"{name} must be a {type(model).__name__} of {len(model)}, like what it belongs to",
            "give an array, or None for zeros, in each place",
        )
    return [
        pair
        for key in trees.keys(model)
        for pair in paired_leaves(model[key], given and given[key], f"{name}[{key!r}]")
    ]
