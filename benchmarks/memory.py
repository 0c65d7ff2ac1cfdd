"""Measures the memory that five operators and attention need beyond their arguments and results."""

import argparse
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import opsmith as om
from opsmith import _testing, ops

from .workloads.workload import results_of

ROWS, COLUMNS = 2048, 1024
DTYPES = ["float16", "float32"]


def ones(dtype: str, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [np.ones(shape, dtype) for shape in shapes]


FULL, ROW, COLUMN = (ROWS, COLUMNS), (1, COLUMNS), (ROWS, 1)

#: An operator, and its arguments for a dtype. The largest array has ROWS * COLUMNS elements.
CASES: dict[str, tuple[Callable[..., Any], Callable[[str], list[Any]]]] = {
    "xdivy_grad": (ops.xdivy_grad, lambda dtype: ones(dtype, FULL, FULL, FULL)),
    "xdivy_grad by rows": (ops.xdivy_grad, lambda dtype: ones(dtype, FULL, COLUMN, FULL)),
    "xdivy_grad by columns": (ops.xdivy_grad, lambda dtype: ones(dtype, FULL, ROW, FULL)),
    "xdivy_grad by both": (ops.xdivy_grad, lambda dtype: ones(dtype, COLUMN, ROW, FULL)),
    "square_difference": (ops.square_difference, lambda dtype: ones(dtype, FULL, COLUMN)),
    "zeros_like": (ops.zeros_like, lambda dtype: ones(dtype, FULL)),
    "matrix_diag": (ops.matrix_diag, lambda dtype: ones(dtype, (32, 256))),
    "scatter_nd": (
        ops.scatter_nd,
        lambda dtype: [np.arange(512)[:, None] * 7 % 300, *ones(dtype, (512, COLUMNS)), FULL],
    ),
}


HEADS, DEPTH = 4, 64
SEQUENCE_LENGTHS = [512, 8192]


class Usage(NamedTuple):
    result_bytes: int
    temporary_bytes: int


def usage(kernel: Callable[..., Any], *args: Any) -> Usage:
    """Counts what opsmith's allocator hands out in a call, and what Python and NumPy allocate."""
    kernel(*args)
    before = _testing.allocator_stats().live_bytes
    _testing.reset_peak()
    tracemalloc.start()
    results = kernel(*args)
    _, by_python = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    after = _testing.allocator_stats()
    result_bytes = sum(each.nbytes for each in results_of(results))
    del results
    kept = _testing.allocator_stats().live_bytes - before
    return Usage(result_bytes, after.peak_bytes - after.live_bytes + kept + by_python)


def attention_usage(length: int, causal: bool) -> Usage:
    q, k, v = ones("float32", *[(1, HEADS, length, DEPTH)] * 3)
    # A kernel of its own, so that the length is a constant whatever was measured before.
    return usage(om.kernel(lambda q, k, v: ops.attention(q, k, v, causal=causal)), q, k, v)


def report_operators() -> None:
    print(f"{'KiB':34}{'largest array':>14}{'results':>10}{'temporaries':>13}")
    for name, (kernel, arguments) in CASES.items():
        for dtype in DTYPES:
            sizes = ROWS * COLUMNS * np.dtype(dtype).itemsize, *usage(kernel, *arguments(dtype))
            largest, results, temporaries = (size / 1024 for size in sizes)
            print(f"{name:24}{dtype:10}{largest:14.0f}{results:10.0f}{temporaries:13.1f}")


def report_attention() -> None:
    title = f"KiB, {HEADS} heads of {DEPTH} in float32"
    print(f"{title:34}{'all scores':>14}{'results':>10}{'temporaries':>13}")
    for name, causal in {"attention": False, "causal attention": True}.items():
        for length in SEQUENCE_LENGTHS:
            sizes = 4 * HEADS * length**2, *attention_usage(length, causal)
            scores, results, temporaries = (size / 1024 for size in sizes)
            print(f"{name:24}{length:<10}{scores:14.0f}{results:10.0f}{temporaries:13.1f}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    report_operators()
    print()
    report_attention()


if __name__ == "__main__":
    main()
