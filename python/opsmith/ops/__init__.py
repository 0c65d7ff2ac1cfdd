"""Library operators. Each is a kernel: call it alone, or in another kernel, where it is fused."""

from ._activations import erf, gelu, log_softmax, silu, softmax
from ._arithmetic import square_difference, xdivy_grad, zeros_like
from ._attention import attention
from ._convolutions import conv1d, conv2d, conv3d
from ._images import avg_pool, max_pool, resize
from ._indexed import cross_entropy, gather_nd, matrix_diag, one_hot, scatter_nd, segment_sum
from ._norms import batch_norm, layer_norm, rms_norm
from ._transposed import conv_transpose1d, conv_transpose2d, conv_transpose3d

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "erf",
    "gather_nd",
    "gelu",
    "layer_norm",
    "log_softmax",
    "matrix_diag",
    "max_pool",
    "one_hot",
    "resize",
    "rms_norm",
    "scatter_nd",
    "segment_sum",
    "silu",
    "softmax",
    "square_difference",
    "xdivy_grad",
    "zeros_like",
]
