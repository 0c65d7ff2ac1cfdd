// The whole way from a stage graph to code that runs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "graph/graph.h"
#include "opsmith/abi.h"
#include "schedule/machine.h"
#include "schedule/schedule.h"

namespace opsmith {

/// The graph whose values the machine will compute, which is the one that schedules refer to.
Graph prepare(const Graph& graph, const Machine& machine);

/// A compiled kernel. Running it is thread-safe. Compiling and printing add
/// expressions to the graph's pool, so only one thread at a time may do those for one graph.
class Executable {
 public:
  /// Without a schedule, the cost model chooses one.
  explicit Executable(const Graph& graph, const Machine& machine = host_machine(),
                      const std::optional<Schedule>& schedule = std::nullopt);
  ~Executable();
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  /// Takes one argument for each slot of the graph, and throws an Error if the kernel fails.
  /// Memory that the kernel writes must overlap neither itself nor any other argument.
  void run(const opsmith_slot* arguments) const;

  /// Whether every call is over within microseconds, so that it is not worth releasing a lock.
  [[nodiscard]] bool is_brief() const;

  /// The kernel as "graph", "schedule", "loops", "llvm" or "asm".
  [[nodiscard]] std::string source(std::string_view form) const;

  /// What was fused, tiled, vectorised and threaded, and what was not, with reasons.
  [[nodiscard]] std::string explain() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opsmith
