#include "grad/derivatives.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>
#include <unordered_map>

#include "ir/build.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

MathFunction function_of(Expr node) { return static_cast<MathFunction>(node->payload); }

/// Whether the node's value follows small changes of this operand.
bool follows(Expr node, std::size_t operand) {
  if (node.dtype() == DType::Bool || node.dtype() == DType::Index) return false;
  switch (node.op()) {
    case Op::Read:
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Rint: return false;
    case Op::Cast: return is_float(node.dtype()) || !is_float(node.arg(0).dtype());
    case Op::Require:
    case Op::CopySign: return operand == 0;
    case Op::Call:
      if (function_of(node) == MathFunction::Ldexp) return operand == 0;
      return function_of(node) != MathFunction::Logb &&
             function_of(node) != MathFunction::FloorDivide;
    default: return true;
  }
}

Expr root_of(Expr x) { return unary(Op::Sqrt, x); }
Expr sign_bit(Expr x) { return binary(Op::CopySign, like(x, 1), x); }

/// `g` times the derivative at `x` of a function of one operand, whose value there is `y`.
Expr scale_by_unary(MathFunction function, Expr x, Expr y, Expr g) {
  using enum MathFunction;
  using namespace std::numbers;
  switch (function) {
    case Exp: return g * y;
    case Exp2: return g * (y * ln2);
    case Expm1: return g * call(Exp, {x});
    case Log: return g / x;
    case Log2: return g / (x * ln2);
    case Log10: return g / (x * ln10);
    case Log1p: return g / (x + 1);
    case Sin: return g * call(Cos, {x});
    case Cos: return -(g * call(Sin, {x}));
    case Tan: return g * (y * y + 1);
    case Asin: return g / root_of((1 - x) * (1 + x));
    case Acos: return -(g / root_of((1 - x) * (1 + x)));
    case Atan: return g / (x * x + 1);
    case Sinh: return g * call(Cosh, {x});
    case Cosh: return g * call(Sinh, {x});
    case Tanh: return g * ((1 - y) * (1 + y));
    case Asinh: return g / call(Hypot, {x, like(x, 1)});
    case Acosh: return g / (root_of(x - 1) * root_of(x + 1));
    case Atanh: return g / ((1 - x) * (1 + x));
    case Erf: return g * (call(Exp, {-(x * x)}) * (2 * inv_sqrtpi));
    case Erfc: return g * (call(Exp, {-(x * x)}) * (-2 * inv_sqrtpi));
    case Cbrt: return g / (y * y * 3);
    default: internal_error("a function has no derivative");
  }
}

Expr scale_by_binary(MathFunction function, bool is_first, Expr a, Expr b, Expr y, Expr g) {
  using enum MathFunction;
  const Expr one = like(a, 1);
  switch (function) {
    case Pow:  // A constant has the slope zero, at a base of zero too.
      if (is_first) return g * (b * call(Pow, {a, select(eq(a, 0) & eq(b, 0), one, b - 1)}));
      return g * (y * call(Log, {select(eq(a, 0), one, a)}));
    case Atan2: {
      const Expr length = call(Hypot, {a, b});
      return g * ((is_first ? b : -a) / length / length);
    }
    case Hypot: return g * ((is_first ? a : b) / select(eq(y, 0), one, y));
    case Fmod:
    case Remainder: return is_first ? g : g * unary(Op::Rint, (y - a) / b);
    case Ldexp: return call(Ldexp, {g, b});
    default: internal_error("a function has no derivative");
  }
}

/// `g` times the derivative of `node`, whose value is `y`, with respect to one operand.
Expr scale(Expr node, std::size_t operand, Expr y, Expr g) {
  const Expr a = node.arg(0);
  switch (node.op()) {
    case Op::Sqrt: return g / (y + y);
    case Op::Mul: return g * node.arg(1 - operand);
    case Op::Fma: return operand == 2 ? g : g * node.arg(1 - operand);
    case Op::Div: return operand == 0 ? g / node.arg(1) : -(g / node.arg(1) * y);
    case Op::Call:
      if (node->args.size() == 1) return scale_by_unary(function_of(node), a, y, g);
      return scale_by_binary(function_of(node), operand == 0, a, node.arg(1), y, g);
    default: internal_error("an operation has no derivative");
  }
}

/// Whether a zero adjoint is sure to stay zero on its way to this operand.
bool has_finite_slope(Expr node, std::size_t operand) {
  if (node.op() != Op::Mul && (node.op() != Op::Div || operand == 1)) return false;
  const Expr other = node.arg(1 - operand);
  const double value = Scalar{other->payload}.real();
  return other.op() == Op::Const && std::isfinite(value) && value != 0;
}

