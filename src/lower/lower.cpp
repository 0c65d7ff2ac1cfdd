#include "lower/lower.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "graph/updates.h"
#include "ir/build.h"
#include "ir/tape.h"
#include "lower/lifetimes.h"
#include "lower/loop_nest.h"
#include "lower/memory_plan.h"
#include "lower/partials.h"
#include "lower/placement.h"
#include "lower/prefetch.h"
#include "lower/tile_space.h"
#include "schedule/cost.h"
#include "schedule/dependences.h"
#include "schedule/explain.h"
#include "schedule/planner.h"

namespace opsmith {
namespace {

/// What the launches of one program share.
struct ProgramState {
  const Graph& graph;
  const Machine& machine;
  Dependences dependences;
  Program& program;
  ProgramBuilder& builder;
  Placements placements;
};

class GroupLowering {
 public:
  GroupLowering(ProgramState& state, const Group& group)
      : state_(state),
        graph_(state.graph),
        pool_(*graph_.pool),
        group_(group),
        stages_(group.stages()),
        tiles_(state.dependences, group),
        scratch_(state.program, pool_, Buffer::Kind::Scratch) {}

  void lower() {
    Launch launch = tiles_.launch();
    for (const Nest& nest : group_.nests) {
      for (const Member& member : nest.members) place_whole(nest, member, launch.body);
    }
    Block* body = &launch.body;
    for (std::size_t depth = 0; depth <= tiles_.cuts().size(); ++depth) {
      if (depth > 0) body = &tiles_.cuts()[depth - 1].enter(*body);
      for (const Nest& nest : group_.nests) {
        if (tiles_.depth(nest.members[0].stage) != depth) continue;
        lower_nest(nest, *body);
        release_scratch(nest);
      }
    }
    launch.scratch_bytes = scratch_.finish();
    launch.is_threaded = lt(1, launch.tasks) & lt(kThreadWorthyCycles, cycles());
    launch.origin = source_lines(graph_, stages_);
    state_.program.is_brief &= lt(cycles(), kThreadWorthyCycles).is(1);
    state_.builder.run(std::move(launch));
    if (!partials_.empty())
      combine_partials(graph_, partials_, state_.placements, state_.machine, state_.builder);
  }

 private:
  Expr cycles() const {
    Expr total = pool_.real(DType::F64, 0);
    for (const StageId id : stages_) {
      const Stage& stage = graph_[id];
      const std::span<const Expr> rest = std::span(stage.extents).subspan(stage.rank);
      const Expr cells =
          cast(DType::F64,
               scatters_in_place(graph_, stage) ? pool_.index(0) : product(pool_, stage.shape()));
      const Expr terms = cast(DType::F64, product(pool_, rest));
      total = total + (stage.kind == StageKind::Scatter ? cells + terms : cells * terms) *
                          cycles_per_point(stage);
    }
    return total;
  }

  /// Finds room for a stage that outlives the launch, and starts the totals that span tiles.
  void place_whole(const Nest& nest, const Member& member, Block& block) {
    const StageId id = member.stage;
    const Stage& stage = graph_[id];
    if (!state_.dependences.escapes(id, stages_)) return;
    const std::vector<int> order = storage_order(stage, nest, member);
    Exprs shape(stage.shape().begin(), stage.shape().end());
    if (!stage.is_output()) {
      state_.placements[id] =
          place_dense(state_.builder.arena, graph_.label(id), stage, shape, order);
    }
    Expr parts = pool_.index(1);
    Expr part = pool_.index(0);
    bool spans_tiles = false;
    for (const Cut& cut : tiles_.cuts()) {
      if (tiles_.reach(cut, id).axis < stage.rank) continue;
      spans_tiles = true;
      parts = parts * cut.tasks;
      part = part * cut.tasks + cut.task;
    }
    if (!spans_tiles) return;

    Placement total = state_.placements[id];
    if (!parts.is(1)) {
      // The parts come last in the shape and first in memory.
      shape.push_back(parts);
      std::vector<int> parts_first{stage.rank};
      parts_first.insert(parts_first.end(), order.begin(), order.end());
      total =
          place_dense(state_.builder.arena, "parts_" + graph_.label(id), stage, shape, parts_first);
      partials_.push_back({id, total, parts, order});
      total.origin = part * total.strides.back();
    }
    running_totals_[id] = total;
    clear(total, stage, tiles_.region(id, true), order, block);
  }

  /// Starts the totals of a reduction over a region.
  void clear(const Placement& total, const Stage& stage, std::vector<Range> ranges,
             const std::vector<int>& order, Block& block) {
    ranges.resize(stage.rank);
    fill(
        total, ranges, order, stage.dtype,
        [&](const Exprs&) { return identity(pool_, stage.combiner, stage.dtype); }, block);
  }

