"""A composite graph as a function of traced arrays."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Sequence
from typing import Any

from .. import _core
from .._calls.spec import Spec, spec
from .._core import Expr
from .._tracing import Array, error, stages
from .._tracing.buffer import Buffer, contents_of
from .._tracing.operands import as_array
from .._tracing.trace import active

#: A dtype, a shape, and the parts of an element in the axes of that shape.
Elements = tuple[str, Sequence[int], Sequence[Expr]]
#: For arguments that do not fit.
REMEDY = "pass arrays in the order, shapes and types of the graph's input_desc"


class GraphFunction:
    """Takes a tracer for each input, updates those that are assigned, and gives the results."""

    def __init__(self, text: bytes, source: str) -> None:
        self._text, self._source = text, source
        self._graph = _core.Composite(text, source)
        self.__name__ = self._graph.name
        names = _parameter_names([name for name, _, _ in self._graph.inputs])
        self.inputs = dict(zip(names, _specs(self._graph.inputs), strict=True))
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        )
        #: What the latest trace found: the inputs that it updated, the outputs that are mere
        #: placeholders. Both are positions, and depend on the graph alone.
        self.updated: tuple[int, ...] = ()
        self.placeholders: tuple[int, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphFunction, (self._text, self._source)

    @property
    def outputs(self) -> list[Spec]:
        return _specs(self._graph.outputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self.inputs):
            args = self.__signature__.bind(*args, **kwargs).args
        trace = active()
        trace.locate()
        arrays = [self._checked(name, value) for name, value in zip(self.inputs, args, strict=True)]
        outputs, updates = self._graph.build(trace.graph, map(_elements, arrays), _run_script)
        self.updated = tuple(updates)
        self.placeholders = tuple(i for i, each in enumerate(outputs) if isinstance(each, int))
        results = [args[each] if isinstance(each, int) else _array(each) for each in outputs]
        for position, value in updates.items():
            stages.assign(arrays[position], _array(value))
        return results[0] if len(results) == 1 else tuple(results)

    def _checked(self, name: str, value: Any) -> Array:
        wanted, array = self.inputs[name], as_array(value)
        if array.dtype != wanted.dtype or (array.shape or (1,)) != wanted.shape:
            raise error(
                TypeError if array.dtype != wanted.dtype else ValueError,
                f"{self.__name__} takes '{name}' as {wanted}, "
                f"and was given {array.dtype}{list(array.shape)}",
                REMEDY,
            )
        return array


def _specs(tensors: Sequence[tuple[str, str, Sequence[int]]]) -> list[Spec]:
    return [spec(shape, dtype) for _, dtype, shape in tensors]


def _parameter_names(names: list[str]) -> list[str]:
    """The tensors' names, if Python can spell them all and none looks like `out=`."""
    is_plain = all(
        name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("out")
        for name in names
    )
    return names if is_plain else [f"input_{position}" for position in range(len(names))]


def _elements(array: Array) -> Elements:
    shape = [int(size) for size in array.shape]
    return array.dtype.name, shape or [1], array.at(active().graph.axes(shape))


def _array(elements: Elements) -> Array:
    name, sizes, parts = elements
    shape = tuple(sizes)
    return Array(Buffer(spec((), name).dtype, shape, contents_of(shape, tuple(parts))))


def _run_script(text: str, operands: list[Elements], place: str) -> Elements:
    from . import custom  # Few graphs need the translator of scripts, which is slow to import.

    return _elements(custom.call(text, list(map(_array, operands)), place))
