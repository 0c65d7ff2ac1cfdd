"""What the names of one call of a function stand for."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any

from .._tracing import error
from .cells import Cell
from .emitter import Emitter
from .source import Source, assigned_names
from .values import Storage, View, strong, unsupported

#: Gives the value of a global, or raises KeyError.
Names = Callable[[str], Any]


def globals_of(function: FunctionType) -> Names:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return lambda name: cells[name].cell_contents if name in cells else function.__globals__[name]


def _storages(value: Any) -> Iterator[Storage]:
    if isinstance(value, Cell):
        yield from _storages(value.arrays)
    elif isinstance(value, View) and value.storage is not None:
        yield value.storage
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _storages(item)


class Scope:
    def __init__(
        self, emit: Emitter, source: Source, names: Names, path: tuple[Hashable, ...]
    ) -> None:
        self._emit, self._source, self._globals, self._path = emit, source, names, path
        self._start = emit.tick()
        self._values: dict[str, Any] = {}
        #: The names whose cells an open construct needs.
        self.pinned: set[str] = set()
        #: The names that have a value on every way here.
        self.surely_set: set[str] = set()
        #: The names that may be read after the current statement, apart from those it assigns.
        self.live: frozenset[str] = frozenset()
        #: The names that the innermost block has assigned.
        self.fresh: set[str] = set()
        #: The arrays that the current statement assigns, each as often as it does.
        self._assigned_arrays: list[Storage] = []

    def receive(self, arguments: dict[str, Any]) -> None:
        self._values = {name: self._emit.hold(value, name) for name, value in arguments.items()}
        self.surely_set = set(arguments)

    def names_of_arrays(self) -> set[str]:
        return {name for name, value in self._values.items() if isinstance(value, View)}

    def lookup(self, name: str) -> Any:
        if name in self._values:
            value, is_set = self._values[name], name in self.surely_set
            return value.read(is_surely_set=is_set) if isinstance(value, Cell) else value
        if name in self._source.locals:
            cause = f"'{name}' is used before it has a value"
            raise error(UnboundLocalError, cause, "assign it first")
        try:
            return self._emit.enter(self._globals(name), name)
        except KeyError:
            raise error(NameError, f"name '{name}' is not defined", "define or import it") from None

    def bind(self, name: str, value: Any) -> None:
        value = tuple(map(strong, value)) if type(value) is tuple else strong(value)
        if name not in self.pinned:
            self._values[name] = self._emit.hold(value, name)
            self._emit.christen(self._values[name], name)
        else:
            cell = self._values[name]
            if cell.storage is not None and value is not cell.arrays:
                self._detach(cell.storage)
            cell.write(value)
        self.surely_set.add(name)

    @contextlib.contextmanager
    def construct(self, node: ast.stmt, live: frozenset[str]) -> Iterator[Callable[[], None]]:
        """Gives cells to the names that a loop or a test assigns and that outlive it.

        Yields what puts the names back as they were, for each arm or trip.
        """
        names = sorted(assigned_names([node]) & live - self.pinned)
        for name in names:
            cell = Cell(self._emit, name, (self._path, node, name), self._is_shared)
            if name in self._values:
                self.live = live - {name}
                before = self._values[name]
                if name in self.surely_set or not isinstance(before, Cell):
                    cell.write(strong(self.lookup(name)))
                else:
                    cell = before
            self._values[name] = cell
        self.pinned.update(names)
        values, surely_set = self._values, self.surely_set

        def start_over() -> None:
            self._values, self.surely_set = dict(values), set(surely_set)

        start_over()
        yield start_over
        self._values, self.surely_set = values, surely_set
        self.pinned.difference_update(names)

    # ---- Arrays that several names hold

    @contextlib.contextmanager
    def assigning_at_once(self, value: Any, times: int) -> Iterator[Any]:
        """Yields a value that stays as it is while one statement gives it to several names."""
        self._assigned_arrays = [*_storages(value)] * times
        held = self._held_apart(value)
        self._assigned_arrays = [*_storages(held)] * times
        yield held
        self._assigned_arrays = []

    def outlives_call(self, storage: Storage) -> bool:
        return bool(self._path) and storage.created < self._start

    def _holders(self, storage: Storage) -> list[str]:
        return [name for name in self.live if storage in _storages(self._values.get(name))]

    def _is_shared(self, storage: Storage) -> bool:
        """Whether an array can be reached other than through a name that is being assigned."""
        is_repeated = self._assigned_arrays.count(storage) > 1
        return self.outlives_call(storage) or is_repeated or bool(self._holders(storage))

    def _held_apart(self, value: Any) -> Any:
        """Also copies the arrays that belong to names, which the same statement may assign."""
        if type(value) in (tuple, list):
            return type(value)(map(self._held_apart, value))
        cells = [self._values[name] for name in self.pinned - self.live]
        reassigned = {each for each in _storages(cells) if self._emit.sharing.is_copy(each)}
        if isinstance(value, View) and value.storage is not None and value.storage in reassigned:
            return self._set_aside(value, "swapped", is_shared=self._is_shared(value.storage))
        return self._emit.hold(value)

    def _detach(self, storage: Storage) -> None:
        """Another name for a cell's array keeps the elements that are about to be replaced."""
        holders = self._holders(storage)
        for name in holders:
            value = self._values[name]
            is_whole = isinstance(value, View) and value is storage.whole
            if len(holders) > 1 or not is_whole or name not in self.fresh:
                what = f"keeping '{name}', a view of an array whose name is assigned in a loop,"
                raise unsupported(what, "copy it")
            self._values[name] = self._set_aside(value, name, is_shared=False)

    def _set_aside(self, array: View, name: str, *, is_shared: bool) -> View:
        """Moves the array out of a cell that is about to get another."""
        emit, sharing = self._emit, self._emit.sharing
        copy = sharing.new_copy(name, array.dtype, array.shape, emit.steps.level)
        assert array.storage is not None and copy.storage is not None
        sharing.write_back(copy.storage)
        with emit.refilling(copy):
            emit.fill(copy, array.read)
        if is_shared:
            sharing.note_shared(array.storage, copy.storage, name)
        else:
            sharing.note_moved(array, copy.storage, name)
        return copy
