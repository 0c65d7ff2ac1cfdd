"""A compiled kernel, and how the arguments of a launch reach it."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opsmith as om
from opsmith._calls.settings import check_target
from opsmith._tracing import Traced, error

from ._formulas import size_of
from ._lowering import Lowering, stages_of
from .tvm._walk import subexpressions
from .tvm.container import Array
from .tvm.expr import Constant, Expr, Var
from .tvm.tensor import PlaceholderOp, Tensor


def target_named(name: str | None) -> str:
    """opsmith's name for one of AKG's targets, which may have options after a space."""
    kind = (name or "cce").partition(" ")[0]
    return check_target({"cce": None, "llvm": "cpu"}.get(kind, kind))


def variables_in(values: Iterable[Any]) -> list[Var]:
    """The variables in nested sequences, each once: those that stand alone, then the others."""
    expressions = [each for each in flattened(list(values)) if isinstance(each, Expr)]
    nodes = [*expressions, *subexpressions(*expressions)]
    return list(dict.fromkeys(node for node in nodes if isinstance(node, Var)))


def flattened(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple | Array):
        for item in tree:
            yield from flattened(item)
    else:
        yield tree


class Module:
    """What a build gives, for `mod_launch`."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[Tensor],
        updates: Mapping[Tensor, Tensor],
        variables: Sequence[Var],
        target: str,
    ) -> None:
        """`updates` maps inputs to their in-place results."""
        self._name, self._arguments = str(name or "default_function"), arguments
        self._variables = variables
        self._inputs = {i: t for i, t in enumerate(arguments) if isinstance(t.op, PlaceholderOp)}
        #: By the position of the argument that receives each.
        self._results = {
            position: updates.get(tensor, tensor)
            for position, tensor in enumerate(arguments)
            if tensor in updates or position not in self._inputs
        }
        extents = [stage.extents for stage in stages_of([*arguments, *self._results.values()])]
        self._sizes = set(variables_in(extents))
        self._target = target_named(target)
        self._kernel = self._compile()
        #: For a search that must wait for the arguments of a launch.
        self._tuning_seconds: float | None = None

    @property
    def imported_modules(self) -> list[Module]:
        return [self]

    def get_source(self, fmt: str = "") -> str:
        """LLVM IR, or on a GPU its source. `fmt` may be any form of a built kernel's `source`."""
        own_form = "llvm" if self._target == "cpu" else self._target
        source: str = self._kernel.source(fmt or own_form)
        return source

    def tune(self, seconds: float) -> None:
        """Searches on made-up arrays, or at the first launch if it needs real sizes or indices."""
        if not self._variables:
            rng = np.random.default_rng(0)
            # Operators take roots and logarithms, and zero is the likeliest valid index.
            inputs = [
                rng.uniform(0.25, 1, [int(size) for size in each.shape]).astype(each.dtype)
                for each in self._inputs.values()
            ]
            with contextlib.suppress(IndexError, ValueError):
                om.tune(self._kernel, inputs, [], seconds=seconds)
                return
        self._tuning_seconds = seconds

    def _compile(self) -> Any:
        def function(inputs: list[Traced], variables: list[Traced]) -> list[Traced]:
            values = {
                variable: value.shape[0] if variable in self._sizes else value
                for variable, value in zip(self._variables, variables, strict=True)
            }
            lowering = Lowering(dict(zip(self._inputs.values(), inputs, strict=True)), values)
            return [each.copy() for each in lowering.run(list(self._results.values()))]

        # Names repeat freely in AKG, and must not here.
        names: dict[int, str] = {}

        def size(extent: Expr) -> int | str:
            if isinstance(extent, Constant):
                return int(extent)
            return names.setdefault(id(extent), f"n{len(names)}")

        function.__name__ = self._name
        inputs = [om.spec(map(size, each.shape), each.dtype) for each in self._inputs.values()]
        variables = [
            om.spec((size(each), 0), "bool") if each in self._sizes else self._passed(each, 0)
            for each in self._variables
        ]
        return om.kernel(function).build(inputs, variables, target=self._target)

    def _passed(self, variable: Var, value: Any) -> Any:
        """A variable that is a size travels as the length of an empty array."""
        if variable not in self._sizes:
            return np.dtype(variable.dtype).type(value)
        if operator.index(value) < 0:
            raise error(ValueError, f"the extent '{variable}' is {value}", "check the arguments")
        return np.empty((value, 0), bool)

    def bind(self, args: Sequence[Any]) -> Callable[[], list[NDArray[Any]]]:
        """Checks the arguments of a launch, and gives the call that runs the kernel on them."""
        if len(args) < len(self._arguments):
            raise error(
                TypeError,
                f"{self._name} takes {len(self._arguments)} arrays, and was given {len(args)}",
                "pass every input, then an array for each result that is not in place",
            )
        arrays = [np.asarray(each) for each in args[: len(self._arguments)]]
        values = self._values_of_variables(arrays, args[len(arrays) :])
        inputs = []
        for position, (tensor, array) in enumerate(zip(self._arguments, arrays, strict=True)):
            shape = [size_of(extent, values) for extent in tensor.shape]
            self._check_size(position, array, shape)
            if position in self._inputs:
                inputs.append(converted(array, tensor.dtype, position).reshape(shape))
        variables = [self._passed(variable, value) for variable, value in values.items()]
        seconds, self._tuning_seconds = self._tuning_seconds, None
        if seconds is not None:
            om.tune(self._kernel, inputs, variables, seconds=seconds)
        return partial(self._kernel, inputs, variables)

    def _check_size(self, position: int, given: Any, shape: Sequence[Any]) -> None:
        if np.size(given) != math.prod(shape):
            raise error(
                ValueError,
                f"argument {position} of {self._name} has shape {np.shape(given)}, "
                f"which does not hold as many elements as {tuple(shape)}",
                "check the order and the shapes of the arguments",
            )

    def _values_of_variables(
        self, arrays: list[NDArray[Any]], rest: Sequence[Any]
    ) -> dict[Var, Any]:
        numbers = [each for each in rest if isinstance(each, int | float | np.number)]
        values = dict(zip(self._variables, numbers, strict=False))
        for position, tensor in reversed(self._inputs.items()):
            if arrays[position].ndim == tensor.ndim:
                sizes = zip(tensor.shape, arrays[position].shape, strict=True)
                values.update((extent, size) for extent, size in sizes if isinstance(extent, Var))
        if missing := [each for each in self._variables if each not in values]:
            raise error(
                TypeError,
                f"{self._name} was given no value for {missing}",
                f"after the arrays, pass a number for each of {list(self._variables)}",
            )
        return {variable: values[variable] for variable in self._variables}

    def output(self, args: Sequence[Any], results: list[NDArray[Any]], position: int) -> Any:
        """A new array with what an argument would hold after the launch."""
        is_present = -len(args) <= position < len(args)
        if not is_present or not isinstance(args[position], np.ndarray | np.generic):
            raise error(
                IndexError,
                f"outputs names position {position}, which is not an array among the arguments",
                "count from the first argument, or backwards from the last with negative numbers",
            )
        written = dict(zip(self._results, results, strict=True)).get(position % len(args))
        if written is None:
            return args[position].copy()
        return np.reshape(np.asarray(written), args[position].shape)


def converted(array: NDArray[Any], dtype: str, position: int) -> NDArray[Any]:
    """In C order and of the tensor's type. Only a conversion to a float may round."""
    with np.errstate(invalid="ignore"):
        result = np.asarray(array, dtype, order="C")
    is_rounded = result.dtype.kind == "f" and array.dtype.kind in "biuf"
    if array.dtype != result.dtype and not is_rounded and not np.array_equal(array, result):
        cause = f"argument {position} has {array.dtype} values that {dtype} cannot hold"
        raise error(ValueError, cause, "build for that type, or convert the array with astype")
    return result
