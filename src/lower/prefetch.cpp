#include "lower/prefetch.h"

#include <algorithm>
#include <set>

#include "ir/build.h"
#include "ir/polynomial.h"

namespace opsmith {
namespace {

constexpr int kPage = 4096;

/// The elements of arguments that a stage reads or writes at places that no data decides.
Exprs direct_accesses(const Graph& graph, StageId id, bool with_writes) {
  Exprs touched = reads_of(graph[id]);
  if (graph[id].kind == StageKind::Map && with_writes)
    touched.push_back(graph.read(id, graph[id].axes()));
  std::erase_if(touched, [&](Expr read) {
    return graph[stage_of(read)].slot < 0 ||
           std::ranges::any_of(
               read->args, [](Expr e) { return contains(e, kHasRead | kHasCheck); });
  });
  return touched;
}

}  // namespace

// Walks, in this nest's loops, the arguments that nests of the same shape walk: where they will be
// in this tile if they come later, and in the next tile if not.
void add_prefetches(const Group& group, const Nest& nest, const TileSpace& tiles,
                    const Placements& placements, LoopNest& loops) {
  const Graph& graph = tiles.graph();
  if (tiles.cuts().empty() || tiles.cuts().back().tile.op() != Op::Var) return;
  const Expr tile = tiles.cuts().back().tile;
  const Member& own = nest.members[0];
  // The processor follows one long run by itself, though only to the end of a page, which matters
  // once the data is far away. It does not follow many short ones.
  const bool is_scattered =
      std::ranges::count_if(tiles.cuts(), [](const Cut& cut) { return cut.size > 1; }) > 1;
  std::set<StageId> fetched;
  for (const Nest& other : group.nests) {
    for (const Member& member : other.members) {
      const Stage& stage = graph[member.stage];
      const auto same_extent = [&](int a, int b) {
        return (stage.extents[a] - graph[own.stage].extents[b])->range.within(-16, 16);
      };
      if (!std::ranges::equal(member.axes, own.axes, same_extent)) continue;
      for (Expr read : direct_accesses(graph, member.stage, !group.streams)) {
        const Expr element = placements.evaluate(stage, read, tiles.point_of(member, loops.levels));
        if (element.op() != Op::Load) continue;
        const auto moves = as_affine(element.arg(1), tile);
        if (!moves || moves->step.is(0) || !fetched.insert(stage_of(read)).second) continue;
        const bool is_own_run = &other == &nest && !is_scattered;
        if (is_own_run && (!group.streams || stage.kind == StageKind::Scatter)) continue;
        Expr offset = element.arg(1);
        if (&other <= &nest) offset = is_own_run ? offset + kPage : offset + moves->step;
        loops.effects.push_back({Effect::Kind::Prefetch, static_cast<int>(element->payload), offset,
                                 like(element, 0), graph.pool->boolean(true)});
      }
    }
  }
}

}  // namespace opsmith
