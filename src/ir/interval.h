#pragma once

#include <cstdint>

#include "ir/op.h"

namespace opsmith {

/// Inclusive bounds on an integer. An end at or past kUnbounded is no bound at all.
struct Interval {
  static constexpr std::int64_t kUnbounded = std::int64_t{1} << 62;

  std::int64_t min = -kUnbounded;
  std::int64_t max = kUnbounded;

  static Interval point(std::int64_t value);
  [[nodiscard]] bool bounded() const { return min > -kUnbounded && max < kUnbounded; }
  [[nodiscard]] bool within(std::int64_t low, std::int64_t high) const {
    return min >= low && max <= high;
  }
  bool operator==(const Interval&) const = default;
};

Interval hull(Interval a, Interval b);

/// Bounds on a binary operation of mathematical integers.
Interval bound_operation(Op op, Interval a, Interval b);

constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return -floor_div(-a, b); }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace opsmith
