#include "schedule/dependences.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/polynomial.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

/// A tile would mostly be computing its neighbours' elements past this.
constexpr std::int64_t kWidestHalo = 128;
constexpr std::int64_t kLargestScale = 16;

Reach reach_of(const Stage& reader, const Exprs& axes, Expr index) {
  Reach best;
  if (!is_pure(index)) return best;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if ((index->variable_mask & axes[axis]->variable_mask) == 0) continue;
    const std::optional<Affine> affine = index == axes[axis]
                                             ? Affine{index.pool().index(0), index.pool().index(1)}
                                             : as_affine(index, axes[axis]);
    if (!affine || !affine->base->range.bounded()) continue;
    const std::int64_t scale = affine->step.as_int().value_or(0);
    if (scale < 1 || scale > kLargestScale) continue;
    const auto [low, high] = affine->base->range;
    if (best.axis < 0 || high - low < best.high - best.low) best = {axis, low, high, scale};
  }
  if (best.high - best.low > kWidestHalo) return {};
  if (reader.kind == StageKind::Scatter && best.axis >= reader.rank) {
    const int update_axis = std::exchange(best.axis, -1);
    for (int axis = 0; axis < reader.rank; ++axis) {
      if (paired_axis(reader, axis) == update_axis) best.axis = axis;
    }
  }
  return best;
}

void add_once(std::vector<StageId>& ids, StageId id) {
  if (position_in(ids, id) < 0) ids.push_back(id);
}

/// Whether the read is of the element that `source` computes in the same trip of the loops.
bool is_same_point(const Access& access, const Member& reader, const Member& source) {
  for (std::size_t loop = 0; loop < source.axes.size(); ++loop) {
    const Reach& index = access.indices[source.axes[loop]];
    if (index.axis != reader.axes[loop] || !index.is_exact()) return false;
  }
  return true;
}

}  // namespace

int position_in(std::span<const int> values, int value) {
  const auto found = std::ranges::find(values, value);
  return found == values.end() ? -1 : static_cast<int>(found - values.begin());
}

int paired_axis(const Stage& scatter, int axis) {
  const Exprs axes = scatter.axes();
  const Expr target = scatter.targets[axis];
  if (target.op() != Op::Var || std::ranges::count(scatter.targets, target) > 1) return -1;
  const auto found = static_cast<int>(std::ranges::find(axes, target) - axes.begin());
  return found < std::ssize(axes) && scatter.extents[found] == scatter.extents[axis] ? found : -1;
}

std::vector<int> loop_axes(const Stage& stage) {
  std::vector<int> axes;
  const int first = stage.kind == StageKind::Scatter ? stage.rank : 0;
  for (int axis = first; axis < std::ssize(stage.extents); ++axis) {
    if (!stage.extents[axis].is(1)) axes.push_back(axis);
  }
  return axes;
}

bool is_reorderable(const Stage& stage, int axis) {
  if (stage.kind == StageKind::Scan) return axis != stage.scan_axis;
  if (stage.kind != StageKind::Scatter) return true;
  // Updates that differ along it must never meet.
  const Expr variable = stage.axes()[axis];
  return std::ranges::any_of(stage.targets, [&](Expr target) {
    if (target == variable) return true;
    const std::optional<Affine> affine =
        is_pure(target) ? as_affine(target, variable) : std::nullopt;
    return affine && affine->step.as_int().value_or(0) != 0 && !contains(affine->base, kHasLocal);
  });
}

Exprs filtered_extents(const Stage& scatter, int axis) {
  const Exprs axes = scatter.axes();
  const bool is_filtered = axis >= 0 && axis < scatter.rank && paired_axis(scatter, axis) < 0;
  Exprs extents;
  for (const int loop : loop_axes(scatter)) {
    if (!is_reorderable(scatter, loop) ||
        (is_filtered && depends_on(scatter.targets[axis], axes[loop])))
      extents.push_back(scatter.extents[loop]);
  }
  return extents;
}

bool Dimension::is_lacked() const {
  return std::ranges::any_of(stages, [](const Reach& reach) { return reach.axis < 0; });
}

