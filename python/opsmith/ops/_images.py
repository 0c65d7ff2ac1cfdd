"""Pooling and resizing. Both work on as many trailing axes as they are given sizes for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._calls.kernel import kernel
from .._tracing import Traced, as_float, error, lowest, narrowed, widened

Sizes: TypeAlias = int | Sequence[int]


def _per_axis(x: Traced, first: Sizes, *others: Sizes) -> list[tuple[int, ...]]:
    """A lone number serves every axis; as `first`, all of those after batch and channel."""
    count = len(first) if isinstance(first, Sequence) else x.ndim - 2
    settings = [tuple(n) if isinstance(n, Sequence) else (n,) * count for n in (first, *others)]
    if not 0 < count <= x.ndim or any(len(each) != count for each in settings):
        cause = f"the sizes {(first, *others)} do not fit an array of shape {x.shape}"
        raise error(ValueError, cause, "give tuples with one size for each trailing axis")
    return settings


def _windows(
    x: Traced, window: Sizes, stride: Sizes | None, padding: Sizes, fill: Traced
) -> tuple[Traced, tuple[int, ...]]:
    """Every window of the padded array, and the axes that run within one."""
    sizes, steps, pads = _per_axis(x, window, window if stride is None else stride, padding)
    if min(steps) < 1 or any(not 0 <= pad < size for pad, size in zip(pads, sizes, strict=True)):
        cause = f"cannot pool with window {sizes}, stride {steps} and padding {pads}"
        raise error(ValueError, cause, "use positive strides, and padding smaller than the window")
    axes = tuple(range(-len(sizes), 0))
    widths = [(0, 0)] * (x.ndim - len(sizes)) + [(pad, pad) for pad in pads]
    windows: Traced = sliding_window_view(np.pad(x, widths, constant_values=fill), sizes, axes)
    strided = [slice(None, None, step) for step in steps]
    return windows[(..., *strided, *[slice(None)] * len(sizes))], axes


@kernel
def max_pool(x: Traced, window: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> Traced:
    """The greatest element of each window. `stride` defaults to `window`; padding never wins."""
    x = np.asarray(x)
    windows, axes = _windows(x, window, stride, padding, lowest(x.dtype))
    return windows.max(axes)


@kernel
def avg_pool(
    x: Traced,
    window: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    count_padding: bool = True,
) -> Traced:
    """The mean of each window. Padding is zeros, which count unless `count_padding` is false."""
    x = as_float(x)
    windows, axes = _windows(x, window, stride, padding, 0)
    if count_padding:
        return windows.mean(axes)
    plane = np.ones(x.shape[axes[0] :], windows.dtype)
    covered, _ = _windows(plane, windows.shape[axes[0] :], stride, padding, 0)
    return windows.sum(axes) / covered.sum(axes)


@kernel
def resize(x: Traced, size: Sizes, method: str = "linear", align_corners: bool = False) -> Traced:
    """Resamples the trailing axes to `size`, by "linear" or "nearest" interpolation.

    Pixels are squares that tile the image; with `align_corners`, the centres of the corner pixels
    coincide instead. "nearest" takes the pixel under each new centre. Nothing is smoothed first.
    """
    if method not in ("linear", "nearest"):
        raise error(ValueError, f"unknown method {method!r}", "use 'linear' or 'nearest'")
    x = np.asarray(x)
    (sizes,) = _per_axis(x, size)
    if min(sizes) < 1 or min(x.shape[-len(sizes) :]) < 1:
        raise error(ValueError, f"cannot resize shape {x.shape} to {sizes}", "use sizes above zero")
    x = as_float(x) if method == "linear" else x
    for axis, new in reversed(list(enumerate(sizes, -len(sizes)))):
        old, steps = x.shape[axis], np.arange(new)
        # Each new centre lies `above / below` pixels from the first old one: exact, in integers.
        above = steps * (2 * old - 2) if align_corners else (2 * steps + 1) * old - new
        below = 2 * (max(new - 1, 1) if align_corners else new)
        if method == "nearest":
            x = np.take(x, (above + below // 2) // below, axis, mode="clip")
            continue
        before, rest = np.divmod(np.maximum(above, 0), below)
        low, high = (widened(np.take(x, before + step, axis, mode="clip")) for step in (0, 1))
        share = (rest / below).astype(low.dtype).reshape(new, *[1] * (-1 - axis))
        x = narrowed(np.where(share == 0, low, (1 - share) * low + share * high), x.dtype)
    return x
