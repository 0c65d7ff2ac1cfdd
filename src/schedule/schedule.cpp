#include "schedule/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <set>

#include "graph/updates.h"
#include "schedule/dependences.h"

namespace opsmith {
namespace {

constexpr int kMostLanes = 64;
constexpr int kMostVectors = 4;
constexpr int kMostJam = 32;
constexpr std::int64_t kLargestTile = std::int64_t{1} << 40;
constexpr std::int64_t kMostParts = 4096;

void require(bool holds, std::string_view obstacle) {
  if (holds) return;
  throw Error(Error::Kind::Value, fmt::format("the schedule does not fit the kernel: {}", obstacle),
              "use a schedule made for this kernel, or let the compiler choose one");
}

bool is_in(std::int64_t value, std::int64_t low, std::int64_t end) {
  return value >= low && value < end;
}

class LegalityCheck {
 public:
  explicit LegalityCheck(const Graph& graph)
      : graph_(graph), dependences_(graph), done_(graph.size()) {}

  void check(const std::vector<Group>& groups) {
    for (const Group& group : groups) check_group(group);
    for (StageId id = 0; id < graph_.size(); ++id) {
      require_of(id, done_[id] || graph_[id].kind == StageKind::Input, "is never computed");
    }
  }

 private:
  void require_of(StageId id, bool holds, std::string_view obstacle) const {
    if (!holds) require(false, fmt::format("{} {}", graph_.label(id), obstacle));
  }

  void check_group(const Group& group) {
    const std::vector<StageId> stages = group.stages();
    require(!stages.empty(), "a group is empty");
    for (const StageId id : stages) {
      require(is_in(id, 0, graph_.size()), "a stage does not exist");
      require_of(id, !done_[id] && graph_[id].kind != StageKind::Input, "is computed twice");
      for (const StageId earlier : dependences_.predecessors(id)) {
        if (!done_[earlier]) require_of(id, false, "must wait for " + graph_.label(earlier));
      }
      done_[id] = true;
    }
    const std::vector<Dimension> dimensions = check_tiles(group.tiles, stages);
    for (const Nest& nest : group.nests) {
      require(!nest.members.empty(), "a nest is empty");
      Nest so_far;
      for (const Member& member : nest.members) {
        check_loops(nest, member);
        require_of(
            member.stage,
            so_far.members.empty() || dependences_.can_join(so_far, member, stages, dimensions),
            "cannot share loops with the stages before it");
        so_far.members.push_back(member);
      }
    }
  }

  [[nodiscard]] std::vector<Dimension> check_tiles(const std::vector<Tile>& tiles,
                                                   const std::vector<StageId>& stages) const {
    std::vector<Dimension> dimensions;
    std::set<std::pair<StageId, int>> cut;
    for (const Tile& tile : tiles) {
      require(position_in(stages, tile.stage) >= 0 &&
                  is_in(tile.axis, 0, std::ssize(graph_[tile.stage].extents)) &&
                  is_in(tile.size, 1, kLargestTile) && is_in(tile.parts, 1, kMostParts) &&
                  is_in(tile.points, 0, kLargestTile),
              "a tile is out of range");
      const auto dimension = dependences_.follow(stages, tile.stage, tile.axis);
      if (!dimension) {
        require_of(
            tile.stage, false,
            fmt::format("cannot be tiled along axis {}: one tile would need another's results",
                        tile.axis));
        continue;
      }
      for (std::size_t i = 0; i < stages.size(); ++i) {
        const int axis = dimension->stages[i].axis;
        require_of(stages[i], axis < 0 || cut.emplace(stages[i], axis).second,
                   "has an axis that is tiled twice");
      }
      dimensions.push_back(*dimension);
    }
    return dimensions;
  }

