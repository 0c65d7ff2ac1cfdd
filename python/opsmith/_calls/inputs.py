"""Gives each array and number of a call its tracer, and plans how later calls supply the same."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._core import MAX_SYMBOLIC_SIZE, Expr, Recording
from .._tracing import Array, Size, SymbolicInt, Trace, error
from .._tracing.sizes import lowered
from .history import History, Track
from .overlap import Operand, Sharing, Span, is_hazard
from .plan import Plan, Write
from .spec import Spec


@dataclass
class Policy:
    """Decides which sizes, strides and numbers are left to run time."""

    history: History
    #: For a built kernel, the spec of each array argument, by name.
    specs: Mapping[str, Spec] = field(default_factory=dict)
    #: Arguments that have a spec and no memory.
    placeholders: frozenset[str] = frozenset()
    #: Keys of the history whose values the function has been found to need.
    needed: set[Hashable] = field(default_factory=set)


class Inputs:
    def __init__(
        self, trace: Trace, recording: Recording, policy: Policy, sharing: Sharing
    ) -> None:
        self.plan = Plan()
        self.operands: list[Operand] = []
        self.tracks: dict[Hashable, Track] = {}
        #: Keys of the history that are left to run time because they have changed.
        self.guesses: dict[Hashable, Any] = {}
        self._trace, self._recording = trace, recording
        self._policy, self._sharing = policy, sharing
        self._symbols: dict[Hashable, SymbolicInt] = {}
        self._expected: list[tuple[int, Size]] = []
        self._layouts: dict[int, list[Size]] = {}
        self._bases: dict[Span, tuple[Operand, Array]] = {}
        #: By id of tracer: a leaf, and how many bytes after that leaf the tracer starts.
        self._origins: dict[int, tuple[int, int]] = {}
        self._changed_constants: list[str] = []
        self._changed_variables: list[tuple[str, Sequence[Expr]]] = []

    # ---- Numbers

    def integer(self, leaf: int, name: str) -> Size:
        _, value, number, _, _ = self._recording.leaf(leaf)
        minimum = 0 if value >= 0 else -MAX_SYMBOLIC_SIZE
        return self._varying((name, int), name, number, value, minimum)

    def scalar(self, leaf: int, name: str, *, is_argument: bool) -> Any:
        """Arguments are run-time values. What is captured is a constant until it changes."""
        _, value, first, _, _ = self._recording.leaf(leaf)
        numbers = range(first, first + (2 if _is_complex(value) else 1))
        bits = [self._recording.number(number) for number in numbers]
        key = (name, type(value))
        track, is_new = self._observe(key, hash(tuple(map(str, bits))))
        if not is_argument and (track.changes == 0 or key in self._policy.needed):
            self.plan.fixed += zip(numbers, bits, strict=True)
            self._changed_constants += [name] * is_new
            return value
        slot = self._trace.graph.slot_count
        self.plan.passed += [(slot + number - first, number, 0) for number in numbers]
        tracer = self._trace.scalar(name, value)
        if not is_argument:
            self.guesses[key] = tracer
        if is_new:
            self._changed_variables.append((name, tracer.uniform() or ()))
        return tracer

    def constant(self, name: str, value: object) -> None:
        """Notes a value that the kernel is compiled for, in case it keeps changing."""
        try:
            fingerprint = hash(value)
        except TypeError:
            fingerprint = hash(repr(value))
        self._changed_constants += [name] * self._observe((name, object), fingerprint)[1]

    def _observe(self, key: Hashable, value: int) -> tuple[Track, bool]:
        history = self._policy.history
        self.tracks[key] = track = history.extended(key, value)
        return track, history.has_changed(key, value)

    def _varying(
        self, key: tuple[Any, ...], label: str, number: int, value: int, minimum: int, wait: int = 1
    ) -> Size:
        """`value`, or a symbol once it has changed `wait` times."""
        track, is_new = self._observe(key, value)
        can_vary = minimum <= value <= MAX_SYMBOLIC_SIZE and key not in self._policy.needed
        if track.changes < wait or not can_vary:
            self._expected.append((number, value))
            self._changed_constants += [key[0]] * is_new
            return value
        # Numbers that have always been equal are taken to be one, if its range suits them.
        identity = (track.trail, value, 2)
        if identity not in self._symbols:
            identity = (track.trail, value, minimum)
        self.guesses[key] = symbol = self._symbol(identity, label, number, value, minimum)
        if is_new:
            self._changed_variables.append((key[0], [symbol.expr]))
        return symbol

    def _symbol(
        self, identity: Hashable, label: str, number: int, value: int, minimum: int
    ) -> SymbolicInt:
        if identity in self._symbols:
            self._expected.append((number, self._symbols[identity]))
        else:
            self.plan.passed.append((self._trace.graph.slot_count, number, 0))
            self.plan.bounded.append((number, minimum, MAX_SYMBOLIC_SIZE))
            declared = isinstance(identity, str)
            self._symbols[identity] = self._trace.size(label, value, minimum, declared=declared)
        return self._symbols[identity]

    # ---- Arrays

    def array(self, leaf: int, name: str, *, is_argument: bool) -> Array:
        _, _, first, array, adopted = self._recording.leaf(leaf)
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
            self._expected += enumerate(self._layouts[earlier[0].leaf], first + 1)
            self.plan.ties.append((leaf, earlier[0].leaf, 0))
        else:
            tracer = self._own_tracer(leaf, name, writable=True)
        self.operands.append(Operand(leaf, name, array, tracer))
        if is_argument or id(tracer) not in self._origins:  # The last may be out=.
            self._origins[id(tracer)] = (leaf, 0)
        return tracer

    def _own_tracer(self, leaf: int, name: str, writable: bool) -> Array:
        _, _, first, array, _ = self._recording.leaf(leaf)
        key = (name, array.dtype, array.ndim)
        spec = self._policy.specs.get(name)
        shape: list[Size] = []
        for axis, value in enumerate(array.shape):
            number = first + 1 + axis
            if spec is None:
                # Lengths 0 and 1 stay constants, as they broadcast and reduce like no other.
                shape.append(self._varying((*key, axis), f"{name}.shape[{axis}]", number, value, 2))
            elif isinstance(label := spec.shape[axis], str):
                shape.append(self._symbol(label, label, number, value, 0))
            else:
                shape.append(value)
                self._expected.append((number, value))
        strides = self._strides(name, array, shape, first + 1 + array.ndim)
        self._layouts[leaf] = shape + strides
        self._pass_address(array, first, 0)
        return self._trace.array(name, array.dtype, shape, strides, writable=writable)

    def _strides(self, name: str, array: NDArray[Any], shape: list[Size], first: int) -> list[Size]:
        """Products of sizes as far as the array is dense, and beyond that numbers like any."""
        has_layout = array.size > 0 and name not in self._policy.placeholders
        stepped = [axis for axis in range(array.ndim) if has_layout and array.shape[axis] > 1]
        stepped.sort(key=lambda axis: abs(array.strides[axis]))
        # An array that is merely seen with two layouts deserves a kernel for each.
        wait = 1 if any(isinstance(size, SymbolicInt) for size in shape) else 2
        strides: dict[int, Size] = {}
        dense: Size = array.itemsize
        dense_value = array.itemsize
        for axis in stepped:
            value = array.strides[axis]
            if value != 0 and abs(value) != dense_value:
                key = (name, array.dtype, array.ndim, axis, "stride")
                label = f"{name}.strides[{axis}]"
                strides[axis] = self._varying(
                    key, label, first + axis, value, -MAX_SYMBOLIC_SIZE, wait
                )
                continue
            strides[axis] = 0 if value == 0 else dense if value > 0 else -dense
            self._expected.append((first + axis, strides[axis]))
            if value != 0:
                dense, dense_value = dense * shape[axis], dense_value * array.shape[axis]
        inner: Size = array.itemsize
        for axis in reversed(range(array.ndim)):
            if axis not in strides:
                strides[axis] = inner
                self._expected.append((first + axis, inner))
            if len(stepped) < array.ndim:
                inner = strides[axis] * shape[axis]
        return [strides[axis] for axis in range(array.ndim)]

    def _view_of_span(self, span: Span, leaf: int, name: str, writable: bool) -> Array:
        _, _, first, array, _ = self._recording.leaf(leaf)
        offset, width = array.ctypes.data - span.begin, array.itemsize
        if span in self._bases:
            anchor, base = self._bases[span]
            self.plan.ties.append((leaf, anchor.leaf, array.ctypes.data - anchor.array.ctypes.data))
        else:
            self._pass_address(array, first, -offset)
            length = (span.end - span.begin) // width
            base = self._trace.array(name, array.dtype, (length,), (width,))
            self._bases[span] = Operand(leaf, name, array, base), base
            self._origins[id(base)] = (leaf, -offset)
        self._expected += enumerate((*array.shape, *array.strides), first + 1)
        self.constant(name, (offset, array.shape, array.strides))
        steps = [stride // width for stride in array.strides]
        return self._trace.view(base, offset // width, array.shape, steps, writable=writable)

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

    def needed_guesses(self) -> set[Hashable]:
        """The keys of symbols that the trace's conditions allow only one value."""
        graph, conditions = self._trace.graph, set(self._trace.conditions)
        return {
            key
            for key, symbol in self.guesses.items()
            if isinstance(symbol, SymbolicInt)
            and graph.apply("eq", symbol.expr, self._trace.example(symbol.expr)) in conditions
        }

    def causes(self) -> list[str]:
        """The names whose change since the last compile may have called for this one."""
        trace = self._trace

        def is_in_conditions(parameters: Sequence[Expr]) -> bool:
            values = {p: trace.graph.constant(p.dtype, trace.example(p)) for p in parameters}
            return any(trace.graph.substitute(c, values) != c for c in trace.conditions)

        return self._changed_constants or [
            name for name, parameters in self._changed_variables if is_in_conditions(parameters)
        ]

    def complete_plan(self) -> Plan:
        """Everything but the results."""
        plan, trace = self.plan, self._trace
        plan.slot_count = trace.graph.slot_count
        plan.roots = list(trace.conditions)
        plan.condition_count = len(plan.roots)
        plan.tables = list(trace.constants)
        for number, size in self._expected:
            if isinstance(size, int):
                plan.fixed.append((number, size))
            else:
                plan.derived.append((number, plan.add_roots(trace.graph, [lowered(size)])))
        plan.fixed.sort()
        plan.writes = [
            Write(
                operand.leaf,
                operand.name in self._sharing.written,
                self._sharing.span_of(operand.array) is not None,
                sorted(other.leaf for other in self.operands if is_hazard(trace, operand, other)),
                operand.name,
            )
            for operand in self.operands
            if trace.is_written(operand.tracer)
        ]
        return plan


def _is_complex(value: object) -> bool:
    return isinstance(value, complex) or getattr(getattr(value, "dtype", None), "kind", "") == "c"
