"""What cannot be traced is refused with its name, the user's line and a remedy."""

import math

import numpy as np
import pytest
from scipy import linalg, stats

import opsmith as om
from opsmith._testing import interpreted


def branch(x):
    return x if x.sum() > 0 else -x


def masked_vector(x):
    x[x > 0] = np.arange(3)


def set_shape(x):
    x.shape = (12,)


def in_place_cast(x):
    np.arange(4).__iadd__(x[0])


REFUSALS = [
    (branch, TypeError, "if.*depends on array data"),
    (lambda x: x and x, ValueError, "ambiguous"),
    (lambda x: range(x.argmax()), TypeError, "depends on array data"),
    (lambda x: x[: x.argmax()], TypeError, "length of this slice"),
    (lambda x: np.arange(x.sum()), TypeError, "length of np.arange"),
    (lambda x: math.sqrt(x), TypeError, "one number"),
    (lambda x: math.gamma(x[0, 0]), TypeError, "depends on array data"),
    (lambda x: x + x.T, ValueError, r"\(3, 4\) \(4, 3\)"),
    (lambda x: x @ x, ValueError, "not aligned"),
    (lambda x: x.reshape(5, -1), ValueError, "cannot reshape"),
    (lambda x: x.sum(2), np.exceptions.AxisError, "axis 2 is out of bounds"),
    (lambda x: x[3], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
    (
        lambda x: x[:, x.argmax(0) + 4],
        IndexError,
        "index 6 is out of bounds for axis 1 with size 4",
    ),
    (lambda x: x[x], IndexError, "float64"),
    (lambda x: x & x, TypeError, "bitwise_and cannot take float64"),
    (lambda x: x.astype(np.longdouble), TypeError, "not supported"),
    (lambda x: x.astype(np.uint8) + 256, OverflowError, "256 out of bounds for uint8"),
    (lambda x: np.cumsum(x, axes=0), TypeError, "cumsum.*'axes'"),
    (in_place_cast, TypeError, "float64 to int64"),
    (set_shape, NotImplementedError, "shape"),
    (lambda x: np.sort(x), NotImplementedError, "numpy.sort, which sorts"),
    (lambda x: x.argsort(), NotImplementedError, "argsort"),
    (lambda x: np.median(x), NotImplementedError, "median"),
    (lambda x: np.unique(x), NotImplementedError, "unique.*depends on the data"),
    (lambda x: x.nonzero(), NotImplementedError, "nonzero.*depends on the data"),
    (lambda x: np.where(x), NotImplementedError, "where with one argument"),
    (lambda x: np.cumsum(x[x > 0]), NotImplementedError, r"cumsum of x\[mask\]"),
    (lambda x: x[x > 0], NotImplementedError, r"x\[mask\].*depends on the data"),
    (lambda x: x[x > 0] + x[x < 9], NotImplementedError, "different masks"),
    (lambda x: x[x > 0].T, NotImplementedError, r"x\[mask\].T"),
    (lambda x: x[x > 0][1:].sum(), NotImplementedError, r"this use of x\[mask\]"),
    (lambda x: x.dtype.type(x.sum()), TypeError, "this conversion"),
    (lambda x: x.astype(np.uint8) + int(x.sum() * 9), ValueError, "out of bounds for uint8"),
    (lambda x: linalg.norm(x), TypeError, "needs its elements"),
    (lambda x: x + stats.norm.rvs(), NotImplementedError, "random numbers"),
    (lambda x: stats.norm(0, 1).pdf(x), NotImplementedError, "freezing"),
    (lambda x: stats.gamma.pdf(x, 2), NotImplementedError, "scipy.stats.gamma.pdf"),
    (masked_vector, NotImplementedError, "fixed length"),
    (lambda x: np.repeat(x, x.argmax(1), 0), NotImplementedError, "repeat"),
    (lambda x: np.bincount(x.argmax(0)), NotImplementedError, "minlength"),
    (lambda x: np.fft.fft(x), NotImplementedError, "numpy.fft.fft"),
    (lambda x: np.linalg.svd(x), NotImplementedError, "numpy.linalg.svd"),
    (lambda x: np.add.reduceat(x, x.argmax(0)), NotImplementedError, "numpy.add.reduceat"),
    (lambda x: x + np.random.default_rng().random(4), NotImplementedError, "random"),
    (lambda x: x + np.load("weights.npy"), NotImplementedError, "numpy.load"),
    (lambda x: x + np.ndarray(4), TypeError, "cannot follow"),
    (lambda x: x.tobytes(), AttributeError, "tobytes"),
    (lambda x: x[(None,) * 40] + 1, ValueError, "limit"),
    (lambda x: np.nanargmax(x * np.nan), ValueError, "All-NaN"),
    (lambda x: x[x < 0].max(), ValueError, "empty selection"),
    (lambda x: np.bincount(-x.argmax(0), minlength=3), ValueError, "negative"),
    (lambda x: np.bincount(x.argmax(0), minlength=2), IndexError, "index 2"),
    (lambda x: om.compute(3, lambda i: x[i] if i else 0), TypeError, "index of compute"),
    (lambda x: om.compute(3, lambda i: x[i]), ValueError, r"shape \(4,\)"),
    (lambda x: om.compute((3, 4), lambda i: x[i]), TypeError, "formula of compute"),
    (lambda x: om.sum(x, over=0), TypeError, "over="),
]


@pytest.mark.parametrize(
    ("function", "kind", "cause"), REFUSALS, ids=[each[2] for each in REFUSALS]
)
def test_refusal(function, kind, cause):
    x = np.arange(12.0).reshape(3, 4)
    with pytest.raises(kind, match=cause) as caught:
        interpreted(function)(x)
    line = function.__code__.co_firstlineno + (function.__name__ != "<lambda>")
    assert f"\n  at {__file__}:{line}\n  hint: " in str(caught.value)
    np.testing.assert_array_equal(x.ravel(), np.arange(12))


def test_text_made_from_data_cannot_be_returned():
    with pytest.raises(TypeError, match="text made from array data"):
        interpreted(lambda x: f"{x.max():.2f}")(np.ones(3))


def test_an_open_axis_cannot_be_returned():
    with pytest.raises(ValueError, match="never reduced"):
        interpreted(lambda x: x[om.axis(3)])(np.ones(3))


def test_index_notation_needs_a_kernel():
    with pytest.raises(RuntimeError, match="outside a kernel"):
        om.compute(3, lambda i: i)


@pytest.mark.parametrize("attempt", [np.sort, lambda x: x if x.sum() > 0 else -x, linalg.norm])
def test_catching_a_refusal_does_not_change_the_result(attempt):
    def cautious(x):
        try:
            return attempt(x)
        except Exception:
            return x * 0

    with pytest.raises((NotImplementedError, TypeError), match="hint"):
        interpreted(cautious)(np.ones(3))


def test_numpys_own_errors_can_be_caught():
    def cautious(x):
        try:
            return x.reshape(2, -1)
        except ValueError:
            return x * 2

    np.testing.assert_array_equal(interpreted(cautious)(np.ones(3)), [2, 2, 2])
