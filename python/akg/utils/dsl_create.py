"""Helpers for writing operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opsmith._tracing import error

from .. import tvm
from ..tvm import _shapes
from ..tvm.schedule import Buffer
from ..tvm.tensor import Tensor


def produce_shapes(
    shape1: Sequence[Any], shape2: Sequence[Any]
) -> tuple[list[Any], list[Any], list[Any]]:
    """Each shape with leading ones up to their common rank, then the shape they broadcast to."""
    common = _shapes.broadcast(shape1, shape2)
    return _shapes.padded(shape1, len(common)), _shapes.padded(shape2, len(common)), common


def broadcast_gradient_args(x: Sequence[Any], y: Sequence[Any]) -> tuple[list[int], list[int]]:
    """The axes along which the shape `x` is broadcast to meet `y`, and those along which `y` is."""
    x, y, common = produce_shapes(x, y)

    def stretched(shape: Sequence[Any]) -> list[int]:
        return [axis for axis, extent in enumerate(shape) if extent == 1 and common[axis] != 1]

    return stretched(x), stretched(y)


class TensorUtils:
    """Marks results as updates of inputs. The operator returns the binds as `{"binds": binds}`."""

    @staticmethod
    def inplace_set(
        input_tensor: Tensor, output_tensor: Tensor, buffer_name: str = "data_buf"
    ) -> tuple[Tensor, dict[Tensor, Buffer]]:
        """The result to return, and the binds that store it in `input_tensor`."""
        marked = tvm.compute(output_tensor.shape, output_tensor, output_tensor.name)
        buffer = tvm.decl_buffer(input_tensor.shape, input_tensor.dtype, buffer_name)
        return marked, {input_tensor: buffer, marked: buffer}

    @staticmethod
    def inplace_set_tensors(
        input_tensors: Sequence[Tensor],
        output_tensors: Sequence[Tensor],
        buffer_names: Sequence[str] | None = None,
    ) -> tuple[list[Tensor], dict[Tensor, Buffer]]:
        names = buffer_names or [f"data_buf_{i}" for i in range(len(input_tensors))]
        if not len(input_tensors) == len(output_tensors) == len(names):
            cause = "the inputs, the results and the buffer names differ in number"
            raise error(RuntimeError, cause, "give one result for each input")
        pairs = list(map(TensorUtils.inplace_set, input_tensors, output_tensors, names))
        binds = {tensor: buffer for _, each in pairs for tensor, buffer in each.items()}
        return [marked for marked, _ in pairs], binds
