"""`x[mask]`. Its length depends on data, so it is kept at full size beside its mask.

That is enough to compute with it element by element, reduce it, and assign it under the same mask.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from . import dtypes, indexing, stages
from .array import Array
from .dispatch import Function, Lazy, call, constant_elements, name_of, xp
from .errors import data_dependent_shape
from .indexing import Gather, Key, is_mask
from .operands import as_array, as_axes, operand
from .sizes import is_one, lowered_all, same_shape
from .trace import active
from .tracer import Traced

_ELEMENTWISE = frozenset(
    {np.where, np.clip, np.round, np.around, np.nan_to_num, np.astype, np.real, np.imag, np.copy}
)
_TAKE_WHERE = frozenset(
    {np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all}
    | {np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd}
)
_EXTREMES = {np.max: 0, np.amax: 0, np.min: 1, np.amin: 1}  # Which limit leaves them unchanged.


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
    def _trailing(self) -> int:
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
        return self.mask[(..., *[None] * self._trailing)]

    def _like(self, data: Traced) -> Selection:
        axis = data.ndim - self._trailing - self.mask.ndim
        return Selection(data, self.mask, axis, self.refusal)

    def update(self, result: Selection) -> Selection:
        """Takes the elements of `result`, as an in-place operator does."""
        dtypes.check_cast(result.dtype, self.dtype, "same_kind")
        stages.assign(self.data, result.data)
        return self

    def align(self, other: Traced) -> Traced:
        """An operand of this selection, as one of `data`."""
        if isinstance(other, Selection):
            if other._trailing != self._trailing or not _is_same_mask(self.mask, other.mask):
                raise data_dependent_shape("combining selections by different masks")
            return other.data
        if other is None or isinstance(other, (type, str, np.dtype)) or callable(other):
            return other
        other = operand(other)
        shape = getattr(other, "shape", ())
        axis = len(shape) - self._trailing - 1
        if axis < 0:
            return other
        if not is_one(shape[axis]):
            raise data_dependent_shape("combining x[mask] with an array of fixed length")
        return other.reshape(shape[:axis] + (1,) * self.mask.ndim + shape[axis + 1 :])

    def call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if (is_ufunc or function in _ELEMENTWISE) and not {"out", "where"} & kwargs.keys():
            operands = [self.align(each) for each in args]
            if function is np.power and isinstance(args[1], Selection):
                operands[1] = xp.where(self.spread_mask(), operands[1], True)  # Not negative.
            result = call(function, *operands, **kwargs)
            return tuple(map(self._like, result)) if type(result) is tuple else self._like(result)
        if function is np.count_nonzero:
            return self._like(self.data != 0)._reduce(np.sum, *args[1:], **kwargs)
        if function is np.size and len(args) == 1:
            return self.size
        if (function in _TAKE_WHERE or function in _EXTREMES) and args[0] is self:
            return self._reduce(function, *args[1:], **kwargs)
        if function is np.bincount:
            return self._count(*args, **kwargs)
        raise data_dependent_shape(f"{name_of(function)} of x[mask]")

    def _count(self, x: Traced, weights: Traced = None, minlength: Traced = 0) -> Traced:
        if self.ndim != 1:
            raise self.refusal
        bins = xp.where(self.mask, self.align(x), 0).ravel()
        shares = xp.where(self.mask, 1 if weights is None else self.align(weights), 0).ravel()
        totals = xp.bincount(bins, shares, minlength)
        return totals.astype(np.intp) if weights is None else totals

    def _reduce(self, function: Function, axis: Any = None, **options: Any) -> Traced:
        axes = as_axes(axis, self.ndim)
        extra = self.mask.ndim - 1
        moved = [each + extra if each > self.axis else each for each in axes]
        if self.axis not in axes:
            reduced = call(function, self.data, tuple(moved), **options)
            dropped = 0 if options.get("keepdims") else sum(each < self.axis for each in axes)
            return Selection(reduced, self.mask, self.axis - dropped, self.refusal)
        if {"where", "keepdims", "out"} & options.keys():
            raise data_dependent_shape(f"{name_of(function)} of x[mask] with these options")
        moved.remove(self.axis)
        moved += range(self.axis, self.axis + self.mask.ndim)
        needs_elements = function in _EXTREMES and "initial" not in options
        if needs_elements:
            options["initial"] = dtypes.limits(self.dtype)[_EXTREMES[function]]
        result = call(function, self.data, tuple(moved), where=self.spread_mask(), **options)
        if not needs_elements:
            return result
        cause = f"{name_of(function)} of an empty selection has no value"
        return stages.as_result(stages.required(self.mask.any(), result, cause, "pass initial="))


def _is_same_mask(a: Array, b: Array) -> bool:
    index = active().graph.axes(lowered_all(a.shape))
    return same_shape(a.shape, b.shape) and a.at(index) == b.at(index)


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
    return indexing.with_constant_masks_resolved(indexing.parse(array, _as_mask(array, index)))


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
        target = _by_mask(key, key.view)
        stages.assign(target.data, as_array(target.align(source)), target.spread_mask())
    elif key.picks:
        Gather(key).write(as_array(source))
    else:
        stages.assign(key.view, as_array(source))


def spread_write(key: Key, source: Traced) -> tuple[Gather, Array]:
    """A write through selected indices, as one at full size that skips the others."""
    gather, target = _by_selected_indices(key)
    gather.mask = target.spread_mask()
    return gather, as_array(target.align(source))
