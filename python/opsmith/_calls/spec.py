"""`opsmith.spec`: an array's shape and dtype, without its data."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._tracing import error


@dataclass(frozen=True)
class Spec:
    """The shape and dtype of an array argument. A size that is a name may have any value."""

    shape: tuple[int | str, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def spec(shape: Iterable[SupportsIndex | str] | SupportsIndex | str, dtype: DTypeLike) -> Spec:
    """Describes an array for `Kernel.build`, as in `spec(("n", 768), "float32")`.

    A size that is a string may have any value, the same wherever that string appears.
    """
    is_one_size = isinstance(shape, str) or getattr(shape, "ndim", None) == 0
    sizes = shape if isinstance(shape, Iterable) and not is_one_size else (shape,)
    checked = tuple(_size(size) for size in sizes)
    if len(checked) > _core.MAX_RANK:
        raise error(
            ValueError,
            f"a spec has {len(checked)} axes, and the limit is {_core.MAX_RANK}",
            "merge some of them",
        )
    return Spec(checked, _dtype(dtype))


def _size(size: object) -> int | str:
    remedy = "use an int that is not negative, or a name such as 'n' for a size that varies"
    # A check against the protocol is slow, so an int stops short of it.
    if isinstance(size, bool) or not isinstance(size, (int, str, SupportsIndex)):
        raise error(TypeError, f"a spec has the size {size!r}", remedy)
    checked = size if isinstance(size, str) else operator.index(size)
    if checked == "" or (isinstance(checked, int) and not 0 <= checked <= _core.MAX_SYMBOLIC_SIZE):
        raise error(ValueError, f"a spec has the size {size!r}", remedy)
    return checked


def _dtype(given: DTypeLike) -> np.dtype[Any]:
    if isinstance(given, str) and given == "bfloat16":
        import ml_dtypes

        given = ml_dtypes.bfloat16
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or not _core.is_supported_dtype(dtype):
        raise error(
            TypeError,
            f"a spec has the dtype {given!r}",
            "use a bool, integer, float or complex type of ordinary width, such as 'float32'",
        )
    return dtype
