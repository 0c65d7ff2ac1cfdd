"""Shorthand for the tests of akg."""

import numpy as np

from akg.utils.kernel_exec import mod_launch, op_build_test


def build(operator, *arrays, **options):
    shapes, types = [x.shape for x in arrays], [x.dtype.name for x in arrays]
    return op_build_test(operator, shapes, types, **options)


def check(operator, arrays, expected, rtol=0):
    """Builds an operator with one result for these arrays, launches it and compares."""
    found = mod_launch(build(operator, *arrays), [*arrays, np.ones_like(expected)])
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=rtol)


def ramp(*shape, dtype="float32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def blank(*shape, dtype="float32"):
    return np.full(shape, np.nan, dtype)
