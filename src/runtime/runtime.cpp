#include "runtime/runtime.h"

#include <vector>

#include "runtime/allocator.h"
#include "runtime/math_table.h"
#include "runtime/thread_pool.h"

namespace opsmith {

const opsmith_runtime& default_runtime() {
  // Never destroyed: kernels may still be running on other threads when the process exits.
  static const auto* const math = [] {
    auto* table = new std::vector<opsmith_math_function>;
    for (const MathInfo& function : math_functions()) table->push_back(function.evaluate);
    return table;
  }();
  static const opsmith_runtime runtime{parallel_for, allocate, release, math->data()};
  return runtime;
}

}  // namespace opsmith
