#include <algorithm>
#include <limits>

#include "schedule/planner.h"
namespace opsmith {
namespace {

constexpr int kMostStagesInGroup = 24;
/// A stage with this many times fewer points than its neighbours is out of their way elsewhere.
constexpr double kFarSmaller = 8;

enum class Turn : std::uint8_t { Early, Normal, Late };

/// Small preparations go first and small finishing steps last, so that the large stages between
/// them are neighbours.
std::vector<Turn> choose_turns(const PlanningContext& context) {
  const Dependences& dependences = context.dependences;
  const Graph& graph = dependences.graph();
  // A product counts as the largest array that it touches.
  const auto points = [&](StageId id) {
    const StageLoops& loops = context.loops[id];
    return loops.block ? std::ranges::max(loops.traversals, {}, &Traversal::elements).elements
                       : context.sizes.points(graph[id]);
  };
  const auto most = [](const std::vector<StageId>& ids, const auto& measure) {
    double highest = 0;
    for (const StageId id : ids) highest = std::max(highest, measure(id));
    return highest;
  };
  std::vector<double> before(graph.size());
  std::vector<double> after(graph.size());
  for (StageId id = 0; id < graph.size(); ++id) {
    before[id] = std::max(points(id),
                          most(dependences.predecessors(id), [&](StageId p) { return before[p]; }));
  }
  std::vector<Turn> turns(graph.size(), Turn::Normal);
  for (StageId id = graph.size() - 1; id >= 0; --id) {
    after[id] =
        std::max(points(id), most(dependences.readers(id), [&](StageId r) { return after[r]; }));
    if (after[id] * kFarSmaller <= before[id]) turns[id] = Turn::Late;
    if (before[id] * kFarSmaller <= after[id]) turns[id] = Turn::Early;
    if (graph[id].is_copy && !graph[id].is_output())
      turns[id] = turns[dependences.readers(id).front()];
  }
  return turns;
}

/// Depth first, which keeps each chain of stages together.
std::vector<StageId> running_order(const PlanningContext& context) {
  const Dependences& dependences = context.dependences;
  const Graph& graph = dependences.graph();
  const std::vector<Turn> turns = choose_turns(context);
  std::vector<StageId> order;
  std::vector<bool> placed(graph.size());
  const auto place = [&](StageId last) {
    for (std::vector<StageId> pending{last}; !pending.empty();) {
      const StageId id = pending.back();
      const std::vector<StageId>& earlier = dependences.predecessors(id);
      // The larger of a product's operands comes just before it, to share its tiles.
      const auto urgency = [&](StageId p) {
        const bool is_packing = context.loops[id].block && dependences.predecessors(p).empty();
        return std::pair(placed[p], is_packing ? context.sizes.points(graph[p]) : 0);
      };
      const auto next = std::ranges::min_element(earlier, {}, urgency);
      if (next != earlier.end() && !placed[*next]) {
        pending.push_back(*next);
        continue;
      }
      pending.pop_back();
      if (!placed[id]) order.push_back(id);
      placed[id] = true;
    }
  };
  for (const Turn turn : {Turn::Early, Turn::Normal, Turn::Late}) {
    for (StageId id = 0; id < graph.size(); ++id) {
      const auto has_turn = [&](StageId other) { return turns[other] == turn; };
      if (graph[id].kind == StageKind::Input || !has_turn(id)) continue;
      if (std::ranges::none_of(dependences.readers(id), has_turn)) place(id);
    }
  }
  return order;
}

/// Bypassing the cache saves reading each line before it is written, and pays once the kernel's
/// arrays could not have stayed there anyway.
bool should_stream(const PlanningContext& context) {
  return context.machine.has_streaming_stores &&
         context.argument_bytes > static_cast<double>(context.machine.streaming_bytes);
}

/// A scatter cannot bypass the cache itself, but it can work on a tile that is then copied out.
/// Each tile looks through all the targets, so those must be few.
bool should_stage(const PlanningContext& context, StageId id) {
  const Graph& graph = context.dependences.graph();
  const Stage& stage = graph[id];
  if (stage.kind != StageKind::Scatter || !stage.is_output() || graph.updated_input(id))
    return false;
  const double targets = context.sizes.of(filtered_extents(stage, 0));
  const double bytes = context.sizes.of(stage.shape()) * size_of(stage.dtype);
  return targets * 128 <= static_cast<double>(context.machine.l2_bytes) &&
         bytes > 4 * static_cast<double>(context.machine.l2_bytes) && should_stream(context);
}

/// Totals down columns are in memory, so each load and store of one should serve several rows.
void jam_column_totals(const Graph& graph, Nest& nest) {
  constexpr int kRows = 4;
  const auto is_column_total = [&](const Member& member) {
    const Stage& stage = graph[member.stage];
    return stage.kind == StageKind::Reduce && member.axes.back() < stage.rank &&
           member.axes.end()[-2] >= stage.rank;
  };
  if (nest.jam > 1 || nest.vector_loop < 1 ||
      nest.vector_loop + 1 != std::ssize(nest.members[0].axes) ||
      !std::ranges::all_of(nest.members, is_column_total))
    return;
  nest.jam_loop = nest.vector_loop - 1;
  nest.jam = kRows;
}

}  // namespace

Group form_nests(const PlanningContext& context, std::span<const StageId> stages, bool streams) {
  const Graph& graph = context.dependences.graph();
  const Tiling tiling = choose_tiling(context, stages);
  Group group{{}, tiling.tiles, streams};
  std::vector<double> instructions;
  for (const StageId id : stages) {
    const StageLoops& loops = context.loops[id];
    const Nest& own = tiling.nests.contains(id) ? tiling.nests.at(id) : loops.nest;
    const Member& member = own.members[0];
    std::size_t home = 0;
    for (std::size_t i = 0; i < group.nests.size(); ++i) {
      for (const Member& other : group.nests[i].members) {
        if (position_in(context.dependences.predecessors(id), other.stage) >= 0) home = i;
      }
    }
    for (; home < group.nests.size(); ++home) {
      const Nest& nest = group.nests[home];
      // A block of totals needs all the registers.
      const bool has_block = loops.block || context.loops[nest.members[0].stage].block;
      if (!has_block && nest.vector_loop == own.vector_loop && nest.jam_loop == own.jam_loop &&
          nest.jam == own.jam && instructions[home] + loops.instructions <= kLongestBody &&
          context.dependences.can_join(nest, member, stages, tiling.dimensions)) {
        break;
      }
    }
    if (home == group.nests.size()) {
      group.nests.push_back(own);
      instructions.push_back(loops.instructions);
      continue;
    }
    Nest& nest = group.nests[home];
    nest.members.push_back(member);
    instructions[home] += loops.instructions;
    nest.lanes = std::min(nest.lanes, loops.nest.lanes);
    nest.vectors = std::min({nest.vectors, loops.nest.vectors, instructions[home] > 160 ? 1 : 4});
  }
  for (std::size_t i = 0; i < group.nests.size(); ++i) {
    const bool is_busy = context.sizes.points(graph[group.nests[i].members[0].stage]) >= 1 << 15;
    if (is_busy && instructions[i] <= 32) jam_column_totals(graph, group.nests[i]);
  }
  // The nest with the most to compute has the most time to wait for memory.
  const auto cycles = [&](const Nest& nest) {
    double total = 0;
    for (const Member& member : nest.members) total += context.loops[member.stage].cycles;
    return graph[nest.members[0].stage].is_copy ? 0 : total;
  };
  // Rows that are reduced side by side are streams enough for the hardware's own prefetcher.
  const bool reduces_rows =
      context.dependences.graph()[stages[0]].kind == StageKind::Reduce && group.nests[0].jam > 1;
  const bool is_near = context.argument_bytes * 2 <= static_cast<double>(context.machine.l2_bytes);
  std::ranges::max_element(group.nests, {}, cycles)->prefetches =
      !is_near &&
      (group.nests.size() > 1 || (streams && !reduces_rows) || context.loops[stages[0]].block);
  return group;
}

double count_argument_bytes(const Dependences& dependences, const Sizes& sizes) {
  const Graph& graph = dependences.graph();
  double bytes = 0;
  for (StageId id = 0; id < graph.size(); ++id) {
    const Stage& stage = graph[id];
    const bool is_touched =
        stage.is_output() || (stage.slot >= 0 && !dependences.readers(id).empty());
    if (is_touched) bytes += sizes.of(stage.shape()) * size_of(stage.dtype);
  }
  return bytes;
}

// Cuts the running order into the cheapest sequence of groups, by dynamic programming.
std::vector<Group> choose_groups(const PlanningContext& context) {
  const std::vector<StageId> order = running_order(context);
  const int count = static_cast<int>(order.size());
  const auto stretch = [&](int begin, int end) {
    return std::span(order).subspan(begin, end - begin);
  };
  std::vector<double> cycles(count + 1, std::numeric_limits<double>::infinity());
  std::vector<int> cut(count + 1, count);
  cycles[count] = 0;
  for (int begin = count - 1; begin >= 0; --begin) {
    int untileable = 0;
    for (int end = begin + 1; end <= std::min(count, begin + kMostStagesInGroup); ++end) {
      const Tiling tiling = choose_tiling(context, stretch(begin, end));
      if (tiling.cycles + cycles[end] <= cycles[begin]) {
        cycles[begin] = tiling.cycles + cycles[end];
        cut[begin] = end;
      }
      // A later stage may yet tie unrelated ones together, but not after many.
      untileable = tiling.can_be_tiled || tiling.cycles < kThreadWorthyCycles ? 0 : untileable + 1;
      if (untileable > 4) break;
    }
  }
  std::vector<Group> groups;
  const bool streams = should_stream(context);
  const auto can_stream = [&](StageId id) {
    const Stage& stage = context.dependences.graph()[id];
    return !stage.is_output() || stage.kind != StageKind::Map ||
           context.loops[id].writes_whole_lines;
  };
  for (int begin = 0; begin < count; begin = cut[begin]) {
    const std::span<const StageId> stages = stretch(begin, cut[begin]);
    groups.push_back(
        form_nests(context, stages, streams && std::ranges::all_of(stages, can_stream)));
  }
  return groups;
}

Schedule plan_schedule(const Graph& graph, const Machine& machine, std::vector<StageId> stored) {
  Schedule schedule{std::move(stored)};
  const Sizes sizes(graph);
  const Graph uncopied = fused_graph(graph, schedule.stored);
  const Dependences before(uncopied);
  const double bytes = count_argument_bytes(before, sizes);
  std::vector<StageLoops> loops = choose_loops(before, sizes, machine);
  for (StageId id = 0; id < uncopied.size(); ++id) {
    schedule.copies.insert(schedule.copies.end(), loops[id].copies.begin(), loops[id].copies.end());
    if (should_stage({before, sizes, machine, loops, bytes}, id))
      schedule.copies.push_back({id, kOwnResult});
  }
  const Graph fused = insert_copies(uncopied, schedule.copies);
  const Dependences dependences(fused);
  if (!schedule.copies.empty()) loops = choose_loops(dependences, sizes, machine);
  schedule.groups = choose_groups({dependences, sizes, machine, loops, bytes});
  return schedule;
}

}  // namespace opsmith
