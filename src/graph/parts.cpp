#include "graph/parts.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "graph/builder.h"
#include "graph/passes.h"
#include "graph/script.h"

namespace opsmith {
namespace {

/// Time goes in phases: pure stages run in the even ones, and scripts in the odd ones.
class Splitter {
 public:
  explicit Splitter(Graph graph) : graph_(std::move(graph)), next_slot_(graph_.slot_count) {
    const std::vector<bool> live = graph_.live_stages();
    for (const auto& script : graph_.scripts) {
      if (!script->arrays.empty() && live[script->arrays.back()]) scripts_.push_back(script);
    }
    std::ranges::sort(scripts_, {}, [](const auto& script) { return script->arrays.back(); });
    find_phases();
    // An argument keeps its old elements until the last phase.
    for (StageId id = graph_.size() - 1; id >= 0; --id) {
      if (graph_.updated_input(id) && phase_[id] != last_phase()) stage_result(graph_, id);
    }
    find_phases();
  }

  std::vector<Graph> split() {
    for (const auto& script : scripts_) {
      const Footprint footprint(script->steps);
      for (const StageId id : script->arrays) place(id, footprint.written.contains(id));
    }
    std::vector<std::vector<StageId>> computed(last_phase() + 1);
    for (StageId id = 0; id < graph_.size(); ++id) {
      if (phase_[id] == kNever || phase_[id] % 2 == 1 || graph_[id].kind == StageKind::Input)
        continue;
      const auto is_later = [&](StageId reader) { return phase_[reader] > phase_[id]; };
      if (!is_constant(id) && std::ranges::any_of(readers_[id], is_later)) give_slot(id);
      computed[phase_[id]].push_back(id);
    }
    std::vector<Graph> parts;
    for (int phase = 0; phase <= last_phase(); ++phase) {
      Graph part = phase % 2 == 0 ? pure_part(computed[phase]) : script_part(*scripts_[phase / 2]);
      if (part.size() > 0) parts.push_back(std::move(part));
    }
    return parts;
  }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();

  [[nodiscard]] int last_phase() const { return 2 * static_cast<int>(scripts_.size()); }

  /// Each stage runs as late as it can.
  void find_phases() {
    phase_.assign(graph_.size(), kNever);
    readers_.assign(graph_.size(), {});
    for (std::size_t k = 0; k < scripts_.size(); ++k) {
      for (const StageId id : scripts_[k]->arrays) phase_[id] = 2 * static_cast<int>(k) + 1;
    }
    for (StageId id = graph_.size() - 1; id >= 0; --id) {
      if (graph_[id].is_output()) phase_[id] = std::min(phase_[id], last_phase());
      if (phase_[id] == kNever) continue;
      for (Expr read : reads_of(graph_[id])) {
        const StageId source = stage_of(read);
        readers_[source].push_back(id);
        if (graph_[source].kind != StageKind::Variable)
          phase_[source] = std::min(phase_[source], phase_[id] / 2 * 2);
      }
    }
  }

  /// Such a stage is computed afresh in each part that reads it.
  [[nodiscard]] bool is_constant(StageId id) const {
    const Stage& stage = graph_[id];
    return stage.kind == StageKind::Map && stage.slot < 0 && !contains(stage.value, kHasRead);
  }

  void give_slot(StageId id) {
    Stage& stage = graph_[id];
    if (stage.slot >= 0) return;
    stage.slot = next_slot_++;
    stage.strides = dense_strides(stage.dtype, stage.shape());
  }

  void share_slot(StageId id, StageId owner) {
    graph_[id].slot = graph_[owner].slot;
    graph_[id].strides = graph_[owner].strides;
  }

  /// Whether a stage only copies the array to the caller's memory, and the script may work there.
  [[nodiscard]] bool can_work_in(StageId output, StageId array) const {
    const Stage& stage = graph_[output];
    if (!stage.is_output() || stage.kind != StageKind::Map || !readers_[output].empty() ||
        stage.value != copy_of(graph_, array).value ||
        !std::ranges::equal(stage.shape(), graph_[array].shape()))
      return false;
    const std::optional<StageId> input = graph_.updated_input(output);
    return !input || std::ranges::all_of(readers_[*input], [&](StageId reader) {
      return reader == array || phase_[reader] < phase_[array];
    });
  }