  /// A stage that is read in deeper loops than its own is needed again on their next trip.
  void release_scratch(const Nest& finished) {
    for (const Member& member : finished.members) done_.insert(member.stage);
    std::erase_if(in_scratch_, [&](StageId id) {
      const auto is_done = [&](StageId reader) {
        return done_.contains(reader) && tiles_.depth(reader) == tiles_.depth(id);
      };
      if (!std::ranges::all_of(state_.dependences.readers(id), is_done)) return false;
      scratch_.release(state_.placements[id].buffer);
      return true;
    });
  }

  /// Stores `value_at(indices)` over a region, with loops in `order`.
  void fill(const Placement& target, const std::vector<Range>& ranges,
            const std::vector<int>& order, DType dtype,
            const std::function<Expr(const Exprs&)>& value_at, Block& block) {
    if (std::ranges::any_of(ranges, [](const Range& range) { return range.begin == range.end; }))
      return;
    LoopNest nest;
    Exprs indices;
    for (const Range& range : ranges) indices.push_back(range.begin);
    for (const int axis : order) {
      indices[axis] = indices[axis] + nest.levels.emplace_back(level_over(ranges[axis])).variable;
    }
    if (!order.empty()) nest.levels.back().lanes = state_.machine.lanes_for(dtype);
    nest.effects = {{Effect::Kind::Store, target.buffer, target.offset(indices), value_at(indices),
                     pool_.boolean(true)}};
    emit_nest(std::move(nest), state_.machine, state_.program, block);
  }

  /// Whether the nest keeps rows of totals in registers while its innermost loop runs.
  [[nodiscard]] bool is_block(const Nest& nest) const {
    const Member& first = nest.members[0];
    const Stage& stage = graph_[first.stage];
    return nest.jam > 1 && stage.kind == StageKind::Reduce && first.axes.back() >= stage.rank &&
           nest.vector_loop >= 0 && first.axes[nest.vector_loop] < stage.rank;
  }

  void unroll(const Nest& nest, std::vector<Level>& levels) const {
    const Member& first = nest.members[0];

    const auto widen = [&](int loop, int lanes, int copies) {
      if (loop < 0) return;
      if (!state_.machine.has_vectors) lanes = 1;
      Level& level = levels[loop];
      level.lanes = lanes;
      level.unroll = copies;
      for (const int granule : {lanes, lanes * copies}) {
        if (tiles_.is_multiple(first.stage, first.axes[loop], granule)) level.granule = granule;
      }
      // Rows that are transposed as they are stored must stay next to each other.
      level.may_overlap = nest.jam > 1 && graph_[first.stage].kind == StageKind::Reduce &&
                          !(loop == nest.jam_loop && nest.transposes);
    };
    widen(nest.vector_loop, nest.lanes, nest.vectors);
    widen(nest.jam_loop, 1, nest.jam);
    if (!levels.empty()) levels.back().steps = nest.steps;
  }

  void lower_nest(const Nest& nest, Block& block) {
    const Member& first = nest.members[0];
    const std::vector<Range> ranges = tiles_.region(first.stage);
    LoopNest loops;
    for (const int axis : first.axes) loops.levels.push_back(level_over(ranges[axis]));
    unroll(nest, loops.levels);

    const std::vector<StageId> together = Group{{nest}}.stages();
    std::map<StageId, Expr> in_registers;
    for (const Member& member : nest.members) {
      const StageId id = member.stage;
      const Stage& stage = graph_[id];
      const Exprs point = tiles_.point_of(member, loops.levels);
      in_registers[id] = state_.placements.evaluate(stage, stage.value, point, in_registers);
      if (!state_.dependences.escapes(id, together)) continue;
      if (!state_.dependences.escapes(id, stages_)) {
        state_.placements[id] = tiles_.place_tile(scratch_, nest, member);
        in_scratch_.push_back(id);
      }
      const bool is_empty = stage.is_empty();
      if (is_empty && stage.kind != StageKind::Scatter) continue;
      // A scatter into nothing still checks its targets, and its strides may all be zero.
      if (is_empty && nest.vector_loop >= 0) loops.levels[nest.vector_loop].lanes = 1;
      if (stage.kind == StageKind::Scatter && !scatters_in_place(graph_, stage)) {
        fill(
            state_.placements[id], {ranges.begin(), ranges.begin() + stage.rank},
            scatter_order(stage), stage.dtype,
            [&](const Exprs& indices) {
              return state_.placements.evaluate(stage, stage.initial, indices);
            },
            block);
      }
      loops.effects.push_back(effect_of(member, point, in_registers[id], loops.levels));
    }
    if (nest.prefetches && is_block(nest)) {
      loops.look_ahead = [&](LoopNest& merged) {
        add_lookaheads(group_, nest, tiles_, state_.placements, state_.machine, merged);
      };
    } else if (nest.prefetches && !loops.effects.empty()) {
      add_prefetches(group_, nest, tiles_, state_.placements, loops);
    }
    if (nest.slab > 0 && !loops.effects.empty()) return emit_slabs(nest, std::move(loops), block);
    emit_nest(std::move(loops), state_.machine, state_.program, block);
  }

