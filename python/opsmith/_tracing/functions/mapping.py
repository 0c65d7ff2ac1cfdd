"""Applying the user's function to each element or row. It is traced once, at an open index."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import dtypes
from ..dispatch import Function, implements, xp
from ..errors import unsupported
from ..notation import Axis, close
from ..numbers import weakened
from ..operands import as_array, as_axis
from ..tracer import Traced


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Function, axis: int, arr: Traced, *args: Any, **kwargs: Any) -> Traced:
    array = as_array(arr)
    axis = as_axis(axis, array.ndim)
    rows = xp.moveaxis(array, axis, -1)
    index = [Axis(extent, "row") for extent in rows.shape[:-1]]
    result = close(index, as_array(func1d(rows[tuple(index)], *args, **kwargs)))
    added = result.ndim - len(index)
    return xp.moveaxis(result, range(len(index), result.ndim), range(axis, axis + added))


@implements(np.vectorize)
def vectorize(pyfunc: Function, otypes: Any = None, doc: Any = None, **options: Any) -> Function:
    if options.get("excluded") or options.get("signature"):
        raise unsupported("numpy.vectorize with excluded= or signature=", "use opsmith.compute")

    def vectorized(*args: Traced) -> Traced:
        arrays = xp.broadcast_arrays(*args)
        index = [Axis(extent, "i") for extent in arrays[0].shape]
        found = pyfunc(*(weakened(array[tuple(index)]) for array in arrays))
        values = found if isinstance(found, tuple) else (found,)
        types = [None] * len(values) if otypes is None else map(dtypes.supported, otypes)
        results = [close(index, as_array(*each)) for each in zip(values, types, strict=True)]
        return tuple(results) if values is found else results[0]

    return vectorized
