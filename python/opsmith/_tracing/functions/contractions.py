"""Sums of products. However it is spelled, each becomes a reduction of the product of two reads."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes, stages, ufuncs
from ..array import Array
from ..complexes import pair
from ..dispatch import implements, xp
from ..dtypes import BOOL, DType, Value
from ..elementwise import op
from ..errors import error, unsupported
from ..operands import as_array, as_axes, deliver, result_type
from ..product_order import Tree, cheapest_order
from ..sizes import Size, broadcast_shapes, hint, times
from ..stages import Position
from ..tracer import Traced
from .shapes import sliding_window_view

Labels = Sequence[Hashable]


class Factor(NamedTuple):
    """An array with a different label for each axis."""

    array: Traced
    labels: Labels


def _extents(factors: Sequence[Factor]) -> dict[Hashable, Size]:
    extents: dict[Hashable, Size] = {}
    for array, labels in factors:
        for label, size in zip(labels, array.shape, strict=True):
            try:
                (extents[label],) = broadcast_shapes([(extents.get(label, 1),), (size,)])
            except ValueError:
                raise _mismatch(*(each.array for each in factors)) from None
    return extents


def _mismatch(*arrays: Array) -> ValueError:
    shapes = " and ".join(repr(array.shape) for array in arrays)
    return error(
        ValueError,
        f"operands of shapes {shapes} are not aligned for this product",
        "the axes that are summed over must have equal sizes, and the others must broadcast",
    )


def contract(a: Factor, b: Factor, output: Labels, dtype: DType) -> Traced:
    """The product of two factors, summed over every label that is not in `output`."""
    if dtype.kind == "c":
        return _contract_complex(a, b, output, dtype)
    extents = _extents([a, b])
    summed = [label for label in extents if label not in output]

    def term(index: Position, inner: Position) -> Value:
        positions = dict(zip([*output, *summed], [*index, *inner], strict=True))
        values = [
            array.broadcast_at([positions[k] for k in labels], tuple(extents[k] for k in labels))
            for array, labels in (a, b)
        ]
        (x,), (y,) = (
            dtypes.convert(v, f.array.dtype, dtype) for v, f in zip(values, (a, b), strict=True)
        )
        return (op("and" if dtype == BOOL else "mul", x, y),)

    shape, inner = (tuple(extents[label] for label in each) for each in (output, summed))
    return stages.reduce(shape, inner, dtype, "sum", term, [a.array, b.array])


def _contract_complex(a: Factor, b: Factor, output: Labels, dtype: DType) -> Traced:
    def part(x: Traced, y: Traced) -> Traced:
        return contract(Factor(x, a.labels), Factor(y, b.labels), output, dtypes.part_dtype(dtype))

    x, y = a.array, b.array
    if x.dtype.kind != "c":
        return pair(part(x, y.real), part(x, y.imag))
    if y.dtype.kind != "c":
        return pair(part(x.real, y), part(x.imag, y))
    real = part(x.real, y.real) - part(x.imag, y.imag)
    return pair(real, part(x.real, y.imag) + part(x.imag, y.real))


def _batched(array: Array, *core: str) -> Factor:
    """Labels the last axes with `core`, and the others by their distance from those."""
    if array.ndim < len(core):
        cause = f"an array of shape {array.shape} has too few axes for this product"
        raise error(ValueError, cause, "use * to multiply by a scalar")
    return Factor(array, [*range(array.ndim - len(core), 0, -1), *core])


def _batched_product(
    ufunc: np.ufunc,
    a: Factor,
    b: Factor,
    out: Traced,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Traced:
    if a.array.shape[a.labels.index("k")] != b.array.shape[b.labels.index("k")]:
        raise _mismatch(a.array, b.array)
    types = ufuncs.resolve(
        ufunc, (a.array.dtype, b.array.dtype), dtype and np.dtype(dtype), casting
    )
    labels = {*a.labels, *b.labels}
    batch = sorted((label for label in labels if isinstance(label, int)), reverse=True)
    return deliver(
        contract(a, b, [*batch, *sorted(labels & {"i", "j"}, key=str)], types[-1]), out, casting
    )


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Traced, x2: Traced, /, out: Traced = None, **options: Any) -> Traced:
    a, b = as_array(x1), as_array(x2)
    left, right = _batched(a, *("ik" if a.ndim > 1 else "k")), _batched(b, *"kj"[: max(b.ndim, 1)])
    return _batched_product(np.matmul, left, right, out, **options)


def _conjugate(x: Traced) -> Array:
    array = as_array(x)
    return xp.conjugate(array) if array.dtype.kind == "c" else array


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(
    x1: Traced, x2: Traced, /, out: Traced = None, *, axis: int = -1, **options: Any
) -> Traced:
    a, b = (_batched(xp.moveaxis(each, axis, -1), "k") for each in (_conjugate(x1), x2))
    return _batched_product(np.vecdot, a, b, out, **options)


if hasattr(np, "matvec"):  # From NumPy 2.2.

    @implements(np.matvec)
    def matvec(x1: Traced, x2: Traced, /, out: Traced = None, **options: Any) -> Traced:
        a, b = _batched(as_array(x1), "i", "k"), _batched(as_array(x2), "k")
        return _batched_product(np.matvec, a, b, out, **options)

    @implements(np.vecmat)
    def vecmat(x1: Traced, x2: Traced, /, out: Traced = None, **options: Any) -> Traced:
        a, b = _batched(_conjugate(x1), "k"), _batched(as_array(x2), "k", "j")
        return _batched_product(np.vecmat, a, b, out, **options)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Traced, b: Traced, axes: Any = 2) -> Traced:
    x, y = as_array(a), as_array(b)
    if not isinstance(axes, (tuple, list)):
        axes = range(-operator.index(axes), 0), range(axes)
    ours, theirs = as_axes(axes[0], x.ndim), as_axes(axes[1], y.ndim)
    if [x.shape[axis] for axis in ours] != [y.shape[axis] for axis in theirs]:
        raise _mismatch(x, y)
    shared = dict(zip(theirs, ours, strict=True))
    left, right = range(x.ndim), [shared.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    output = [label for label in (*left, *right) if label not in ours]
    return contract(Factor(x, left), Factor(y, right), output, result_type(x, y))


@implements(np.dot)
def dot(a: Traced, b: Traced, out: Traced = None) -> Traced:
    x, y = as_array(a), as_array(b)
    return deliver(tensordot(x, y, (-1, max(y.ndim - 2, 0)) if x.ndim and y.ndim else 0), out, "no")


@implements(np.inner)
def inner(a: Traced, b: Traced, /) -> Traced:
    return deliver(tensordot(a, b, (-1, -1) if xp.ndim(a) and xp.ndim(b) else 0))


@implements(np.vdot)
def vdot(a: Traced, b: Traced, /) -> Traced:
    return dot(xp.ravel(_conjugate(a)), xp.ravel(b))


@implements(np.outer, np.linalg.outer)
def outer(a: Traced, b: Traced, out: Traced = None) -> Traced:
    return xp.multiply(xp.ravel(a)[:, None], xp.ravel(b), out=out)


@implements(np.kron)
def kron(a: Traced, b: Traced) -> Traced:
    rank = max(xp.ndim(a), xp.ndim(b))
    x, y = (xp.array(each, ndmin=rank, copy=None) for each in (a, b))
    spread = xp.expand_dims(x, tuple(range(1, 2 * rank, 2))) * xp.expand_dims(
        y, tuple(range(0, 2 * rank, 2))
    )
    return spread.reshape(tuple(map(times, x.shape, y.shape)))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Traced, *, out: Traced = None) -> Traced:
    matrices = [as_array(each) for each in arrays]
    if len(matrices) < 2 or any(each.ndim != 2 for each in matrices[1:-1]):
        raise error(ValueError, "multi_dot takes two or more matrices", "only the ends may be 1-d")
    factors = [Factor(each, [k, k + 1]) for k, each in enumerate(matrices)]
    factors[0] = Factor(matrices[0], [0, 1][-matrices[0].ndim :])
    factors[-1] = Factor(matrices[-1], factors[-1].labels[: matrices[-1].ndim])
    for left, right in pairwise(matrices):
        if left.shape[-1] != right.shape[0]:
            raise _mismatch(left, right)
    output = [*factors[0].labels[:-1], *factors[-1].labels[1:]]
    return deliver(contract_all(factors, output, result_type(*matrices)), out)


@implements(np.linalg.matrix_power)
def matrix_power(a: Traced, n: int) -> Traced:
    result = matrix = as_array(a)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise _mismatch(matrix, matrix)
    if n < 0:
        raise unsupported("a negative power of a matrix", "invert it outside the kernel")
    if n == 0:
        return xp.full(matrix.shape, xp.eye(matrix.shape[-1], dtype=matrix.dtype))
    for bit in bin(n)[3:]:
        result = matmul(matmul(result, result), matrix) if bit == "1" else matmul(result, result)
    return result


# ---- Sliding products


@implements(np.correlate)
def correlate(a: Traced, v: Traced, mode: str = "valid") -> Traced:
    signal, taps = xp.atleast_1d(a), _conjugate(xp.atleast_1d(v))
    if signal.ndim != 1 or taps.ndim != 1 or signal.size == 0 or taps.size == 0:
        cause = f"cannot slide arrays of shapes {signal.shape} and {taps.shape} over each other"
        raise error(ValueError, cause, "pass two 1-d arrays that are not empty")
    if taps.size > signal.size:
        return _conjugate(correlate(v, a, mode))[::-1].copy()
    reach = taps.size - 1
    widths = {"valid": (0, 0), "same": (taps.size // 2, reach // 2), "full": (reach, reach)}
    if mode not in widths:
        raise error(ValueError, f"unknown mode {mode!r}", "use 'valid', 'same' or 'full'")
    windows = sliding_window_view(xp.pad(signal, widths[mode]), taps.size)
    return contract(Factor(windows, "ik"), Factor(taps, "k"), "i", result_type(signal, taps))


@implements(np.convolve)
def convolve(a: Traced, v: Traced, mode: str = "full") -> Traced:
    longer, shorter = xp.atleast_1d(a), xp.atleast_1d(v)
    if shorter.size > longer.size:
        longer, shorter = shorter, longer
    return correlate(longer, _conjugate(shorter[::-1]), mode)


# ---- Several factors


def _sum_out(factor: Factor, needed: set[Hashable], dtype: DType) -> Factor:
    axes = tuple(axis for axis, label in enumerate(factor.labels) if label not in needed)
    kept = [label for label in factor.labels if label in needed]
    return Factor(xp.sum(factor.array, axes, dtype), kept) if axes else factor


def contract_all(factors: list[Factor], output: Labels, dtype: DType) -> Traced:
    """Multiplies two factors at a time, in an order that takes little work."""
    extents = _extents(factors)

    def needed_beyond(*places: int) -> set[Hashable]:
        others = (each.labels for k, each in enumerate(factors) if k not in places)
        return set(output).union(*others)

    factors = [_sum_out(each, needed_beyond(k), dtype) for k, each in enumerate(factors)]
    if len(factors) == 1:
        array, labels = factors[0]
        return as_array(xp.transpose(array, [labels.index(label) for label in output]), dtype)

    def multiplied(tree: Tree) -> tuple[Factor, list[int]]:
        if isinstance(tree, int):
            return factors[tree], [tree]
        (a, ours), (b, theirs) = sorted(map(multiplied, tree), key=lambda each: min(each[1]))
        needed = needed_beyond(*ours, *theirs)
        kept = [label for label in dict.fromkeys([*a.labels, *b.labels]) if label in needed]
        labels = output if tree is order else kept
        return Factor(contract(a, b, labels, dtype), labels), ours + theirs

    sizes = {label: hint(extent) for label, extent in extents.items()}
    order = cheapest_order([each.labels for each in factors], output, sizes)
    return multiplied(order)[0].array
