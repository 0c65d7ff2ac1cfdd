"""Loads a composite graph as a kernel."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._calls.built import BuiltKernel
from .._calls.kernel import kernel
from .._calls.numbers import Policy
from .._calls.spec import Spec
from .._calls.specialise import Call
from .._tracing import error
from .function import REMEDY, GraphFunction

Source: TypeAlias = str | bytes | os.PathLike[str] | Mapping[str, Any]

_UNNAMED = "composite graph"


class CompositeKernel(BuiltKernel):
    """A kernel whose arguments and results a composite graph declares. See `load_composite`."""

    _remedy = REMEDY

    def __init__(self, graph: GraphFunction, target: str | None) -> None:
        self._graph = graph
        plain = kernel(graph, target=target)
        super().__init__(plain._function, Call(self.inputs, {}), target, plain._backend)

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The shape and dtype of each argument."""
        return tuple(self._graph.inputs.values())

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """The shape and dtype that the graph declares for each result."""
        return tuple(self._graph.outputs)

    def build(self, /, *args: Any, target: str | None = None) -> CompositeKernel:
        """The same graph for another target. Any arguments are only checked."""
        if args:
            self._policy(Call(args, {}))
        is_same = target is None or target == self._target
        return self if is_same else CompositeKernel(self._graph, target)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompositeKernel, (self._graph, self._target)

    def _policy(self, call: Call) -> Policy:
        policy = super()._policy(call)
        given = self._leaves(call)
        specs = {name: spec for name, spec in policy.specs.items() if np.shape(given[name]) != ()}
        return policy._replace(specs=specs)

    def _check_array(
        self, name: str, wanted: Spec, found: Spec, sizes: dict[str, tuple[int, str]]
    ) -> None:
        """The shape [] means the same as [1]."""
        is_scalar = found.shape == () and wanted.shape == (1,)
        super()._check_array(name, wanted, Spec((1,), found.dtype) if is_scalar else found, sizes)


def load_composite(source: Source, *, target: str | None = None) -> CompositeKernel:
    """Compiles one of MindSpore's fused graphs: the path of a `.info` file, its JSON, or a dict.

    The kernel takes arrays in the order of `input_desc`, and updates in place those that the graph
    assigns. It returns one array, or a tuple in the order of `output_desc`.
    """
    return CompositeKernel(GraphFunction(*_read(source)), target)


def _read(source: Source) -> tuple[bytes, str]:
    """JSON in UTF-8, and what messages call it."""
    if isinstance(source, Mapping):
        return _serialised(source), _UNNAMED
    if isinstance(source, bytes | bytearray):
        return _as_utf8(bytes(source)), _UNNAMED
    if isinstance(source, str) and _is_json(source):
        return source.encode(errors="surrogatepass"), _UNNAMED
    if not isinstance(source, str | os.PathLike):
        cause = f"a composite graph cannot be read from {type(source).__name__}"
        raise error(TypeError, cause, "pass a path, JSON text or a dict")
    with open(source, "rb") as file:
        data = file.read(_core.MAX_COMPOSITE_BYTES + 1)
    return _as_utf8(data), os.fsdecode(source).encode(errors="backslashreplace").decode()


def _is_json(text: str) -> bool:
    start = text.lstrip("\ufeff \t\r\n")[:1]
    return (start in "{[" or "\n" in text) and not os.path.exists(text)


def _as_utf8(data: bytes) -> bytes:
    """Windows PowerShell writes UTF-16."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_within_limit = len(data) <= _core.MAX_COMPOSITE_BYTES
    return data.decode("utf-16", "replace").encode() if is_wide and is_within_limit else data


def _serialised(description: Mapping[str, Any]) -> bytes:
    def plain(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"it holds {value!r}")

    try:
        return json.dumps(description, default=plain).encode()
    except (TypeError, ValueError, RecursionError) as fault:
        cause = f"{_UNNAMED}: the dict is not JSON data, or is nested too deeply: {fault}"
        raise error(ValueError, cause, "pass what json.load gives for the file") from None
