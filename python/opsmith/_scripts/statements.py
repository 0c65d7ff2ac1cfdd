"""Walks the body of one call of a function."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from .._calls import rebinding
from .._calls.cache import Cache
from .._core import Expr
from .._tracing import attributed_to, dtypes, error
from . import functions, indexing, iteration
from .cells import Cell
from .emitter import Emitter
from .expressions import Expressions
from .rotation import rotation_of
from .scope import Names, Scope, globals_of
from .source import Source, assigned_names, source_of
from .values import View, unsupported

#: Of the statements that one call translates, with functions inlined and tuples unrolled.
MAX_STATEMENTS = 4000
_EXCEPTIONS = "ValueError IndexError TypeError RuntimeError AssertionError NotImplementedError"


@dataclass
class _Loop:
    """The labels of the regions that `break` and `continue` leave."""

    whole: int
    trip: int


class Frame(Expressions):
    def __init__(
        self, emit: Emitter, source: Source, names: Names, path: tuple[Hashable, ...] = ()
    ) -> None:
        self.emit, self.path = emit, path
        self._source, self._scope = source, Scope(emit, source, names, path)
        self._loops: list[_Loop] = []
        self._level = emit.steps.level
        self._result: Any = None
        self._result_cell: Cell | None = None
        self._end = 0
        self._outermost: ast.stmt | None = None
        #: The line of the last `return`, or else of the definition.
        self.last_line = source.line

    def run(self, arguments: dict[str, Any]) -> Any:
        self._scope.receive(arguments)
        if not self.path:
            self.emit.sharing.arguments = [x for x in arguments.values() if isinstance(x, View)]
        has_ended = self._block(self._source.body, tail=ast.Return)
        if self._result_cell is None:
            return self._result
        if not has_ended:
            with attributed_to((self._source.file, self._source.line)):
                self._result_cell.write(None)
        self.emit.steps.close()
        return self._result_cell.read()

    def lookup(self, name: str) -> Any:
        return self._scope.lookup(name)

    # ---- Statements

    def _block(self, body: Sequence[ast.stmt], tail: type | None = None) -> bool:
        """Returns whether it never reaches its end. A last `tail` need not jump."""
        outer, self._scope.fresh = self._scope.fresh, set()
        try:
            for node in body:
                with self._located(node):
                    if self._statement(node, tail if node is body[-1] else None):
                        return True
            return False
        finally:
            self._scope.fresh = outer

    @contextlib.contextmanager
    def _located(self, node: ast.stmt) -> Iterator[None]:
        emit = self.emit
        with attributed_to((self._source.file, node.lineno)):
            emit.trace.locate()
            emit.statements += 1
            if emit.statements > MAX_STATEMENTS:
                cause = (
                    f"a script has more than {MAX_STATEMENTS} statements, with its calls inlined"
                )
                raise error(ValueError, cause, "call it in parts")
            try:
                yield
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as fault:
                if "hint:" in str(fault):
                    raise
                kind = next(k for k in type(fault).__mro__ if k.__module__ == "builtins")
                raise error(kind, str(fault), "see what scripts support in the manual") from fault

    def _statement(self, node: ast.stmt, tail: type | None) -> bool:
        emit = self.emit
        self._scope.live = self._source.live_after[node] - assigned_names([node])
        is_compound = isinstance(node, ast.If | ast.For | ast.While)
        if is_compound and self._result_cell is None and emit.steps.level == self._level:
            self._prepare_for_returns(node)
        match node:
            case ast.Assign([target], value) if not isinstance(target, ast.Tuple | ast.List):
                self._assign(target, self.evaluate(value))
            case ast.Assign(targets, value):
                with self._scope.assigning_at_once(self.evaluate(value), len(targets)) as result:
                    for each in targets:
                        self._assign(each, result)
            case ast.AnnAssign(target, _, value) if value is not None:
                self._assign(target, self.evaluate(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr(value):
                self.evaluate(value)
            case ast.If():
                return self._if(node, tail)
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Break():
                emit.steps.exit(self._loops[-1].whole)
            case ast.Continue() if tail is not ast.Continue:
                emit.steps.exit(self._loops[-1].trip)
            case ast.Return(value):
                self.last_line = node.lineno
                self._return(None if value is None else self.evaluate(value), tail)
            case ast.Assert(test, message):
                self._fail_unless(self.test(test), "AssertionError", message or test)
            case ast.Raise(exception):
                self._raise(exception)
        return isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._scope.bind(name, value)
                self._scope.fresh.add(name)
            case ast.Tuple(targets) | ast.List(targets):
                items = self.emit.hold(self.unpack(value))
                if len(items) != len(targets):
                    cause = f"{len(items)} values cannot be unpacked into {len(targets)} names"
                    raise error(ValueError, cause, "give one name for each")
                for each, item in zip(targets, items, strict=True):
                    self._assign(each, item)
            case _:
                value, view = self._place(value, target)
                is_literal = isinstance(value, tuple | list)
                indexing.assign(
                    self.emit, view, functions.as_view(self.emit, value) if is_literal else value
                )

    def _place(self, earlier: Any, target: ast.expr) -> tuple[Any, View]:
        if not isinstance(target, ast.Subscript):
            raise unsupported("assigning to anything but names and elements", "return the value")
        owner = self.evaluate(target.value)
        if not isinstance(owner, View):
            raise unsupported(f"changing a {type(owner).__name__}", "use an array")
        earlier, key = self.evaluate_after(earlier, target.slice)
        return earlier, indexing.subscript(self.emit, owner, key, is_used_at_once=True)

    def _update(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Name):
            place = self.lookup(target.id)
            if not isinstance(place, View):
                result = self.operate(node.op, place, self.evaluate(node.value))
                return self._scope.bind(target.id, result)
        else:
            place = self._place(None, target)[1]
        old = place if place.shape else place.at(())
        held, value = self.evaluate_after(old, node.value)
        if held is not old:
            what = "updating an element with a function that also writes arrays"
            raise unsupported(what, "call the function in a statement of its own")
        result = self.operate(node.op, old, value)
        if place.shape:
            dtypes.check_cast(result.dtype, place.dtype, "same_kind")
        return indexing.assign(self.emit, place, result)

    def _if(self, node: ast.If, tail: type | None) -> bool:
        emit = self.emit
        condition = self.test(node.test)
        if condition.constant is not None:
            return self._block(node.body if condition.constant else node.orelse, tail)
        scope, after = self._scope, []
        with scope.construct(node, self._source.live_after[node]) as start_over:
            emit.steps.open_branch(condition)
            for arm in (node.body, node.orelse):
                start_over()
                if not self._block(arm, tail):
                    after.append(scope.surely_set)
                emit.steps.otherwise()
            emit.trace.locate()
            emit.steps.close()
        if after:
            scope.surely_set = set.intersection(*after)
        return not after

    def _loop(self, node: ast.For | ast.While) -> bool:
        emit, source = self.emit, self._source
        walk = iteration.walk_of(self, node.iter) if isinstance(node, ast.For) else None
        if walk is not None and isinstance(node, ast.For) and self._rotate(node, walk):
            return self._block(node.orelse)
        live = source.live_after[node] | source.live_at_head[node]
        with self._scope.construct(node, live) as start_over:
            self._loops.append(_Loop(emit.steps.open_region(False), 0))

            def trip(item: Any) -> None:
                start_over()
                self._loops[-1].trip = emit.steps.open_region(False)
                if isinstance(node, ast.For):
                    self._assign_item(node, item)
                self._block(node.body, tail=ast.Continue)
                emit.steps.close()

            if isinstance(node, ast.While):
                is_endless = self._while(node, trip)
            else:
                assert walk is not None
                is_endless = False
                walk.run(emit, ast.unparse(node.target), trip)
            self._loops.pop()
            start_over()
            has_ended = is_endless or self._block(node.orelse)
            emit.steps.close()
        return has_ended and not _breaks(node.body)

    def _assign_item(self, loop: ast.For, item: Any) -> None:
        self._scope.live = self._source.live_at_head[loop] - assigned_names([loop.target])
        self._assign(loop.target, item)

    def _rotate(self, node: ast.For, walk: iteration.Walk) -> bool:
        """Emits a loop that passes arrays round among names, if it can be written out."""
        emit, source, graph = self.emit, self._source, self.emit.graph
        rotation = rotation_of(source, node, self._scope.names_of_arrays())
        if rotation is None or rotation.names & self._scope.pinned or walk.is_unrolled:
            return False
        walk, period = walk.from_zero(emit), rotation.period
        trips = graph.apply("max", walk.end, 0)
        if trips.constant is None and (not trips.is_uniform or emit.trace.has_declared_sizes):
            return False
        rest = int(emit.outer_size(graph.cast("index", trips % period)))

        def run(first: Expr, count: int) -> None:
            for position in range(count):
                self._assign_item(node, walk.item(first + position))
                self._block(node.body)

        live = source.live_after[node] | source.live_at_head[node]
        with (
            self._scope.construct(node, live - rotation.names),
            emit.loop(ast.unparse(node.target), 0, trips // period) as group,
        ):
            run(graph.cast("int64", group) * period, period)
        run(trips - rest, rest)
        return True

    def _while(self, node: ast.While, trip: Callable[[Any], None]) -> bool:
        emit = self.emit
        emit.loop_starts.append(emit.tick())
        label = emit.steps.open_region(True)
        is_chain = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
        is_endless = True
        for test in getattr(node.test, "values", ()) if is_chain else [node.test]:
            holds = self.test(test)
            emit.steps.open_branch(emit.graph.apply("not", holds))
            emit.steps.exit(label)
            emit.steps.close()
            is_endless &= holds.constant is True
            if holds.constant is False:
                break
        else:
            trip(None)
        emit.steps.close()
        emit.loop_starts.pop()
        return is_endless

    def _prepare_for_returns(self, node: ast.stmt) -> None:
        """Opens the region that a return leaves, once one is known to be inside a construct."""
        self._outermost = node
        if (self.path, node, "returns") in self.emit.lessons.facts:
            is_shared = self._scope.outlives_call if self.path else None
            self._result_cell = Cell(self.emit, "result", (self.path, node), is_shared)
            self._end = self.emit.steps.open_region(False)

    def _return(self, value: Any, tail: type | None) -> None:
        emit = self.emit
        if self._result_cell is None:
            if emit.steps.level > self._level:
                raise emit.lessons.learn((self.path, self._outermost, "returns"))
            self._result = emit.hold(value, "result") if isinstance(value, View | tuple) else value
            return
        self._result_cell.write(value)
        if tail is not ast.Return:
            emit.steps.exit(self._end)

    def _raise(self, exception: ast.expr | None) -> None:
        kind = exception.func if isinstance(exception, ast.Call) else exception
        if not isinstance(kind, ast.Name) or kind.id not in _EXCEPTIONS.split():
            raise unsupported("raising this", f"raise one of {', '.join(_EXCEPTIONS.split())}")
        message = exception.args[0] if isinstance(exception, ast.Call) and exception.args else kind
        self._fail_unless(self.emit.truth(False), kind.id, message)

    def _fail_unless(self, condition: Any, kind: str, message: ast.expr) -> None:
        text = str(message.value) if isinstance(message, ast.Constant) else ast.unparse(message)
        self.emit.steps.require(condition, kind, text, f"'{self._source.name}' itself raised this")

    # ---- Calls

    def call(self, node: ast.Call, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, functions.Method):
            return function.function(*args, **kwargs)
        if isinstance(function, Cache):
            function = rebinding.current().root(inspect.unwrap(function._function.callable))
        if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
            function, args = function.__func__, [function.__self__, *args]
        if not isinstance(function, FunctionType):
            return functions.call(self.emit, function, args, kwargs)
        source = source_of(function.__code__)
        if source is self._source or source in self.path:
            raise unsupported("recursion", "use a loop, with an array for a stack")
        frame = Frame(self.emit, source, globals_of(function), (*self.path, self._source, node))
        result = frame.run(bound_arguments(self.emit, function, args, kwargs))
        self.emit.trace.locate()
        return result


def bound_arguments(
    emit: Emitter, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    bound.apply_defaults()
    return {name: emit.enter(value, name) for name, value in bound.arguments.items()}


def _breaks(body: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(node, ast.Break)
        or (isinstance(node, ast.If) and _breaks(node.body))
        or _breaks(getattr(node, "orelse", ()))
        for node in body
    )
