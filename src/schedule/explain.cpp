#include "schedule/explain.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "ir/print.h"
#include "ir/tape.h"
#include "schedule/cost.h"
#include "schedule/demand.h"
#include "schedule/dependences.h"

namespace opsmith {
namespace {

std::string rounded(double count) {
  constexpr std::array kPrefixes = {"", "k", "M", "G", "T", "P"};
  std::size_t power = 0;
  for (; count >= 999.5 && power + 1 < kPrefixes.size(); ++power) count /= 1000;
  return fmt::format("{:.3g} {}", count, kPrefixes.at(power));
}

class Explainer {
 public:
  explicit Explainer(const Graph& graph) : graph_(graph), dependences_(graph), sizes_(graph) {}

  [[nodiscard]] std::string describe(const Group& group, const Group* previous) const {
    const std::vector<StageId> stages = group.stages();
    std::string text;
    if (previous != nullptr)
      text += fmt::format("  not fused with the one before: {}\n", why_apart(*previous, stages));
    text += fmt::format("  {}\n", describe_tiles(group, stages));
    text += fmt::format("  {}\n", describe_demand(group, stages));
    for (const Nest& nest : group.nests) {
      text += fmt::format("  {}\n", describe_loops(nest));
      for (const Member& member : nest.members) {
        const Stage& stage = graph_[member.stage];
        text += fmt::format("    {}: {}{}, {}, {}  {}\n", graph_.label(member.stage),
                            name_of(stage.dtype), to_string(stage.shape()), describe_work(stage),
                            describe_storage(member.stage, group, nest),
                            source_lines(graph_, {&member.stage, 1}));
      }
    }
    return text;
  }

  [[nodiscard]] bool has_partial_results(const Group& group) const {
    return std::ranges::any_of(group.tiles, [&](const Tile& tile) {
      const Dimension dimension = *dependences_.follow(group.stages(), tile.stage, tile.axis);
      return dimension.is_reduced && tile.parts > 1 && dimension.extent->range.max > tile.size;
    });
  }

 private:
  [[nodiscard]] std::string why_apart(const Group& previous,
                                      const std::vector<StageId>& stages) const {
    std::vector<StageId> both = previous.stages();
    both.insert(both.end(), stages.begin(), stages.end());
    for (int axis = 0; axis < std::ssize(graph_[both.back()].extents); ++axis) {
      if (dependences_.follow(both, both.back(), axis))
        return "common tiles would be too large or too few";
    }
    for (const StageId id : stages) {
      for (const StageId earlier : dependences_.predecessors(id)) {
        if (position_in(previous.stages(), earlier) < 0) continue;
        return fmt::format("{} needs more than a tile of {}", graph_.label(id),
                           graph_.label(earlier));
      }
    }
    return "they have no axis in common";
  }

  [[nodiscard]] std::string describe_demand(const Group& group,
                                            const std::vector<StageId>& stages) const {
    // About what a core computes while a byte comes from outside its own caches.
    constexpr double kOperationsPerByte = 2;
    const auto [read, written, operations] = demand_of(dependences_, group, estimate);
    const bool is_symbolic = std::ranges::any_of(stages, [&](StageId id) {
      return std::ranges::any_of(graph_[id].extents, [](Expr extent) { return !extent.as_int(); });
    });
    const double intensity = operations / std::max(read + written, 1.0);
    return fmt::format("reads {}B and writes {}B{}; {:.3g} operations a byte, so {} sets its pace",
                       rounded(read), rounded(written), is_symbolic ? " at typical sizes" : "",
                       intensity, intensity > kOperationsPerByte ? "arithmetic" : "memory");
  }

