#include <cmath>
#include <numbers>

#include "math/coefficients.h"
#include "math/functions.h"

namespace opsmith::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// x - n * multiple * log(2).
Expr reduce(const Arithmetic& m, Expr x, const Whole& n, double multiple = 1) {
  const auto parts = m.parts(kLn2);
  return m.mad(n.value, -multiple * parts[1], m.mad(n.value, -multiple * parts[0], x));
}

/// e^r - 1, for |r| <= log(2) / 2.
Expr small_expm1(const Arithmetic& m, Expr r) { return m.mad(r * r, m.evaluate(kExpm1, r), r); }

/// Far enough for e^x to overflow and for e^-x to vanish. Processors that are slow with subnormal
/// results are quick again by then, which matters for scores masked with minus infinity.
double exp_limit(const Arithmetic& m) { return m.bias(); }

/// e^x / 2, for x >= 0.
Expr half_exp(const Arithmetic& m, Expr x) {
  const Expr bounded = min(x, exp_limit(m));
  const Whole n = m.nearest(bounded, log2e);
  return m.scale(small_expm1(m, reduce(m, bounded, n)) + 1, n, -1);
}

}  // namespace

// e^x = e^r * 2^n * 2^n. Reducing by 2 log(2) needs a longer polynomial than log(2) does, but one
// shift then gives a factor that reaches both overflow and the subnormals.
Expr exp(const Arithmetic& m, Expr x) {
  const Expr bounded = clamp(x, -exp_limit(m), exp_limit(m));
  const Whole n = m.nearest(bounded, log2e / 2);
  const Expr r = reduce(m, bounded, n, 2);
  const Expr factor = m.power_of_two(n);
  return m.mad(m.mad(r * r, m.evaluate(kExpWide, r), r), factor, factor) * factor;
}

Expr exp2(const Arithmetic& m, Expr x) {
  const Expr bounded = clamp(x, -1.5 * m.bias(), 1.5 * m.bias());
  const Whole n = m.nearest(bounded);
  const Expr r = bounded - n.value;
  return m.scale(m.mad(m.evaluate(kExp2, r), r, 1), n);
}

Expr expm1(const Arithmetic& m, Expr x) {
  const Expr bounded = clamp(x, -40, (m.bias() + 1.25) * ln2);
  const Whole n = m.nearest(bounded, log2e);
  // Half of the result, since 2^n may overflow where the result does not.
  const Expr factor = m.power_of_two(n, -1);
  const Expr half = m.mad(factor, small_expm1(m, reduce(m, bounded, n)), factor - 0.5);
  return select(lt(abs(x), 0x1p-60), x, half + half);
}

Expr sinh(const Arithmetic& m, Expr x) {
  const Expr a = abs(x);
  const Expr half = half_exp(m, a);
  return m.times_sign_of(select(lt(a, 1.5), m.evaluate_odd(kSinh, a), half - 0.25 / half), x);
}

Expr cosh(const Arithmetic& m, Expr x) {
  const Expr half = half_exp(m, abs(x));
  return half + 0.25 / half;
}

// tanh(a) = h / (h + 1) with h = (e^2a - 1) / 2, which cannot exceed 1.
Expr tanh(const Arithmetic& m, Expr x) {
  const Expr a = min(abs(x), m.pick(10, 20));
  const Whole n = m.nearest(a, 2 * log2e);
  // One part of log(2) will do, as the result grows less sensitive faster than n grows.
  const Expr r = m.mad(n.value, -ln2 / 2, a);
  const Expr factor = m.power_of_two(n);
  const Expr small = m.mad(r * r, m.evaluate(kHalfExpm1, r), r);
  const Expr h = m.mad(factor, small, m.mad(factor, 0.5, -0.5));
  return m.times_sign_of(h / (h + 1), x);
}

Expr erf(const Arithmetic& m, Expr x) {
  const Expr a = min(abs(x), m.pick(4, 6));
  if (!m.is_float32()) {
    return m.times_sign_of(-expm1(m, -m.mad(a, m.evaluate(kErfAsExp, a), a)), x);
  }
  // Towards 1, the rounding errors of `top` cancel and those of `rest` fade.
  const Fit& fit = kErfAsRatio.float32;
  const Expr top = m.mad(a * a, m.polynomial(fit.denominator, a), a);
  const Expr rest = m.horner(fit.numerator, a);
  return m.times_sign_of(top / (top + rest), x);
}

Expr erfc(const Arithmetic& m, Expr x) {
  const Expr a = min(abs(x), m.pick(10.5, 27.5));
  // The rounding errors of the square and of the divisor both go into the exponent.
  constexpr double kScale = 0.625;
  const Pair square = m.exact_product(a, a);
  const Pair divisor = exact_sum(m.real(kScale), a);
  const Expr ratio = kScale / divisor.high;
  const Expr lost = m.mad(divisor.low * ratio, -1 / kScale, -square.low);
  const Expr rest = m.mad(a, m.evaluate(kErfc, a), lost);
  const Whole n = m.nearest(rest - square.high, log2e);
  const Expr r = reduce(m, -square.high, n) + rest;
  const Expr tail = m.scale(m.mad(small_expm1(m, r), ratio, ratio), n);
  return select(lt(x, 0), 2 - tail, tail);
}

}  // namespace opsmith::math
