#include "runtime/math_table.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace opsmith {
namespace {

template <double (*Function)(double)>
double unary(double x, double /*unused*/) {
  return Function(x);
}

double load_exponent(double x, double exponent) {
  constexpr double kPastEveryExponent = 1e5;
  if (std::isnan(exponent)) return exponent;
  return std::ldexp(
      x, static_cast<int>(std::clamp(exponent, -kPastEveryExponent, kPastEveryExponent)));
}

/// Python's `%`: the result has the sign of the divisor.
double floor_remainder(double x, double y) {
  const double rest = std::fmod(x, y);
  if (rest == 0) return std::copysign(0.0, y);
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

/// Python's `//`. Starts from the exact remainder, as `x / y` may round up to a whole number.
double floor_divide(double x, double y) {
  if (y == 0) return x / y;
  const double rest = std::fmod(x, y);
  double quotient = (x - rest) / y;
  if (rest != 0 && (rest < 0) != (y < 0)) quotient -= 1;
  if (quotient == 0) return std::copysign(0.0, x / y);
  const double whole = std::floor(quotient);
  return quotient - whole > 0.5 ? whole + 1 : whole;
}

constexpr auto kFunctions = std::to_array<MathInfo>({
    {"exp", 1, unary<std::exp>},
    {"exp2", 1, unary<std::exp2>},
    {"expm1", 1, unary<std::expm1>},
    {"log", 1, unary<std::log>},
    {"log2", 1, unary<std::log2>},
    {"log10", 1, unary<std::log10>},
    {"log1p", 1, unary<std::log1p>},
    {"sin", 1, unary<std::sin>},
    {"cos", 1, unary<std::cos>},
    {"tan", 1, unary<std::tan>},
    {"asin", 1, unary<std::asin>},
    {"acos", 1, unary<std::acos>},
    {"atan", 1, unary<std::atan>},
    {"sinh", 1, unary<std::sinh>},
    {"cosh", 1, unary<std::cosh>},
    {"tanh", 1, unary<std::tanh>},
    {"asinh", 1, unary<std::asinh>},
    {"acosh", 1, unary<std::acosh>},
    {"atanh", 1, unary<std::atanh>},
    {"erf", 1, unary<std::erf>},
    {"erfc", 1, unary<std::erfc>},
    {"cbrt", 1, unary<std::cbrt>},
    {"logb", 1, unary<std::logb>},
    {"pow", 2, std::pow},
    {"atan2", 2, std::atan2},
    {"hypot", 2, std::hypot},
    {"fmod", 2, std::fmod},
    {"ldexp", 2, load_exponent},
    {"floor_divide", 2, floor_divide},
    {"remainder", 2, floor_remainder},
});
static_assert(kFunctions.size() == kMathFunctionCount);

}  // namespace

std::span<const MathInfo> math_functions() { return kFunctions; }

std::optional<MathFunction> math_function_named(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &MathInfo::name);
  if (found == kFunctions.end()) return std::nullopt;
  return static_cast<MathFunction>(found - kFunctions.begin());
}

}  // namespace opsmith
