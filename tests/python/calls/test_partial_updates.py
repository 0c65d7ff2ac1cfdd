"""Assigning to part of an argument must leave the rest of its memory alone."""

import ctypes
import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsmith as om
from tests.fuzz.seeds import seeds

ROWS = 64


def row(a, i):
    a[i] += 1


def from_another_row(a, i):
    a[i] = a[i + 1][::-1] * 2


def two_rows(a, i):
    a[i] += a[i + 2]
    a[i + 2, 3:-3] = 7


def reversed_steps(a, i):
    a[i + 3 : i : -2, ::3] *= 3
    a[i, 5] = 1


def one_empty(a, i):
    a[i : i + 2] = 5
    a[i + 1 : i] = 9


def popped(a, i):
    old = a[i].copy()
    a[i] = 4
    return old


def read_afterwards(a, i):
    a[i] = 2
    return a.max(0)


def reshaped(a, i):
    a.reshape(-1)[i * a.shape[1] + 5 :][:100] -= 1


def picked(a, i):
    a[i + np.array([0, 3, 1])] += 1


def most_rows(a, i):
    a[i:] = a[i:] + a[i - 1 : -1]


def alternate_rows(a, i):
    a[i::2] += 1


@om.script
def looped(a, i):
    for j in range(a.shape[1]):
        a[i, j] += 1


UPDATES = [
    *(row, from_another_row, two_rows, reversed_steps, one_empty, popped, read_afterwards),
    *(reshaped, picked, most_rows, alternate_rows, looped),
]


def filled(array):
    array[...] = np.arange(array.size).reshape(array.shape) % 13
    return array


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "int16"])
@pytest.mark.parametrize("update", UPDATES, ids=lambda update: update.__name__)
def test_results_are_numpys_as_sizes_and_positions_become_symbolic(update, dtype):
    kernel = om.kernel(update)
    for rows, columns, i in [(ROWS, 40, 9), (ROWS, 40, 11), (70, 33, 20), (9, 200, 4), (90, 7, 2)]:
        got, expected = (filled(np.empty((rows, columns), dtype)) for _ in range(2))
        assert_array_equal(kernel(got, i), getattr(update, "__wrapped__", update)(expected, i))
        assert_array_equal(got, expected)


@pytest.mark.cpu
@pytest.mark.parametrize("rows", [8, ROWS])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("update", UPDATES, ids=lambda update: update.__name__)
def test_rows_that_are_not_assigned_are_never_stored(update, dtype, rows):
    """They are on read-only pages, so a store would end the process."""
    a = filled(np.frombuffer(mmap.mmap(-1, rows * mmap.PAGESIZE), dtype).reshape(rows, -1))
    expected, protect = a.copy(), ctypes.CDLL(None).mprotect
    assert protect(ctypes.c_void_p(a.ctypes.data), 2 * mmap.PAGESIZE, mmap.PROT_READ) == 0
    kernel = om.kernel(update)
    for i in (2, 3, 4):
        kernel(a, i), getattr(update, "__wrapped__", update)(expected, i)
    assert_array_equal(a, expected)


@pytest.mark.cpu
@pytest.mark.parametrize("update", [row, two_rows, popped, picked])
def test_a_small_update_moves_few_bytes(update):
    a = np.zeros((4000, 100))
    launches = om.profile(om.kernel(update), a, 3, seconds=0.01).launches
    assert 0 < sum(each.read_bytes + each.written_bytes for each in launches) < a.nbytes / 100


@pytest.mark.cpu
def test_a_small_update_of_a_large_array_is_explained_as_small():
    explanation = om.kernel(row).build(om.spec((40_000, 100), "float64"), 3).explain()
    assert "on one thread" in explanation and "threaded" not in explanation


def random_statements(rng):
    """Each assigns to a narrow window, from another, and may keep what it sees."""

    def window(rows, columns):
        row_step, column_step = (int(rng.choice([1, 1, 2, -1])) for _ in range(2))
        first, left = (f"i + {rng.integers(6, 12)}" for _ in range(2))
        across = f"{left} : {left} + {columns * column_step} : {column_step}" if columns else ":"
        return f"a[{first} : {first} + {rows * row_step} : {row_step}, {across}]"

    for _ in range(rng.integers(1, 4)):
        rows, columns = rng.integers(4), rng.choice([0, 1, 5])
        target, source = window(rows, columns), window(rows, columns)
        yield rng.choice(
            [
                f"{target} = {source} + 1",
                f"{target} += {source}",
                f"{target} = 3",
                f"{target} = b; b = b + a[i, 7]",
                f"kept.append({target}.copy()); {target} *= 2",
                f"{target} -= 1; kept.append(a[i + 8].copy())",
                "a[i + np.array([7, 9, 7])] += 1",
            ]
        )


@pytest.mark.parametrize("seed", seeds(30))
def test_random_windows(seed):
    rng, names = np.random.default_rng(seed), {"np": np}
    lines = ["def update(a, b, i):", "kept = []", *random_statements(rng), "return kept"]
    exec("\n    ".join(lines), names)
    kernel, dtype = om.kernel(names["update"]), rng.choice(["f2", "f4", "f8", "i4"])
    order = rng.choice(["C", "F"])
    for shape, i in [((80, 40), 1), ((80, 40), 3), ((97, 31), 2), ((30, 30), 0)]:
        got, expected = (filled(np.empty(shape, dtype, order)) for _ in range(2))
        b = np.ones((), dtype)
        for mine, numpys in zip(kernel(got, b, i), names["update"](expected, b, i), strict=True):
            assert_array_equal(mine, numpys, "\n".join(lines))
        assert_array_equal(got, expected, "\n".join(lines))
