"""Sums of products, however they are spelled, against NumPy. test_fuzz.py has random ones."""

import math
import re
from functools import cache

import numpy as np
import pytest
from comparison import BFLOAT16, DTYPES, FLOATS, assert_same_values
from machines import on_each_machine
from numpy.testing import assert_array_equal
from random_arrays import Placement, random_values

import opsmith as om
from opsmith._testing import interpreted

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def small(*shapes, dtype="float32", flavour="small"):
    """Operands whose sums of products are exact. Reading past the end of one is a fault."""
    rng = np.random.default_rng(0)
    arrays = [random_values(rng, shape, np.dtype(dtype), flavour) for shape in shapes]
    return [
        Placement(list(range(x.ndim)), [1] * x.ndim, 0, 0, True, False).place(x) for x in arrays
    ]


def normal(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def check(make_kernel, function, *arrays):
    assert_same_values(make_kernel(function)(*arrays), function(*arrays))


def matmul(a, b):
    return a @ b


def in_notation(a, b):
    k = om.axis(len(b))
    return om.compute((len(a), b.shape[1]), lambda i, j: om.sum(a[i, k] * b[k, j], over=k))


SPELLINGS = {
    "dot": lambda a, b: a.dot(b),
    "transposed": lambda a, b: (b.T @ a.T).T,
    "tensordot": lambda a, b: np.tensordot(a.reshape(-1, 7, 19), b.reshape(7, 19, -1)),
    "einsum": lambda a, b: np.einsum("kj,ik->ij", b, a),
    "broadcast": lambda a, b: (a[:, :, None] * b).sum(1),
    "vecdot": lambda a, b: np.vecdot(a[:, None], b.T),
    "compute": in_notation,
}


@on_each_machine
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(make_kernel, spelling):
    a, b = small((101, 133), (133, 113))
    assert_same_values(make_kernel(SPELLINGS[spelling])(a, b), a @ b)


@on_each_machine
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(make_kernel, dtype):
    a, b = small(
        (50, 131), (131, 67), dtype=dtype, flavour="wild" if dtype.kind in "iu" else "small"
    )
    if dtype.kind == "b":  # Or every result would be true.
        a &= np.arange(131) % 31 == 0
    wanted = a.astype("f4") @ b.astype("f4") if dtype in FLOATS[:2] else a @ b
    assert_same_values(
        make_kernel(lambda a, b: np.einsum("ik,kj", a, b))(a, b), wanted.astype(dtype)
    )


@on_each_machine
@pytest.mark.parametrize("dtypes", ["int8 int8", "uint8 int8", "int8 uint8", "int16 int16"])
def test_narrow_integers_into_int32_neither_saturate_nor_lose_their_sign(make_kernel, dtypes):
    left, right = dtypes.split()
    (a,), (b,) = (
        small((49, 203), dtype=left, flavour="wild"),
        small((203, 65), dtype=right, flavour="wild"),
    )
    a[0], a[1], b[:, 0], b[:, 1] = (
        getattr(np.iinfo(x.dtype), end) for x in (a, b) for end in ("min", "max")
    )
    check(make_kernel, lambda a, b: a.astype(np.int32) @ b.astype(np.int32), a, b)


@on_each_machine
def test_zero_points_and_factors_that_wrap(make_kernel):
    def products(a, b):
        x, y = a.astype(np.int32), b.astype(np.int32)
        wrapped = (a + a).astype(np.int32)
        return (x - 128) @ (y + 3), wrapped @ y, (x << 8) @ y, (x > 99) @ y, x @ x.T

    (a,), (b,) = (
        small((37, 67), dtype="uint8", flavour="wild"),
        small((67, 45), dtype="int8", flavour="wild"),
    )
    for got, wanted in zip(make_kernel(products)(a, b), products(a, b), strict=True):
        assert_same_values(got, wanted)


SHAPES = {
    "one tile": [(6, 8), (8, 16)],
    "whole tiles": [(96, 64), (64, 192)],
    "several blocks each way": [(601, 1100), (1100, 530)],
    "one row": [(1, 300), (300, 257)],
    "few rows": [(3, 770), (770, 200)],
    "few columns": [(290, 130), (130, 3)],
    "matrix by vector": [(301, 1025), (1025,)],
    "vector by matrix": [(1025,), (1025, 301)],
    "two vectors": [(70_001,), (70_001,)],
    "long inner axis": [(9, 40_003), (40_003, 17)],
    "short inner axis": [(200, 2), (2, 210)],
    "outer product": [(129, 1), (1, 65)],
    "tall": [(9001, 17), (17, 15)],
    "wide": [(15, 17), (17, 9001)],
    "tiny matrices": [(1001, 3, 3), (1001, 3, 3)],
    "small matrices": [(130, 16, 16), (130, 16, 16)],
    "broadcast batches": [(3, 1, 49, 33), (4, 33, 47)],
    "no rows": [(0, 100), (100, 100)],
    "no terms": [(100, 0), (0, 100)],
    "no batch": [(0, 50, 50), (50, 50)],
}


@on_each_machine
@pytest.mark.parametrize("name", SHAPES)
def test_shapes(make_kernel, name):
    check(make_kernel, matmul, *small(*SHAPES[name]))


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda x: x.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "one row repeated": lambda x: np.broadcast_to(x[0], x.shape),
}


