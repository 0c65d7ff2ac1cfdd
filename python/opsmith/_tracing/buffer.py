"""The memory behind traced arrays. Writing to it replaces its stages, so the graph stays pure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._core import Expr
from . import dtypes
from .dtypes import DType, Value
from .errors import error
from .layouts import C_LAYOUT, Layout, dense_strides, stride_order
from .sizes import Index, Shape, hint, lowered_all
from .trace import Trace, active, current
from .views import ViewMap

Concrete: TypeAlias = np.ndarray[Any, Any]
#: The indices of `compute` and `axis` that a value still depends on.
Free: TypeAlias = frozenset[object]
CLOSED: Free = frozenset()


class Buffer:
    """Holds, for each part of its elements, a stage or an expression in its own axes.

    Expressions serve where a stage would be wasteful (the value is uniform) or impossible (it
    depends on `free` indices).
    """

    __slots__ = (
        "_strides",
        "contents",
        "dtype",
        "first_write",
        "free",
        "inputs",
        "known",
        "last_use",
        "layout",
        "name",
        "shape",
        "trace",
        "writes",
    )

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        contents: Sequence[int | Expr],
        layout: Layout = C_LAYOUT,
        free: Free = CLOSED,
    ) -> None:
        if len(shape) > _core.MAX_RANK:
            raise error(
                ValueError,
                f"an array has {len(shape)} axes, and the limit is {_core.MAX_RANK}",
                "merge some axes with reshape",
            )
        self.trace = active()
        self.dtype = dtype
        self.shape = shape
        self.contents = tuple(contents)
        self.layout = layout
        self.free = free
        #: For an argument, its name and input stages.
        self.name = ""
        self.inputs: tuple[int, ...] = ()
        #: The elements, if they are constants that the trace has at hand.
        self.known: Concrete | None = None
        self.first_write: int | None = None
        self.last_use = 0
        #: For an argument, a view that covers each write.
        self.writes: list[ViewMap] = []
        self._strides: Shape | None = None

    @classmethod
    def argument(cls, name: str, dtype: DType, shape: Shape, strides: Shape) -> Buffer:
        inputs = _declare(name, dtype, shape, strides)
        is_broadcast = any(
            hint(s) == 0 and hint(n) > 1 for n, s in zip(shape, strides, strict=True)
        )
        buffer = cls(dtype, shape, inputs, Layout(stride_order(shape, strides), is_broadcast))
        buffer.name, buffer.inputs, buffer._strides = name, inputs, strides
        return buffer

    @classmethod
    def literal(cls, elements: Concrete) -> Buffer:
        """Constants. They become an input only if they are read at an index that is not one."""
        dtype = dtypes.supported(elements.dtype)
        buffer = cls(
            dtype, elements.shape, (), Layout(stride_order(elements.shape, elements.strides))
        )
        buffer.remember(elements)
        if elements.size <= 1:
            buffer.contents = dtypes.constant(dtype, elements.item() if elements.size else 0)
        return buffer

    def remember(self, elements: Concrete) -> None:
        """Notes the elements, laid out as the buffer is."""
        memory = np.empty(elements.nbytes, np.uint8)
        self.known = np.ndarray(self.shape, self.dtype, memory, strides=self.strides)
        self.known[...] = elements
        self.known.flags.writeable = False

    @property
    def strides(self) -> Shape:
        if self._strides is None:
            self._strides = dense_strides(self.shape, self.dtype.itemsize, self.layout.order)
        return self._strides

    def use(self) -> Trace:
        """Records a read or a write."""
        trace = self.trace
        if trace is not current():
            raise error(
                RuntimeError,
                "a traced array was used after the trace that made it had ended",
                "return arrays from a kernel instead of keeping them in outside variables",
            )
        self.last_use = trace.clock = trace.clock + 1
        return trace

    @property
    def is_written(self) -> bool:
        return self.first_write is not None

    @property
    def holds_data(self) -> bool:
        """Whether its elements are in a stage, and unknown until the kernel runs."""
        return self.known is None and type(self.contents[0]) is int

    def held(self) -> tuple[int | Expr, ...]:
        self.use()
        if not self.contents and self.known is not None:
            known, slot = self.known, self.trace.graph.slot_count
            self.contents = _declare("constant", self.dtype, self.shape, self.strides)
            parts = (known.real, known.imag) if self.dtype.kind == "c" else (known,)
            self.trace.constants.extend(enumerate(parts, slot))
        return self.contents

    def read(self, index: Sequence[Index]) -> Value:
        graph = self.use().graph
        if self.known is not None:
            position: list[Any] = [i if isinstance(i, int) else i.constant for i in index]
            if all(i is not None and 0 <= i < n for i, n in zip(position, self.shape, strict=True)):
                return dtypes.constant(self.dtype, self.known[tuple(position)].item())
        parts = []
        for part in self.contents or self.held():
            if isinstance(part, int):
                element = graph.read(part, index)
                is_half = dtypes.is_half(self.dtype)
                parts.append(graph.cast("float32", element) if is_half else element)
            elif self.free and index:
                axes = graph.axes(lowered_all(self.shape))
                parts.append(graph.substitute(part, dict(zip(axes, index, strict=True))))
            else:
                parts.append(part)
        return tuple(parts)

    def stages(self) -> list[int]:
        """Each part as a stage of the working type."""
        graph = self.trace.graph
        extents = lowered_all(self.shape)
        contents = self.read(graph.axes(extents)) if dtypes.is_half(self.dtype) else self.held()
        return [part if isinstance(part, int) else graph.map(extents, part) for part in contents]

    def overwrite(self, contents: Sequence[int | Expr], within: ViewMap | None = None) -> None:
        trace = self.use()
        if self.inputs:
            self.writes.append(within or ViewMap(self.shape))
        self.contents = tuple(contents)
        self.known = None
        trace.has_writes = True
        if self.first_write is None:
            self.first_write = self.last_use


def _declare(name: str, dtype: DType, shape: Shape, strides: Shape) -> tuple[int, ...]:
    graph, storage = active().graph, dtypes.storage_name(dtype)
    names = (f"{name}.real", f"{name}.imag") if dtype.kind == "c" else (name,)
    return tuple(
        graph.input(each, storage, lowered_all(shape), lowered_all(strides)) for each in names
    )


def contents_of(shape: Shape, value: Value, free: Free = CLOSED) -> list[int | Expr]:
    """What a buffer should hold for `value`, which is written in the axes of `shape`."""
    graph, extents = active().graph, lowered_all(shape)
    return [part if free or part.is_uniform else graph.map(extents, part) for part in value]