bool is_exponential(Expr node) {
  using enum MathFunction;
  constexpr std::array kExponentials{Exp, Exp2, Expm1, Sinh, Cosh};
  return node.op() == Op::Call && std::ranges::count(kExponentials, function_of(node)) > 0;
}

/// The share of an operand in the adjoint of `node`, whose value is `y`.
Adjoint share_of(Expr node, std::size_t operand, Expr y, const Adjoint& adjoint) {
  const auto& [g, zeros] = adjoint;
  const Expr x = node.arg(operand);
  const Expr zero = like(g, 0);
  switch (node.op()) {
    case Op::Add:
    case Op::Require: return adjoint;
    case Op::Sub: return {operand == 0 ? g : -g, zeros};
    case Op::Neg: return {-g, zeros};
    case Op::Cast: return {cast(working_type(x.dtype()), g), zeros};
    case Op::Abs: return {select(eq(x, 0), zero, g * sign_bit(x)), zeros};
    case Op::CopySign: return {g * (sign_bit(x) * sign_bit(node.arg(1))), zeros};
    case Op::Select:
      return {select(operand == 1 ? node.arg(0) : ~node.arg(0), g, zero), Zeros::Masked};
    case Op::Min:
    case Op::Max: {
      const Expr other = node.arg(1 - operand);
      const Expr loses = node.op() == Op::Max ? lt(x, other) : lt(other, x);
      return {select(loses, zero, select(eq(x, other), g * 0.5, g)),
              std::max(zeros, Zeros::Unused)};
    }
    default: break;
  }
  Expr scaled = scale(node, operand, y, g);
  const bool absorbs = zeros >= (is_exponential(node) ? Zeros::Quotient : Zeros::Unused);
  if (absorbs && scaled != g && !has_finite_slope(node, operand)) scaled = absorbing(g, scaled);
  const bool is_divisor = node.op() == Op::Div && operand == 1;
  return {scaled, is_divisor ? std::max(zeros, Zeros::Quotient) : zeros};
}

Exprs nodes_with_reads(Expr root) {
  return post_order({&root, 1}, [](Expr e) { return contains(e, kHasRead); });
}

}  // namespace

Adjoint& Adjoint::operator+=(const Adjoint& share) {
  return *this = value ? Adjoint{value + share.value, std::min(zeros, share.zeros)} : share;
}

ExprSet varying_nodes(Expr root, const std::vector<bool>& active) {
  ExprSet varying;
  for (Expr node : nodes_with_reads(root)) {
    bool varies =
        node.op() == Op::Read && stage_of(node) < std::ssize(active) && active[stage_of(node)];
    for (std::size_t i = 0; i < node->args.size(); ++i) {
      varies = varies || (varying.contains(node.arg(i)) && follows(node, i));
    }
    if (varies) varying.insert(node);
  }
  return varying;
}

std::vector<ReadAdjoint> pull_back(Expr root, Adjoint adjoint, const std::vector<bool>& active,
                                   const Location& location, Expr stored) {
  const ExprSet varying = varying_nodes(root, active);
  if (!varying.contains(root)) return {};
  std::unordered_map<Expr, Adjoint> adjoints{{root, adjoint}};
  std::vector<ReadAdjoint> reads;
  const Exprs nodes = nodes_with_reads(root);
  for (Expr node : nodes | std::views::reverse) {
    if (!adjoints.contains(node)) continue;
    const Adjoint own = adjoints.at(node);
    if (node.op() == Op::Read) reads.push_back({node, own});
    for (std::size_t i = 0; i < node->args.size(); ++i) {
      const Expr operand = node.arg(i);
      if (!varying.contains(operand) || !follows(node, i)) continue;
      if (node.op() == Op::Bitcast || !is_float(operand.dtype())) {
        throw Error(Error::Kind::NotImplemented,
                    "cannot differentiate a value that is made from the bits of a float",
                    "give the function a gradient with opsmith.custom_vjp, or apply "
                    "opsmith.stop_gradient to its argument",
                    location);
      }
      // Both factors of a square have the same share.
      const bool is_square = node.op() == Op::Mul && node.arg(0) == node.arg(1);
      if (is_square && i == 1) continue;
      Adjoint share = share_of(node, i, node == root && stored ? stored : node, own);
      if (is_square) share.value = share.value * 2;
      adjoints[operand] += share;
    }
  }
  return reads;
}

// Testing the adjoint alone would make its own derivative zero wherever it is zero.
Expr absorbing(Expr adjoint, Expr scaled) {
  return select(eq(adjoint, 0) & ne(scaled, scaled), like(scaled, 0), scaled);
}

Expr attains(Expr value, Expr extreme) { return eq(value, extreme) | ne(value, value); }

}  // namespace opsmith
