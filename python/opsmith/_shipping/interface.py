"""A built kernel as data, with nothing left of its Python function."""

from __future__ import annotations

import ctypes
import inspect
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._calls import trees
from .._calls.plan import Allocation, Output
from .._calls.rebinding import Rebinder
from .._calls.specialise import Call, Function, Specialisation, specialise
from .._core import Expr, Graph, LeafKind, OutputKind
from .._tracing import Tracer, error, twin

if TYPE_CHECKING:
    from .._calls.built import BuiltKernel

#: Outputs whose source is an array of the call, and not a new one.
FROM_ARGUMENTS = (OutputKind.ARGUMENT, OutputKind.ARGUMENT_VIEW)


class Operand(NamedTuple):
    """An array that the kernel is given. It is dense and in C order."""

    name: str
    slot: int
    #: By the trace's clock. They say whether a copy will do for an array that overlaps another.
    first_write: int | None
    last_use: int


@dataclass
class Interface:
    name: str
    signature: inspect.Signature
    #: What it was built for, with a `Spec` for each array.
    call: Call
    graph: Graph
    #: Expressions of the parameters. The first `condition_count` must be true.
    roots: list[Expr]
    condition_count: int
    results: list[Allocation]
    #: One for each leaf of `tree`. The source of one that is from the arguments is a slot.
    outputs: list[Output]
    tree: object
    arguments: list[Operand] = field(default_factory=list)
    captured: list[tuple[Operand, NDArray[Any]]] = field(default_factory=list)
    #: The slots of run-time scalars, by argument; of sizes, by name; and of constant arrays.
    scalars: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    tables: dict[int, bytes] = field(default_factory=dict)

    @property
    def operands(self) -> list[Operand]:
        return [*self.arguments, *(operand for operand, _ in self.captured)]

    def has_plain_results(self) -> bool:
        """Whether each is a new array of its own, in C order."""
        outputs = [output for output in self.outputs if output.kind is not OutputKind.CONSTANT]
        whole = (OutputKind.ARRAY, OutputKind.SCALAR, OutputKind.NUMBER)
        sources = [output.source if output.kind in whole else None for output in outputs]
        return sources == list(range(len(self.results))) and all(map(self._is_dense, self.results))

    def _is_dense(self, result: Allocation) -> bool:
        step = self.graph.index(result.dtype.itemsize)
        for root in reversed(range(result.first_root, result.first_root + result.rank)):
            if self.roots[root + result.rank] != step and self.roots[root].constant != 1:
                return False
            step = step * self.roots[root]
        return True


def named_leaves(function: Function, call: Call) -> list[tuple[str, Any]]:
    """The leaves that a call gives, in the order of its recording."""
    leaves: list[tuple[str, Any]] = []
    for named in function.named_arguments(call):
        trees.map_tree(lambda leaf, name: leaves.append((name, leaf)), *named)
    return leaves


class _Copying(Function):
    """Returns a new array in C order for each result."""

    def run_traced(self, rebinder: Rebinder, call: Call) -> Any:
        def copy(value: Any, _: str) -> Any:
            return twin(np.array)(value, order="C") if isinstance(value, Tracer) else value

        return trees.map_tree(copy, super().run_traced(rebinder, call), "result")


def traced_interface(built: BuiltKernel, *, copies_results: bool) -> Interface:
    """Traces the function for separate arrays in C order, and for what it captures now."""
    function = _Copying(built._function.callable) if copies_results else built._function
    call = Call(built._call.args, function.split_out(built._call.kwargs)[0])
    example, policy = built._example(call)
    traced = specialise(function, example, policy)
    names = {each.slot: each.name for each in traced.graph.arguments() if each.is_input}
    if (
        strided := {
            names[slot] for slot, array in _passed_arrays(traced) if not array.flags.c_contiguous
        }
        - policy.placeholders
    ):
        policy = policy._replace(placeholders=policy.placeholders | strided)
        traced = specialise(function, example, policy)
    return _described(function, call, traced)


