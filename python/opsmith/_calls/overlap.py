"""Arrays that share memory with one that the function writes.

Where the old contents of the other array are all that the function wants, the call path copies
it. Otherwise the function is traced again, with one tracer for arrays that are the same view, and
with views of a common base for those that are not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._tracing import Array, error


class Operand(NamedTuple):
    """An array leaf of the call, and its tracer."""

    leaf: int
    name: str
    array: NDArray[Any]
    tracer: Array


class Span(NamedTuple):
    """The addresses that a common base covers."""

    begin: int
    end: int

    def meets(self, array: NDArray[Any]) -> bool:
        begin, end = _core.byte_bounds(array)
        return begin < self.end and self.begin < end


def _is_hazard(written: Operand, other: Operand) -> bool:
    """Whether a copy of `other`, made before the call, might differ from the real thing."""
    first_write, buffer = written.tracer.buffer.first_write, other.tracer.buffer
    return buffer.is_written or (first_write is not None and buffer.last_use > first_write)


@dataclass
class Sharing:
    """What earlier traces of a call have shown about its arrays."""

    #: Arrays that come more than once.
    repeated: list[NDArray[Any]] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    #: The names through which the function writes.
    written: set[str] = field(default_factory=set)

    def span_of(self, array: NDArray[Any]) -> Span | None:
        return next((span for span in self.spans if span.meets(array)), None)

    def is_repeated(self, array: NDArray[Any]) -> bool:
        return any(_core.is_same_view(array, other) for other in self.repeated)

    def learn(self, operands: Sequence[Operand]) -> bool:
        """Returns whether the trace has to be made again."""
        if not self.repeated and not self.spans:
            self.written = {op.name for op in operands if op.tracer.buffer.is_written}
        if not self.written:
            return False
        pairs = [
            (target, other)
            for a, b in _core.meeting_pairs([operand.array for operand in operands])
            for target, other in ((operands[a], operands[b]), (operands[b], operands[a]))
            if target.tracer.buffer.is_written
            and other.tracer is not target.tracer
            and self.span_of(target.array) is None
            and _core.may_share_elements(target.array, other.array)
        ]
        if same := [a.array for a, b in pairs if _core.is_same_view(a.array, b.array)]:
            self.repeated += same
            return True
        tangled = [target for target, other in pairs if _is_hazard(target, other)]
        for target in tangled:
            if self.span_of(target.array) is None:
                self.spans.append(_common_span(target, operands))
        return bool(tangled)


def _common_span(target: Operand, operands: Sequence[Operand]) -> Span:
    """The memory around `target` that has no array partly inside it."""
    span, wider = None, Span(*_core.byte_bounds(target.array))
    while span != wider:
        span = wider
        members = [operand for operand in operands if span.meets(operand.array)]
        begins, ends = zip(*(_core.byte_bounds(member.array) for member in members), strict=True)
        wider = Span(min(begins), max(ends))
    for member in members:
        array = member.array
        steps = np.array([array.ctypes.data - wider.begin, *array.strides])
        if array.dtype != target.array.dtype or (steps % array.itemsize).any():
            raise error(
                ValueError,
                f"the kernel writes '{target.name}', which shares memory with '{member.name}', "
                "and their elements differ in type or do not line up",
                "pass a copy of one of them",
            )
    return wider
