"""The tracer's short way must build exactly what its general one does."""

import itertools

import numpy as np
import pytest
from comparison import DTYPES

from opsmith._tracing import Trace, declare, direct, dispatch
from opsmith._tracing.array import Array
from opsmith._tracing.buffer import Buffer
from opsmith._tracing.elementwise import PRIMITIVES

UFUNCS = [getattr(np, name) for name in sorted({name for name, _ in PRIMITIVES} & set(vars(np)))]


def argument(dtype, shape=(3, 4)):
    like = np.empty(shape, dtype)
    return Array(Buffer.argument("x", like.dtype, like.shape, like.strides))


def outcome(call, ufunc, makers):
    with Trace("test") as trace:
        try:
            result = call(ufunc, *(make() for make in makers))
        except (TypeError, ValueError, OverflowError, NotImplementedError) as fault:
            return type(fault), str(fault).splitlines()[0]
        described = type(result), result.dtype, result.shape, result.buffer.layout
        return described, str(trace.graph), list(map(repr, trace.conditions))


OTHERS = [
    *(lambda number=number: number for number in (2, -300, 2**70, 0.1, True, 1j)),
    *(lambda dtype=dtype: argument(dtype, (4,)) for dtype in (bool, "u8", "f2", "c8")),
    lambda: argument("f4", (4, 3)).T,
    lambda: argument("i1", (5,)),
    lambda: declare.scalar("rate", 0.5),
]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_both_ways_build_the_same_graph(ufunc):
    for dtype in DTYPES:
        first = [lambda dtype=dtype: argument(dtype)]
        pairs = [*itertools.product(first, first + OTHERS), *itertools.product(OTHERS, first)]
        for makers in [first] if ufunc.nin == 1 else pairs:
            assert outcome(direct.call, ufunc, makers) == outcome(dispatch.call, ufunc, makers)


def test_plain_arithmetic_takes_the_short_way(monkeypatch):
    monkeypatch.delattr(dispatch, "call")
    with Trace("test"):
        x, rate = argument("f4"), declare.scalar("rate", 0.5)
        assert np.tanh((x > 0) * x * rate + 1).dtype == np.float32