bool Dimension::overlaps(const Dimension& other) const {
  return !std::ranges::equal(
      stages, other.stages, [](int a, int b) { return a < 0 || a != b; }, &Reach::axis,
      &Reach::axis);
}

Dependences::Dependences(const Graph& graph)
    : graph_(graph),
      accesses_(graph.size()),
      readers_(graph.size()),
      predecessors_(graph.size()),
      updated_(graph.size(), -1) {
  for (StageId id = 0; id < graph.size(); ++id) {
    const Exprs axes = graph[id].axes();
    if (const auto input = graph.updated_input(id)) {
      updated_[id] = *input;
      predecessors_[id] = readers_[*input];
    }
    for (Expr read : reads_of(graph[id])) {
      Access& access = accesses_[id].emplace_back(Access{read, stage_of(read), {}});
      for (Expr index : indices_of(read))
        access.indices.push_back(reach_of(graph[id], axes, index));
      std::vector<StageId>& readers = readers_[access.source];
      if (readers.empty() || readers.back() != id) readers.push_back(id);
      if (graph[access.source].kind != StageKind::Input) add_once(predecessors_[id], access.source);
    }
    std::ranges::sort(predecessors_[id]);
  }
}

bool Dependences::escapes(StageId id, std::span<const StageId> stages) const {
  return graph_[id].is_output() || std::ranges::any_of(readers_[id], [&](StageId reader) {
           return position_in(stages, reader) < 0;
         });
}

/// Spreads the anchor's axis along reads: within the group first, and through arrays that stages
/// merely share when that is stuck.
std::vector<Reach> Dependences::match_axes(std::span<const StageId> stages, StageId anchor,
                                           int axis) const {
  std::map<StageId, int> matched{{anchor, axis}};
  const auto spread = [&](StageId id, bool through_shared) {
    for (const Access& access : accesses_[id]) {
      if (!through_shared && position_in(stages, access.source) < 0) continue;
      const auto mine = matched.find(id);
      const auto theirs = matched.find(access.source);
      const auto rank = std::ssize(access.indices);
      if (mine != matched.end() && theirs == matched.end()) {
        const auto found = std::ranges::find(access.indices, mine->second, &Reach::axis);
        if (found != access.indices.end())
          matched[access.source] = static_cast<int>(found - access.indices.begin());
      } else if (mine == matched.end() && theirs != matched.end() && theirs->second < rank) {
        const int found = access.indices[theirs->second].axis;
        if (found >= 0) matched[id] = found;
      }
    }
  };
  // In an order of its own, so that the answer does not depend on the order the stages run in.
  const std::set<StageId, std::greater<>> newest_first(stages.begin(), stages.end());
  for (bool stuck = false;;) {
    const std::size_t before = matched.size();
    for (const StageId id : newest_first) spread(id, stuck);
    if (stuck && matched.size() == before) break;
    stuck = matched.size() == before;
  }
  std::vector<Reach> result;
  for (const StageId id : stages) result.push_back({matched.contains(id) ? matched[id] : -1});
  return result;
}

/// Whether a stage is only for later ones in the group, and they read the same of it in every tile.
bool Dependences::lacks(std::span<const StageId> stages, int position,
                        const Dimension& dimension) const {
  const StageId id = stages[position];
  if (graph_[id].kind != StageKind::Map || escapes(id, stages)) return false;
  return std::ranges::all_of(readers_[id], [&](StageId reader) {
    const int axis = dimension.stages[position_in(stages, reader)].axis;
    if (axis < 0) return true;
    if (graph_[reader].kind == StageKind::Scatter) return false;
    const Expr variable = graph_.pool->axis(axis, graph_[reader].extents[axis]);
    return std::ranges::none_of(accesses_[reader], [&](const Access& access) {
      return access.source == id && depends_on(access.read, variable);
    });
  });
}

