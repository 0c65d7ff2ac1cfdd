#include <algorithm>

#include "poly/model.h"
#include "poly/poly.h"
#include "poly/stages.h"

namespace opsmith {
namespace {

using poly::Access;
using poly::Model;

/// Whether each assignment may run for all its iterations, reading only what came before it,
/// before the next starts.
bool can_distribute(const Model& model) {
  const isl::union_map order = model.source_order();
  const isl::union_map earlier =
      poly::own(order.ctx(), isl_union_map_lex_lt_union_map(order.copy(), order.copy()));
  const isl::set facts = model.facts();
  const auto may_precede = [&](const Access& first, const Access& second) {
    const bool commute = first.combiner == second.combiner && first.combiner != Combiner::Replace;
    return first.array == second.array && (first.writes || second.writes) && !commute &&
           !first.elements.apply_range(second.elements.reverse())
                .intersect(earlier)
                .intersect_params(facts)
                .is_empty();
  };
  const auto& statements = model.statements();
  for (std::size_t later = 0; later < statements.size(); ++later) {
    for (std::size_t before = 0; before <= later; ++before) {
      for (const Access& first : statements[later].accesses) {
        for (const Access& second : statements[before].accesses) {
          // A stage reads old values, and a scatter keeps the order of its writes.
          const bool is_kept = before == later && !(first.writes && !second.writes);
          if (!is_kept && may_precede(first, second)) return false;
        }
      }
    }
  }
  return true;
}

class Raiser {
 public:
  explicit Raiser(const Graph& graph) : graph_(graph), result_(graph) {
    result_.stages.clear();
    result_.scripts.clear();
  }

  Graph raise() {
    const std::vector<bool> live = graph_.live_stages();
    for (StageId id = 0; id < graph_.size(); ++id) {
      Stage stage = graph_[id];
      if (!live[id] && stage.kind != StageKind::Input) continue;
      if (stage.kind != StageKind::Variable) {
        renumber_reads(stage, result_, [&](StageId source) { return version_of(source); });
        versions_[id] = result_.append(std::move(stage));
        continue;
      }
      if (stage.initial) versions_[id] = version_of(stage_of(stage.initial));
      const Script& script = *graph_.scripts[stage.script];
      if (id == script.arrays.back()) raise(script);
    }
    return std::move(result_);
  }

 private:
  /// An array that nothing has written may hold anything.
  StageId version_of(StageId id) {
    if (versions_.contains(id)) return versions_.at(id);
    const Stage& array = graph_[id];
    return versions_[id] = result_.append({StageKind::Map, array.dtype, array.extents, array.rank,
                                           graph_.pool->integer(array.dtype, 0)});
  }

  [[nodiscard]] bool is_distributable(const Step& nest) const {
    if (std::holds_alternative<Assign>(nest)) return true;
    bool is_plain = true;
    for_each_step({&nest, 1}, [&](const Step& step) {
      is_plain &= !std::holds_alternative<Region>(step) && !std::holds_alternative<Verify>(step);
    });
    return is_plain && context_.within_budget([&] {
      const Model model(context_, graph_, nest, Model::Grain::Assignments);
      is_plain = model.is_complete() && can_distribute(model);
    }) && is_plain;
  }

  void raise(const Script& script) {
    Steps kept;
    for (const Step& step : script.steps) {
      if (std::holds_alternative<Declare>(step)) continue;
      // A few steps between two loops that stay are not worth a launch of their own.
      const bool is_slight = !kept.empty() && estimate_work({&step, 1}) < 4096;
      if (!is_slight && is_distributable(step)) {
        const std::size_t size = result_.stages.size();
        const poly::Versions before = versions_;
        keep(script, kept);
        if (poly::append_stages(graph_, step, result_, versions_)) {
          kept.clear();
          continue;
        }
        result_.stages.resize(size);
        if (!kept.empty()) result_.scripts.pop_back();
        versions_ = before;
      }
      kept.push_back(step);
    }
    keep(script, kept);
  }

  /// Makes a script of steps that stay loops.
  void keep(const Script& origin, const Steps& steps) {
    if (steps.empty()) return;
    const Footprint footprint(steps);
    Script script{origin.name};
    std::map<StageId, StageId> arrays;
    for (const StageId id : origin.arrays) {
      if (!footprint.touches(id) && !footprint.declared.contains(id)) continue;
      Stage array = graph_[id];
      array.script = static_cast<int>(result_.scripts.size());
      array.initial = {};
      const bool is_local = footprint.declared.contains(id);
      if (!is_local && versions_.contains(id))
        array.initial = result_.read(versions_.at(id), array.axes());
      const bool is_new = !is_local && !array.initial;
      script.arrays.push_back(arrays[id] = result_.append(std::move(array)));
      if (is_new) script.steps.emplace_back(Declare{arrays[id]});
      if (!is_local && footprint.written.contains(id)) versions_[id] = arrays[id];
    }
    std::ranges::move(substituted(steps, {}, arrays), std::back_inserter(script.steps));
    result_.scripts.push_back(std::make_shared<Script>(std::move(script)));
  }

  const Graph& graph_;
  Graph result_;
  poly::Versions versions_;
  poly::Context context_;
};

}  // namespace

Graph raise_loops(const Graph& graph) { return Raiser(graph).raise(); }

}  // namespace opsmith
