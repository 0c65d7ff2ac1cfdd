"""Runs a function with NumPy and as a kernel, and compares everything that a caller can see."""

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
COMPLEX = [np.dtype("complex64"), np.dtype("complex128")]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS, *COMPLEX]
#: NumPy's own errors, most specific first.
ERRORS = (IndexError, OverflowError, ZeroDivisionError, ValueError, TypeError)


def is_inexact(dtype):
    return dtype in FLOATS or dtype in COMPLEX


def assert_same_values(got, want, ulps=0, scale=0, label=""):
    """Floats may be off by `ulps` units in the last place of their own size plus `scale`."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), label
    if not is_inexact(want.dtype):
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    info = ml_dtypes.finfo(want.dtype)
    tolerance = ulps * float(info.eps)
    floor = tolerance * scale + ulps * float(info.smallest_subnormal)
    wide = np.complex128 if want.dtype in COMPLEX else np.float64
    np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, floor, err_msg=label)


def leaves(tree):
    if isinstance(tree, (tuple, list)):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def sharing(results, arguments):
    """For each result that is an array, whether it overlaps each argument and earlier result."""
    arrays = [each for each in results if isinstance(each, np.ndarray)]
    return [
        [np.shares_memory(array, other) for other in (*arguments, *arrays[:position])]
        for position, array in enumerate(arrays)
    ]


def compare(kernel, function, make_arguments, ulps=16, scale=1):
    """Returns whether NumPy gave a result. If it raised, so must the kernel."""
    ours, theirs = make_arguments(), make_arguments()
    try:
        with np.errstate(all="ignore"):
            wanted = leaves(function(*theirs))
    except ERRORS as expected:
        try:
            kernel(*ours)
        except ERRORS as raised:
            assert any(isinstance(raised, k) and isinstance(expected, k) for k in ERRORS), expected
            return False
        raise AssertionError(f"the kernel did not raise {expected!r}") from None
    results = leaves(kernel(*ours))
    assert [type(each) for each in results] == [type(each) for each in wanted]
    for position, (got, want) in enumerate(zip(results, wanted, strict=True)):
        if isinstance(want, (np.ndarray, np.generic, float, complex)):
            assert_same_values(got, want, ulps, scale, f"result {position}")
        else:
            assert got == want, f"result {position}"
    for position, (got, want) in enumerate(zip(ours, theirs, strict=True)):
        assert_same_values(got, want, ulps, scale, f"argument {position}")
    assert sharing(results, ours) == sharing(wanted, theirs)
    return True
