"""Functions of scalar expressions, and reductions."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from opsmith._tracing import error

from . import _shapes, _types
from .container import Array
from .expr import Cast, Constant, Expr, Reduce, ReduceAxis, Select, apply, as_expr, const
from .tensor import Tensor

abs, floor, ceil, trunc, round = (
    partial(apply, name) for name in ("abs", "floor", "ceil", "trunc", "round")
)
exp, log, sqrt, rsqrt, power = (
    partial(apply, name) for name in ("exp", "log", "sqrt", "rsqrt", "power")
)
tanh, sigmoid, erf, sin, cos, atan = (
    partial(apply, name) for name in ("tanh", "sigmoid", "erf", "sin", "cos", "atan")
)
isnan, isinf, isfinite = (partial(apply, name) for name in ("isnan", "isinf", "isfinite"))
div = truncdiv = partial(apply, "div")
truncmod = partial(apply, "truncmod")
floordiv = indexdiv = partial(apply, "floordiv")
floormod = indexmod = partial(apply, "floormod")


def if_then_else(cond: object, t: object, f: object) -> Expr:
    return Select(cond, t, f)


def all(*conds: object) -> Expr:
    return reduce(partial(apply, "and"), (Cast("bool", each) for each in conds), as_expr(True))


def any(*conds: object) -> Expr:
    return reduce(partial(apply, "or"), (Cast("bool", each) for each in conds), as_expr(False))


def min_value(dtype: str) -> Constant:
    """The lowest finite value."""
    return const(_types.finite_range(_types.canonical(dtype))[0], dtype)


def max_value(dtype: str) -> Constant:
    """The highest finite value."""
    return const(_types.finite_range(_types.canonical(dtype))[1], dtype)


def convert(value: object) -> Any:
    """A number as a constant, and a list or tuple as an `Array`."""
    if isinstance(value, list | tuple):
        return Array(map(convert, value))
    return value if isinstance(value, Tensor | Array | str) else as_expr(value)


def reduce_axis(dom: Sequence[Any], name: str = "rv") -> ReduceAxis:
    """An index from `dom[0]` up to but excluding `dom[1]`."""
    start, stop = (_shapes.as_integer(bound, "the bound of a reduce axis") for bound in dom)
    return ReduceAxis(start, apply("max", stop - start, 0), name)


def sum(expr: object, axis: Any, where: object = None, *more: object) -> Expr:
    """Reduces over a reduce axis or a list of them; given anything else, adds its arguments."""
    return _reduce("sum", expr, axis, where, more)


def min(expr: object, axis: Any, where: object = None, *more: object) -> Expr:
    return _reduce("min", expr, axis, where, more)


def max(expr: object, axis: Any, where: object = None, *more: object) -> Expr:
    return _reduce("max", expr, axis, where, more)


def _reduce(name: str, expr: object, axis: Any, where: object, more: tuple[object, ...]) -> Expr:
    if not isinstance(axis, ReduceAxis | Sequence):
        operands = [expr, axis] if where is None else [expr, axis, where, *more]
        return as_expr(reduce(partial(apply, "add" if name == "sum" else name), operands))
    axes = (axis,) if isinstance(axis, ReduceAxis) else tuple(axis)
    if more or not builtins.all(isinstance(each, ReduceAxis) for each in axes):
        raise error(TypeError, f"cannot reduce over {axis}", "make each axis with tvm.reduce_axis")
    term = as_expr(expr)
    if where is not None:
        low, high = _types.finite_range(term.dtype)
        term = Select(where, term, const({"sum": 0, "min": high, "max": low}[name], term.dtype))
    return Reduce(name, term, axes) if axes else term
