"""Diagonals and triangles."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import dtypes, stages
from ..array import Array
from ..dispatch import implements, xp
from ..dtypes import BOOL, Value
from ..errors import error
from ..operands import as_array, as_axes, destination
from ..sizes import Size, as_shape, as_size, at_least, at_most, compare, lowered
from ..stages import Position
from ..tracer import Traced
from ..ufuncs import choose_layout
from ..views import Step


def _band(comparison: str, rows: Traced, columns: Traced, k: Traced) -> Traced:
    """Whether each column, less its row, compares so with `k`."""
    offset = lowered(as_size(k))
    return stages.tabulate(
        as_shape((rows, rows if columns is None else columns)),
        BOOL,
        lambda index: (compare(comparison, index[1], index[0] + offset),),
    )


@implements(np.eye)
def eye(
    N: Traced,
    M: Traced = None,
    k: Traced = 0,
    dtype: Any = float,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    matrix = _band("eq", N, M, k).astype(dtype)
    return stages.copy(matrix, choose_layout(order, matrix.shape, []))


@implements(np.identity)
def identity(n: Traced, dtype: Any = None, *, like: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(
    N: Traced, M: Traced = None, k: Traced = 0, dtype: Any = float, *, like: Any = None
) -> Traced:
    return _band("le", N, M, k).astype(dtype)


def _triangle(array: Array, k: Traced, keeps_lower: bool) -> Traced:
    if not array.ndim:
        raise error(TypeError, "a 0-d array has no triangle", "pass a matrix")
    lower, zero = _band("le", array.shape[-2:][0], array.shape[-1], k), xp.zeros((), array.dtype)
    return xp.where(lower, array, zero) if keeps_lower else xp.where(lower, zero, array)


@implements(np.tril)
def tril(m: Traced, k: Traced = 0) -> Traced:
    return _triangle(as_array(m), k, keeps_lower=True)


@implements(np.triu)
def triu(m: Traced, k: Traced = 0) -> Traced:
    return _triangle(as_array(m), k - 1, keeps_lower=False)


def _diagonal_view(array: Array, offset: Size, axis1: int, axis2: int, writable: bool) -> Array:
    rows, columns = as_axes((axis1, axis2), array.ndim)
    starts = [0] * array.ndim
    starts[columns if offset >= 0 else rows] = abs(offset)
    length = at_least(at_most(*(array.shape[k] - starts[k] for k in (rows, columns))), 0)
    others = [axis for axis in range(array.ndim) if axis not in (rows, columns)]
    steps: list[Step] = [*(((axis, 1),) for axis in others), ((rows, 1), (columns, 1))]
    shape = (*(array.shape[axis] for axis in others), length)
    return array.viewed(array.view_map.affine(shape, tuple(starts), steps), writable=writable)


@implements(np.diagonal)
def diagonal(a: Traced, offset: Traced = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return _diagonal_view(as_array(a), as_size(offset), axis1, axis2, writable=False)


@implements(np.trace)
def trace(
    a: Traced,
    offset: Traced = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: Traced = None,
) -> Traced:
    return xp.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.linalg.diagonal)
def _last_diagonal(x: Traced, /, *, offset: Traced = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _last_trace(x: Traced, /, *, offset: Traced = 0, dtype: Any = None) -> Traced:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diag)
def diag(v: Traced, k: Traced = 0) -> Array:
    array, offset = as_array(v), as_size(k)
    if array.ndim == 2:
        return diagonal(array, offset)
    if array.ndim != 1:
        cause = f"np.diag takes a vector or a matrix, not an array of shape {array.shape}"
        raise error(ValueError, cause, "use np.diagonal or opsmith.ops.matrix_diag")
    along = 0 if offset >= 0 else 1

    def element(index: Position) -> Value:
        is_on_it = compare("eq", index[1], index[0] + lowered(offset))
        return stages.choose(is_on_it, array.at([index[along]]), dtypes.constant(array.dtype, 0))

    return stages.tabulate((array.shape[0] + abs(offset),) * 2, array.dtype, element, [array])


@implements(np.diagflat)
def diagflat(v: Traced, k: Traced = 0) -> Array:
    return diag(xp.ravel(v), k)


@implements(np.diag_indices)
def diag_indices(n: Traced, ndim: int = 2) -> tuple[Traced, ...]:
    return (xp.arange(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Traced) -> tuple[Traced, ...]:
    _check_is_cube(arr)
    return diag_indices(arr.shape[0], arr.ndim)


@implements(np.tril_indices_from)
def tril_indices_from(arr: Traced, k: int = 0) -> Traced:
    rows, columns = map(operator.index, arr.shape)
    return xp.tril_indices(rows, operator.index(k), columns)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Traced, k: int = 0) -> Traced:
    rows, columns = map(operator.index, arr.shape)
    return xp.triu_indices(rows, operator.index(k), columns)


def _check_is_cube(array: Array) -> None:
    if array.ndim < 2 or any(size != array.shape[0] for size in array.shape):
        cause = f"an array of shape {array.shape} has no main diagonal"
        raise error(ValueError, cause, "pass two or more axes of equal size")


@implements(np.fill_diagonal)
def fill_diagonal(a: Traced, val: Traced, wrap: bool = False) -> None:
    target: Traced = destination(a)
    if target.ndim != 2:
        _check_is_cube(target)
    if target.ndim == 2 and wrap:
        step = target.shape[1] + 1
        target.flat[::step] = xp.resize(val, (target.size + step - 1) // step)
    elif target.ndim == 2 and not xp.ndim(val):  # As a select, which fuses with its neighbours.
        target[eye(target.shape[0], target.shape[1], dtype=bool)] = val
    else:
        length = at_most(target.shape[0], target.shape[1])
        target[diag_indices(length, target.ndim)] = xp.resize(val, length)


@implements(np.vander)
def vander(x: Traced, N: Traced = None, increasing: bool = False) -> Traced:
    column = as_array(x)[:, None]
    column = column.astype(np.promote_types(column.dtype, int))
    (count,) = as_shape(column.shape[0] if N is None else N)
    powers = xp.cumprod(xp.where(xp.arange(count) == 0, 1, column), axis=1)
    return powers if increasing else powers[:, ::-1].copy()