def _passed_leaves(traced: Specialisation) -> list[tuple[int, int, int]]:
    """For each slot that a call fills: the slot, a leaf, and which of that leaf's numbers."""
    recording = traced.recording
    starts = [recording.leaf(leaf)[2] for leaf in range(len(recording))]
    leaves = (
        (slot, bisect_right(starts, number) - 1, number) for slot, number, _ in traced.plan.passed
    )
    return [(slot, leaf, number - starts[leaf]) for slot, leaf, number in leaves]


def _passed_arrays(traced: Specialisation) -> list[tuple[int, NDArray[Any]]]:
    arrays = (
        (slot, traced.recording.leaf(leaf)[3], at) for slot, leaf, at in _passed_leaves(traced)
    )
    return [(slot, array) for slot, array, at in arrays if array is not None and at == 0]


def _refuse_overlap(name: str, traced: Specialisation) -> None:
    """Each captured array gets memory of its own, where an update would miss the others."""
    leaves = (traced.recording.leaf(leaf) for leaf in range(len(traced.recording)))
    arrays = [array for kind, _, _, array, _ in leaves if kind is LeafKind.ARRAY]
    for write in traced.plan.writes:
        target = traced.recording.leaf(write.leaf)[3]
        others = (array for array in arrays if not _core.is_same_view(array, target))
        if write.covers_gaps or any(_core.may_share_elements(target, each) for each in others):
            cause = f"{name} updates '{write.name}', which overlaps another array that it uses"
            remedy = "capture the whole array once, and slice it in the kernel"
            raise error(ValueError, cause, remedy)


def _described(function: Function, call: Call, traced: Specialisation) -> Interface:
    graph, recording, plan = traced.graph, traced.recording, traced.plan
    _refuse_overlap(function.name, traced)
    interface = Interface(
        function.name, function.described, call, graph, plan.roots, plan.condition_count,
        plan.arrays, [], plan.tree,
    )  # fmt: skip
    for slot, table in plan.tables:
        begin, end = _core.byte_bounds(table)
        assert begin == table.ctypes.data or not table.size
        interface.tables[slot] = ctypes.string_at(begin, end - begin)

    given = named_leaves(function, call)
    names = {each.slot: each.name for each in graph.arguments() if each.is_input}
    first_writes = {write.leaf: write.first_write for write in plan.writes}
    slots: dict[int, int] = {}
    for slot, leaf, position in _passed_leaves(traced):
        kind, _, _, array, adopted = recording.leaf(leaf)
        if kind is LeafKind.ARRAY and position > 0:
            interface.sizes[given[leaf][1].shape[position - 1]] = slot
        elif slots.setdefault(leaf, slot) != slot:
            continue  # An imaginary part.
        elif kind is not LeafKind.ARRAY:
            interface.scalars[given[leaf][0]] = slot
        elif leaf < len(given):
            operand = Operand(given[leaf][0], slot, first_writes.get(leaf), plan.last_uses[leaf])
            interface.arguments.append(operand)
        elif adopted is not None and adopted.device >= 0:
            cause = f"{function.name} captures '{names[slot]}', which is on a GPU"
            raise error(ValueError, cause, "pass it as an argument, or capture a copy on the host")
        else:
            operand = Operand(names[slot], slot, first_writes.get(leaf), plan.last_uses[leaf])
            interface.captured.append((operand, array))

    slots.update((leaf, slots[anchor]) for leaf, anchor, _ in plan.ties)
    for output in plan.outputs:
        if output.kind in FROM_ARGUMENTS and output.source not in slots:
            cause = f"{function.name} returns an object, which exists only in this process"
            raise error(TypeError, cause, "return arrays and numbers")
        source = slots[output.source] if output.kind in FROM_ARGUMENTS else output.source
        interface.outputs.append(output._replace(source=source))
    return interface
