// The passes that decide which values have memory of their own.
#include <algorithm>
#include <set>
#include <utility>

#include "graph/passes.h"
#include "ir/build.h"
#include "ir/tape.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

Graph without_stages(const Graph& graph) {
  return {graph.name, graph.pool, {}, graph.sites, graph.slot_count};
}

Stage map_like(const Stage& origin, const Exprs& shape, Expr value) {
  Stage stage{StageKind::Map, value.dtype(), shape, static_cast<int>(shape.size()), value};
  stage.location = origin.location;
  stage.operations = 0;
  return stage;
}

/// Where the elements of `source` are in `result`, if that only puts its axes in another order.
std::optional<Exprs> strides_through(const Stage& result, const Stage& source) {
  const Exprs axes = result.axes();
  const std::span<const Expr> indices = indices_of(result.value);
  Exprs strides(indices.size(), result.value.pool().index(0));
  std::ptrdiff_t unmatched =
      std::ranges::count_if(indices, [](Expr index) { return !index.is(0); });
  for (int axis = 0; axis < result.rank; ++axis) {
    if (result.extents[axis].is(1)) continue;
    const auto place = std::ranges::find(indices, axes[axis]) - indices.begin();
    if (place == std::ssize(indices) || source.extents[place] != result.extents[axis])
      return std::nullopt;
    strides[place] = result.strides[axis];
    --unmatched;
  }
  const bool is_whole = std::ranges::equal(indices, source.shape(), [](Expr index, Expr extent) {
    return !index.is(0) || extent.is(1);
  });
  return unmatched == 0 && is_whole && result.value.arg(0).is(1) ? std::optional(strides)
                                                                 : std::nullopt;
}

bool reads_twice(const Stage& stage) {
  std::set<StageId> sources;
  return !std::ranges::all_of(reads_of(stage),
                              [&](Expr read) { return sources.insert(stage_of(read)).second; });
}

/// Has each copy compute the stages that only it reads, unless their own reads would be slow to
/// transpose.
Graph absorb_producers(Graph graph) {
  constexpr std::size_t kMostReads = 3;
  const std::vector<int> uses = count_uses(graph);
  std::set<int> written_slots;
  for (const Stage& stage : graph.stages) {
    if (stage.is_output()) written_slots.insert(stage.slot);
  }
  // An update might come between the stage and its copy.
  const auto is_overwritten = [&](Expr read) {
    const Stage& source = graph[stage_of(read)];
    return source.kind == StageKind::Input && written_slots.contains(source.slot);
  };
  for (Stage& stage : graph.stages) {
    if (!stage.is_copy) continue;
    replace_reads(stage, [&](Expr read) {
      const Stage& source = graph[stage_of(read)];
      if (source.kind != StageKind::Map || source.is_output() || uses[stage_of(read)] > 1)
        return read;
      const Expr value = graph.instantiate(source.value, read);
      if (std::ranges::any_of(reads_of(source), is_overwritten) ||
          reads_of(source).size() > kMostReads || reads_twice(source) ||
          !can_copy(graph, stage, value))
        return read;
      stage.operations += source.operations;
      return value;
    });
  }
  return remove_dead_stages(graph);
}

}  // namespace

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Stage& stage : graph.stages) {
    for (Expr read : reads_of(stage)) ++uses[stage_of(read)];
  }
  return uses;
}

Graph remove_dead_stages(const Graph& graph) {
  const std::vector<bool> live = graph.live_stages();
  Graph result = without_stages(graph);
  std::vector<StageId> renumbered(graph.size());
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage stage = graph[id];
    if (!live[id] && stage.kind != StageKind::Input) continue;
    renumber_reads(stage, result, [&](StageId source) { return renumbered[source]; });
    renumbered[id] = result.append(std::move(stage));
  }
  return result;
}

Graph expand_stages(Graph graph, const std::function<Stage(Graph&, const Stage&)>& expand) {
  std::vector<StageId> renumbered;
  for (Stage& stage : std::exchange(graph.stages, {})) {
    renumber_reads(stage, graph, [&](StageId source) { return renumbered[source]; });
    renumbered.push_back(graph.append(expand(graph, stage)));
  }
  return graph;
}

Stage copy_of(const Graph& graph, StageId id) {
  const Exprs shape(graph[id].shape().begin(), graph[id].shape().end());
  return map_like(graph[id], shape, graph.read(id, axes_of(shape)));
}

void stage_result(Graph& graph, StageId id) {
  Stage copy = copy_of(graph, id);
  std::swap(copy.slot, graph[id].slot);
  std::swap(copy.strides, graph[id].strides);
  graph.append(std::move(copy));
}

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

