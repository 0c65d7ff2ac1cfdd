"""Every ufunc on every dtype, with the values at the edges of each."""

import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from comparison import BFLOAT16, COMPLEX, DTYPES, FLOATS, assert_same_values, compare

from opsmith._testing import interpreted

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
    - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
SPECIAL = [
    getattr(scipy.special, name)
    for name in "erf erfc expit log_expit logit ndtr xlogy xlog1py entr".split()
]
#: NumPy leaves the sign of a zero from these to the processor.
EITHER_ZERO = {np.maximum, np.minimum, np.fmax, np.fmin, np.nextafter}


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        numbers = [0, 1, 2, 3, 7, 12, 63, 100, info.max - 1, info.max]
        return np.array(numbers + [-1, -2, -18, info.min] * (dtype.kind == "i"), dtype)
    if dtype in COMPLEX:
        parts = [0.0, 0.3, -0.75, 1.5, -2.0]
        return np.array([complex(*each) for each in itertools.product(parts, parts)], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0.0, float(info.smallest_subnormal), 1e-3, 0.5, 1, 2.5, 3, 77, float(info.max), np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan]).astype(dtype)


def operands_for(ufunc, dtype):
    values = edge_values(dtype)
    if ufunc is np.spacing and dtype == BFLOAT16:  # ml_dtypes and NumPy disagree about -0.0.
        return [values[values != 0]]
    if ufunc.nin == 1:
        return [values[values != 0] if ufunc is np.reciprocal and dtype.kind != "f" else values]
    if ufunc is np.ldexp:
        return [values[:, None], np.array([-3000, -140, -3, 0, 5, 200], np.int32)]
    if ufunc is np.power and dtype.kind == "i":
        return [values[:, None], values[values >= 0]]
    return [values[:, None], values]


@pytest.mark.parametrize("ufunc", UFUNCS + SPECIAL, ids=lambda ufunc: ufunc.__name__)
def test_ufunc_on_every_dtype(ufunc):
    kernel = interpreted(lambda *operands: ufunc(*operands))
    for dtype in DTYPES:
        operands = operands_for(ufunc, dtype)
        try:
            with np.errstate(all="ignore"):
                wanted = ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                kernel(*operands)
            continue
        if ufunc in SPECIAL and dtype in COMPLEX:
            with pytest.raises((NotImplementedError, TypeError)):
                kernel(*operands)
            continue
        results = kernel(*operands)
        for got, want in (
            zip(results, wanted, strict=True) if ufunc.nout > 1 else [(results, wanted)]
        ):
            if dtype in COMPLEX:  # Infinite and NaN parts come out in ways that C leaves open.
                np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))
                got, want = (
                    np.where(np.isfinite(want), each, want.dtype.type(0)) for each in (got, want)
                )
            ulps = 1 if want.itemsize <= 2 else 64 if ufunc in SPECIAL or dtype in COMPLEX else 4
            assert_same_values(got, want, ulps, dtype in COMPLEX, str(dtype))
            if want.dtype in FLOATS and dtype != BFLOAT16 and ufunc not in EITHER_ZERO:
                zeros = (want == 0) & (got == 0)
                np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]))


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.less, np.equal, np.bitwise_and])
def test_promotion_of_every_pair(ufunc):
    def function(a, b):
        return ufunc(a, b)

    for first, second in itertools.product(DTYPES, DTYPES):
        a, b = np.array([1, 3, 100]).astype(first), np.array([2, 3, 7]).astype(second)
        compare(interpreted(function), function, lambda a=a, b=b: (a, b), ulps=2)


@pytest.mark.parametrize(
    "number",
    [True, 3, -1, 300, 2**40, 2**63, 0.1, 1e300, 2j, np.int8(3), np.float32(0.1), np.uint64(3)],
)
def test_numbers_are_weak_and_numpy_scalars_strong(number):
    for dtype in DTYPES:
        for function in (
            lambda x, n: (x + n, n - x if x.dtype != bool else x),
            lambda x, n: (x < n, x == n, n <= x),
            lambda x, n: np.where(x == 1, x, n),
        ):
            x = np.array([1, 3, 100]).astype(dtype)
            compare(interpreted(function), function, lambda x=x: (x, number), ulps=1)


