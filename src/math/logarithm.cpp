#include <cmath>

#include "math/coefficients.h"
#include "math/functions.h"

namespace opsmith::math {
namespace {

/// The exponent field becomes the fraction of a float, and subtracting `shifter` leaves its value.
Decomposed decompose_shifted(const Arithmetic& m, Expr x, double lowest, Expr shifter) {
  // Carries into the exponent exactly when the mantissa reaches 2 * lowest.
  const Expr carried = m.bits(x) + (m.bits(1.0) - m.bits(lowest));
  const Expr fraction = carried & ((std::int64_t{1} << m.fraction_bits()) - 1);
  const Expr field = (carried >> m.fraction_bits()) | m.bits(std::ldexp(1, m.fraction_bits()));
  return {m.from_bits(fraction + m.bits(lowest)), m.from_bits(field) - shifter};
}

double exponent_shifter(const Arithmetic& m) { return std::ldexp(1, m.fraction_bits()) + m.bias(); }

/// exponent * log(2) + fraction - shortfall, where the shortfall is the smallest term.
struct Logarithm {
  Expr exponent;
  Expr fraction;
  Expr shortfall;
};

// With s = f / (2 + f), log(1 + f) = 2s + s^3 R(s^2) and 2s = f - s f. So the leading term is the
// exact f, and the division's rounding hardly counts.
Logarithm logarithm(const Arithmetic& m, const Decomposed& x) {
  const Expr f = x.mantissa - 1;
  const Expr s = f / (x.mantissa + 1);
  const Expr square = s * s;
  return {x.exponent, f, s * m.mad(-square, m.evaluate(kLog, square), f)};
}

Expr natural(const Arithmetic& m, const Logarithm& log) {
  const auto ln2 = m.parts(kLn2);
  return m.mad(log.exponent, ln2[0], m.mad(log.exponent, ln2[1], -log.shortfall) + log.fraction);
}

/// `extra` plus the mantissa's logarithm in another base.
Expr in_base(const Arithmetic& m, const Logarithm& log, const ByType<Numbers>& log_of_e,
             Expr extra) {
  const auto factor = m.parts(log_of_e);
  return m.mad(log.fraction, factor[0], m.mad(log.shortfall, -factor[0], extra));
}

/// `result` where x is positive and finite, and what every logarithm gives elsewhere.
Expr with_edges(const Arithmetic& m, Expr x, Expr result) {
  const Expr edge = select(eq(x, 0), m.real(-kInfinity), m.real(kNan));
  return select(lt(0, x), select(eq(x, kInfinity), x, result), edge);
}

/// log(1 + x) + doublings * log(2), which is +0 for -0.
Expr log1p_plus(const Arithmetic& m, Expr x, Expr doublings = {}) {
  const Expr sum = x + 1;
  Logarithm log = logarithm(m, decompose_normal(m, sum, kCentred));
  log.shortfall = log.shortfall - (x - (sum - 1)) / sum;
  if (doublings) log.exponent = log.exponent + doublings;
  return with_edges(m, sum, natural(m, log));
}

/// log(1 + excess), or log(2a) where `a` is so large that they are equal and squares may overflow.
Expr inverse_hyperbolic(const Arithmetic& m, Expr a, Expr excess) {
  const Expr is_large = lt(0x1p60, a);
  return log1p_plus(m, select(is_large, a, excess), select(is_large, m.real(1), m.real(0)));
}

}  // namespace

Decomposed decompose_normal(const Arithmetic& m, Expr x, double lowest) {
  return decompose_shifted(m, x, lowest, m.real(exponent_shifter(m)));
}

Decomposed decompose(const Arithmetic& m, Expr x, double lowest) {
  constexpr int kBoost = 64;
  const Expr is_small = lt(x, 1);
  const double shifter = exponent_shifter(m);
  return decompose_shifted(m, select(is_small, x * std::ldexp(1, kBoost), x), lowest,
                           select(is_small, m.real(shifter + kBoost), m.real(shifter)));
}

Expr log(const Arithmetic& m, Expr x) {
  return with_edges(m, x, natural(m, logarithm(m, decompose(m, x, kCentred))));
}

Expr log2(const Arithmetic& m, Expr x) {
  const Logarithm log = logarithm(m, decompose(m, x, kCentred));
  const Expr extra = log.fraction * m.parts(kLog2OfE)[1];
  return with_edges(m, x, log.exponent + in_base(m, log, kLog2OfE, extra));
}

Expr log10(const Arithmetic& m, Expr x) {
  const Logarithm log = logarithm(m, decompose(m, x, kCentred));
  const auto of_two = m.parts(kLog10Of2);
  const Expr extra = m.mad(log.exponent, of_two[1], log.fraction * m.parts(kLog10OfE)[1]);
  return with_edges(m, x, m.mad(log.exponent, of_two[0], in_base(m, log, kLog10OfE, extra)));
}

Expr log1p(const Arithmetic& m, Expr x) { return select(eq(x, 0), x, log1p_plus(m, x)); }

Expr logb(const Arithmetic& m, Expr x) {
  const Expr a = abs(x);
  return with_edges(m, a, decompose(m, a, 1).exponent);
}

Expr asinh(const Arithmetic& m, Expr x) {
  const Expr a = abs(x);
  const Expr excess = m.mad(a, a / (sqrt(m.mad(a, a, 1)) + 1), a);
  return m.times_sign_of(inverse_hyperbolic(m, a, excess), x);
}

Expr acosh(const Arithmetic& m, Expr x) {
  // Everything below 1 gets the root of a negative number.
  const Expr t = max(x, 0) - 1;
  return inverse_hyperbolic(m, x, t + sqrt(m.mad(t, t, t + t)));
}

Expr atanh(const Arithmetic& m, Expr x) {
  const Expr a = abs(x);
  const Expr twice = a + a;
  const Expr ratio = twice / (1 - a);
  const Expr excess = select(lt(a, 0.5), m.mad(a, ratio, twice), ratio);
  return m.times_sign_of(0.5 * log1p_plus(m, excess), x);
}

}  // namespace opsmith::math
