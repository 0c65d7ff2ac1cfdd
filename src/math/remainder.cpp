#include <cmath>

#include "math/functions.h"

namespace opsmith::math {
namespace {

/// a - q * b, exactly, for a whole q within one of a / b and below `quotient_limit`.
Expr subtract_multiple(const Arithmetic& m, Expr a, Expr q, Expr b) {
  if (m.has_fma()) return fma(-q, b, a);
  const Pair product = m.exact_product(q, b);
  return a - product.high - product.low;
}

/// Without FMA, a product is exact to the last bit only if one factor has half the digits.
double quotient_limit(const Arithmetic& m) {
  return std::ldexp(1, m.has_fma() ? m.fraction_bits() : m.fraction_bits() / 2);
}

/// Whether flooring the quotient gives one less than truncating it, which left `rest`.
Expr rounds_down(Expr rest, Expr y) { return ne(rest, 0) & (lt(rest, 0) ^ lt(y, 0)); }

}  // namespace

Expr fmod(const Arithmetic& m, Expr x, Expr y) {
  const Expr a = abs(x);
  const Expr b = abs(y);
  // One too large, if the division rounded up to a whole number.
  const Expr q = trunc(a / b);
  const Expr rest = subtract_multiple(m, a, q, b);
  const Expr is_rare = le(quotient_limit(m), q) | le(std::ldexp(1, m.bias()), a + b);
  return select(is_rare, call(MathFunction::Fmod, {x, y}),
                m.times_sign_of(select(lt(rest, 0), rest + b, rest), x));
}

Expr remainder(const Arithmetic& m, Expr x, Expr y) {
  const Expr rest = fmod(m, x, y);
  return binary(Op::CopySign, select(rounds_down(rest, y), rest + y, rest), y);
}

// Python's steps, in the type's own precision as NumPy takes them.
Expr floor_divide(const Arithmetic& m, Expr x, Expr y) {
  const Expr rest = fmod(m, x, y);
  const Expr truncated = (x - rest) / y;
  const Expr quotient = select(rounds_down(rest, y), truncated - 1, truncated);
  const Expr below = unary(Op::Floor, quotient);
  const Expr whole = select(lt(0.5, quotient - below), below + 1, below);
  const Expr ratio = x / y;
  return select(eq(y, 0), ratio, binary(Op::CopySign, whole, ratio));
}

}  // namespace opsmith::math
