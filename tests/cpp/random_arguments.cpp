#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "ir/tape.h"
#include "random_kernel.h"

namespace opsmith::testing {
namespace {

Scalar random_value(DType dtype, bool has_specials, Random& random) {
  const bool is_special = has_specials && random.one_in(50);
  if (is_float(dtype)) {
    const auto special = random.among<double>({NAN, INFINITY, -INFINITY, 1e-40, 3e9, 6e-8});
    return Scalar::of(round_to(dtype, is_special ? special : random.between(-40, 40) / 4.0));
  }
  return {
      wrap_to(dtype, is_special ? std::int64_t{1} << (bits_of(dtype) - 1) : random.between(-9, 9))};
}

}  // namespace

Arguments::Arguments(const RandomKernel& kernel, std::uint64_t seed)
    : slots_(kernel.graph.slot_count) {
  Random random(seed);
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  for (Expr size : kernel.sizes) slots_[size.pool().info(size).slot].integer = estimate(size);
  for (const Stage& stage : kernel.graph.stages) {
    if (stage.slot < 0 || slots_[stage.slot].pointer != nullptr) continue;
    std::int64_t below = 0;
    std::int64_t above = size_of(stage.dtype);
    bool is_empty = false;
    for (int axis = 0; axis < stage.rank; ++axis) {
      const std::int64_t extent = estimate(stage.extents[axis]);
      const std::int64_t reach = estimate(stage.strides[axis]) * (extent - 1);
      (reach < 0 ? below : above) += std::abs(reach);
      is_empty |= extent == 0;
    }
    if (is_empty) below = above = 0;
    const std::int64_t body = round_up(below + above, page);
    auto* start = static_cast<char*>(
        mmap(nullptr, body + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mappings_.emplace_back(start,
                           [bytes = body + 2 * page](void* mapping) { munmap(mapping, bytes); });
    mprotect(start + page, body, PROT_READ | PROT_WRITE);
    std::memset(start + page, 0x55, body);
    slots_[stage.slot].pointer = start + page + (random.one_in(3) ? below : body - above);
    if (stage.kind != StageKind::Input) continue;
    const bool has_specials = random.one_in(4);
    for (char* address : addresses(stage))
      store_scalar(stage.dtype, random_value(stage.dtype, has_specials, random), address);
  }
}

std::vector<char*> Arguments::addresses(const Stage& stage) const {
  std::vector<char*> all{static_cast<char*>(slots_[stage.slot].pointer)};
  for (int axis = 0; axis < stage.rank; ++axis) {
    const std::int64_t extent = estimate(stage.extents[axis]);
    const std::int64_t stride = estimate(stage.strides[axis]);
    std::vector<char*> longer;
    for (char* start : all) {
      for (std::int64_t i = 0; i < extent; ++i) longer.push_back(start + i * stride);
    }
    all = std::move(longer);
  }
  return all;
}

std::vector<std::string> Arguments::elements(const Stage& stage) const {
  std::vector<std::string> texts;
  for (const char* address : addresses(stage)) {
    const Scalar value = load_scalar(stage.dtype, address);
    if (!is_float(stage.dtype)) {
      texts.push_back(fmt::to_string(value.bits));
    } else {
      texts.push_back(std::isnan(value.real()) ? "nan" : fmt::to_string(value.real() + 0.0));
    }
  }
  return texts;
}

}  // namespace opsmith::testing
