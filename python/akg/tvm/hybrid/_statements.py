"""Reads a script's body into a loop program.

A name stands for its value while that is fixed. It becomes a `Local` once it holds data, or when a
loop or a branch on data assigns it again.
"""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opsmith._scripts.source import assigned_names
from opsmith._tracing import attributed_to, error

from .. import _shapes, _types
from .._loops import Allocate, Assign, For, If, Local, LoopsOp, Statement, Store
from .._walk import subexpressions
from ..expr import Cast, Constant, Expr, Read, Var, as_expr, const, typed
from ..tensor import Tensor, placeholder
from ._expressions import Evaluator, is_known, operate, unsupported

_LOOPS = ("range", "unroll", "parallel", "vectorize", "const_range", "bind")
_SCALARS = (Expr, int, float, np.number)
#: Where a name got a value. The arguments all have theirs from the function.
_Origin = tuple[str, ast.AST]


class _StartAgainError(Exception):
    """A local needs a wider type, or a longer life, than it was given."""


def translate(
    function: ast.FunctionDef, file: str, arguments: Mapping[str, Any], visible: Mapping[str, Any]
) -> Tensor | list[Tensor]:
    types: dict[_Origin, str] = {}
    while True:
        try:
            return _Translator(file, visible, types).run(function, arguments)
        except _StartAgainError:
            continue  # `types` has grown.


def _assigned_in(node: ast.AST) -> list[str]:
    return sorted(assigned_names([node]))


