// The tiles of one launch: which tasks run them, and what part of each stage they hold.
#pragma once

#include <vector>

#include "lower/loop_nest.h"
#include "lower/placement.h"
#include "schedule/dependences.h"

namespace opsmith {

struct Range {
  Expr begin;
  Expr end;
};

/// A loop with a trip for each position in the range. Its variable counts from zero.
Level level_over(const Range& range);

/// A tiled dimension.
struct Cut {
  Dimension dimension;
  Expr size;
  Expr tiles{};
  Expr tasks{};
  Expr task{};    ///< This task's place along it.
  Range owned{};  ///< The tiles that this task runs.
  Expr tile{};

  /// Appends the loop over the owned tiles, if there are several, and returns its body.
  Block& enter(Block& block) const;
};

class TileSpace {
 public:
  TileSpace(const Dependences& dependences, const Group& group);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// With the tasks counted, and a body that finds a task's place along each cut.
  [[nodiscard]] const Launch& launch() const { return launch_; }
  /// Outermost first.
  [[nodiscard]] const std::vector<Cut>& cuts() const { return cuts_; }
  [[nodiscard]] const Reach& reach(const Cut& cut, StageId id) const;
  /// How many of the cuts' loops a stage is inside. It is outside those that it lacks, if it can
  /// be.
  [[nodiscard]] std::size_t depth(StageId id) const;

  /// The part of each axis that the current tile computes, or else the whole task.
  [[nodiscard]] std::vector<Range> region(StageId id, bool of_task = false) const;
  /// Whether the length of every tile's region along an axis is a multiple of `step`.
  [[nodiscard]] bool is_multiple(StageId id, int axis, std::int64_t step) const;
  /// Finds room for one tile of a stage.
  Placement place_tile(MemoryPlan& scratch, const Nest& nest, const Member& member) const;

  /// The place on each of a stage's axes, given the loops that it runs in.
  [[nodiscard]] Exprs point_of(const Member& member, const std::vector<Level>& levels) const;

 private:
  const Graph& graph_;
  ExprPool& pool_;
  std::vector<StageId> stages_;
  std::vector<Cut> cuts_;
  Launch launch_;
};

}  // namespace opsmith
