"""Sizes and scalars stay run-time values, and long programs cost no more than their length."""

import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opsmith as om
from opsmith._testing import interpreted


def update_interior(x):
    y = x.copy()
    y[1:-1, ::2] += x[2:, ::2] - x[:-2, ::2]
    return y


ANY_SIZE = [
    update_interior,
    lambda x: x[-3:][::-2] * np.arange(x.shape[1]) / math.sqrt(len(x) + 1),
    lambda x: x.T.reshape(-1).cumsum() + x.size,
    lambda x: np.pad(np.roll(x, 2, 0), 1) + np.eye(len(x) + 2, x.shape[1] + 2),
    lambda x: np.concatenate([x, np.tile(x, (2, 1)), np.repeat(x, 2, 0)]).sum(0),
    lambda x: np.tril(x @ x.T).trace() + np.diff(x).sum() + x[x > 0].sum(),
    lambda x: np.linspace(0, 1, len(x))[:, None] * (x - x.mean(0)) / (1 + x.var(1, keepdims=True)),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", ANY_SIZE)
def test_one_built_kernel_serves_every_size(function):
    built = interpreted(function).build(om.spec(("m", "n"), "float64"))
    for shape in [(5, 4), (1, 1), (2, 7), (0, 3), (3, 0), (9, 1)]:
        x = np.random.default_rng(0).standard_normal(shape)
        assert_allclose(built(x), function(x), atol=1e-12, strict=True)


def test_a_declared_size_has_no_value():
    with pytest.raises(TypeError, match="spec leaves it open"):
        interpreted(lambda x: [row * 2 for row in x]).build(om.spec(("n", 2), "float32"))


def test_lengths_steps_and_rates_compile_nothing_new():
    def step(x, rate, count):
        scale = rate * math.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        return x[1:] - scale * x[:-1] ** (1 + rate) / len(x)

    kernel = interpreted(step)
    for count in range(1, 60):
        arguments = np.linspace(1, 2, count + 1, dtype=np.float32), 1 / (count + 2), count
        assert_allclose(kernel(*arguments), step(*arguments), rtol=1e-5, strict=True)
    assert kernel.cache_info().compiles == 2


@pytest.mark.filterwarnings("ignore:.*compiled")
def test_python_ints_never_overflow():
    kernel = interpreted(lambda x, n: x * (n * n * n * n % 1000))
    for n in (3, 4, 5, 2**20 + 7, 2**40 + 1, 6):
        assert kernel(np.ones(1), n) == n**4 % 1000


def test_a_symbolic_int_is_checked_against_the_dtype_at_each_call():
    kernel = interpreted(lambda x, n: x + n)
    assert [kernel(np.ones(1, np.uint8), n)[0] for n in (1, 2, 255)] == [2, 3, 0]
    with pytest.raises(OverflowError):
        kernel(np.ones(1, np.uint8), 256)


def test_a_reshape_is_a_view_exactly_when_numpys_is():
    def clear(x):
        x.T.reshape(x.shape)[...] = 0

    kernel = interpreted(clear)
    for shape in [(2, 4, 4), (9, 33, 5), (2, 4, 8), (3, 4, 8)]:
        ours, theirs = (np.ones((shape[1], shape[0], shape[2])).swapaxes(0, 1) for _ in range(2))
        kernel(ours)
        clear(theirs)
        assert_array_equal(ours, theirs)


def test_results_take_the_order_that_their_full_operands_share():
    fortran, plain = np.ones((3, 4), order="F"), np.ones((3, 4))
    assert interpreted(lambda a, v: np.exp(a) * v + a)(fortran, plain[0]).flags.f_contiguous
    assert interpreted(lambda a, b: a + b)(fortran, plain).flags.c_contiguous
    assert interpreted(lambda a: a[:, [0, 1]] + 1)(plain).flags.c_contiguous
    assert interpreted(lambda a, v: a[:, :, None] * v)(fortran, plain[0]).flags.c_contiguous


def test_work_and_stack_depth_grow_no_faster_than_the_program():
    def program(x, steps):
        state, rest, rows = x[:4].copy(), x, []
        for _ in range(int(steps[0])):
            rest = rest[1:]
            state[1:] += 0.5 * (state[:-1] - state[1:]) * rest[0]
            rows.append(state.sum())
        return np.stack(rows)

    def cost(count):
        calls = depth = deepest = 0

        def count_calls(frame, event, argument):
            nonlocal calls, depth, deepest
            depth += {"call": 1, "return": -1}.get(event, 0)
            calls, deepest = calls + 1, max(deepest, depth)

        x = np.ones(count + 4)
        kernel = interpreted(lambda x: program(x, [count]))
        sys.setprofile(count_calls)
        try:
            result = kernel(x)
        finally:
            sys.setprofile(None)
        assert_array_equal(result, np.full(count, 4.0))
        return calls, deepest

    (few, shallow), (many, deep) = cost(30), cost(300)
    assert many < 11 * few
    assert deep < shallow + 10
