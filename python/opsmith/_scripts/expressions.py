"""Evaluates a script's expressions: on constants at once, and otherwise by emitting steps."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .._core import Expr
from .._tracing import dtypes, error, stages, twin
from .._tracing.array import Number, Scalar
from .._tracing.operands import weak_type
from . import arithmetic, functions, indexing
from .arithmetic import elementwise
from .cells import Cell
from .emitter import Emitter
from .values import INSIDE, View, is_scalar, parts_of, unsupported

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _is_truth(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, Scalar | np.bool) and value.dtype == bool)


class Expressions:
    """The part of a function's walk that needs nothing of statements but names and calls."""

    emit: Emitter
    #: The calls that led here.
    path: tuple[Hashable, ...]

    def lookup(self, name: str) -> Any:
        raise NotImplementedError

    def call(self, node: ast.Call, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.Tuple(items):
                return tuple(self.evaluate_all(items))
            case ast.List(items):
                return self.evaluate_all(items)
            case ast.Slice(start, stop, step):
                return slice(*(each and self.evaluate(each) for each in (start, stop, step)))
            case ast.BinOp(left, op, right):
                return self.operate(op, *self.evaluate_all([left, right]))
            case ast.UnaryOp(ast.Not(), operand):
                return self._as_bool(self.emit.graph.apply("not", self.test(operand)))
            case ast.UnaryOp(op, operand):
                return elementwise(self.emit, OPERATORS[type(op)], self.evaluate(operand))
            case ast.Compare(left, ops, rights):
                return self._compare(self.evaluate(left), ops, rights)
            case ast.BoolOp(op, values):
                return self._logical(isinstance(op, ast.And), values)
            case ast.IfExp(test, body, orelse):
                arms = (functools.partial(self.evaluate, arm) for arm in (body, orelse))
                return self._choose(node, self.test(test), *arms)
            case ast.Attribute(owner, name):
                return self._attribute(self.evaluate(owner), name)
            case ast.Subscript(owner, key):
                return self._item(*self.evaluate_all([owner, key]))
            case ast.Call(function, args, keywords):
                callee = self.evaluate(function)
                values = self.evaluate_all([*args, *(each.value for each in keywords)])
                if any(each.arg is None for each in keywords):
                    raise unsupported("'**' in a call", "name each argument")
                count = len(values) - len(keywords)
                named = {str(k.arg): x for k, x in zip(keywords, values[count:], strict=True)}
                return self.call(node, callee, values[:count], named)
        raise unsupported("'*' here", "name each item")

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            values, value = self.evaluate_after(
                values, getattr(node, "value", node) if is_starred else node
            )
            values += self.unpack(value) if is_starred else [value]
        return values

    def evaluate_after(self, earlier: Any, node: ast.expr) -> tuple[Any, Any]:
        """Keeps values from before as they were, if a function that `node` calls writes arrays."""
        emit, key = self.emit, (self.path, node, "writes")
        if key in emit.lessons.facts:
            return emit.hold(earlier), self.evaluate(node)
        start = emit.clock
        value = self.evaluate(node)
        if emit.clock > start and any(s.created <= start < s.last_write for s in emit.storages):
            raise emit.lessons.learn(key)
        return earlier, value

    def unpack(self, value: Any) -> list[Any]:
        if isinstance(value, View) and value.shape and value.shape[0].constant is not None:
            return [self._item(value, i) for i in range(int(value.shape[0].constant))]
        if not isinstance(value, tuple | list):
            cause = "only a tuple, or an array of constant length, can be unpacked"
            raise error(TypeError, cause, "index it")
        return list(value)

    def operate(self, op: ast.operator, left: Any, right: Any) -> Any:
        if isinstance(op, ast.MatMult):
            return arithmetic.matmul(self.emit, left, right)
        if isinstance(left, list | tuple) and isinstance(right, np.integer):
            right = int(right)
        elif any(isinstance(x, list | tuple) for x in (left, right)) and any(
            isinstance(x, View | Scalar) for x in (left, right)
        ):
            raise unsupported("arithmetic between a list and a number or an array", "use np.array")
        if isinstance(op, ast.Add | ast.Sub) and _is_truth(left) and _is_truth(right):
            left = twin(int)(left)
        if isinstance(op, ast.LShift | ast.RShift) and isinstance(right, Scalar | np.integer):
            is_mixed = getattr(left, "dtype", None) == np.uint64 and right.dtype.kind == "i"
            right = right.astype(np.uint64) if is_mixed else right
        return elementwise(self.emit, OPERATORS[type(op)], left, right)

    def test(self, node: ast.expr) -> Expr:
        if not isinstance(node, ast.BoolOp):
            return self.emit.truth(self.evaluate(node))
        return self._all(isinstance(node.op, ast.And), node.values)

    def _all(self, is_and: bool, nodes: Sequence[ast.expr]) -> Expr:
        first = self.test(nodes[0])
        if len(nodes) == 1:
            return first
        return self._then(nodes[0], is_and, first, lambda: self._all(is_and, nodes[1:]))

    def _then(self, node: ast.AST, is_and: bool, first: Expr, rest: Callable[[], Expr]) -> Expr:
        """`first and rest()`, or `or`. What is not evaluated is neither read nor checked."""
        graph, found = self.emit.graph, []

        def later() -> Any:
            found.append(rest())
            return self._as_bool(found[0])

        arms = (later, lambda: False) if is_and else (lambda: True, later)
        outcome = self.emit.truth(self._choose(node, first, *arms))
        is_plain = (
            found and found[0].is_pure and (self.path, node, "steps") not in self.emit.lessons.facts
        )
        return graph.apply("and" if is_and else "or", first, found[0] if is_plain else outcome)

    def _as_bool(self, condition: Expr) -> Any:
        known = condition.constant
        return Number.holding(dtypes.BOOL, (condition,), INSIDE) if known is None else known

    def _logical(self, is_and: bool, nodes: Sequence[ast.expr]) -> Any:
        first = self.evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        first = self.emit.hold(first)
        arms = (lambda: self._logical(is_and, nodes[1:]), lambda: first)
        return self._choose(nodes[0], self.emit.truth(first), *arms[:: 1 if is_and else -1])

    def _compare(self, left: Any, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Any:
        left, right = self.evaluate_after(left, rights[0])
        outcome = self._compare_two(ops[0], left, right)
        if len(ops) == 1:
            return outcome

        def rest() -> Expr:
            return self.emit.truth(self._compare(right, ops[1:], rights[1:]))

        return self._as_bool(self._then(rights[0], True, self.emit.truth(outcome), rest))

    def _compare_two(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        emit = self.emit
        if isinstance(op, ast.Is | ast.IsNot):
            if not any(each is None or isinstance(each, bool) for each in (left, right)):
                raise unsupported("'is', with anything but None,", "compare with ==")
            is_computed = isinstance(left, Scalar) or isinstance(right, Scalar)
            if is_computed and left is not None and right is not None:
                raise unsupported("'is', with a computed truth value,", "test the value itself")
            return (left is right) == isinstance(op, ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            tests = [emit.truth(self._compare_two(ast.Eq(), left, x)) for x in self.unpack(right)]
            join, outcome, is_plain = "or", emit.truth(False), isinstance(op, ast.In)
        elif isinstance(left, tuple) and isinstance(right, tuple):
            if not isinstance(op, ast.Eq | ast.NotEq):
                raise unsupported("ordering tuples", "compare their items")
            pairs = zip(left, right, strict=False)
            tests = [emit.truth(self._compare_two(ast.Eq(), a, b)) for a, b in pairs]
            join, outcome, is_plain = (
                "and",
                emit.truth(len(left) == len(right)),
                isinstance(op, ast.Eq),
            )
        else:
            return elementwise(emit, OPERATORS[type(op)], left, right)
        for each in tests:
            outcome = emit.graph.apply(join, outcome, each)
        return self._as_bool(outcome if is_plain else emit.graph.apply("not", outcome))

    def _choose(self, node: ast.AST, condition: Expr, *arms: Callable[[], Any]) -> Any:
        """A select, unless an arm needs steps of its own."""
        emit, key = self.emit, (self.path, node, "steps")
        if condition.constant is not None:
            return arms[not condition.constant]()
        cell = (
            Cell(emit, ast.unparse(node), (key, "value"), lambda _: True)
            if key in emit.lessons.facts
            else None
        )
        if cell is not None:
            condition = emit.hold_part(condition, "test")
        emit.steps.open_branch(condition)
        values = []
        for arm in arms:
            values.append(arm())
            if cell is not None:
                cell.write(values[-1])
            elif not emit.steps.is_empty() or not is_scalar(values[-1]):
                raise emit.lessons.learn(key)
            emit.steps.otherwise()
        emit.steps.close()
        if cell is not None:
            return cell.read()
        dtype = twin(np.result_type)(*values)
        parts = stages.choose(condition, *(parts_of(each, dtype) for each in values))
        return (Number if all(map(weak_type, values)) else Scalar).holding(dtype, parts, INSIDE)

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, View):
            return functions.attribute(self.emit, owner, name)
        value = getattr(owner, name)
        if isinstance(owner, Scalar) and callable(value):
            if name not in ("conjugate", "conj", "astype", "item"):
                raise unsupported(f"a number's {name}", "use NumPy's function")
            return functions.Method(value)
        if isinstance(owner, list) and callable(value):
            raise unsupported(f"a list's {name}", "use an array from np.empty")
        return twin(value) if isinstance(value, type) else self.emit.enter(value, name)

    def _item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, tuple | list) and isinstance(key, Scalar):
            owner = functions.as_view(self.emit, owner)
        if not isinstance(owner, View):
            return self.emit.enter(owner[key], "item")
        view = indexing.subscript(self.emit, owner, key, is_used_at_once=True)
        return view if view.shape or key is ... else view.at(())
