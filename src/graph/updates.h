// Stages that overwrite an input.
#pragma once

#include "graph/graph.h"

namespace opsmith {

/// Makes it safe to write updates straight over their inputs, given that each runs after the other
/// readers of its input. Where that cannot be, the new value goes through a stage of its own.
Graph protect_updates(Graph graph);

/// Whether the stage is a scatter whose initial value is already in its place.
bool scatters_in_place(const Graph& graph, const Stage& stage);

/// A condition on the axes of a Map that overwrites an input. Where it is false the element keeps
/// its value and must not be stored, as another thread may be writing it.
Expr may_change(const Graph& graph, StageId id);

}  // namespace opsmith
