"""Traces and compiles a segment."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.node import map_arg

from .. import _core
from .._calls import settings
from .._tracing import Size, Trace, Traced, attributed_to, declare, stages, widened
from .._tracing.dtypes import storage_name, working_dtype
from .._tracing.layouts import Order, dense_strides
from .._tracing.sizes import lowered_all
from ._aten import LOWERINGS, Kind, Out, arguments_of, convert, rounded
from ._devices import compile_for
from ._metadata import (
    Formula,
    Node,
    Symbol,
    evaluate,
    evaluate_all,
    formula,
    numpy_dtype,
    order_of,
    type_of,
    value_of,
)
from ._packing import Packer
from ._segments import Segment, location_of
from ._support import kind_of, producer, results_of


class Signature(NamedTuple):
    """What a kernel is specialised for, besides its segment."""

    #: Of each input, in elements.
    strides: tuple[tuple[Formula, ...], ...]
    #: The positions of the inputs that may be packed ahead.
    weights: tuple[int, ...]
    #: The positions of the outputs that must be laid out as PyTorch expects, and their orders.
    orders: tuple[tuple[int, Order], ...]

    @staticmethod
    def orders_for(segment: Segment, exact: Any) -> tuple[tuple[int, Order], ...]:
        outputs = enumerate(segment.outputs)
        return tuple((k, order_of(value_of(node))) for k, node in outputs if node in exact)


class Kernel:
    """A compiled segment, and the slot that each of its arguments takes."""

    def __init__(self, segment: Segment, signature: Signature, sizes: dict[Symbol, int]) -> None:
        self.name = "_".join(dict.fromkeys(map(_short_name, segment.members)))[:48]
        self.device = value_of(segment.outputs[0]).device
        self.size_slots: dict[Symbol, int] = {}
        self.input_slots: list[int] = []
        self.output_slots: list[int] = []
        self.orders: list[Order] = []
        self._sizes: dict[Formula, Size] = {}
        with Trace(self.name) as trace:
            for symbol, value in sizes.items():
                self._declare_size(trace, symbol, value)
            values = {
                node: self._declare_input(trace, node, strides)
                for node, strides in zip(segment.inputs, signature.strides, strict=True)
            }
            for node in segment.nodes:
                with attributed_to(location_of(node)):
                    values[node] = self._lower(node, values)
            for number, node in enumerate(segment.outputs):
                layout = stages.layout_like(values[node])
                own = None if layout.is_incidental else layout.order
                self._store(trace, node, values[node], dict(signature.orders).get(number, own))
        self._trace = trace
        self.tables = [
            (slot, torch.from_numpy(table.flatten("K").view(np.uint8)).to(self.device))
            for slot, table in trace.constants
        ]
        steady = [self.input_slots[k] for k in signature.weights]
        graph, packings = _core.prepack(trace.graph, steady) if steady else (trace.graph, [])
        #: Each slot for a packed weight, the position of its input, and how to fill it.
        self.packings = [
            (slot, self.input_slots.index(source), Packer.running(packing, size))
            for packing, source, slot, size in packings
        ]
        self.slot_count = graph.slot_count
        arrays = [*self.input_slots, *self.output_slots, *dict(self.tables)]
        self.executable = compile_for(self.device, graph, arrays)
        settings.dump(self.name, self.executable)

    def fits(self, sizes: dict[Symbol, int]) -> bool:
        """Whether the sizes meet what the trace assumed."""
        parameters = {}
        for symbol, value in sizes.items():
            if symbol in self.size_slots and _is_open(value):
                parameters[self._sizes[symbol].expr] = value
            elif symbol in self.size_slots or self._sizes[symbol] != value:
                return False
        graph = self._trace.graph
        return all(graph.substitute(each, parameters).constant for each in self._trace.conditions)

    def _declare_size(self, trace: Trace, symbol: Symbol, value: int) -> None:
        self._sizes[symbol] = value
        if _is_open(value):
            self.size_slots[symbol] = trace.graph.slot_count
            self._sizes[symbol] = declare.size(str(symbol), value, minimum=2)

    def _declare_input(self, trace: Trace, node: Node, strides: Sequence[Formula]) -> Traced:
        dtype, shape = type_of(value_of(node))
        self.input_slots.append(trace.graph.slot_count)
        array = declare.array(
            f"input{len(self.input_slots)}",
            numpy_dtype(dtype),
            evaluate_all(shape, self._sizes),
            [step * dtype.itemsize for step in evaluate_all(strides, self._sizes)],
        )
        return widened(array)

    def _lower(self, node: Node, values: dict[Node, Traced]) -> Traced:
        def argument(each: Node) -> Traced:
            is_size = each not in values
            return evaluate(formula(value_of(each)), self._sizes) if is_size else values[each]

        if node.target is operator.getitem:
            return self._conformed(values[producer(node)][node.args[1]], node)
        args, kwargs = map_arg(arguments_of(node), argument)
        out = self._out(results_of(node)[0], node)
        result = LOWERINGS[node.target.name()].function(out, *args, **kwargs)
        is_several = isinstance(value_of(node), (tuple, list))
        return result if is_several else self._conformed(result, node)

    def _out(self, tensor: Any, node: Node) -> Out:
        dtype, shape = type_of(tensor)
        return Out(evaluate_all(shape, self._sizes), working_dtype(numpy_dtype(dtype)), node)

    def _conformed(self, result: Traced, node: Node) -> Traced:
        """Halves round after each operator, as in eager mode, wherever the kernels are cut."""
        shape, dtype, _ = self._out(value_of(node), node)
        is_view = kind_of(node) is Kind.VIEW
        result = convert(result, dtype) if is_view else rounded(result, value_of(node).dtype)
        return stages.broadcast(stages.fit(result, shape), shape)

    def _store(self, trace: Trace, node: Node, array: Traced, order: Order) -> None:
        graph, extents = trace.graph, lowered_all(array.shape)
        dtype = numpy_dtype(value_of(node).dtype)
        (element,) = array.at(graph.axes(extents))
        stage = graph.map(extents, graph.cast(storage_name(dtype), element))
        strides = dense_strides(array.shape, dtype.itemsize, order)
        self.output_slots.append(graph.result(stage, lowered_all(strides)))
        self.orders.append(order)


def _is_open(size: int) -> bool:
    """Sizes of zero and one broadcast and reduce like no other, so they are constants."""
    return 2 <= size <= _core.MAX_SYMBOLIC_SIZE


def _short_name(node: Node) -> str:
    return str(producer(node).target).split(".")[1].strip("_")
