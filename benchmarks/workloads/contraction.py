"""Matrix products, attention and a convolution, with what surrounds them in a network."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .fused import gelu, softmax
from .workload import Workload, normal


def product(xp, a, b):
    return a @ b


def linear_gelu(xp, x, w, bias):
    return gelu(xp, x @ w.T + bias)


def attention(xp, q, k, v):
    return softmax(xp, q @ k.mT * 0.125) @ v


def conv2d(x, w, stride=1, padding=0, groups=1):
    """The quickest way in NumPy: copy out the windows, then multiply matrices."""
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    batch, _, height, width = windows.shape[:4]
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(batch, groups, -1, height * width)
    return (w.reshape(groups, len(w) // groups, -1) @ columns).reshape(batch, -1, height, width)


WORKLOADS = [
    Workload("matmul_1024", product, normal((1024, 1024), (1024, 1024))),
    Workload(
        "linear_gelu",
        linear_gelu,
        normal((128, 768), (3072, 768), (3072,), sigma=0.2),
        {
            "torch": lambda torch, x, w, bias: torch.nn.functional.gelu(
                torch.nn.functional.linear(x, w, bias), approximate="tanh"
            )
        },
    ),
    Workload("matvec", product, normal((4096, 4096), (4096,))),
    Workload("small_batched_matmul", product, normal((2048, 16, 16), (2048, 16, 16))),
    Workload(
        "attention",
        attention,
        normal(*[(1, 12, 512, 64)] * 3),
        {"torch": lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv)},
    ),
    Workload(
        "conv3x3_relu",
        lambda _, x, w: np.maximum(conv2d(x, w), 0),
        normal((4, 64, 58, 58), (64, 64, 3, 3)),
        {
            "torch": lambda torch, x, w: torch.nn.functional.conv2d(x, w).relu_(),
            "jax": lambda jax, x, w: jax.nn.relu(jax.lax.conv(x, w, (1, 1), "VALID")),
            "opsmith": lambda om, x, w: np.maximum(om.ops.conv2d(x, w), 0),
        },
    ),
]
