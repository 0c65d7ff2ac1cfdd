// Where the elements of stages are in memory.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "lower/memory_plan.h"

namespace opsmith {

struct Placement {
  int buffer = -1;
  Exprs strides{};
  Expr origin{};   ///< The offset of the corner.
  Exprs corner{};  ///< The first element that a tile's scratch holds; zeros if empty.
  int panel = 0;   ///< See Stage.
  Expr panel_stride{};

  [[nodiscard]] Expr offset(std::span<const Expr> indices) const;
};

/// Finds room for `shape` elements of a stage, with axes from slowest to fastest in `order`.
Placement place_dense(MemoryPlan& plan, const std::string& name, const Stage& stage, Exprs shape,
                      const std::vector<int>& order);

class Placements {
 public:
  explicit Placements(const Graph& graph) : placements_(graph.size()) {}

  Placement& operator[](StageId id) { return placements_[id]; }
  const Placement& operator[](StageId id) const { return placements_[id]; }

  /// A stage's expression at `point`, with loads for reads. `in_registers` has the values of the
  /// stages that share its loops.
  [[nodiscard]] Expr evaluate(const Stage& stage, Expr e, const Exprs& point,
                              const std::map<StageId, Expr>& in_registers = {}) const;

 private:
  std::vector<Placement> placements_;
};

}  // namespace opsmith
