#pragma once

#include <span>
#include <vector>

#include "lower/placement.h"
#include "schedule/dependences.h"

namespace opsmith {

/// Gives a stored stage's memory back to the arena as soon as all its readers have run.
class Lifetimes {
 public:
  Lifetimes(const Dependences& dependences, const Placements& placements, MemoryPlan& arena)
      : dependences_(dependences),
        placements_(placements),
        arena_(arena),
        has_run_(dependences.graph().size()) {}

  /// Call after lowering each group, with its stages.
  void finish(std::span<const StageId> stages);

 private:
  const Dependences& dependences_;
  const Placements& placements_;
  MemoryPlan& arena_;
  std::vector<bool> has_run_;
  std::vector<StageId> in_arena_;
};

}  // namespace opsmith
