#include <algorithm>

#include "ir/walk.h"
#include "random_kernel.h"
#include "schedule/dependences.h"

namespace opsmith::testing {
namespace {

std::vector<Copy> random_copies(const Graph& fused, Random& random) {
  std::vector<Copy> copies;
  for (StageId id = 0; id < fused.size(); ++id) {
    if (fused[id].is_output() && random.one_in(8)) copies.push_back({id, kOwnResult});
    const Exprs values = copyable_values(fused[id]);
    for (int value = 0; value < std::ssize(values); ++value) {
      if (loop_axes(fused[id]).empty() || !can_copy(fused, fused[id], values[value]) ||
          !random.one_in(6))
        continue;
      copies.push_back(
          {id, value, random.among(loop_axes(fused[id])), random.among<int>({0, 0, 4, 8, 12})});
    }
  }
  return copies;
}

Nest random_nest(const Stage& stage, StageId id, Random& random) {
  std::vector<int> axes = loop_axes(stage);
  if (random.one_in(2)) random.shuffle(axes);
  std::vector<int> free_loops;
  const std::vector<int> in_order = loop_axes(stage);
  auto next = in_order.begin();
  for (int loop = 0; loop < std::ssize(axes); ++loop) {
    if (is_reorderable(stage, axes[loop])) {
      free_loops.push_back(loop);
      continue;
    }
    while (is_reorderable(stage, *next)) ++next;
    axes[loop] = *next++;
  }
  Nest nest{.members = {Member{id, axes}},
            .prefetches = random.one_in(4),
            .transposes = random.one_in(4),
            .steps = random.one_in(8) ? 2 : 1};
  if (random.one_in(2)) random.shuffle(free_loops);
  if (!free_loops.empty() && !random.one_in(6)) {
    nest.vector_loop = free_loops.back();
    nest.lanes = random.among<int>({2, 4, 4, 8, 8, 16});
    nest.vectors = random.among<int>({1, 1, 2, 3, 4});
    free_loops.pop_back();
  }
  if (!free_loops.empty() && random.one_in(stage.kind == StageKind::Reduce ? 2 : 4)) {
    nest.jam_loop = free_loops.back();
    nest.jam = random.one_in(2) && nest.lanes * nest.vectors <= 16 ? random.between(3, 8) : 2;
  }
  if (stage.kind == StageKind::Reduce && !axes.empty() && std::ranges::max(axes) >= stage.rank &&
      random.one_in(5))
    nest.slab = random.among<int>({1, 5, 16});
  return nest;
}

Group random_group(const Dependences& dependences, const std::vector<StageId>& stages,
                   Random& random) {
  const Graph& graph = dependences.graph();
  Group group{{}, {}, random.one_in(4)};
  std::vector<Dimension> dimensions;
  const StageId anchor = random.among(stages);
  for (int axis = 0; axis < std::ssize(graph[anchor].extents); ++axis) {
    const auto dimension = dependences.follow(stages, anchor, axis);
    const auto overlaps = [&](const Dimension& other) { return dimension->overlaps(other); };
    if (!dimension || random.one_in(4) || std::ranges::any_of(dimensions, overlaps)) continue;
    dimensions.push_back(*dimension);
    group.tiles.push_back({anchor, axis, random.among<int>({1, 2, 3, 4, 8, 16, 100}),
                           random.between(1, 5), random.one_in(6) ? random.between(1, 500) : 0});
  }
  for (const StageId id : stages) {
    Nest nest = random_nest(graph[id], id, random);
    for (int attempt = 0; attempt < 3 && !group.nests.empty() && !nest.members.empty(); ++attempt) {
      const Member member = random_nest(graph[id], id, random).members[0];
      if (group.nests.back().slab > 0 ||
          !dependences.can_join(group.nests.back(), member, stages, dimensions))
        continue;
      group.nests.back().members.push_back(member);
      nest.members.clear();
    }
    if (!nest.members.empty()) group.nests.push_back(nest);
  }
  return group;
}

}  // namespace

Schedule random_schedule(const Graph& graph, Random& random) {
  Schedule schedule;
  for (StageId id = 0; id < graph.size(); ++id) {
    if (random.one_in(2)) schedule.stored.push_back(id);
  }
  const Graph fused = fused_graph(graph, schedule.stored);
  schedule.copies = random_copies(fused, random);
  const Graph scheduled = insert_copies(fused, schedule.copies);
  const Dependences dependences(scheduled);
  std::vector<std::vector<StageId>> stretches;
  for (StageId id = 0; id < scheduled.size(); ++id) {
    if (scheduled[id].kind == StageKind::Input) continue;
    if (stretches.empty() || random.one_in(4)) stretches.emplace_back();
    stretches.back().push_back(id);
  }
  for (const auto& stages : stretches)
    schedule.groups.push_back(random_group(dependences, stages, random));
  return schedule;
}

}  // namespace opsmith::testing
