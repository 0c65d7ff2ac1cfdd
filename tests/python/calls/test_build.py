"""spec, build and verify."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsmith as om
from opsmith import _core
from opsmith._calls.kernel import Kernel

GAIN = np.arange(3, dtype=np.float32)
ROWS = om.spec(("n", 3), "float32")


@om.kernel
def affine(x, gain, shift=0.5, axis=-1):
    return (x * gain + shift).sum(axis)


def rows(count):
    return np.arange(count * 3, dtype=np.float32).reshape(count, 3)


def test_one_build_serves_every_size():
    built = affine.build(ROWS, GAIN, target="cpu")
    for count in (0, 1, 2, 7, 5000):
        x = rows(count)
        assert_array_equal(built(x, gain=GAIN), affine.__wrapped__(x, GAIN))
    assert built.cache_info().compiles == 1


def test_a_built_kernel_takes_any_strides_floats_and_out():
    built = affine.build(ROWS, om.spec(3, np.float32))
    for x in (rows(1), np.asfortranarray(rows(4)), rows(9)[::-2], rows(1), rows(6)):
        out = np.empty(len(x), np.float32)
        assert built(x, GAIN[::-1], 2.0, out=out) is out
        assert_array_equal(out, affine.__wrapped__(x, GAIN[::-1], 2.0))


def test_a_functions_own_target_is_not_taken_for_a_processor():
    miss = om.kernel(lambda x, target: x - target)
    with pytest.raises(TypeError, match="pass that by position"):
        miss.build(ROWS, target=GAIN)
    assert_array_equal(miss.build(ROWS, GAIN)(rows(2), target=GAIN), rows(2) - GAIN)


def test_a_kernel_points_to_build_for_what_it_lacks():
    with pytest.raises(AttributeError, match=r"write affine.build\(...\).explain"):
        affine.explain()
    with pytest.raises(AttributeError, match="no attribute 'compile'"):
        affine.compile()


@pytest.mark.parametrize("tool", [om.verify, om.profile])
def test_a_result_is_not_taken_for_its_kernel(tool):
    with pytest.raises(TypeError, match="pass the kernel uncalled"):
        tool(rows(2))


def test_a_numpy_scalar_fits_a_spec_without_axes():
    built = om.kernel(lambda x, total: x / total).build(ROWS, om.spec((), "float32"))
    assert_array_equal(built(rows(2), rows(2).sum()), rows(2) / 15)


def test_specs_may_be_nested_and_written():
    def step(state):
        state["a"] += state["b"]

    built = om.kernel(step).build({"a": ROWS, "b": ROWS})
    state = {"a": rows(2), "b": rows(2)}
    built(state)
    assert_array_equal(state["a"], 2 * rows(2))
    assert built.cache_info().compiles == 1


@pytest.mark.parametrize(
    ("args", "kind", "message"),
    [
        ((rows(2).astype(float), GAIN), TypeError, r"'x' as float32\[n, 3\].*float64\[2, 3\]"),
        ((rows(2).T, GAIN), ValueError, r"float32\[3, 2\]"),
        ((GAIN, GAIN), ValueError, r"given float32\[3\]"),
        ((rows(2), GAIN[:1]), ValueError, "'gain'"),
        ((rows(2), 2.0), TypeError, "given a float"),
        ((rows(2), GAIN, 0.5, 0), ValueError, "'axis' as the constant -1"),
        ((rows(2), [GAIN]), TypeError, "'gain"),
        ((rows(2),), TypeError, "missing"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(args, kind, message):
    with pytest.raises(kind, match=message):
        affine.build(ROWS, GAIN)(*args)


def test_only_out_itself_may_be_left_out():
    def total(outer):
        return sum(outer) + 1

    built = om.kernel(total).build([GAIN, GAIN], out=GAIN)
    np.testing.assert_array_equal(built([GAIN, GAIN]), 2 * GAIN + 1)
    with pytest.raises(TypeError, match=r"built with 'outer\[1\]'"):
        built([GAIN])


def test_a_name_has_one_value():
    with pytest.raises(ValueError, match="'a' has n = 2"):
        om.kernel(lambda a, b: a + b).build(ROWS, ROWS)(rows(2), rows(1))


def test_needing_the_value_of_a_name_is_an_error():
    with pytest.raises((TypeError, ValueError), match="hint"):
        om.kernel(lambda x: [x[i] for i in range(x.shape[0])]).build(ROWS)


def test_a_spec_is_not_an_array():
    with pytest.raises(TypeError, match="build"):
        affine(ROWS, GAIN)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((-1,), "f4"), ((2.0,), "f4"), ((None,), "f4"), (2, "U3"), (2, "real"), (np.array(2), "f4,(")],
)
def test_bad_specs_are_refused(shape, dtype):
    with pytest.raises((TypeError, ValueError), match="a spec has"):
        om.spec(shape, dtype)


def test_source_and_explain():
    built = affine.build(ROWS, GAIN)
    assert "gain" in built.source("graph")
    assert "define" in built.source("llvm")
    assert built.explain()
    with pytest.raises(ValueError, match=r"form 'prose'\n.*test_build.py:\d+\n.*'loops'.*'asm'"):
        built.source("prose")


def test_the_c_source_compiles_by_itself():
    source = affine.build(ROWS, GAIN).source("c")
    command = ["cc", "-std=c99", "-pedantic-errors", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def miscompiled(function, wrong):
    """A kernel of `function` whose compiled code is that of `wrong`."""

    class Swapped(_core.Executable):
        def __init__(self, graph):
            super().__init__(om.kernel(wrong).build(rows(2))._runner.graph)
            self.true_graph = graph

        graph = property(lambda self: self.true_graph)

    return Kernel(function, None, Swapped)


def test_verify_reports_the_place_and_the_values():
    broken = miscompiled(lambda x: x + 1, lambda x: np.where(x == 4, 5.001, x + 1))
    with pytest.raises(AssertionError, match=r"result .* 1 of 6 .* \(1, 1\) it is 5.001, not 5.0"):
        om.verify(broken, rows(2))


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        (lambda x: x > 2.5, lambda x: x > 3.5),
        (lambda x: x + 1, lambda x: x / x * x + 1),
        (lambda x: x.sum(), lambda x: x[:, 1:].sum()),
        (lambda x: x.__iadd__(1) is None, lambda x: x.__iadd__(2) is None),
    ],
)
def test_verify_notices_wrong_booleans_nans_sums_and_updates(function, wrong):
    with pytest.raises(AssertionError, match="differs"):
        om.verify(miscompiled(function, wrong), rows(2))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(-1, keepdims=True)).sum(-1),
        lambda x: (x + 1000) * (x + 1000) - 1e6,
        lambda x: (x * 0.1 * 10 > x, np.floor(x * 1e4), (x * 1e4).astype(np.int32)),
        lambda x: np.log(np.exp(x * 40)),
        lambda x: np.tanh(x) - x,
        lambda x: ((x + 100).var(0), x @ x.T, x.cumsum(), (1 + x / 100).prod(1)),
        lambda x: (np.exp(np.log(abs(x))) > abs(x), (np.sin(x) ** 2 + np.cos(x) ** 2).argmax(1)),
    ],
)
def test_verify_allows_for_rounding(function, dtype):
    x = np.random.default_rng(0).standard_normal((8, 300)).astype(dtype)
    assert om.verify(om.kernel(function), x) is None


def test_verify_changes_neither_arguments_nor_captured_arrays():
    state, x = np.zeros(3), np.arange(4.0)

    def update(a, b):
        a += 1
        state[...] = b

    om.verify(om.kernel(update), x[1:], x[:-1])
    om.verify(affine.build(ROWS, GAIN), rows(3), GAIN, out=state)
    assert (state.tolist(), x.tolist()) == ([0, 0, 0], [0, 1, 2, 3])


def test_a_named_size_of_one_turns_a_copy_into_a_view():
    def clear(x):
        x.T.ravel()[:] = 0

    built = om.kernel(clear).build(om.spec(("m", "n"), "float64"))
    for shape in [(2, 3), (1, 3), (3, 1)]:
        ours, theirs = np.ones(shape), np.ones(shape)
        built(ours)
        clear(theirs)
        np.testing.assert_array_equal(ours, theirs)
