"""The state of one trace: its graph, its arguments and what it assumes about them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextvars import ContextVar
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._core import Expr
from .errors import error, user_location

if TYPE_CHECKING:
    from .array import Array
    from .buffer import Buffer
    from .dtypes import DType
    from .sizes import Size, SymbolicInt

_current: ContextVar[Trace | None] = ContextVar("opsmith_trace", default=None)


def current() -> Trace | None:
    return _current.get()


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
    """Records a function as a graph, while it is the current trace.

    `size`, `scalar` and `array` each take the graph's next slot. Anything complex takes two: the
    real part, then the imaginary part, whose address is half an element further on. The trace
    takes slots of its own too, so read `graph.slot_count` before each of those calls.
    """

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
        self.compute_depth = 0
        self._examples: dict[Expr, Expr] = {}
        self._parameters: list[tuple[int, Expr]] = []
        self._assumed: set[Expr] = set()
        self._clock = 0

    def __enter__(self) -> Trace:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    # ---- Arguments

    def size(
        self, name: str, value: int, minimum: int = 0, *, declared: bool = False, typical: int = 0
    ) -> SymbolicInt:
        """A size, stride or Python int in [minimum, MAX_SYMBOLIC_SIZE] that is `value` this time.

        A `declared` size comes from a `spec`: needing its value is an error, not a condition.
        Sizes that may have to broadcast together should be declared with the same `value`.
        The kernel is tuned for `typical`, if that is given.
        """
        from .sizes import SymbolicInt

        expr = self.graph.size(name, typical or value, minimum)
        self._note_parameter(expr, value)
        self.has_declared_sizes |= declared
        return SymbolicInt(expr, value, _core.MAX_SYMBOLIC_SIZE)

    def scalar(self, name: str, value: float | complex | np.generic) -> Array:
        """A run-time scalar: weak for a Python float or complex, strong for a NumPy scalar."""
        from . import dtypes
        from .array import Number, Scalar

        dtype = dtypes.supported(np.asarray(value).dtype)
        plain: Any = value.item() if isinstance(value, np.generic) else value
        parts = []
        for example in (plain.real, plain.imag) if dtype.kind == "c" else (plain,):
            parts.append(self.graph.scalar(name, dtypes.working_name(dtype)))
            self._note_parameter(parts[-1], example)
        return (Scalar if isinstance(value, np.generic) else Number).holding(dtype, tuple(parts))

    def array(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[Size],
        strides: Sequence[Size],
        *,
        writable: bool = True,
    ) -> Array:
        """An array argument with strides in bytes. May be called at any point of the trace."""
        from .array import Array
        from .buffer import Buffer

        array = Array(Buffer.argument(name, dtype, tuple(shape), tuple(strides)), writable=writable)
        self.arguments.append(array)
        return array

    def view(
        self,
        base: Array,
        offset: Size,
        shape: Sequence[Size],
        strides: Sequence[Size],
        *,
        writable: bool = True,
    ) -> Array:
        """An argument that lies within the 1-d array `base`. Takes no slot.

        `offset` and `strides` count elements of `base`.
        """
        from .array import Array

        view = base.view_map.strided(offset, tuple(shape), tuple(strides))
        array = Array(base.buffer, view, writable=writable)
        self.arguments.append(array)
        return array

    def _note_parameter(self, parameter: Expr, example: Any) -> None:
        self._parameters.append((self.graph.slot_count - 1, parameter))
        self._examples[parameter] = self.graph.constant(parameter.dtype, example)

    def parameters_from(self, first_slot: int) -> list[Expr]:
        """The sizes and scalars that have this slot or a later one."""
        first = bisect_left(self._parameters, first_slot, key=itemgetter(0))
        return [parameter for _, parameter in self._parameters[first:]]

    # ---- What the function did to them

    def is_written(self, argument: Array) -> bool:
        return argument.buffer.first_write is not None

    def is_used_after_write(self, argument: Array, written: Array) -> bool:
        """Whether `argument` was read or written after `written` was first written."""
        first = written.buffer.first_write
        return first is not None and argument.buffer.last_use > first

    def note_use(self, buffer: Buffer) -> int:
        self._clock += 1
        buffer.last_use = self._clock
        return self._clock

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

    def locate(self) -> None:
        """Attributes what is built next to the user's current line."""
        self.graph.set_location(*user_location())
