"""Memory for a name whose value depends on the way taken through loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._tracing import dtypes, error
from .._tracing.array import Number, Scalar
from .._tracing.operands import as_array, weak_type
from . import indexing
from .emitter import Emitter
from .values import INSIDE, Storage, View, is_scalar, parts_of, unsupported

UNSET: Any = object()


class Cell:
    """It takes its form from its first value. If a later one needs more, the translation restarts.

    A scalar has the type that all its values promote to. An array is one that all its values are,
    or else memory into which each is copied. `is_shared` says whether an array can then still be
    reached in another way, and is None if nothing runs afterwards.
    """

    def __init__(
        self, emit: Emitter, name: str, key: Hashable, is_shared: Callable[[Storage], bool] | None
    ) -> None:
        self._emit, self._name, self._key, self._is_shared = emit, name, key, is_shared
        self._level = emit.steps.level
        self._content: Any = UNSET
        self._parts: tuple[int, ...] = ()
        self._flag: int | None = None
        #: The memory that arrays are copied into.
        self.storage: Storage | None = None
        if (key, "may be unset") in emit.lessons.facts:
            (self._flag,) = emit.cell(f"{name}_is_set", dtypes.BOOL, self._level)
            self._set_flag(is_set=False)

    def _set_flag(self, *, is_set: bool) -> None:
        if self._flag is not None:
            value = self._emit.graph.constant("bool", is_set)
            self._emit.steps.assign(self._flag, (), value, self._emit.steps.level)

    @property
    def arrays(self) -> Any:
        """What it refers to, without reading it."""
        content = self._content
        return tuple(each.arrays for each in content) if type(content) is _Items else content

    def read(self, *, is_surely_set: bool = True) -> Any:
        emit = self._emit
        if not is_surely_set:
            if self._flag is None:
                raise emit.lessons.learn((self._key, "may be unset"))
            cause = f"'{self._name}' is used before it has a value"
            is_set = emit.graph.read(self._flag, ())
            emit.steps.require(is_set, "RuntimeError", cause, "give it one before the loop or test")
        if self._content is UNSET:
            # It is set further down a loop, and this is the first pass through that.
            known = emit.lessons.facts.get(self._key)
            self._declare(*(known or (dtypes.BOOL, True)))
        if type(self._content) is _Items:
            return tuple(each.read() for each in self._content)
        return self._content

    def write(self, value: Any) -> None:
        self._set_flag(is_set=True)
        if is_scalar(value) and (self._content is UNSET or self._parts):
            self._write_scalar(value)
        elif isinstance(value, View) and type(self._content) in (View, object):
            self._write_array(value)
        elif isinstance(value, tuple) and type(self._content) in (_Items, object):
            self._write_items(value)
        elif self._content is UNSET and not isinstance(value, list):
            self._content = value
        elif type(value) is not type(self._content) or value != self._content:
            raise self._mismatch()

    def _mismatch(self) -> Exception:
        return error(
            TypeError,
            f"'{self._name}' is one kind of value here and another elsewhere in the script",
            "on every way through a loop or a test it must be a number, or an array of one dtype "
            "and shape, or a tuple of one length",
        )

    def _declare(self, dtype: dtypes.DType, is_weak: bool) -> None:
        self._parts = self._emit.cell(self._name, dtype, self._level)
        parts = tuple(self._emit.graph.read(part, ()) for part in self._parts)
        self._content = (Number if is_weak else Scalar).holding(dtype, parts, INSIDE)

    def _write_scalar(self, value: Any) -> None:
        emit = self._emit
        given = as_array(value).dtype, weak_type(value) is not None
        if not self._parts:
            self._declare(*emit.lessons.facts.get(self._key, given))
        held = self._content.dtype, isinstance(self._content, Number)
        common = np.result_type(held[0], given[0]), held[1] and given[1]
        if common != held:
            raise emit.lessons.learn(self._key, common)
        emit.set_cell(self._parts, parts_of(value, held[0]), emit.steps.level)

    def _write_items(self, items: tuple[Any, ...]) -> None:
        if self._content is UNSET:
            self._content = _Items(
                Cell(self._emit, self._name, (self._key, i), self._is_shared)
                for i in range(len(items))
            )
            for cell in self._content:
                cell._level = self._level
        if len(items) != len(self._content):
            raise self._mismatch()
        for cell, item in zip(self._content, self._emit.hold(items), strict=True):
            cell.write(item)

    def _write_array(self, value: View) -> None:
        emit = self._emit
        if value is self._content:
            return
        dtype = emit.lessons.facts.get((self._key, "copies"))
        if dtype is None:
            if self._content is not UNSET or value.storage is None or value.level > self._level:
                first = value if self._content is UNSET else self._content
                raise emit.lessons.learn((self._key, "copies"), first.dtype)
            self._content = value
            return
        if self._content is UNSET:
            if emit.steps.level > self._level and not all(n.is_uniform for n in value.shape):
                what = f"using '{self._name}' after the loop or test that sets its size"
                raise unsupported(what, "make it beforehand, and assign to its elements")
            self._content = emit.sharing.new_copy(self._name, dtype, value.shape, self._level)
            self.storage = self._content.storage
        target = self._content
        if value.dtype != dtype or len(value.shape) != len(target.shape):
            raise self._mismatch()
        for size, wanted in zip(value.shape, target.shape, strict=True):
            cause = f"'{self._name}' changes shape in a loop or a test"
            indexing.require_same(emit, size, wanted, cause, "keep the array, and move its bounds")
        emit.sharing.write_back(target.storage)
        with emit.refilling(target):
            indexing.assign(emit, target, value)
        if self._is_shared is None:
            return
        if value.storage is None:
            emit.note_copied(value, target, self._name)
        elif self._is_shared(value.storage):
            emit.sharing.note_shared(value.storage, target.storage, self._name)
        else:
            emit.sharing.note_moved(value, target.storage, self._name)


class _Items(tuple[Cell, ...]):
    __slots__ = ()
