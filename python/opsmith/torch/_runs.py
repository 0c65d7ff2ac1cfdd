"""Runs consecutive kernels from one call into C++, with their intermediates in one arena."""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch

from .. import _core
from .._tracing import error
from .._tracing.layouts import dense_strides
from . import _threads
from ._devices import new_arena, new_result, stream_of, target_for
from ._kernels import Kernel, Signature
from ._metadata import (
    Formula,
    Node,
    Symbol,
    evaluate_all,
    formula,
    type_of,
    value_of,
)
from ._packing import Packer, can_watch
from ._segments import Segment, cut

#: Beyond this many sets of sizes and strides, the oldest plan is dropped. Its kernels are kept.
_MOST_PLANS = 256
_ALIGNMENT = 64
_address, _stride = torch.Tensor.const_data_ptr, torch.Tensor.stride
_planning = threading.RLock()

Kernels = dict[Hashable, list[Kernel]]


class _Plan(NamedTuple):
    """How to run for one set of sizes and strides.

    The sequence takes the addresses of the inputs, the results, the arena and the packed weights.
    """

    sequence: _core.KernelSequence
    #: The shape, strides and dtype of each, and whether only our kernels read it.
    results: Sequence[tuple[Sequence[int], Sequence[int], Any, bool]]
    arena_bytes: int
    packings: list[tuple[Packer, int]]


class Run:
    """Called with a tuple of the values of `symbols`, and then the tensors for `inputs`."""

    __name__ = "run"  # FX names what it calls.

    def __init__(
        self,
        nodes: Sequence[Node],
        views: Collection[Node],
        results: Mapping[Node, bool],
        packs_weights: bool,
        kernels: Kernels,
    ) -> None:
        """`results` says of each whether it must have the strides that PyTorch expects."""
        self.segments = cut(nodes, views, results)
        self.results, self.packs_weights, self.kernels = results, packs_weights, kernels
        members = set(nodes)
        read = dict.fromkeys(node for segment in self.segments for node in segment.inputs)
        self.inputs = [node for node in read if node not in members]
        self.facts = [(segment.structure(), segment.symbols()) for segment in self.segments]
        self.symbols = sorted({each for _, symbols in self.facts for each in symbols}, key=str)
        self.device = value_of(next(iter(results))).device
        # Dynamo's guards vouch for the others.
        self._unguarded = [
            number
            for number, node in enumerate(self.inputs)
            if node.op != "placeholder" or node.name.startswith("tangents")
        ]
        self._plans: dict[Hashable, _Plan] = {}

    def __call__(self, sizes: tuple[int, ...], *arguments: Any) -> list[Any]:
        tensors = list(arguments)
        key: list[Hashable] = [sizes]
        for number in self._unguarded:
            tensor = tensors[number]
            if tensor.is_neg() or tensor._is_zerotensor():
                tensors[number] = tensor.clone()
            key += (tensor.shape, tensor.dtype, tensor.device)
        key += map(_stride, tensors)
        plan = self._plans.get(tuple(key)) or self._plan(tuple(key), sizes, tensors)
        results = [new_result(self.device, *each) for each in plan.results]
        addresses = list(map(_address, tensors + results))
        if 0 in addresses:
            _check_memory(tensors + results)
        held = [new_arena(self.device, plan.arena_bytes)]
        held += [packer.packed(tensors[number]) for packer, number in plan.packings]
        addresses += [address for _, address in held]
        plan.sequence.run(addresses, _threads.FORK, torch.get_num_threads(), stream_of(self.device))
        return results

    def _plan(self, key: Hashable, sizes: Sequence[int], tensors: Sequence[Any]) -> _Plan:
        with _planning:
            plan = _Planner(self, dict(zip(self.symbols, sizes, strict=True)), tensors).plan()
            if len(self._plans) >= _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = plan
            return plan


def _check_memory(tensors: Sequence[Any]) -> None:
    if any(each.numel() and not _address(each) for each in tensors):
        cause = "a tensor has no memory: it is fake, or its storage was freed"
        raise error(RuntimeError, cause, "call the compiled function on real tensors")


class _Place(NamedTuple):
    #: A position among the sequence's addresses.
    base: int
    offset: int
    strides: Sequence[int]


