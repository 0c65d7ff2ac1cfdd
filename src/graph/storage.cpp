// The passes that decide which values have memory of their own.
#include <algorithm>

#include "graph/passes.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

Graph without_stages(const Graph& graph) {
  return {graph.name, graph.pool, {}, graph.sites, graph.slot_count};
}

StageId append(Graph& graph, Stage stage) {
  graph.stages.push_back(std::move(stage));
  return graph.size() - 1;
}

Stage map_like(const Stage& origin, const Exprs& shape, Expr value) {
  Stage stage{StageKind::Map, value.dtype(), shape, static_cast<int>(shape.size()), value};
  stage.location = origin.location;
  stage.operations = 0;
  return stage;
}

Graph remove_dead_stages(const Graph& graph) {
  const std::vector<bool> live = graph.live_stages();
  Graph result = without_stages(graph);
  std::vector<StageId> renumbered(graph.size());
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage stage = graph[id];
    if (!live[id] && stage.kind != StageKind::Input) continue;
    replace_reads(stage, [&](Expr read) {
      return result.read(renumbered[stage_of(read)], indices_of(read), read.arg(0));
    });
    renumbered[id] = append(result, std::move(stage));
  }
  return result;
}

/// Whether the stage reads `input` only to produce the element at the same place.
bool reads_in_place(const Stage& stage, StageId input) {
  const auto of_input = [&](Expr read) { return stage_of(read) == input; };
  const Exprs own = axes_of(stage.shape());
  if (stage.kind == StageKind::Scatter) {
    Exprs updates = stage.targets;
    updates.insert(updates.end(), {stage.value, stage.condition});
    if (std::ranges::any_of(find_all(updates, Op::Read), of_input)) return false;
  } else if (stage.kind != StageKind::Map) {
    return false;
  }
  return std::ranges::all_of(reads_of(stage), [&](Expr read) {
    return !of_input(read) || std::ranges::equal(indices_of(read), own);
  });
}

}  // namespace

Graph inline_stages(const Graph& graph, std::span<const StageId> stored) {
  std::vector<bool> inlined(graph.size());
  for (StageId id = 0; id < graph.size(); ++id) {
    inlined[id] = graph[id].kind == StageKind::Map && !graph[id].is_output();
  }
  for (const StageId id : stored) inlined[id] = false;

  Graph result = graph;
  const std::vector<bool> live = graph.live_stages();
  std::vector<bool> counted(graph.size());
  for (StageId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    Stage& stage = result[id];
    replace_reads(stage, [&](Expr read) {
      const StageId source = stage_of(read);
      if (!inlined[source]) return read;
      if (!counted[source]) stage.operations += result[source].operations;
      counted[source] = true;
      return result.instantiate(result[source].value, read);
    });
  }
  return remove_dead_stages(result);
}

Graph protect_updates(Graph graph) {
  std::vector<StageId> last_reader(graph.size(), -1);
  for (StageId id = 0; id < graph.size(); ++id) {
    for (Expr read : reads_of(graph[id])) last_reader[stage_of(read)] = id;
  }
  for (StageId id = 0; id < std::ssize(last_reader); ++id) {
    const std::optional<StageId> input = graph.updated_input(id);
    if (!input || (last_reader[*input] <= id && reads_in_place(graph[id], *input))) continue;
    const Exprs& shape = graph[*input].extents;
    Stage copy = map_like(graph[id], shape, graph.read(id, axes_of(shape)));
    std::swap(copy.slot, graph[id].slot);
    std::swap(copy.strides, graph[id].strides);
    append(graph, std::move(copy));
  }
  return graph;
}

bool can_copy(const Graph& graph, const Stage& reader, Expr read) {
  if (reader.kind == StageKind::Scatter || !read.arg(0).is(1)) return false;
  // A read may owe its safety to an empty axis that it does not use, and that its copy would lack.
  if (!graph.is_always_in_range(read)) return false;
  const Exprs axes = reader.axes();
  return std::ranges::all_of(indices_of(read), [&](Expr index) {
    const auto moves_it = [&](Expr axis) { return depends_on(index, axis); };
    return !contains(index, kHasRead) && std::ranges::count_if(axes, moves_it) <= 1;
  });
}

Graph insert_copies(const Graph& graph, std::span<const Copy> copies,
                    std::vector<StageId>* inserted) {
  if (copies.empty()) return graph;
  std::vector<std::vector<Copy>> wanted(graph.size());
  for (const Copy& copy : copies) wanted[copy.stage].push_back(copy);

  Graph result = without_stages(graph);
  std::vector<StageId> renumbered(graph.size());
  std::map<std::pair<Expr, Exprs>, StageId> known;
  const auto renumber = [&](Expr read) {
    return result.read(renumbered[stage_of(read)], indices_of(read), read.arg(0));
  };
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage stage = graph[id];
    const Exprs reads = reads_of(stage);
    const Exprs axes = stage.axes();
    ExprMap redirected;
    for (const Copy& copy : wanted[id]) {
      const Expr read = reads[copy.read];
      Exprs indices;
      for (Expr axis : axes) {
        if (axis != axes[copy.axis] && depends_on(read, axis)) indices.push_back(axis);
      }
      indices.push_back(axes[copy.axis]);
      Exprs shape;
      for (Expr axis : indices) shape.push_back(graph.pool->info(axis).end);
      const Expr value = substitute(renumber(read), pair_up(indices, axes_of(shape)));
      const auto [entry, is_new] = known.try_emplace({value, shape}, result.size());
      if (is_new) append(result, map_like(stage, shape, value));
      if (is_new && inserted != nullptr) inserted->push_back(entry->second);
      redirected[read] = result.read(entry->second, indices);
    }
    replace_reads(stage, [&](Expr read) {
      return redirected.contains(read) ? redirected.at(read) : renumber(read);
    });
    renumbered[id] = append(result, std::move(stage));
  }
  return result;
}

}  // namespace opsmith
