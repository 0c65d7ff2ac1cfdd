#pragma once

#include <array>
#include <span>
#include <vector>

#include "ir/expr.h"
#include "opsmith/abi.h"

namespace opsmith {

/// Expressions of kernel parameters, flattened so that a call can evaluate them quickly: result
/// shapes, or the conditions under which a kernel applies. Outlives its pool; thread-safe.
class Tape {
 public:
  Tape() = default;
  explicit Tape(std::span<const Expr> roots);

  [[nodiscard]] std::size_t size() const { return roots_.size(); }

  /// Writes one value for each root.
  void evaluate(const opsmith_slot* arguments, Scalar* results) const;

 private:
  struct Step {
    Operation operation;
    std::array<int, 3> operands{};
  };

  std::vector<Step> steps_;
  std::vector<int> roots_;
};

/// The value of an Index expression when each symbolic size is its hint and every other variable is
/// as low as it can be. For cost models only.
std::int64_t estimate(Expr e);

}  // namespace opsmith
