"""A function's syntax tree, checked and put in a form that suits translation."""

from __future__ import annotations

import ast
import contextlib
import copy
import dis
import functools
import inspect
import linecache
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType

from .._tracing import attributed_to, error

_ALLOWED = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.For, ast.While, ast.If, ast.Break),
    *(ast.Continue, ast.Return, ast.Pass, ast.Expr, ast.Assert, ast.Raise, ast.Name, ast.Constant),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword),
    *(ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Starred),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_COMPREHENSION = "a comprehension", "fill an array from np.empty in a for loop"
_REFUSALS: dict[type, tuple[str, str]] = {
    ast.ListComp: _COMPREHENSION,
    ast.GeneratorExp: _COMPREHENSION,
    ast.Dict: ("a dict", "use arrays and tuples"),
    ast.Set: ("a set", "use arrays and tuples"),
    ast.JoinedStr: ("formatted text", "format it outside the script"),
    ast.FunctionDef: ("a nested function", "define it outside the script, and call it"),
    ast.Lambda: ("a lambda", "define a function outside the script, and call it"),
    ast.NamedExpr: ("':='", "assign in a statement of its own"),
}
#: Translation recurses over the tree, which long chains of operators make deep.
MAX_DEPTH = 150

#: The name and the lines of each function's file, by its `_identity`.
Files = dict[object, tuple[str, list[str]]]
_unpacked_files: dict[object, str] = {}


class Source:
    def __init__(self, definition: ast.FunctionDef, file: str) -> None:
        self.name, self.file, self.line = definition.name, file, definition.lineno
        self.parameters = definition.args
        self._check(definition.body)
        self.body = _with_tails(copy.deepcopy(definition.body))
        self.locals = assigned_names(self.body)
        #: The names that may still be read after each statement, and at the head of each loop.
        self.live_after: dict[ast.stmt, frozenset[str]] = {}
        self.live_at_head: dict[ast.stmt, frozenset[str]] = {}
        self._live_before(self.body, frozenset(), None)

    def _check(self, body: Sequence[ast.stmt]) -> None:
        pending: list[tuple[ast.AST, int, int]] = [(node, self.line, 0) for node in body[::-1]]
        while pending:
            node, line, depth = pending.pop()
            line = getattr(node, "lineno", line)
            with attributed_to((self.file, line)):
                if depth > MAX_DEPTH:
                    cause = f"a script's syntax is nested more than {MAX_DEPTH} deep"
                    raise error(ValueError, cause, "give parts of it names of their own")
                if not isinstance(node, _ALLOWED):
                    default = f"'{type(node).__name__.lower()}'", "do that outside the script"
                    what, remedy = _REFUSALS.get(type(node), default)
                    raise error(NotImplementedError, f"{what} is not supported in a script", remedy)
            # A message may be anything: one that is not constant is quoted as it stands.
            children = [node.test] if isinstance(node, ast.Assert) else ast.iter_child_nodes(node)
            if not isinstance(node, ast.Raise):
                pending += [(child, line, depth + 1) for child in reversed(list(children))]

    def _live_before(
        self,
        body: Sequence[ast.stmt],
        live: frozenset[str],
        loop: tuple[frozenset[str], frozenset[str]] | None,
    ) -> frozenset[str]:
        """`loop` has what is live after the innermost loop, and at its head."""
        for node in reversed(body):
            self.live_after[node] = live
            if isinstance(node, ast.If):
                arms = (self._live_before(arm, live, loop) for arm in (node.body, node.orelse))
                live = _read(node.test).union(*arms)
            elif isinstance(node, ast.For | ast.While):
                live = self._live_before_loop(node, live, loop)
            elif isinstance(node, ast.Break | ast.Continue) and loop is not None:
                live = loop[isinstance(node, ast.Continue)]
            elif isinstance(node, ast.Return | ast.Raise):
                live = _read(node)
            elif isinstance(node, ast.AugAssign):
                live = live | _read(node) | assigned_names([node])
            else:
                live = (live - assigned_names([node])) | _read(node)
        return live

    def _live_before_loop(
        self,
        node: ast.For | ast.While,
        after: frozenset[str],
        loop: tuple[frozenset[str], frozenset[str]] | None,
    ) -> frozenset[str]:
        is_for = isinstance(node, ast.For)
        header = node.target if isinstance(node, ast.For) else node.test
        head = self._live_before(node.orelse, after, loop) | _read(header)
        head |= self.live_at_head.get(node, frozenset())
        while True:
            inside = self._live_before(node.body, head, (after, head))
            wider = head | (inside - assigned_names([header]) if is_for else inside)
            if wider == head:
                self.live_at_head[node] = head
                return head | _read(node.iter) if isinstance(node, ast.For) else head
            head = wider


