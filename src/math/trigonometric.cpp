#include <cmath>
#include <numbers>

#include "math/coefficients.h"
#include "math/functions.h"

namespace opsmith::math {
namespace {

/// An angle as quarter turns and a rest of at most an eighth of a turn.
struct Angle {
  Expr quarters;  ///< As an integer, of which only the last two bits count.
  Expr rest;
  Expr is_too_large;  ///< For the digits of pi that are at hand here.
};

Expr subtract_multiple(const Arithmetic& m, Expr x, Expr n, std::span<const double> parts) {
  for (const double part : parts) x = m.mad(n, -part, x);
  return x;
}

/// For a >= 0.
Angle reduce(const Arithmetic& m, Expr a) {
  const Whole n = m.nearest(a, 2 / std::numbers::pi);
  Expr rest;
  if (m.has_fma()) {
    rest = subtract_multiple(m, a, n.value, m.parts(kHalfPi));
  } else {
    rest =
        cast(a.dtype(), subtract_multiple(m.in_float64(), cast(DType::F64, a),
                                          cast(DType::F64, n.value), kHalfPiInShortParts.float64));
  }
  const double limit = m.pick(0x1p18, m.has_fma() ? 0x1p40 : 0x1p26);
  return {n.bits - m.bias(), rest, lt(limit, a)};
}

Expr is_odd(Expr quarters) { return eq(quarters & 1, 1); }

/// `x`, negated where the given bit of `quarters` is set.
Expr negate_by_bit(const Arithmetic& m, Expr x, Expr quarters, int bit) {
  return m.times_sign_of(x, m.from_bits(quarters << (bits_of(x.dtype()) - 1 - bit)));
}

/// Everything but the last selection is shared between the sine and the cosine of one angle.
Expr sine(const Arithmetic& m, Expr quarters, Expr rest) {
  const Expr square = rest * rest;
  const Expr cosine = m.mad(square, m.evaluate(kCos, square), 1);
  return negate_by_bit(m, select(is_odd(quarters), cosine, m.evaluate_odd(kSin, rest)), quarters,
                       1);
}

/// eighths * pi / 4 + head + tail, for up to four eighths of a turn and a small tail.
Expr add_eighths(const Arithmetic& m, Expr eighths, Expr head, Expr tail) {
  const auto eighth = m.parts(kQuarterPi);
  return m.mad(eighths, eighth[0], m.mad(eighths, eighth[1], tail) + head);
}

/// asin(|x|) is asin(s) up to 1/2, and pi/2 - 2 asin(s) above; asin(s) is s + s * excess.
struct Arcsine {
  Expr is_small;
  Expr s;
  Expr excess;
};

Arcsine arcsine(const Arithmetic& m, Expr x) {
  const Expr a = abs(x);
  const Expr is_small = le(a, 0.5);
  const Expr halved = m.mad(a, -0.5, 0.5);
  const Expr square = select(is_small, a * a, halved);
  return {is_small, select(is_small, a, sqrt(halved)), square * m.evaluate(kAsin, square)};
}

/// The angle of the point (across, up) in the first quadrant, or in the second if `is_behind`.
Expr direction(const Arithmetic& m, Expr up, Expr across, Expr is_behind) {
  // Measure from the nearest axis or diagonal. Near the diagonal the difference is exact.
  const Expr is_steep = lt(across + across, up);
  const Expr is_flat = le(up + up, across);
  const auto by_sector = [&](Expr flat, Expr diagonal, Expr steep) {
    return select(is_flat, flat, select(is_steep, steep, diagonal));
  };
  const Expr top = by_sector(up, up - across, -across);
  const Expr bottom = by_sector(across, up + across, up);
  const Expr t = select(is_behind, -top, top) / bottom;
  const Expr eighths = by_sector(m.real(0), m.real(1), m.real(2));
  const Expr square = t * t;
  return add_eighths(m, select(is_behind, 4 - eighths, eighths), t,
                     t * square * m.evaluate(kAtan, square));
}

}  // namespace

Expr sin(const Arithmetic& m, Expr x) {
  const Angle angle = reduce(m, abs(x));
  return select(angle.is_too_large, call(MathFunction::Sin, {x}),
                m.times_sign_of(sine(m, angle.quarters, angle.rest), x));
}

Expr cos(const Arithmetic& m, Expr x) {
  const Angle angle = reduce(m, abs(x));
  return select(angle.is_too_large, call(MathFunction::Cos, {x}),
                sine(m, angle.quarters + 1, angle.rest));
}

Expr tan(const Arithmetic& m, Expr x) {
  const Angle angle = reduce(m, abs(x));
  const Expr t = m.evaluate_odd(kTan, angle.rest);
  return select(angle.is_too_large, call(MathFunction::Tan, {x}),
                m.times_sign_of(select(is_odd(angle.quarters), -1 / t, t), x));
}

Expr asin(const Arithmetic& m, Expr x) {
  const auto [is_small, s, excess] = arcsine(m, x);
  const Expr head = select(is_small, s, -2 * s);
  const Expr eighths = select(is_small, m.real(0), m.real(2));
  return m.times_sign_of(add_eighths(m, eighths, head, head * excess), x);
}

Expr acos(const Arithmetic& m, Expr x) {
  const auto [is_small, s, excess] = arcsine(m, x);
  const Expr head = m.times_sign_of(select(is_small, -s, s + s), x);
  const Expr eighths = select(is_small, m.real(2), select(lt(x, 0), m.real(4), m.real(0)));
  return add_eighths(m, eighths, head, head * excess);
}

Expr atan(const Arithmetic& m, Expr x) {
  return m.times_sign_of(direction(m, abs(x), m.real(1), x.pool().boolean(false)), x);
}

Expr atan2(const Arithmetic& m, Expr y, Expr x) {
  const Expr up = abs(y);
  const Expr across = abs(x);
  const Expr sum = up + across;
  const Expr is_behind = ne(m.sign_bit(x), 0);
  const Expr angle = direction(m, up, select(eq(sum, 0), m.real(1), across), is_behind);
  return select(eq(sum, kInfinity), call(MathFunction::Atan2, {y, x}), m.times_sign_of(angle, y));
}

}  // namespace opsmith::math