def test_int64_and_uint64_compare_exactly():
    a, b = edge_values(np.dtype("int64"))[:, None], edge_values(np.dtype("uint64"))

    def function(a, b):
        return a < b, a == b, a >= b, b < a, b != a

    assert compare(interpreted(function), function, lambda: (a, b))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    values = edge_values(source)
    if source in FLOATS or source in COMPLEX:  # Out of range, C leaves the result undefined.
        values = values[(values.real >= 0) & (values.real < 100)]

    def function(x):
        return [x.astype(dtype) for dtype in DTYPES]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        assert compare(interpreted(function), function, lambda: (values,), ulps=0)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 5, 6, 12, -1, -2, -7, 0.5, -0.5, 2.0, 2.5])
def test_constant_powers(exponent):
    for dtype in ("float32", "float64", "int16"):
        x = edge_values(np.dtype(dtype))
        compare(interpreted(lambda x: x**exponent), lambda x: x**exponent, lambda x=x: (x,), 4, 0)


def test_negative_integer_power_is_an_error_at_run_time():
    power = interpreted(lambda a, b: a**b)
    np.testing.assert_array_equal(power(np.array([2, 3]), np.array([3, 2])), [8, 9])
    with pytest.raises(ValueError, match="negative integer powers"):
        power(np.array([2, 3]), np.array([3, -2]))


@pytest.mark.parametrize(
    "ufunc",
    [each for each in UFUNCS if each.nin == 2 and each.nout == 1 and each is not np.ldexp],
    ids=lambda u: u.__name__,
)
def test_methods(ufunc):
    def at(x):
        ufunc.at(x, [1, -1, 1, 2], x[:4].copy())

    # With AVX-512, NumPy's own power and arctan2 skip terms when they reduce along the fast axis.
    def rows(x):
        return np.asfortranarray(x) if ufunc in (np.power, np.arctan2) else x

    functions = [
        lambda x: (ufunc.reduce(x), ufunc.reduce(rows(x), 1, keepdims=True), ufunc.reduce(x[:1])),
        lambda x: ufunc.reduce(x, None),
        lambda x: ufunc.reduce(x[:0]),
        lambda x: ufunc.reduce(rows(x), 1, initial=1, where=rows(x) != 2),
        lambda x: (ufunc.accumulate(x), ufunc.accumulate(x, -1), ufunc.accumulate(x[:0])),
        lambda x: ufunc.outer(x, x[0]),
        at,
    ]
    # Euclid's algorithm and integer powers take a step for each bit, which is slow to trace.
    is_long = ufunc in (np.gcd, np.lcm, np.power)
    for dtype in ("bool", "int8", "float64", "complex128")[: 2 if is_long else 4]:
        x = np.random.default_rng(0).integers(dtype != "bool", 4, (5, 3)).astype(dtype)
        for function in functions:
            compare(interpreted(function), function, lambda x=x: (x.copy(),), ulps=1000)


def test_halves_round_only_at_casts_and_results():
    x = np.array([2048], np.float16)
    assert interpreted(lambda x: x + 1 + 1)(x) == 2050
    assert interpreted(lambda x: (x + 1).astype(np.float16) + 1)(x) == 2048
    assert interpreted(lambda x: np.ones(4096, x.dtype).sum() + x)(x) == 6144


def test_cast_from_float64_to_half_rounds_once():
    x = np.array([1 + 2**-11 + 2**-40])
    assert interpreted(lambda x: x.astype(np.float16))(x) == np.float16(1 + 2**-10)


def test_a_ufunc_of_another_library_is_not_known_by_its_name():
    from numpy._core._rational_tests import gcd

    with pytest.raises(NotImplementedError, match="gcd is not supported"):
        interpreted(lambda x: gcd(x, x))(np.arange(3))
