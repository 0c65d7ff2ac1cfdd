#include "graph/updates.h"

#include <algorithm>
#include <utility>

#include "graph/passes.h"
#include "ir/build.h"
#include "ir/tape.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

/// Whether the updates of a scatter read the stage.
bool updates_read(const Stage& scatter, StageId source) {
  Exprs updates = scatter.targets;
  updates.insert(updates.end(), {scatter.value, scatter.condition});
  return std::ranges::count(find_all(updates, Op::Read), source, stage_of) > 0;
}

/// Whether the stage reads `input` only to produce the element at the same place.
bool reads_in_place(const Stage& stage, StageId input) {
  const Exprs own = axes_of(stage.shape());
  const bool is_scatter = stage.kind == StageKind::Scatter;
  if (is_scatter ? updates_read(stage, input) : stage.kind != StageKind::Map) return false;
  return std::ranges::all_of(reads_of(stage), [&](Expr read) {
    return stage_of(read) != input || std::ranges::equal(indices_of(read), own);
  });
}

std::vector<StageId> last_readers(const Graph& graph) {
  std::vector<StageId> last(graph.size(), -1);
  for (StageId id = 0; id < graph.size(); ++id) {
    for (Expr read : reads_of(graph[id])) last[stage_of(read)] = id;
  }
  return last;
}

/// Has a scatter take its values from a new stage, if they read the input that it overwrites and
/// are fewer than that input's elements.
Stage with_values_ahead(Graph& graph, Stage stage) {
  if (!scatters_in_place(graph, stage)) return stage;
  const Exprs domain(stage.extents.begin() + stage.rank, stage.extents.end());
  if (!updates_read(stage, stage_of(stage.initial)) ||
      estimate(product(*graph.pool, domain)) >= estimate(product(*graph.pool, stage.shape())))
    return stage;
  const Exprs axes = stage.axes();
  const std::span<const Expr> point = std::span(axes).subspan(stage.rank);
  Stage values{StageKind::Map, stage.dtype, domain, static_cast<int>(domain.size()),
               substitute(stage.value, pair_up(point, axes_of(domain)))};
  values.location = stage.location;
  values.operations = std::exchange(stage.operations, 1);
  stage.value = graph.read(graph.append(std::move(values)), point);
  return stage;
}

/// Gives the place of an update that only copies a scatter to that scatter. One that replaces
/// halves, which are worked on as float32, may round its values in place of the copy.
void forward_scatters(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage& copy = graph[id];
    if (copy.kind != StageKind::Map || uses[id] > 0 || !graph.updated_input(id)) continue;
    const bool rounds = copy.value.op() == Op::Cast && is_half(copy.dtype);
    const Expr read = rounds ? copy.value.arg(0) : copy.value;
    if (read.op() != Op::Read) continue;
    Stage& source = graph[stage_of(read)];
    if (source.kind != StageKind::Scatter || source.is_output() ||
        read != copy_of(graph, stage_of(read)).value ||
        !std::ranges::equal(source.shape(), copy.shape()))
      continue;
    if (rounds) {
      if (source.combiner != Combiner::Replace || uses[stage_of(read)] > 1 ||
          source.initial.op() != Op::Cast || source.initial.arg(0).dtype() != copy.dtype)
        continue;
      source.dtype = copy.dtype;
      source.initial = source.initial.arg(0);
      source.value = cast(copy.dtype, source.value);
    }
    std::swap(source.slot, copy.slot);
    std::swap(source.strides, copy.strides);
  }
}

/// Lets scatters stay in place where they can, since going through a stage would cost them the
/// whole array.
Graph keep_scatters_in_place(Graph graph) {
  if (std::ranges::count(graph.stages, StageKind::Scatter, &Stage::kind) == 0) return graph;
  forward_scatters(graph);
  graph = expand_stages(remove_dead_stages(graph), with_values_ahead);
  const std::vector<StageId> last_reader = last_readers(graph);
  for (StageId id = 0; id < std::ssize(last_reader); ++id) {
    if (last_reader[id] >= 0 || !scatters_in_place(graph, graph[id]) ||
        last_reader[stage_of(graph[id].initial)] <= id)
      continue;
    // Nothing reads it, so it can wait until the input's other readers have run.
    graph.append(graph[id]);
    graph[id].slot = -1;
  }
  return graph.size() > std::ssize(last_reader) ? remove_dead_stages(graph) : graph;
}

/// Follows the choices that an update makes between its input's own element and anything else.
class Changes {
 public:
  Changes(const Graph& graph, StageId input)
      : graph_(graph), input_(input), axes_(axes_of(graph[input].shape())) {}

  Expr in(Expr value) {
    // Hundreds of separate assignments are not worth a condition apiece.
    constexpr int kMostSteps = 128;
    const Expr always = graph_.pool->boolean(true);
    if (++steps_ > kMostSteps) return always;
    if (value.op() == Op::Select && !contains(value.arg(0), kHasRead | kHasCheck)) {
      const Expr otherwise = in(value.arg(2));
      return select(value.arg(0), in(value.arg(1)), otherwise);
    }
    if (value.op() == Op::Cast && keeps_halves(value.dtype()) && keeps_halves(value.arg(0).dtype()))
      return in(value.arg(0));
    if (value.op() != Op::Read || !std::ranges::equal(indices_of(value), axes_)) return always;
    if (stage_of(value) == input_) return graph_.pool->boolean(false);
    const Stage& source = graph_[stage_of(value)];
    return source.kind == StageKind::Map && source.axes() == axes_ ? in(source.value) : always;
  }

 private:
  /// Halves are worked on as float32.
  [[nodiscard]] bool keeps_halves(DType dtype) const {
    const DType stored = graph_[input_].dtype;
    return is_half(stored) && (dtype == stored || dtype == DType::F32);
  }

  const Graph& graph_;
  StageId input_;
  Exprs axes_;
  int steps_ = 0;
};

}  // namespace

Graph protect_updates(Graph graph) {
  graph = keep_scatters_in_place(std::move(graph));
  const std::vector<StageId> last_reader = last_readers(graph);
  for (StageId id = 0; id < std::ssize(last_reader); ++id) {
    const std::optional<StageId> input = graph.updated_input(id);
    if (!input || (last_reader[*input] <= id && reads_in_place(graph[id], *input))) continue;
    stage_result(graph, id);
  }
  return graph;
}

bool scatters_in_place(const Graph& graph, const Stage& stage) {
  if (stage.kind != StageKind::Scatter || !stage.is_output() || stage.initial.op() != Op::Read)
    return false;
  const StageId source = stage_of(stage.initial);
  return graph[source].slot == stage.slot &&
         stage.initial == graph.read(source, axes_of(stage.shape()));
}

Expr may_change(const Graph& graph, StageId id) {
  const std::optional<StageId> input = graph.updated_input(id);
  return input ? Changes(graph, *input).in(graph[id].value) : graph.pool->boolean(true);
}

}  // namespace opsmith
