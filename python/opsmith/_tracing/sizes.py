"""Sizes: Python ints, or symbolic ones that behave like them.

Comparing a symbolic int gives a plain bool and makes that outcome a condition of the trace, so
ordinary shape logic is right for both. `same` and `is_one` ask what is proved, and add nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from .._core import Expr
from .errors import error, refusal
from .trace import active, current
from .tracer import Tracer

_LIMIT = 2**62  # Index arithmetic must stay below this.
_ADDRESSABLE = 2**56  # No array has more bytes.


class SymbolicInt(Tracer):
    """An index expression whose value is `hint` in this call, and never beyond +-`bound`."""

    __slots__ = ("bound", "expr", "hint")
    apparent_type = int

    def __init__(self, expr: Expr, hint: int, bound: int) -> None:
        self.expr = expr
        self.hint = hint
        self.bound = bound

    def __index__(self) -> int:
        trace = active()
        if trace.has_declared_sizes:
            raise refusal(
                TypeError,
                f"the value of the size {self!r} is needed here, but its spec leaves it open",
                "give that size as a number, or use array operations instead of a Python loop",
            )
        trace.assume(trace.graph.apply("eq", self.expr, self.hint))
        return self.hint

    __int__ = __trunc__ = __index__

    def __float__(self) -> float:
        return float(self.__index__())

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __bool__(self) -> bool:
        return not holds("eq", self, 0)

    def __repr__(self) -> str:
        trace = current()
        return str(self.expr if trace is not None and trace.has_declared_sizes else self.hint)

    def __format__(self, spec: str) -> str:
        # Text can steer a program, say as a key, so it counts as a use of the value.
        return repr(self) if active().has_declared_sizes else format(self.__index__(), spec)

    def __str__(self) -> str:
        return format(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(self.__index__(), name)


#: An int or a SymbolicInt.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]
Index: TypeAlias = Expr | int


def lowered(size: Size) -> Index:
    return size.expr if type(size) is SymbolicInt else size


def lowered_all(sizes: Iterable[Size]) -> list[Index]:
    return [size.expr if type(size) is SymbolicInt else size for size in sizes]


def hint(size: Size) -> int:
    return size.hint if type(size) is SymbolicInt else size


def _bound(size: Size) -> int:
    return size.bound if type(size) is SymbolicInt else abs(size)


def _simplest(expr: Index, value: int, bound: int) -> Size:
    if isinstance(expr, int) or expr.constant is not None:
        return value
    return SymbolicInt(expr, value, bound)


def arithmetic(name: str, a: Size, b: Size) -> Size:
    """Python's "add", "sub", "mul", "floordiv" or "mod", which never overflow."""
    function = getattr(operator, name)
    if name in ("floordiv", "mod") and not b:
        raise error(ZeroDivisionError, "integer division by zero", "check the divisor first")
    value = function(hint(a), hint(b))
    if max(abs(value), abs(hint(a)), abs(hint(b))) >= _LIMIT // 2:
        return function(operator.index(a), operator.index(b))
    if name in ("floordiv", "mod"):
        bound = _bound(a if name == "floordiv" else b)
    else:
        bound = _bound(a) * _bound(b) if name == "mul" else _bound(a) + _bound(b)
    if bound > _LIMIT:
        graph = active().graph
        estimate = graph.apply(name, *(graph.cast("float64", lowered(size)) for size in (a, b)))
        limit = graph.constant("float64", float(_LIMIT // 2))
        active().assume(graph.apply("le", graph.apply("abs", estimate), limit))
    return _simplest(function(lowered(a), lowered(b)), value, min(bound, _LIMIT))


def holds(comparison: str, a: Size, b: Size) -> bool:
    """Decides "eq", "lt" or "le" for this call, and requires the same of every other."""
    outcome: bool = getattr(operator, comparison)(hint(a), hint(b))
    if max(_bound(a), _bound(b)) <= _LIMIT:
        trace = active()
        condition = compare(comparison, lowered(a), lowered(b))
        trace.assume(condition if outcome else trace.graph.apply("not", condition))
    return outcome


def compare(comparison: str, a: Index, b: Index) -> Expr:
    graph = active().graph
    return graph.apply(comparison, graph.index(a), b)


def same(a: Size, b: Size) -> bool:
    if type(a) is SymbolicInt:
        return type(b) is SymbolicInt and a.expr == b.expr
    return type(b) is not SymbolicInt and bool(a == b)


def same_shape(a: Shape, b: Shape) -> bool:
    return a is b or (len(a) == len(b) and all(map(same, a, b)))


def is_one(size: Size) -> bool:
    return type(size) is int and size == 1


def is_static(shape: Shape) -> bool:
    return SymbolicInt not in map(type, shape)


def times(a: Size, b: Size) -> Size:
    """A product that counts elements or bytes of an array, and so cannot overflow."""
    if type(a) is int and type(b) is int:
        return a * b
    bound = min(_bound(a) * _bound(b), _ADDRESSABLE)
    return _simplest(lowered(a) * lowered(b), hint(a) * hint(b), bound)


def product(sizes: Iterable[Size]) -> Size:
    total = 1
    for size in sizes:
        total = times(total, size)
    return total


def extreme(name: str, a: Size, b: Size) -> Size:
    """The "min" or "max" of two sizes, with no condition."""
    value = (min if name == "min" else max)(hint(a), hint(b))
    if is_static((a, b)):
        return value
    if max(_bound(a), _bound(b)) > _LIMIT:
        return a if value == hint(a) else b
    graph = active().graph
    expr = graph.apply(name, graph.index(lowered(a)), lowered(b))
    return _simplest(expr, value, max(_bound(a), _bound(b)))


def at_least(size: Size, floor: Size) -> Size:
    """`max`, for a floor that matters only to tiny arrays: the others get simpler indices."""
    if hint(size) >= hint(floor) and not active().has_declared_sizes and size >= floor:
        return size
    return extreme("max", size, floor)


def at_most(size: Size, ceiling: Size) -> Size:
    if hint(size) <= hint(ceiling) and not active().has_declared_sizes and size <= ceiling:
        return size
    return extreme("min", size, ceiling)


def as_size(value: SupportsIndex) -> Size:
    if type(value) is int or type(value) is SymbolicInt:
        return value
    symbolic = getattr(value, "symbolic_int", None)
    if symbolic is not None:
        return symbolic
    if not hasattr(value, "__index__"):
        raise error(
            TypeError,
            f"'{type(value).__name__}' object cannot be interpreted as an integer",
            "convert it with int(), or divide with //",
        )
    return operator.index(value)


def is_sequence(value: object) -> bool:
    """Whether an argument that may be one value or several is several."""
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def as_sizes(value: Any) -> Shape:
    """One size or a sequence of them, as a tuple."""
    return tuple(map(as_size, value)) if is_sequence(value) else (as_size(value),)


def as_shape(value: Any) -> Shape:
    shape = as_sizes(value)
    if any(size < 0 for size in shape):
        raise error(ValueError, f"negative dimensions are not allowed: {shape}", "check the shape")
    return shape


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and not same_shape(shape, result):
            rank = max(len(shape), len(result))
            pairs = zip(padded(result, rank), padded(shape, rank), strict=True)
            result = tuple(_broadcast_size(a, b, shapes) for a, b in pairs)
    return result


def _broadcast_size(a: Size, b: Size, shapes: Sequence[Shape]) -> Size:
    if is_one(b) or same(a, b):
        return a
    if is_one(a):
        return b
    if hint(a) == hint(b) and a == b:
        return b if type(b) is int else a
    if hint(b) == 1 and b == 1:
        return a
    if hint(a) == 1 and a == 1:
        return b
    raise error(
        ValueError,
        f"operands could not be broadcast together with shapes {' '.join(map(repr, shapes))}",
        "counting from the last axis, sizes must be equal or 1; add an axis with x[:, None]",
    )


def check_broadcasts_to(shape: Shape, target: Shape) -> None:
    def fits(size: Size, wanted: Size) -> bool:
        if is_one(size) or same(size, wanted):
            return True
        return bool(size == (wanted if hint(size) == hint(wanted) else 1))

    if len(shape) > len(target) or not all(map(fits, reversed(shape), reversed(target))):
        raise error(
            ValueError,
            f"could not broadcast an array from shape {shape} into shape {target}",
            "counting from the last axis, each size must be that of the destination or 1",
        )


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
