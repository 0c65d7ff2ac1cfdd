"""Arrays that are not plain ndarrays are read rightly or refused."""

import array
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsmith as om

X = np.arange(6, dtype=np.float32).reshape(2, 3)
double = om.kernel(lambda x: x + x)
views = om.kernel(lambda x: (x, x.T[1:], x[::-1], x.sum()))


@om.kernel
def increment(x):
    x += 1


def test_byte_swapped_arrays_are_read_and_not_written():
    swapped = X.astype(X.dtype.newbyteorder())
    for x in (X, swapped, swapped.T):
        assert_array_equal(double(x), x + x, strict=True)
    with pytest.raises(TypeError, match="writes 'x', a byte-swapped"):
        increment(swapped)


def test_the_bits_of_a_byte_swapped_array_are_not_reinterpreted():
    bits = om.kernel(lambda x: x.copy().view(np.uint16) + 0)
    assert_array_equal(bits(np.arange(4, dtype="=i2")), np.arange(4))
    with pytest.raises(NotImplementedError, match="byte-swapped array 'x'"):
        bits(np.arange(4, dtype=np.dtype("i2").newbyteorder()))


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    "function",
    [lambda x: x * np.ma.masked_equal([1.0, -9], -9).mean(), lambda x: x * np.asmatrix([[1.0]])],
    ids=["masked", "matrix"],
)
def test_a_subclass_that_is_made_from_constants_is_refused(function):
    with pytest.raises(NotImplementedError, match=r"making a (MaskedArray|matrix)"):
        om.kernel(function)(X)


@pytest.mark.parametrize("operate", [operator.eq, operator.mul])
def test_a_packed_array_that_is_made_in_a_kernel_is_refused_as_an_operand(operate):
    with pytest.raises(TypeError, match=r"(?s)type 'array'.*np.asarray"):
        om.kernel(lambda x: operate(x, array.array("d", [1])))(X)


def test_subclasses_that_compute_like_ndarrays_are_read(tmp_path):
    class Labelled(np.ndarray):
        label = "a"

    assert_array_equal(double(X.view(Labelled)), X + X)
    mapped = np.memmap(tmp_path / "data", np.float32, "w+", shape=(2, 3))
    increment(mapped)
    assert_array_equal(double(mapped), np.full((2, 3), 2))


def test_a_subclass_that_changes_its_results_is_refused():
    class Clipped(np.ndarray):
        def __array_wrap__(self, result, context=None, return_scalar=False):
            return np.asarray(result).clip(0, 3)

    with pytest.raises(TypeError, match="Clipped, which does not compute"):
        double(X.view(Clipped))


def test_a_bare_buffer_is_refused_with_a_remedy():
    with pytest.raises(TypeError, match=r"(?s)'memoryview'.*np.asarray"):
        om.kernel(lambda x: np.sum(x))(memoryview(X))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.ma.masked_less(X, 2), r"(?s)MaskedArray.*filled"),
        (lambda: np.matrix(X), "matrix"),
        (lambda: X.astype(object), "dtype object"),
        (lambda: X.astype("datetime64[s]"), "datetime64"),
        (lambda: np.zeros(2, "f4,f4"), "dtype"),
        (lambda: np.timedelta64(1, "s"), "timedelta64"),
    ],
)
def test_other_arrays_are_refused(make, message):
    double(X)
    with pytest.raises(TypeError, match=message):
        double(make())


def test_a_list_is_a_list_as_it_is_without_the_kernel():
    assert double([1.5, 2]) == [1.5, 2, 1.5, 2]
    add = om.kernel(lambda x, y: x + y)
    for row in ([1.0, 2.0, 3.0], [4.0, 5.0, 6.0]):
        assert_array_equal(add(X, row), X + row, strict=True)


def test_complex_and_bfloat16():
    z = (X + 1j * X[::-1])[:, ::-1]
    assert_array_equal(double(z), z + z, strict=True)
    half = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert_array_equal(double(half), half + half, strict=True)


class Producer:
    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options | {"stream": None})

    def __dlpack_device__(self):
        return self.device


def test_any_dlpack_producer():
    x = X.copy()
    increment(Producer(x.T))
    assert_array_equal(double(Producer(x)), 2 * X + 2)
    with pytest.raises(NotImplementedError, match="on device"):
        double(Producer(x, device=(10, 0)))
    with pytest.raises(TypeError, match="its memory is not"):
        double(Producer(x, device=(2, 0)))


class TestTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool", "complex64"])
    def test_results_are_tensors(self, torch, dtype):
        t = torch.tensor(X).to(getattr(torch, dtype)).T
        got = double(t)
        torch.testing.assert_close(got, t + t, check_stride=True)
        got.resize_(100)

    def test_results_are_of_the_first_arrays_kind(self, torch):
        add = om.kernel(lambda a, b: a + b)
        assert type(add(torch.tensor(X), X)) is torch.Tensor
        assert type(add(X, torch.tensor(X))) is np.ndarray

    def test_views_and_scalars(self, torch):
        t = torch.arange(9.0).reshape(3, 3)[1:]
        same, view, flipped, total = views(t)
        assert same is t
        torch.testing.assert_close((view, flipped, total), (t.T[1:], t.flip(0), t.sum()))
        assert view.data_ptr() == t.T[1:].data_ptr()

    def test_lazy_negation_and_conjugation(self, torch):
        z = torch.tensor([1 + 2j, 3 - 4j]).conj()
        for t in (z, z.imag):
            torch.testing.assert_close(double(t), t + t)
            with pytest.raises(TypeError, match="lazily"):
                increment(t)

    def test_a_write_is_seen_by_autograd(self, torch):
        weights, t = torch.ones(3, requires_grad=True), torch.ones(3)
        loss = (weights * t).sum()
        increment(t)
        assert t.tolist() == [2, 2, 2]
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_requires_grad_is_not_dropped_in_silence(self, torch):
        linear = torch.nn.Linear(3, 2)
        shifted = om.kernel(lambda x: x + linear.bias)
        with torch.no_grad():
            torch.testing.assert_close(double(linear.bias), 2 * linear.bias)
            torch.testing.assert_close(shifted(torch.ones(2)), 1 + linear.bias)
        assert double(linear.bias).requires_grad
        for call in (lambda: shifted(linear.weight.T), lambda: shifted(torch.ones(2))):
            with pytest.raises(RuntimeError, match="requires grad"):
                call()

    def test_tensors_without_dense_host_memory_are_refused(self, torch):
        with pytest.raises(NotImplementedError, match="device meta"):
            double(torch.ones(2, device="meta"))
        with pytest.raises(TypeError, match="cannot be read"):
            double(torch.eye(2).to_sparse())


class TestJax:
    @pytest.fixture
    def jax(self):
        return pytest.importorskip("jax")

    def test_results_are_jax_arrays(self, jax):
        x = jax.numpy.asarray(X)
        got = (double(x), *views(x))
        assert all(isinstance(result, jax.Array) for result in got)
        for result, want in zip(got, (X + X, X, X.T[1:], X[::-1], X.sum()), strict=True):
            assert_array_equal(result, want)

    def test_results_are_not_narrowed(self, jax):
        total = om.kernel(lambda x: x.sum())(jax.numpy.full(4, 2**30, "int32"))
        assert (total.dtype, int(np.asarray(total))) == (np.int64, 2**32)

    def test_they_are_never_written(self, jax):
        x = jax.numpy.asarray(X)
        increment(X.copy())
        for call in (lambda: increment(x), lambda: double(X, out=x)):
            with pytest.raises(TypeError, match="immutable"):
                call()
        assert_array_equal(x, X)
