"""Whatever a function reaches besides its arguments may change, and nothing goes stale."""

import collections
import contextvars
import copy
import dataclasses
import datetime
import functools
import math
import os
import pathlib
import random
import sys
import time
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opsmith as om

X = np.arange(4.0)
WEIGHTS = np.ones(4)
SCALE = 2.0
THIS = sys.modules[__name__]


def helper(x):
    return x * SCALE - WEIGHTS.mean()


def follows(function, *changes, args=(X,)):
    """Checks the kernel against the function at first and after each change."""
    compiled = om.kernel(function)
    previous = None
    for change in (lambda: None, *changes):
        change()
        want = function(*args)
        assert previous is None or not np.array_equal(want, previous)
        for _ in range(2):
            assert_allclose(compiled(*args), want, rtol=1e-14)
        previous = want
    return compiled.cache_info().compiles


@pytest.fixture
def assign(monkeypatch):
    monkeypatch.setattr(THIS, "WEIGHTS", np.ones(4))
    return lambda *what: lambda: monkeypatch.setattr(*what, raising=False)


def test_captured_arrays_are_hidden_arguments(assign):
    changes = (lambda: WEIGHTS.fill(5), assign(THIS, "WEIGHTS", X * 3))
    assert follows(lambda x: helper(x) + 1, *changes) == 1


def test_a_captured_array_may_change_its_shape_and_dtype(assign):
    follows(helper, assign(THIS, "WEIGHTS", np.eye(3)), assign(THIS, "WEIGHTS", np.arange(9)))


def test_a_captured_float_that_keeps_changing_stops_compiling(assign):
    assert follows(helper, *(assign(THIS, "SCALE", float(i)) for i in range(3, 20))) == 2


def test_helpers_and_builtins_may_be_replaced(assign):
    follows(
        lambda x: abs(helper(x)),
        assign(THIS, "helper", lambda x: -x),
        assign(THIS, "abs", lambda x: x + 7),
    )


def test_closures_defaults_and_code(assign):
    offset = np.zeros(4)

    def function(x, bias=np.ones(4), *, gain=2):  # noqa: B008
        return (x + offset + bias) * gain

    def move():
        nonlocal offset
        offset = X

    follows(
        function,
        move,
        lambda: function.__defaults__[0].fill(9),
        assign(function, "__defaults__", (X,)),
        assign(function, "__kwdefaults__", {"gain": 3}),
        assign(function, "__code__", (lambda x, bias, *, gain: x - offset).__code__),
    )


def test_containers():
    layers = [{"w": np.ones(4), "on": True}]
    skipped = set()

    def function(x):
        for i, layer in enumerate(layers):
            x = x + layer["w"] if layer["on"] and i not in skipped else x
        return x

    follows(
        function,
        lambda: layers.append({"w": X, "on": True}),
        lambda: layers[0].update(w=X * 5),
        lambda: layers[1].update(on=False),
        lambda: skipped.add(0),
    )


def test_subclasses_of_containers():
    class Options(dict):
        __getattr__ = dict.__getitem__

    options, table = Options(a=X, b=1), collections.OrderedDict(first=X, second=-X)
    view = types.MappingProxyType(options)
    follows(
        lambda x: x * options.a + options["b"] + next(iter(table.values())) + view["a"],
        lambda: options.update(a=X + 1),
        lambda: options.update(b=5),
        lambda: table.move_to_end("first"),
    )


class Base:
    offset = 1.0

    def forward(self, x):
        return x * self.weights + self.offset + SCALE


class Layer(Base):
    def __init__(self, weights):
        self.weights = weights

    @property
    def mean(self):
        return self.weights.mean()

    @om.kernel
    def forward(self, x):
        return super().forward(x) - self.mean + getattr(self, "extra", 0)

    @om.kernel
    def descend(self, gradient, rate):
        self.weights -= rate * gradient

    def __call__(self, x):
        return self.forward(x) + type(self).offset + self.__class__.offset


def test_methods_see_their_own_object(assign):
    first, second = Layer(X.copy()), Layer(X + 1)
    before = Layer.forward.cache_info().compiles
    for layer in (first, second):
        assert_array_equal(layer.forward(X), X * layer.weights + 3 - layer.mean)
    assert first.forward.cache_info().compiles == before + 1
    first.descend(X, 0.5)
    assert_array_equal(first.weights, X / 2)
    assert_array_equal(first.forward.build(om.spec(4, "float64"))(X), first.forward(X))


