// Rewrites of the stage graph. Only the first changes any value.
#pragma once

#include <span>

#include "graph/graph.h"

namespace opsmith {

/// Turns each float product that has one use, in a sum or a difference, into an Fma. Run before
/// inlining, so that a value that is computed in two places is the same in both.
Graph fuse_multiply_adds(Graph graph);

/// Substitutes every Map that is neither in `stored` nor an output into its readers. Drops dead
/// stages and renumbers the rest.
Graph inline_stages(const Graph& graph, std::span<const StageId> stored);

/// Splits an axis in two wherever a stage divides it by a factor of its extent, as reshapes and
/// repeats do. Addresses become linear, and each part can be tiled by itself.
Graph unflatten_axes(Graph graph);

/// Makes it safe to write updates straight over their inputs, given that each runs after the other
/// readers of its input. Where that cannot be, the new value goes through a stage of its own.
Graph protect_updates(Graph graph);

/// Asks that a stage take one of its `reads_of` from a copy, dense along one of the stage's axes.
struct Copy {
  StageId stage = 0;
  int read = 0;
  int axis = 0;

  bool operator==(const Copy&) const = default;
};

/// Whether what `read` touches can be copied, in no more room than the stage that it reads.
bool can_copy(const Graph& graph, const Stage& reader, Expr read);

/// Inserts the copies, each just before its reader, and lists their new numbers in `inserted`. The
/// dense axis is the last of each.
Graph insert_copies(const Graph& graph, std::span<const Copy> copies,
                    std::vector<StageId>* inserted = nullptr);

}  // namespace opsmith
