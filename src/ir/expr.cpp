#include "ir/expr.h"

#include <fmt/core.h>

#include <utility>

namespace opsmith {
namespace {

Interval range_of_type(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  if (is_float(dtype)) return {};
  if (size_of(dtype) == 8) return dtype == DType::U64 ? Interval{.min = 0} : Interval{};
  const std::int64_t count = std::int64_t{1} << bits_of(dtype);
  return is_signed(dtype) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Interval half_open(Interval begin, Interval end) {
  return {begin.min, end.max == Interval::kUnbounded ? end.max : std::max(begin.min, end.max - 1)};
}

int own_contents(Op op) {
  switch (op) {
    case Op::Read:
    case Op::Load: return kHasRead;
    case Op::Check: return kHasCheck;
    case Op::Reduction: return kHasReduction;
    default: return 0;
  }
}

}  // namespace

std::size_t ExprPool::NodeHash::operator()(const Node* node) const {
  std::uint64_t hash = 0;
  const auto mix = [&](std::uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  };
  mix(static_cast<int>(node->op) | static_cast<int>(node->type.dtype) << 8 |
      node->type.lanes << 16);
  mix(node->payload);
  for (Expr arg : node->args) mix(arg->id);
  return hash;
}

bool ExprPool::NodeEqual::operator()(const Node* a, const Node* b) const {
  return a->op == b->op && a->type == b->type && a->payload == b->payload && a->args == b->args;
}

Interval ExprPool::range_of(const Node& node) const {
  const DType dtype = node.type.dtype;
  const Interval whole = range_of_type(dtype);
  if (!is_integer(dtype)) return whole;
  const auto of = [&](int position) { return node.args[position]->range; };
  Interval exact;
  switch (node.op) {
    case Op::Const:
      return dtype == DType::U64 && node.payload < 0 ? whole : Interval::point(node.payload);
    case Op::Var: {
      const Variable& variable = variables_[node.payload];
      return variable.begin ? half_open(variable.begin->range, variable.end->range) : whole;
    }
    case Op::Check: return half_open(Interval::point(0), of(2));
    case Op::Select: return hull(of(1), of(2));
    case Op::Require:
    case Op::Broadcast: return of(0);
    case Op::Cast: exact = of(0); break;
    case Op::Ramp:
      exact = bound_operation(Op::Add, of(0),
                              bound_operation(Op::Mul, of(1), {0, node.type.lanes - 1}));
      break;
    default:
      if (is_binary(node.op)) exact = bound_operation(node.op, of(0), of(1));
  }
  const bool cannot_wrap = exact.bounded() && exact.within(whole.min, whole.max);
  return dtype == DType::Index || cannot_wrap ? exact : whole;
}

Expr ExprPool::intern(Op op, Type type, Exprs args, std::int64_t payload) {
  Node node{op, type, std::move(args), payload};
  if (const auto found = interned_.find(&node); found != interned_.end()) return Expr(*found);

  node.pool = this;
  node.id = static_cast<std::uint32_t>(nodes_.size());
  node.range = range_of(node);
  node.contents = own_contents(op);
  if (op == Op::Var) {
    node.variable_mask = std::uint64_t{1} << (payload % 64);
    if (variables_[payload].slot < 0) node.contents |= kHasLocal;
  }
  for (Expr arg : node.args) {
    node.contents |= arg->contents;
    node.variable_mask |= arg->variable_mask;
  }
  const Node* stored = &nodes_.emplace_back(std::move(node));
  interned_.insert(stored);
  return Expr(stored);
}

Expr ExprPool::integer(DType dtype, std::int64_t value) {
  if (is_float(dtype)) return real(dtype, static_cast<double>(value));
  return intern(Op::Const, dtype, {}, wrap_to(dtype, value));
}

Expr ExprPool::real(DType dtype, double value) {
  const Scalar converted = apply({Op::Cast, dtype, DType::F64}, Scalar::of(value));
  return intern(Op::Const, dtype, {}, converted.bits);
}

Expr ExprPool::variable(Type type, Variable variable) {
  variables_.push_back(std::move(variable));
  return intern(Op::Var, type, {}, std::ssize(variables_) - 1);
}

Expr ExprPool::ranged(std::string name, Expr begin, Expr end) {
  return variable(DType::Index, {std::move(name), begin, end});
}

Expr ExprPool::axis(int position, Expr extent) {
  if (extent.is(1)) return index(0);
  Expr& known = axes_[{position, extent}];
  if (!known) known = ranged(fmt::format("i{}", position), index(0), extent);
  return known;
}

Operation operation_of(Expr e) {
  return {e.op(), e.dtype(), e->args.empty() ? e.dtype() : e->args.back().dtype(), e->payload};
}

}  // namespace opsmith