def test_objects_and_their_classes(assign):
    layer = Layer(X.copy())
    follows(
        lambda x: layer(x) if isinstance(layer, Base) and type(layer) is Layer else x,
        assign(layer, "weights", X + 2),
        assign(Base, "offset", 4.0),
        assign(THIS, "SCALE", 9.0),
        assign(layer, "extra", X),
        assign(Layer, "mean", property(lambda self: 0)),
    )


def test_objects_made_in_the_kernel(assign):
    @dataclasses.dataclass(frozen=True)
    class Scaled:
        value: object

        def get(self):
            return self.value * SCALE

    follows(lambda x: Scaled(x).get() + Layer(x + 1)(x), assign(THIS, "SCALE", 5.0))


def test_classes_defined_in_the_kernel(assign):
    def function(x):
        class Local:
            offset = np.zeros(4) + SCALE

        return x + Local().offset

    follows(function, assign(THIS, "SCALE", 5.0))


def test_methods_of_named_tuples(assign):
    class Point(NamedTuple):
        x: object

        def scaled(self):
            return Point(self.x * SCALE)

    follows(lambda p: p.scaled().x, assign(THIS, "SCALE", 5.0), args=(Point(X),))
    assert type(om.kernel(lambda p: p.scaled())(Point(X))) is Point


def test_namespaces_modules_and_classes(assign):
    module = types.ModuleType("settings")
    module.value, space = 1, types.SimpleNamespace(value=X)

    class Config:
        table = X

    follows(
        lambda x: x * module.value + space.value + Config.table,
        assign(module, "value", 3),
        assign(space, "value", X * 7),
        assign(Config, "table", -X),
    )


def test_decorated_helpers(assign):
    @np.errstate(all="ignore")
    def quiet(x):
        return x * SCALE

    follows(lambda x: quiet(x) + functools.partial(helper, x)(), assign(THIS, "SCALE", 5.0))


def test_identity_among_objects_is_kept():
    class Mode:
        pass

    fast, slow = Mode(), Mode()
    choose = om.kernel(lambda x, mode: x + 1 if mode is fast else x - 1)
    lookup = om.kernel(lambda x, mode: x + {fast: 1, slow: -1}[mode])
    for mode, want in [(slow, X - 1), (fast, X + 1)] * 2:
        assert_array_equal(choose(X, mode), want)
        assert_array_equal(lookup(X, mode), want)


def test_a_new_lambda_with_the_same_code_compiles_nothing():
    apply = om.kernel(lambda function, x: function(x))
    for shift in (X, X + 1, X + 2):
        assert_array_equal(apply(lambda x, shift=shift: x + shift, X), X + shift)
    assert apply.cache_info().compiles == 1
    assert_array_equal(apply(np.negative, X), -X)
    assert_array_equal(apply(np.square, X), X * X)


def test_numpy_and_math_have_twins_however_they_arrive():
    def formula(xp, x):
        from math import sqrt

        import numpy

        result = xp.zeros(4)
        result[1] = sqrt(x[1]) + math.sqrt(x[0])
        return result + numpy.asarray(x)

    first = np
    follows(lambda *args: formula(first, *args))
    follows(formula, args=(np, X))


def test_recursive_helpers():
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    follows(lambda x: power(x, 3))


def test_kernels_in_kernels_are_inlined(assign):
    inner = om.kernel(helper)
    constant = om.kernel(lambda: WEIGHTS * 2)
    outer = om.kernel(lambda x: inner(x, out=np.empty(4)) + constant())
    constant()
    for weights in (X, X + 1):
        assign(THIS, "WEIGHTS", weights)()
        assert_array_equal(outer(X), helper(X) + weights * 2)
    assert (outer.cache_info().compiles, inner.cache_info().compiles) == (1, 0)


def test_what_is_captured_and_not_used_may_be_anything():
    state = {"w": X, "names": np.array(["a"]), "rng": np.random.default_rng(0)}
    follows(lambda x: x + state["w"])
    with pytest.raises(TypeError, match=r"state\['names'\].*dtype <U1"):
        om.kernel(lambda x: state["names"][0])(X)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(4),  # noqa: NPY002
        lambda: random.random(),
        lambda rng=np.random.default_rng(0): rng.random(4),  # noqa: B008
        np.random.rand,
    ],
)
def test_random_numbers_are_refused(draw):
    with pytest.raises((NotImplementedError, TypeError), match=r"(?s)random.*hint"):
        om.kernel(lambda x: x + draw())(X)


