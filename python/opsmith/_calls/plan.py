"""What a variant checks, passes and returns at each call. python/bindings/calls carries it out.

A call is a row of *leaves*, its arguments first and then what its guards fetch. Each leaf has a
run of *numbers*: for an array its address, sizes and strides, for a scalar its value. *Roots* are
expressions of the kernel's slots, evaluated at each call.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import Expr, Graph, OutputKind


class Write(NamedTuple):
    leaf: int
    #: Whether the function writes this very leaf, rather than one that is tied to it.
    is_direct: bool
    #: Whether the kernel may also store between its elements.
    covers_gaps: bool
    #: By the trace's clock. A copy will do for an overlapping array that is not used after this.
    first_write: int
    name: str


class Allocation(NamedTuple):
    slot: int
    parts: int
    dtype: np.dtype[Any]
    rank: int
    #: Of the sizes, which the strides follow.
    first_root: int


class Output(NamedTuple):
    kind: OutputKind
    #: A leaf or an allocation.
    source: int = 0
    #: A constant, or the dtype of a view.
    value: object = None
    rank: int = 0
    #: Of a view's offset, which its sizes and strides follow.
    first_root: int = 0
    writable: bool = True


@dataclass
class Plan:
    slot_count: int = 0
    roots: list[Expr] = field(default_factory=list)
    #: This many of the first roots must be true.
    condition_count: int = 0
    #: (number, the value that it must have), in order.
    fixed: list[tuple[int, int]] = field(default_factory=list)
    #: (number, least, greatest)
    bounded: list[tuple[int, int, int]] = field(default_factory=list)
    #: (number, the root that it must equal)
    derived: list[tuple[int, int]] = field(default_factory=list)
    #: (slot, number, what to add to it)
    passed: list[tuple[int, int, int]] = field(default_factory=list)
    #: (slot, an array that the trace made)
    tables: list[tuple[int, NDArray[Any]]] = field(default_factory=list)
    #: (leaf, an earlier leaf, how many bytes after that one it must start)
    ties: list[tuple[int, int, int]] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    #: For each leaf, by the trace's clock.
    last_uses: list[int] = field(default_factory=list)
    arrays: list[Allocation] = field(default_factory=list)
    #: One for each leaf of `tree`, which has the form of the function's result.
    outputs: list[Output] = field(default_factory=list)
    tree: object = None

    def add_roots(self, graph: Graph, values: Iterable[Expr | int]) -> int:
        """Returns the position of the first."""
        first = len(self.roots)
        self.roots.extend(graph.index(value) for value in values)
        return first