  void place(StageId id, bool is_written) {
    const StageId source = graph_[id].initial ? stage_of(graph_[id].initial) : -1;
    if (!is_written && source >= 0) {
      give_slot(source);
      return share_slot(id, source);
    }
    const auto output =
        std::ranges::find_if(readers_[id], [&](StageId reader) { return can_work_in(reader, id); });
    const bool inherits =
        source >= 0 && graph_[source].kind == StageKind::Variable && readers_[source].size() == 1;
    if (output != readers_[id].end()) {
      share_slot(id, *output);
      phase_[*output] = kNever;
    } else if (inherits) {
      share_slot(id, source);
    } else if (source >= 0 || !readers_[id].empty()) {
      give_slot(id);
    }
    if (source < 0) return;
    std::erase(readers_[source], id);
    if (graph_[source].slot == graph_[id].slot) return;
    const StageId start = graph_.append(copy_of(graph_, source));
    share_slot(start, id);
    phase_.push_back(phase_[id] - 1);
    readers_.emplace_back();
    readers_[source].push_back(start);
  }

  [[nodiscard]] Graph empty_part() const { return {graph_.name, graph_.pool, {}, {}, next_slot_}; }

  [[nodiscard]] Stage as_input(StageId id) const {
    const Stage& source = graph_[id];
    Stage input{StageKind::Input,
                source.dtype,
                {source.shape().begin(), source.shape().end()},
                source.rank};
    input.slot = source.slot;
    input.strides = source.strides;
    input.name = graph_.label(id);
    return input;
  }

  [[nodiscard]] Graph pure_part(const std::vector<StageId>& computed) const {
    Graph part = empty_part();
    std::map<StageId, StageId> numbers;
    // Inputs come first, and one for each slot, so that an update finds all that it must wait for.
    std::map<int, StageId> inputs;
    for (const StageId id : computed) {
      for (Expr read : reads_of(graph_[id])) {
        const StageId source = stage_of(read);
        if (numbers.contains(source) || std::ranges::binary_search(computed, source)) continue;
        if (is_constant(source)) {
          numbers[source] = part.append(graph_[source]);
          continue;
        }
        const auto [entry, is_new] = inputs.try_emplace(graph_[source].slot, part.size());
        if (is_new) part.append(as_input(source));
        numbers[source] = entry->second;
      }
    }
    for (const StageId id : computed) {
      Stage stage = graph_[id];
      renumber_reads(stage, part, [&](StageId source) { return numbers.at(source); });
      numbers[id] = part.append(std::move(stage));
    }
    return part;
  }

  [[nodiscard]] Graph script_part(const Script& script) const {
    Graph part = empty_part();
    const Footprint footprint(script.steps);
    std::map<StageId, StageId> numbers;
    Script own{script.name};
    for (const StageId id : script.arrays) {
      Stage stage = graph_[id];
      if (!footprint.written.contains(id) && stage.initial) stage.kind = StageKind::Input;
      stage.initial = {};
      stage.script = 0;
      own.arrays.push_back(numbers[id] = part.append(std::move(stage)));
    }
    own.steps = substituted(script.steps, {}, numbers);
    part.scripts = {std::make_shared<Script>(std::move(own))};
    return part;
  }

  Graph graph_;
  int next_slot_;
  std::vector<std::shared_ptr<const Script>> scripts_;
  std::vector<int> phase_;
  std::vector<std::vector<StageId>> readers_;
};

}  // namespace

std::vector<Graph> split_at_scripts(Graph graph) { return Splitter(std::move(graph)).split(); }

std::vector<std::vector<int>> last_used_slots(std::span<const Graph> parts, int first) {
  std::map<int, std::size_t> last;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (const Stage& stage : parts[i].stages) {
      if (stage.slot >= first) last[stage.slot] = i;
    }
  }
  std::vector<std::vector<int>> slots(parts.size());
  for (const auto& [slot, part] : last) slots[part].push_back(slot);
  return slots;
}

}  // namespace opsmith