  void check_loops(const Nest& nest, const Member& member) const {
    const Stage& stage = graph_[member.stage];
    const std::vector<int> expected = loop_axes(stage);
    require_of(member.stage, std::ranges::is_permutation(member.axes, expected),
               "needs one loop for each axis");
    std::vector<int> ordered = member.axes;
    std::erase_if(ordered, [&](int axis) { return is_reorderable(stage, axis); });
    require_of(member.stage, std::ranges::is_sorted(ordered), "must apply its updates in order");

    const auto is_free = [&](int loop) {
      return is_in(loop, 0, std::ssize(member.axes)) && is_reorderable(stage, member.axes[loop]);
    };
    require_of(
        member.stage,
        nest.vector_loop == -1 ? nest.lanes == 1 && nest.vectors == 1 : is_free(nest.vector_loop),
        "cannot be vectorised along that loop");
    require_of(member.stage,
               nest.jam_loop == -1 ? nest.jam == 1
                                   : is_free(nest.jam_loop) && nest.jam_loop != nest.vector_loop,
               "cannot interleave the trips of that loop");
    require(is_in(nest.lanes, 1, kMostLanes + 1) && std::has_single_bit<unsigned>(nest.lanes) &&
                is_in(nest.vectors, 1, kMostVectors + 1),
            "lanes must be small powers of two, and vectors few");
    const auto is_reduced = [&](int axis) {
      return stage.kind == StageKind::Reduce && axis >= stage.rank;
    };
    require_of(member.stage,
               nest.slab == 0 || (is_in(nest.slab, 1, kLargestTile) && nest.members.size() == 1 &&
                                  std::ranges::any_of(member.axes, is_reduced)),
               "cannot be reduced in slabs");
    require(is_in(nest.jam, 1, kMostJam + 1) && is_in(nest.steps, 1, kMostJam + 1),
            "too many trips are interleaved");
  }

  const Graph& graph_;
  Dependences dependences_;
  std::vector<bool> done_;
};

}  // namespace

std::vector<StageId> Group::stages() const {
  std::vector<StageId> ids;
  for (const Nest& nest : nests) {
    for (const Member& member : nest.members) ids.push_back(member.stage);
  }
  return ids;
}

void check_shapes(const Schedule& schedule) {
  const auto is_power = [](int value, int most) {
    return is_in(value, 1, most + 1) && std::has_single_bit<unsigned>(value);
  };
  const auto [threads, vector_bytes, row_terms, span] = schedule.gpu;
  require((threads == 0 || is_power(threads, 1024)) && is_power(vector_bytes, 16) &&
              is_power(row_terms, 32) && (span == 0 || span == 4 || span == 8),
          "the shape of a block is out of range");
  require(is_in(schedule.loops.outer, 1, 1 << 20) && is_in(schedule.loops.inner, 1, 1 << 20),
          "a tile is out of range");
}

Graph fused_graph(const Graph& graph, const std::vector<StageId>& stored) {
  for (const StageId id : stored) require(is_in(id, 0, graph.size()), "a stage does not exist");
  return protect_updates(merge_axes(forward_results(unflatten_axes(inline_stages(graph, stored)))));
}

Graph scheduled_graph(const Graph& graph, const Schedule& schedule) {
  const Graph fused = fused_graph(graph, schedule.stored);
  for (const Copy& copy : schedule.copies) {
    require(is_in(copy.stage, 0, fused.size()), "a stage does not exist");
    const Stage& reader = fused[copy.stage];
    if (copy.value == kOwnResult && reader.is_output()) continue;
    const Exprs values = copyable_values(reader);
    require(is_in(copy.value, 0, std::ssize(values)) &&
                can_copy(fused, reader, values[copy.value]) &&
                position_in(loop_axes(reader), copy.axis) >= 0 &&
                is_in(copy.panel, 0, kMostLanes * kMostVectors + 1),
            "a read cannot be copied");
  }
  Graph result = insert_copies(fused, schedule.copies);
  LegalityCheck(result).check(schedule.groups);
  return result;
}

}  // namespace opsmith
