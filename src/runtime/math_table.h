#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "opsmith/abi.h"

namespace opsmith {

/// Float functions with no instruction of their own. Compiled code holds these numbers, so new
/// functions go at the end.
enum class MathFunction : std::uint8_t {
  // clang-format off
  Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
  Asinh, Acosh, Atanh, Erf, Erfc, Cbrt, Logb,
  Pow, Atan2, Hypot, Fmod, Ldexp, FloorDivide, Remainder,
  // clang-format on
};

constexpr auto kMathFunctionCount = static_cast<std::size_t>(MathFunction::Remainder) + 1;

struct MathInfo {
  std::string_view name;
  int arity;
  opsmith_math_function evaluate;
};

/// In the order of MathFunction.
std::span<const MathInfo> math_functions();
std::optional<MathFunction> math_function_named(std::string_view name);

inline const MathInfo& info(MathFunction function) {
  return math_functions()[static_cast<std::size_t>(function)];
}

}  // namespace opsmith
