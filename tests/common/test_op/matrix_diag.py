from akg import tvm
from akg.tvm.tensor import KernelOp
from opsmith import ops


def matrix_diag(data, out_shape):
    shape = tvm.convert(out_shape)
    return KernelOp(ops.matrix_diag, [data, shape], [(shape, data.dtype)]).output(0)
