from akg.tvm.tensor import KernelOp
from akg.utils.dsl_create import produce_shapes
from opsmith import ops


def square_difference(a, b):
    _, _, shape = produce_shapes(a.shape, b.shape)
    return KernelOp(ops.square_difference, [a, b], [(shape, a.dtype)]).output(0)
