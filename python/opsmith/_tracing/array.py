"""Traced arrays and scalars: a buffer seen through an index map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from .._core import Expr
from . import dtypes
from .buffer import CLOSED, Buffer, Concrete, Free
from .dtypes import DType, Value
from .errors import UnknownValueError, refusal, unsupported
from .sizes import Index, Shape, Size, SymbolicInt, hint, is_one, is_static, product
from .tracer import Tracer
from .views import ViewMap


class Array(Tracer):
    """Stands for a NumPy array.

    `part` picks the real or imaginary half of a complex buffer. A `dtype` other than that of the
    buffer, or of the part, reinterprets its bits.
    """

    __slots__ = ("buffer", "dtype", "free", "part", "view_map", "writable")

    def __init__(
        self, buffer: Buffer, view_map: ViewMap | None = None, *, writable: bool = True
    ) -> None:
        self.buffer = buffer
        self.view_map = view_map or ViewMap(buffer.shape)
        self.dtype: DType = buffer.dtype
        self.free: Free = buffer.free
        self.part: int | None = None
        self.writable = writable

    @classmethod
    def holding(cls, dtype: DType, value: Value, free: Free = CLOSED) -> Self:
        return cls(Buffer(dtype, (), value, free=free))

    def viewed(self, view_map: ViewMap, *, writable: bool = True) -> Array:
        """The same memory through another map."""
        self.buffer.trace.count_operations()
        view = Array(self.buffer, view_map, writable=writable and self.writable)
        view.dtype, view.part, view.free = self.dtype, self.part, self.free
        return view

    # ---- What NumPy's arrays tell about themselves

    @property
    def shape(self) -> Shape:
        return self.view_map.shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        raise unsupported("assigning to an array's shape", "write x = x.reshape(shape)")

    @property
    def ndim(self) -> int:
        return len(self.view_map.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return product((*self.shape, self.itemsize))

    @property
    def strides(self) -> Shape:
        return self.view_map.strides(self.buffer.strides)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    # ---- Elements

    @property
    def is_whole(self) -> bool:
        """Whether this is its buffer, element for element."""
        return self.view_map.is_whole and self.dtype == self.buffer.dtype

    @property
    def offset(self) -> Size:
        """Bytes from the first element of the buffer."""
        return self.view_map.offset(self.buffer.strides) + (self.part or 0) * self.itemsize

    @property
    def _stored_dtype(self) -> DType:
        return self.buffer.dtype if self.part is None else dtypes.part_dtype(self.buffer.dtype)

    def at(self, index: Sequence[Index]) -> Value:
        value = self.buffer.read(self.view_map.locate(index))
        if self.dtype is self.buffer.dtype:
            return value
        if self.part is not None:
            value = (value[self.part],)
        if self.dtype != self._stored_dtype:
            value = (dtypes.reinterpret(value[0], self._stored_dtype, self.dtype),)
        return value

    def broadcast_at(self, index: Sequence[Index], shape: Shape) -> Value:
        """An element of this array once broadcast to `shape`, which is known to be possible."""
        own = self.view_map.shape
        if own is shape:
            return self.at(index)
        skipped = len(shape) - len(own)
        return self.at(
            [
                0 if is_one(size) or hint(size) != hint(shape[axis]) else index[axis]
                for axis, size in enumerate(own, skipped)
            ]
        )

    def encode(self, value: Value) -> dict[int, Expr]:
        """What writing `value` puts in each part of the buffer that it touches."""
        if self.dtype != self._stored_dtype:
            value = (dtypes.reinterpret(value[0], self.dtype, self._stored_dtype),)
        return dict(enumerate(value, self.part or 0))

    def concrete(self) -> Concrete | None:
        """The elements as a read-only NumPy array, if they are constants at hand."""
        known = self.buffer.known
        if known is None or self.is_whole:
            return known
        if self.view_map.depends_on_data:
            return None
        offset, strides = self.offset, self.strides
        if not is_static((*self.shape, offset, *strides)):
            return None
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        view: Concrete = np.ndarray(self.shape, self.dtype, known.base, offset, strides)
        view.flags.writeable = False
        return view

    def uniform(self) -> Value | None:
        """The only element, if it follows from the kernel's sizes and scalars alone."""
        if self.free or not all(map(is_one, self.shape)):
            return None
        value = self.at([0] * self.ndim)
        return value if all(part.is_uniform for part in value) else None

    def refuse(self, need: str, remedy: str) -> NoReturn:
        what = "an index of compute" if self.free else "array data"
        cause = f"{need} depends on {what}, which is unknown while tracing"
        raise refusal(UnknownValueError, cause, remedy)

    if TYPE_CHECKING:
        # operators.py, conversions.py and methods.py add these and many more.
        __abs__: Any
        __add__: Any
        __getitem__: Any
        __iter__: Any
        __mod__: Any
        __neg__: Any
        __rmul__: Any
        __sub__: Any

        def __getattr__(self, name: str) -> Any: ...


class Scalar(Array):
    """Stands for a NumPy scalar, which nothing can change."""

    __slots__ = ("symbolic_int",)

    def __init__(self, buffer: Buffer) -> None:
        super().__init__(buffer, writable=False)
        #: The same value as a size, if it is one.
        self.symbolic_int: SymbolicInt | None = None

    @property
    def apparent_type(self) -> type:
        return self.dtype.type

    def viewed(self, view_map: ViewMap, *, writable: bool = True) -> Array:
        copy = Buffer(self.dtype, (), self.buffer.held(), free=self.free)
        copy.known = self.buffer.known
        return Array(copy, view_map, writable=writable)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} scalar>"


class Number(Scalar):
    """Stands for a Python number, which takes on the type of an array that it meets."""

    __slots__ = ()

    @property
    def apparent_type(self) -> type:
        return {"b": bool, "i": int, "f": float, "c": complex}[self.dtype.kind]

    def __repr__(self) -> str:
        return f"<traced {self.apparent_type.__name__}>"
