#include "lower/memory_plan.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/tape.h"
#include "schedule/machine.h"

namespace opsmith {
namespace {

/// More than any allocator gives, and far from overflow.
constexpr std::int64_t kImpossibleBytes = std::int64_t{1} << 57;

}  // namespace

int MemoryPlan::acquire(const std::string& name, DType dtype, const Exprs& shape) {
  const Expr bytes = product(pool_, shape) * size_of(dtype);
  if (!bytes->range.bounded()) {
    Expr roughly = pool_.real(DType::F64, 1);
    for (Expr extent : shape) roughly = roughly * cast(DType::F64, extent);
    too_large_.push_back(lt(0x1p48, roughly));
  }
  if (free_.empty()) {
    return all_.emplace_back(program_.add({.kind = kind_, .name = name, .bytes = bytes}));
  }
  const auto nearest = std::ranges::min_element(free_, {}, [&](int buffer) {
    return std::abs(estimate(program_.buffers[buffer].bytes - bytes));
  });
  const int buffer = *nearest;
  free_.erase(nearest);
  program_.buffers[buffer].bytes = max(program_.buffers[buffer].bytes, bytes);
  return buffer;
}

Expr MemoryPlan::finish() {
  Expr end = pool_.index(0);
  for (const int number : all_) {
    Buffer& buffer = program_.buffers[number];
    buffer.offset = end;
    // The spare line keeps buffers of one size from falling on the same cache sets.
    end = end + (ceil_div(buffer.bytes, kLineBytes) + 1) * kLineBytes;
  }
  for (Expr overflows : too_large_) end = select(overflows, pool_.index(kImpossibleBytes), end);
  return end;
}

}  // namespace opsmith
