#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <utility>

#include "opsmith/abi.h"

namespace opsmith::python {

/// A way to run a graph: as compiled code, or on the interpreter.
class Runner {
 public:
  explicit Runner(nanobind::object graph) : graph_(std::move(graph)) {}
  virtual ~Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// Called with the GIL held.
  virtual void run(const opsmith_slot* arguments) const = 0;
  /// With the CUDA stream of each array that is on a GPU, or -1 for one that cannot be used.
  virtual void run_on_streams(const opsmith_slot* arguments,
                              std::span<const std::int64_t> /*streams*/) const {
    run(arguments);
  }

  /// The seconds that so many runs take, not counting copies to and from a device.
  virtual double time(const opsmith_slot* arguments, int repeats) const;

  [[nodiscard]] nanobind::object graph() const { return graph_; }

 private:
  nanobind::object graph_;
};

}  // namespace opsmith::python
