"""Replays a loop program as a script of the stage graph, with the emitter of `opsmith.script`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence

from opsmith import _core
from opsmith._scripts.emitter import Emitter, Lessons
from opsmith._scripts.indexing import assign
from opsmith._scripts.iteration import walk_of_range
from opsmith._scripts.values import View, parts_of
from opsmith._tracing import Traced, attributed_to, dtypes

from ._formulas import Formula
from .tvm._loops import Allocate, Assign, For, If, LoopsOp, Statement, Store, statements_in
from .tvm.expr import Expr, Var
from .tvm.tensor import Tensor


def run_loops(
    stage: LoopsOp, arrays: Mapping[Tensor, Traced], variables: Mapping[Var, Traced]
) -> list[Traced]:
    """The stage's results, from the arrays of its inputs and the kernel's variables."""
    emit = Emitter(stage.name, Lessons())
    written = {each.buffer for each in statements_in(stage.body) if isinstance(each, Store)}
    views = {}
    for own, given in [*((each, each) for each in stage.input_tensors), *stage.arguments.items()]:
        array = arrays[given].copy() if own in written else arrays[given]
        views[own] = emit.enter(array[...], own.name)
    _Program(emit, views, variables).run(stage.body)
    results = [emit.leave(views[each]) for each in stage.returned]
    emit.finish()
    return results


class _Program:
    def __init__(
        self, emit: Emitter, views: dict[Tensor, View], variables: Mapping[Var, Traced]
    ) -> None:
        self._emit, self._views, self._variables = emit, views, variables
        #: The indices and locals of each open block.
        self._scalars: ChainMap[Var, Traced] = ChainMap()
        self._cells: dict[Var, View] = {}

    def run(self, body: Sequence[Statement], indices: dict[Var, Traced] | None = None) -> None:
        self._scalars = self._scalars.new_child(indices)
        for statement in body:
            with attributed_to(statement.location):
                self._emit.trace.locate()
                self._statement(statement)
        self._scalars = self._scalars.parents

    def _statement(self, statement: Statement) -> None:
        emit = self._emit
        match statement:
            case For(index, start, stop, step, body):
                walk = walk_of_range(emit, *map(self._index, (start, stop, step)))
                walk.run(emit, index.name, lambda value: self.run(body, {index: value}))
            case If():
                self._branch(statement)
            case Assign(local, value):
                if local not in self._scalars:
                    self._cells[local] = emit.empty(local.name, dtypes.supported(local.dtype), ())
                    self._scalars[local] = self._cells[local].at(())
                emit.write(self._cells[local], (), parts_of(self._value(value)))
            case Store(buffer, indices, value):
                position = self._position(buffer, tuple(map(self._index, indices)))
                emit.write(self._views[buffer], position, parts_of(self._value(value)))
            case Allocate(buffer):
                shape = tuple(emit.size(self._index(extent)) for extent in buffer.shape)
                self._views[buffer] = emit.empty(buffer.name, dtypes.supported(buffer.dtype), shape)
                assign(emit, self._views[buffer], 0)

    def _branch(self, branch: If) -> None:
        steps, condition = self._emit.steps, self._emit.truth(self._value(branch.condition))
        if condition.constant is not None:
            return self.run(branch.body if condition.constant else branch.otherwise)
        steps.open_branch(condition)
        self.run(branch.body)
        steps.otherwise()
        self.run(branch.otherwise)
        return steps.close()

    def _value(self, expression: Expr) -> Traced:
        return Formula(self._read, self._scalars, self._variables).of(expression)

    def _index(self, expression: Expr) -> Traced:
        return Formula(self._read, self._scalars, self._variables).index(expression)

    def _read(self, tensor: Tensor, indices: tuple[Traced, ...]) -> Traced:
        return self._views[tensor].at(self._position(tensor, indices))

    def _position(self, tensor: Tensor, indices: tuple[Traced, ...]) -> list[_core.Expr]:
        """Checked, unless the open loops and branches prove it in range. Nothing wraps around."""
        graph, position = self._emit.graph, []
        for axis, extent in enumerate(self._views[tensor].shape):
            index = self._emit.int64(indices[axis])
            found = self._emit.steps.checked(index, extent, axis)
            is_proved = found == graph.cast("index", index)
            position.append(found if is_proved else graph.checked(index, extent, axis, False))
        return position
