"""Elementwise operators and their gradients."""

from __future__ import annotations

import numpy as np

from .._calls.kernel import kernel
from .._tracing import Traced


@kernel
def square_difference(a: Traced, b: Traced) -> Traced:
    """`(a - b) ** 2`, with broadcasting."""
    return np.square(np.subtract(a, b))


@kernel
def zeros_like(x: Traced) -> Traced:
    """Zeros with the shape and dtype of `x`, which is not read."""
    return np.zeros_like(x)


def _sum_to_shape(gradient: Traced, shape: tuple[int, ...]) -> Traced:
    """Undoes broadcasting."""
    sizes = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(sizes) if size != gradient.shape[axis])
    return gradient.sum(axes, keepdims=True).reshape(shape)


@kernel
def xdivy_grad(x1: Traced, x2: Traced, grad: Traced) -> tuple[Traced, Traced]:
    """The gradients of `x1 / x2` for `x1` and for `x2`; both are zero where `x1` is zero.

    `grad` is the gradient for the quotient. Each result has the shape of its input: it is summed
    over the axes along which that was broadcast.
    """
    inverse = np.where(np.equal(x1, 0), 0, np.divide(1, x2))
    for_x1 = inverse * grad
    for_x2 = -(inverse * x1) * for_x1
    return _sum_to_shape(for_x1, np.shape(x1)), _sum_to_shape(for_x2, np.shape(x2))
