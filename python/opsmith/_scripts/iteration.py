"""What a `for` can walk: ranges, arrays, tuples, and enumerate, zip and reversed of those."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._core import Expr
from .._tracing import error, original
from .._tracing.array import Scalar
from . import indexing
from .emitter import Emitter
from .expressions import Expressions
from .values import View, integer, unsupported


@dataclass
class Walk:
    """The items `item(i)` for `i` from `begin` up to `end`, which are int64 values."""

    begin: Expr
    end: Expr
    item: Callable[[Expr], Any]
    #: Those of a tuple may differ in type, so its loop is written out.
    is_unrolled: bool = False

    def run(self, emit: Emitter, name: str, body: Callable[[Any], None]) -> None:
        if self.is_unrolled:
            if self.end.constant is None:
                raise unsupported("zipping a tuple with something of unknown length", "use arrays")
            for position in range(int(self.end.constant)):
                body(self.item(emit.graph.constant("int64", position)))
        elif emit.graph.apply("lt", self.begin, self.end).constant is not False:
            with emit.loop(name, self.begin, self.end) as variable:
                body(self.item(emit.graph.cast("int64", variable)))

    def from_zero(self, emit: Emitter) -> Walk:
        zero = emit.graph.constant("int64", 0)
        return Walk(
            zero, self.end - self.begin, lambda i: self.item(i + self.begin), self.is_unrolled
        )


def walk_of_range(emit: Emitter, *bounds: Any) -> Walk:
    graph = emit.graph
    if not 1 <= len(bounds) <= 3:
        raise error(TypeError, f"range takes 1 to 3 arguments, not {len(bounds)}", "check the call")
    given = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, stop, step = (emit.hold_part(emit.int64(each), "bound") for each in given)
    if step.constant == 1:
        return Walk(start, stop, lambda i: integer(i, Scalar))
    cause = "range() arg 3 must not be zero"
    emit.steps.require(graph.apply("ne", step, 0), "ValueError", cause, "check the step")
    rises = graph.apply("lt", 0, step)
    distance, stride = (graph.apply("select", rises, x, -x) for x in (stop - start, step))
    zero = graph.constant("int64", 0)
    return Walk(zero, (distance - 1) // stride + 1, lambda i: integer(start + i * step, Scalar))


def _sequence(emit: Emitter, value: Any) -> Walk:
    zero = emit.graph.constant("int64", 0)
    if isinstance(value, range):
        return walk_of_range(emit, value.start, value.stop, value.step)
    value = emit.hold(value)
    if isinstance(value, tuple | list):
        return Walk(
            zero, zero + len(value), lambda i: value[int(i.constant or 0)], is_unrolled=True
        )
    if not isinstance(value, View) or not value.shape:
        raise unsupported("a loop over this", "loop over a range, an array or a tuple")

    def item(position: Expr) -> Any:
        index = emit.graph.cast("index", position)
        row = indexing.moved(emit, value, value.shape[1:], lambda rest: [index, *rest])
        return row if row.shape else row.at(())

    return Walk(zero, emit.graph.cast("int64", value.shape[0]), item)


def walk_of(frame: Expressions, node: ast.expr) -> Walk:
    emit = frame.emit
    if not isinstance(node, ast.Call):
        return _sequence(emit, frame.evaluate(node))
    # Numba's prange is a range here, as loops are made parallel wherever they can be.
    is_prange = ast.unparse(node.func).rpartition(".")[2] == "prange"
    function = range if is_prange else original(frame.evaluate(node.func))
    if function is range:
        return walk_of_range(emit, *frame.evaluate_all(node.args))
    if function is enumerate:
        inner = walk_of(frame, node.args[0]).from_zero(emit)
        start = [*node.args[1:], *(each.value for each in node.keywords), ast.Constant(0)][0]
        first = emit.hold_part(emit.int64(frame.evaluate(start)), "start")
        return Walk(
            inner.begin,
            inner.end,
            lambda i: (integer(first + i, Scalar), inner.item(i)),
            inner.is_unrolled,
        )
    if function is reversed:
        inner = walk_of(frame, node.args[0]).from_zero(emit)
        return Walk(
            inner.begin, inner.end, lambda i: inner.item(inner.end - 1 - i), inner.is_unrolled
        )
    if function is zip:
        walks = [walk_of(frame, each).from_zero(emit) for each in node.args]
        end = walks[0].end
        for walk in walks[1:]:
            if any(frame.evaluate(each.value) for each in node.keywords):
                indexing.require_same(emit, end, walk.end, "zip() arguments differ in length")
            end = emit.graph.apply("min", end, walk.end)
        is_unrolled = any(walk.is_unrolled for walk in walks)
        return Walk(walks[0].begin, end, lambda i: tuple(w.item(i) for w in walks), is_unrolled)
    return _sequence(emit, frame.evaluate(node))
