#include "math/expand.h"

#include <array>
#include <atomic>

#include "ir/error.h"
#include "ir/walk.h"
#include "math/functions.h"

namespace opsmith {
namespace {

Expr expand(MathFunction function, const math::Arithmetic& m, Expr x, Expr y) {
  using enum MathFunction;
  switch (function) {
    case Exp: return math::exp(m, x);
    case Exp2: return math::exp2(m, x);
    case Expm1: return math::expm1(m, x);
    case Log: return math::log(m, x);
    case Log2: return math::log2(m, x);
    case Log10: return math::log10(m, x);
    case Log1p: return math::log1p(m, x);
    case Sin: return math::sin(m, x);
    case Cos: return math::cos(m, x);
    case Tan: return math::tan(m, x);
    case Asin: return math::asin(m, x);
    case Acos: return math::acos(m, x);
    case Atan: return math::atan(m, x);
    case Sinh: return math::sinh(m, x);
    case Cosh: return math::cosh(m, x);
    case Tanh: return math::tanh(m, x);
    case Asinh: return math::asinh(m, x);
    case Acosh: return math::acosh(m, x);
    case Atanh: return math::atanh(m, x);
    case Erf: return math::erf(m, x);
    case Erfc: return math::erfc(m, x);
    case Cbrt: return math::cbrt(m, x);
    case Logb: return math::logb(m, x);
    case Pow: return math::pow(m, x, y);
    case Atan2: return math::atan2(m, x, y);
    case Hypot: return math::hypot(m, x, y);
    case Fmod: return math::fmod(m, x, y);
    case Ldexp: return math::ldexp(m, x, y);
    case FloorDivide: return math::floor_divide(m, x, y);
    case Remainder: return math::remainder(m, x, y);
  }
  internal_error("unknown maths function");
}

int instruction_cost(Expr e) {
  switch (e.op()) {
    case Op::Const:
    case Op::Var:
    case Op::Bitcast:
    case Op::Neg: return 0;  // Negations end up inside multiply-adds.
    case Op::Div:
    case Op::Sqrt: return 4;
    case Op::Call: return 2;  // The test and the branch around it.
    default: return 1;
  }
}

/// `constant` is the second operand, if that is known.
int count_instructions(MathFunction function, DType dtype, std::optional<double> constant) {
  ExprPool pool;
  const Expr x = pool.variable(dtype, {"x"});
  const Expr y = constant ? pool.real(dtype, *constant) : pool.variable(dtype, {"y"});
  const Expr result = expand(function, {pool, dtype, /*has_fma=*/true}, x, y);
  int total = 0;
  for (Expr e : post_order({&result, 1})) {
    // A wider type fills more vectors.
    total += instruction_cost(e) * (e.dtype() == DType::F64 && dtype == DType::F32 ? 2 : 1);
  }
  return total;
}

}  // namespace

Expr expand_math(Expr call, bool has_fma) {
  const math::Arithmetic m(call.pool(), call.dtype(), has_fma);
  const auto function = static_cast<MathFunction>(call->payload);
  return broadcast(expand(function, m, call->args.front(), call->args.back()), call.lanes());
}

int math_cost(Expr call) {
  const auto function = static_cast<MathFunction>(call->payload);
  if (const auto constant = math::constant_value(call->args.back())) {
    return count_instructions(function, call.dtype(), constant);
  }
  static std::array<std::array<std::atomic<int>, 2>, kMathFunctionCount> known;
  std::atomic<int>& cost = known.at(call->payload).at(call.dtype() == DType::F64 ? 1 : 0);
  if (cost == 0) cost = count_instructions(function, call.dtype(), std::nullopt);
  return cost;
}

}  // namespace opsmith
