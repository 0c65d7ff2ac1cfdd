"""None of the five operators allocates a temporary anywhere near the size of its arrays."""

import numpy as np
import pytest

import opsmith as om
from benchmarks.memory import CASES, COLUMNS, DTYPES, FULL, ROWS, usage


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_no_full_size_temporary(case, dtype):
    kernel, arguments = CASES[case]
    full_size = ROWS * COLUMNS * np.dtype(dtype).itemsize
    assert usage(kernel, *arguments(dtype)).temporary_bytes < full_size / 4


def test_the_measure_sees_a_temporary():
    x = np.ones(FULL, "float32")
    looked_up = om.kernel(lambda x, places: x.cumsum().take(places))
    assert usage(looked_up, x, np.arange(4)).temporary_bytes >= x.nbytes
    assert usage(lambda x: (x + 1).sum(), x).temporary_bytes >= x.nbytes