@pytest.mark.parametrize(
    "read",
    [
        lambda: time.time(),
        time.perf_counter,
        datetime.datetime.now,
        lambda: os.urandom(1),
        lambda: open(__file__),  # noqa: SIM115
        pathlib.Path(__file__).read_text,
    ],
)
def test_clocks_and_files_are_refused(read):
    with pytest.raises(NotImplementedError, match=r"(?s)only once.*hint"):
        om.kernel(lambda x: x + bool(read()))(X)


@pytest.mark.parametrize(
    "holder",
    [np.poly1d([1, 2]), np.polynomial.Polynomial([1, 2]), np.frompyfunc(lambda x: SCALE, 1, 1)],
)
def test_library_objects_with_hidden_state_are_refused(holder):
    with pytest.raises((NotImplementedError, TypeError), match=r"(?s)'holder' is.*hint"):
        om.kernel(lambda x: x + holder(2.0))(X)


@pytest.mark.parametrize("decorator", ["njit", "vectorize"])
def test_numbas_functions_are_refused(decorator):
    doubled = getattr(pytest.importorskip("numba"), decorator)(lambda x: x * 2)
    with pytest.raises(NotImplementedError, match=r"(?s)'doubled' is compiled by Numba.*script"):
        om.kernel(lambda x: doubled(x) + 1)(X)


def test_the_environment(monkeypatch):
    monkeypatch.setenv("GAIN", "2")
    monkeypatch.delenv("BIAS", raising=False)
    follows(
        lambda x: x * float(os.environ["GAIN"]) + float(os.getenv("BIAS", "0")),
        lambda: monkeypatch.setenv("GAIN", "3"),
        lambda: monkeypatch.setenv("BIAS", "1"),
    )


def test_state_behind_the_standard_librarys_objects(assign):
    gain, bias = contextvars.ContextVar("gain", default=2), contextvars.ContextVar("bias")
    layer, table, seen, counts = Layer(X), {"a": 1}, set(), collections.Counter()
    reference, values, was_seen = weakref.ref(layer), table.values(), seen.__contains__

    def function(x):
        y = x * gain.get() + bias.get(0) + reference().weights
        return y + sum(values) + was_seen(1) + counts["a"]

    follows(
        function,
        lambda: gain.set(3),
        lambda: bias.set(1),
        assign(layer, "weights", -X),
        lambda: table.update(b=2),
        lambda: seen.add(1),
        lambda: counts.update("a"),
    )


def test_copies_of_objects(assign):
    @dataclasses.dataclass
    class Options:
        gain: float
        bias: object

    options = Options(2.0, X)

    def function(x):
        deep = copy.deepcopy(options)
        deep.bias += x
        replaced = dataclasses.replace(options, bias=x)
        return copy.copy(options).gain * deep.bias + dataclasses.asdict(replaced)["gain"]

    follows(function, assign(options, "gain", 3.0), assign(options, "bias", -X))


def test_vectorized_helpers_descriptors_and_subclasses_of_builtins(assign):
    class Current:
        def __get__(self, instance, owner):
            return SCALE

    class Holder:
        scale = Current()

    class Terms(list):
        def total(self):
            return sum(self) * SCALE

    vectorized = np.vectorize(lambda x: math.exp(x) * SCALE)
    for function in (vectorized, lambda x: x * Holder().scale, lambda x: Terms([x, 1]).total()):
        follows(function, assign(THIS, "SCALE", SCALE + 1))


def test_an_array_that_arrives_unguarded_is_refused():
    with pytest.raises((NotImplementedError, TypeError), match="hint"):
        om.kernel(lambda x: x + sys.modules[__name__].WEIGHTS)(X)


def test_changes_to_python_objects_are_refused():
    log, layer, count = [], Layer(X), 0

    def append(x):
        log.append(1)

    def set_attribute(x):
        layer.weights = x + 1

    def set_cell(x):
        nonlocal count
        count += 1

    def set_global(x):
        global SCALE
        SCALE = 3.0

    for function in (append, set_attribute, set_cell, set_global):
        with pytest.raises(NotImplementedError, match="the kernel changes"):
            om.kernel(function)(X)
    with pytest.raises(NotImplementedError, match="changes 'state'"):
        om.kernel(lambda state: state.update(w=state["w"] + 1))({"w": X})
    assert (log, count, SCALE) == ([], 0, 2.0)
    assert layer.weights is X


def test_a_missing_name_is_a_name_error():
    with pytest.raises(NameError, match="nowhere"):
        om.kernel(lambda x: x + nowhere)(X)  # noqa: F821
