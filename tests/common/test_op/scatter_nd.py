from akg import tvm
from akg.tvm.tensor import KernelOp
from opsmith import ops


def scatter_nd(indices, updates, shape):
    shape = tvm.convert(shape)
    return KernelOp(ops.scatter_nd, [indices, updates, shape], [(shape, updates.dtype)]).output(0)
