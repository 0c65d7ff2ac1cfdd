// Kernels that run on this CPU.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "codegen/target.h"
#include "compile/compilation.h"
#include "opsmith/abi.h"

namespace opsmith {

enum class Reuse : bool {
  Nothing,
  Stored,  ///< Tuning records, and code in the disk cache, which also gets any that is new.
};

/// A compiled kernel. Running it is thread-safe.
class Executable {
 public:
  /// Without schedules, a tuning record or the cost model chooses them.
  explicit Executable(const Graph& graph, const Machine& machine = host_machine(),
                      const Schedules& schedules = {}, Reuse reuse = Reuse::Stored);
  ~Executable();
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  /// Takes one argument for each slot of the graph, and throws an Error if the kernel fails.
  /// Memory that the kernel writes must overlap neither itself nor any other argument.
  void run(const opsmith_slot* arguments) const;

  /// Whether every call is over within microseconds, so that it is not worth releasing a lock.
  [[nodiscard]] bool is_brief() const;

  [[nodiscard]] const Machine& machine() const;
  /// If the code came from the disk cache, the first call makes this.
  [[nodiscard]] const Compilation& compilation() const;
  [[nodiscard]] std::string source(std::string_view form) const {
    return compilation().source(form);
  }
  [[nodiscard]] std::string explain() const { return compilation().explain(); }

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opsmith
