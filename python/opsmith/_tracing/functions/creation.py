"""Making, copying and converting arrays."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..array import Array, Scalar
from ..dispatch import implements, xp
from ..errors import error
from ..indexing import as_source
from ..layouts import C_LAYOUT
from ..operands import as_array, cast, destination, operand, result_type, weak_type
from ..sizes import as_shape, padded
from ..tracer import Traced
from ..ufuncs import as_mask, choose_layout


@implements(np.full)
def full(
    shape: Traced,
    fill_value: Traced,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    sizes = as_shape(shape)
    if dtype is not None and weak_type(fill_value) is float and np.dtype(dtype).kind in "iu":
        fill_value = as_array(fill_value)  # Cast as an array is, whether or not it fits.
    value = as_array(fill_value, None if dtype is None else dtypes.supported(dtype))
    filled = stages.broadcast(stages.fit(value, sizes), sizes)
    return stages.copy(filled, choose_layout(order or "C", sizes, []))


@implements(np.zeros, np.empty)
def zeros(shape: Traced, dtype: Any = None, order: str = "C", **options: Any) -> Array:
    return full(shape, 0, np.dtype(dtype), order, **options)


@implements(np.ones)
def ones(shape: Traced, dtype: Any = None, order: str = "C", **options: Any) -> Array:
    return full(shape, 1, np.dtype(dtype), order, **options)


@implements(np.full_like)
def full_like(
    a: Traced,
    fill_value: Traced,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Traced = None,
    *,
    device: Any = None,
) -> Array:
    model = as_array(a)
    result = full(model.shape if shape is None else shape, fill_value, dtype or model.dtype)
    if order != "K":
        return stages.copy(result, choose_layout(order, result.shape, [model]))
    return stages.copy(result, stages.layout_like(model) if result.ndim == model.ndim else C_LAYOUT)


@implements(np.zeros_like)
def zeros_like(a: Traced, *args: Any, **options: Any) -> Array:
    return full_like(a, 0, *args, **options)


@implements(np.empty_like)
def empty_like(prototype: Traced, *args: Any, **options: Any) -> Array:
    return full_like(prototype, 0, *args, **options)


@implements(np.ones_like)
def ones_like(a: Traced, *args: Any, **options: Any) -> Array:
    return full_like(a, 1, *args, **options)


# ---- Conversions


@implements(np.array)
def array(
    object: Traced,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Traced:
    result = as_array(object, None if dtype is None else dtypes.supported(dtype))
    if copy and dtype is not None and result is object and dtypes.is_half(result.dtype):
        result = cast(result, result.dtype)
    is_new = result is not object or isinstance(result, Scalar)
    keeps_order = order in (None, "K") or (order == "A" and not copy) or result.flags[order]
    if copy is False and (is_new or not keeps_order):
        raise error(ValueError, "unable to avoid a copy of the array", "pass copy=None")
    if copy or isinstance(result, Scalar) or not keeps_order:
        layout = None if order in (None, "K") else choose_layout(order, result.shape, [result])
        result = stages.copy(result, layout)
    return xp.reshape(result, padded(result.shape, ndmin)) if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Traced,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Traced:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Traced, dtype: Any = None, *, like: Any = None) -> Traced:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Traced, dtype: Any = None, *, like: Any = None) -> Traced:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.fromiter)
def fromiter(iter: Traced, dtype: Any, count: int = -1, *, like: Any = None) -> Traced:
    items = list(iter if count < 0 else itertools.islice(iter, operator.index(count)))
    if len(items) < count:
        raise error(ValueError, f"the iterator ended before {count!r} items", "leave out count=")
    return array(items, dtype)


@implements(np.copy)
def copy(a: Traced, order: str = "K", subok: bool = False) -> Traced:
    return array(a, order=order)


@implements(np.astype)
def astype(x: Traced, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    source, wanted = as_array(x), dtypes.supported(dtype)
    return source if source.dtype == wanted and not copy else cast(source, wanted)


@implements(np.copyto)
def copyto(dst: Traced, src: Traced, casting: str = "same_kind", where: Traced = True) -> None:
    target, source = destination(dst), operand(src)
    given = result_type(target, source) if weak_type(source) else source.dtype
    dtypes.check_cast(given, target.dtype, casting)
    stages.assign(target, as_source(source, target), None if where is True else as_mask(where))
