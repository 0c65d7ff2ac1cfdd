"""Functions of `numpy.fft`, `numpy.polynomial` and SciPy. They go by name, to load nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..dispatch import implements_named, xp
from ..dtypes import FLOAT64
from ..elementwise import FORMULAS
from ..errors import error
from ..operands import as_array, as_axes, as_float, deliver
from ..tracer import Traced

# ---- numpy.fft, apart from the transforms


def _rolled_by_half(x: Traced, axes: Any, sign: int) -> Traced:
    array = as_array(x)
    named = as_axes(axes, array.ndim)
    return xp.roll(array, [sign * (array.shape[axis] // 2) for axis in named], named)


@implements_named("numpy.fft.fftshift")
def fftshift(x: Traced, axes: Any = None) -> Traced:
    return _rolled_by_half(x, axes, 1)


@implements_named("numpy.fft.ifftshift")
def ifftshift(x: Traced, axes: Any = None) -> Traced:
    return _rolled_by_half(x, axes, -1)


@implements_named("numpy.fft.fftfreq")
def fftfreq(n: Traced, d: Traced = 1.0, device: Any = None) -> Traced:
    steps = xp.arange(n)
    return xp.where(steps < (n + 1) // 2, steps, steps - n) * (1.0 / (n * d))


@implements_named("numpy.fft.rfftfreq")
def rfftfreq(n: Traced, d: Traced = 1.0, device: Any = None) -> Traced:
    return xp.arange(n // 2 + 1) * (1.0 / (n * d))


# ---- numpy.polynomial


def _define_series(name: str, recurrence: Callable[[int, Traced], tuple[Traced, float]]) -> None:
    """For a basis with `P[k + 1] = a * P[k] - b * P[k - 1]`, where `a, b = recurrence(k, x)`."""

    @implements_named(f"numpy.polynomial.{name}")
    def series(x: Traced, c: Traced, tensor: bool = True) -> Traced:
        """Clenshaw's method."""
        x = as_array(x) if isinstance(x, (tuple, list)) else x
        coefficients = as_float(xp.atleast_1d(c))
        if not len(coefficients):
            raise error(IndexError, "a series has no coefficients", "give at least one")
        if tensor:
            coefficients = coefficients[(..., *[None] * xp.ndim(x))]
        total, previous = coefficients[-1] + x * 0, 0
        for k in reversed(range(len(coefficients) - 1)):
            _, b = recurrence(k + 1, x)
            carried = coefficients[k] - b * previous if b else coefficients[k]
            total, previous = carried + recurrence(k, x)[0] * total, total
        return total


_define_series("polynomial.polyval", lambda k, x: (x, 0))
_define_series("chebyshev.chebval", lambda k, x: (2 * x if k else x, 1))
_define_series("legendre.legval", lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1)))
_define_series("laguerre.lagval", lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)))
_define_series("hermite.hermval", lambda k, x: (2 * x, 2 * k))
_define_series("hermite_e.hermeval", lambda k, x: (x, k))


# ---- scipy.special. Its ufuncs are with NumPy's.


def _shifted(x: Traced, axis: Any) -> tuple[Traced, Traced]:
    """`x` less its finite maximum, and that maximum."""
    array = as_float(x)
    top = xp.max(array, axis, keepdims=True, initial=-math.inf)
    top = xp.where(xp.isfinite(top), top, 0)
    return array - top, top


@implements_named("scipy.special.logsumexp")
def logsumexp(a: Traced, axis: Any = None, b: Traced = None, keepdims: bool = False) -> Traced:
    shifted, top = _shifted(a if b is None else xp.where(xp.equal(b, 0), -math.inf, a), axis)
    terms = xp.exp(shifted) if b is None else b * xp.exp(shifted)
    total = xp.log(xp.sum(terms, axis, keepdims=True)) + top
    return deliver(total if keepdims else xp.squeeze(total, as_axes(axis, total.ndim)))


@implements_named("scipy.special.softmax")
def softmax(x: Traced, axis: Any = None) -> Traced:
    weights = xp.exp(x - xp.max(x, axis, keepdims=True))
    return weights / xp.sum(weights, axis, keepdims=True)


@implements_named("scipy.special.log_softmax")
def log_softmax(x: Traced, axis: Any = None) -> Traced:
    shifted, _ = _shifted(x, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis, keepdims=True))


# ---- scipy.stats.norm


def _define_normal(method: str, formula: Callable[[Traced, Traced], Traced]) -> None:
    @implements_named(f"scipy.stats.norm.{method}")
    def normal(x: Traced, loc: Traced = 0, scale: Traced = 1) -> Traced:
        x, loc, scale = map(as_array, (x, loc, scale))
        standard = as_array((x - loc) / scale, FLOAT64)
        return deliver(xp.where(scale > 0, formula(standard, scale), math.nan))


_ROOT_OF_TAU = math.sqrt(math.tau)
_define_normal("pdf", lambda z, scale: xp.exp(-0.5 * z * z) / _ROOT_OF_TAU / scale)
_define_normal("logpdf", lambda z, scale: -0.5 * z * z - math.log(_ROOT_OF_TAU) - xp.log(scale))
_define_normal("cdf", lambda z, _: FORMULAS["ndtr", "f"](z))
_define_normal("sf", lambda z, _: FORMULAS["ndtr", "f"](-z))
