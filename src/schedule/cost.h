// Rough costs, for choosing between schedules.
#pragma once

#include <limits>
#include <set>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace opsmith {

/// Work that is worth handing to another thread, in cycles.
constexpr double kThreadWorthyCycles = 24'000;

/// The vector instructions that one evaluation of the expressions takes, loads and address
/// arithmetic aside.
double arithmetic_cost(std::span<const Expr> roots);

/// About how many cycles a stage spends on each point when it is vectorised and its data is near.
double cycles_per_point(const Stage& stage);

constexpr double kIrregular = std::numeric_limits<double>::infinity();

/// How far an index moves for one step of `axis`. Clamps and wraps move as their interior does.
double slope(Expr index, Expr axis, double extent);

/// The extents to plan for. A symbolic size is taken to be large enough to matter, whatever its
/// hint: a plan for large arrays is good enough for small ones, but not the other way round.
class Sizes {
 public:
  explicit Sizes(const Graph& graph);

  [[nodiscard]] double of(Expr extent) const;
  /// The product.
  [[nodiscard]] double of(std::span<const Expr> extents) const;
  /// How many times a stage evaluates a value.
  [[nodiscard]] double points(const Stage& stage) const;

  /// Whether no argument has all of a stage's symbolic extents, so that the guesses for those say
  /// nothing of how it compares with them.
  [[nodiscard]] bool may_outgrow_arguments(const Stage& stage) const;

 private:
  std::set<Exprs> argument_symbols_;
  std::set<int> slots_scattered_in_place_;
  double least_symbolic_ = 1;
  mutable std::unordered_map<Expr, double> known_;
};

}  // namespace opsmith
