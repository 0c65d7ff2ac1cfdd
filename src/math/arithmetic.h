// The pieces that maths expansions are made of, for either float type, with or without FMA.
#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <span>

#include "ir/build.h"

namespace opsmith::math {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
struct ByType {
  T float32;
  T float64;
};

using Numbers = std::initializer_list<double>;

/// A ratio of polynomials, lowest power first. The denominator's first coefficient, 1, is left out.
struct Fit {
  Numbers numerator{};
  Numbers denominator{};
};

/// A number to about twice the digits of its type.
struct Pair {
  Expr high;
  Expr low;
};

/// A small whole number, ready for both kinds of arithmetic without a conversion.
struct Whole {
  Expr value;
  Expr bits;  ///< The low bits hold the value plus the exponent's bias; the high ones are junk.
};

class Arithmetic {
 public:
  Arithmetic(ExprPool& pool, DType dtype, bool has_fma)
      : pool_(pool), dtype_(dtype), has_fma_(has_fma) {}

  [[nodiscard]] bool has_fma() const { return has_fma_; }
  [[nodiscard]] bool is_float32() const { return dtype_ == DType::F32; }
  [[nodiscard]] Arithmetic in_float64() const { return {pool_, DType::F64, has_fma_}; }

  [[nodiscard]] int fraction_bits() const { return is_float32() ? 23 : 52; }
  /// Also the highest exponent.
  [[nodiscard]] int bias() const { return is_float32() ? 127 : 1023; }

  template <typename T>
  [[nodiscard]] const T& pick(const ByType<T>& forms) const {
    return is_float32() ? forms.float32 : forms.float64;
  }
  [[nodiscard]] double pick(double float32, double float64) const {
    return is_float32() ? float32 : float64;
  }
  [[nodiscard]] std::span<const double> parts(const ByType<Numbers>& constant) const {
    return pick(constant);
  }

  [[nodiscard]] Expr real(double value) const { return pool_.real(dtype_, value); }
  [[nodiscard]] static Expr real(Expr value) { return value; }

  [[nodiscard]] Expr bits(Expr x) const {
    return bitcast(is_float32() ? DType::U32 : DType::U64, x);
  }
  [[nodiscard]] Expr bits(double value) const { return bits(real(value)); }
  [[nodiscard]] Expr from_bits(Expr bits) const { return bitcast(dtype_, bits); }
  [[nodiscard]] Expr sign_bit(Expr x) const { return bits(x) & bits(-0.0); }
  /// `x`, negated if the other is negative or minus zero.
  [[nodiscard]] Expr times_sign_of(Expr x, Expr other) const {
    return from_bits(bits(x) ^ sign_bit(other));
  }

  /// a * b + c, fused if the target can.
  [[nodiscard]] Expr mad(auto a, auto b, auto c) const {
    return has_fma_ ? fma(real(a), real(b), real(c)) : real(a) * real(b) + real(c);
  }
  [[nodiscard]] Pair exact_product(Expr a, Expr b) const;

  /// The shortest sequence, for when other work hides its latency.
  [[nodiscard]] Expr horner(std::span<const double> coefficients, Expr x) const;
  /// Of about half the latency of `horner`, for one more instruction.
  [[nodiscard]] Expr polynomial(std::span<const double> coefficients, Expr x) const;
  [[nodiscard]] Expr evaluate(const ByType<Fit>& fit, Expr x) const;
  /// x + x^3 R(x^2).
  [[nodiscard]] Expr evaluate_odd(const ByType<Fit>& fit, Expr x) const;

  /// The whole number nearest to x * factor, which must be below 2^(fraction_bits - 2).
  [[nodiscard]] Whole nearest(Expr x, double factor = 1) const;
  /// 2^(n + offset), which must be a normal number.
  [[nodiscard]] Expr power_of_two(const Whole& n, int offset = 0) const;
  /// x * 2^(n + offset) for x near 1, which may overflow or be subnormal. The exponent may be
  /// up to 1.5 times the highest, of either sign.
  [[nodiscard]] Expr scale(Expr x, const Whole& n, int offset = 0) const;

 private:
  ExprPool& pool_;
  DType dtype_;
  bool has_fma_;
};

inline Expr abs(Expr x) { return unary(Op::Abs, x); }
inline Expr sqrt(Expr x) { return unary(Op::Sqrt, x); }
inline Expr trunc(Expr x) { return unary(Op::Trunc, x); }
inline Expr clamp(Expr x, double low, double high) { return min(max(x, low), high); }

/// The value of a constant, or of a vector that holds one in every lane.
std::optional<double> constant_value(Expr x);

/// Needs |large| >= |small|, or else that `large` has no bits below the last place of `small`.
inline Pair exact_sum(Expr large, Expr small) {
  const Expr sum = large + small;
  return {sum, small - (sum - large)};
}

}  // namespace opsmith::math
