// What each operation means, on single values. Constant folding and the interpreter share it.
#pragma once

#include <bit>
#include <cstdint>

#include "ir/op.h"
#include "ir/type.h"

namespace opsmith {

/// A value of a type known from context. Floats are held as doubles, and integers extended to 64
/// bits, as in an opsmith_slot.
struct Scalar {
  std::int64_t bits = 0;

  static Scalar of(double value) { return {std::bit_cast<std::int64_t>(value)}; }
  [[nodiscard]] double real() const { return std::bit_cast<double>(bits); }
};

/// The nearest value of a float type.
double round_to(DType dtype, double value);
/// The value of an integer type with the same low bits.
std::int64_t wrap_to(DType dtype, std::int64_t value);

Scalar load_scalar(DType dtype, const void* address);
void store_scalar(DType dtype, Scalar value, void* address);

/// An arithmetic node without its operands.
struct Operation {
  Op op = Op::Const;
  DType result = DType::Index;
  DType operand = DType::Index;  ///< Of the last operand.
  std::int64_t payload = 0;
};

Scalar apply(const Operation& operation, Scalar a, Scalar b = {}, Scalar c = {});

}  // namespace opsmith
