"""Transposed convolutions, each as a plain one for every phase of its stride."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

import numpy as np

from .._calls.kernel import kernel
from .._tracing import Size, Traced, error
from .._tracing.dispatch import xp
from ._filters import (
    PHASES,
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
def conv_transpose1d(
    x: Traced,
    w: Traced,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Traced:
    """As `conv_transpose2d`, along one axis."""
    return convolve_transposed(1, x, w, stride, padding, output_padding, groups, dilation)


@kernel
def conv_transpose2d(
    x: Traced,
    w: Traced,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Traced:
    """The gradient of `conv2d` for its input. The filters are `(in, out / groups, rows, columns)`.

    `padding` is cut from either end of the result, and `output_padding` is added at the far one.
    """
    return convolve_transposed(2, x, w, stride, padding, output_padding, groups, dilation)


@kernel
def conv_transpose3d(
    x: Traced,
    w: Traced,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Traced:
    """As `conv_transpose2d`, along three axes."""
    return convolve_transposed(3, x, w, stride, padding, output_padding, groups, dilation)


class _Spread(NamedTuple):
    """One axis of a transposed convolution: `x[i] * w[k]` goes to `i * stride + k * dilation`.

    Taps that are `phases` apart land a whole number of strides apart. So each such set of taps, a
    phase, is a plain convolution, whose sum number `m` belongs at `m * stride + phase * dilation`.
    """

    size: Size
    filter_size: int
    stride: int
    padding: int
    output_padding: int
    dilation: int

    @property
    def spacing(self) -> int:
        """Of the places that any tap reaches."""
        return math.gcd(self.stride, self.dilation)

    @property
    def phases(self) -> int:
        return self.stride // self.spacing

    @property
    def taps(self) -> int:
        """In one phase."""
        return -(-self.filter_size // self.phases)

    @property
    def tap_step(self) -> int:
        return self.dilation // self.spacing

    @property
    def overhang(self) -> int:
        """How far the result runs past the place of the last input."""
        return (self.filter_size - 1) * self.dilation + self.output_padding - self.padding

    @property
    def length(self) -> Size:
        return (self.size - 1) * self.stride + self.overhang + 1 - self.padding

    @property
    def first_sum(self) -> int:
        """Earlier sums fall wholly in the padding."""
        return (self.padding - (self.phases - 1) * (self.dilation - 1)) // self.stride

    @property
    def input_padding(self) -> tuple[int, int]:
        return (self.taps - 1) * self.tap_step - self.first_sum, self.overhang // self.stride

    def placed(self, sums: Traced, axis: int) -> Traced:
        """Puts in order an axis that runs over sums and, within each, over phases."""
        start = self.padding - self.first_sum * self.stride
        if self.spacing == 1 and (self.phases == 1 or self.dilation == 1):
            return sums[(*[slice(None)] * axis, slice(start, start + self.length))]
        place, gap = np.divmod(start + xp.arange(self.length), self.spacing)
        phase = place * pow(self.tap_step, -1, self.phases) % self.phases
        found = np.take(sums, place - phase * (self.tap_step - 1), axis, mode="clip")
        is_reached = np.expand_dims(gap == 0, tuple(range(1, sums.ndim - axis)))
        return np.where(is_reached, found, xp.zeros((), sums.dtype))


def _check_spread(x: Traced, spreads: list[_Spread]) -> None:
    for each in spreads:
        if each.output_padding >= max(each.stride, each.dilation):
            cause = f"output_padding cannot be {each.output_padding}"
            raise error(ValueError, cause, "make it less than the stride or the dilation")
        if each.size < 1 or each.length < 1:
            cause = f"an input of shape {x.shape} leaves no result with padding {each.padding}"
            raise error(ValueError, cause, "use less padding, or a larger input")


def _by_phase(w: Traced, spreads: list[_Spread]) -> Traced:
    """Splits each axis of the filters into taps, in the order that they meet inputs, and phases."""
    w = zero_padded(w, [(0, -each.filter_size % each.phases) for each in spreads])
    split = [size for each in spreads for size in (each.taps, each.phases)]
    return np.flip(w.reshape(*w.shape[:2], *split), tuple(range(2, 2 + len(split), 2)))


def _interleaved(first: str, second: str) -> str:
    return "".join(map(operator.add, first, second))


def convolve_transposed(
    rank: int,
    x: Traced,
    w: Traced,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Traced:
    x, w = xp.asarray(x), xp.asarray(w)
    filter_shape, groups = filter_sizes(rank, x, w), whole_number("groups", groups, 1)
    check_channels(x, w, groups, w.shape[0], "in channels, out channels / groups")
    settings = (
        per_axis(rank, "stride", stride, 1),
        per_axis(rank, "padding", padding, 0),
        per_axis(rank, "output_padding", output_padding, 0),
        per_axis(rank, "dilation", dilation, 1),
    )
    spreads = list(map(_Spread, x.shape[-rank:], filter_shape, *settings))
    _check_spread(x, spreads)

    padded = zero_padded(x, [each.input_padding for each in spreads])
    counts, steps = [each.taps for each in spreads], [each.tap_step for each in spreads]
    places, taps = PLACES[:rank], TAPS[:rank]
    sums = np.einsum(
        f"ngc{places}{taps},gco{_interleaved(taps, PHASES)}->ngo{_interleaved(places, PHASES)}",
        windows_of(padded, groups, counts, [1] * rank, steps),
        grouped(_by_phase(w, spreads), 0, groups),
    )
    merged = map(operator.mul, sums.shape[3::2], sums.shape[4::2])
    result = ungrouped(sums.reshape(*sums.shape[:3], *merged))
    for axis, each in enumerate(spreads, 2):
        result = each.placed(result, axis)
    return laid_out_like(x, result)
