"""Kernels that are compiled ahead of their calls, for arguments of a declared kind."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import SOURCE_FORMS, Executable, Graph, LeafKind, Recording, Runner
from .._tracing import error
from . import trees
from .cache import Cache
from .foreign import adopt
from .history import History
from .host_arrays import RefusedError
from .numbers import Policy
from .spec import Spec
from .specialise import Call, Function
from .stand_ins import refusal_error
from .targets import Backend, Compiled, placement_of

if TYPE_CHECKING:
    from pathlib import Path

    from .._shipping.interface import Interface
    from .kernel import Kernel

#: Sizes that are names are tuned for arrays of about this many elements.
_TYPICAL_ELEMENTS = 1 << 20
_LEAST_TYPICAL_SIZE = 64
#: The name of `out=`, or of one of its leaves.
_OUT = re.compile(r"out\b")


class BuiltKernel(Cache):
    """A kernel for arguments of fixed dtypes and shapes. `Kernel.build` makes one.

    Other strides, overlapping arguments and changes in what the function captures are all
    accepted, and compile another form of it when they first occur.
    """

    #: The kernel that it was built from, for pickling.
    _origin: Kernel
    #: For a call that does not fit.
    _remedy = "pass what it was built for, build it again, or call the kernel itself"

    def __init__(
        self, function: Function, call: Call, target: str | None, backend: Backend
    ) -> None:
        super().__init__(function, target, backend)
        self.__name__ = function.name
        given = self._leaves(call)
        self._declared = {name: _declaration(name, value) for name, value in given.items()}
        self._specs = {name: d for name, d in self._declared.items() if isinstance(d, Spec)}
        self._typical_size = _typical_size(list(self._specs.values()))

        def described(value: Any, name: str) -> Any:
            return value if isinstance(value, np.generic) else self._specs.get(name, value)

        #: What it was built for, without the arrays' memory.
        self._call = self._mapped(described, call)
        self._runner = self._first_runner(call)

    def source(self, form: str = "loops") -> str:
        """As "graph", "schedule", "loops", "llvm", "asm", "c", "cuda" or "opencl"."""
        assert isinstance(self._runner, Compiled)
        if form not in SOURCE_FORMS:
            remedy = f"use one of {', '.join(map(repr, SOURCE_FORMS))}"
            raise error(ValueError, f"there is no source form {form!r}", remedy)
        return self._runner.source(form)

    def explain(self) -> str:
        """What was fused, tiled, vectorised and threaded, and what was not, with reasons.

        A notebook also draws the fused graph.
        """
        from .explanation import Explanation

        assert isinstance(self._runner, Compiled)
        explanation = Explanation(self._runner.explain())
        if isinstance(self._runner, Executable):
            explanation._outline = self._runner.outline
        return explanation

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its graph, its schedule and the arrays that it captures, for `opsmith.load`."""
        from .._shipping.archive import save

        save(self, path)

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        form: str = "object",
        cpu: str | None = None,
        name: str | None = None,
    ) -> list[Path]:
        """Writes it as a C function that needs no opsmith, and returns the paths of the files.

        Besides NAME.h, `form` gives an "object" file, that and a "shared" library, or source in
        "c" or "cuda". `cpu` names another processor than this, such as "x86-64-v3" or "aarch64".
        """
        from .._shipping.export import export

        return export(self, folder, form, cpu, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _built_again, (self._origin, self._call, self._target)

    def __repr__(self) -> str:
        arrays = ", ".join(f"{name}: {spec}" for name, spec in self._specs.items())
        return f"<built opsmith kernel {self.__name__}({arrays})>"

    def _mapped(self, replace: Callable[[Any, str], Any], call: Call) -> Call:
        named = self._function.named_arguments(call)
        return call.with_values([trees.map_tree(replace, *each) for each in named])

    def _example(self, call: Call) -> tuple[Call, Policy]:
        """The call with an array that has no memory for each spec, and how to trace it."""
        size = self._typical_size
        placeholders: set[str] = set()

        def example(value: Any, name: str) -> Any:
            if not isinstance(value, Spec):
                return value
            placeholders.add(name)
            shape = [size if isinstance(extent, str) else extent for extent in value.shape]
            return np.broadcast_to(np.zeros((), value.dtype), shape)

        call = self._mapped(example, call)
        return call, Policy(History(), self._specs, size, frozenset(placeholders))

    def _first_runner(self, call: Call) -> Runner:
        return self._compile(*self._example(call))[0].runner

    def _interface(self, *, copies_results: bool) -> Interface:
        from .._shipping.interface import traced_interface

        return traced_interface(self, copies_results=copies_results)

    def _runner_for(self, graph: Graph) -> Compiled:
        """Its own, with the schedule that it has pinned, if the graph is still the same."""
        assert isinstance(self._runner, Compiled)
        if graph.fingerprint() == self._runner.graph.fingerprint():
            return self._runner
        return placement_of(self._runner).on_host_arrays().compile(graph)

    def _leaves(self, call: Call) -> dict[str, Any]:
        """The leaves of the arguments, defaults included, by name."""
        named = self._function.named_arguments(call)
        bound = self._function.bind(call)
        named += [
            (parameter.default, name)
            for name, parameter in bound.signature.parameters.items()
            if name not in bound.arguments and parameter.default is not parameter.empty
        ]
        return {path: leaf for item in named for path, leaf in trees.named_leaves(*item).items()}

    def _policy(self, call: Call) -> Policy:
        given, declared = self._leaves(call), self._declared
        if not self._function.has_own_out:
            optional = set(filter(_OUT.match, given.keys() ^ declared.keys()))
            given = {name: x for name, x in given.items() if name not in optional}
            declared = {name: x for name, x in declared.items() if name not in optional}
        for name in sorted(given.keys() ^ declared.keys()):
            raise self._misfit(TypeError, f"{'without' if name in given else 'with'} '{name}'")
        sizes: dict[str, tuple[int, str]] = {}
        for name, value in given.items():
            wanted, found = declared[name], _declaration(name, value)
            if isinstance(wanted, Spec) and isinstance(found, Spec):
                self._check_array(name, wanted, found, sizes)
            elif wanted != found:
                kind = ValueError if type(wanted) is type(found) is _Constant else TypeError
                raise self._misfit(kind, f"for '{name}' as {wanted}, and was given {found}")
        return Policy(self._history, self._specs, self._typical_size)

    def _check_array(
        self, name: str, wanted: Spec, found: Spec, sizes: dict[str, tuple[int, str]]
    ) -> None:
        difference = f"for '{name}' as {wanted}, and was given {found}"
        if found.dtype != wanted.dtype:
            raise self._misfit(TypeError, difference)
        if len(found.shape) != len(wanted.shape):
            raise self._misfit(ValueError, difference)
        for extent, size in zip(wanted.shape, found.shape, strict=True):
            if isinstance(extent, str):
                known, source = sizes.setdefault(extent, (int(size), name))
                if size != known:
                    raise self._misfit(
                        ValueError, f"{difference}, while '{source}' has {extent} = {known}"
                    )
            elif size != extent:
                raise self._misfit(ValueError, difference)

    def _misfit(self, kind: type[Exception], difference: str) -> Exception:
        return error(kind, f"{self.__name__} was built {difference}", self._remedy)


def _built_again(origin: Kernel, call: Call, target: str | None) -> BuiltKernel:
    return origin.build(*call.args, target=target, **call.kwargs)


class _Constant:
    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Constant) or type(self.value) is not type(other.value):
            return False
        return bool(self.value == other.value)

    def __str__(self) -> str:
        return f"the constant {self.value!r}"


def _declaration(name: str, value: Any) -> Spec | _Constant | str:
    """What later calls must have in common with this argument."""
    if isinstance(value, Spec):
        return value
    kind, _, _, array, _ = Recording((value,), {}).leaf(0)
    if kind is LeafKind.SCALAR and isinstance(value, np.generic):
        return Spec((), value.dtype)
    if kind is LeafKind.ARRAY:
        return Spec(array.shape, array.dtype)
    if hasattr(type(value), "__dlpack__"):
        try:
            adopt(value)
        except RefusedError as refusal:
            raise refusal_error(name, refusal) from None
    if kind in (LeafKind.INT, LeafKind.CONSTANT):
        return _Constant(value)
    return f"a {type(value).__name__}"


def _typical_size(specs: list[Spec]) -> int:
    """One value for every name, so that arrays with different ones can still be combined."""
    sizes = []
    for spec in specs:
        fixed = [extent for extent in spec.shape if isinstance(extent, int)]
        if names := len(spec.shape) - len(fixed):
            size = (_TYPICAL_ELEMENTS / max(math.prod(fixed), 1)) ** (1 / names)
            sizes.append(max(round(size), _LEAST_TYPICAL_SIZE if names <= 6 else 2))
    return min(sizes, default=0)
