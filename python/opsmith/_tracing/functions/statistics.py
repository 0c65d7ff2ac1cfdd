"""Means, spreads and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..array import Array
from ..dispatch import Function, implements, xp
from ..dtypes import FLOAT64
from ..errors import error
from ..operands import (
    as_array,
    as_axes,
    deliver,
    narrowed,
    result_type,
    widened,
)
from ..sizes import product
from ..tracer import Traced
from .numerics import clip
from .reductions import count_nonzero, squared_magnitude, sum
from .shapes import rearrange


def _floating(array: Array, dtype: Any) -> dtypes.DType:
    if dtype is not None:
        return dtypes.supported(dtype)
    return array.dtype if dtypes.is_inexact(array.dtype) else FLOAT64


def _count(array: Array, axis: Any, keepdims: bool, where: Traced) -> Traced:
    if where is True:
        return product(array.shape[each] for each in as_axes(axis, array.ndim))
    return count_nonzero(xp.broadcast_to(where, array.shape), axis, keepdims=keepdims)


def _share(total: Traced, count: Traced) -> Traced:
    """`total / count`, in the type of `total`."""
    if not dtypes.is_inexact(total.dtype):
        return (total / count).astype(total.dtype)
    wide: Traced = widened(total)
    return narrowed(wide / as_array(count, dtypes.part_dtype(wide.dtype)), total.dtype)


@implements(np.mean)
def mean(
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    out: Traced = None,
    keepdims: bool = False,
    *,
    where: Traced = True,
) -> Traced:
    array = as_array(a)
    total = sum(array, axis, _floating(array, dtype), keepdims=keepdims, where=where)
    return deliver(_share(total, _count(array, axis, keepdims, where)), out)


@implements(np.var)
def var(
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    out: Traced = None,
    ddof: Traced = 0,
    keepdims: bool = False,
    *,
    where: Traced = True,
    mean: Traced = None,
    correction: Traced = None,
) -> Traced:
    array: Traced = as_array(a)
    if not dtypes.is_inexact(array.dtype) and dtype is None:
        array = array.astype(FLOAT64)
    centre = xp.mean(array, axis, dtype, keepdims=True, where=where) if mean is None else mean
    total = sum(squared_magnitude(array - centre), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(array, axis, keepdims, where) - (ddof if correction is None else correction)
    return deliver(_share(total, xp.maximum(freedom, 0)), out)


def _define_deviation(function: Function, variance: Function) -> None:
    @implements(function)
    def deviation(
        a: Traced,
        axis: Any = None,
        dtype: Any = None,
        out: Traced = None,
        *args: Any,
        **options: Any,
    ) -> Traced:
        spread = variance(a, axis, dtype, None, *args, **options)
        return deliver(as_array(xp.sqrt(spread), spread.dtype), out)


def _numbers_among(array: Array, where: Traced) -> Traced:
    return xp.logical_and(~xp.isnan(array), where) if dtypes.is_inexact(array.dtype) else where


@implements(np.nanmean)
def nanmean(a: Traced, *args: Any, where: Traced = True, **options: Any) -> Traced:
    return mean(a, *args, where=_numbers_among(as_array(a), where), **options)


@implements(np.nanvar)
def nanvar(
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    out: Traced = None,
    ddof: Traced = 0,
    keepdims: bool = False,
    *,
    where: Traced = True,
    mean: Traced = None,
    correction: Traced = None,
) -> Traced:
    array = as_array(a)
    counted, lost = _numbers_among(array, where), ddof if correction is None else correction
    spread = var(array, axis, dtype, None, lost, keepdims, where=counted, mean=mean)
    if dtypes.is_inexact(array.dtype):
        spread = xp.where(_count(array, axis, keepdims, counted) > lost, spread, math.nan)
    return deliver(spread, out)


_define_deviation(np.std, var)
_define_deviation(np.nanstd, nanvar)


@implements(np.average)
def average(
    a: Traced,
    axis: Any = None,
    weights: Traced = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Traced:
    array: Traced = as_array(a)
    if weights is None:
        result = mean(array, axis, keepdims=keepdims)
        scale = as_array(_count(array, axis, keepdims, True), result.dtype)
    else:
        shares = _aligned_weights(array, as_array(weights), axis)
        least = [] if dtypes.is_inexact(array.dtype) else [FLOAT64]
        dtype = result_type(array, shares, *least)
        scale = sum(shares, axis, dtype, keepdims=keepdims)
        scale = stages.required(scale != 0, scale, "the weights sum to zero", "use other weights")
        result = sum(xp.multiply(array, shares, dtype=dtype), axis, keepdims=keepdims) / scale
    return (result, deliver(xp.full(result.shape, scale))) if returned else result


def _aligned_weights(array: Array, weights: Array, axis: Any) -> Traced:
    if weights.shape == array.shape:
        return weights
    axes = as_axes(axis, array.ndim)
    if axis is None or weights.shape != tuple(array.shape[each] for each in axes):
        raise error(
            TypeError if axis is None else ValueError,
            f"weights of shape {weights.shape} do not fit an array of shape {array.shape}",
            "give them the shape of the array, or of the axes named in axis=",
        )
    return rearrange(weights, [axes.index(k) if k in axes else None for k in range(array.ndim)])


# ---- Covariance


@implements(np.cov)
def cov(
    m: Traced,
    y: Traced = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Traced = None,
    *,
    dtype: Any = None,
) -> Traced:
    sets = [as_array(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in sets):
        raise error(ValueError, "np.cov takes vectors and matrices", "reshape the samples")
    rows = xp.concatenate([xp.atleast_2d(each if rowvar else each.T) for each in sets])
    rows = rows.astype(dtype or result_type(rows, FLOAT64))
    centred = rows - rows.mean(1, keepdims=True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    products = centred @ centred.T.conj()
    return xp.squeeze(products / as_array(xp.maximum(freedom, 0), products.dtype))


@implements(np.corrcoef)
def corrcoef(x: Traced, y: Traced = None, rowvar: bool = True, *, dtype: Any = None) -> Traced:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spreads = xp.sqrt(xp.diagonal(covariance).real)
    scaled = covariance / spreads[:, None] / spreads
    return scaled if scaled.dtype.kind == "c" else clip(scaled, -1, 1)
