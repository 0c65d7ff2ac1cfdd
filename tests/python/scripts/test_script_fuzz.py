"""Random loop nests, scheduled in several ways, against plain Python.

OPSMITH_FUZZ_SEED is the first seed and OPSMITH_FUZZ_COUNT the number of programs of each kind.
"""

import random

import numpy as np
import pytest
from random_nests import Nest

import opsmith as om
from opsmith._testing import interpreted, with_loop_tiles
from tests.fuzz.seeds import seeds


def check(nest, *kernels):
    print(nest.text)
    theirs = nest.arguments()
    with np.errstate(all="ignore"):
        wanted = [*nest.reference()(*theirs), *theirs]
    for kernel in kernels:
        ours = nest.arguments()
        for got, want in zip([*kernel(*ours), *ours], wanted, strict=True):
            if nest.is_float:
                np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)
            else:
                np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("seed", seeds(50))
def test_random_nest_in_small_tiles(seed):
    nest, draw = Nest(seed), random.Random(seed).choice
    script = om.script(nest.function())
    tiled = with_loop_tiles(script, outer=draw([2, 3, 5]), inner=draw([4, 10, 64]), least_work=0)
    check(nest, interpreted(script), tiled)


@pytest.mark.parametrize("seed", seeds(12))
def test_random_nest_as_planned(seed):
    nest = Nest(1_000_000 + seed, sizes=(4, 37))
    check(nest, om.script(nest.function()))


@pytest.mark.parametrize("seed", seeds(10))
def test_random_nest_on_opencl(seed):
    nest = Nest(2_000_000 + seed, sizes=(9, 37))
    check(nest, om.script(nest.function(), target="opencl"))
