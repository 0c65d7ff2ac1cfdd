"""A short way for the commonest call: a primitive ufunc of arrays and real Python numbers.

It builds what `dispatch.call` would, in under half the time, and passes every other call on.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .._core import Expr
from . import dispatch, dtypes, stages, ufuncs
from .array import Array, Number
from .dtypes import DType
from .elementwise import PRIMITIVES
from .operands import as_array
from .sizes import broadcast_shapes
from .tracer import Traced


def call(function: dispatch.Function, /, *args: Any, **kwargs: Any) -> Traced:
    if kwargs or type(function) is not np.ufunc:
        return dispatch.call(function, *args, **kwargs)
    arrays, shapes, keys = [], [], []
    for each in args:
        kind = type(each)
        # A constant array may have to be worked out, and a scalar result has another class.
        if kind is Array and each.view_map.shape and each.buffer.holds_data:
            arrays.append(each)
            shapes.append(each.view_map.shape)
            keys.append(each.dtype)
        else:
            keys.append(each.apparent_type if kind is Number and not each.free else kind)
    rule = _rule(function, *keys) if arrays else None
    if rule is None:
        return dispatch.call(function, *args)
    primitive, types = rule
    operands = [x if type(x) is Array else _number(x, types[i]) for i, x in enumerate(args)]
    shape = broadcast_shapes(shapes)
    layout = stages.elementwise_layout(shape, arrays)
    return ufuncs.tabulate_primitive(primitive, operands, types, shape, arrays, layout)


def _number(value: Traced, dtype: DType) -> Expr:
    is_constant = type(value) is not Number
    return (dtypes.constant(dtype, value) if is_constant else as_array(value, dtype).at(()))[0]


@lru_cache(maxsize=1024, typed=True)
def _rule(ufunc: np.ufunc, *keys: Any) -> tuple[Callable[..., Expr], tuple[DType, ...]] | None:
    """`keys` has the dtype of each array, and the type of anything else."""
    name = ufunc.__name__
    are_plain = all(isinstance(key, np.dtype) or key in (int, float) for key in keys)
    if not are_plain or len(keys) != ufunc.nin or not dispatch.is_traceable(ufunc):
        return None
    types = ufuncs.resolve(ufunc, keys)
    kind = dtypes.kind(types[0])
    # Integers that are compared may have no type that holds both.
    if name in ufuncs.COMPARISONS and kind != "f":
        return None
    return (PRIMITIVES[name, kind], types) if (name, kind) in PRIMITIVES else None
