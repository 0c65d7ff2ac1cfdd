"""Calling a ufunc: promotion, broadcasting, `out` and `where`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._core import Expr
from . import complexes as complexes  # Defines the formulas for complex operands.
from . import dtypes, stages
from .array import Array
from .dispatch import UFUNC_METHODS, name_of, xp
from .dtypes import BOOL, INT64, DType, Value
from .elementwise import FORMULAS, PRIMITIVES, TAKES_HALVES
from .errors import error, unsupported
from .layouts import C_LAYOUT, Layout, fortran
from .operands import as_array, destination, narrowed, operand, weak_type, widened
from .sizes import Shape, broadcast_shapes, check_broadcasts_to
from .tracer import Traced

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})


def apply(
    ufunc: np.ufunc,
    /,
    *args: Traced,
    out: Traced = None,
    where: Traced = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Traced:
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        raise error(
            TypeError,
            f"{name_of(ufunc)}() takes {ufunc.nin} operands, but {len(args)} were given",
            "check the arguments against NumPy's manual",
        )
    inputs = [operand(each) for each in args[: ufunc.nin]]
    if ufunc.__name__ in COMPARISONS:
        inputs = [_comparable(*inputs), _comparable(*reversed(inputs))]
    keys = tuple(_promotion_key(each) for each in inputs)
    types = resolve(ufunc, keys, None if dtype is None else np.dtype(dtype), casting)
    arrays = [
        as_array(each, wanted) if weak_type(each) else each
        for each, wanted in zip(inputs, types, strict=False)
    ]
    shape = broadcast_shapes([array.shape for array in arrays])
    layout = choose_layout(order, shape, arrays)
    results = _evaluate(ufunc, arrays, types, shape, layout)

    outputs = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    outputs += (None,) * (ufunc.nout - len(outputs))
    mask = None if where is True else as_mask(where)
    delivered = [_deliver(*pair, mask, casting) for pair in zip(results, outputs, strict=True)]
    return delivered[0] if ufunc.nout == 1 else tuple(delivered)


def outer(ufunc: np.ufunc, a: Traced, b: Traced, /, **options: Any) -> Traced:
    a, b = as_array(a), as_array(b)
    return apply(ufunc, xp.reshape(a, a.shape + (1,) * b.ndim), b, **options)


UFUNC_METHODS.update({"__call__": apply, "outer": outer})


def as_mask(where: Traced) -> Array:
    mask = as_array(where)
    if mask.dtype != BOOL:
        raise error(TypeError, f"where= must be bool, not {mask.dtype}", "pass a comparison")
    return mask


def choose_layout(order: str | None, shape: Shape, operands: Sequence[Array]) -> Layout:
    """The layout that `order=` asks for."""
    if order is None or order in ("K", "k"):
        return stages.elementwise_layout(shape, operands)
    if order in ("A", "a"):
        flags = [each.flags for each in operands]
        order = "F" if all(each.f_contiguous for each in flags) and flags[0].fnc else "C"
    if order not in ("C", "c", "F", "f"):
        raise error(ValueError, f"unknown order {order!r}", "use 'C', 'F', 'A' or 'K'")
    return fortran(len(shape)) if order in ("F", "f") else C_LAYOUT


def _promotion_key(value: Traced) -> DType | type:
    weak = weak_type(value)
    return BOOL if weak is bool else weak or value.dtype


def _comparable(value: Traced, other: Traced) -> Traced:
    """Widens a Python int that the integer array it is compared with may not hold."""
    if weak_type(value) is not int or not isinstance(other, Array) or other.dtype.kind not in "iu":
        return value
    if type(value) is not int:
        return as_array(value, INT64)
    low, high = dtypes.limits(other.dtype)
    return value if low <= value <= high else math.inf if value > 0 else -math.inf


def resolve(
    ufunc: np.ufunc, keys: tuple[Any, ...], dtype: DType | None = None, casting: str = "same_kind"
) -> tuple[DType, ...]:
    """The types of the operands and results in the loop that NumPy would pick."""
    # A dtype compares equal to the Python type of the same name, which promotes differently.
    return _resolve(ufunc, dtype, casting, *keys)


@lru_cache(maxsize=None, typed=True)
def _resolve(ufunc: np.ufunc, dtype: DType | None, casting: Any, *keys: Any) -> tuple[DType, ...]:
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    try:
        types = ufunc.resolve_dtypes((*keys, *[None] * ufunc.nout), **options)
    except TypeError as problem:
        names = " and ".join(getattr(key, "__name__", str(key)) for key in keys)
        cause = f"{name_of(ufunc)} cannot take {names}: {problem}"
        raise error(TypeError, cause, "convert the operands with astype") from None
    return tuple(map(dtypes.supported, types))


def _evaluate(
    ufunc: np.ufunc, arrays: list[Array], types: Sequence[DType], shape: Shape, layout: Layout
) -> list[Array]:
    name = ufunc.__name__
    key = name, dtypes.kind(types[0])
    typed = list(zip(arrays, types, strict=False))
    if name in COMPARISONS and types[0] != types[1]:
        results = [_compare_across_signs(ufunc, *(as_array(*each) for each in typed))]
    elif key in PRIMITIVES:
        return [tabulate_primitive(PRIMITIVES[key], arrays, types, shape, arrays, layout)]
    elif key in FORMULAS:
        converted = [as_array(*each) for each in typed]
        found = FORMULAS[key](*(converted if name in TAKES_HALVES else map(widened, converted)))
        results = list(found) if ufunc.nout > 1 else [found]
    else:
        raise unsupported(f"{name_of(ufunc)} of {types[0]}")
    return [
        stages.copy(stages.broadcast(narrowed(result, dtype), shape), layout)
        for result, dtype in zip(results, types[ufunc.nin :], strict=True)
    ]


def tabulate_primitive(
    primitive: Callable[..., Expr],
    operands: Sequence[Traced],
    types: Sequence[DType],
    shape: Shape,
    arrays: Sequence[Array],
    layout: Layout,
) -> Array:
    """Each operand is one of `arrays`, or an expression that already has its type."""

    def element(index: stages.Position) -> Value:
        values = list(operands)
        for i, x in enumerate(operands):
            if type(x) is not Expr:
                (values[i],) = dtypes.convert(x.broadcast_at(index, shape), x.dtype, types[i])
        return (primitive(*values),)

    return stages.tabulate(shape, types[-1], element, arrays, layout)


def _compare_across_signs(ufunc: np.ufunc, a: Traced, b: Traced) -> Traced:
    """Compares int64 with uint64, which no one type holds."""
    signed, if_negative = (a, ufunc(-1, 0)) if a.dtype.kind == "i" else (b, ufunc(0, -1))
    return xp.where(signed < 0, if_negative, ufunc(a.astype(np.uint64), b.astype(np.uint64)))


def _deliver(result: Array, out: Traced, mask: Array | None, casting: str) -> Array:
    if out is None or out is ...:
        if mask is not None:  # NumPy leaves the other elements uninitialised.
            result = xp.where(mask, result, xp.zeros((), result.dtype))
        return stages.as_result(result) if out is None else result
    target = destination(out)
    dtypes.check_cast(result.dtype, target.dtype, casting)
    check_broadcasts_to(result.shape, target.shape)
    stages.assign(target, result, mask)
    return target