@functools.lru_cache(maxsize=4096)
def _names(node: ast.AST, context: type) -> frozenset[str]:
    """Nodes must not change once they have been asked about."""
    return frozenset(
        each.id
        for each in ast.walk(node)
        if isinstance(each, ast.Name) and isinstance(each.ctx, context)
    )


def _read(node: ast.AST) -> frozenset[str]:
    return _names(node, ast.Load)


def assigned_names(nodes: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset().union(*(_names(node, ast.Store) for node in nodes))


def _with_tails(body: list[ast.stmt]) -> list[ast.stmt]:
    """Moves what follows `if ...: continue` or `return` into an else, so that nothing jumps."""
    for position, node in enumerate(body):
        if isinstance(node, ast.If) and position + 1 < len(body):
            for ended, other in ((node.body, node.orelse), (node.orelse, node.body)):
                if ended and isinstance(ended[-1], ast.Continue | ast.Return):
                    other += body[position + 1 :]
                    del body[position + 1 :]
        if isinstance(node, ast.If | ast.For | ast.While):
            _with_tails(node.body)
            _with_tails(node.orelse)
    return body


def _outline(code: CodeType) -> list[object]:
    """The names, numbers and operators of some code, in order."""
    kinds = ("LOAD", "STORE", "BINARY_OP", "COMPARE_OP")
    steps = (step for step in dis.get_instructions(code) if step.opname.startswith(kinds))
    return [repr(step.argval) for step in steps if not isinstance(step.argval, CodeType)]


def _identity(code: CodeType) -> object:
    """Survives cloudpickle, which drops the name of the file."""
    return code.co_name, code.co_firstlineno, code.co_code, *_outline(code)


def definition_of(code: CodeType) -> ast.FunctionDef:
    """The `def` as its file has it now, with that file's line numbers."""
    with contextlib.suppress(OSError, SyntaxError):
        lines, first = inspect.getsourcelines(code)
        # An indented definition parses under any header.
        is_indented = lines[0][:1].isspace()
        for node in ast.walk(ast.parse("if 1:\n" * is_indented + "".join(lines))):
            if isinstance(node, ast.FunctionDef) and code.co_name != "<lambda>":
                return ast.increment_lineno(node, first - 1 - is_indented)
    with attributed_to((code.co_filename, code.co_firstlineno)):
        cause = f"the source of '{code.co_name}' cannot be found"
        raise error(OSError, cause, "define it with def, in a file or a notebook's cell")


@functools.lru_cache(maxsize=1024)
def _parsed(code: CodeType, file: str) -> Source:
    if _unpacked_files and not linecache.getlines(file):
        file = _unpacked_files.get(_identity(code), file)
        code = code.replace(co_filename=file)
    definition = definition_of(code)
    source = Source(definition, file)
    with attributed_to((file, code.co_firstlineno)):
        # Test runners rewrite assertions, and classes rename private names.
        is_rewritten = any(
            isinstance(node, ast.Assert) or getattr(node, "attr", "").startswith("__")
            for node in ast.walk(definition)
        )
        compiled = compile(ast.Module([definition], []), file, "exec", dont_inherit=True)
        again = [each for each in compiled.co_consts if isinstance(each, CodeType)][-1]
        if not is_rewritten and _outline(again) != _outline(code):
            raise error(
                RuntimeError,
                f"the source of '{code.co_name}' has changed since it was imported",
                "reload its module, or restart Python",
            )
    return source


def source_of(code: CodeType) -> Source:
    return _parsed(code, code.co_filename)


def pack_files(function: FunctionType) -> Files:
    """Those of a script and its helpers that are in the main program or a notebook's cells."""
    found: set[FunctionType] = set()
    pending: list[object] = [function]
    while pending:
        each = pending.pop()
        each = inspect.unwrap(each) if callable(each) else each
        if isinstance(each, FunctionType) and each.__module__ == "__main__" and each not in found:
            found.add(each)
            used = inspect.getclosurevars(each)
            pending += [*used.globals.values(), *used.nonlocals.values()]
    codes = (each.__code__ for each in found)
    return {_identity(c): (c.co_filename, linecache.getlines(c.co_filename)) for c in codes}


def unpack_files(files: Files) -> None:
    """For a process that has the functions, and not their source."""
    for identity, (file, lines) in files.items():
        _unpacked_files[identity] = file
        if lines and not linecache.getlines(file):
            linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
