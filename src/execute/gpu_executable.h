// Kernels that run on a GPU.
#pragma once

#include <memory>
#include <set>

#include "compile/compilation.h"
#include "device/device.h"

namespace opsmith {

/// Running it is thread-safe.
class GpuExecutable {
 public:
  /// The arrays in `device_slots` are in the GPU's memory, which only CUDA allows. The others are
  /// copied there, and back if they are written.
  GpuExecutable(const Graph& graph, Device& device, const std::set<int>& device_slots = {},
                const Schedules& schedules = {});
  /// For a device that is to be taken for less than it is.
  GpuExecutable(const Graph& graph, Device& device, const Gpu& description,
                const std::set<int>& device_slots, const Schedules& schedules);
  ~GpuExecutable();
  GpuExecutable(const GpuExecutable&) = delete;
  GpuExecutable& operator=(const GpuExecutable&) = delete;

  /// As Executable::run, in the order of a CUstream. It returns before the work is done, unless an
  /// array is on the host or an index must be checked.
  void run(const opsmith_slot* arguments, void* stream = nullptr) const;
  /// The seconds that so many runs take. Host arrays are copied once each way, off the clock.
  double time(const opsmith_slot* arguments, int repeats) const;

  [[nodiscard]] const Compilation& compilation() const;
  [[nodiscard]] Device& device() const;

 private:
  /// Calls `launch` with the arrays on the device.
  void with_frame(const opsmith_slot* arguments, void* stream, const auto& launch) const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opsmith
