"""The root of the classes that stand in for values while a function is traced."""

from __future__ import annotations

from typing import Any, TypeAlias

#: Whatever user code may hold: a tracer, a number or a nested list of them.
Traced: TypeAlias = Any


class Tracer:
    """Gets NumPy's protocols, operators and methods in methods.py, which sits above the rest."""

    __slots__ = ()


def contains_tracer(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(contains_tracer, value))
    return isinstance(value, Tracer)