class _Translator(ast.NodeVisitor):
    def __init__(self, file: str, visible: Mapping[str, Any], types: dict[_Origin, str]) -> None:
        self._file, self._types = file, types
        self._names: dict[str, Any] = {}
        allocators = {"allocate": self._allocate, "output_tensor": self._allocate}
        self._evaluator = Evaluator(ChainMap(self._names, dict(visible)), allocators)
        self._arguments: dict[Tensor, Tensor] = {}
        self._allocated: set[Tensor] = set()
        #: The statements of the function, then of each open loop or branch.
        self._blocks: list[list[Statement]] = [[]]
        #: The names that the open loops and branches assign again.
        self._varying: frozenset[str] = frozenset()
        #: How many blocks were open at the outermost branch within the innermost loop.
        self._branch_depth = 0
        #: Where each name got its present value, and each local its first.
        self._origins: dict[str | Local, ast.AST] = {}
        self._loops: list[ast.For] = []
        #: The names that every path to here has assigned.
        self._assigned: frozenset[str] = frozenset()
        self._returned: Any = None

    def run(self, function: ast.FunctionDef, arguments: Mapping[str, Any]) -> Tensor | list[Tensor]:
        for name, value in arguments.items():
            self._names[name], self._origins[name] = value, function
            if isinstance(value, Tensor):
                self._names[name] = placeholder(value.shape, value.dtype, name)
                self._arguments[self._names[name]] = value
        self._assigned = frozenset(arguments)
        self._visit_all(function.body)
        results = self._returned if isinstance(self._returned, Sequence) else [self._returned]
        if not results or not all(isinstance(each, Tensor) for each in results):
            cause = f"the script {function.name} returns {self._returned!r}"
            raise error(TypeError, cause, "return one or more tensors")
        outputs = LoopsOp(function.name, self._blocks[0], self._arguments, results).outputs
        return outputs[0] if len(outputs) == 1 else list(outputs)

    def _visit_all(self, nodes: Iterable[ast.stmt]) -> None:
        for node in nodes:
            if self._returned is None:
                with attributed_to((self._file, node.lineno)):
                    self.visit(node)

    def _block(self, nodes: Iterable[ast.stmt], varying: Iterable[str]) -> list[Statement]:
        outer = self._varying
        self._varying = outer.union(varying)
        self._blocks.append([])
        self._visit_all(nodes)
        self._varying = outer
        return self._blocks.pop()

    def _value(self, node: ast.expr) -> Any:
        self._note_reads(node)
        return self._evaluator.visit(node)

    def _note_reads(self, node: ast.expr) -> None:
        """A name that this pass of the loops may not have assigned must be a local around them."""
        for name in (each.id for each in ast.walk(node) if isinstance(each, ast.Name)):
            held = self._names.get(name)
            if not self._loops or name in self._assigned or not isinstance(held, Local):
                continue
            if name in _assigned_in(self._loops[0]) and (name, self._loops[0]) not in self._types:
                self._types[name, self._loops[0]] = held.dtype
                raise _StartAgainError

    def _allocate(self, shape: Any, dtype: str = "float32", scope: str = "global") -> Tensor:
        buffer = placeholder(shape, dtype, "buffer")
        self._allocated.add(buffer)
        self._blocks[self._branch_depth - 1].append(Allocate(buffer))  # It outlives a branch.
        return buffer

    # ---- Statements

    def generic_visit(self, node: ast.AST) -> None:
        raise unsupported(f"'{ast.unparse(node).splitlines()[0]}'")

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> None:
        condition = self._value(node.test)
        if not is_known(condition):
            raise unsupported("an assert on what is known only when the kernel runs")
        if not condition:
            cause = str(self._value(node.msg)) if node.msg else ast.unparse(node.test)
            raise error(AssertionError, cause, "check the script's arguments")

    def visit_Return(self, node: ast.Return) -> None:
        if len(self._blocks) > 1:
            raise unsupported("a return inside a loop, or in a branch on data")
        self._returned = self._value(node.value) if node.value else ()

    def visit_For(self, node: ast.For) -> None:
        call = node.iter
        if not isinstance(call, ast.Call) or ast.unparse(call.func) not in _LOOPS:
            raise unsupported(f"a loop over {ast.unparse(call)}")
        arguments = call.args[1:] if ast.unparse(call.func) == "bind" else call.args
        if node.orelse or not isinstance(node.target, ast.Name) or not 0 < len(arguments) < 4:
            return self.generic_visit(node)
        bounds = [_shapes.as_integer(self._value(each), "a loop's bound") for each in arguments]
        start, stop, step = [*([const(0)] if len(bounds) == 1 else []), *bounds, const(1)][:3]
        name, index = node.target.id, Var(node.target.id)
        varying = self._make_locals(each for each in _assigned_in(node) if each != name)
        outer = dict(self._names), self._varying, self._branch_depth, self._assigned
        for carried in _assigned_in(node):
            if carried not in self._names and (carried, node) in self._types:
                local = self._new_local(carried, node, self._types[carried, node])
                self._blocks[-1].append(Assign(local, const(0, local.dtype)))
                varying.append(carried)
        self._names[name], self._origins[name] = index, node
        self._loops.append(node)
        # What this loop assigns first ends with it, and so is new to it even inside a branch.
        self._varying, self._branch_depth = frozenset(), 0
        self._blocks[-1].append(For(index, start, stop, step, self._block(node.body, varying)))
        self._loops.pop()
        self._names.clear()
        self._names.update(outer[0])
        _, self._varying, self._branch_depth, self._assigned = outer
        return None

    def visit_If(self, node: ast.If) -> None:
        condition = self._value(node.test)
        if is_known(condition):
            return self._visit_all(node.body if condition else node.orelse)
        assigned, outer_depth = _assigned_in(node), self._branch_depth
        self._make_locals(assigned)
        self._branch_depth = outer_depth or len(self._blocks)
        before = self._assigned
        body = self._block(node.body, assigned)
        after_body, self._assigned = self._assigned, before
        otherwise = self._block(node.orelse, assigned)
        self._assigned &= after_body
        self._branch_depth = outer_depth
        return self._blocks[-1].append(If(Cast("bool", condition), body, otherwise))

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        for target in node.targets:
            self._assign(target, self._fixed(value) if len(node.targets) > 1 else value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(
            node.target, operate(node.op, self._value(node.target), self._value(node.value))
        )

    # ---- Assignments

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._bind(target, value)
        elif isinstance(target, ast.Subscript):
            self._store(target, value)
        elif isinstance(target, ast.Tuple | ast.List):
            if len(value) != len(target.elts):
                cause = f"cannot unpack {len(value)} values into {ast.unparse(target)}"
                raise error(ValueError, cause, "give one name for each value")
            for each, item in zip(target.elts, self._fixed(value), strict=True):
                self._assign(each, item)
        else:
            self.generic_visit(target)

    def _store(self, target: ast.Subscript, value: Any) -> None:
        self._note_reads(target)
        place = self._evaluator.place(target)
        buffer = place.tensor
        if not isinstance(buffer, Tensor) or buffer not in {*self._arguments, *self._allocated}:
            cause = f"the script cannot write to {ast.unparse(target.value)}"
            raise error(TypeError, cause, "write to an argument, an output_tensor or an allocate")
        indices = buffer(*place.indices).operands
        is_inside: Expr = const(True)
        for index, extent in zip(indices, buffer.shape, strict=True):
            if isinstance(index, Constant) and index.value < 0:
                cause = f"{ast.unparse(target)} has the negative index {index}"
                raise error(IndexError, cause, "count from the start of the axis")
            is_inside = is_inside & (index >= 0) & (index < extent)
        store = Store(buffer, indices, typed(value, buffer.dtype))
        self._blocks[-1].append(If(is_inside, [store], []))

    def _bind(self, target: ast.Name, value: Any) -> None:
        name = target.id
        held = self._names.get(name)
        self._assigned |= {name}
        if name not in self._varying or (
            name not in self._names and not isinstance(value, _SCALARS)
        ):
            self._names[name], self._origins[name] = self._fixed(value), target
            return
        if name not in self._names:  # A branch assigns it first, and it may be read afterwards.
            held = self._new_local(name, target, as_expr(value).dtype)
            self._blocks[self._branch_depth - 1].append(Assign(held, const(0, held.dtype)))
        if not isinstance(held, Local) or not isinstance(value, _SCALARS):
            raise unsupported(f"changing '{name}' in a loop or a branch, unless it is a scalar,")
        wanted = self._holding(held.dtype, value)
        if wanted != held.dtype:
            self._types[name, self._origins[held]] = wanted
            raise _StartAgainError
        self._blocks[-1].append(Assign(held, typed(value, held.dtype)))

    @staticmethod
    def _holding(dtype: str, value: Any) -> str:
        """A local keeps its type, unless that would drop fractions or bits."""
        other = as_expr(value).dtype
        is_alike = _types.is_float(other) == _types.is_float(dtype)
        is_wider = np.dtype(other).itemsize > np.dtype(dtype).itemsize
        if is_alike and is_wider:
            is_literal = not isinstance(value, Expr)
            fits = is_literal and (_types.is_float(dtype) or const(value, dtype).value == value)
            return dtype if fits and dtype != "bool" else _types.promoted(dtype, other)
        is_whole = isinstance(value, float) and value.is_integer()
        gains_fractions = _types.is_float(other) and not _types.is_float(dtype) and not is_whole
        return other if gains_fractions or dtype == "bool" else dtype

    def _new_local(self, name: str, origin: ast.AST, dtype: str) -> Local:
        local = Local(name, self._types.get((name, origin), dtype))
        self._names[name] = local
        self._origins[name] = self._origins[local] = origin
        return local

    def _make_locals(self, names: Iterable[str]) -> list[str]:
        """Readies these names to be assigned again, and gives those that have a value."""
        bound = [name for name in names if name in self._names]
        for name in bound:
            value = self._names[name]
            if isinstance(value, _SCALARS) and name not in self._varying:
                local = self._new_local(name, self._origins[name], as_expr(value).dtype)
                self._blocks[-1].append(Assign(local, typed(value, local.dtype)))
        return bound

    def _fixed(self, value: Any) -> Any:
        """The value as it is now, whatever is assigned or stored later."""
        if isinstance(value, list | tuple):
            return type(value)(map(self._fixed, value))
        if isinstance(value, Constant) or not isinstance(value, Expr):
            return value
        if not any(isinstance(node, Read | Local) for node in subexpressions(value)):
            return value
        local = Local("value", value.dtype)
        self._blocks[-1].append(Assign(local, value))
        return local
