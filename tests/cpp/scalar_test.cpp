#include "ir/scalar.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace opsmith {
namespace {

std::int64_t on_integers(Op op, DType dtype, std::int64_t a, std::int64_t b) {
  return apply({op, dtype, dtype}, {a}, {b}).bits;
}

TEST(Scalar, DivisionRoundsDownAndNeverTraps) {
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(on_integers(Op::FloorDiv, DType::I32, -7, 2), -4);
  EXPECT_EQ(on_integers(Op::Mod, DType::I32, 7, -2), -1);
  EXPECT_EQ(on_integers(Op::FloorDiv, DType::I32, 7, 0), 0);
  EXPECT_EQ(on_integers(Op::FloorDiv, DType::I64, kLowest, -1), kLowest);
  EXPECT_EQ(on_integers(Op::FloorDiv, DType::U64, -1, 2), ~kLowest);
}

TEST(Scalar, ShiftsPastTheWidthLoseEveryBit) {
  EXPECT_EQ(on_integers(Op::Shl, DType::I8, 1, 7), -128);
  EXPECT_EQ(on_integers(Op::Shl, DType::I8, 1, 8), 0);
  EXPECT_EQ(on_integers(Op::Shr, DType::I8, -5, -1), -1);
  EXPECT_EQ(on_integers(Op::Shr, DType::U64, -1, 64), 0);
}

TEST(Scalar, Float16RoundsToEvenOnce) {
  EXPECT_EQ(round_to(DType::F16, 2049), 2048);
  EXPECT_EQ(round_to(DType::F16, 2049 + 1e-9), 2050);
  EXPECT_EQ(round_to(DType::F16, 65519), 65504);
  EXPECT_TRUE(std::isinf(round_to(DType::F16, 65520)));
  EXPECT_EQ(round_to(DType::F16, 0x1.8p-25), 0x1p-24);
}

TEST(Scalar, EveryFloat16SurvivesALoadAndAStore) {
  for (int pattern = 0; pattern < 1 << 16; ++pattern) {
    const auto bits = static_cast<std::uint16_t>(pattern);
    const Scalar value = load_scalar(DType::F16, &bits);
    std::uint16_t stored = 0;
    store_scalar(DType::F16, value, &stored);
    ASSERT_EQ(stored, std::isnan(value.real()) ? (bits & 0x8000) | 0x7e00 : bits);
  }
}

}  // namespace
}  // namespace opsmith
