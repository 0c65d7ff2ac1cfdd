"""What plain and transposed convolutions share: checks of arguments, and views."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._tracing import Size, Traced, error

# Subscripts for einsum. The others are n for the batch, g the group, c and o a channel in and out.
PLACES, TAPS, PHASES = "xyz", "ijk", "pqr"


# ---- Arguments. Settings and filter sizes are made constants, as they decide the shape of loops.


def whole_number(name: str, value: Traced, least: int) -> int:
    if isinstance(value, (str, float)) or not hasattr(value, "__index__"):
        raise error(TypeError, f"{name} cannot be {value!r}", "give whole numbers")
    if (number := operator.index(value)) < least:
        raise error(ValueError, f"{name} cannot be {number}", f"make it {least} or more")
    return number


def per_axis(rank: int, name: str, value: Traced, least: int) -> list[int]:
    values = value if isinstance(value, (tuple, list)) else [value]
    if len(values) not in (1, rank):
        cause = f"{name} {value} does not fit a {rank}-d convolution"
        raise error(ValueError, cause, "give one number, or one for each axis after the channels")
    return [whole_number(name, each, least) for each in values] * (rank // len(values))


def filter_sizes(rank: int, x: Traced, w: Traced) -> list[int]:
    if x.ndim not in (rank + 1, rank + 2) or w.ndim != rank + 2:
        cause = f"a {rank}-d convolution cannot take shape {x.shape} and weights of shape {w.shape}"
        raise error(ValueError, cause, f"give both {rank + 2} axes; x may lack the batch axis")
    return per_axis(rank, "the size of a filter", w.shape[2:], 1)


def check_channels(x: Traced, w: Traced, groups: int, wanted: Size, layout: str) -> None:
    remedy = f"lay the weights out as ({layout}, ...)"
    if groups > 1 and w.shape[0] % groups:
        cause = f"weights of shape {w.shape} cannot be split into {groups} groups"
        raise error(ValueError, cause, remedy)
    if (channels := x.shape[1 - w.ndim]) != wanted:
        cause = (
            f"an input of shape {x.shape} has {channels} channels, but weights of shape {w.shape} "
            f"with groups={groups} need {wanted}"
        )
        raise error(ValueError, cause, remedy)


# ---- Views


def grouped(array: Traced, axis: int, groups: int) -> Traced:
    """Splits an axis into the group and the channel within it."""
    if groups == 1:
        return np.expand_dims(array, axis)
    before, (channels, *after) = array.shape[:axis], array.shape[axis:]
    return array.reshape(*before, groups, operator.index(channels) // groups, *after)


def zero_padded(array: Traced, widths: Sequence[tuple[int, int]]) -> Traced:
    """Adds zeros at the ends of the last axes, or cuts them where a width is negative."""
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if any(map(any, added)):
        array = np.pad(array, [(0, 0)] * (array.ndim - len(widths)) + added)
    return array[
        (..., *(slice(max(-before, 0), min(after, 0) or None) for before, after in widths))
    ]


def windows_of(
    x: Traced, groups: int, taps: list[int], strides: list[int], dilations: list[int]
) -> Traced:
    """A view with the axes (n, g, c, *places, *taps)."""
    rank = len(taps)
    x = grouped(x if x.ndim == rank + 2 else x[None], 1, groups)
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)]
    windows: Traced = sliding_window_view(x, spans, tuple(range(-rank, 0)))
    return windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]


def laid_out_like(x: Traced, result: Traced) -> Traced:
    result = result if result.ndim == x.ndim else result[0]
    return np.full_like(x, result, result.dtype, shape=result.shape)


def ungrouped(sums: Traced) -> Traced:
    batch, groups, channels, *rest = sums.shape
    return sums.reshape(batch, groups * channels, *rest)
