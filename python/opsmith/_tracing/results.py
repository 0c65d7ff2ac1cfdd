"""Ends a trace: stores what the function returned or updated, and describes it to the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from .._core import Expr
from . import dtypes, layouts
from .array import Array, Scalar, as_array
from .buffer import Buffer
from .dtypes import DType
from .numbers import Number
from .sizes import Size, lowered
from .trace import Trace, active
from .tracer import Tracer
from .twins import original


class NewArray(NamedTuple):
    """Dense memory for the caller to allocate. A complex array also fills `slot + 1`."""

    slot: int
    dtype: DType
    shape: tuple[Expr | int, ...]
    strides: tuple[Expr | int, ...]


class Argument(NamedTuple):
    """The caller's own object, for which `Trace.array` or `Trace.view` gave `array`."""

    array: Array


class Result(NamedTuple):
    """`Outcome.arrays[position]`; if 0-d, maybe as a NumPy scalar or a Python number."""

    position: int
    form: Literal["array", "scalar", "number"]


class ViewOf(NamedTuple):
    """A view whose first element is `offset` bytes after that of `base`."""

    base: Argument | Result
    dtype: DType
    offset: Expr | int
    shape: tuple[Expr | int, ...]
    strides: tuple[Expr | int, ...]
    writable: bool


class Constant(NamedTuple):
    """Something that was not traced: the same at every call."""

    value: object


Leaf: TypeAlias = Argument | Result | ViewOf | Constant


class Outcome(NamedTuple):
    arrays: list[NewArray]
    leaves: list[Leaf]


def finish(leaves: Sequence[object]) -> Outcome:
    """Completes the current trace's graph and conditions, given the flattened return value."""
    raise NotImplementedError
