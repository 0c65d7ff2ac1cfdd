"""`np.pad`, one axis after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import stages
from ..array import Array
from ..dispatch import implements, xp
from ..dtypes import Value
from ..errors import error, unsupported
from ..operands import as_array, join, replaced
from ..sizes import Index, Size, as_shape, compare, extreme, is_sequence, lowered, same
from ..stages import Position
from ..trace import active
from ..tracer import Traced
from ..ufuncs import choose_layout
from .shapes import along


def _reflected(position: Index, extent: Size) -> Index:
    period = lowered(extreme("max", 2 * extent - 2, 1))
    return active().graph.apply("min", position % period, period - position % period)


def _mirrored(position: Index, extent: Size) -> Index:
    period = lowered(2 * extent)
    return active().graph.apply("min", position % period, period - 1 - position % period)


#: The element that each mode repeats at a position outside the axis.
_SOURCES: dict[str, Callable[[Index, Size], Index]] = {
    "wrap": lambda position, extent: position % lowered(extent),
    "reflect": _reflected,
    "symmetric": _mirrored,
}
_STATISTICS = {"maximum": xp.max, "minimum": xp.min, "mean": xp.mean}
_OPTIONS = {
    **dict.fromkeys(("empty", "edge", "wrap")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}


def _pairs(value: Traced, rank: int) -> list[tuple[Traced, Traced]]:
    """Broadcasts a setting to one for either end of each axis."""

    def items(each: Traced, count: int) -> list[Traced]:
        found = list(each) if is_sequence(each) else [each]
        if len(found) not in (1, count):
            cause = f"{value!r} does not fit an array of {rank} axes"
            raise error(ValueError, cause, "give one value, one pair, or a pair for each axis")
        return found * count if len(found) == 1 else found

    is_nested = is_sequence(value) and any(map(is_sequence, value))
    rows = items(value, rank) if is_nested else [value] * rank
    return [(before, after) for before, after in (items(row, 2) for row in rows)]


@implements(np.pad)
def pad(array: Traced, pad_width: Traced, mode: Any = "constant", **kwargs: Any) -> Array:
    source = result = as_array(array)
    if not isinstance(mode, str) or mode not in _OPTIONS:
        raise unsupported(f"numpy.pad with mode {mode!r}", f"use one of {', '.join(_OPTIONS)}")
    if unknown := kwargs.keys() - {_OPTIONS[mode]}:
        raise error(ValueError, f"mode {mode!r} takes no {unknown.pop()}", "leave it out")
    if kwargs.get("reflect_type", "even") != "even":
        raise unsupported("numpy.pad with an odd reflection", "subtract from twice the edge")
    if isinstance(pad_width, dict):
        pad_width = [
            pad_width.get(k, pad_width.get(k - source.ndim, 0)) for k in range(source.ndim)
        ]
        pad_width = [each if isinstance(each, tuple) else (each,) for each in pad_width]
    settings = _pairs(next(iter(kwargs.values()), None), source.ndim)
    for axis, pair in enumerate(_pairs(pad_width, source.ndim)):
        widths = as_shape(pair)
        if all(same(width, 0) for width in widths):
            continue
        if mode not in ("constant", "empty") and source.shape[axis] == 0:
            raise error(ValueError, f"cannot extend empty axis {axis}", "use mode='constant'")
        if mode in _SOURCES:
            result = _extend(result, axis, widths[0], widths[1], _SOURCES[mode])
        else:
            before, after = (
                _border(result, axis, side, widths[side], mode, settings[axis][side])
                for side in (0, 1)
            )
            result = join([before, result, after], axis, source.dtype)
    return stages.copy(result, choose_layout("A", result.shape, [source]))


def _extend(
    array: Array, axis: int, before: Size, after: Size, source: Callable[[Index, Size], Index]
) -> Array:
    extent = array.shape[axis]

    def element(index: Position) -> Value:
        position = index[axis] - lowered(before)
        inside = array.at(replaced(index, axis, position))
        outside = array.at(replaced(index, axis, source(position, extent)))
        rest = stages.choose(compare("lt", position, lowered(extent)), inside, outside)
        return stages.choose(compare("lt", position, 0), outside, rest)

    shape = replaced(array.shape, axis, before + extent + after)
    return stages.tabulate(shape, array.dtype, element, [array])


def _border(array: Traced, axis: int, side: int, width: Size, mode: str, setting: Traced) -> Traced:
    """What goes before (side 0) or after the array."""

    def nearest(count: Size) -> Traced:
        return along(
            array, axis, slice(count) if side == 0 or count is None else slice(-count, None)
        )

    if mode == "edge":
        value = nearest(1)
    elif mode in _STATISTICS:
        value = _STATISTICS[mode](nearest(setting), axis, keepdims=True)
        value = xp.rint(value) if mode == "mean" and array.dtype.kind in "iu" else value
    elif mode == "linear_ramp":
        end, edge = as_array(0 if setting is None else setting), along(array, axis, -side)
        ramp = xp.linspace(end, edge, width, endpoint=False, dtype=array.dtype, axis=axis)
        value = xp.flip(ramp, axis) if side else ramp
    else:
        value = as_array(0 if setting is None else setting)
    return xp.broadcast_to(as_array(value, array.dtype), replaced(array.shape, axis, width))