/// Widens a stage's reach to what later stages read of it, or of the input that it overwrites.
bool Dependences::infer_reach(std::span<const StageId> stages, int position,
                              Dimension& dimension) const {
  const StageId id = stages[position];
  const Stage& stage = graph_[id];
  Reach& reach = dimension.stages[position];
  std::optional<Reach> needed;
  for (const StageId reader : readers_[id]) {
    const int place = position_in(stages, reader);
    if (place < 0) continue;
    const Reach& theirs = dimension.stages[place];
    for (const Access& access : accesses_[reader]) {
      if (access.source != id) continue;
      if (reach.axis >= stage.rank || theirs.axis < 0 ||
          access.indices[reach.axis].axis != theirs.axis)
        return false;
      const Reach& index = access.indices[reach.axis];
      const Reach span{reach.axis, theirs.low * index.scale + index.low,
                       theirs.high * index.scale + index.high, theirs.scale * index.scale};
      if (!needed) needed = span;
      if (span.scale != needed->scale || span.scale > kLargestScale) return false;
      needed->low = std::min(needed->low, span.low);
      needed->high = std::max(needed->high, span.high);
    }
  }
  if (needed) reach = *needed;
  if (!escapes(id, stages)) return reach.high - reach.low <= kWidestHalo;
  if (!dimension.extent) dimension.extent = stage.extents[reach.axis];
  return reach.is_exact() && stage.extents[reach.axis] == dimension.extent;
}

std::optional<Dimension> Dependences::follow(std::span<const StageId> stages, StageId anchor,
                                             int axis) const {
  Dimension dimension{{}, match_axes(stages, anchor, axis)};
  for (int position = static_cast<int>(stages.size()) - 1; position >= 0; --position) {
    const Stage& stage = graph_[stages[position]];
    if (stages[position] != anchor && lacks(stages, position, dimension)) {
      dimension.stages[position].axis = -1;
      continue;
    }
    const int own = dimension.stages[position].axis;
    if (own < 0 || (stage.kind == StageKind::Scan && own == stage.scan_axis)) return std::nullopt;
    if (own >= stage.rank && stage.kind != StageKind::Reduce) return std::nullopt;
    if (stage.extents[own].is(1) || !infer_reach(stages, position, dimension)) return std::nullopt;
    dimension.is_reduced |= own >= stage.rank;
  }
  // A tile may read an input that the group overwrites only where it writes itself.
  for (std::size_t writer = 0; writer < stages.size(); ++writer) {
    if (updated_[stages[writer]] < 0) continue;
    for (std::size_t reader = 0; reader < stages.size(); ++reader) {
      for (const Access& access : accesses_[stages[reader]]) {
        if (access.source != updated_[stages[writer]]) continue;
        const Reach& index = access.indices[dimension.stages[writer].axis];
        const Reach& reach = dimension.stages[reader];
        if (reach.axis < 0 || index.axis != reach.axis || !index.is_exact() || !reach.is_exact())
          return std::nullopt;
      }
    }
  }
  return dimension;
}

bool Dependences::can_join(const Nest& nest, const Member& member, std::span<const StageId> stages,
                           std::span<const Dimension> dimensions) const {
  const Member& first = nest.members.front();
  const Stage& stage = graph_[member.stage];
  const auto is_ordered = [](const Stage& s) {
    return s.kind == StageKind::Scan || s.kind == StageKind::Scatter;
  };
  const auto same_extent = [&](int mine, int theirs) {
    return stage.extents[mine] == graph_[first.stage].extents[theirs];
  };
  const auto same_tiles = [&](const Dimension& dimension) {
    const Reach& mine = dimension.stages[position_in(stages, member.stage)];
    const Reach& theirs = dimension.stages[position_in(stages, first.stage)];
    return position_in(member.axes, mine.axis) == position_in(first.axes, theirs.axis) &&
           mine.low == theirs.low && mine.high == theirs.high && mine.scale == theirs.scale;
  };
  if (is_ordered(stage) || is_ordered(graph_[first.stage]) ||
      !std::ranges::equal(member.axes, first.axes, same_extent) ||
      !std::ranges::all_of(dimensions, same_tiles)) {
    return false;
  }
  for (const Member& other : nest.members) {
    for (const Access& access : accesses_[member.stage]) {
      if (access.source != other.stage) continue;
      if (graph_[other.stage].kind != StageKind::Map || !is_same_point(access, member, other)) {
        return false;
      }
    }
    for (const Access& access : accesses_[other.stage]) {
      if (access.source == updated_[member.stage] && !is_same_point(access, other, member)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace opsmith
