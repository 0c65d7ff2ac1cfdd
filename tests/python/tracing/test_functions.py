"""Each program of cases.py against NumPy, at sizes that change and so become symbolic."""

import ast
import collections
import math

import numpy as np
import pytest
from cases import CASES
from comparison import compare
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial
from scipy import special, stats

import opsmith as om
from opsmith._testing import interpreted

SIZES = [(4, 5), (6, 7), (9, 3), (7, 7), (2, 2), (1, 4), (3, 1), (0, 3), (2, 0)]
IMPORTS = (
    *(collections, math, special, stats, sliding_window_view),
    *(chebyshev, hermite, hermite_e, laguerre, legendre, polynomial),
)
GLOBALS = {"np": np} | {each.__name__.rpartition(".")[2]: each for each in IMPORTS}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on empty slices.


def arguments(m, n):
    rng = np.random.default_rng([m, n])
    a, b, f, g, h = rng.standard_normal((5, m, n))
    return {
        "a": a.copy(),
        "b": b.copy(),
        "f": np.asfortranarray(f, np.float32),
        "t": rng.standard_normal((3, m, n)),
        "g": np.where(g > 0.7, np.nan, g),
        "z": f + 1j * h,
        "h": np.round(4 * h).astype(np.float16),
        "i": rng.integers(-3, 4, (m, n), np.int32),
        "p": rng.random((m, n)) < 0.5,
        "o": np.array(rng.standard_normal()),
        "v": rng.standard_normal(n),
        "u": rng.standard_normal(m),
        "k": rng.integers(-n, max(n, 1), m),
        "s": 0.3 * m + 0.1,
        "c": m,
    }


def as_function(case):
    """The program as a function of the arguments that it names, and their names."""
    body = ast.parse(case).body
    used = {node.id for line in body for node in ast.walk(line) if isinstance(node, ast.Name)}
    names = [name for name in arguments(0, 0) if name in used]
    lines = [ast.unparse(line) for line in body]
    if isinstance(body[-1], ast.Expr):
        lines[-1] = f"return {lines[-1]}"
    namespace = dict(GLOBALS)
    exec(f"def program({', '.join(names)}): {'; '.join(lines)}", namespace)
    return namespace["program"], names


def compare_at(kernel, function, names, size):
    return compare(kernel, function, lambda: [*map(arguments(*size).get, names)], ulps=256)


@pytest.mark.parametrize("case", CASES)
def test_as_numpy_at_every_size(case):
    function, names = as_function(case)
    kernel = interpreted(function)
    for size in SIZES:
        compare_at(kernel, function, names, size)


@pytest.mark.parametrize("case", CASES)
def test_compiled(case):
    function, names = as_function(case)
    compare_at(om.kernel(function), function, names, (19, 21))


def test_match_sees_the_classes_that_tracers_stand_for():
    def kind(x):
        match x:
            case np.ndarray():
                return "array"
            case np.floating():
                return "scalar"

    x = np.ones(3)
    assert interpreted(lambda x: (kind(x), kind(x.sum()), kind(len(x))))(x) == (
        "array",
        "scalar",
        None,
    )


def test_grids_round_as_numpys_do():
    def grids(x):
        return np.linspace(-1, 1, len(x)), np.arange(-1, 1, 2 / len(x))

    for got, want in zip(om.kernel(grids)(np.ones(4131)), grids(np.ones(4131)), strict=True):
        np.testing.assert_array_equal(got, want)