Graph forward_results(Graph graph) {
  const std::vector<int> uses = count_uses(graph);
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage& result = graph[id];
    if (!result.is_output() || result.kind != StageKind::Map || result.value.op() != Op::Read ||
        uses[id] > 0 || graph.updated_input(id))
      continue;
    Stage& source = graph[stage_of(result.value)];
    if (source.kind != StageKind::Reduce || source.is_output() || uses[stage_of(result.value)] > 1)
      continue;
    if (const std::optional<Exprs> strides = strides_through(result, source)) {
      source.slot = std::exchange(result.slot, -1);
      source.strides = *strides;
    }
  }
  return remove_dead_stages(graph);
}

Exprs operands_of(const Stage& stage) {
  constexpr int kMostOperations = 8;
  if (stage.kind != StageKind::Reduce) return {};
  Exprs axes = stage.axes();
  std::erase_if(axes, [&](Expr axis) { return !depends_on(stage.value, axis); });
  Exprs operands;
  int operations = 0;
  post_order({&stage.value, 1}, [&](Expr e) {
    if (!contains(e, kHasRead) || operations > kMostOperations) return false;
    const bool is_inner = e.op() != Op::Read &&
                          std::ranges::all_of(axes, [&](Expr axis) { return depends_on(e, axis); });
    if (!is_inner && std::ranges::count(operands, e) == 0) operands.push_back(e);
    operations += is_inner ? 1 : 0;
    return is_inner;
  });
  return operations <= kMostOperations ? operands : Exprs{};
}

Exprs copyable_values(const Stage& stage) {
  Exprs values = reads_of(stage);
  for (Expr operand : operands_of(stage)) {
    if (operand.op() != Op::Read) values.push_back(operand);
  }
  return values;
}

bool can_copy(const Graph& graph, const Stage& reader, Expr value) {
  if (reader.kind == StageKind::Scatter || contains(value, kHasCheck) ||
      value.dtype() == DType::Index)
    return false;
  const Exprs axes = reader.axes();
  double elements = 1;
  for (Expr axis : axes) {
    if (axis.op() == Op::Var && depends_on(value, axis))
      elements *= static_cast<double>(estimate(graph.pool->info(axis).end));
  }
  const auto is_window = [&](Expr index) {
    return std::ranges::count_if(axes, [&](Expr axis) { return depends_on(index, axis); }) > 1;
  };
  return std::ranges::all_of(find_all({&value, 1}, Op::Read), [&](Expr read) {
    const Expr size = product(*graph.pool, graph[stage_of(read)].shape());
    const bool grows = std::ranges::any_of(indices_of(read), is_window) &&
                       (!size.as_int() || elements > static_cast<double>(estimate(size)));
    const bool is_gather =
        std::ranges::any_of(indices_of(read), [](Expr index) { return contains(index, kHasRead); });
    // A read may owe its safety to an empty axis that it does not use, and that its copy would
    // lack.
    return read.arg(0).is(1) && graph.is_always_in_range(read) && !grows && !is_gather;
  });
}

Graph insert_copies(const Graph& graph, std::span<const Copy> copies) {
  if (copies.empty()) return graph;
  std::vector<std::vector<Copy>> wanted(graph.size());
  for (const Copy& copy : copies) wanted[copy.stage].push_back(copy);

  Graph result = without_stages(graph);
  std::vector<StageId> renumbered(graph.size());
  std::map<std::tuple<Expr, Exprs, int>, StageId> known;
  const auto renumber = [&](Expr node, Exprs args) {
    if (node.op() != Op::Read) return rebuild(node, std::move(args));
    return result.read(renumbered[stage_of(node)], std::span(args).subspan(1), args[0]);
  };
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage stage = graph[id];
    const Exprs axes = stage.axes();
    ExprMap redirected;
    const bool is_staged =
        std::erase_if(wanted[id], [](const Copy& copy) { return copy.value == kOwnResult; }) > 0;
    for (const Copy& copy : wanted[id]) {
      const Expr original = copyable_values(stage)[copy.value];
      Exprs indices;
      for (Expr axis : axes) {
        if (axis != axes[copy.axis] && depends_on(original, axis)) indices.push_back(axis);
      }
      indices.push_back(axes[copy.axis]);
      Exprs shape;
      for (Expr axis : indices) shape.push_back(graph.pool->info(axis).end);
      const Expr value =
          substitute(rewriter_of(kHasRead, renumber)(original), pair_up(indices, axes_of(shape)));
      const auto [entry, is_new] = known.try_emplace({value, shape, copy.panel}, result.size());
      if (is_new) {
        Stage& added = result[result.append(map_like(stage, shape, value))];
        added.is_copy = true;
        added.panel = copy.panel;
      }
      redirected[original] = result.read(entry->second, indices);
    }
    const auto redirect = [&](Expr e) {
      if (!contains(e, kHasRead)) return e;
      return redirected.contains(e) ? redirected.at(e) : Expr();
    };
    stage.set_expressions(Rewriter(redirect, renumber)(stage.expressions()));
    renumbered[id] = result.append(std::move(stage));
    if (is_staged) stage_result(result, renumbered[id]);
  }
  return absorb_producers(std::move(result));
}

}  // namespace opsmith
