#include "lower/tile_space.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/build.h"
#include "schedule/planner.h"

namespace opsmith {

namespace {

/// No stage's tile may pass the points asked for, however long its rows.
Expr size_for_points(const Graph& graph, std::span<const StageId> stages,
                     std::span<const Dimension> dimensions, std::span<const Tile> tiles,
                     std::size_t d) {
  const Expr points = graph.pool->index(tiles[d].points);
  Expr least = points;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    if (dimensions[d].stages[i].axis < 0) continue;
    Exprs extents = graph[stages[i]].extents;
    for (std::size_t other = 0; other < tiles.size(); ++other) {
      const int axis = dimensions[other].stages[i].axis;
      if (axis >= 0) extents[axis] = min(extents[axis], other == d ? 1 : tiles[other].size);
    }
    // One at a time, as their product might overflow.
    Expr size = points;
    for (Expr extent : extents) size = floor_div(size, max(extent, 1));
    least = min(least, size);
  }
  return max(least, 1);
}

}  // namespace

Level level_over(const Range& range) {
  const Expr count = range.end - range.begin;
  ExprPool& pool = count.pool();
  return {count.is(1) ? pool.index(0) : pool.ranged("i", pool.index(0), count), count};
}

Block& Cut::enter(Block& block) const {
  if (tile == task) return block;
  return append_and_enter(block, Loop{tile, owned.begin, owned.end, {}});
}

TileSpace::TileSpace(const Dependences& dependences, const Group& group)
    : graph_(dependences.graph()), pool_(*graph_.pool), stages_(group.stages()) {
  launch_.tasks = pool_.index(1);
  std::vector<Dimension> dimensions;
  for (const Tile& tile : group.tiles) {
    const std::optional<Dimension> dimension = dependences.follow(stages_, tile.stage, tile.axis);
    if (!dimension) internal_error("the schedule was not checked");
    dimensions.push_back(*dimension);
  }
  for (std::size_t d = 0; d < dimensions.size(); ++d) {
    const Tile& tile = group.tiles[d];
    const Dimension& dimension = dimensions[d];
    Cut cut{dimension, tile.points == 0
                           ? pool_.index(tile.size)
                           : size_for_points(graph_, stages_, dimensions, group.tiles, d)};
    // An empty extent still has a tile, for the sake of empty sums.
    cut.tiles = max(floor_div(dimension.extent + cut.size - 1, cut.size), 1);
    const bool has_parts = dimension.is_reduced || dimension.is_lacked();
    cut.tasks = has_parts ? min(cut.tiles, tile.parts) : cut.tiles;
    launch_.tasks = launch_.tasks * cut.tasks;
    cuts_.push_back(std::move(cut));
  }
  launch_.task = pool_.ranged("task", pool_.index(0), launch_.tasks);
  Expr rest = launch_.task;
  for (std::size_t d = cuts_.size(); d-- > 0;) {
    Cut& cut = cuts_[d];
    cut.task = pool_.index(0);
    if (!cut.tasks.is(1)) {
      cut.task = pool_.ranged(fmt::format("p{}", d), pool_.index(0), cut.tasks);
      launch_.body.emplace_back(Let{cut.task, d == 0 ? rest : rest % cut.tasks});
      rest = floor_div(rest, cut.tasks);
    }
    const auto first_tile = [&](Expr task) { return floor_div(task * cut.tiles, cut.tasks); };
    const bool owns_one = cut.tasks == cut.tiles;
    cut.owned = owns_one ? Range{cut.task, cut.task + 1}
                         : Range{first_tile(cut.task), first_tile(cut.task + 1)};
    cut.tile = owns_one ? cut.task : pool_.ranged(fmt::format("t{}", d), pool_.index(0), cut.tiles);
  }
}

const Reach& TileSpace::reach(const Cut& cut, StageId id) const {
  return cut.dimension.stages[position_in(stages_, id)];
}

std::size_t TileSpace::depth(StageId id) const {
  std::size_t depth = cuts_.size();
  while (depth > 0 && reach(cuts_[depth - 1], id).axis < 0) --depth;
  return depth;
}

std::vector<Range> TileSpace::region(StageId id, bool of_task) const {
  const Stage& stage = graph_[id];
  std::vector<Range> ranges;
  for (Expr extent : stage.extents) ranges.push_back({pool_.index(0), extent});
  for (const Cut& cut : cuts_) {
    const auto [axis, low, high, scale] = reach(cut, id);
    if (axis < 0) continue;
    const Range tiles = of_task ? cut.owned : Range{cut.tile, cut.tile + 1};
    const Expr begin = tiles.begin * (cut.size * scale) + low;
    const Expr end = (min(tiles.end * cut.size, cut.dimension.extent) - 1) * scale + 1;
    ranges[axis] = {low < 0 ? max(begin, 0) : begin, min(end + high, stage.extents[axis])};
    if (stage.kind != StageKind::Scatter) continue;
    if (const int paired = paired_axis(stage, axis); paired >= 0) ranges[paired] = ranges[axis];
  }
  return ranges;
}

bool TileSpace::is_multiple(StageId id, int axis, std::int64_t step) const {
  const Stage& stage = graph_[id];
  return stage.kind != StageKind::Scatter && (stage.extents[axis] % step).is(0) &&
         std::ranges::all_of(cuts_, [&](const Cut& cut) {
           const Reach& along = reach(cut, id);
           return along.axis != axis || (along.is_exact() && (cut.size % step).is(0) &&
                                         cut.dimension.extent == stage.extents[axis]);
         });
}

Placement TileSpace::place_tile(MemoryPlan& scratch, const Nest& nest, const Member& member) const {
  const Stage& stage = graph_[member.stage];
  Exprs shape(stage.shape().begin(), stage.shape().end());
  Exprs corner(shape.size(), pool_.index(0));
  const std::vector<int> order = storage_order(stage, nest, member);
  for (const Cut& cut : cuts_) {
    const auto [axis, low, high, scale] = reach(cut, member.stage);
    if (axis < 0) continue;
    const bool starts_at_zero = cut.tiles.is(1) && low <= 0;
    shape[axis] = (cut.size - 1) * scale + (1 + high - low);
    // Only the outermost axis may shrink to fit, or the strides would no longer be constants.
    const bool is_outermost = !order.empty() && axis == order.front() && stage.panel == 0;
    if (starts_at_zero) shape[axis] = min(shape[axis], stage.extents[axis]);
    if (!starts_at_zero && is_outermost && !shape[axis].is(1))
      shape[axis] = min(shape[axis], stage.extents[axis] + std::max<std::int64_t>(-low, 0));
    if (!starts_at_zero) corner[axis] = cut.tile * (cut.size * scale) + low;
  }
  // Columns of rows that are a power of two apart would compete for a few cache sets.
  if (order.size() > 1 && nest.jam > 1 && stage.panel == 0 &&
      (shape[order.back()] * size_of(stage.dtype) % 256).is(0)) {
    shape[order.back()] = shape[order.back()] + kLineBytes / size_of(stage.dtype);
  }
  Placement placement = place_dense(scratch, graph_.label(member.stage), stage, shape, order);
  placement.corner = corner;
  return placement;
}

Exprs TileSpace::point_of(const Member& member, const std::vector<Level>& levels) const {
  const std::vector<Range> ranges = region(member.stage);
  Exprs point(ranges.size(), pool_.index(0));
  for (std::size_t loop = 0; loop < member.axes.size(); ++loop) {
    point[member.axes[loop]] = ranges[member.axes[loop]].begin + levels[loop].variable;
  }
  return point;
}

}  // namespace opsmith
