#include "lower/lower.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/tape.h"
#include "lower/loop_nest.h"
#include "lower/memory_plan.h"
#include "schedule/cost.h"
#include "schedule/dependences.h"
#include "schedule/explain.h"
#include "schedule/planner.h"

namespace opsmith {
namespace {

/// Where a stage's elements are.
struct Placement {
  int buffer = -1;
  Exprs strides{};
  Expr origin{};  // The offset of element zero, which a tile's scratch need not hold.

  [[nodiscard]] Expr offset(std::span<const Expr> indices) const {
    Expr total = origin;
    for (std::size_t axis = 0; axis < indices.size(); ++axis)
      total = total + indices[axis] * strides[axis];
    return total;
  }
};

struct Range {
  Expr begin;
  Expr end;
};

/// What the launches of one program share.
struct ProgramState {
  const Graph& graph;
  const Machine& machine;
  Dependences dependences;
  Program& program;
  MemoryPlan arena;
  std::vector<Placement> placements;
};

/// A tiled dimension of the launch being lowered.
struct Cut {
  Dimension dimension;
  std::int64_t size;
  Expr tiles{};
  Expr tasks{};
  Expr task{};    // This task's place along it.
  Range owned{};  // The tiles that this task runs.
  Expr tile{};
};

class GroupLowering {
 public:
  GroupLowering(ProgramState& state, const Group& group)
      : state_(state),
        graph_(state.graph),
        pool_(*graph_.pool),
        group_(group),
        stages_(group.stages()),
        scratch_(state.program, pool_, Buffer::Kind::Scratch) {}

  void lower() {
    Launch launch;
    divide_into_tasks(launch);
    for (const Nest& nest : group_.nests) {
      for (const Member& member : nest.members) place_whole(nest, member, launch.body);
    }
    Block* body = &launch.body;
    for (const Cut& cut : cuts_) {
      if (cut.tile == cut.task) continue;
      body =
          &std::get<Loop>(body->emplace_back(Loop{cut.tile, cut.owned.begin, cut.owned.end})).body;
    }
    for (std::size_t number = 0; number < group_.nests.size(); ++number) {
      lower_nest(group_.nests[number], *body);
      release_scratch(number);
    }
    launch.scratch_bytes = scratch_.finish();
    launch.is_threaded = lt(1, launch.tasks) & lt(kThreadWorthyCycles, cycles());
    launch.origin = source_lines(graph_, stages_);
    state_.program.is_brief &= lt(cycles(), kThreadWorthyCycles).is(1);
    state_.program.launches.push_back(std::move(launch));
    combine_partials();
  }

 private:
  /// The results of a reduction whose terms are shared among tasks.
  struct Partials {
    StageId stage;
    Placement parts;  // Indexed by the part, then like the stage.
    Expr count;
    std::vector<int> order;
  };

  Expr cycles() const {
    Expr total = pool_.real(DType::F64, 0);
    for (const StageId id : stages_) {
      const Stage& stage = graph_[id];
      const std::span<const Expr> rest = std::span(stage.extents).subspan(stage.rank);
      const Expr cells = cast(DType::F64, product(pool_, stage.shape()));
      const Expr terms = cast(DType::F64, product(pool_, rest));
      total = total + (stage.kind == StageKind::Scatter ? cells + terms : cells * terms) *
                          cycles_per_point(stage);
    }
    return total;
  }