@on_each_machine
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_operands_and_of_out(make_kernel, layout):
    a, b = small((97, 145), (145, 111), dtype="float64")
    c, d = map(LAYOUTS[layout], (a, b))
    out = np.full((111, 2 * 97), np.nan).T
    got = make_kernel(lambda a, b, c, d: (c @ b, a @ d))(a, b, c, d, out=(None, out[::-2]))
    assert_array_equal(got, (c @ b, a @ d))
    assert np.isnan(out[::2]).all()


@on_each_machine
@pytest.mark.parametrize("transposed", [False, True])
def test_one_build_serves_every_size(make_kernel, transposed):
    function = (lambda a, b: a @ b.T + 1) if transposed else (lambda a, b: a @ b + 1)
    specs = ("m", "k"), ("n", "k") if transposed else ("k", "n")
    built = make_kernel(function).build(*(om.spec(each, "float32") for each in specs))
    edges = [0, 1, 2, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 47, 48, 49, 63, 64, 65, 97, 193, 300, 530]
    for m, k, n in np.random.default_rng(0).choice(edges, (120, 3)).tolist():
        a, b = small((m, k), (n, k) if transposed else (k, n))
        assert_same_values(built(a, b), function(a, b), label=f"{m} by {k} by {n}")


@on_each_machine
def test_nan_and_infinity_reach_only_their_own_row_and_column(make_kernel):
    a, b = small((101, 103), (103, 107))
    a[0, 0], a[50, 102], a[100, 7], b[102, 106], b[9, 48] = np.nan, np.inf, -np.inf, np.inf, np.nan
    check(make_kernel, matmul, a, b)


@on_each_machine
def test_what_fills_a_partial_tile_is_never_summed(make_kernel):
    """Producers and epilogues that turn zeros into something else would show it."""
    a, b = (2.0 ** np.sign(x) for x in small((37, 101), (101, 53)))
    check(make_kernel, lambda a, b: ((1 / a) @ (b + 1) + 1).sum(-1), a, b)
    check(make_kernel, lambda a, b: (a @ b).min(-1), a, b)


@on_each_machine
@pytest.mark.parametrize("has_named_sizes", [False, True])
@pytest.mark.parametrize(
    "mask", [np.tril, lambda a: np.triu(np.tril(a, 9), -5)], ids=["triangle", "band"]
)
def test_a_masked_factor_is_summed_up_to_its_edges(make_kernel, mask, has_named_sizes):
    def product(a, b):
        return mask(a) @ b

    kernel = make_kernel(product)
    if has_named_sizes:
        kernel = kernel.build(om.spec(("m", "k"), "float32"), om.spec(("k", "n"), "float32"))
    for m, k, n in (131, 131, 67), (203, 77, 19):
        a, b = small((m, k), (k, n))
        a[mask(np.ones_like(a)) == 0] = np.nan
        assert_same_values(kernel(a, b), product(a, b))


@on_each_machine
@pytest.mark.parametrize("shape", [(1001, 67), (1002, 77), (1003, 59)], ids=str)
def test_column_totals_take_each_element_once(make_kernel, shape):
    """Rows go four at a time, and the last vectors of a row may overlap."""
    (x,) = small(shape)
    x[-1, -1], x[-2, 0] = 99, np.nan
    check(make_kernel, lambda x: x.sum(0), x)
    check(make_kernel, lambda x: x.max(0), x)
    check(make_kernel, lambda x: x.argmax(0), x)


@on_each_machine
def test_an_operand_may_be_overwritten_by_its_product(make_kernel):
    def update(a, b, c):
        c += a @ b
        a[...] = a @ b

    ours, theirs = (small((150, 130), (130, 130), (150, 130)) for _ in range(2))
    make_kernel(update)(*ours)
    update(*theirs)
    assert_array_equal(np.concatenate(ours), np.concatenate(theirs))


@on_each_machine
@pytest.mark.parametrize("size", [100, 700])
def test_a_producer_reads_its_argument_before_that_is_updated(make_kernel, size):
    def step(x, w):
        signs, sizes = np.sign(w), abs(x) + 1
        w -= x.T @ x
        x += 1
        return x @ signs, sizes.T @ x

    ours, theirs = (small((size, size), (size, size)) for _ in range(2))
    assert_array_equal(make_kernel(step)(*ours), step(*theirs))


