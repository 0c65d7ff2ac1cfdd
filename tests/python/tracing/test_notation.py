"""`compute`, `axis` and the reductions over an axis."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsmith as om
from opsmith._testing import interpreted


@pytest.fixture(params=[interpreted, om.kernel], ids=["interpreted", "compiled"])
def kernel(request):
    return request.param


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def test_correlation_at_changing_sizes(kernel):
    @kernel
    def correlate(x, w):
        k = om.axis(w.shape[0])
        return om.compute(x.shape[0] - w.shape[0] + 1, lambda i: om.sum(x[i + k] * w[k], over=k))

    for n, taps in [(9, 3), (40, 5), (33, 2), (7, 7), (4, 1)]:
        x, w = whole(n), whole(taps)
        assert_array_equal(correlate(x, w), np.correlate(x, w), strict=True)
    assert correlate.cache_info().compiles == 3


def test_nested_reductions_and_shared_axes(kernel):
    @kernel
    def function(a, b):
        j, k = om.axis(b.shape[0]), om.axis(a.shape[1])
        nearest = om.compute(
            len(a), lambda i: om.min(om.sum(abs(a[i, k] - b[j, k]), over=k), over=j)
        )
        return (
            nearest,
            om.max(b[j, k], over=(j, k)),
            om.sum(b[j, k] - om.max(b[j, k], over=k), over=(k, j)),
        )

    a, b = whole(7, 3), whole(5, 3)
    nearest, top, total = function(a, b)
    assert_array_equal(nearest, abs(a[:, None] - b).sum(2).min(1))
    assert (top, total) == (b.max(), (b - b.max(1, keepdims=True)).sum())


def test_numpy_on_rows_and_compute_within_compute(kernel):
    @kernel
    def function(a, b):
        gram = om.compute((len(a), len(b)), lambda i, j: (a[i] * b[j]).sum() + a[i] @ b[j])
        return gram, om.compute(len(a), lambda i: om.compute(3, lambda j: a[i][j] * j)[::-1].max())

    a, b = whole(4, 3), whole(5, 3)
    gram, best = function(a, b)
    assert_array_equal(gram, 2 * a @ b.T)
    assert_array_equal(best, (a * np.arange(3)).max(1), strict=True)


def test_the_arm_not_taken_is_not_loaded(kernel):
    @kernel
    def function(x, rows):
        n, k = len(x), om.axis(2)
        shifted = om.compute(n + 2, lambda i: om.where((i > 0) & (i <= n), x[i - 1], -1))
        picked = om.compute(len(rows), lambda i: np.where(rows[i] < n, x[rows[i]], 0))
        return (
            shifted,
            picked,
            om.compute(n, lambda i: om.where(i > 0, om.sum(x[i - k], over=k), 0)),
        )

    shifted, picked, pairs = function(np.array([1.0, 2, 4]), np.array([2, 2**40, 0]))
    assert (shifted.tolist(), picked.tolist()) == ([-1, 1, 2, 4, -1], [4, 0, 1])
    assert pairs.tolist() == [0, 3, 6]


@pytest.mark.parametrize("shift", [-1, 1])
def test_an_index_out_of_range_raises_and_does_not_wrap(kernel, shift):
    with pytest.raises(IndexError, match="out of bounds"):
        kernel(lambda x: om.compute(x.shape, lambda i: x[i + shift]))(whole(5))


def test_types_and_degenerate_axes(kernel):
    @kernel
    def function(x, z):
        k, one, none = om.axis(len(x)), om.axis(1), om.axis(0)
        return (
            om.sum(x[k], over=k),
            om.max(x[k], over=k),
            om.sum(z[k] * 1j, over=k),
            om.sum(x[one], over=one),
            om.prod(x[none], over=none),
            om.sum(2.0, over=k),
            *om.compute(2, lambda i: (i, i * 0.5), np.float16),
            om.compute((), lambda: x[0]),
        )

    x, z = np.full(3, 100, np.int8), np.full(3, 1 + 2j, np.complex64)
    wanted = [
        x.sum(),
        x.max(),
        1j * z.sum(),
        x[:1].sum(),
        x[:0].prod(),
        6.0,
        *np.float16([[0, 1], [0, 0.5]]),
        x[0],
    ]
    for got, want in zip(function(x, z), wanted, strict=True):
        assert_array_equal(got, want, strict=True)
