"""Stand-ins for the builtins that Python would apply to a tracer wrongly, or not at all."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from . import numbers, sizes, stages
from .array import Array
from .complexes import pair
from .conversions import length
from .dispatch import Lazy, xp
from .operands import as_array, weak_type
from .sizes import SymbolicInt
from .tracer import Traced, Tracer, contains_tracer
from .twins import TWINS, Twin, TypeTwin, math_operand, on_stand_ins, original, stand_in, twin


def _python_type_twin(kind: type) -> TypeTwin:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if kind is complex and len(args) == 2 and contains_tracer(args):
            return numbers.weakened(pair(*map(math_operand, args)))
        if len(args) != 1 or kwargs or not isinstance(args[0], (Array, SymbolicInt)):
            return kind(*args, **kwargs)
        value = args[0]
        if kind is int and (symbolic := getattr(as_array(value), "symbolic_int", None)) is not None:
            return symbolic
        array = as_array(value)
        if array.size != 1 or (array.dtype.kind == "c" and kind in (int, float)):
            return kind(value)  # Raises.
        return numbers.to_int(array) if kind is int else numbers.weakened(array, kind)

    return TypeTwin(kind, convert)


def _extreme(function: Callable[..., Any], name: str) -> Twin:
    def pick(best: Traced, other: Traced) -> Traced:
        if {type(best), type(other)} in ({int, SymbolicInt}, {SymbolicInt}):
            return sizes.extreme(name, best, other)
        wins = other < best if name == "min" else other > best
        if not isinstance(wins, Array) or wins.shape or wins.uniform():
            return other if wins else best
        picked = stages.as_result(xp.where(wins, other, best))
        return numbers.weakened(picked) if weak_type(best) and weak_type(other) else picked

    def traced(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and isinstance(args[0], Array) and args[0].ndim == 1:
            array: Traced = args[0]
            # Python keeps its first item unless a later one beats it, which NaN never does.
            found = (np.fmin if name == "min" else np.fmax).reduce(array)
            return stages.as_result(xp.where(array[0] != array[0], array[0], found))
        items = list(args[0]) if len(args) == 1 else args
        if kwargs or not any(isinstance(item, Tracer) for item in items):
            return function(items, **kwargs) if args else function(**kwargs)
        return reduce(pick, items)

    return Twin(function, traced)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Array) and items.ndim and items.shape[0]:
        dtype = xp.add(start, xp.zeros((), items.dtype)).dtype
        return start + xp.sum(items, axis=0, dtype=dtype)
    return sum(items, start)


def _truth_of_all(function: Callable[[Any], bool]) -> Twin:
    def traced(items: Any) -> Any:
        if isinstance(items, Array) and items.ndim == 1:
            return numbers.weakened(getattr(items, function.__name__)())
        return function(items)

    return Twin(function, traced)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    return twin(type(stand_in(args[0]) if isinstance(args[0], Tracer) else original(args[0])))


def _hasattr(value: Any, name: str) -> bool:
    return hasattr(stand_in(value) if isinstance(value, Tracer) else value, name)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    if not isinstance(value, Tracer):
        return getattr(value, name, *default)
    if _hasattr(value, name):
        return getattr(value, name)
    return getattr(stand_in(value), name, *default)


_BY_NAME: dict[str, Any] = {
    **{kind.__name__: _python_type_twin(kind) for kind in (bool, int, float, complex)},
    "type": TypeTwin(type, _type),
    "min": _extreme(min, "min"),
    "max": _extreme(max, "max"),
    "all": _truth_of_all(all),
    "any": _truth_of_all(any),
    "sum": Twin(sum, _sum),
    "len": Twin(len, lambda x: length(x) if isinstance(x, (Array, Lazy)) else len(x)),
    "isinstance": Twin(isinstance, lambda x, kinds: isinstance(stand_in(x), stand_in(kinds))),
    "hasattr": Twin(hasattr, _hasattr),
    "getattr": Twin(getattr, _getattr),
    "issubclass": Twin(issubclass, on_stand_ins(issubclass)),
}
TWINS.update({id(getattr(builtins, name)): each for name, each in _BY_NAME.items()})
