// The expansion of each maths function. R stands for a fit in math/coefficients.h.
#pragma once

#include "math/arithmetic.h"

namespace opsmith::math {

// exponential.cpp
Expr exp(const Arithmetic& m, Expr x);
Expr exp2(const Arithmetic& m, Expr x);
Expr expm1(const Arithmetic& m, Expr x);
Expr sinh(const Arithmetic& m, Expr x);
Expr cosh(const Arithmetic& m, Expr x);
Expr tanh(const Arithmetic& m, Expr x);
Expr erf(const Arithmetic& m, Expr x);
Expr erfc(const Arithmetic& m, Expr x);

// logarithm.cpp
Expr log(const Arithmetic& m, Expr x);
Expr log2(const Arithmetic& m, Expr x);
Expr log10(const Arithmetic& m, Expr x);
Expr log1p(const Arithmetic& m, Expr x);
Expr logb(const Arithmetic& m, Expr x);
Expr asinh(const Arithmetic& m, Expr x);
Expr acosh(const Arithmetic& m, Expr x);
Expr atanh(const Arithmetic& m, Expr x);

// power.cpp
Expr pow(const Arithmetic& m, Expr x, Expr y);
Expr cbrt(const Arithmetic& m, Expr x);
Expr hypot(const Arithmetic& m, Expr x, Expr y);
Expr ldexp(const Arithmetic& m, Expr x, Expr exponent);

// trigonometric.cpp
Expr sin(const Arithmetic& m, Expr x);
Expr cos(const Arithmetic& m, Expr x);
Expr tan(const Arithmetic& m, Expr x);
Expr asin(const Arithmetic& m, Expr x);
Expr acos(const Arithmetic& m, Expr x);
Expr atan(const Arithmetic& m, Expr x);
Expr atan2(const Arithmetic& m, Expr y, Expr x);

// remainder.cpp
Expr fmod(const Arithmetic& m, Expr x, Expr y);
Expr remainder(const Arithmetic& m, Expr x, Expr y);
Expr floor_divide(const Arithmetic& m, Expr x, Expr y);

/// mantissa * 2^exponent, with the mantissa in [lowest, 2 * lowest) for some `lowest`.
struct Decomposed {
  Expr mantissa;
  Expr exponent;
};

/// For a positive, finite number; others give some mantissa in range. `lowest` is in (0.5, 1].
Decomposed decompose(const Arithmetic& m, Expr x, double lowest);
/// The same for a normal number.
Decomposed decompose_normal(const Arithmetic& m, Expr x, double lowest);

/// The `lowest` that puts the logarithms of mantissas evenly around zero.
constexpr double kCentred = 0.7071067811865476;

}  // namespace opsmith::math
