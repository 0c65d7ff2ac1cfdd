#include "compile/inspect.h"

#include <fmt/core.h>

#include <map>
#include <set>

#include "graph/script.h"
#include "ir/print.h"
#include "ir/tape.h"
#include "schedule/explain.h"

namespace opsmith {
namespace {

/// A part as it was lowered. A script has no groups.
struct Part {
  Graph graph;
  std::span<const Group> groups{};
  std::vector<int> launches{};  ///< Of each group.
};

std::vector<Part> parts_of(const Compilation& compilation) {
  const std::vector<Launch>& launches = compilation.program().launches;
  std::vector<Part> parts;
  int next = 0;
  for (Graph& graph : prepare_parts(compilation.graph(), compilation.processor())) {
    const Schedule& schedule = compilation.schedules()[parts.size()];
    if (!graph.scripts.empty()) {
      parts.push_back({std::move(graph)});
      continue;
    }
    Part& part = parts.emplace_back(Part{scheduled_graph(graph, schedule), schedule.groups});
    for (const Group& group : part.groups) {
      // Those between belong to scripts, or combine partial results.
      const std::string origin = source_lines(part.graph, group.stages());
      while (launches.at(next).origin != origin) ++next;
      part.launches.push_back(next++);
    }
  }
  return parts;
}

class Outliner {
 public:
  explicit Outliner(const Graph& whole) {
    for (const Stage& stage : whole.stages) {
      if (stage.kind == StageKind::Input) inputs_.insert(stage.slot);
    }
  }

  void add(const Part& part) {
    const Graph& graph = part.graph;
    of_stage_.clear();
    if (!graph.scripts.empty()) {
      OutlineNode node{graph.scripts[0]->name, "script"};
      for (StageId id = 0; id < graph.size(); ++id) {
        const int slot = graph[id].slot;
        if (graph[id].kind == StageKind::Input || of_slot_.contains(slot) || inputs_.contains(slot))
          node.sources.push_back(node_of(graph, id));
      }
      const int script = append(std::move(node));
      for (const Stage& stage : graph.stages) {
        if (stage.is_output()) of_slot_[stage.slot] = script;
      }
    }
    for (std::size_t i = 0; i < part.groups.size(); ++i) {
      for (const StageId id : part.groups[i].stages()) add_stage(graph, id, part.launches[i]);
    }
    for (const auto& [id, node] : of_stage_) {
      if (graph[id].is_output()) of_slot_[graph[id].slot] = node;
    }
  }

  std::vector<OutlineNode> nodes;

 private:
  static std::string type_of(const Stage& stage) {
    return fmt::format("{}{}", name_of(stage.dtype), to_string(stage.shape()));
  }

  int append(OutlineNode node) {
    nodes.push_back(std::move(node));
    return static_cast<int>(nodes.size()) - 1;
  }

  int node_of(const Graph& graph, StageId id) {
    if (const auto found = of_stage_.find(id); found != of_stage_.end()) return found->second;
    const auto [entry, is_new] = of_slot_.try_emplace(graph[id].slot);
    if (is_new) entry->second = append({graph.label(id), type_of(graph[id])});
    return entry->second;
  }

  void add_stage(const Graph& graph, StageId id, int launch) {
    const Stage& stage = graph[id];
    OutlineNode node{fmt::format("{}: {}", graph.label(id), counted(stage.operations, "op", "ops")),
                     type_of(stage), launch};
    for (Expr read : reads_of(stage)) node.sources.push_back(node_of(graph, stage_of(read)));
    of_stage_[id] = append(std::move(node));
  }

  std::set<int> inputs_;  // The slots that hold something at the start.
  std::map<StageId, int> of_stage_;
  std::map<int, int> of_slot_;
};

}  // namespace

std::vector<OutlineNode> outline(const Compilation& compilation) {
  Outliner outliner(compilation.graph());
  for (const Part& part : parts_of(compilation)) outliner.add(part);
  return std::move(outliner.nodes);
}

std::vector<Demand> demands(const Compilation& compilation, const opsmith_slot* arguments) {
  const auto value_of = [&](Expr size) {
    Scalar value;
    Tape({&size, 1}).evaluate(arguments, &value);
    return value.bits;
  };
  std::vector<Demand> all(compilation.program().launches.size());
  for (const Part& part : parts_of(compilation)) {
    if (part.groups.empty()) continue;
    const Dependences dependences(part.graph);
    for (std::size_t i = 0; i < part.groups.size(); ++i)
      all[part.launches[i]] = demand_of(dependences, part.groups[i], value_of);
  }
  return all;
}

}  // namespace opsmith
