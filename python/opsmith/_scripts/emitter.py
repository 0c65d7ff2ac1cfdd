"""The script being built, and its boundary with the tracer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _core
from .._core import Expr
from .._tracing import Array, SymbolicInt, dtypes, error, stages
from .._tracing.array import Scalar
from .._tracing.buffer import Buffer
from .._tracing.dtypes import INT64, DType, Value
from .._tracing.operands import as_array
from .._tracing.results import stored_stages
from .._tracing.sizes import lowered_all
from .._tracing.trace import active
from .sharing import Sharing
from .values import (
    INSIDE,
    Position,
    Sizes,
    Storage,
    View,
    integer,
    is_scalar,
    parts_of,
    unsupported,
)


class Retry(BaseException):
    """Something has been learnt that changes what was already emitted."""


@dataclass
class Lessons:
    """What earlier attempts at a translation have found out."""

    facts: dict[Hashable, Any] = field(default_factory=dict)

    def learn(self, key: Hashable, fact: object = True) -> Retry:
        self.facts[key] = fact
        return Retry()


class Emitter:
    def __init__(self, name: str, lessons: Lessons) -> None:
        self.trace = active()
        self.graph = self.trace.graph
        self.steps = _core.ScriptBuilder(self.graph, name)
        self.lessons = lessons
        self.clock = 0
        self.statements = 0
        #: When each of the open loops began.
        self.loop_starts: list[int] = []
        self.storages: list[Storage] = []
        self.sharing = Sharing(self)
        self._adopted: dict[Buffer, tuple[Storage, Buffer]] = {}
        self._views: dict[int, View] = {}

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    # ---- Scalars

    def cell(self, name: str, dtype: DType, level: int) -> tuple[int, ...]:
        count = 1 + (dtype.kind == "c")
        working = dtypes.working_name(dtype)
        return tuple(self.steps.declare(name, working, (), level) for _ in range(count))

    def set_cell(self, cell: Sequence[int], value: Value, level: int) -> None:
        if len(value) > 1:  # The second part may read the first.
            value = tuple(self.hold_part(part, "part", level) for part in value)
        for array, part in zip(cell, value, strict=True):
            self.steps.assign(array, (), part, level)

    def hold_part(self, part: Expr, name: str, level: int | None = None) -> Expr:
        if part.is_pure:
            return part
        level = self.steps.level if level is None else level
        array = self.steps.declare(name, part.dtype, (), level)
        self.steps.assign(array, (), part, level)
        return self.graph.read(array, ())

    def hold(self, value: Any, name: str = "value") -> Any:
        """The value as it is now, whatever is written later."""
        if isinstance(value, Scalar):
            parts = tuple(self.hold_part(part, name) for part in value.at(()))
            return type(value).holding(value.dtype, parts, INSIDE)
        if isinstance(value, View) and value.storage is None:
            copy = self.copy(value, name)
            self.note_copied(value, copy, name)
            return copy
        if type(value) in (tuple, list):
            return type(value)(self.hold(item, name) for item in value)
        return value

    def truth(self, value: Any) -> Expr:
        if isinstance(value, View):
            if value.shape:
                cause = "the truth value of an array is ambiguous"
                raise error(ValueError, cause, "use its any() or all()")
            value = value.at(())
        if isinstance(value, Scalar):
            return parts_of(value, dtypes.BOOL)[0]
        return self.graph.constant("bool", bool(value))

    def int64(self, value: Any) -> Expr:
        dtype = as_array(value).dtype if is_scalar(value) else None
        if dtype is None or dtype.kind not in "iub":
            what = "an array" if isinstance(value, View) else dtype or type(value).__name__
            raise error(TypeError, f"{what} cannot be interpreted as an integer", "use int() or //")
        return parts_of(value, INT64)[0]

    def size(self, value: Any) -> Expr:
        """An integer as an Index that keeps its value."""
        return self.graph.cast("index", self.hold_part(self.int64(value), "size"))

    # ---- Control

    @contextlib.contextmanager
    def loop(self, name: str, begin: Expr | int, end: Expr | int) -> Iterator[Expr]:
        self.loop_starts.append(self.tick())
        yield self.steps.open_loop(name, begin, end)
        self.steps.close()
        self.loop_starts.pop()

    @contextlib.contextmanager
    def each_position(self, shape: Sizes) -> Iterator[list[Expr]]:
        with contextlib.ExitStack() as loops:
            yield [
                self.graph.index(0)
                if extent.constant == 1
                else loops.enter_context(self.loop("element", 0, extent))
                for extent in shape
            ]

    # ---- Arrays

    def empty(self, name: str, dtype: DType, shape: Sizes, level: int | None = None) -> View:
        level = self.steps.level if level is None else level
        stored = dtypes.storage_name(dtype)
        count = 1 + (dtype.kind == "c")
        parts = tuple(self.steps.declare(name, stored, shape, level) for _ in range(count))
        storage = Storage(parts, dtype, level, self.tick())
        self.storages.append(storage)
        working = dtypes.working_name(dtype)

        def read(index: Position) -> Value:
            return tuple(self.graph.cast(working, self.graph.read(part, index)) for part in parts)

        storage.whole = View(dtype, shape, read, storage, level=level, is_dense=True)
        return storage.whole

    def note_copied(self, formula: View, copy: View, name: str) -> None:
        for leaf, _ in formula.sources if formula.may_be_view else ():
            assert leaf.storage is not None and copy.storage is not None
            self.sharing.note_shared(leaf.storage, copy.storage, name)

    def christen(self, value: Any, name: str) -> None:
        """An array that the script made goes by the first name that it is given."""
        storage = value.storage if isinstance(value, View) else None
        if storage is not None and storage.whole is value and not storage.is_named:
            storage.is_named = True
            for part in storage.parts:
                self.steps.rename(part, name)

    def copy(self, source: View, name: str) -> View:
        target = self.empty(name, source.dtype, source.shape)
        with self.refilling(target):
            self.fill(target, source.read)
        return target

    @contextlib.contextmanager
    def refilling(self, copy: View) -> Iterator[None]:
        """Giving a name another array is no write to any that Python would have."""
        assert copy.storage is not None
        last_write = copy.storage.last_write
        yield
        copy.storage.last_write = last_write

    def fill(self, target: View, element: Callable[[Position], Value]) -> None:
        with self.each_position(target.shape) as index:
            self.write(target, index, element(index))

    def write(self, target: View, index: Position, value: Value) -> None:
        storage = target.storage
        assert storage is not None
        changes = dict(enumerate(value))
        if target.origin is not None:
            stages.check_writable(target.origin)
            changes = target.origin.encode(value)
        place = target.locate(index)
        if len(changes) > 1:  # The second part may read the first.
            changes = {part: self.hold_part(each, "part") for part, each in changes.items()}
        stored = dtypes.storage_name(storage.dtype)
        for part, each in changes.items():
            element = self.graph.cast(stored, each)
            self.steps.assign(storage.parts[part], place, element, self.steps.level)
        storage.last_write = self.tick()

    # ---- The boundary with the tracer

    def enter(self, value: Any, name: str) -> Any:
        """A value from outside the script."""
        if isinstance(value, SymbolicInt):
            return integer(value.expr)
        if isinstance(value, tuple | list):
            items = [self.enter(item, name) for item in value]
            return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
        if isinstance(value, dict):
            return {key: self.enter(item, name) for key, item in value.items()}
        if not isinstance(value, Array) or value.free == INSIDE:
            return value
        if value.free:
            raise unsupported("an index of compute", "call the script on whole arrays")
        if isinstance(value, Scalar):
            parts = value.uniform() or self._adopt(value, name).read(())
            return type(value).holding(value.dtype, parts, INSIDE)
        if id(value) not in self._views:
            self._views[id(value)] = self._adopt(value, name)
        view = self._views[id(value)]
        assert view.storage is not None
        view.storage.entries += 1
        return view

    def _adopt(self, array: Array, name: str) -> View:
        if array.view_map.depends_on_data:
            array = stages.copy(array)
            array.writable = False
        buffer = array.buffer
        if buffer not in self._adopted:
            parts = tuple(self.steps.adopt(name, stage) for stage in stored_stages(buffer))
            storage = Storage(parts, buffer.dtype, 0, 0, outer=buffer)
            self.storages.append(storage)
            self._adopted[buffer] = storage, Buffer(buffer.dtype, buffer.shape, parts)
        storage, inner = self._adopted[buffer]
        shadow = Array(inner, array.view_map)
        shadow.dtype, shadow.part = array.dtype, array.part

        def locate(index: Position) -> Position:
            return [self.graph.index(each) for each in array.view_map.locate(index)]

        shape = tuple(map(self.graph.index, lowered_all(array.shape)))
        return View(
            array.dtype,
            shape,
            shadow.at,
            storage,
            locate,
            origin=array,
            is_dense=array.flags.c_contiguous,
        )

    def leave(self, value: Any) -> Any:
        """A result as the tracer's. It may be read only once the script is finished."""
        if isinstance(value, tuple | list):
            items = map(self.leave, value)
            return tuple.__new__(type(value), items) if isinstance(value, tuple) else list(items)
        if isinstance(value, Scalar):
            return type(value).holding(value.dtype, self.hold(value, "result").at(()))
        if not isinstance(value, View):
            return value
        if value.origin is not None and self._views.get(id(value.origin)) is value:
            return value.origin
        if not all(extent.is_uniform for extent in value.shape):
            what = "returning an array whose size depends on data"
            raise unsupported(what, "return the whole array, and the count to slice it by")
        if value.storage is None or value is not value.storage.whole:
            value = self.copy(value, "result")
        assert value.storage is not None
        if value.origin is None:
            shape = tuple(map(self.outer_size, value.shape))
            value.origin = Array(Buffer(value.dtype, shape, value.storage.parts))
            self._views[id(value.origin)] = value
        return value.origin

    def outer_size(self, size: Expr) -> Any:
        known = size.constant
        bound = _core.MAX_SYMBOLIC_SIZE
        return SymbolicInt(size, self.trace.example(size), bound) if known is None else known

    def finish(self) -> None:
        self.sharing.finish()
        written = self.steps.finish()
        for buffer, (storage, _) in self._adopted.items():
            if written.intersection(storage.parts):
                pairs = zip(storage.parts, stored_stages(buffer), strict=True)
                buffer.overwrite([new if new in written else old for new, old in pairs])
        # Any of its reads may have come after a write, which matters if arguments overlap.
        for buffer in self._adopted:
            buffer.use()
