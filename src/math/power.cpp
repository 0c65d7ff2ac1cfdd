#include <cmath>
#include <numbers>

#include "math/coefficients.h"
#include "math/functions.h"

namespace opsmith::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// The exponent of `a`, made infinite or NaN where its logarithm is.
Expr exponent_or_edge(const Arithmetic& m, Expr a, Expr exponent) {
  return select(eq(a, 0), m.real(-kInfinity), select(lt(a, kInfinity), exponent, a));
}

/// a^y for a >= 0, in float64. That leaves digits to spare, so exact results come out exact.
Expr float32_power(const Arithmetic& narrow, Expr a, Expr y) {
  const Decomposed base = decompose(narrow, a, kCentred);
  const Arithmetic m = narrow.in_float64();
  const auto widen = [](Expr e) { return cast(DType::F64, e); };
  const Expr mantissa = widen(base.mantissa);
  const Expr s = (mantissa - 1) / (mantissa + 1);
  const Expr square = s * s;
  const Expr log = m.mad(widen(exponent_or_edge(narrow, a, base.exponent)), ln2,
                         s * m.mad(square, m.evaluate(kShortLog, square), 2));
  const Expr t = clamp(widen(y) * log, -200, 200);
  const Whole n = m.nearest(t, log2e);
  const Expr r = m.mad(n.value, -ln2, t);
  return cast(DType::F32, m.mad(m.evaluate(kShortExp, r), r, 1) * m.power_of_two(n));
}

/// To about 63 bits, since a power multiplies the error by up to 745.
Pair long_log(const Arithmetic& m, Expr mantissa, Expr exponent) {
  const Expr f = mantissa - 1;
  const Pair divisor = exact_sum(m.real(2), f);
  const Expr reciprocal = 1 / divisor.high;
  const Expr s = f * reciprocal;
  const Pair back = m.exact_product(s, divisor.high);
  const Expr s_low = m.mad(-s, divisor.low, f - back.high - back.low) * reciprocal;

  const Pair square = m.exact_product(s, s);
  const Pair cube = m.exact_product(s, square.high);
  const auto two_thirds = m.parts(kTwoThirds);
  const Pair factor = exact_sum(
      m.real(two_thirds[0]), m.mad(square.high, m.evaluate(kLongLog, square.high), two_thirds[1]));
  const Pair tail = m.exact_product(cube.high, factor.high);
  Expr low = m.mad(cube.high, factor.low, tail.low);
  low = m.mad(m.mad(s, square.low, cube.low), factor.high, low);
  // The slope of the logarithm in s is 2 / (1 - s^2).
  low = m.mad(s_low, m.horner(Numbers{2, 2, 2}, square.high), low);

  const auto ln2_parts = m.parts(kLn2);
  const Pair head = exact_sum(exponent * ln2_parts[0], s + s);
  const Pair sum = exact_sum(head.high, tail.high);
  return {sum.high, m.mad(exponent, ln2_parts[1], low) + (head.low + sum.low)};
}

/// a^y for a >= 0. The error before the last rounding is small enough that exact results are exact.
Expr float64_power(const Arithmetic& m, Expr a, Expr y) {
  constexpr double kLimit = 1000;
  const Decomposed base = decompose(m, a, kCentred);
  const Pair log = long_log(m, base.mantissa, exponent_or_edge(m, a, base.exponent));
  const Pair t = m.exact_product(y, log.high);
  const Expr t_high = clamp(t.high, -kLimit, kLimit);
  const Expr t_low = select(lt(abs(t.high), kLimit), m.mad(y, log.low, t.low), m.real(0));

  const Whole n = m.nearest(t_high, log2e);
  const auto ln2_parts = m.parts(kLn2);
  const Pair r =
      exact_sum(m.mad(n.value, -ln2_parts[0], t_high), m.mad(n.value, -ln2_parts[1], t_low));
  const Pair head = exact_sum(m.real(1), r.high);
  const Expr low = m.mad(r.low, head.high, head.low);
  return m.scale(head.high + m.mad(r.high * r.high, m.evaluate(kExpm1, r.high), low), n);
}

