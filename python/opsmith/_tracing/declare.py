"""Gives the current trace its arguments, at any point of it.

`size`, `scalar` and `array` each take the graph's next slot. Anything complex takes two: the real
part, then the imaginary part, whose address is half an element further on. The trace takes slots of
its own too, so read `graph.slot_count` before each of those calls.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import MAX_SYMBOLIC_SIZE
from . import dtypes
from .array import Array, Number, Scalar
from .buffer import Buffer
from .dtypes import DType
from .sizes import Size, SymbolicInt
from .trace import active


def size(
    name: str, value: int, minimum: int = 0, *, declared: bool = False, typical: int = 0
) -> SymbolicInt:
    """A size, stride or Python int in [minimum, MAX_SYMBOLIC_SIZE] that is `value` this time.

    A `declared` size comes from a `spec`: needing its value is an error, not a condition.
    Sizes that may have to broadcast together should be declared with the same `value`.
    The kernel is tuned for `typical`, if that is given.
    """
    trace = active()
    expr = trace.graph.size(name, typical or value, minimum)
    trace.note_parameter(expr, value)
    trace.has_declared_sizes |= declared
    return SymbolicInt(expr, value, MAX_SYMBOLIC_SIZE)


def scalar(name: str, value: float | complex | np.generic) -> Array:
    """A run-time scalar: weak for a Python float or complex, strong for a NumPy scalar."""
    trace, dtype = active(), dtypes.supported(np.asarray(value).dtype)
    plain: Any = value.item() if isinstance(value, np.generic) else value
    parts = []
    for example in (plain.real, plain.imag) if dtype.kind == "c" else (plain,):
        parts.append(trace.graph.scalar(name, dtypes.working_name(dtype)))
        trace.note_parameter(parts[-1], example)
    return (Scalar if isinstance(value, np.generic) else Number).holding(dtype, tuple(parts))


def array(
    name: str,
    dtype: DType,
    shape: Sequence[Size],
    strides: Sequence[Size],
    *,
    writable: bool = True,
) -> Array:
    """An array with strides in bytes."""
    argument = Array(Buffer.argument(name, dtype, tuple(shape), tuple(strides)), writable=writable)
    active().arguments.append(argument)
    return argument


def view(
    base: Array, offset: Size, shape: Sequence[Size], strides: Sequence[Size], *, writable: bool
) -> Array:
    """An array within the 1-d array `base`, whose elements `offset` and `strides` count."""
    view_map = base.view_map.strided(offset, tuple(shape), tuple(strides))
    argument = Array(base.buffer, view_map, writable=writable)
    active().arguments.append(argument)
    return argument
