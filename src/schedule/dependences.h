// Who reads what, and from that, which stages can be cut into the same tiles or share loops.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "schedule/schedule.h"

namespace opsmith {

/// A position that stays between `low` and `high` of `scale` times where `axis` is.
struct Reach {
  int axis = -1;  ///< Negative if there is no such axis.
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t scale = 1;

  [[nodiscard]] bool is_exact() const { return low == 0 && high == 0 && scale == 1; }
  /// How much more than its own share a tile reaches, in steps of the axis.
  [[nodiscard]] double halo() const {
    return static_cast<double>(std::max<std::int64_t>(high - low + 1 - scale, 0)) /
           static_cast<double>(scale);
  }
};

struct Access {
  Expr read;
  StageId source;
  std::vector<Reach> indices;  ///< In terms of the reader's axes.
};

/// An axis that runs through the stages of a group. A Map that every tile needs whole may lack it.
struct Dimension {
  Expr extent;
  /// For each stage: its axis, and how far outside the tile it must be computed.
  std::vector<Reach> stages;
  bool is_reduced = false;

  [[nodiscard]] bool is_lacked() const;
  /// Whether the two have an axis of some stage in common.
  [[nodiscard]] bool overlaps(const Dimension& other) const;
};

class Dependences {
 public:
  explicit Dependences(const Graph& graph);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const std::vector<Access>& accesses(StageId id) const { return accesses_[id]; }
  [[nodiscard]] const std::vector<StageId>& readers(StageId id) const { return readers_[id]; }
  /// What must run first: the stages it reads and, for an update, the others that read its input.
  [[nodiscard]] const std::vector<StageId>& predecessors(StageId id) const {
    return predecessors_[id];
  }

  /// Whether anything but `stages` needs the value of `id`.
  [[nodiscard]] bool escapes(StageId id, std::span<const StageId> stages) const;

  /// Bounds inference: traces an axis of `anchor` through `stages`, which are in running order.
  /// Nothing if tiles along it could not be computed independently.
  [[nodiscard]] std::optional<Dimension> follow(std::span<const StageId> stages, StageId anchor,
                                                int axis) const;

  /// Whether `member` may run in the same loops as the `nest`, after its present members. The
  /// `dimensions` are those that the group of `stages` tiles.
  [[nodiscard]] bool can_join(const Nest& nest, const Member& member,
                              std::span<const StageId> stages,
                              std::span<const Dimension> dimensions) const;

 private:
  [[nodiscard]] std::vector<Reach> match_axes(std::span<const StageId> stages, StageId anchor,
                                              int axis) const;
  [[nodiscard]] bool lacks(std::span<const StageId> stages, int position,
                           const Dimension& dimension) const;
  [[nodiscard]] bool infer_reach(std::span<const StageId> stages, int position,
                                 Dimension& dimension) const;

  const Graph& graph_;
  std::vector<std::vector<Access>> accesses_;
  std::vector<std::vector<StageId>> readers_;
  std::vector<std::vector<StageId>> predecessors_;
  std::vector<StageId> updated_;  // The input that each stage overwrites, or -1.
};

/// The update axis of a scatter that is its target along `axis`, or -1. Updates that differ along
/// such a pair never collide, so it may be tiled, reordered and vectorised.
int paired_axis(const Stage& scatter, int axis);

/// The axes that have a loop in the stage's nest. A scatter's are those of its updates.
std::vector<int> loop_axes(const Stage& stage);

/// Whether iterations along `axis` may be reordered among those of other axes and run at once.
bool is_reorderable(const Stage& stage, int axis);

/// The extents of the updates that a tile, cut along `axis` of a scatter, must look through. A
/// negative axis stands for a cut that filters none.
Exprs filtered_extents(const Stage& scatter, int axis);

/// The position of `value` in `values`, or -1.
int position_in(std::span<const int> values, int value);

}  // namespace opsmith
