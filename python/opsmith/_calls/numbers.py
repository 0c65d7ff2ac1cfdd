"""Decides which of a call's sizes, strides and scalars are constants, and which are parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .._core import MAX_SYMBOLIC_SIZE, Expr, Recording
from .._tracing import Size, SymbolicInt, Trace, declare, error
from .history import History, Key, Track
from .plan import Plan
from .spec import Spec

#: A list of numbers is a parameter apiece, and compiling many thousands would take minutes.
MAX_NUMBERS = 1024


class Policy(NamedTuple):
    """What is known of a call's numbers before it is traced."""

    history: History
    #: For a built kernel: the spec of each array argument, and the size to tune their names for.
    specs: Mapping[str, Spec] = {}
    typical_size: int = 0
    #: Arguments that have a spec and no memory.
    placeholders: frozenset[str] = frozenset()
    #: Those that the function needs to know, however often they change.
    needed: frozenset[Key] = frozenset()
    #: For each symbol that the function needs to equal another, that other.
    merged: Mapping[Hashable, Hashable] = {}


class Source(NamedTuple):
    """Where a symbolic size, stride or int comes from."""

    label: str
    number: int
    value: int
    minimum: int
    #: What to tune for, if not `value`.
    typical: int = 0


class Numbers:
    def __init__(self, trace: Trace, recording: Recording, policy: Policy, plan: Plan) -> None:
        #: What the history is to record if this trace is the one that is compiled.
        self.tracks: dict[Key, Track] = {}
        #: The tracers of numbers that are parameters only because they have changed.
        self.guesses: dict[Key, Any] = {}
        self._trace, self._recording, self._policy, self._plan = trace, recording, policy, plan
        self._symbols: dict[Hashable, SymbolicInt] = {}
        self._expected: list[tuple[int, Size]] = []
        self._number_count = 0
        self._changed_constants: list[str] = []
        self._changed_parameters: list[tuple[str, Sequence[Expr]]] = []

    def integer(self, leaf: int, name: str) -> Size:
        _, value, number, _, _ = self._recording.leaf(leaf)
        minimum = 0 if value >= 0 else -MAX_SYMBOLIC_SIZE
        size = self.varying(Key(name, "number", int), Source(name, number, value, minimum))
        if isinstance(size, SymbolicInt):
            self._count_number(name)
        return size

    def scalar(self, leaf: int, name: str, *, is_argument: bool) -> Any:
        """Arguments are parameters. What is captured is a constant until it changes."""
        _, value, first, _, _ = self._recording.leaf(leaf)
        numbers = range(first, first + 1 + np.iscomplexobj(value))
        bits = [self._recording.number(number) for number in numbers]
        key = Key(name, "number", type(value))
        track, has_changed = self._observe(key, hash(str(bits)))
        if not is_argument and (track.changes == 0 or key in self._policy.needed):
            self._expected += zip(numbers, bits, strict=True)
            self._changed_constants += [name] * has_changed
            return value
        slot = self._trace.graph.slot_count
        self._plan.passed += [(slot + number - first, number, 0) for number in numbers]
        tracer = declare.scalar(name, value)
        if not is_argument:
            self.guesses[key] = tracer
        self._count_number(name)
        if has_changed:
            self._changed_parameters.append((name, self._trace.parameters_from(slot)))
        return tracer

    def constant(self, name: str, value: object) -> None:
        """Notes a value that the kernel is compiled for, in case it keeps changing."""
        try:
            fingerprint = hash(value)
        except TypeError:
            fingerprint = hash(repr(value))
        self._changed_constants += [name] * self._observe(Key(name, "constant"), fingerprint)[1]

    def expect(self, first: int, values: Sequence[Size]) -> None:
        """Has the kernel apply only if the numbers from `first` on equal these."""
        self._expected += enumerate(values, first)

    def has_ever_changed(self, key: Key, value: int) -> bool:
        return self._policy.history.extended(key, value).changes > 0

    def varying(self, key: Key, source: Source, patience: int = 1) -> Size:
        """The source's value, or a symbol once that has changed `patience` times."""
        value = source.value
        track, has_changed = self._observe(key, value)
        can_vary = source.minimum <= value <= MAX_SYMBOLIC_SIZE and key not in self._policy.needed
        if track.changes < patience or not can_vary:
            self.expect(source.number, [value])
            # Lengths 0 and 1 are too few to be worth a warning.
            self._changed_constants += [key.name] * (has_changed and value >= source.minimum)
            return value
        # Numbers that have always been equal are taken to be one.
        identity: Hashable = (track.trail, value)
        while identity in self._policy.merged:
            identity = self._policy.merged[identity]
        self.guesses[key] = symbol = self._symbol(identity, source, declared=False)
        if has_changed:
            self._changed_parameters.append((key.name, [symbol.expr]))
        return symbol

    def declared(self, label: str, number: int, value: int) -> SymbolicInt:
        """A size that is a name in a spec."""
        source = Source(label, number, value, 0, self._policy.typical_size)
        return self._symbol(label, source, declared=True)

    def _count_number(self, name: str) -> None:
        self._number_count += 1
        if self._number_count > MAX_NUMBERS:
            raise error(
                ValueError,
                f"with '{name}' the call has more than {MAX_NUMBERS} separate numbers",
                "pass long lists of numbers as arrays, with np.asarray",
            )

    def _observe(self, key: Key, value: int) -> tuple[Track, bool]:
        history = self._policy.history
        self.tracks[key] = track = history.extended(key, value)
        return track, history.has_changed(key, value)

    def _symbol(self, identity: Hashable, source: Source, *, declared: bool) -> SymbolicInt:
        label, number, value, minimum, typical = source
        self._plan.bounded.append((number, minimum, MAX_SYMBOLIC_SIZE))
        if identity in self._symbols:
            self.expect(number, [self._symbols[identity]])
        else:
            self._plan.passed.append((self._trace.graph.slot_count, number, 0))
            symbol = declare.size(label, value, minimum, declared=declared, typical=typical)
            self._symbols[identity] = symbol
        return self._symbols[identity]

    # ---- After the trace

    def suspects(self) -> set[Key]:
        """The guesses to give up after a failed trace. Sizes and strides go last."""
        if self._trace.is_too_long:  # Only arithmetic on scalars can have counted.
            return {key for key, guess in self.guesses.items() if type(guess) is not SymbolicInt}
        return {key for key in self.guesses if key.role == "number"} or set(self.guesses)

    def needed(self) -> set[Key]:
        """The guesses for which the trace's conditions allow only one value."""
        graph, conditions = self._trace.graph, set(self._trace.conditions)
        return {
            key
            for key, symbol in self.guesses.items()
            if isinstance(symbol, SymbolicInt)
            and graph.apply("eq", symbol.expr, symbol.hint) in conditions
        }

    def merged(self) -> dict[Hashable, Hashable]:
        """Pairs of guesses that the trace's conditions make equal. As one, they fuse better."""
        graph, conditions = self._trace.graph, set(self._trace.conditions)
        if not conditions or not self.guesses or self._trace.has_declared_sizes:
            return {}
        by_value: dict[int, list[tuple[Hashable, Expr]]] = defaultdict(list)
        for identity, symbol in self._symbols.items():
            by_value[symbol.hint].append((identity, symbol.expr))
        return {
            later: earlier
            for group in by_value.values()
            for (earlier, a), (later, b) in combinations(group, 2)
            if graph.apply("eq", a, b) in conditions or graph.apply("eq", b, a) in conditions
        }

    def causes(self) -> list[str]:
        """The names whose change since the last compile may have called for this one."""
        trace = self._trace

        def is_in_conditions(parameters: Sequence[Expr]) -> bool:
            values = {p: trace.graph.constant(p.dtype, trace.example(p)) for p in parameters}
            return any(trace.graph.substitute(c, values) != c for c in trace.conditions)

        return self._changed_constants or [
            name for name, parameters in self._changed_parameters if is_in_conditions(parameters)
        ]

    def complete_plan(self) -> None:
        plan = self._plan
        plan.roots = list(self._trace.conditions)
        plan.condition_count = len(plan.roots)
        for number, size in self._expected:
            if isinstance(size, int):
                plan.fixed.append((number, size))
            else:
                plan.derived.append((number, plan.add_roots(self._trace.graph, [size.expr])))
        plan.fixed.sort()
