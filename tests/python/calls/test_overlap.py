"""Arguments that share memory give NumPy's answer, whatever earlier calls looked like."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import opsmith as om
from opsmith import _testing


def add_into(a, b):
    a += b


def write_then_read(a, b):
    a *= 2
    return b + 1


def write_both(a, b):
    a += 1
    b *= a
    return a[1:], b.sum()


PAIRS = {
    "apart": lambda m: (m[0], m[1]),
    "same": lambda m: (m[0],) * 2,
    "equal views": lambda m: (m[0], m[0]),
    "shifted up": lambda m: (m.ravel()[1:7], m.ravel()[:6]),
    "shifted down": lambda m: (m.ravel()[:6], m.ravel()[2:8]),
    "reversed": lambda m: (m[2], m[2, ::-1]),
    "interleaved": lambda m: (m[:, 0], m[:, 1]),
    "crossing": lambda m: (m[2], m[:, 3]),
    "transposed": lambda m: (m, m.T),
    "blocks": lambda m: (m[:4, :4], m[1:5, 2:]),
    "empty": lambda m: (m[:0], m[:0]),
}


@pytest.mark.filterwarnings("ignore:kernel .* has been compiled")
@pytest.mark.parametrize("function", [add_into, write_then_read, write_both])
def test_every_overlap_in_turn(function):
    compiled = om.kernel(function)
    for name in itertools.chain(PAIRS, reversed(PAIRS)):
        memory, reference = (np.arange(36.0).reshape(6, 6) for _ in range(2))
        got, want = compiled(*PAIRS[name](memory)), function(*PAIRS[name](reference))
        np.testing.assert_equal(got, want, err_msg=name)
        assert_array_equal(memory, reference, err_msg=name)


@pytest.mark.parametrize("name", PAIRS)
def test_out_may_overlap_an_argument(name):
    compiled = om.kernel(lambda x: x[::-1] * 2 + x)
    memory, reference = (np.arange(36.0).reshape(6, 6) for _ in range(2))
    (x, out), (x_reference, out_reference) = PAIRS[name](memory), PAIRS[name](reference)
    assert compiled(x, out=out) is out
    out_reference[...] = x_reference[::-1] * 2 + x_reference
    assert_array_equal(memory, reference)


def test_out_may_swap_arguments():
    a, b = np.zeros(3), np.ones(3)
    om.kernel(lambda a, b: (a, b))(a, b, out=(b, a))
    assert (a.tolist(), b.tolist()) == ([1, 1, 1], [0, 0, 0])


def test_an_overlap_that_a_copy_resolves_compiles_nothing():
    compiled = om.kernel(add_into)
    compiled(np.zeros(5), np.zeros(5))
    for shift in (1, 2, 3):
        memory = np.arange(8.0)
        compiled(memory[shift : shift + 5], memory[:5])
        assert_array_equal(memory[shift : shift + 5], 2 * np.arange(5.0) + shift)
    assert compiled.cache_info().compiles == 1


def test_an_argument_may_overlap_a_captured_array():
    table = np.arange(6.0)
    compiled = om.kernel(lambda a: write_then_read(a, table))
    assert_array_equal(compiled(np.ones(3)), np.arange(6.0) + 1)
    assert_array_equal(compiled(table[3:]), [1, 2, 3, 7, 9, 11])


def test_overlap_between_types():
    x = np.arange(1, 5, dtype=np.int32)
    om.kernel(add_into)(x, x.view(np.int16)[:4])
    assert_array_equal(x, [2, 2, 5, 4])
    with pytest.raises(ValueError, match="writes 'a', which shares memory with 'b'"):
        om.kernel(write_then_read)(x, x.view(np.float32))


def test_read_only_targets_are_refused_at_any_call():
    compiled = om.kernel(add_into)
    x = np.zeros(3)
    compiled(x, np.ones(3))
    x.flags.writeable = False
    for other in (np.ones(3), x):
        with pytest.raises(ValueError, match="read-only"):
            compiled(x, other)
    assert_array_equal(x, np.ones(3))


def test_a_read_only_view_of_the_target_may_be_read():
    compiled = om.kernel(lambda b, a: write_then_read(a, b))
    x = np.ones(3)
    assert_array_equal(compiled(np.broadcast_to(x, 3), x), [3, 3, 3])
    with pytest.raises(ValueError, match="read-only"):
        compiled(x, np.broadcast_to(x, 3))


@pytest.mark.filterwarnings("ignore:kernel .* has been compiled")
def test_targets_that_overlap_themselves_are_refused_even_with_symbolic_strides():
    compiled = om.kernel(add_into)
    memory = np.zeros(100)
    for step in (4, 5, 6, 7):
        compiled(as_strided(memory, (3, 3), (8 * step, 8)), 0.0)
    for strides in ((16, 8), (0, 8)):
        with pytest.raises(ValueError, match="overlap one another"):
            compiled(as_strided(memory, (3, 3), strides), 1.0)
    assert not memory.any()


@pytest.mark.filterwarnings("ignore:kernel .* has been compiled")
def test_random_views_of_one_buffer():
    def function(a, b, c):
        before = b + c
        a += c
        b[1:] = a[:-1]
        return before, c * 2

    rng = np.random.default_rng(0)
    compiled = _testing.interpreted(function)
    for _ in range(200):
        parts = list(zip(rng.integers(0, 4, 3) * 5, rng.choice([1, 2, -1], 3), strict=True))
        memory, reference = np.arange(24), np.arange(24)
        got, want = (
            run(*(buffer[start : start + 8][::step][:4] for start, step in parts))
            for run, buffer in ((compiled, memory), (function, reference))
        )
        np.testing.assert_equal((got, memory), (want, reference), err_msg=str(parts))
