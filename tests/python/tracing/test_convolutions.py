"""The convolutions of opsmith.ops against their definitions. test_fuzz.py has random ones."""

import re

import numpy as np
import pytest
import reference_ops
from comparison import BFLOAT16, assert_same_values
from machines import on_each_machine
from numpy.testing import assert_array_equal
from random_arrays import random_values

import opsmith as om
from opsmith import ops
from opsmith._testing import interpreted

pytestmark = pytest.mark.filterwarnings("ignore:.*compiled", "ignore:invalid value")


def small(*shapes, dtype="float32", flavour="small"):
    rng = np.random.default_rng(0)
    return [random_values(rng, shape, np.dtype(dtype), flavour) for shape in shapes]


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def check(make_kernel, name, x, w, **options):
    got = make_kernel(getattr(ops, name))(x, w, **options)
    assert_same_values(got, getattr(reference_ops, name)(x, w, **options), label=str(options))
    return got


def test_worked_examples():
    x, w = np.array([[[1, 2, 3]]]), np.array([[[1, 10]]])
    assert_array_equal(ops.conv1d(x, w, padding=1), [[[10, 21, 32, 3]]])
    assert_array_equal(ops.conv1d(x[0], w, padding="same"), [[21, 32, 3]])
    assert_array_equal(ops.conv_transpose1d(x, w), [[[1, 12, 23, 30]]])
    assert_array_equal(ops.conv_transpose1d(x[0], w, 3, 1, 1), [[10, 0, 2, 20, 0, 3, 30]])


