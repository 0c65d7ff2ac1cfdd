"""The root of the classes that stand in for values while a function is traced."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .errors import is_users

#: Whatever user code may hold: a tracer, a number or a nested list of them.
Traced: TypeAlias = Any
T = TypeVar("T")


class Tracer:
    """Gets its operators, conversions and methods from those modules, which sit above the rest."""

    __slots__ = ()

    #: The type of the value that it stands for.
    apparent_type: Any = np.ndarray

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The user's `match` statements ask for this. Our own `isinstance` must get the truth.

        It asks whenever its answer would be no, so code that runs for each operation tests `type`.
        """
        return self.apparent_type if is_users(sys._getframe(1)) else type(self)


def attach(name: str, member: object, *owners: type) -> None:
    for owner in owners:
        setattr(owner, name, member)


def attached(name: str, *owners: type) -> Callable[[T], T]:
    """`attach`, as a decorator."""

    def decorate(member: T) -> T:
        attach(name, member, *owners)
        return member

    return decorate


def contains_tracer(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(contains_tracer, value))
    return isinstance(value, Tracer)
