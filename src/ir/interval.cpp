#include "ir/interval.h"

#include <algorithm>

namespace opsmith {
namespace {

__extension__ using Wide = __int128;
constexpr std::int64_t kUnbounded = Interval::kUnbounded;

/// Clamping only ever loosens a bound: a huge minimum stays finite.
Interval clamped(Wide min, Wide max) {
  return {static_cast<std::int64_t>(std::clamp<Wide>(min, -kUnbounded, kUnbounded - 1)),
          static_cast<std::int64_t>(std::clamp<Wide>(max, 1 - kUnbounded, kUnbounded))};
}

Interval sum(Interval a, Interval b) {
  const bool open_below = a.min == -kUnbounded || b.min == -kUnbounded;
  const bool open_above = a.max == kUnbounded || b.max == kUnbounded;
  return clamped(open_below ? -kUnbounded : a.min + b.min, open_above ? kUnbounded : a.max + b.max);
}

Interval product(Interval a, Interval b) {
  const auto [min, max] = std::minmax(
      {Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
  return clamped(min, max);
}

Interval quotient(Interval a, Interval b) {
  if (b.min < 0) return {};
  const std::int64_t smallest = std::max<std::int64_t>(b.min, 1);
  const std::int64_t largest = std::max<std::int64_t>(b.max, 1);
  const Interval result{
      a.min == -kUnbounded ? a.min : floor_div(a.min, a.min < 0 ? smallest : largest),
      a.max == kUnbounded ? a.max : floor_div(a.max, a.max < 0 ? largest : smallest)};
  return b.min == 0 ? hull(result, Interval::point(0)) : result;
}

Interval remainder(Interval a, Interval b) {
  if (b.min < 0) return {};
  const std::int64_t below_divisor = b.max == kUnbounded ? b.max : std::max<int64_t>(b.max - 1, 0);
  return {0, a.min >= 0 ? std::min(a.max, below_divisor) : below_divisor};
}

}  // namespace

Interval Interval::point(std::int64_t value) { return clamped(value, value); }

Interval hull(Interval a, Interval b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

Interval bound_operation(Op op, Interval a, Interval b) {
  switch (op) {
    case Op::Add: return sum(a, b);
    case Op::Sub: return sum(a, {-b.max, -b.min});
    case Op::Mul: return product(a, b);
    case Op::FloorDiv: return quotient(a, b);
    case Op::Mod: return remainder(a, b);
    case Op::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::Max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    default: return {};
  }
}

}  // namespace opsmith
