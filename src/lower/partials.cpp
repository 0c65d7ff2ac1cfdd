#include "lower/partials.h"

#include "ir/build.h"
#include "lower/tile_space.h"

namespace opsmith {

void combine_partials(const Graph& graph, std::span<const Partials> all,
                      const Placements& placements, const Machine& machine,
                      ProgramBuilder& builder) {
  ExprPool& pool = *graph.pool;
  const Expr zero = pool.index(0);
  const Expr always = pool.boolean(true);
  Launch launch{pool.ranged("task", zero, pool.index(1)), pool.index(1), pool.boolean(false), zero};
  launch.origin = "partial results";
  for (const auto& [id, parts, count, order] : all) {
    const Stage& stage = graph[id];
    builder.arena.release(parts.buffer);
    if (stage.is_empty()) continue;
    LoopNest nest{{level_over({zero, count})}, {}};
    Exprs indices(stage.rank + 1, zero);
    indices.back() = nest.levels[0].variable;
    for (const int axis : order)
      indices[axis] = nest.levels.emplace_back(level_over({zero, stage.extents[axis]})).variable;
    nest.levels.back().lanes = order.empty() ? 1 : machine.lanes_for(stage.dtype);
    const Placement& whole = placements[id];
    nest.effects = {{.kind = Effect::Kind::Reduce,
                     .buffer = whole.buffer,
                     .offset = whole.offset(std::span(indices).first(stage.rank)),
                     .value = load(stage.dtype, parts.buffer, parts.offset(indices), always),
                     .condition = always,
                     .combiner = stage.combiner,
                     .overwrites = true}};
    emit_nest(std::move(nest), machine, builder.program, launch.body);
  }
  builder.run(std::move(launch));
}

}  // namespace opsmith
