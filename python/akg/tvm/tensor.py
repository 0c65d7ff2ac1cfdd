"""Tensors, and the stages that make them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from opsmith._tracing import error, user_location

from . import _shapes, _types
from ._operators import Arithmetic
from ._walk import subexpressions
from .container import Array
from .expr import Cast, Expr, Read, Var, apply, as_expr


class Operation:
    """A stage: it reads `input_tensors` and makes `outputs`."""

    def __init__(
        self, name: str, reads: Sequence[Tensor], results: Sequence[tuple[Any, str]]
    ) -> None:
        self.name = name
        self.input_tensors = Array(dict.fromkeys(reads))
        self.outputs = [Tensor(self, shape, dtype) for shape, dtype in results]
        self.location = user_location()

    def output(self, index: int) -> Tensor:
        return self.outputs[index]


class PlaceholderOp(Operation):
    def __init__(self, name: str, shape: Any, dtype: str) -> None:
        super().__init__(name, [], [(shape, dtype)])


class ComputeOp(Operation):
    """The element at the indices `axis` is `body[0]`."""

    def __init__(
        self, name: str, shape: Array, axis: Sequence[Var], body: Expr, attrs: dict[str, Any]
    ) -> None:
        reads = [node.tensor for node in subexpressions(body) if isinstance(node, Read)]
        super().__init__(name, reads, [(shape, body.dtype)])
        self.axis, self.body, self.attrs = Array(axis), Array([body]), attrs


class KernelOp(Operation):
    """A call of an opsmith kernel, whose results are given the declared shapes and types.

    An operand is a tensor, or an `Array` of extents, which the kernel receives as a tuple.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        operands: Sequence[Tensor | Array],
        results: Sequence[tuple[Any, str]],
    ) -> None:
        tensors = [each for each in operands if isinstance(each, Tensor)]
        super().__init__(kernel.__name__, tensors, results)
        self.kernel, self.operands = kernel, operands


class Tensor(Arithmetic):
    __iter__ = None  # Python would otherwise index for ever.

    def __init__(self, op: Operation, shape: Any, dtype: str) -> None:
        self.op = op
        self.shape = _shapes.as_shape(shape)
        self.dtype = _types.canonical(dtype)

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def astype(self, dtype: str) -> Tensor:
        return elementwise(partial(Cast, dtype), self, name="cast")

    def __call__(self, *indices: Any) -> Read:
        if len(indices) != self.ndim:
            cause = f"{self} has {self.ndim} axes, and was given {len(indices)} indices"
            raise error(ValueError, cause, "give one index for each axis")
        return Read(self, *(_shapes.as_integer(index, "an index") for index in indices))

    def __getitem__(self, indices: Any) -> Read | TensorSlice:
        return TensorSlice(self, ())[indices]

    def _operate(self, name: str, *operands: Any) -> Tensor:
        return elementwise(partial(apply, name), *operands, name=name)

    def __repr__(self) -> str:
        return f"the {self.dtype} tensor '{self.name}' of shape {self.shape}"


class TensorSlice:
    """A tensor that has only some of its indices yet, as in the `t[i]` of `t[i][j]`."""

    __iter__ = None

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    def __getitem__(self, more: Any) -> Read | TensorSlice:
        indices = (*self.indices, *(more if isinstance(more, Sequence) else [more]))
        if len(indices) < self.tensor.ndim:
            return TensorSlice(self.tensor, indices)
        return self.tensor(*indices)

    def __repr__(self) -> str:
        return f"a slice of {self.tensor}"


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input; float32 by default."""
    return PlaceholderOp(name, shape, dtype or "float32").output(0)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: dict[str, Any] | None = None,
) -> Tensor:
    """The tensor whose elements are `fcompute(*indices)`, which is called once, now."""
    extents = _shapes.as_shape(shape)
    indices = [Var(f"i{axis}") for axis in range(len(extents))]
    return ComputeOp(name, extents, indices, as_expr(fcompute(*indices)), attrs or {}).output(0)


def elementwise(formula: Callable[..., Expr], *operands: Any, name: str) -> Tensor:
    """Applies a scalar formula to tensors, which are broadcast, and to scalars."""

    def element(operand: Any, indices: tuple[Var, ...]) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        own = zip(operand.shape, indices[len(indices) - operand.ndim :], strict=True)
        return operand(*(0 if _shapes.is_one(extent) else index for extent, index in own))

    shapes: list[Sequence[Any]] = [each.shape for each in operands if isinstance(each, Tensor)]
    shape = reduce(_shapes.broadcast, shapes)
    return compute(shape, lambda *i: formula(*(element(each, i) for each in operands)), name)
