#pragma once

#include <span>
#include <vector>

#include "lower/program_builder.h"
#include "schedule/machine.h"

namespace opsmith {

/// The results of a reduction whose terms are shared among tasks.
struct Partials {
  StageId stage;
  Placement parts;  ///< Indexed by the part, then like the stage.
  Expr count;
  std::vector<int> order;  ///< Of the stage's axes in memory.
};

/// Adds a launch that combines each stage's parts into its own place, and gives back their memory.
void combine_partials(const Graph& graph, std::span<const Partials> all,
                      const Placements& placements, const Machine& machine,
                      ProgramBuilder& builder);

}  // namespace opsmith
