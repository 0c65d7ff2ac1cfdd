#include "schedule/cost.h"

#include <algorithm>
#include <cmath>

#include "graph/updates.h"
#include "ir/polynomial.h"
#include "ir/tape.h"
#include "ir/walk.h"
#include "math/expand.h"

namespace opsmith {
namespace {

double node_cost(Expr e) {
  const bool by_constant = e->args.size() == 2 && e.arg(1).op() == Op::Const;
  switch (e.op()) {
    case Op::Var:
    case Op::Read:
    case Op::Require:
    case Op::Bitcast: return 0;
    case Op::Call: return math_cost(e);
    case Op::Div: return 6;
    case Op::Sqrt: return 8;
    case Op::FloorDiv:
    case Op::Mod: return by_constant ? 6 : 40;
    case Op::Check: return 3;
    case Op::Min:
    case Op::Max: return is_float(e.dtype()) && !by_constant ? 3 : 1;
    default:
      // Linear index arithmetic folds into addresses, and loops are split at index conditions.
      return e.arg(0).dtype() == DType::Index && e.op() != Op::Cast ? 0 : 1;
  }
}

/// The symbolic sizes in a stage's shape, once for each use and in order.
Exprs symbols_in(const Stage& stage) {
  Exprs symbols;
  for (Expr extent : stage.shape()) {
    std::ranges::copy_if(post_order({&extent, 1}), std::back_inserter(symbols),
                         [](Expr e) { return e.op() == Op::Var; });
  }
  std::ranges::sort(symbols);
  return symbols;
}

}  // namespace

double arithmetic_cost(std::span<const Expr> roots) {
  double cost = 0;
  for (Expr e : post_order(roots, [](Expr x) { return contains(x, kHasLocal | kHasRead); })) {
    cost += node_cost(e);
  }
  return cost;
}

double cycles_per_point(const Stage& stage) {
  constexpr double kBytesPerCycle = 64;  // Two vector instructions.
  const double instructions =
      arithmetic_cost(stage.expressions()) + static_cast<double>(reads_of(stage).size()) + 2;
  // A copy exists because its source is awkward to read.
  return (stage.is_copy ? 2 : 1) * instructions * std::max(size_of(stage.dtype), 2) /
         kBytesPerCycle;
}

double slope(Expr index, Expr axis, double extent) {
  if (index == axis) return 1;
  if (!depends_on(index, axis)) return 0;
  if (const auto affine = as_affine(index, axis)) {
    return contains(affine->step, kHasRead) ? kIrregular
                                            : static_cast<double>(estimate(affine->step));
  }
  for (Expr part : post_order({&index, 1})) {
    const bool jumps = part.op() == Op::Read || part.op() == Op::FloorDiv;
    if (jumps && depends_on(part, axis)) return kIrregular;
  }
  const auto at = [&](std::int64_t position) {
    return estimate(substitute(index, {{axis, axis.pool().index(position)}}));
  };
  const auto middle = static_cast<std::int64_t>(extent * 0.45);
  return static_cast<double>(at(middle + 1) - at(middle));
}

Sizes::Sizes(const Graph& graph) {
  constexpr double kPointsThatMatter = 1 << 22;
  double least = kPointsThatMatter;
  for (const Stage& stage : graph.stages) {
    double fixed = 1;
    int symbolic = 0;
    for (Expr extent : stage.extents) {
      if (const auto value = extent.as_int()) {
        fixed *= static_cast<double>(std::max<std::int64_t>(*value, 1));
      } else {
        ++symbolic;
      }
    }
    if (scatters_in_place(graph, stage)) slots_scattered_in_place_.insert(stage.slot);
    if (symbolic > 0 && stage.slot >= 0) argument_symbols_.insert(symbols_in(stage));
    if (symbolic > 0) least = std::min(least, std::pow(kPointsThatMatter / fixed, 1.0 / symbolic));
  }
  least_symbolic_ = std::max(std::ceil(least), 16.0);
}

double Sizes::of(Expr extent) const {
  if (const auto value = extent.as_int())
    return static_cast<double>(std::max<std::int64_t>(*value, 1));
  double& size = known_[extent];
  if (size == 0) {
    size = std::max(static_cast<double>(estimate(extent)), least_symbolic_);
    size = std::max(std::min(size, static_cast<double>(extent->range.max)), 1.0);
  }
  return size;
}

double Sizes::of(std::span<const Expr> extents) const {
  double size = 1;
  for (Expr extent : extents) size *= of(extent);
  return size;
}

bool Sizes::may_outgrow_arguments(const Stage& stage) const {
  if (argument_symbols_.empty()) return false;
  const Exprs symbols = symbols_in(stage);
  return std::ranges::none_of(argument_symbols_, [&](const Exprs& theirs) {
    return std::ranges::includes(theirs, symbols);
  });
}

double Sizes::points(const Stage& stage) const {
  if (stage.kind != StageKind::Scatter) return of(stage.extents);
  const double filled = slots_scattered_in_place_.contains(stage.slot) ? 0 : of(stage.shape());
  return filled + of(std::span(stage.extents).subspan(stage.rank));
}

}  // namespace opsmith
