"""`x[mask]`. Its length depends on data, so it is kept at full size beside its mask.

That is enough to compute with it element by element, reduce it, and assign it under the same mask.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from . import dtypes, indexing, stages
from .array import Array, Scalar
from .dispatch import Function, Lazy, call, constant_elements, name_of, xp
from .errors import data_dependent_shape
from .indexing import Gather, Key, is_mask
from .operands import as_array, operand, weak_type
from .sizes import is_one, lowered_all, same_shape
from .trace import active
from .tracer import Traced

#: What each function other than a ufunc does, when one of its arguments is a selection. It is
#: given the function first. functions/selections.py fills it.
FUNCTIONS: dict[Function, Function] = {}


class Selection(Lazy):
    """The elements of `data` where `mask` holds, along the axes from `axis` on that it covers."""

    __slots__ = ("axis", "data", "mask", "refusal")

    def __init__(self, data: Traced, mask: Traced, axis: int, refusal: Exception) -> None:
        self.data, self.mask, self.axis = data, mask, axis
        #: What to raise if a real array is needed. It names the line that made the selection.
        self.refusal = refusal

    @property
    def dtype(self) -> dtypes.DType:
        return self.data.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return self.data.ndim - self.mask.ndim + 1  # type: ignore[no-any-return]

    @property
    def trailing(self) -> int:
        return self.ndim - self.axis - 1

    @property
    def shape(self) -> tuple[Traced, ...]:
        count = xp.count_nonzero(self.mask).item()
        end = self.axis + self.mask.ndim
        return (*self.data.shape[: self.axis], count, *self.data.shape[end:])

    @property
    def size(self) -> Traced:
        return xp.count_nonzero(xp.broadcast_to(self.spread_mask(), self.data.shape)).item()

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array selected by a mask>"

    def spread_mask(self) -> Traced:
        return self.mask[(..., *[None] * self.trailing)]

    def like(self, data: Traced) -> Selection:
        axis = data.ndim - self.trailing - self.mask.ndim
        return Selection(data, self.mask, axis, self.refusal)

    def update(self, result: Selection) -> Selection:
        """Takes the elements of `result`, as an in-place operator does."""
        dtypes.check_cast(result.dtype, self.dtype, "same_kind")
        stages.assign(self.data, result.data)
        return self

    def align(self, other: Traced) -> Traced:
        """An operand of this selection, as one of `data`."""
        if isinstance(other, Selection):
            _check_same_mask(self, other)
            if other.trailing != self.trailing:
                raise data_dependent_shape("combining selections along different axes")
            return other.data
        if other is None or isinstance(other, (type, str, np.dtype)) or callable(other):
            return other
        other = operand(other)
        shape = getattr(other, "shape", ())
        axis = len(shape) - self.trailing - 1
        if axis < 0:
            return other
        if not is_one(shape[axis]):
            raise data_dependent_shape("combining x[mask] with an array of fixed length")
        return other.reshape(shape[:axis] + (1,) * self.mask.ndim + shape[axis + 1 :])

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        is_elementwise = isinstance(function, np.ufunc) and function.signature is None
        handler = Selection.map if is_elementwise else FUNCTIONS.get(function)
        result = handler(function, *args, **kwargs) if handler else NotImplemented
        if result is NotImplemented:
            raise data_dependent_shape(f"{name_of(function)} of x[mask]")
        return result

    @staticmethod
    def map(function: Function, *args: Any, **options: Any) -> Traced:
        """Applies a function that works element by element."""
        if {"out", "where", "shape", "ndmin"} & options.keys():
            return NotImplemented
        model = next(each for each in args if isinstance(each, Selection))
        operands = [model.align(each) for each in args]
        if function is np.power and isinstance(args[1], Selection):
            operands[1] = xp.where(model.spread_mask(), operands[1], True)  # Not negative.
        result = call(function, *operands, **options)
        return tuple(map(model.like, result)) if type(result) is tuple else model.like(result)

    def flattened(self) -> Selection:
        mask = xp.broadcast_to(self.spread_mask(), self.data.shape)
        return self if self.ndim == 1 else Selection(self.data, mask, 0, self.refusal)

    def __getitem__(self, index: Traced) -> Traced:
        if isinstance(index, Selection):
            part = self._part(index)
            return part.like(stages.copy(part.data))
        is_position = weak_type(index) is int or isinstance(index, (np.integer, Scalar))
        return self._item(index) if is_position and self.axis == 0 else self._part(index)

    def __setitem__(self, index: Traced, value: Traced) -> None:
        self._part(index).assign(value)

    def assign(self, value: Traced) -> None:
        source = value if isinstance(value, Selection) else indexing.as_source(value, self.data)
        stages.assign(self.data, as_array(self.align(source)), self.spread_mask())

    def _item(self, position: Traced) -> Traced:
        flags = self.mask.ravel()
        rank = xp.where(position < 0, position + xp.count_nonzero(flags), position)
        place = xp.count_nonzero(xp.cumsum(flags) <= rank)
        rows = self.data.reshape(flags.size, *self.data.shape[self.mask.ndim :])
        # Where the selection has no such element, the place is out of range too.
        return rows[xp.where(rank < 0, flags.size, place)[()]]

    def _part(self, index: Traced) -> Selection:
        """A view, for a further mask or for a basic index that leaves the selected axis whole."""
        if isinstance(index, Selection):
            if index.dtype != dtypes.BOOL or index.ndim != 1 or self.axis != 0:
                raise self.refusal
            _check_same_mask(self, index)
            return Selection(self.data, self.mask & index.data, 0, self.refusal)
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(each is None or each is ... or type(each) in (int, slice) for each in items):
            raise self.refusal
        rest = next((k for k, each in enumerate(items) if each is ...), len(items))
        named = sum(each is not None and each is not ... for each in items)
        items[rest : rest + 1] = [slice(None)] * (self.ndim - named)
        place = [k for k, each in enumerate(items) if each is not None][self.axis]
        if items[place] != slice(None):
            raise self.refusal
        axis = sum(type(each) is not int for each in items[:place])
        items[place : place + 1] = [slice(None)] * self.mask.ndim
        return Selection(self.data[(*items, ...)], self.mask, axis, self.refusal)


def _check_same_mask(first: Selection, second: Selection) -> None:
    a, b = first.mask, second.mask
    index = active().graph.axes(lowered_all(a.shape))
    if not same_shape(a.shape, b.shape) or a.at(index) != b.at(index):
        raise data_dependent_shape("combining selections by different masks")


class Positions(Selection):
    """One of the arrays that `np.nonzero` gives."""

    __slots__ = ("coordinate",)

    def __init__(self, mask: Traced, coordinate: int, refusal: Exception) -> None:
        grid = xp.indices(mask.shape, sparse=True)[coordinate]
        super().__init__(xp.broadcast_to(grid, mask.shape), mask, 0, refusal)
        self.coordinate = coordinate


def true_positions(a: Traced, name: str) -> tuple[Positions, ...]:
    refusal = data_dependent_shape(name)
    mask = stages.copy(as_array(a, dtypes.BOOL))
    if not mask.ndim or constant_elements(as_array(a)) is not None:
        raise refusal  # NumPy itself deals with constants.
    return tuple(Positions(mask, coordinate, refusal) for coordinate in range(mask.ndim))


def _as_mask(array: Array, index: Traced) -> Traced:
    """The mask if `index` is just its true positions, as that needs no gather; else `index`."""
    items = index if isinstance(index, tuple) else (index,)
    if not items or not isinstance(items[0], Positions):
        return index
    mask = items[0].mask
    coordinates = [
        each.coordinate for each in items if type(each) is Positions and each.mask is mask
    ]
    is_complete = len(items) == mask.ndim and coordinates == list(range(mask.ndim))
    return mask if is_complete and same_shape(array.shape[: mask.ndim], mask.shape) else index


def _by_mask(key: Key, view: Traced) -> Selection:
    if len(key.picks) != 1:
        raise data_dependent_shape("a mask among other index arrays")
    mask, axis, _ = key.picks[0]
    covered = range(axis, axis + mask.ndim)
    moved = xp.moveaxis(view, covered, range(key.place, key.place + mask.ndim))
    return Selection(
        moved, stages.copy(mask), key.place, data_dependent_shape("this use of x[mask]")
    )


def _by_selected_indices(key: Key) -> tuple[Gather, Selection]:
    """For indices such as `rows[mask]`: a gather at full size, and what the mask selects of it."""
    model = next(pick.array for pick in key.picks if isinstance(pick.array, Selection))
    if any(pick.array.dtype.kind not in "iu" for pick in key.picks):
        raise model.refusal
    # The indices that the mask leaves out may be out of range.
    picks = [
        pick._replace(array=xp.where(model.spread_mask(), model.align(pick.array), 0))
        for pick in key.picks
    ]
    gather = Gather(key._replace(picks=picks))
    axis = key.place + len(gather.picked) - (model.data.ndim - model.axis)
    return gather, Selection(gather.read(), model.mask, axis, model.refusal)


def parse(array: Array, index: Traced) -> Key:
    key = indexing.parse(array, _as_mask(array, index))
    return indexing.with_masks_resolved(key, even_unknown=has_selections(key))


def has_selections(key: Key) -> bool:
    return any(isinstance(pick.array, Selection) for pick in key.picks)


def has_masks(key: Key) -> bool:
    return any(is_mask(pick.array) for pick in key.picks)


def get_item(array: Array, index: Traced) -> Traced:
    key = parse(array, index)
    if has_selections(key):
        return _by_selected_indices(key)[1]
    return _by_mask(key, stages.copy(key.view)) if has_masks(key) else indexing.read(key)


def set_item(array: Array, index: Traced, value: Traced) -> None:
    stages.check_writable(array)
    key = parse(array, index)
    source = value if isinstance(value, Selection) else indexing.as_source(value, array)
    if has_selections(key):
        gather, aligned = spread_write(key, source)
        gather.write(aligned)
    elif has_masks(key):
        _by_mask(key, key.view).assign(source)
    elif key.picks:
        Gather(key).write(as_array(source))
    else:
        stages.assign(key.view, as_array(source))


def spread_write(key: Key, source: Traced) -> tuple[Gather, Array]:
    """A write through selected indices, as one at full size that skips the others."""
    gather, target = _by_selected_indices(key)
    gather.mask = target.spread_mask()
    return gather, as_array(target.align(source))
