#pragma once

#include <cstdint>

#include "opsmith/abi.h"

namespace opsmith {

/// The `parallel_for` of the default runtime. The caller works too. Safe to call from many threads
/// and after `fork`.
std::int32_t parallel_for(opsmith_tasks tasks, void* closure, std::int64_t count) noexcept;

/// OPSMITH_NUM_THREADS, else as many as the process's affinity and cgroup quota allow.
int thread_count();

}  // namespace opsmith
