// Rewrites of the stage graph. Only the first changes any value.
#pragma once

#include <limits>
#include <span>

#include "graph/graph.h"

namespace opsmith {

/// Turns each float product that has one use, in a sum or a difference, into an Fma. Run before
/// inlining, so that a value that is computed in two places is the same in both.
Graph fuse_multiply_adds(Graph graph);

/// Has each int32 matrix product of narrow integers take its terms from words of several, with
/// an Op::Dot no better than `best`. Renumbers the stages.
Graph pack_integer_products(Graph graph, DotKind best);

/// How many distinct reads there are of each stage.
std::vector<int> count_uses(const Graph& graph);

/// Keeps every input, and renumbers the stages.
Graph remove_dead_stages(const Graph& graph);

/// Replaces each stage by `expand(result, stage)`, which may first append others to the result.
/// The stage already reads from there.
Graph expand_stages(Graph graph, const std::function<Stage(Graph&, const Stage&)>& expand);

/// A Map that only copies a stage, and stands for none of the user's operations.
Stage copy_of(const Graph& graph, StageId id);

/// Gives a result's place to a new last stage, which copies it there.
void stage_result(Graph& graph, StageId id);

/// Substitutes every Map that is neither in `stored` nor an output into its readers. Drops dead
/// stages and renumbers the rest.
Graph inline_stages(const Graph& graph, std::span<const StageId> stored);

/// Splits an axis in two wherever a stage divides it by a factor of its extent, as reshapes and
/// repeats do. Addresses become linear, and each part can be tiled by itself.
Graph unflatten_axes(Graph graph);

/// Makes one axis of two neighbours that a product, and every stage around it, only ever walks
/// together in row-major order. The outer one stays, with an extent of one.
Graph merge_axes(Graph graph);

/// Has a reduction write straight to a result that would only rearrange its axes.
Graph forward_results(Graph graph);

/// What a reduction combines, if that is a few operations on values that each ignore some axis or
/// are reads: the two factors of a matrix product, however they are computed. Otherwise nothing.
Exprs operands_of(const Stage& stage);

/// The stage's reads, and then its other operands.
Exprs copyable_values(const Stage& stage);

/// Asks that a stage take one of its `copyable_values` from a copy, dense along one of its axes.
struct Copy {
  StageId stage = 0;
  int value = 0;
  int axis = 0;
  int panel = 0;  ///< See Stage.

  bool operator==(const Copy&) const = default;
};

/// As a Copy's value: the stage is a result, and is to be copied to its place once it is complete.
constexpr int kOwnResult = std::numeric_limits<int>::max();

/// Whether the value can be computed ahead, in no more room than the arrays that it reads take.
bool can_copy(const Graph& graph, const Stage& reader, Expr value);

/// Inserts the copies, each just before its reader, with the dense axis last. A simple stage that
/// only a copy reads becomes part of it.
Graph insert_copies(const Graph& graph, std::span<const Copy> copies);

}  // namespace opsmith