  void divide_into_tasks(Launch& launch) {
    launch.tasks = pool_.index(1);
    for (const Tile& tile : group_.tiles) {
      const std::optional<Dimension> dimension =
          state_.dependences.follow(stages_, tile.stage, tile.axis);
      if (!dimension) internal_error("the schedule was not checked");
      Cut cut{*dimension, tile.size};
      // An empty extent still has a tile, for the sake of empty sums.
      cut.tiles = max(ceil_div(dimension->extent, tile.size), 1);
      cut.tasks = dimension->is_reduced ? min(cut.tiles, tile.parts) : cut.tiles;
      launch.tasks = launch.tasks * cut.tasks;
      cuts_.push_back(std::move(cut));
    }
    launch.task = pool_.ranged("task", pool_.index(0), launch.tasks);
    Expr rest = launch.task;
    for (std::size_t d = cuts_.size(); d-- > 0;) {
      Cut& cut = cuts_[d];
      cut.task = pool_.index(0);
      if (!cut.tasks.is(1)) {
        cut.task = pool_.ranged(fmt::format("p{}", d), pool_.index(0), cut.tasks);
        launch.body.emplace_back(Let{cut.task, d == 0 ? rest : rest % cut.tasks});
        rest = floor_div(rest, cut.tasks);
      }
      const auto first_tile = [&](Expr task) { return floor_div(task * cut.tiles, cut.tasks); };
      const bool owns_one = cut.tasks == cut.tiles;
      cut.owned = owns_one ? Range{cut.task, cut.task + 1}
                           : Range{first_tile(cut.task), first_tile(cut.task + 1)};
      cut.tile =
          owns_one ? cut.task : pool_.ranged(fmt::format("t{}", d), pool_.index(0), cut.tiles);
    }
  }

  [[nodiscard]] const Reach& reach(const Cut& cut, StageId id) const {
    return cut.dimension.stages[position_in(stages_, id)];
  }

  /// The part of each axis that the current tile computes, or else the whole task.
  [[nodiscard]] std::vector<Range> region(StageId id, bool of_task = false) const {
    const Stage& stage = graph_[id];
    std::vector<Range> ranges;
    for (Expr extent : stage.extents) ranges.push_back({pool_.index(0), extent});
    for (const Cut& cut : cuts_) {
      const auto [axis, low, high] = reach(cut, id);
      const Range tiles = of_task ? cut.owned : Range{cut.tile, cut.tile + 1};
      const Expr end = min(tiles.end * cut.size, cut.dimension.extent);
      ranges[axis] = {low < 0 ? max(tiles.begin * cut.size + low, 0) : tiles.begin * cut.size + low,
                      min(end + high, stage.extents[axis])};
      if (stage.kind != StageKind::Scatter) continue;
      if (const int paired = paired_axis(stage, axis); paired >= 0) ranges[paired] = ranges[axis];
    }
    return ranges;
  }

  Placement place_dense(MemoryPlan& plan, const std::string& name, DType dtype, const Exprs& shape,
                        const std::vector<int>& order) const {
    Placement placement{plan.acquire(name, dtype, shape), Exprs(shape.size(), pool_.index(0)),
                        pool_.index(0)};
    Expr step = pool_.index(size_of(dtype));
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      placement.strides[*axis] = step;
      step = step * shape[*axis];
    }
    return placement;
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
          place_dense(state_.arena, graph_.label(id), stage.dtype, shape, order);
    }
    Expr parts = pool_.index(1);
    Expr part = pool_.index(0);
    bool spans_tiles = false;
    for (const Cut& cut : cuts_) {
      if (reach(cut, id).axis < stage.rank) continue;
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
          place_dense(state_.arena, "parts_" + graph_.label(id), stage.dtype, shape, parts_first);
      partials_.push_back({id, total, parts, order});
      total.origin = part * total.strides.back();
    }
    running_totals_[id] = total;
    std::vector<Range> ranges = region(id, true);
    ranges.resize(stage.rank);
    fill(
        total, ranges, order, stage.dtype,
        [&](const Exprs&) { return identity(pool_, stage.combiner, stage.dtype); }, block);
  }

