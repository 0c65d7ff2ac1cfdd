#include "schedule/demand.h"

#include <map>

#include "graph/updates.h"
#include "ir/walk.h"
#include "schedule/cost.h"

namespace opsmith {
namespace {

/// Without what is the same at every point, and so leaves the loops.
double operations_per_point(const Stage& stage) {
  const Exprs roots = stage.expressions();
  Exprs invariants = post_order(roots);
  std::erase_if(invariants, [](Expr e) { return contains(e, kHasLocal); });
  const bool combines = stage.kind != StageKind::Map && !stage.fuses_product;
  const double instructions = arithmetic_cost(roots) - arithmetic_cost(invariants);
  return (instructions + (combines ? 1 : 0)) * (size_of(stage.dtype) == 8 ? 2 : 1);
}

}  // namespace

Demand demand_of(const Dependences& dependences, const Group& group,
                 const std::function<std::int64_t(Expr)>& value_of) {
  const Graph& graph = dependences.graph();
  const auto extent = [&](const Stage& stage, int axis) {
    return static_cast<double>(value_of(stage.extents[axis]));
  };
  const auto elements = [&](const Stage& stage) {
    double count = 1;
    for (int axis = 0; axis < stage.rank; ++axis) {
      const bool is_broadcast =
          stage.kind == StageKind::Input && value_of(stage.strides[axis]) == 0;
      count *= is_broadcast ? std::min(extent(stage, axis), 1.0) : extent(stage, axis);
    }
    return count;
  };
  const auto points = [&](const Stage& stage, const std::function<bool(int)>& counts) {
    double count = 1;
    for (int axis = 0; axis < std::ssize(stage.extents); ++axis)
      count *= counts(axis) ? extent(stage, axis) : 1;
    return count;
  };

  Demand demand;
  std::map<StageId, double> elements_read;
  const std::vector<StageId> stages = group.stages();
  for (const StageId id : stages) {
    const Stage& stage = graph[id];
    const Exprs axes = stage.axes();
    const int first_axis = stage.kind == StageKind::Scatter ? stage.rank : 0;
    const double steps = points(stage, [&](int axis) { return axis >= first_axis; });
    const bool is_in_place = scatters_in_place(graph, stage);
    for (const Access& access : dependences.accesses(id)) {
      if (position_in(stages, access.source) >= 0) continue;
      if (is_in_place && access.read == stage.initial) {
        elements_read[access.source] += stage.combiner == Combiner::Replace ? 0 : steps;
        continue;
      }
      elements_read[access.source] +=
          points(stage, [&](int axis) { return depends_on(access.read, axes[axis]); });
    }
    const double written = is_in_place ? std::min(steps, elements(stage)) : elements(stage);
    if (dependences.escapes(id, stages)) demand.written_bytes += written * size_of(stage.dtype);
    demand.operations += operations_per_point(stage) * steps;
  }
  for (const auto& [id, count] : elements_read)
    demand.read_bytes += std::min(count, elements(graph[id])) * size_of(graph[id].dtype);
  return demand;
}

}  // namespace opsmith
