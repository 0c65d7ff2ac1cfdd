#include "math/arithmetic.h"

#include <array>
#include <cmath>
#include <vector>

namespace opsmith::math {

Pair Arithmetic::exact_product(Expr a, Expr b) const {
  const Expr product = a * b;
  if (has_fma_) return {product, fma(a, b, -product)};
  // Dekker's product. Splitting with a mask cannot overflow, and costs only the pair's last bits.
  const auto split = [&](Expr x) {
    const Expr high = from_bits(bits(x) & -(std::int64_t{2} << (fraction_bits() / 2)));
    return Pair{high, x - high};
  };
  const Pair x = split(a);
  const Pair y = split(b);
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

Expr Arithmetic::horner(std::span<const double> coefficients, Expr x) const {
  Expr sum = real(coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;) sum = mad(sum, x, coefficients[i]);
  return sum;
}

Expr Arithmetic::polynomial(std::span<const double> coefficients, Expr x) const {
  if (coefficients.size() < 5) return horner(coefficients, x);
  std::array<std::vector<double>, 2> by_parity;
  for (std::size_t i = 1; i < coefficients.size(); ++i) {
    by_parity.at(i % 2).push_back(coefficients[i]);
  }
  // The constant goes in last and alone, so that only one rounding is at its scale.
  const Expr square = x * x;
  const Expr rest = mad(horner(by_parity[0], square), x, horner(by_parity[1], square));
  return mad(rest, x, coefficients[0]);
}

Expr Arithmetic::evaluate(const ByType<Fit>& fit, Expr x) const {
  const auto& [numerator, denominator] = pick(fit);
  if (denominator.size() == 0) return polynomial(numerator, x);
  return horner(numerator, x) / mad(horner(denominator, x), x, 1);
}

Expr Arithmetic::evaluate_odd(const ByType<Fit>& fit, Expr x) const {
  const Expr square = x * x;
  return mad(x * square, evaluate(fit, square), x);
}

Whole Arithmetic::nearest(Expr x, double factor) const {
  // Floats this large have no fraction, so the addition rounds.
  const double shifter = std::ldexp(1.5, fraction_bits()) + bias();
  const Expr shifted = factor == 1 ? x + shifter : mad(x, factor, shifter);
  return {shifted - shifter, bits(shifted)};
}

Expr Arithmetic::power_of_two(const Whole& n, int offset) const {
  return from_bits((n.bits + offset) << fraction_bits());
}

Expr Arithmetic::scale(Expr x, const Whole& n, int offset) const {
  // Two factors, each with half of the exponent. The first product is exact.
  const Expr both = n.bits + (bias() + offset);
  const Expr first = both >> 1;
  return x * from_bits(first << fraction_bits()) * from_bits((both - first) << fraction_bits());
}

std::optional<double> constant_value(Expr x) {
  if (x.op() == Op::Broadcast) x = x.arg(0);
  if (x.op() != Op::Const) return std::nullopt;
  return Scalar{x->payload}.real();
}

}  // namespace opsmith::math
