"""The state of one trace: its graph, its arguments and what it assumes about them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from contextvars import ContextVar
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._core import Expr
from .errors import error, refusal, user_location

if TYPE_CHECKING:
    from .array import Array

#: A function must run to be counted, so this also bounds the wait for an endless loop's refusal.
MAX_OPERATIONS = 50_000

_current: ContextVar[Trace | None] = ContextVar("opsmith_trace", default=None)
current: Callable[[], Trace | None] = _current.get


def active() -> Trace:
    trace = _current.get()
    if trace is None:
        raise error(
            RuntimeError,
            "a traced value or index notation was used outside a kernel",
            "use it in a function decorated with @opsmith.kernel, and return what you need",
        )
    return trace


class Trace:
    """Records a function as a graph, while it is the current trace."""

    def __init__(self, name: str) -> None:
        self.graph = _core.Graph(name)
        #: Uniform bool expressions that must all hold for the graph to apply to a call.
        self.conditions: list[Expr] = []
        #: Slots of arrays that the trace made itself, and the array to pass in each.
        self.constants: list[tuple[int, np.ndarray[Any, Any]]] = []
        #: Conditions that matter only if the function can tell a view from a copy.
        self.layout_conditions: list[Expr] = []
        self.arguments: list[Array] = []
        self.has_declared_sizes = False
        self.has_writes = False
        #: The name of an array that is read from a copy in native byte order.
        self.swapped_argument: str | None = None
        self.compute_depth = 0
        self._examples: dict[Expr, Expr] = {}
        self._parameters: list[tuple[int, Expr]] = []
        self._assumed: set[Expr] = set()
        #: Advances at each read or write of a buffer.
        self.clock = 0
        #: Views count too, as does what turns out to add nothing to the graph.
        self.operations = 0

    def __enter__(self) -> Trace:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    # ---- Sizes and scalars

    def note_parameter(self, parameter: Expr, example: Any) -> None:
        self._parameters.append((self.graph.slot_count - 1, parameter))
        self._examples[parameter] = self.graph.constant(parameter.dtype, example)

    def parameters_from(self, first_slot: int) -> list[Expr]:
        """The sizes and scalars that have this slot or a later one."""
        first = bisect_left(self._parameters, first_slot, key=itemgetter(0))
        return [parameter for _, parameter in self._parameters[first:]]

    # ---- Conditions

    def example(self, uniform: Expr) -> Any:
        """The value of a uniform expression in the call being traced."""
        return self.graph.substitute(uniform, self._examples).constant

    def assume(self, condition: Expr) -> None:
        if condition.constant is not True and condition not in self._assumed:
            self._assumed.add(condition)
            self.conditions.append(condition)

    def branch(self, condition: Expr) -> bool:
        """The outcome of a uniform condition, which every call must then share."""
        outcome = bool(self.example(condition))
        self.assume(condition if outcome else self.graph.apply("not", condition))
        return outcome

    # ---- Operations

    @property
    def is_too_long(self) -> bool:
        return self.operations > MAX_OPERATIONS

    def count_operations(self, count: int = 1) -> None:
        self.operations += count
        if self.is_too_long:
            raise refusal(
                ValueError,
                f"a kernel has at most {MAX_OPERATIONS:,} operations, and its loops are unrolled",
                "call a smaller kernel from the loop, or compile the loop with @opsmith.script",
            )

    def locate(self) -> None:
        """Attributes what is built next to the user's current line."""
        self.graph.set_location(*user_location())
