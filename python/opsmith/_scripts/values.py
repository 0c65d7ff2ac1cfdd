"""What a script computes with: the tracer's scalars, and views of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._core import Expr
from .._tracing import Array, dtypes, error
from .._tracing.array import Number, Scalar
from .._tracing.buffer import Buffer
from .._tracing.dtypes import INT64, DType, Value
from .._tracing.operands import as_array, weak_type
from .._tracing.trace import active

#: Keeps the tracer from making a stage of a value, or a guard on it.
INSIDE = frozenset({"script"})

Position: TypeAlias = Sequence[Expr]
Sizes: TypeAlias = tuple[Expr, ...]


def unsupported(what: str, remedy: str) -> NotImplementedError:
    return error(NotImplementedError, f"{what} is not supported in a script", remedy)


@dataclass(eq=False)
class Storage:
    """One or, if it is complex, two arrays of the script."""

    parts: tuple[int, ...]
    dtype: DType
    level: int
    #: By the emitter's clock.
    created: int
    last_write: int = -1
    #: What it stands for outside the script.
    outer: Buffer | None = None
    #: The view of all of it, if the script made it.
    whole: View | None = None
    is_named: bool = False
    #: How often it has been fetched from outside the script.
    entries: int = 0


@dataclass(eq=False)
class View:
    """An array. One with no storage is a formula, which must be used before anything is written."""

    dtype: DType
    shape: Sizes
    read: Callable[[Position], Value]
    storage: Storage | None = None
    #: From a position to one in the storage.
    locate: Callable[[Position], Position] = list
    #: The views with storage that a formula reads, and where for each position.
    sources: Sequence[tuple[View, Callable[[Position], Position]]] = ()
    #: The tracer's array that it is a view of.
    origin: Array | None = None
    level: int = 0
    #: Whether NumPy would find it C-contiguous.
    is_dense: bool = False
    #: Of a formula, whether NumPy might have given a view of its sources.
    may_be_view: bool = False

    def at(self, index: Position) -> Scalar:
        return Scalar.holding(self.dtype, self.read(index), INSIDE)

    def leaves(self) -> Sequence[tuple[View, Callable[[Position], Position]]]:
        return [(self, list)] if self.storage else self.sources


def is_scalar(value: object) -> bool:
    return isinstance(value, Scalar | bool | int | float | complex | np.number | np.bool)


def strong(value: Any) -> Any:
    """A Python number as the int64, float64 or complex128 that a local holds."""
    kind = weak_type(value)
    if kind is None or kind is bool:
        return value
    dtype = dtypes.PYTHON_TYPES[kind]
    if isinstance(value, Number):
        return Scalar.holding(dtype, value.at(()), INSIDE)
    if kind is int and not -(2**63) <= value < 2**63:
        return np.uint64(value)
    return dtype.type(value)


def parts_of(value: Any, dtype: DType | None = None) -> Value:
    return as_array(value, dtype).at(())


def integer(index: Expr, kind: type[Scalar] = Number) -> Any:
    """An index as a Python int, or as an int64."""
    if index.constant is not None and kind is Number:
        return index.constant
    return kind.holding(INT64, (active().graph.cast("int64", index),), INSIDE)