  /// Finds room for one tile of a stage.
  void place_tile(const Nest& nest, const Member& member) {
    const Stage& stage = graph_[member.stage];
    Exprs shape(stage.shape().begin(), stage.shape().end());
    Exprs corner(shape.size(), pool_.index(0));
    for (const Cut& cut : cuts_) {
      const auto [axis, low, high] = reach(cut, member.stage);
      const bool starts_at_zero = cut.tiles.is(1) && low <= 0;
      shape[axis] = pool_.index(cut.size + high - low);
      if (starts_at_zero) shape[axis] = min(shape[axis], stage.extents[axis]);
      if (!starts_at_zero) corner[axis] = cut.tile * cut.size + low;
    }
    const std::vector<int> order = storage_order(stage, nest, member);
    // Columns of rows that are a power of two apart would compete for a few cache sets.
    if (order.size() > 1 && nest.jam > 1 &&
        (shape[order.back()] * size_of(stage.dtype) % 256).is(0)) {
      shape[order.back()] = shape[order.back()] + 64 / size_of(stage.dtype);
    }
    Placement placement =
        place_dense(scratch_, graph_.label(member.stage), stage.dtype, shape, order);
    placement.origin = -placement.offset(corner);
    state_.placements[member.stage] = placement;
    in_scratch_.push_back(member.stage);
  }

  void release_scratch(std::size_t nests_done) {
    const std::vector<StageId> later = Group{
        {group_.nests.begin() + static_cast<std::ptrdiff_t>(nests_done) + 1,
         group_.nests.end()}}.stages();
    std::erase_if(in_scratch_, [&](StageId id) {
      const auto is_later = [&](StageId reader) { return position_in(later, reader) >= 0; };
      if (std::ranges::any_of(state_.dependences.readers(id), is_later)) return false;
      scratch_.release(state_.placements[id].buffer);
      return true;
    });
  }

  Level make_level(const Range& range) const {
    const Expr count = range.end - range.begin;
    return {count.is(1) ? pool_.index(0) : pool_.ranged("i", pool_.index(0), count), count};
  }

