"""Views, copies that rearrange, and new tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ..._tracing import Size, Traced, stages
from ..._tracing.dispatch import xp
from ..._tracing.dtypes import FLOAT64, INT64
from ..._tracing.layouts import Layout
from ..._tracing.operands import iota, join, replaced
from ..._tracing.sizes import at_least, at_most
from .._metadata import Node, order_of, value_of
from .registry import Kind, Out, convert, fill_overflows, lowers

VIEW = Kind.VIEW
#: A join cannot be cut between kernels, and a kernel's operations are limited.
_MOST_PIECES = 512


@lowers("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze", VIEW)
def _reshape(out: Out, x: Traced, *_: Any) -> Traced:
    return xp.reshape(x, out.shape)


@lowers("alias detach expand", VIEW)
def _alias(out: Out, x: Traced, *_: Any) -> Traced:
    return x


@lowers("permute", VIEW)
def _permute(out: Out, x: Traced, axes: Sequence[int]) -> Traced:
    return xp.transpose(x, axes)


@lowers("t transpose.int", VIEW)
def _transpose(out: Out, x: Traced, first: int = 0, second: int = -1) -> Traced:
    return xp.swapaxes(x, first, second) if x.ndim else x


def _section(x: Traced, axis: int, start: Size | None, count: Size, step: Size = 1) -> Traced:
    axis %= x.ndim
    start = 0 if start is None else start
    if start < 0:
        start = at_least(start + x.shape[axis], 0)
    starts = replaced([0] * x.ndim, axis, at_most(start, x.shape[axis]))
    steps = [((each, step if each == axis else 1),) for each in range(x.ndim)]
    return x.viewed(x.view_map.affine(replaced(x.shape, axis, count), starts, steps))


@lowers("slice.Tensor", VIEW)
def _slice(out: Out, x: Traced, axis: int, start: Size, end: Size, step: Size) -> Traced:
    return _section(x, axis, start, out.shape[axis], step)


@lowers("select.int", VIEW)
def _select(out: Out, x: Traced, axis: int, position: Size) -> Traced:
    return xp.squeeze(_section(x, axis, position, 1), axis)


class _Pieces:
    """Traces only those that a kernel reads, which may be one of thousands."""

    def __init__(self, x: Traced, sizes: Sequence[Size], axis: int) -> None:
        self._x, self._sizes, self._axis = x, sizes, axis
        self._starts = list(itertools.accumulate(sizes[:-1], initial=0))

    def __getitem__(self, number: int) -> Traced:
        return _section(self._x, self._axis, self._starts[number], self._sizes[number])


@lowers("split_with_sizes", VIEW)
def _split(out: Out, x: Traced, sizes: Sequence[Size], axis: int) -> Traced:
    return _Pieces(x, sizes, axis)


@lowers("diagonal", VIEW)
def _diagonal(out: Out, x: Traced, offset: int, first: int, second: int) -> Traced:
    return xp.diagonal(x, offset, first, second)


@lowers("unfold", VIEW)
def _unfold(out: Out, x: Traced, axis: int, size: Size, step: Size) -> Traced:
    if not x.ndim:
        return x
    axis %= x.ndim
    steps = [((each, step if each == axis else 1),) for each in range(x.ndim)]
    return x.viewed(x.view_map.affine(out.shape, (0,) * x.ndim, [*steps, ((axis, 1),)]))


# ---- Copies


@lowers("clone lift_fresh_copy")
def _clone(out: Out, x: Traced, *, memory_format: Any = None) -> Traced:
    if memory_format in (None, torch.preserve_format):
        return x
    return stages.copy(x, Layout(order_of(value_of(out.node))))


@lowers("copy")
def _copy(out: Out, destination: Traced, source: Traced, *_: Any) -> Traced:
    return source


def _joins_too_many(node: Node, pieces: Sequence[Any], axis: int) -> str | None:
    return f"it joins over {_MOST_PIECES} tensors" if len(pieces) > _MOST_PIECES else None


@lowers("cat", unless=_joins_too_many)
def _concatenate(out: Out, pieces: Sequence[Traced], axis: int) -> Traced:
    return join([convert(each, out.dtype) for each in pieces], axis % len(out.shape), out.dtype)


@lowers("flip")
def _flip(out: Out, x: Traced, axes: Sequence[int]) -> Traced:
    return xp.flip(x, tuple(axes)) if x.ndim else x


@lowers("repeat")
def _repeat(out: Out, x: Traced, counts: Sequence[Size]) -> Traced:
    return xp.tile(x, tuple(counts))


@lowers("constant_pad_nd", unless=fill_overflows)
def _pad(out: Out, x: Traced, widths: Sequence[Size], fill: Traced) -> Traced:
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2)
    pairs += reversed(list(zip(widths[::2], widths[1::2], strict=True)))
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    x = xp.pad(x, added, constant_values=convert(fill, out.dtype)) if x.ndim else x
    for axis, (before, _) in enumerate(pairs):
        x = _section(x, axis, max(-before, 0), out.shape[axis])
    return x


@lowers("slice_scatter")
def _slice_scatter(
    out: Out, x: Traced, source: Traced, axis: int, start: Size, end: Size, step: Size
) -> Traced:
    result = stages.copy(x)
    stages.assign(_section(result, axis, start, source.shape[axis], step), source)
    return result


@lowers("select_scatter")
def _select_scatter(out: Out, x: Traced, source: Traced, axis: int, position: Size) -> Traced:
    return _slice_scatter(out, x, xp.expand_dims(source, axis), axis, position, None, 1)


# ---- New tensors


@lowers("full full_like fill.Scalar scalar_tensor", unless=fill_overflows)
def _full(out: Out, *arguments: Traced) -> Traced:
    return arguments[-1]


@lowers("empty.memory_format empty_strided empty_permuted")
def _empty(out: Out, *_: Any) -> Traced:
    return 0


@lowers("arange.start_step")
def _arange(out: Out, start: Traced, end: Traced = None, step: Traced = 1) -> Traced:
    exact = FLOAT64 if out.dtype.kind == "f" else INT64
    return convert(iota(out.shape[0]), exact) * convert(step, exact) + convert(start, exact)


@lowers("arange arange.start")
def _count_up(out: Out, *bounds: Traced) -> Traced:
    return _arange(out, bounds[0] if len(bounds) == 2 else 0)


@lowers("prims::iota")
def _iota(out: Out, count: Size, *, start: Size, step: Size) -> Traced:
    return iota(count, start, step)