@on_each_machine
def test_gathered_rows_are_checked(make_kernel):
    table, w = small((40, 100), (100, 100))
    kernel, rows = make_kernel(lambda table, rows, w: table[rows] @ w), np.arange(-40, 40)
    assert_same_values(kernel(table, rows, w), table[rows] @ w)
    with pytest.raises(IndexError):
        kernel(table, rows + 1, w)


@on_each_machine
def test_a_block_of_a_network(make_kernel):
    def block(x, up, bias, down):
        unit = x / np.sqrt((x * x).mean(-1, keepdims=True))
        y = x + np.tanh(unit @ up.T * 0.1 + bias) @ down * 0.1
        return (y - y.mean(-1, keepdims=True)) / y.std(-1, keepdims=True)

    arrays = normal((3, 70, 100), (290, 100), (290,), (290, 100))
    wanted = block(*(x.astype(float) for x in arrays)).astype("f4")
    assert_same_values(make_kernel(block)(*arrays), wanted, 32, 1)


@on_each_machine
@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_halves_are_summed_in_float32(make_kernel, dtype):
    a, b = (abs(x) for x in normal((50, 3000), (3000, 50), dtype=dtype))
    wanted = (a.astype(float) @ b.astype(float)).astype(dtype)
    got = make_kernel(lambda a, b: np.einsum("ik,kj", a, b))(a, b)
    assert_same_values(got, wanted, 1)
    assert (got == wanted).mean() > 0.98


@on_each_machine
@pytest.mark.parametrize("rows", [1, 24])
def test_long_sums_do_not_drift(make_kernel, rows):
    a, b = np.full((rows, 200_000), 0.1, "f4"), np.ones((200_000, 24), "f4")
    assert_same_values(make_kernel(matmul)(a, b), np.full((rows, 24), 20_000, "f4"), 500)


@on_each_machine
def test_sums_over_several_short_axes_do_not_drift(make_kernel):
    x, w = np.full((1, 200, 32, 32), 0.1, "f4"), np.ones((32, 200, 15, 15), "f4")
    assert_same_values(make_kernel(om.ops.conv2d)(x, w), np.full((1, 32, 18, 18), 4500, "f4"), 500)


# ---- The order of several products


def multiplications(function, *shapes):
    """Counted from the sums in the graph."""
    graph = (
        om.kernel(function).build(*(om.spec(each, "float32") for each in shapes)).source("graph")
    )
    sums = re.findall(r": float32\((.*?)\).*(?:\n  .*)+ over .* in \((.*)\)", graph)
    return sum(math.prod(map(int, re.findall(r"\d+", " ".join(each)))) for each in sums)


@pytest.mark.parametrize("count", [3, 4, 6, 9, 15])
def test_a_chain_of_matrices_takes_the_fewest_multiplications(count):
    sizes = np.random.default_rng(count).choice([2, 5, 30, 100, 700], count + 1).tolist()

    @cache
    def fewest(first, end):
        splits = range(first + 1, end)
        return min(
            (
                fewest(first, k) + fewest(k, end) + sizes[first] * sizes[k] * sizes[end]
                for k in splits
            ),
            default=0,
        )

    shapes = [sizes[k : k + 2] for k in range(count)]
    assert multiplications(lambda *x: np.linalg.multi_dot(x), *shapes) == fewest(0, count)


def test_einsum_carries_a_vector_through_a_chain():
    shapes = (100, 100), (100, 100), (100,), (100, 100)
    assert multiplications(lambda *x: np.einsum("ij,kl,l,jk", *x), *shapes) == 3 * 100**2


@pytest.mark.parametrize("sites", [4, 12])
def test_a_ladder_of_tensors_is_zipped_from_one_end(sites):
    def overlap(*tensors):
        labels = [
            [sites * (1 + side) + k, k, sites * (1 + side) + k + 1][k == 0 : 3 - (k == sites - 1)]
            for side in (0, 1)
            for k in range(sites)
        ]
        return np.einsum(
            *(x for pair in zip(tensors, labels, strict=True) for x in pair), optimize=True
        )

    def shapes(bond):
        return [(2, bond), *[(bond, 2, bond)] * (sites - 2), (bond, 2)] * 2

    assert 0 < multiplications(overlap, *shapes(32)) <= sites * 2 * 2 * 32**3
    tensors = normal(*shapes(3), dtype="float64")
    assert_same_values(interpreted(overlap)(*tensors), overlap(*tensors), 1e5)


@pytest.mark.parametrize(
    "subscripts",
    ["i,j,k->kij", "ij,,jk,l->li", "bi,bj,bk,b", "ij,jk,ki,lm,ml", "i,i,i,i,i,i,i,i,i,i->i"],
)
def test_networks_that_are_not_chains(subscripts):
    sizes = dict(zip("bijklm", range(2, 8), strict=True))
    terms = subscripts.partition("->")[0].split(",")
    arrays = small(*([sizes[c] for c in term] for term in terms), dtype="int64")
    check(interpreted, lambda *x: np.einsum(subscripts, *x), *arrays)
