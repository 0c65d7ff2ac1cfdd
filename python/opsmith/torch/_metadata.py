"""What an FX node says of its value, read without adding guards to the graph."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from .._tracing import Size
from .._tracing.dtypes import DType
from .._tracing.layouts import Order, dense_strides, stride_order
from .._tracing.sizes import extreme

#: A `torch.fx.Node`.
Node: TypeAlias = Any
#: An int, or a SymPy expression in the graph's size symbols.
Formula: TypeAlias = Any
Symbol: TypeAlias = Any

DTYPES = {
    getattr(torch, name): name
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
}


@functools.cache
def numpy_dtype(dtype: Any) -> DType:
    if dtype is torch.bfloat16:
        import ml_dtypes  # noqa: F401  Teaches NumPy the name.
    return np.dtype(DTYPES[dtype])


def value_of(node: Node) -> Any:
    """A fake tensor, a symbolic number, a sequence of those, or None."""
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def formula(size: Any) -> Formula:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_Integer else expression


def symbols_in(size: Formula) -> set[Symbol]:
    return set() if isinstance(size, int) else set(size.free_symbols)


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else int(size.node.hint)


class TensorType(NamedTuple):
    dtype: Any
    shape: tuple[Formula, ...]


def type_of(tensor: Any) -> TensorType:
    return TensorType(tensor.dtype, tuple(map(formula, tensor.shape)))


def order_of(tensor: Any) -> Order:
    """The axes from slowest to fastest. Those of extent one stay where they are."""
    return stride_order(type_of(tensor).shape, tuple(map(_hint, tensor.stride())))


def is_dense(tensor: Any) -> bool:
    shape, strides = tuple(map(_hint, tensor.shape)), map(_hint, tensor.stride())
    triples = zip(shape, strides, dense_strides(shape, 1, order_of(tensor)), strict=True)
    return all(n == 1 or a == b for n, a, b in triples)


# By the name of the SymPy class. Each takes ints or the tracer's symbolic ones.
_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural"), lambda a, n: math.prod([a] * n)),
    "Max": functools.partial(extreme, "max"),
    "Min": functools.partial(extreme, "min"),
}


def can_evaluate(size: Formula, known: Mapping[Symbol, Any]) -> bool:
    if isinstance(size, int) or size.is_Integer or size in known:
        return True
    name = type(size).__name__
    if name.startswith("Pow") and not (size.args[1].is_Integer and size.args[1] >= 0):
        return False
    return name in _OPERATIONS and all(can_evaluate(each, known) for each in size.args)


def evaluate(size: Formula, values: dict[Formula, Size]) -> Size:
    """Given the values of its symbols, to which those of its parts are added."""
    if isinstance(size, int) or size.is_Integer:
        return int(size)
    if size not in values:
        operands = (evaluate(each, values) for each in size.args)
        values[size] = functools.reduce(_OPERATIONS[type(size).__name__], operands)
    return values[size]


def evaluate_all(sizes: Sequence[Formula], values: dict[Formula, Size]) -> tuple[Size, ...]:
    return tuple(evaluate(size, values) for size in sizes)
