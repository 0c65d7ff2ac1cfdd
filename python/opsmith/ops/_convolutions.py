"""Convolutions, with PyTorch's arguments and weight layouts.

Each is one sum of products over a view of the windows of its padded input, so no window is copied.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from .._calls.kernel import kernel
from .._tracing import Size, Traced, error
from .._tracing.dispatch import xp
from ._filters import (
    PLACES,
    TAPS,
    check_channels,
    filter_sizes,
    grouped,
    laid_out_like,
    per_axis,
    ungrouped,
    whole_number,
    windows_of,
    zero_padded,
)
from ._images import Sizes


@kernel
def conv1d(
    x: Traced,
    w: Traced,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Traced:
    """As `conv2d`, along one axis."""
    return convolve(1, x, w, stride, padding, dilation, groups)


@kernel
def conv2d(
    x: Traced,
    w: Traced,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Traced:
    """Correlates images `(n, in, height, width)` with filters `(out, in / groups, rows, columns)`.

    `padding` is the number of zeros at either end, "valid" for none, or "same" to keep the size.
    The batch axis may be left out. The result's axes lie in memory in the order of those of `x`.
    """
    return convolve(2, x, w, stride, padding, dilation, groups)


@kernel
def conv3d(
    x: Traced,
    w: Traced,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Traced:
    """As `conv2d`, along three axes."""
    return convolve(3, x, w, stride, padding, dilation, groups)


def _padding_widths(
    padding: Sizes | str, reaches: list[int], strides: list[int]
) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(width, width) for width in per_axis(len(reaches), "padding", padding, 0)]
    if padding == "valid":
        return [(0, 0)] * len(reaches)
    if padding != "same":
        raise error(ValueError, f"unknown padding {padding!r}", "use 'same', 'valid' or numbers")
    if max(strides) > 1:
        cause = f"padding 'same' cannot keep the size with stride {tuple(strides)}"
        raise error(ValueError, cause, "give the padding as numbers")
    return [(reach // 2, reach - reach // 2) for reach in reaches]


def convolve(
    rank: int,
    x: Traced,
    w: Traced,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Traced:
    x, w = xp.asarray(x), xp.asarray(w)
    filter_shape, groups = filter_sizes(rank, x, w), whole_number("groups", groups, 1)
    check_channels(x, w, groups, w.shape[1] * groups, "out channels, in channels / groups")
    strides = per_axis(rank, "stride", stride, 1)
    dilations = per_axis(rank, "dilation", dilation, 1)
    reaches = [(count - 1) * step for count, step in zip(filter_shape, dilations, strict=True)]
    padded = zero_padded(x, _padding_widths(padding, reaches, strides))
    if any(size <= reach for size, reach in zip(padded.shape[-rank:], reaches, strict=True)):
        cause = (
            f"a filter that spans {tuple(reach + 1 for reach in reaches)} does not fit in a padded "
            f"input of size {padded.shape[-rank:]}"
        )
        raise error(ValueError, cause, "add padding, or use a smaller filter or dilation")

    places, taps = PLACES[:rank], TAPS[:rank]
    windows = windows_of(padded, groups, filter_shape, strides, dilations)
    sums = np.einsum(f"ngc{places}{taps},goc{taps}->ngo{places}", windows, grouped(w, 0, groups))
    return laid_out_like(x, ungrouped(sums))


def filter_gradient(
    x: Traced,
    grad: Traced,
    filter_shape: Sequence[Size],
    strides: list[int],
    padding: list[int],
    dilations: list[int],
    groups: int,
) -> Traced:
    """The gradient of `convolve` for its filters, given that for its batch of results."""
    places, taps = PLACES[: len(strides)], TAPS[: len(strides)]
    padded = zero_padded(x, [(width, width) for width in padding])
    windows = windows_of(
        padded, groups, list(map(operator.index, filter_shape)), strides, dilations
    )
    windows = windows[(*[slice(None)] * 3, *map(slice, grad.shape[2:]))]
    sums = np.einsum(f"ngo{places},ngc{places}{taps}->goc{taps}", grouped(grad, 1, groups), windows)
    return sums.reshape(grad.shape[1], *sums.shape[2:])
