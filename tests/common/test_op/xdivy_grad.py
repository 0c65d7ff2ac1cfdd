from akg.tvm.tensor import KernelOp
from akg.utils.dsl_create import broadcast_gradient_args, produce_shapes
from opsmith import ops

__all__ = ["broadcast_gradient_args", "xdivy_grad"]  # The runner takes both from here.


def xdivy_grad(x1, x2, grad):
    """Both gradients have the rank of `grad`. float16 is computed in float32 and rounded once."""
    shape1, shape2, _ = produce_shapes(x1.shape, x2.shape)
    results = [(shape1, x1.dtype), (shape2, x2.dtype)]
    return KernelOp(ops.xdivy_grad, [x1, x2, grad], results).outputs
