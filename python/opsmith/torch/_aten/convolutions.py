"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._tracing import Traced
from ..._tracing.dispatch import xp
from ...ops._convolutions import convolve, filter_gradient
from ...ops._transposed import convolve_transposed
from .pointwise import scaled
from .registry import Kind, Out, channels_last, lowers

Sizes = Sequence[int]


@lowers("mm bmm", Kind.PRODUCT)
def _multiply(out: Out, a: Traced, b: Traced) -> Traced:
    return xp.matmul(a, b)


@lowers("addmm", Kind.PRODUCT)
def _multiply_and_add(
    out: Out, addend: Traced, a: Traced, b: Traced, *, beta: Traced, alpha: Traced
) -> Traced:
    product = scaled(xp.matmul(a, b), alpha, out)
    return product if beta == 0 else product + scaled(addend, beta, out)  # Even if that is NaN.


@lowers("convolution", Kind.PRODUCT)
def _convolve(
    out: Out | None,
    x: Traced,
    w: Traced,
    bias: Traced,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Traced:
    rank = w.ndim - 2
    if is_transposed:
        y = convolve_transposed(rank, x, w, stride, padding, output_padding, groups, dilation)
    else:
        y = convolve(rank, x, w, stride, padding, dilation, groups)
    return channels_last(y if bias is None else y + xp.expand_dims(bias, tuple(range(1, rank + 1))))


@lowers("convolution_backward", Kind.PRODUCT)
def _convolve_backward(
    out: Out,
    grad: Traced,
    x: Traced,
    w: Traced,
    bias_shape: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Traced:
    rank = w.ndim - 2
    stride, padding, dilation = (
        list(each) * (rank // len(each)) for each in (stride, padding, dilation)
    )
    for_x = None
    if wanted[0]:
        # What the last window left unread has a gradient too.
        unread = [
            0 if is_transposed else (size + 2 * pad - step * (taps - 1) - 1) % jump
            for size, taps, jump, pad, step in zip(
                x.shape[2:], w.shape[2:], stride, padding, dilation, strict=True
            )
        ]
        for_x = _convolve(
            None, grad, w, None, stride, padding, dilation, not is_transposed, unread, groups
        )[(..., *map(slice, x.shape[2:]))]
    image, sums = (grad, x) if is_transposed else (x, grad)
    for_w = filter_gradient(image, sums, w.shape[2:], stride, padding, dilation, groups)
    return for_x, for_w, xp.sum(grad, (0, *range(2, grad.ndim)))