LAYERS = {
    "3x3": ("conv2d", (2, 33, 14, 19), (49, 33, 3, 3), {"padding": 1}),
    "1x1": ("conv2d", (2, 130, 7, 7), (100, 130, 1, 1), {"padding": "valid"}),
    "stem": ("conv2d", (1, 3, 45, 70), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "uneven": ("conv2d", (2, 9, 20, 37), (7, 9, 2, 4), {"padding": "same", "dilation": (3, 1)}),
    "grouped": ("conv2d", (2, 24, 11, 18), (51, 8, 3, 3), {"stride": (2, 1), "groups": 3}),
    "depthwise": ("conv2d", (2, 35, 17, 33), (35, 1, 3, 3), {"padding": 1, "groups": 35}),
    "signal": ("conv1d", (2, 17, 300), (25, 17, 5), {"stride": 3, "dilation": 2, "padding": 9}),
    "volume": ("conv3d", (1, 8, 6, 7, 17), (18, 8, 3, 2, 3), {"padding": (1, 0, 2)}),
    "doubling": ("conv_transpose2d", (2, 33, 9, 17), (33, 20, 4, 4), {"stride": 2, "padding": 1}),
    "up in 3d": ("conv_transpose3d", (2, 6, 3, 4, 9), (6, 5, 2, 3, 3), {"stride": 2, "groups": 2}),
}


@on_each_machine
@pytest.mark.parametrize("arrange", [np.asarray, channels_last])
@pytest.mark.parametrize("layer", LAYERS)
def test_layers_keep_their_memory_format(make_kernel, arrange, layer):
    name, *shapes, options = LAYERS[layer]
    got = check(make_kernel, name, *map(arrange, small(*shapes)), **options)
    assert (np.moveaxis(got, 1, -1) if arrange is channels_last else got).flags.c_contiguous


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("dilation", [1, 2, 3, 4])
def test_every_tap_of_a_transposed_convolution_finds_its_place(stride, dilation):
    for size, window, padding in [(1, 1, 0), (4, 2, 0), (5, 3, 1), (12, 5, 7), (9, 1, 3)]:
        x, w = small((1, 2, size), (2, 2, window), dtype="int32")
        options = {"stride": stride, "dilation": dilation, "padding": padding}
        extra = size % max(stride, dilation)
        check(interpreted, "conv_transpose1d", x, w, output_padding=extra, **options)


def test_a_convolution_is_one_sum_and_a_transposed_one_skips_inserted_zeros():
    x, w = om.spec((1, 8, 50, 50), "float32"), om.spec((8, 8, 4, 4), "float32")
    for function, terms in [(ops.conv2d, "(8, 4, 4)"), (ops.conv_transpose2d, "(8, 2, 2)")]:
        graph = function.build(x, w, 2, 1).source("graph")
        assert re.findall(r" over .* in (.*)", graph) == [terms]


@pytest.mark.parametrize(
    "dtype", ["float16", BFLOAT16, "float64", "int8", "uint64", "complex64"], ids=str
)
def test_dtypes(dtype):
    x, w = small((2, 40, 9, 9), (40, 40, 3, 3), dtype=dtype)
    x, w = x + np.array(3, dtype), w + np.array(3, dtype)  # Sums that a half cannot hold.
    check(om.kernel, "conv2d", x, w, padding=1)
    check(om.kernel, "conv_transpose2d", x, w, stride=2)


@on_each_machine
def test_int8_into_int32(make_kernel):
    def layer(x, w, ops=ops):
        return ops.conv2d(x.astype(np.int32), w.astype(np.int32), padding=1)

    x, w = small((1, 35, 12, 20), (33, 35, 3, 3), dtype="int8", flavour="wild")
    assert_same_values(make_kernel(layer)(x, w), layer(x, w, reference_ops))


@on_each_machine
def test_nan_and_infinity_reach_only_their_own_windows(make_kernel):
    x, w = small((2, 16, 15, 21), (24, 16, 3, 3))
    x[0, 3, 4, -1], x[0, 15, -1, 0], x[1, 0, 0, 0] = np.nan, np.inf, -np.inf
    check(make_kernel, "conv2d", x, w, padding=1)


@pytest.mark.parametrize("shapes", [[(0, 4, 5, 5), (4, 4, 3, 3)], [(2, 0, 5, 5), (0, 0, 3, 3)]])
def test_empty_axes(shapes):
    for name in ("conv2d", "conv_transpose2d"):
        check(om.kernel, name, *small(*shapes), stride=2)


def test_no_input_channels_give_zeros():
    assert_array_equal(ops.conv2d(*small((2, 0, 5, 5), (3, 0, 3, 3))), np.zeros((2, 3, 3, 3)))


@on_each_machine
def test_one_build_of_a_network_serves_every_batch_and_image(make_kernel):
    def network(x, down, up, ops=ops):
        y = np.clip(ops.conv2d(x + 1, down, 2, 1, groups=2), 0, 6)
        return ops.conv_transpose2d(y, up, 2, 1, 1)[..., : x.shape[2], : x.shape[3]] + x

    down, up = small((34, 9, 3, 3), (34, 18, 3, 3))
    built = make_kernel(network).build(om.spec(("n", 18, "h", "w"), "float32"), down, up)
    for n, h, w in [(1, 1, 1), (2, 7, 16), (0, 4, 4), (3, 2, 33), (1, 40, 65), (5, 13, 3)]:
        (x,) = small((n, 18, h, w))
        assert_same_values(built(x, down, up), network(x, down, up, reference_ops))


def test_sizes_that_change_between_calls():
    kernel = om.kernel(lambda x, w: ops.conv2d(x, w, 2, 1))
    for n in range(2, 9):
        x, w = small((n, n + 1, 3 * n, 20 - n), (2 * n, n + 1, 3, 3))
        assert_same_values(kernel(x, w), reference_ops.conv2d(x, w, 2, 1))
    assert kernel.cache_info().compiles <= 3


@pytest.mark.parametrize(
    ("function", "x", "w", "options", "message"),
    [
        (ops.conv2d, (5, 5), (3, 3), {}, "give both 4 axes"),
        (ops.conv1d, (1, 2, 5, 5), (2, 2, 3), {}, "give both 3 axes"),
        (ops.conv1d, (1, 1, 5), (2, 2, 3), {}, "has 1 channels"),
        (ops.conv1d, (1, 4, 5), (3, 2, 3), {"groups": 2}, "split into 2 groups"),
        (ops.conv1d, (1, 2, 5), (2, 2, 0), {}, "size of a filter cannot be 0"),
        (ops.conv1d, (1, 2, 5), (2, 2, 3), {"groups": 0}, "groups cannot be 0"),
        (ops.conv1d, (1, 2, 5), (2, 2, 3), {"stride": 0}, "stride cannot be 0"),
        (ops.conv1d, (1, 2, 5), (2, 2, 3), {"stride": 1.5}, "stride .*whole numbers"),
        (ops.conv1d, (1, 2, 5), (2, 2, 3), {"stride": (1, 1)}, "does not fit a 1-d"),
        (ops.conv1d, (1, 2, 5), (2, 2, 3), {"padding": -1}, "padding cannot be -1"),
        (ops.conv1d, (1, 2, 5), (2, 2, 3), {"padding": "full"}, "unknown padding"),
        (ops.conv1d, (1, 2, 5), (2, 2, 3), {"padding": "same", "stride": 2}, "cannot keep"),
        (ops.conv1d, (1, 2, 6), (2, 2, 3), {"dilation": 3}, r"spans \(7,\)"),
        (ops.conv_transpose1d, (1, 2, 5), (3, 2, 3), {}, "has 2 channels"),
        (ops.conv_transpose1d, (1, 2, 5), (2, 2, 3), {"padding": "same"}, "whole numbers"),
        (ops.conv_transpose1d, (1, 2, 5), (2, 2, 3), {"padding": 4}, "leaves no result"),
        (ops.conv_transpose1d, (1, 2, 5), (2, 2, 3), {"output_padding": 1}, "less than the stride"),
    ],
)
def test_bad_input(function, x, w, options, message):
    with pytest.raises((ValueError, TypeError), match=f"(?s){message}") as caught:
        function(*small(x, w), **options)
    assert __file__ in str(caught.value)
