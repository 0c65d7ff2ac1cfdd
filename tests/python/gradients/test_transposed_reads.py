"""The gradient of a read, for random index maps, against counting where each element came from."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opsmith as om
from opsmith._testing import interpreted
from tests.fuzz.seeds import seeds


def random_view(rng, shape):
    """A function that rearranges an array of this shape by affine steps."""
    axis = int(rng.integers(len(shape)))
    size, before = shape[axis], (slice(None),) * axis
    start, step, count = int(rng.integers(size)), int(rng.choice([-3, -1, 1, 2, 3])), size // 2 + 1
    order = tuple(map(int, rng.permutation(len(shape))))
    total = int(np.prod(shape))
    factor = int(rng.choice([each for each in range(1, total + 1) if total % each == 0]))
    views = [
        lambda x: x[(*before, slice(start, None, step))],
        lambda x: x.transpose(order),
        lambda x: x.reshape(factor, -1),
        lambda x: sliding_window_view(x, count, axis),
        lambda x: x.diagonal(0, 0, -1) if x.ndim > 1 else np.broadcast_to(x, (2, *x.shape)),
        lambda x: np.repeat(x, 2, axis),
        lambda x: np.roll(x, start, axis),
        lambda x: np.tile(x, 2),
        lambda x: np.pad(x, (1, 0)),
        lambda x: np.concatenate([x, np.flip(x, axis)], axis),
    ]
    return views[rng.choice(len(views), p=np.array([4, 2, 3, 3, 1, 1, 1, 1, 1, 1]) / 18)]


def expected(function, shape, cotangent):
    sources = function(np.arange(1, np.prod(shape) + 1).reshape(shape))
    totals = np.bincount(sources.ravel(), cotangent.ravel(), np.prod(shape) + 1)
    return totals[1:].reshape(shape)


@pytest.mark.parametrize("seed", seeds(8))
def test_chains_of_views(seed):
    rng = np.random.default_rng(seed)
    for trial in range(25):
        x = np.zeros(rng.integers(1, 9, rng.integers(1, 4)))
        steps, y = [], x
        while len(steps) < 5 and y.size < 400:
            steps.append(random_view(rng, y.shape))
            y = steps[-1](y)
        weights = rng.integers(1, 5, (2, *y.shape[-1:])).astype(float)

        def chain(x, steps=tuple(steps)):
            for step in steps:
                x = step(x)
            return x

        # A product reads its operand in a reduction, which takes the other ways of transposing.
        cotangent = rng.integers(-9, 9, (*y.shape[:-1], 2)).astype(float)
        gradient = om.vjp(lambda x, w: chain(x) @ w.T, 0)
        got = (interpreted(gradient) if trial else gradient)(x, weights, cotangent=cotangent)
        np.testing.assert_array_equal(got, expected(chain, x.shape, cotangent @ weights))


@pytest.mark.parametrize("seed", range(4))
def test_affine_indices_are_gathered(seed):
    rng = np.random.default_rng(seed)
    for _ in range(30):
        extents = tuple(map(int, rng.integers(1, 7, 3)))
        matrix = rng.choice([-2, -1, 0, 0, 0, 1, 1, 2, 3, 6], (2, 3))
        places = np.tensordot(matrix, np.indices(extents), 1)
        offsets = rng.integers(0, 2, 2) - places.min((1, 2, 3))
        places += offsets[:, None, None, None]
        x = np.zeros(places.max((1, 2, 3)) + rng.integers(1, 3, 2))
        rows = tuple(zip(matrix.tolist(), offsets.tolist(), strict=True))

        def read(x, extents=extents, rows=rows):
            def element(i, j, k):
                return x[tuple(a * i + b * j + c * k + d for (a, b, c), d in rows)]

            return om.compute(extents, element)

        cotangent = rng.integers(-9, 9, extents).astype(float)
        want = np.zeros_like(x)
        np.add.at(want, tuple(places), cotangent)
        gradient = interpreted(om.vjp(read, 0))
        np.testing.assert_array_equal(gradient(x, cotangent=cotangent), want)
        assert " into " not in str(gradient._variants[0].runner.graph)


def graph_of(function, *arguments):
    loss = om.grad(lambda *values: np.sin(function(*values)).sum())
    return loss.build(*arguments).source("graph")


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(-1)[::3],
        lambda x: x.T.reshape(4, 3, -1),
        lambda x: np.repeat(x, 3, 1),
        lambda x: np.roll(x, 5),
        lambda x: np.tile(x, (2, 3)),
        lambda x: sliding_window_view(x, (3, 5))[::2, ::3],
        lambda x: om.ops.max_pool(x, (3, 3), 2, 1),
        lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True), 1),
    ],
)
def test_what_can_be_inverted_is_not_scattered(view):
    assert " into " not in graph_of(view, np.zeros((24, 20)))


def test_a_lookup_in_a_large_table_is_scattered():
    table, rows = np.zeros((500, 8)), np.zeros(64, int)
    assert " into " in graph_of(lambda table, rows: table[rows], table, rows)


def test_a_read_under_a_condition_stays_in_range():
    def shifted(x, k):
        return om.compute(k.shape, lambda i: om.where(k[i] < len(x), x[k[i]] ** 2, 0.0)).sum()

    got = om.grad(shifted)(np.arange(1.0, 40), np.array([1, 10**9, 1, 0] * 8))
    np.testing.assert_array_equal(got[:3], [16, 64, 0])


def test_an_index_out_of_range_is_an_error_in_the_gradient_too():
    for size in (3, 300):
        with pytest.raises(IndexError):
            om.grad(lambda x, k: x[k].sum())(np.ones(size), np.full(size, size))


def test_declared_sizes():
    def loss(x):
        return (np.diff(x.reshape(-1)) ** 2).sum() + x.prod(0).sum() + np.cumprod(x, 0).sum()

    built = om.grad(loss).build(om.spec(("n", 3), "float64"))
    for rows in (1, 2, 9):
        x = np.random.default_rng(rows).standard_normal((rows, 3))
        np.testing.assert_allclose(built(x), interpreted(om.grad(loss))(x), rtol=1e-12)
