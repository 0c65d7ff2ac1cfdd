// The whole way from a stage graph to a program, for any processor. Nothing here runs code.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "lower/program.h"
#include "schedule/gpu.h"
#include "schedule/machine.h"
#include "schedule/schedule.h"

namespace opsmith {

inline constexpr std::array kSourceForms{"graph", "schedule", "loops", "llvm",
                                         "asm",   "c",        "cuda",  "opencl"};

using Processor = std::variant<Machine, Gpu>;

/// The operations that the processor has.
Machine arithmetic_of(const Processor& processor);

/// The graph whose values the processor will compute.
Graph prepare(const Graph& graph, const Processor& processor);

/// The prepared parts of a graph, which are what schedules refer to: the pure stretches between
/// its scripts, and those scripts. A graph with no script has one.
std::vector<Graph> prepare_parts(const Graph& graph, const Processor& processor);

/// Making one, and printing it, add expressions to the graph's pool, so only one thread at a time
/// may do those for one graph.
class Compilation {
 public:
  /// Takes a schedule for each part, or none to let the cost model choose.
  Compilation(Graph graph, Processor processor, Schedules schedules = {});

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Processor& processor() const { return processor_; }
  [[nodiscard]] const Schedules& schedules() const { return schedules_; }
  [[nodiscard]] const Program& program() const { return program_; }
  /// The program in the operations that the processor has.
  [[nodiscard]] Program legal_program() const;

  /// The kernel in one of kSourceForms. The language of another processor is compiled afresh for a
  /// typical one.
  [[nodiscard]] std::string source(std::string_view form) const;

  /// What was fused, tiled, vectorised and threaded, and what was not, with reasons.
  [[nodiscard]] std::string explain() const;

 private:
  Graph graph_;
  Processor processor_;
  Schedules schedules_;
  Program program_;
  std::vector<std::function<std::string()>> explanations_;
};

}  // namespace opsmith
