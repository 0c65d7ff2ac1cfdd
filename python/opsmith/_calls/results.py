"""What a traced function returns: `out=`, and the plan that rebuilds its result at each call."""

from __future__ import annotations

import enum
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from .. import _core, _tracing
from .._core import OutputKind
from .._tracing import Argument, Array, Constant, Outcome, Result, Trace, Tracer, error
from . import stand_ins, trees
from .inputs import Inputs
from .plan import Allocation, Output, Plan

#: Values that hold no tracer and cannot change, so that every call can return the same one.
_CONSTANTS = (
    *(NoneType, EllipsisType, int, float, complex, str, bytes, range, type),
    *(enum.Enum, np.generic, np.dtype),
)
_FORMS = {"array": OutputKind.ARRAY, "scalar": OutputKind.SCALAR, "number": OutputKind.NUMBER}


def store(result: Any, out: Any) -> Any:
    """Assigns a result to `out`, which has the same form, and returns it with `out` in place."""
    if isinstance(out, tuple) and len(out) == 1 and not _core.is_branch(result):
        (out,) = out
    stores: list[tuple[Array, Any]] = []

    def pair(value: Any, target: Any, name: str) -> Any:
        if target is None:
            return value
        if not _core.is_branch(value):
            _check_fit(value, target, name)
            # The value may be a view of a target that is assigned before it.
            stores.append((target, value.copy() if isinstance(value, Array) else value))
            return target
        if not trees.has_keys_of(target, value):
            raise error(
                ValueError,
                f"the kernel returns a {type(value).__name__} of {len(value)}, "
                f"and '{name}' does not have that form",
                "give an array, or None, for each result",
            )
        items = [pair(value[k], target[k], f"{name}[{k!r}]") for k in trees.keys(value)]
        return trees.rebuild(value, items)

    returned = pair(result, out, "out")
    for target, value in stores:
        target[...] = value
    return returned


def _check_fit(value: Any, target: Any, name: str) -> None:
    if not isinstance(target, Array) or not _tracing.twin(isinstance)(target, np.ndarray):
        raise error(TypeError, f"'{name}' is not an array", "give one array for each result")
    if not isinstance(value, Tracer | int | float | complex | np.generic):
        raise error(
            TypeError, f"the kernel returns {value!r} for '{name}'", "call it without out= there"
        )
    array = _tracing.twin(np.asarray)(value)
    if array.shape != target.shape:
        raise error(
            ValueError,
            f"'{name}' has shape {target.shape}, and the result has shape {array.shape}",
            "give an array of the result's shape",
        )
    is_float = "float" in array.dtype.name and "float" in target.dtype.name  # bfloat16 too
    if not is_float and not np.can_cast(array.dtype, target.dtype, "same_kind"):
        raise error(
            TypeError,
            f"'{name}' has dtype {target.dtype}, which cannot hold a result of dtype {array.dtype}",
            "give an array of the result's dtype, or cast the result with astype",
        )


class Returned:
    """A function's result, taken apart. Making it finishes the trace."""

    def __init__(self, result: Any) -> None:
        self._values: list[Any] = []
        #: For each value that stands in for one of the user's objects, that object's leaf.
        self._objects: dict[int, int] = {}
        self._tree = trees.map_tree(self._take, result, "result", _plain_branch)
        self._outcome: Outcome = _tracing.finish(self._values)

    def _take(self, value: Any, name: str) -> None:
        subject = stand_ins.subject_of(value) if stand_ins.is_stand_in(value) else None
        if isinstance(subject, stand_ins.Captured):
            self._objects[len(self._values)], value = subject.leaf, None
        elif not isinstance(_tracing.original(value), (Tracer, np.ndarray, *_CONSTANTS)):
            raise error(
                TypeError,
                f"the kernel's {name} is a {type(value).__name__}, which cannot be returned",
                "return arrays and numbers, alone or in tuples, lists, dicts or named tuples",
            )
        elif isinstance(value, str) and "<traced " in value:
            cause = f"the kernel's {name} is text made from array data, which tracing cannot know"
            raise error(TypeError, cause, "return the values, and format them outside the kernel")
        self._values.append(value)

    def add_to(self, plan: Plan, trace: Trace, inputs: Inputs) -> None:
        graph = trace.graph
        plan.tree = self._tree
        for slot, dtype, shape, strides in self._outcome.arrays:
            first = plan.add_roots(graph, (*shape, *strides))
            plan.arrays.append(Allocation(slot, 1 + (dtype.kind == "c"), dtype, len(shape), first))
        for position, leaf in enumerate(self._outcome.leaves):
            if position in self._objects:
                output = Output(OutputKind.ARGUMENT, self._objects[position])
            elif isinstance(leaf, Constant):
                output = Output(OutputKind.CONSTANT, value=leaf.value)
            elif isinstance(leaf, Argument):
                output = Output(OutputKind.ARGUMENT, inputs.origin(leaf.array)[0])
            elif isinstance(leaf, Result):
                output = Output(_FORMS[leaf.form], leaf.position)
            else:
                if isinstance(leaf.base, Result):
                    kind, source, bias = OutputKind.ARRAY_VIEW, leaf.base.position, 0
                else:
                    kind, (source, bias) = OutputKind.ARGUMENT_VIEW, inputs.origin(leaf.base.array)
                first = plan.add_roots(graph, (leaf.offset + bias, *leaf.shape, *leaf.strides))
                output = Output(kind, source, leaf.dtype, len(leaf.shape), first, leaf.writable)
            plan.outputs.append(output)


def _plain_branch(branch: Any, items: list[Any], _: str) -> Any:
    if hasattr(branch, "_stands_for"):
        return tuple.__new__(branch._stands_for, items)
    return trees.rebuild(branch, items)