  [[nodiscard]] int lanes_for(DType dtype) const {
    return state_.machine.vector_bytes / std::max(size_of(dtype), 4);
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
      indices[axis] = indices[axis] + nest.levels.emplace_back(make_level(ranges[axis])).variable;
    }
    if (!order.empty()) nest.levels.back().lanes = lanes_for(dtype);
    nest.effects = {{Effect::Kind::Store, target.buffer, target.offset(indices), value_at(indices),
                     pool_.boolean(true)}};
    emit_nest(std::move(nest), state_.machine, state_.program, block);
  }

  /// A stage's expression at `point`, with loads for reads. `in_registers` has the values of the
  /// stages that share its loops.
  Expr evaluate(const Stage& stage, Expr e, const Exprs& point,
                const std::map<StageId, Expr>& in_registers = {}) const {
    const Exprs axes = stage.axes();
    const Expr located = substitute(e, pair_up(std::span(axes).first(point.size()), point));
    return rewriter_of(kHasRead, [&](Expr node, Exprs args) {
      if (node.op() != Op::Read) return rebuild(node, std::move(args));
      const StageId source = stage_of(node);
      if (const auto found = in_registers.find(source); found != in_registers.end())
        return found->second;
      const Placement& placement = state_.placements[source];
      const std::span<const Expr> indices = std::span(args).subspan(1);
      return require_checks(
          load(node.dtype(), placement.buffer, placement.offset(indices), args[0]), indices);
    })(located);
  }

  void lower_nest(const Nest& nest, Block& block) {
    const Member& first = nest.members[0];
    const std::vector<Range> ranges = region(first.stage);
    LoopNest loops;
    for (const int axis : first.axes) loops.levels.push_back(make_level(ranges[axis]));
    if (nest.vector_loop >= 0) {
      loops.levels[nest.vector_loop].lanes = nest.lanes;
      loops.levels[nest.vector_loop].unroll = nest.vectors;
    }
    if (nest.jam_loop >= 0) loops.levels[nest.jam_loop].unroll = nest.jam;

    const std::vector<StageId> together = Group{{nest}}.stages();
    std::map<StageId, Expr> in_registers;
    for (const Member& member : nest.members) {
      const StageId id = member.stage;
      const Stage& stage = graph_[id];
      const Exprs point = point_of(member, loops.levels);
      in_registers[id] = evaluate(stage, stage.value, point, in_registers);
      if (!state_.dependences.escapes(id, together)) continue;
      if (!state_.dependences.escapes(id, stages_)) place_tile(nest, member);
      const bool is_empty =
          std::ranges::any_of(stage.shape(), [](Expr extent) { return extent.is(0); });
      if (is_empty && stage.kind != StageKind::Scatter) continue;
      // A scatter into nothing still checks its targets, and its strides may all be zero.
      if (is_empty && nest.vector_loop >= 0) loops.levels[nest.vector_loop].lanes = 1;
      if (stage.kind == StageKind::Scatter) {
        fill(
            state_.placements[id], {ranges.begin(), ranges.begin() + stage.rank},
            scatter_order(stage), stage.dtype,
            [&](const Exprs& indices) { return evaluate(stage, stage.initial, indices); }, block);
      }
      loops.effects.push_back(effect_of(member, point, in_registers[id], loops.levels));
    }
    if (nest.prefetches && !loops.effects.empty()) add_prefetches(nest, loops);
    emit_nest(std::move(loops), state_.machine, state_.program, block);
  }

  /// The place on each of a stage's axes, given the loops that it runs in.
  [[nodiscard]] Exprs point_of(const Member& member, const std::vector<Level>& levels) const {
    const std::vector<Range> ranges = region(member.stage);
    Exprs point(ranges.size(), pool_.index(0));
    for (std::size_t loop = 0; loop < member.axes.size(); ++loop) {
      point[member.axes[loop]] = ranges[member.axes[loop]].begin + levels[loop].variable;
    }
    return point;
  }

  /// Walks, in this nest's loops, the arguments that nests of the same shape walk: where they will
  /// be in this tile if they come later, and in the next tile if not.
  void add_prefetches(const Nest& nest, LoopNest& loops) const {
    if (cuts_.empty() || cuts_.back().tile.op() != Op::Var) return;
    const Expr tile = cuts_.back().tile;
    const Member& own = nest.members[0];
    // The processor follows one long run by itself, though only to the end of a page, which
    // matters once the data is far away. It does not follow many short ones.
    constexpr int kPage = 4096;
    const bool is_scattered =
        std::ranges::count_if(cuts_, [](const Cut& cut) { return cut.size > 1; }) > 1;
    std::set<StageId> fetched;
    for (const Nest& other : group_.nests) {
      for (const Member& member : other.members) {
        const Stage& stage = graph_[member.stage];
        const auto same_extent = [&](int a, int b) {
          return (stage.extents[a] - graph_[own.stage].extents[b])->range.within(-16, 16);
        };
        if (!std::ranges::equal(member.axes, own.axes, same_extent)) continue;
        Exprs touched = reads_of(stage);
        if (stage.kind == StageKind::Map && !group_.streams)
          touched.push_back(graph_.read(member.stage, stage.axes()));
        for (Expr read : touched) {
          const StageId array = stage_of(read);
          const bool is_direct = std::ranges::none_of(
              read->args, [](Expr e) { return contains(e, kHasRead | kHasCheck); });
          if (graph_[array].slot < 0 || !is_direct) continue;
          const Expr element = evaluate(stage, read, point_of(member, loops.levels));
          if (element.op() != Op::Load) continue;
          const auto moves = as_affine(element.arg(1), tile);
          if (!moves || moves->step.is(0) || !fetched.insert(array).second) continue;
          const bool is_own_run = &other == &nest && !is_scattered;
          if (is_own_run && (!group_.streams || stage.kind == StageKind::Scatter)) continue;
          const Expr ahead =
              is_own_run ? pool_.index(kPage) : (&other <= &nest ? moves->step : pool_.index(0));
          const Expr offset = element.arg(1) + ahead;
          loops.effects.push_back({Effect::Kind::Prefetch, state_.placements[array].buffer, offset,
                                   like(element, 0), pool_.boolean(true)});
        }
      }
    }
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
    for (Expr target : stage.targets) targets.push_back(evaluate(stage, target, point));
    Expr lands = evaluate(stage, stage.condition, point);
    const std::vector<Range> ranges = region(id);
    for (const Cut& cut : cuts_) {
      const int axis = reach(cut, id).axis;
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

  void combine_partials() {
    if (partials_.empty()) return;
    Launch launch{pool_.ranged("task", pool_.index(0), pool_.index(1)), pool_.index(1),
                  pool_.boolean(false), pool_.index(0)};
    launch.origin = "partial results";
    for (const Partials& partials : partials_) {
      const Stage& stage = graph_[partials.stage];
      state_.arena.release(partials.parts.buffer);
      if (std::ranges::any_of(stage.shape(), [](Expr extent) { return extent.is(0); })) continue;
      LoopNest nest{{make_level({pool_.index(0), partials.count})}, {}};
      Exprs indices(stage.rank + 1, pool_.index(0));
      indices.back() = nest.levels[0].variable;
      for (const int axis : partials.order) {
        indices[axis] =
            nest.levels.emplace_back(make_level({pool_.index(0), stage.extents[axis]})).variable;
      }
      nest.levels.back().lanes = partials.order.empty() ? 1 : lanes_for(stage.dtype);
      const Placement& whole = state_.placements[partials.stage];
      const Expr always = pool_.boolean(true);
      nest.effects = {{.kind = Effect::Kind::Reduce,
                       .buffer = whole.buffer,
                       .offset = whole.offset(std::span(indices).first(stage.rank)),
                       .value = load(stage.dtype, partials.parts.buffer,
                                     partials.parts.offset(indices), always),
                       .condition = always,
                       .combiner = stage.combiner,
                       .overwrites = true}};
      emit_nest(std::move(nest), state_.machine, state_.program, launch.body);
    }
    state_.program.launches.push_back(std::move(launch));
  }

  ProgramState& state_;
  const Graph& graph_;
  ExprPool& pool_;
  const Group& group_;
  std::vector<StageId> stages_;
  MemoryPlan scratch_;
  std::vector<Cut> cuts_;
  std::vector<StageId> in_scratch_;
  std::map<StageId, Placement> running_totals_;
  std::vector<Partials> partials_;
};

void place_arguments(ProgramState& state) {
  const Graph& graph = state.graph;
  std::map<int, int> buffer_in_slot;
  for (StageId id = 0; id < graph.size(); ++id) {
    const Stage& stage = graph[id];
    if (stage.slot < 0) continue;
    const auto [entry, is_new] =
        buffer_in_slot.try_emplace(stage.slot, state.program.buffers.size());
    if (is_new) state.program.add({Buffer::Kind::Argument, graph.label(id), false, stage.slot});
    state.program.buffers[entry->second].is_written |= stage.is_output();
    state.placements[id] = {entry->second, stage.strides, graph.pool->index(0)};
  }
}

}  // namespace

Program lower(const Graph& graph, std::span<const Group> groups, const Machine& machine) {
  Program program{.name = graph.name, .is_brief = true};
  ProgramState state{graph,
                     machine,
                     Dependences(graph),
                     program,
                     MemoryPlan(program, *graph.pool, Buffer::Kind::Arena),
                     std::vector<Placement>(graph.size())};
  place_arguments(state);
  std::vector<bool> done(graph.size());
  std::vector<StageId> in_arena;
  for (const Group& group : groups) {
    GroupLowering(state, group).lower();
    const std::vector<StageId> stages = group.stages();
    for (const StageId id : stages) {
      done[id] = true;
      if (!graph[id].is_output() && state.dependences.escapes(id, stages)) in_arena.push_back(id);
    }
    std::erase_if(in_arena, [&](StageId id) {
      const bool is_spent =
          std::ranges::all_of(state.dependences.readers(id), [&](StageId r) { return done[r]; });
      if (is_spent) state.arena.release(state.placements[id].buffer);
      return is_spent;
    });
  }
  program.arena_bytes = state.arena.finish();
  return program;
}

}  // namespace opsmith
