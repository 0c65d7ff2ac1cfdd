from __future__ import annotations

from opsmith import ops

from ...tvm.tensor import KernelOp, Tensor


def zeros_like(input: Tensor) -> Tensor:
    """Zeros with the shape and type of `input`, which is not read."""
    return KernelOp(ops.zeros_like, [input], [(input.shape, input.dtype)]).output(0)
