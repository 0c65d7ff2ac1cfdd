"""Derives the constants of the maths functions. Needs mpmath.

python tools/fit_coefficients.py > src/math/coefficients.h
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any, TypeAlias

from mpmath import mp

Real: TypeAlias = Any  # mpmath has no annotations.

mp.dps = 70
GRID_POINTS = 400
DIGITS = (24, 53)


@dataclass(frozen=True)
class Fit:
    """Asks for the ratio of polynomials R that minimises max |weight * (R - target)|."""

    name: str
    comment: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    high: Real
    #: Of the numerator and the denominator, for float32 and float64; None if there is no such form.
    degrees: tuple[tuple[int, int] | None, tuple[int, int] | None]
    high_for_float64: Real = None


@dataclass(frozen=True)
class Point:
    x: Real
    target: Real
    weight: Real


@dataclass
class Ratio:
    """The numerator's coefficients from the lowest power up, then the denominator's after its 1."""

    terms: list[Real]
    split: int

    def denominator(self, x: Real) -> Real:
        return mp.polyval([*reversed(self.terms[self.split :]), 1], x)

    def error(self, p: Point) -> Real:
        numerator = mp.polyval(self.terms[: self.split][::-1], p.x)
        return p.weight * (numerator / self.denominator(p.x) - p.target)

    def gradient(self, p: Point) -> list[Real]:
        """Of the error with respect to the terms, near a good fit."""
        scale = p.weight / self.denominator(p.x)
        above = [scale * p.x**k for k in range(self.split)]
        below = [-scale * p.target * p.x ** (k + 1) for k in range(len(self.terms) - self.split)]
        return above + below


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    peaks = [0]
    for i, error in enumerate(errors):
        if (error < 0) != (errors[peaks[-1]] < 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def least_squares(rows: Sequence[Sequence[Real]], values: Sequence[Real]) -> list[Real]:
    columns = list(zip(*rows, strict=True))
    gram = [[mp.fdot(a, b) for b in columns] for a in columns]
    with mp.workdps(200):
        return list(mp.lu_solve(gram, [mp.fdot(a, values) for a in columns]))


def remez(grid: Sequence[Point], above: int, below: int) -> tuple[Ratio, list[Point]]:
    """The best ratio and the points where its error peaks, starting from a least-squares fit."""
    ratio = Ratio([mp.zero] * (above + 1 + below), above + 1)

    def right_side(points: Sequence[Point]) -> list[Real]:
        return [p.weight * p.target / ratio.denominator(p.x) for p in points]

    for _ in range(5 if below else 1):
        ratio.terms = least_squares([ratio.gradient(p) for p in grid[::4]], right_side(grid[::4]))
    for _ in range(20):
        errors = [ratio.error(p) for p in grid]
        peaks = alternating_peaks(errors, len(ratio.terms) + 1)
        points = [grid[i] for i in peaks]
        if max(map(abs, errors)) < 1.05 * min(abs(errors[i]) for i in peaks):
            return ratio, points
        rows = [[*ratio.gradient(p), (-1) ** i] for i, p in enumerate(points)]
        ratio.terms = least_squares(rows, right_side(points))[:-1]
    raise ArithmeticError(f"no convergence with degrees {above} and {below}")


def rounded(value: Real, digits: int) -> Real:
    with mp.workprec(digits):
        return +value


def round_terms(ratio: Ratio, points: Sequence[Point], digits: int) -> None:
    """Rounds the terms one at a time, lowest power first, and has the rest make up for each."""
    rows = [ratio.gradient(p) for p in points]
    left = sorted(range(len(ratio.terms)), key=lambda k: k % ratio.split + (k >= ratio.split))
    while left:
        k = left.pop(0)
        lost = ratio.terms[k] - rounded(ratio.terms[k], digits)
        ratio.terms[k] -= lost
        if left:
            others = [[row[j] for j in left] for row in rows]
            changes = least_squares(others, [row[k] * lost for row in rows])
            for j, change in zip(left, changes, strict=True):
                ratio.terms[j] += change


def braced(values: Sequence[Real], digits: int) -> str:
    texts = (f"{float(v):.9g}" if digits == 24 else repr(float(v)) for v in values)
    return "{" + ", ".join(texts) + "}"


def wrapped(text: str) -> str:
    return fill(
        text, 100, initial_indent=" " * 4, subsequent_indent=" " * 6, break_on_hyphens=False
    )


def declare_fit(fit: Fit) -> str:
    lines = [f"/// {fit.comment}", f"constexpr ByType<Fit> {fit.name}{{"]
    for digits, degrees in zip(DIGITS, fit.degrees, strict=True):
        if degrees is None:
            lines.append("    {},")
            continue
        high = (digits == 53 and fit.high_for_float64) or fit.high
        angles = (mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS))
        xs = (fit.low + (high - fit.low) * (1 - mp.cos(angle)) / 2 for angle in angles)
        grid = [Point(x, fit.target(x), fit.weight(x)) for x in xs]
        ratio, points = remez(grid, *degrees)
        round_terms(ratio, points, digits)
        parts = [ratio.terms[: ratio.split], ratio.terms[ratio.split :]]
        lines.append(f"    // Relative error {float(max(abs(ratio.error(p)) for p in grid)):.1e}.")
        lines.append(wrapped("{" + ", ".join(braced(p, digits) for p in parts if p) + "},"))
    return "\n".join([*lines, "};"])


def declare_sum(name: str, comment: str, value: Real, *widths: Sequence[int]) -> str:
    """A constant as a sum of parts that have these numbers of bits, for each type."""
    lines = [f"/// {comment}", f"constexpr ByType<Numbers> {name}{{"]
    for digits, part_widths in zip(DIGITS, widths, strict=True):
        parts: list[Real] = []
        for width in part_widths:
            parts.append(rounded(value - sum(parts), width))
        lines.append(wrapped(braced(parts, digits) + ","))
    return "\n".join([*lines, "};"])


def odd_fit(name: str, f: Callable[[Real], Real], limit: Real, *degrees: Any) -> Fit:
    """R for f(x) = x + x^3 R(x^2)."""
    return Fit(
        f"k{name.title()}",
        f"{name}(x) = x + x^3 R(x^2), for |x| <= {float(limit):.3g}.",
        lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / f(mp.sqrt(z)),
        0,
        mp.mpf(limit) ** 2,
        degrees,
    )


def exp_tail(x: Real) -> Real:
    return (mp.expm1(x) - x) / x**2


def log_tail(z: Real) -> Real:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


LN2 = mp.log(2)
SLACK = mp.mpf("1.002")  # Reduced arguments overshoot a little, as quotients are rounded.
LOG_LIMIT = (SLACK * (3 - 2 * mp.sqrt(2))) ** 2
OCTANT = mp.pi / 4 + mp.mpf("0.02")

# fmt: off
FITS = [
    Fit("kExpWide", "e^x = 1 + x + x^2 R(x), for |x| <= log(2).",
        exp_tail, lambda x: x**2 / mp.exp(x), -SLACK * LN2, SLACK * LN2, ((5, 0), (11, 0))),
    Fit("kExpm1", "e^x - 1 = x + x^2 R(x), for |x| <= log(2) / 2.",
        exp_tail, lambda x: abs(x**2 / mp.expm1(x)), -SLACK * LN2 / 2, SLACK * LN2 / 2,
        ((4, 0), (10, 0))),
    Fit("kHalfExpm1", "(e^2x - 1) / 2 = x + x^2 R(x), for |x| <= log(2) / 4.",
        lambda x: 2 * exp_tail(2 * x), lambda x: abs(2 * x**2 / mp.expm1(2 * x)),
        -SLACK * LN2 / 4, SLACK * LN2 / 4, ((4, 0), (9, 0))),
    Fit("kExp2", "2^x = 1 + x R(x), for |x| <= 1 / 2.",
        lambda x: (2**x - 1) / x, lambda x: abs(x) / 2**x, -0.5, 0.5, ((5, 0), (10, 0))),
    Fit("kShortExp", "e^x = 1 + x R(x), for |x| <= log(2) / 2, to a little over float32's digits.",
        lambda x: mp.expm1(x) / x, lambda x: abs(x) / mp.exp(x), -SLACK * LN2 / 2, SLACK * LN2 / 2,
        (None, (6, 0))),
    odd_fit("sinh", mp.sinh, 1.5, (3, 0), (7, 0)),
    Fit("kErfAsRatio", "erf(x) = x / (x + R(x)), from 0 to where it rounds to 1.",
        lambda x: x * mp.erfc(x) / mp.erf(x), lambda x: mp.erf(x) / x, 0, 4, ((5, 8), None)),
    Fit("kErfAsExp", "erf(x) = 1 - e^(-x - x R(x)), from 0 to where it rounds to 1.",
        lambda x: -mp.log(mp.erfc(x)) / x - 1, lambda x: x * mp.erfc(x) / mp.erf(x), 0, 6,
        (None, (8, 7))),
    Fit("kErfc", "erfc(x) = e^(x R(x) - x^2) / (1 + 8x / 5), from 0 to where it underflows.",
        lambda x: (mp.log(mp.erfc(x) * (1 + 8 * x / 5)) + x**2) / x, lambda x: x, 0, 10.5,
        ((5, 6), (11, 12)), high_for_float64=27.5),
    Fit("kLog", "log((1 + s) / (1 - s)) = 2s + s^3 R(s^2), for |s| <= 3 - sqrt(8).",
        log_tail, lambda z: z / 2, 0, LOG_LIMIT, ((2, 0), (6, 0))),
    Fit("kShortLog", "As kLog, to the digits that a float32 power needs.",
        log_tail, lambda z: z / 2, 0, LOG_LIMIT, (None, (3, 0))),
    Fit("kLongLog", "As kLog, but 2s + 2s^3 / 3 + s^5 R(s^2), to the digits that a power needs.",
        lambda z: (log_tail(z) - mp.mpf(2) / 3) / z, lambda z: z**2 / 2, 0, LOG_LIMIT,
        (None, (7, 0))),
    Fit("kCbrt", "cbrt(x) = R(x) to half the digits, from 1 / sqrt(8) to sqrt(8).",
        mp.cbrt, lambda x: 1 / mp.cbrt(x), 0.35, 2.83, ((3, 2), (5, 5))),
    odd_fit("sin", mp.sin, OCTANT, (2, 0), (5, 0)),
    Fit("kCos", f"cos(x) = 1 + x^2 R(x^2), for |x| <= {float(OCTANT):.3g}.",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)), 0, OCTANT**2,
        ((3, 0), (6, 0))),
    odd_fit("tan", mp.tan, OCTANT, (6, 0), (3, 3)),
    odd_fit("asin", mp.asin, 0.5, (4, 0), (11, 0)),
    odd_fit("atan", mp.atan, 0.5, (4, 0), (11, 0)),
]

SUMS = [
    ("kLn2", "log(2). Any exponent times the first part is exact.", LN2, (15, 24), (41, 53)),
    ("kLog10Of2", "Split like kLn2.", mp.log10(2), (15, 24), (41, 53)),
    ("kLog2OfE", "To twice the digits.", 1 / LN2, (24, 24), (53, 53)),
    ("kLog10OfE", "To twice the digits.", 1 / mp.log(10), (24, 24), (53, 53)),
    ("kTwoThirds", "To twice the digits.", mp.mpf(2) / 3, (24, 24), (53, 53)),
    ("kQuarterPi", "Up to four times the first part is exact.", mp.pi / 4, (22, 24), (51, 53)),
    ("kHalfPi", "To three times the digits.", mp.pi / 2, (24, 24, 24), (53, 53, 53)),
    ("kHalfPiInShortParts", "A 26-bit number times any part but the last is exact.",
     mp.pi / 2, (), (27, 23, 27, 53)),
]
# fmt: on

HEADER = """\
// Written by tools/fit_coefficients.py. Each constant has a float32 and a float64 form.
#pragma once

#include "math/arithmetic.h"

// NOLINTBEGIN(modernize-use-std-numbers)
// clang-format off
namespace opsmith::math {"""

FOOTER = """\
}  // namespace opsmith::math
// clang-format on
// NOLINTEND(modernize-use-std-numbers)"""

if __name__ == "__main__":
    sums = [declare_sum(*entry) for entry in SUMS]
    print(HEADER, *sums, *map(declare_fit, FITS), FOOTER, sep="\n\n")