/// x^(halves / 2), by repeated squaring.
Expr multiply_out(const Arithmetic& m, Expr x, int halves) {
  const int count = std::abs(halves);
  Expr product = m.real(1);
  if (count % 2 != 0) {
    // Unlike a square root, a power ignores the sign of zero and of infinity.
    x = select(eq(x, -kInfinity), m.real(kInfinity), x + 0);
    product = sqrt(x);
  }
  for (int rest = count / 2; rest > 0; rest /= 2) {
    if (rest % 2 != 0) product = product * x;
    x = x * x;
  }
  return halves < 0 ? 1 / product : product;
}

/// x^y if a few multiplications give it accurately, and otherwise null.
Expr constant_power(const Arithmetic& m, Expr x, double y) {
  constexpr double kLargestExponent = 64;
  if (2 * y != std::trunc(2 * y) || std::abs(y) > kLargestExponent) return {};
  const auto halves = static_cast<int>(2 * y);
  const bool rounds_little = (y >= -1 && y <= 2) || y == 3 || y == 4;
  if (rounds_little) return multiply_out(m, x, halves);
  if (!m.is_float32()) return {};
  return cast(DType::F32, multiply_out(m.in_float64(), cast(DType::F64, x), halves));
}

}  // namespace

Expr pow(const Arithmetic& m, Expr x, Expr y) {
  if (const auto exponent = constant_value(y)) {
    if (const Expr product = constant_power(m, x, *exponent)) return product;
  }
  const Expr a = abs(x);
  const Expr general = m.is_float32() ? float32_power(m, a, y) : float64_power(m, a, y);
  const Expr magnitude = select(eq(a, 1) | eq(y, 0), m.real(1), general);
  const Expr is_whole = eq(trunc(y), y);
  const Expr is_odd = is_whole & ne(trunc(y * 0.5), y * 0.5);
  const Expr has_no_real_value = lt(x, 0) & lt(a, kInfinity) & ~is_whole;
  return select(has_no_real_value, m.real(kNan),
                select(is_odd, m.times_sign_of(magnitude, x), magnitude));
}

Expr cbrt(const Arithmetic& m, Expr x) {
  const Expr a = abs(x);
  const Decomposed parts = decompose(m, a, kCentred);
  const Whole third = m.nearest(parts.exponent, 1.0 / 3);
  const Expr reduced =
      parts.mantissa * m.power_of_two(m.nearest(m.mad(third.value, -3, parts.exponent)));
  // One step of Newton's method doubles the digits.
  const Expr guess = m.evaluate(kCbrt, reduced);
  const Expr square = guess * guess;
  const Expr root = guess - m.mad(square, guess, -reduced) / (3 * square);
  return select(lt(0, a) & lt(a, kInfinity), m.times_sign_of(root * m.power_of_two(third), x), x);
}

Expr hypot(const Arithmetic& m, Expr x, Expr y) {
  const Expr a = abs(x);
  const Expr b = abs(y);
  // A power of two near the larger side, such that it and its reciprocal are both normal.
  const double extreme = std::ldexp(1, m.bias() - 1);
  const Expr larger = clamp(select(lt(b, a), a, b), 1 / extreme, extreme);
  const Expr unit = m.bits(larger) & m.bits(kInfinity);
  const Expr reciprocal = m.from_bits(m.bits(1.0) + m.bits(1.0) - unit);
  const Expr u = a * reciprocal;
  const Expr v = b * reciprocal;
  return select(eq(a, kInfinity) | eq(b, kInfinity), m.real(kInfinity),
                sqrt(m.mad(u, u, v * v)) * m.from_bits(unit));
}

Expr ldexp(const Arithmetic& m, Expr x, Expr exponent) {
  return select(le(m.bias(), abs(exponent)) | ne(exponent, exponent),
                call(MathFunction::Ldexp, {x, exponent}),
                x * m.power_of_two(m.nearest(trunc(exponent))));
}

}  // namespace opsmith::math
