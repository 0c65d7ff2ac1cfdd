"""Keeps Python's sharing of arrays where a script has to copy them.

A name that is given another array in a loop or a test gets a copy. If nothing else can reach the
original, that is a move, which only the caller could notice: so an argument that has been moved is
written back. Any other copy is right only while neither array is written, and that is checked.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from .._core import Expr
from .._tracing import attributed_to, dtypes, error, user_location
from .values import Sizes, Storage, View

if TYPE_CHECKING:
    from .emitter import Emitter

_NO_ARGUMENT = -1
_LESSON = "arguments to write back"


class _Doubt(NamedTuple):
    """After `since`, a write to `source` or to a copy of it would be missed."""

    source: Storage
    since: int
    name: str
    location: tuple[str, int]


class Sharing:
    def __init__(self, emit: Emitter) -> None:
        self._emit = emit
        #: The arrays that the script itself was called with.
        self.arguments: list[View] = []
        self._copies: set[Storage] = set()
        self._copied_to: dict[Storage, set[Storage]] = defaultdict(set)
        self._doubts: list[_Doubt] = []
        self._moved_arguments: dict[int, _Doubt] = {}
        #: For each copy that may stand for an argument, the scalar that says for which.
        self._tags: dict[Storage, int] = {}

    def new_copy(self, name: str, dtype: dtypes.DType, shape: Sizes, level: int) -> View:
        emit, is_tagged = self._emit, bool(self._arguments_like(dtype, shape))
        view = emit.empty(name, dtype, shape, 0 if is_tagged else level)
        assert view.storage is not None
        self._copies.add(view.storage)
        if is_tagged:
            (self._tags[view.storage],) = emit.cell("stands_for", dtypes.INT64, 0)
            self._set_tag(view.storage, _NO_ARGUMENT, 0)
        return view

    def is_copy(self, storage: Storage) -> bool:
        return storage in self._copies

    def note_shared(self, source: Storage, copy: Storage, name: str) -> None:
        self._copied_to[source].add(copy)
        self._doubts.append(self._doubt(source, name))

    def note_moved(self, source: View, copy: Storage, name: str) -> None:
        """The script cannot reach `source` any more."""
        storage = source.storage
        assert storage is not None
        self._copied_to[storage].add(copy)
        number = next((n for n, each in enumerate(self.arguments) if each is source), None)
        if number is not None:
            self._moved_arguments.setdefault(number, self._doubt(storage, name))
            self._set_tag(copy, number)
        elif source is not storage.whole and (storage.outer or storage in self._copies):
            self.note_shared(storage, copy, name)
        elif storage in self._tags:
            self._set_tag(copy, self._emit.graph.read(self._tags[storage], ()))
            self._set_tag(storage, _NO_ARGUMENT)

    def write_back(self, copy: Storage) -> None:
        """Call before a copy is overwritten."""
        emit, whole = self._emit, copy.whole
        if copy not in self._tags or whole is None:
            return
        for number in self._arguments_like(whole.dtype, whole.shape):
            tag = emit.graph.read(self._tags[copy], ())
            emit.steps.open_branch(emit.graph.apply("eq", tag, number))
            emit.fill(self.arguments[number], whole.read)
            emit.steps.close()
        self._set_tag(copy, _NO_ARGUMENT)

    def finish(self) -> None:
        changed = []
        for number, doubt in self._moved_arguments.items():
            copies = self._copies_of(doubt.source)
            shape = self.arguments[number].shape
            if doubt.source.entries > 1 or any(c.whole and c.whole.shape != shape for c in copies):
                self._doubts.append(doubt)
            elif any(copy.last_write >= 0 for copy in copies):
                changed.append(number)
        for source, since, name, location in self._doubts:
            if any(each.last_write > since for each in (source, *self._copies_of(source))):
                with attributed_to(location):
                    raise error(
                        NotImplementedError,
                        f"a script cannot tell whether '{name}' shares its elements with an array "
                        "that is written",
                        "work on copies, or copy the elements with name[...] = array",
                    )
        if changed and _LESSON not in self._emit.lessons.facts:
            raise self._emit.lessons.learn(_LESSON, changed)
        for copy in self._tags:
            self.write_back(copy)

    def _doubt(self, source: Storage, name: str) -> _Doubt:
        since = min(self._emit.loop_starts, default=self._emit.clock)
        return _Doubt(source, since, name, user_location())

    def _arguments_like(self, dtype: dtypes.DType, shape: Sizes) -> list[int]:
        return [
            number
            for number in self._emit.lessons.facts.get(_LESSON, ())
            if (self.arguments[number].dtype, self.arguments[number].shape) == (dtype, shape)
        ]

    def _set_tag(self, copy: Storage, value: int | Expr, level: int | None = None) -> None:
        if copy in self._tags:
            graph, steps = self._emit.graph, self._emit.steps
            tag = graph.constant("int64", value) if isinstance(value, int) else value
            steps.assign(self._tags[copy], (), tag, steps.level if level is None else level)

    def _copies_of(self, origin: Storage) -> set[Storage]:
        found: set[Storage] = set()
        pending = [origin]
        while pending:
            further = self._copied_to[pending.pop()] - found
            found |= further
            pending += further
        return found
