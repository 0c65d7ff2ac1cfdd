"""Bare products and convolutions of many shapes, beside the libraries under NumPy and PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .contraction import conv2d, product
from .workload import Inputs, Workload

#: Random numbers repeat after this many, as drawing them all would outlast the timings. A prime.
PERIOD = 65521


@dataclass(frozen=True)
class Case(Workload):
    seconds: float = 0.15

    def check(self, function: Callable[..., Any]) -> None:
        """Compares with NumPy in the same precision, which is quick at any of these sizes."""
        arrays = self.arrays()
        got, want = function(*arrays), self.formula(np, *arrays)
        np.testing.assert_equal((got.dtype, got.shape), (want.dtype, want.shape))
        tolerance = 200 * np.finfo(want.dtype).eps * np.abs(want).max()
        np.testing.assert_array_less(np.nan_to_num(np.abs(got - want).max(), nan=np.inf), tolerance)


def drawn(*shapes: tuple[int, ...], dtype: str = "float32") -> Inputs:
    return lambda rng: [np.resize(rng.standard_normal(PERIOD, dtype), shape) for shape in shapes]


def matmul(name, a, b, formula=product, dtype="float32"):
    return Case(name, formula, drawn(a, b, dtype=dtype), peers=("numpy", "torch"))


def by_transposed(xp, a, b):
    return a @ b.mT


def linear(name, tokens, inputs, outputs, layout):
    """`layout` is "io" for weights [in, out], as GPT-2 keeps them, or "oi" for BERT's."""
    name = f"{name}_{'x'.join(map(str, tokens))}_{layout}"
    if layout == "io":
        return matmul(name, (*tokens, inputs), (inputs, outputs))
    return matmul(name, (*tokens, inputs), (outputs, inputs), by_transposed)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def conv(name, batch, inputs, outputs, image, window, stride=1, groups=1, nhwc=False):
    """NumPy has no convolution, so it only checks the result."""
    options = {"stride": stride, "padding": window // 2, "groups": groups}
    plain = drawn((batch, inputs, image, image), (outputs, inputs // groups, window, window))
    return Case(
        name + "_nhwc" * nhwc,
        lambda _, x, w: conv2d(x, w, **options),
        (lambda rng: list(map(channels_last, plain(rng)))) if nhwc else plain,
        {
            "torch": lambda torch, x, w: torch.nn.functional.conv2d(x, w, **options),
            "opsmith": lambda om, x, w: om.ops.conv2d(x, w, **options),
        },
        peers=("torch",),
    )


TRANSFORMERS = [
    linear("bert_qkv", (8,), 768, 768, "oi"),
    linear("bert_qkv", (128,), 768, 768, "oi"),
    linear("bert_qkv", (512,), 768, 768, "oi"),
    linear("bert_up", (1,), 768, 3072, "oi"),
    linear("bert_up", (512,), 768, 3072, "oi"),
    linear("bert_down", (128,), 3072, 768, "oi"),
    linear("bert_down", (4, 128), 3072, 768, "oi"),
    matmul("bert_scores_128", (8, 12, 128, 64), (8, 12, 128, 64), by_transposed),
    matmul("bert_scores_512", (1, 12, 512, 64), (1, 12, 512, 64), by_transposed),
    matmul("bert_context_512", (1, 12, 512, 512), (1, 12, 512, 64)),
    linear("gpt2_qkv", (1,), 768, 2304, "io"),
    linear("gpt2_qkv", (128,), 768, 2304, "io"),
    linear("gpt2_proj", (8,), 768, 768, "io"),
    linear("gpt2_up", (8,), 768, 3072, "io"),
    linear("gpt2_up", (8, 32), 768, 3072, "io"),
    linear("gpt2_down", (1,), 3072, 768, "io"),
    linear("gpt2_down", (512,), 3072, 768, "io"),
    linear("gpt2_vocabulary", (1,), 768, 50257, "oi"),
    linear("gpt2_vocabulary", (32,), 768, 50257, "oi"),
    matmul("gpt2_scores_1", (1, 12, 1, 64), (1, 12, 1024, 64), by_transposed),
]

# The number in a name is the height and width of the input.
CONVOLUTIONS = [
    conv("resnet_stem_b1", 1, 3, 64, 224, 7, stride=2),
    conv("resnet_stem_b8", 8, 3, 64, 224, 7, stride=2),
    conv("resnet_stem_b1", 1, 3, 64, 224, 7, stride=2, nhwc=True),
    conv("resnet_1x1_56_b1", 1, 64, 256, 56, 1),
    conv("resnet_1x1_28_b8", 8, 512, 128, 28, 1),
    conv("resnet_1x1_14_b8", 8, 256, 1024, 14, 1, nhwc=True),
    conv("resnet_1x1_7_b1", 1, 2048, 512, 7, 1),
    conv("resnet_3x3_56_b1", 1, 64, 64, 56, 3),
    conv("resnet_3x3_56_b8", 8, 64, 64, 56, 3, nhwc=True),
    conv("resnet_3x3_28_b1", 1, 128, 128, 28, 3, nhwc=True),
    conv("resnet_3x3_14_b8", 8, 256, 256, 14, 3),
    conv("resnet_3x3_7_b1", 1, 512, 512, 7, 3),
    conv("resnet_3x3_s2_56_b8", 8, 128, 128, 56, 3, stride=2),
    conv("resnet_3x3_s2_28_b1", 1, 256, 256, 28, 3, stride=2, nhwc=True),
    conv("resnet_down_28_b1", 1, 512, 1024, 28, 1, stride=2),
    conv("depthwise_3x3_b8", 8, 144, 144, 56, 3, groups=144),
    conv("depthwise_3x3_b1", 1, 384, 384, 14, 3, groups=384, nhwc=True),
    conv("depthwise_5x5_s2", 1, 144, 144, 56, 5, stride=2, groups=144),
]

OTHER_SHAPES = [
    matmul("square_64", (64, 64), (64, 64)),
    matmul("square_256", (256, 256), (256, 256)),
    matmul("square_2048", (2048, 2048), (2048, 2048)),
    matmul("odd_small", (97, 131), (131, 61)),
    matmul("odd_large", (1001, 769), (769, 1153)),
    matmul("transposed_left", (768, 512), (768, 640), lambda _, a, b: a.T @ b),
    matmul("transposed_both", (768, 512), (640, 768), lambda _, a, b: a.T @ b.T),
    matmul("strided_operands", (600, 800), (400, 1050), lambda _, a, b: a[::2, ::2] @ b[:, ::3]),
    matmul("long_inner", (32, 100_000), (100_000, 32)),
    matmul("short_inner", (1024, 8), (8, 1024)),
    matmul("tall_thin", (65_536, 32), (32, 16)),
    matmul("short_wide", (16, 64), (64, 32_768)),
    matmul("batch_of_3x3", (100_000, 3, 3), (100_000, 3, 3)),
    matmul("batch_of_8x8", (8192, 8, 8), (8192, 8, 8)),
    matmul("batch_of_32x32", (512, 32, 32), (512, 32, 32)),
    matmul("matrix_vector", (2000, 3000), (3000,)),
    matmul("vector_matrix", (2000,), (2000, 3000)),
    matmul("f64_1024", (1024, 1024), (1024, 1024), dtype="float64"),
    matmul("f64_odd", (301, 257), (257, 199), dtype="float64"),
    matmul("f64_matrix_vector", (2048, 2048), (2048,), dtype="float64"),
]

WORKLOADS = [*TRANSFORMERS, *CONVOLUTIONS, *OTHER_SHAPES]