  void emit_slabs(const Nest& nest, LoopNest loops, Block& block) {
    const Member& member = nest.members[0];
    const Stage& stage = graph_[member.stage];
    if (std::exchange(loops.effects[0].overwrites, false)) {
      clear(state_.placements[member.stage], stage, tiles_.region(member.stage),
            storage_order(stage, nest, member), block);
    }
    const auto reduced =
        std::ranges::find_if(member.axes, [&](int axis) { return axis >= stage.rank; });
    Level& level = loops.levels[reduced - member.axes.begin()];
    const Expr slabs = ceil_div(level.count, nest.slab);
    if (le(slabs, 0).is(1)) return;
    const Expr slab = pool_.ranged("slab", pool_.index(0), slabs);
    const Level part =
        level_over({slab * nest.slab, min(slab * nest.slab + nest.slab, level.count)});
    loops.effects = rewritten(
        std::move(loops.effects),
        substituter(pair_up({&level.variable, 1}, Exprs{slab * nest.slab + part.variable})));
    level.variable = part.variable;
    level.count = part.count;
    level.granule = 1;
    emit_nest(std::move(loops), state_.machine, state_.program,
              append_and_enter(block, Loop{slab, pool_.index(0), slabs, {}}));
  }

  static std::vector<int> scatter_order(const Stage& stage) {
    std::vector<int> order = storage_order(stage, {}, {});
    if (stage.is_output()) {
      std::ranges::stable_sort(order, std::greater{},
                               [&](int axis) { return std::abs(estimate(stage.strides[axis])); });
    }
    return order;
  }

  Effect effect_of(const Member& member, const Exprs& point, Expr value,
                   const std::vector<Level>& levels) const {
    const StageId id = member.stage;
    const Stage& stage = graph_[id];
    if (stage.kind == StageKind::Scatter) return update_of(id, point, value);
    const bool spans_tiles = running_totals_.contains(id);
    const Placement& place = spans_tiles ? running_totals_.at(id) : state_.placements[id];
    Effect effect{Effect::Kind::Store,
                  place.buffer,
                  place.offset(std::span(point).first(stage.rank)),
                  value,
                  pool_.boolean(true),
                  stage.combiner,
                  stage.fuses_product};
    if (stage.kind == StageKind::Reduce) {
      effect.kind = Effect::Kind::Reduce;
      effect.overwrites = !spans_tiles;
    } else if (stage.kind == StageKind::Map) {
      effect.condition = state_.placements.evaluate(stage, may_change(graph_, id), point);
      effect.streams = group_.streams && stage.is_output() &&
                       state_.dependences.readers(id).empty() && !graph_.updated_input(id);
    } else if (levels.back().variable == point[stage.scan_axis]) {
      effect.kind = Effect::Kind::Scan;
    } else {
      const Expr continues = lt(0, point[stage.scan_axis]);
      const Expr before = load(stage.dtype, place.buffer,
                               effect.offset - place.strides[stage.scan_axis], continues);
      effect.value = select(continues, combine(stage.combiner, before, value), value);
    }
    return effect;
  }

  /// Each tile of a scatter looks through all the updates, in order, for those that land in it.
  Effect update_of(StageId id, const Exprs& point, Expr value) const {
    const Stage& stage = graph_[id];
    const Placement& place = state_.placements[id];
    Exprs targets;
    for (Expr target : stage.targets)
      targets.push_back(state_.placements.evaluate(stage, target, point));
    Expr lands = state_.placements.evaluate(stage, stage.condition, point);
    const std::vector<Range> ranges = tiles_.region(id);
    for (const Cut& cut : tiles_.cuts()) {
      const int axis = tiles_.reach(cut, id).axis;
      if (paired_axis(stage, axis) >= 0) continue;
      const auto [begin, end] = ranges[axis];
      lands = lands &
              lt(cast(DType::U64, targets[axis] - begin), cast(DType::U64, max(end - begin, 0)));
    }
    const Expr offset = place.offset(targets);
    const Expr updated =
        combine(stage.combiner, load(stage.dtype, place.buffer, offset, lands), value);
    return {Effect::Kind::Store, place.buffer, offset, require_checks(updated, targets), lands};
  }

  ProgramState& state_;
  const Graph& graph_;
  ExprPool& pool_;
  const Group& group_;
  std::vector<StageId> stages_;
  TileSpace tiles_;
  MemoryPlan scratch_;
  std::set<StageId> done_;
  std::vector<StageId> in_scratch_;
  std::map<StageId, Placement> running_totals_;
  std::vector<Partials> partials_;
};

}  // namespace

void lower(const Graph& graph, std::span<const Group> groups, const Machine& machine,
           ProgramBuilder& builder) {
  ProgramState state{graph,           machine, Dependences(graph),
                     builder.program, builder, builder.place_slots(graph)};
  Lifetimes lifetimes(state.dependences, state.placements, builder.arena);
  for (const Group& group : groups) {
    GroupLowering(state, group).lower();
    lifetimes.finish(group.stages());
  }
}

}  // namespace opsmith