class _Arena:
    """Gives each tensor the first gap that it fits, so the memory in use stays small and warm."""

    def __init__(self) -> None:
        self.size = 0
        self._live: dict[Node, tuple[int, int]] = {}

    def acquire(self, node: Node, size: int) -> int:
        # The spare line keeps tensors of one size from falling on the same cache sets.
        size, start = (-(-size // _ALIGNMENT) + 1) * _ALIGNMENT, 0
        for begin, end in sorted(self._live.values()):
            if start + size <= begin:
                break
            start = end
        self._live[node] = start, start + size
        self.size = max(self.size, start + size)
        return start

    def release(self, node: Node) -> None:
        self._live.pop(node, None)


class _Planner:
    def __init__(self, run: Run, sizes: dict[Symbol, int], tensors: Sequence[Any]) -> None:
        self._run, self._sizes, self._tensors = run, sizes, tensors
        self._places: dict[Node, _Place] = {}
        self._arena = _Arena()
        self._packings: list[tuple[Packer, int]] = []
        self._exact = {node for node, is_exact in run.results.items() if is_exact}
        self._weights = set()
        packs = run.packs_weights and target_for(run.device) == "cpu"
        for number, (node, tensor) in enumerate(zip(run.inputs, tensors, strict=True)):
            self._check(node, tensor)
            self._places[node] = _Place(number, 0, tensor.stride())
            if packs and can_watch(tensor):
                self._weights.add(node)
        self._bases = {node: base for base, node in enumerate(run.results, len(tensors))}
        self._arena_base = len(tensors) + len(run.results)

    def _shape(self, node: Node) -> tuple[int, ...]:
        return evaluate_all(type_of(value_of(node)).shape, self._sizes)

    def _check(self, node: Node, tensor: Any) -> None:
        found = tensor.dtype, tuple(tensor.shape), tensor.device
        promised = value_of(node).dtype, self._shape(node), value_of(node).device
        if found != promised:
            cause = f"{node.target} gave a tensor of {found}, but was traced as giving {promised}"
            raise error(RuntimeError, cause, "correct the operator's fake implementation")

    def plan(self) -> _Plan:
        run, steps = self._run, []
        last_reader = {node: segment for segment in run.segments for node in segment.inputs}
        for segment, (structure, symbols) in zip(run.segments, run.facts, strict=True):
            sizes = {symbol: self._sizes[symbol] for symbol in symbols}
            kernel = self._kernel(segment, structure, sizes)
            for node, order in zip(segment.outputs, kernel.orders, strict=True):
                self._places[node] = self._place(node, order)
            steps.append((kernel.executable, self._slots(segment, kernel, sizes)))
            for node in segment.inputs:
                if last_reader[node] is segment:
                    self._arena.release(node)
        results = [
            (self._shape(node), self._places[node].strides, value_of(node).dtype, not is_exact)
            for node, is_exact in run.results.items()
        ]
        return _Plan(_core.KernelSequence(steps), results, self._arena.size, self._packings)

    def _kernel(self, segment: Segment, structure: Hashable, sizes: dict[Symbol, int]) -> Kernel:
        """Adds to `sizes` the strides that the kernel takes at run time."""
        inputs = list(enumerate(segment.inputs))
        signature = Signature(
            tuple(self._stride_formulas(number, node, sizes) for number, node in inputs),
            tuple(number for number, node in inputs if node in self._weights),
            Signature.orders_for(segment, self._exact),
        )
        kernels = self._run.kernels.setdefault((structure, signature, tuple(sizes)), [])
        kernel = next((each for each in kernels if each.fits(sizes)), None)
        if kernel is None:
            kernels.append(kernel := Kernel(segment, signature, sizes))
        return kernel

    def _stride_formulas(
        self, number: int, node: Node, sizes: dict[Symbol, int]
    ) -> tuple[Formula, ...]:
        """Products of sizes as far as the tensor is dense, and new symbols beyond that."""
        formulas, shape = type_of(value_of(node)).shape, self._shape(node)
        strides = self._places[node].strides
        result: list[Formula] = [0] * len(shape)
        dense_formula, dense = 1, 1
        for axis in sorted(range(len(shape)), key=strides.__getitem__):
            if formulas[axis] == 1 or strides[axis] == 0:
                continue
            if strides[axis] == dense:
                result[axis] = dense_formula
            elif sizes:
                result[axis] = sympy.Symbol(f"stride{number}_{axis}")
                sizes[result[axis]] = strides[axis]
            else:
                result[axis] = strides[axis]
            dense_formula, dense = result[axis] * formulas[axis], strides[axis] * shape[axis]
        return tuple(result)

    def _place(self, node: Node, order: Any) -> _Place:
        shape, tensor = self._shape(node), value_of(node)
        strides: Sequence[int] = dense_strides(shape, 1, order)
        if node in self._exact:  # Even where an axis has one element.
            expected = evaluate_all([formula(each) for each in tensor.stride()], self._sizes)
            strides = [a if n > 1 else b for n, a, b in zip(shape, strides, expected, strict=True)]
        if node in self._bases:
            return _Place(self._bases[node], 0, strides)
        offset = self._arena.acquire(node, math.prod(shape) * tensor.dtype.itemsize)
        return _Place(self._arena_base, offset, strides)

    def _slots(
        self, segment: Segment, kernel: Kernel, sizes: dict[Symbol, int]
    ) -> list[tuple[int, int]]:
        slots = [(_core.KernelSequence.NUMBER, 0)] * kernel.slot_count
        for symbol, slot in kernel.size_slots.items():
            slots[slot] = _core.KernelSequence.NUMBER, sizes[symbol]
        for slot, table in kernel.tables:
            slots[slot] = _core.KernelSequence.NUMBER, table.data_ptr()
        tensors = (*segment.inputs, *segment.outputs)
        for slot, node in zip(kernel.input_slots + kernel.output_slots, tensors, strict=True):
            slots[slot] = self._places[node][:2]
        for slot, number, packer in kernel.packings:
            slots[slot] = self._arena_base + 1 + len(self._packings), 0
            self._packings.append((packer, self._places[segment.inputs[number]].base))
        return slots
