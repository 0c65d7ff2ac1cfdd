"""Builds MindSpore's fused graphs into modules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opsmith as om
from opsmith._composite import Source
from opsmith._tracing import error

from ._module import Module, converted, target_named

__all__ = ["build"]


def build(
    desc: Source, attrs: Mapping[str, Any] | None = None, poly: bool = True, use_repo: bool = True
) -> Module:
    """Compiles a graph, given as JSON text, a dict or a path.

    `mod_launch` then takes every input, and an array for each entry of `output_desc`. Of `attrs`,
    only "target" has an effect, and the flags have none.
    """
    return _GraphModule(desc, target_named((attrs or {}).get("target")))


class _GraphModule(Module):
    def __init__(self, desc: Source, target: str) -> None:
        self._target = target
        self._kernel = om.load_composite(desc, target=target)
        self._name = self._kernel.__name__

    def bind(self, args: Sequence[Any]) -> Callable[[], list[NDArray[Any]]]:
        kernel = self._kernel
        specs = kernel.inputs + kernel.outputs
        if len(args) != len(specs):
            raise error(
                TypeError,
                f"{self._name} takes {len(specs)} arrays, and was given {len(args)}",
                "pass every input, then an array for each entry of output_desc",
            )
        for position, (spec, given) in enumerate(zip(specs, args, strict=True)):
            self._check_size(position, given, spec.shape)
        inputs = [
            converted(np.asarray(given), spec.dtype, position).reshape(spec.shape)
            for position, (spec, given) in enumerate(zip(kernel.inputs, args, strict=False))
        ]
        for position in kernel._graph.updated:
            inputs[position] = inputs[position].copy()

        def run() -> list[NDArray[Any]]:
            results = kernel(*inputs)
            return [*inputs, *(results if isinstance(results, tuple) else [results])]

        return run

    def output(self, args: Sequence[Any], results: list[NDArray[Any]], position: int) -> Any:
        if not -len(args) <= position < len(args):
            raise error(
                IndexError,
                f"outputs names position {position}, and there are {len(args)} arguments",
                "count from the first argument, or backwards from the last with negative numbers",
            )
        result, shape = results[position], np.shape(args[position])
        output = position % len(args) - len(self._kernel.inputs)
        is_new = output >= 0 and output not in self._kernel._graph.placeholders
        if not is_new:  # An input, which later runs or the caller may change.
            result = result.copy() if result.size == np.prod(shape) else np.array(args[position])
        return result.reshape(shape)