  [[nodiscard]] std::string describe_tiles(const Group& group,
                                           const std::vector<StageId>& stages) const {
    double cycles = 0;
    for (const StageId id : stages)
      cycles += cycles_per_point(graph_[id]) * sizes_.points(graph_[id]);
    const bool is_small = cycles <= kThreadWorthyCycles;
    if (group.tiles.empty()) {
      return fmt::format("not tiled, on one thread: {}",
                         is_small ? "too little work to share" : "its steps must run in order");
    }
    std::vector<std::string> cuts;
    cuts.reserve(group.tiles.size());
    for (const Tile& tile : group.tiles) {
      cuts.push_back(fmt::format(
          "{} of {} along axis {} of {}{}",
          tile.points > 0 ? fmt::format("{} elements' worth", tile.points)
                          : fmt::to_string(tile.size),
          to_string(graph_[tile.stage].extents[tile.axis]), tile.axis, graph_.label(tile.stage),
          tile.parts > 1 ? fmt::format(" (in up to {} parts)", tile.parts) : ""));
    }
    return fmt::format("tiled, {}: {}",
                       is_small ? "on one thread as there is little work" : "threaded",
                       fmt::join(cuts, ", "));
  }

  [[nodiscard]] std::string describe_loops(const Nest& nest) const {
    const Member& first = nest.members[0];
    const Stage& stage = graph_[first.stage];
    if (first.axes.empty()) return "no loop";
    std::vector<std::string> loops;
    for (int loop = 0; loop < std::ssize(first.axes); ++loop) {
      std::string text = to_string(stage.extents[first.axes[loop]]);
      if (loop == nest.vector_loop)
        text += fmt::format(" (vectorised, {} x {} lanes)", nest.vectors, nest.lanes);
      if (loop == nest.jam_loop) text += fmt::format(" ({} at a time)", nest.jam);
      loops.push_back(text);
    }
    const bool is_free =
        std::ranges::any_of(first.axes, [&](int axis) { return is_reorderable(stage, axis); });
    const std::string_view why_scalar = is_free ? "; scalar, as no axis is cheaper in vectors"
                                                : "; scalar, as each step may depend on the last";
    return fmt::format("loops over {}{}", fmt::join(loops, ", "),
                       nest.vector_loop < 0 ? why_scalar : "") +
           (nest.slab > 0 ? fmt::format("; in slabs of {} terms", nest.slab) : "");
  }

  static std::string describe_work(const Stage& stage) {
    if (stage.is_copy && stage.panel > 0) return fmt::format("packed in panels of {}", stage.panel);
    if (stage.operations == 0) return "a copy";
    std::string operations = counted(stage.operations, "operation", "operations fused");
    switch (stage.kind) {
      case StageKind::Reduce:
        return fmt::format("a {} with {}", name_of(stage.combiner), operations);
      case StageKind::Scan: return "a scan with " + operations;
      case StageKind::Scatter: return "a scatter with " + operations;
      default: return operations;
    }
  }

  [[nodiscard]] std::string describe_storage(StageId id, const Group& group,
                                             const Nest& nest) const {
    if (const auto input = graph_.updated_input(id)) return "written over " + graph_.label(*input);
    if (graph_[id].is_output()) return "a result";
    if (dependences_.escapes(id, group.stages())) return "stored whole";
    return dependences_.escapes(id, Group{{nest}}.stages()) ? "kept for one tile"
                                                            : "kept in registers";
  }

  const Graph& graph_;
  Dependences dependences_;
  Sizes sizes_;
};

}  // namespace

std::string source_lines(const Graph& graph, std::span<const StageId> stages) {
  std::map<std::string, std::set<int>> lines;
  for (const StageId id : stages) {
    const auto& [path, line] = graph[id].location;
    if (line > 0) lines[path.substr(path.rfind('/') + 1)].insert(line);
  }
  std::vector<std::string> files;
  files.reserve(lines.size());
  for (const auto& [file, numbers] : lines)
    files.push_back(fmt::format("{}:{}", file, fmt::join(numbers, ",")));
  return on_one_line(fmt::format("{}", fmt::join(files, " ")));
}

std::string explain(const Graph& graph, std::span<const Group> groups,
                    std::size_t launches_before) {
  std::string text;
  const Explainer explainer(graph);
  std::size_t number = launches_before;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    text += fmt::format("launch {}{}\n", ++number,
                        groups[i].streams ? ", with results that bypass the cache" : "");
    text += explainer.describe(groups[i], i > 0 ? &groups[i - 1] : nullptr);
    if (explainer.has_partial_results(groups[i]))
      text += fmt::format("launch {}\n  combines the partial results\n", ++number);
  }
  return text;
}

}  // namespace opsmith
