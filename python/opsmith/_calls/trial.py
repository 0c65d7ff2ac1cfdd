"""Runs a kernel's graph for a call, any number of times, and leaves its arrays alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import LeafKind, Recording
from .._tracing import error
from .cache import Cache
from .kernel import BoundKernel, kernel
from .specialise import Call


class Trial:
    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if not callable(function):
            cause = f"expected a kernel, and was given a value of type {type(function).__name__}"
            raise error(TypeError, cause, "pass the kernel uncalled, and then its arguments")
        if isinstance(function, BoundKernel):
            args, function = (*function.args, *args), function.func
        self._cache = function if isinstance(function, Cache) else kernel(function)
        self._call = Call(*self._cache._normalise(args, kwargs))
        self.name = self._cache._function.name
        self.variant, _ = self._cache._variant_for(self._call)

    def recording(self) -> Recording:
        """For one run of the variant."""
        recording = Recording(*self._call)
        if self._cache._find(recording) is not self.variant:
            raise error(
                RuntimeError,
                "what the kernel captures changed between two of its runs",
                "try again while nothing else changes those values",
            )
        return recording


def substitute_copies(recording: Recording) -> dict[int, NDArray[Any]]:
    """Gives the call copies of its arrays, which have the same strides and overlap as they do."""
    leaves = {index: recording.leaf(index) for index in range(len(recording))}
    arrays = {index: leaf[3] for index, leaf in leaves.items() if leaf[0] is LeafKind.ARRAY}
    if any(leaf[4] is not None and leaf[4].device >= 0 for leaf in leaves.values()):
        cause = "the interpreter cannot read an array on a GPU"
        raise error(ValueError, cause, "pass copies on the host to a kernel with target='cuda'")
    regions: list[tuple[int, int, list[int]]] = []
    for (begin, end), index in sorted((_core.byte_bounds(a), i) for i, a in arrays.items()):
        if regions and begin < regions[-1][1]:
            first, last, members = regions.pop()
            regions.append((first, max(last, end), [*members, index]))
        else:
            regions.append((begin, end, [index]))
    copies = {}
    for begin, end, members in regions:
        memory = np.zeros(end - begin, np.uint8)
        for index in members:
            array = arrays[index]
            offset = array.ctypes.data - begin if array.size else 0
            copies[index] = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            copies[index][...] = array
            recording.substitute(index, copies[index])
    return copies
