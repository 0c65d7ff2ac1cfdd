"""Gives each array of a call its tracer, and plans how later calls supply the same."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import MAX_SYMBOLIC_SIZE, Recording
from .._tracing import Array, Size, SymbolicInt, Trace, declare, error
from .history import Key
from .numbers import Numbers, Policy, Source
from .overlap import Operand, Sharing, Span
from .plan import Plan, Write

#: Sizes that turn symbolic in a call on smaller arrays than this are tuned as if they were not.
#: The code will serve every later size, and its speed matters least on the tiny ones.
_LEAST_TUNED_ELEMENTS = 1 << 16


class Inputs:
    def __init__(
        self, trace: Trace, recording: Recording, policy: Policy, sharing: Sharing
    ) -> None:
        self.plan = Plan()
        self.numbers = Numbers(trace, recording, policy, self.plan)
        self.operands: list[Operand] = []
        self._trace, self._recording = trace, recording
        self._policy, self._sharing = policy, sharing
        self._layouts: dict[int, list[Size]] = {}
        self._bases: dict[Span, Operand] = {}
        #: By id of tracer: a leaf, and how many bytes after that leaf the tracer starts.
        self._origins: dict[int, tuple[int, int]] = {}
        arrays = (recording.leaf(leaf)[3] for leaf in range(len(recording)))
        self._most_elements = max((array.size for array in arrays if array is not None), default=0)

    def array(self, leaf: int, name: str, *, is_argument: bool) -> Array:
        _, value, first, array, adopted = self._recording.leaf(leaf)
        if isinstance(value, np.ndarray) and not value.dtype.isnative:
            self._trace.swapped_argument = name
        if array.ndim > _core.MAX_RANK:
            raise error(
                ValueError,
                f"'{name}' has {array.ndim} axes, and the limit is {_core.MAX_RANK}",
                "merge some of them with reshape",
            )
        # What is not read-only by its owner's choice gets a better error in `check_writes`.
        writable = (
            array.flags.writeable
            or name in self._policy.placeholders
            or name in self._sharing.written
            or (adopted is not None and adopted.write_refusal is not None)
        )
        if span := self._sharing.span_of(array):
            tracer = self._view_of_span(span, leaf, name, writable)
        elif not self._sharing.is_repeated(array):
            tracer = self._own_tracer(leaf, name, writable)
        elif earlier := [op for op in self.operands if _core.is_same_view(op.array, array)]:
            tracer = earlier[0].tracer
            self.numbers.expect(first + 1, self._layouts[earlier[0].leaf])
            self.plan.ties.append((leaf, earlier[0].leaf, 0))
        else:
            tracer = self._own_tracer(leaf, name, writable=True)
        self.operands.append(Operand(leaf, name, array, tracer))
        if is_argument or id(tracer) not in self._origins:  # The last may be out=.
            self._origins[id(tracer)] = (leaf, 0)
        return tracer

    def _own_tracer(self, leaf: int, name: str, writable: bool) -> Array:
        _, _, first, array, _ = self._recording.leaf(leaf)
        shape = self._shape(name, array, first + 1)
        strides = self._strides(name, array, shape, first + 1 + array.ndim)
        self._layouts[leaf] = shape + strides
        self._pass_address(array, first, 0)
        return declare.array(name, array.dtype, shape, strides, writable=writable)

    def _shape(self, name: str, array: NDArray[Any], first: int) -> list[Size]:
        shape: list[Size] = list(array.shape)
        if spec := self._policy.specs.get(name):
            for axis, extent in enumerate(spec.shape):
                if isinstance(extent, str):
                    shape[axis] = self.numbers.declared(extent, first + axis, shape[axis])
                else:
                    self.numbers.expect(first + axis, [extent])
            return shape
        keys = [Key(name, "size", (array.dtype, array.ndim, axis)) for axis in range(array.ndim)]
        changing = sum(map(self.numbers.has_ever_changed, keys, shape))
        shortfall = _LEAST_TUNED_ELEMENTS / max(self._most_elements, array.size, 1)
        growth = max(shortfall, 1) ** (1 / max(changing, 1))
        for axis, size in enumerate(array.shape):
            # Lengths 0 and 1 stay constants, as they broadcast and reduce like no other.
            source = Source(f"{name}.shape[{axis}]", first + axis, size, 2, round(size * growth))
            shape[axis] = self.numbers.varying(keys[axis], source)
        return shape

    def _strides(self, name: str, array: NDArray[Any], shape: list[Size], first: int) -> list[Size]:
        """Products of sizes as far as the array is dense, and beyond that numbers like any."""
        has_layout = array.size > 0 and name not in self._policy.placeholders
        stepped = [axis for axis in range(array.ndim) if has_layout and array.shape[axis] > 1]
        stepped.sort(key=lambda axis: abs(array.strides[axis]))
        # An array that is merely seen with two layouts deserves a kernel for each.
        patience = 1 if any(isinstance(size, SymbolicInt) for size in shape) else 2
        strides: dict[int, Size] = {}
        dense: Size = array.itemsize
        dense_value = array.itemsize
        for axis in stepped:
            value = array.strides[axis]
            if value != 0 and abs(value) != dense_value:
                key = Key(name, "stride", (array.dtype, array.ndim, axis))
                source = Source(f"{name}.strides[{axis}]", first + axis, value, -MAX_SYMBOLIC_SIZE)
                strides[axis] = self.numbers.varying(key, source, patience)
                continue
            strides[axis] = 0 if value == 0 else dense if value > 0 else -dense
            self.numbers.expect(first + axis, [strides[axis]])
            if value != 0:
                dense, dense_value = dense * shape[axis], dense_value * array.shape[axis]
        inner: Size = array.itemsize
        for axis in reversed(range(array.ndim)):
            if axis not in strides:
                strides[axis] = inner
                self.numbers.expect(first + axis, [inner])
            if len(stepped) < array.ndim:
                inner = strides[axis] * shape[axis]
        return [strides[axis] for axis in range(array.ndim)]

    def _view_of_span(self, span: Span, leaf: int, name: str, writable: bool) -> Array:
        _, _, first, array, _ = self._recording.leaf(leaf)
        offset, width = array.ctypes.data - span.begin, array.itemsize
        if span in self._bases:
            anchor = self._bases[span]
            base = anchor.tracer
            self.plan.ties.append((leaf, anchor.leaf, array.ctypes.data - anchor.array.ctypes.data))
        else:
            self._pass_address(array, first, -offset)
            length = (span.end - span.begin) // width
            base = declare.array(name, array.dtype, (length,), (width,))
            self._bases[span] = Operand(leaf, name, array, base)
            self._origins[id(base)] = (leaf, -offset)
        self.numbers.expect(first + 1, (*array.shape, *array.strides))
        self.numbers.constant(name, (offset, array.shape, array.strides))
        steps = [stride // width for stride in array.strides]
        return declare.view(base, offset // width, array.shape, steps, writable=writable)

    def _pass_address(self, array: NDArray[Any], number: int, bias: int) -> None:
        slot = self._trace.graph.slot_count
        self.plan.passed.append((slot, number, bias))
        if array.dtype.kind == "c":
            self.plan.passed.append((slot + 1, number, bias + array.itemsize // 2))

    def origin(self, tracer: Array) -> tuple[int, int]:
        """The leaf behind an argument's tracer, and how many bytes after it the tracer starts."""
        return self._origins[id(tracer)]

    # ---- After the trace

    def check_writes(self) -> None:
        for leaf, name, array, _ in self.operands:
            if name not in self._sharing.written or name in self._policy.placeholders:
                continue
            adopted = self._recording.leaf(leaf)[4]
            if adopted is not None and (refusal := adopted.write_refusal):
                cause = f"the kernel writes '{name}', {refusal.description}"
                raise error(refusal.kind, cause, refusal.remedy)
            if _core.may_overlap_itself(array):
                raise error(
                    ValueError,
                    f"the kernel writes '{name}', whose elements may overlap one another",
                    "pass a copy of it",
                )

    def complete_plan(self) -> Plan:
        """Everything but the results."""
        plan, trace = self.plan, self._trace
        plan.slot_count = trace.graph.slot_count
        plan.tables = list(trace.constants)
        self.numbers.complete_plan()
        plan.last_uses = [0] * len(self._recording)
        for leaf, name, array, tracer in self.operands:
            plan.last_uses[leaf] = tracer.buffer.last_use
            if (first_write := tracer.buffer.first_write) is not None:
                covers_gaps = self._sharing.span_of(array) is not None
                is_direct = name in self._sharing.written
                plan.writes.append(Write(leaf, is_direct, covers_gaps, first_write, name))
        return plan
