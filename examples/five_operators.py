"""Compiles five operators, checks their results against NumPy, and times both."""

import statistics
import time

import numpy as np

from opsmith import ops


def xdivy_grad(x1, x2, grad):
    inverse = np.where(x1 == 0, 0, 1 / x2)
    return inverse * grad, (-x1 * inverse**2 * grad).sum(axis=1, keepdims=True)


def matrix_diag(d):
    n = d.shape[-1]
    result = np.zeros((*d.shape, n), d.dtype)
    result[..., range(n), range(n)] = d
    return result


def scatter_nd(indices, updates, shape):
    result = np.zeros(shape, updates.dtype)
    result[indices[:, 0]] = updates  # The indices are distinct, so np.add.at would only be slower.
    return result


def milliseconds(function, args):
    start = time.perf_counter()
    function(*args)
    return (time.perf_counter() - start) * 1e3


def main():
    rng = np.random.default_rng(0)

    def data(*shape):
        return rng.uniform(0.5, 1.5, shape).astype(np.float32)

    rows = rng.permutation(16384)[:4096, None]
    cases = [
        (ops.xdivy_grad, xdivy_grad, (data(2048, 1024), data(2048, 1), data(2048, 1024))),
        (ops.square_difference, lambda a, b: np.square(a - b), (data(1280, 1024), data(1280, 1))),
        (ops.zeros_like, np.zeros_like, (data(2048, 1024),)),
        (ops.matrix_diag, matrix_diag, (data(64, 256),)),
        (ops.scatter_nd, scatter_nd, (rows, data(4096, 256), (16384, 256))),
    ]

    print(f"{'times in ms':20}{'first call':>12}{'opsmith':>10}{'NumPy':>10}{'speed-up':>10}")
    for operator, reference, args in cases:
        first = milliseconds(operator, args)  # This call compiles.
        found, expected = operator(*args), reference(*args)
        pairs = zip(found, expected, strict=True) if type(found) is tuple else [(found, expected)]
        for result, wanted in pairs:
            np.testing.assert_allclose(result, wanted, rtol=1e-5, strict=True)
        ours, theirs = (
            statistics.median(milliseconds(function, args) for _ in range(50))
            for function in (operator, reference)
        )
        print(f"{operator.__name__:20}{first:12.1f}{ours:10.3f}{theirs:10.3f}{theirs / ours:9.1f}x")
    print("Every result matches NumPy's.")


if __name__ == "__main__":
    main()
