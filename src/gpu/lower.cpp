#include "gpu/lower.h"

#include <fmt/core.h>

#include <algorithm>

#include "gpu/threads.h"
#include "graph/updates.h"
#include "ir/print.h"
#include "lower/lifetimes.h"
#include "schedule/explain.h"
#include "schedule/planner.h"

namespace opsmith {
namespace {

void lower_group(gpu::Context& context, const gpu::Group& group) {
  using enum gpu::Group::Kind;
  switch (group.kind) {
    case Rows: return gpu::lower_rows(context, group);
    case Product: return gpu::lower_product(context, group);
    case Scan: return gpu::lower_scan(context, group);
    case Scatter: return gpu::lower_scatter(context, group);
    case Points: break;
  }
  const auto& [last, point] = group.members.back();
  gpu::lower_points(context, gpu::pick(point, context.layouts.storage_order(context.graph[last])),
                    gpu::Formulas(context, group).row_stores);
}

/// Whether a map is a few operations on one element of an input, which hide behind its load.
bool is_cheaper_than_a_launch(const Graph& graph, StageId id) {
  constexpr double kHiddenCost = 16;
  for (double cost = 0; graph[id].kind == StageKind::Map;) {
    const Exprs reads = reads_of(graph[id]);
    cost += 1 + arithmetic_cost(graph[id].expressions());
    if (reads.size() != 1 || cost > kHiddenCost) return false;
    id = stage_of(reads[0]);
  }
  return graph[id].kind == StageKind::Input;
}

}  // namespace

Schedule plan_gpu_schedule(const Graph& graph) {
  std::vector<StageId> stored = choose_stored(graph);
  std::erase_if(stored, [&](StageId id) { return is_cheaper_than_a_launch(graph, id); });
  return {stored};
}

int block_threads(const Gpu& gpu, const GpuShape& shape) {
  return std::min(shape.threads > 0 ? shape.threads : gpu.block_threads, gpu.most_threads);
}

std::string lower(const Graph& graph, const Schedule& schedule, const Gpu& gpu,
                  ProgramBuilder& builder) {
  const Graph spread = protect_updates(gpu::spread_work(fused_graph(graph, schedule.stored)));
  const Sizes sizes(spread);
  gpu::Layouts layouts(spread, sizes);
  const Dependences dependences(spread);
  gpu::Context context{spread,  gpu,         schedule.gpu, sizes,
                       layouts, dependences, builder,      builder.place_slots(spread)};
  context.shape.threads = block_threads(gpu, schedule.gpu);
  builder.program.is_brief = false;

  Lifetimes lifetimes(dependences, context.placements, builder.arena);
  for (const gpu::Group& group : gpu::form_groups(spread, sizes, layouts)) {
    const std::vector<StageId> stages = group.stages();
    std::string members;
    for (const StageId id : stages) {
      const Stage& stage = spread[id];
      const bool escapes = dependences.escapes(id, stages);
      members += fmt::format(
          "    {}: {}{}, {}, {}  {}\n", spread.label(id), name_of(stage.dtype),
          to_string(stage.shape()), counted(stage.operations, "operation", "operations fused"),
          stage.is_output() ? "a result" : (escapes ? "stored whole" : "kept in registers"),
          source_lines(spread, {&id, 1}));
      if (stage.is_output() || !escapes) continue;
      context.placements[id] =
          place_dense(builder.arena, spread.label(id), stage,
                      {stage.shape().begin(), stage.shape().end()}, layouts.storage_order(stage));
    }
    context.origin = source_lines(spread, stages);
    lower_group(context, group);
    context.explanation += members;
    lifetimes.finish(stages);
  }
  return context.explanation;
}

}  // namespace opsmith
