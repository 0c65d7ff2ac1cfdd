"""Traces a function on fake tensors. PyTorch's symbolic sizes stay symbolic, and what the trace
assumes about them becomes its guards."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._dynamo.utils import get_current_node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils._python_dispatch import _disable_current_modes

from .._calls import host_arrays, rebinding, trees
from .._calls.history import History
from .._calls.inputs import Inputs
from .._calls.numbers import Policy
from .._calls.overlap import Sharing
from .._core import Expr, Recording
from .._tracing import Array, Size, SymbolicInt, Trace, Tracer, declare
from .._tracing.array import Number
from .._tracing.layouts import dense_strides

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul floordiv mod lt le eq ne".split()},
    "min": torch.sym_min,
    "max": torch.sym_max,
    "and": operator.and_,
    "or": operator.or_,
    "not": torch.sym_not,
}


@dataclass
class Described:
    """Stands for an array among the results."""

    shape: list[Any]
    dtype: Any


def traced_result(
    function: Callable[..., Any], tensors: list[Any], ints: list[Any], floats: list[float]
) -> Any:
    try:
        return _Probe(is_symbolic=True).run(function, tensors, ints, floats)
    except Exception:  # Python may need a real number. If the fault is another, it comes again.
        return _Probe(is_symbolic=False).run(function, tensors, ints, floats)


def _is_graph_input(value: Any) -> bool:
    """Whether Dynamo, if it is tracing, has met this memory. Graphs write inputs at their end."""
    if not torch.is_tensor(value) or get_current_node() is None:
        return False
    converter = torch._guards.TracingContext.get().fake_mode.fake_tensor_converter
    return value.untyped_storage() in converter.meta_converter.describer.lookup_storage


class _Probe:
    def __init__(self, is_symbolic: bool) -> None:
        self._is_symbolic = is_symbolic
        self._sizes: dict[str, SymbolicInt] = {}
        self._values: dict[Expr, Any] = {}

    def run(
        self, function: Callable[..., Any], tensors: list[Any], ints: list[Any], floats: list[float]
    ) -> Any:
        recording = Recording((), {})
        with Trace("probe") as trace:
            arrays = list(map(self._array, tensors))
            sizes = list(map(self._size, ints))
            numbers = [declare.scalar("number", each) for each in floats]
            inputs = Inputs(trace, recording, Policy(History()), Sharing())
            # What the kernel captures is real.
            with _disable_current_modes(), rebinding.Rebinder(recording, inputs).running():
                result = function(arrays, sizes, numbers)
            if not tensors or any(each.buffer.is_written for each in trace.arguments):
                raise NotImplementedError("it takes no tensor, or writes an array")
            if any(_is_graph_input(recording.leaf(k)[1]) for k in range(len(recording))):
                raise NotImplementedError("it captures a tensor that the graph may have written")
            described = trees.with_leaves(result, list(map(self._describe, trees.leaves(result))))
            for condition in trace.conditions:
                # Those on floats and captured numbers are for each real call to check.
                if self._is_about_sizes(condition):
                    bool(self._value(condition))
            return described

    def _size(self, size: Any) -> Size:
        if not self._is_symbolic or isinstance(size, int) or size < 2:
            return int(size)
        if str(size) not in self._sizes:
            traced = declare.size("size", optimization_hint(size), 2)
            self._sizes[str(size)], self._values[traced.expr] = traced, size
        return self._sizes[str(size)]

    def _array(self, tensor: Any) -> Array:
        name = str(tensor.dtype).removeprefix("torch.")
        dtype = host_arrays.bfloat16() if name == "bfloat16" else np.dtype(name)
        shape = tuple(map(self._size, tensor.shape))
        return declare.array("tensor", dtype, shape, dense_strides(shape, dtype.itemsize, None))

    def _describe(self, leaf: Any) -> Any:
        if isinstance(leaf, Array) and not isinstance(leaf, Number):
            shape = [self._value(n.expr) if type(n) is SymbolicInt else n for n in leaf.shape]
            return Described(shape, getattr(torch, leaf.dtype.name))
        if isinstance(leaf, Tracer):
            raise NotImplementedError("it returns a Python number")
        return leaf

    def _is_about_sizes(self, e: Expr) -> bool:
        pending, seen = [e], {e}
        while pending:
            if (part := pending.pop()) in self._values:
                return True
            pending += set(part.operands) - seen
            seen.update(part.operands)
        return False

    def _value(self, e: Expr) -> Any:
        if e not in self._values:
            operands = map(self._value, e.operands)
            known = e.constant
            self._values[e] = _OPERATIONS[e.operation](*operands) if known is None else known
        return self._values[e]
