"""Random NumPy programs, on the interpreter and compiled, against NumPy.

OPSMITH_FUZZ_SEED is the first seed and OPSMITH_FUZZ_COUNT the number of programs of each kind. A
failure prints its program; to run that one alone, give its seed and a count of 1.
"""

import numpy as np
import pytest
from comparison import FLOATS, assert_same_values, sharing
from machines import on_each_machine
from random_products import draw_convolution, draw_product
from random_programs import draw_program

import opsmith as om
from opsmith._testing import interpreted
from tests.fuzz.seeds import seeds

pytestmark = pytest.mark.filterwarnings("ignore")  # NumPy's, on NaN and empty slices.


def assert_identical(got, want, label):
    assert_same_values(got, want, label=label)
    if want.dtype in FLOATS:
        zeros = np.asarray(want == 0)
        signs = [np.signbit(np.asarray(each)[zeros]) for each in (got, want)]
        np.testing.assert_array_equal(*signs, err_msg=f"signs of zeros in {label}")


def check_call(program, kernel, call):
    ours, theirs = program.arguments(call), program.arguments(call)
    wanted, results = program.function()(**theirs), kernel(**ours)
    for (name, tolerance), got, want in zip(
        program.tolerances.items(), results, wanted, strict=True
    ):
        assert type(got) is type(want), name
        if tolerance is None:
            assert_identical(got, want, name)
        else:
            ulps, scale = tolerance
            assert_same_values(got, want, min(ulps, 2) if want.itemsize == 2 else ulps, scale, name)
    arrays = [name for name in ours if name != "s"]
    for name in arrays:
        assert_identical(ours[name], theirs[name], f"argument {name}")
    if all(each.size < 5000 for each in (*wanted, *map(theirs.get, arrays))):
        allowed = sharing(wanted, [theirs[name] for name in arrays])
        found = sharing(results, [ours[name] for name in arrays])
        assert all(
            a >= b for rows in zip(allowed, found, strict=True) for a, b in zip(*rows, strict=True)
        )


def check(program, make_kernel):
    print(program)
    kernel = make_kernel(program.function(om.ops))
    for call in range(len(program.calls)):
        with np.errstate(all="ignore"):
            check_call(program, kernel, call)


@pytest.mark.parametrize("seed", seeds(150))
@pytest.mark.parametrize("make_kernel", [interpreted, om.kernel], ids=["interpreted", "compiled"])
def test_random_program(make_kernel, seed):
    check(draw_program(seed), make_kernel)


@pytest.mark.parametrize("seed", seeds(40))
@on_each_machine
def test_random_product(make_kernel, seed):
    check(draw_product(seed), make_kernel)


@pytest.mark.parametrize("seed", seeds(20))
@on_each_machine
def test_random_convolution(make_kernel, seed):
    check(draw_convolution(seed), make_kernel)
