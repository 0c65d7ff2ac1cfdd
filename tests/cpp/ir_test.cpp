// Scalars, interning, the index simplifier, the prover, and that no rewrite changes a value.
#include <array>
#include <cmath>
#include <limits>

#include "ir/prove.h"
#include "ir/tape.h"
#include "random_kernel.h"
#include "sketch.h"

namespace opsmith::testing {
namespace {

using enum DType;

std::int64_t on_integers(Op op, DType dtype, std::int64_t a, std::int64_t b) {
  return apply({op, dtype, dtype}, {a}, {b}).bits;
}

TEST(Scalar, DivisionRoundsDownAndNeverTraps) {
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(on_integers(Op::FloorDiv, I32, -7, 2), -4);
  EXPECT_EQ(on_integers(Op::Mod, I32, 7, -2), -1);
  EXPECT_EQ(on_integers(Op::FloorDiv, I32, 7, 0), 0);
  EXPECT_EQ(on_integers(Op::FloorDiv, I64, kLowest, -1), kLowest);
  EXPECT_EQ(on_integers(Op::FloorDiv, U64, -1, 2), ~kLowest);
}

TEST(Scalar, ShiftsPastTheWidthLoseEveryBit) {
  EXPECT_EQ(on_integers(Op::Shl, I8, 1, 7), -128);
  EXPECT_EQ(on_integers(Op::Shl, I8, 1, 8), 0);
  EXPECT_EQ(on_integers(Op::Shr, I8, -5, -1), -1);
  EXPECT_EQ(on_integers(Op::Shr, U64, -1, 64), 0);
}

TEST(Scalar, Float16RoundsToEvenOnce) {
  EXPECT_EQ(round_to(F16, 2049), 2048);
  EXPECT_EQ(round_to(F16, 2049 + 1e-9), 2050);
  EXPECT_EQ(round_to(F16, 65519), 65504);
  EXPECT_TRUE(std::isinf(round_to(F16, 65520)));
  EXPECT_EQ(round_to(F16, 0x1.8p-25), 0x1p-24);
}

TEST(Scalar, EveryFloat16SurvivesALoadAndAStore) {
  for (int pattern = 0; pattern < 1 << 16; ++pattern) {
    const auto bits = static_cast<std::uint16_t>(pattern);
    const Scalar value = load_scalar(F16, &bits);
    std::uint16_t stored = 0;
    store_scalar(F16, value, &stored);
    ASSERT_EQ(stored, std::isnan(value.real()) ? (bits & 0x8000) | 0x7e00 : bits);
  }
}

class Expressions : public SketchTest {
 protected:
  const Expr x = builder.scalar("x", F32);
  const Expr y = builder.scalar("y", F32);
};

TEST_F(Expressions, EqualOnesAreOneNode) {
  EXPECT_EQ(x * y + 1, 1 + y * x);
  EXPECT_EQ(like(x, 0.1), like(x, 0.1F));
  EXPECT_EQ(pool.integer(U8, 257), pool.integer(U8, 1));
  EXPECT_EQ(pool.axis(0, pool.index(8)), pool.axis(0, pool.index(8)));
}

TEST_F(Expressions, LookalikesStayApart) {
  EXPECT_NE(x, builder.scalar("x", F32));
  EXPECT_NE(like(x, 0.0), like(x, -0.0));
  EXPECT_NE(pool.integer(I32, 1), pool.integer(U32, 1));
  EXPECT_NE(pool.axis(0, pool.index(8)), pool.axis(1, pool.index(8)));
  EXPECT_NE((x + y) + 1, x + (y + 1));
}

TEST_F(Expressions, ExactFloatRewritesHappen) {
  EXPECT_EQ(x * 1, x);
  EXPECT_EQ(x / 4, x * 0.25);
  EXPECT_EQ(cast(F32, cast(F64, x)), x);
}

TEST_F(Expressions, OperandsOfTheWrongTypeAreRefused) {
  EXPECT_TRUE(fails(Error::Kind::Type, "(float32, float64)", [&] { x + cast(F64, y); }));
  EXPECT_TRUE(fails(Error::Kind::Type, "(float32, float32)", [&] { x << y; }));
  EXPECT_TRUE(fails(Error::Kind::Type, "(float16)", [&] { -cast(F16, x); }));
}

TEST_F(Expressions, WalksVisitEachNodeOnceAndDoNotRecurse) {
  constexpr int kDepth = 100'000;
  Expr of_x = x;
  Expr of_y = y;
  for (int i = 0; i < kDepth; ++i) {
    of_x = of_x * of_x;
    of_y = of_y * of_y;
  }
  EXPECT_EQ(count_of(Op::Mul, {of_x}), kDepth);
  EXPECT_TRUE(substitute(of_x, {{x, y}}) == of_y);
}

class Indices : public SketchTest {
 protected:
  const Expr n = builder.size("n", 100);
  const Expr m = builder.size("m", 100, 1);
  const Expr row = axis(n);
  const Expr column = axis(m);
  const Expr lane = axis(8);
};

TEST_F(Indices, PolynomialsHaveOneForm) {
  EXPECT_EQ((row + 1) * (m - 2), m * row + m - row * 2 - 2);
  EXPECT_EQ(row + n - row, n);
  EXPECT_EQ(le(row + 3, m), lt(row + 2, m));
}

TEST_F(Indices, DivisionUndoesFlattening) {
  EXPECT_EQ(floor_div(row * 8 + lane, 8), row);
  EXPECT_EQ((row * 8 + lane) % 8, lane);
  EXPECT_EQ(floor_div(row * m + column, m), row);
  EXPECT_EQ((row * m + column) % m, column);
  EXPECT_EQ(floor_div(row * 8 + lane, 32), floor_div(row, 4));
  EXPECT_EQ(floor_div(floor_div(row, 4), 3), floor_div(row, 12));
  EXPECT_EQ(row % 12 % 4, row % 4);
}

TEST_F(Indices, FlatteningUndoesDivision) {
  EXPECT_EQ(floor_div(row, 6) * 24 + row % 6 * 4, row * 4);
  EXPECT_EQ(floor_div(row, m) * m + row % m, row);
  EXPECT_NE(floor_div(m, n) * n + m % n, m) << "n may be zero";
}

TEST_F(Indices, RangesDecideComparisons) {
  EXPECT_TRUE(lt(row * m + column, n * m).is(1));
  EXPECT_TRUE(eq(lane, 8).is(0));
  EXPECT_EQ(min(row, n - 1), row);
  EXPECT_EQ(eq(lane, 0), lt(lane, 1));
  EXPECT_EQ(lt(row, m).op(), Op::Lt);
}

TEST_F(Indices, Int64ArithmeticIsSimplifiedOnlyWhereItCannotWrap) {
  EXPECT_EQ(floor_div(cast(I64, lane) * 4, 4), cast(I64, lane));
  const Expr any = builder.scalar("any", I64);
  EXPECT_NE(floor_div(any * 4, 4), any);
  EXPECT_EQ((cast(I64, n) * (1 << 10)).arg(0).dtype(), Index);
  EXPECT_EQ((cast(I64, n) * (1 << 30)).arg(0).dtype(), I64);
}

TEST_F(Indices, ProofsFindWhatIsInRange) {
  EXPECT_TRUE(is_within(n - 1 - row, n));
  EXPECT_TRUE(is_within(row % m, m));
  EXPECT_TRUE(is_within(floor_div(row, 8), ceil_div(n, 8)));
  EXPECT_TRUE(is_within(max(min(row - 2, m - 1), 0), m));
  EXPECT_TRUE(is_within(row - 2, m, le(2, row) & lt(row, m + 2)));

  EXPECT_FALSE(is_within(row + 1, n));
  EXPECT_FALSE(is_within(column % n, n));
  EXPECT_FALSE(is_within(floor_div(row, 8), floor_div(n, 8)));
  EXPECT_FALSE(is_within(row - 2, m, le(2, row) | lt(row, m + 2)));
}

/// One expression twice over: exactly as it was written, and as the builders rewrote it.
struct Twin {
  Expr written;
  Expr built;
};

/// Random expressions of a few variables, and random values for those.
class RandomExpressions {
 public:
  explicit RandomExpressions(std::uint64_t seed) : random_(seed) {
    const auto ranged = [&](const char* name, std::int64_t begin, Expr end) {
      return variable(Index, {name, pool_.index(begin), end});
    };
    const Expr n = ranged("n", 1, pool_.index(kMaxSymbolicSize));
    const Expr m = ranged("m", 1, pool_.index(kMaxSymbolicSize));
    sizes_ = {n, m, ranged("maybe_zero", 0, pool_.index(kMaxSymbolicSize))};
    positions_ = {ranged("i", 0, n), ranged("j", 0, m), ranged("k", 0, pool_.index(4)),
                  ranged("signed", -3, pool_.index(6))};
    for (const DType dtype : kDataTypes) variable(dtype, {std::string(name_of(dtype))});
  }

  Twin index(int depth) {
    if (depth == 0) return leaf(random_.one_in(4) ? factor() : random_.among(positions_));
    const Twin a = index(depth - 1);
    const auto other = [&] { return index(random_.between(0, depth - 1)); };
    switch (random_.between(0, 7)) {
      case 0: return choose(condition(depth - 1), a, other());
      case 1: return combine(random_.among<Op>({Op::Min, Op::Max}), a, other());
      case 2: return combine(random_.among<Op>({Op::Add, Op::Sub}), a, other());
      case 3:
      case 4: {
        const Twin scaled = combine(Op::Mul, a, leaf(factor()));
        return combine(Op::Add, scaled, other());
      }
      default: {
        const Twin divisor = random_.one_in(6) ? other() : leaf(factor());
        return combine(random_.among<Op>({Op::FloorDiv, Op::Mod}), a, divisor);
      }
    }
  }

  Twin condition(int depth) {
    const Twin a = index(depth);
    const Twin b = index(random_.between(0, depth));
    return combine(random_.among<Op>({Op::Lt, Op::Le, Op::Eq, Op::Ne}), a, b);
  }

  Twin data(DType dtype, int depth) {
    using enum Op;
    if (depth == 0) {
      if (random_.one_in(2)) return leaf(pool_.intern(Const, dtype, {}, awkward(dtype).bits));
      return leaf(*std::ranges::find(variables_, dtype, &Expr::dtype));
    }
    if (dtype == I64 && random_.one_in(2)) return convert(I64, index(1));
    if (random_.one_in(4)) return convert(dtype, data(any_type(), depth - 1));
    const Twin a = data(dtype, depth - 1);
    if (random_.one_in(6)) {
      const Op op = random_.among<Op>({Neg, Abs});
      return {pool_.intern(op, dtype, {a.written}), unary(op, a.built)};
    }
    const Twin b = random_.one_in(8) ? a : data(dtype, random_.between(0, depth - 1));
    if (random_.one_in(8)) return choose(combine(random_.among<Op>({Lt, Le, Eq, Ne}), a, b), a, b);
    if (is_float(dtype)) return combine(random_.among<Op>({Add, Sub, Mul, Div, Min, Max}), a, b);
    return combine(
        random_.among<Op>({Add, Sub, Mul, FloorDiv, Mod, Min, Max, And, Or, Xor, Shl, Shr}), a, b);
  }

  DType any_type() { return kDataTypes[random_.between(0, kDataTypes.size() - 1)]; }

  /// The values of `roots` at each of some random points.
  std::vector<std::vector<Scalar>> sample(const Exprs& roots) {
    const Tape tape(roots);
    std::vector<std::vector<Scalar>> rows(32, std::vector<Scalar>(roots.size()));
    for (std::vector<Scalar>& row : rows) tape.evaluate(any_point().data(), row.data());
    return rows;
  }

 private:
  static constexpr std::array kDataTypes{F32, F64, I8, U8, I32, U32, I64, U64};

  static Twin leaf(Expr e) { return {e, e}; }
  Twin combine(Op op, Twin a, Twin b) {
    const Expr built = binary(op, a.built, b.built);
    return {pool_.intern(op, built.type(), {a.written, b.written}), built};
  }
  Twin choose(Twin test, Twin a, Twin b) {
    return {pool_.intern(Op::Select, a.built.type(), {test.written, a.written, b.written}),
            select(test.built, a.built, b.built)};
  }
  Twin convert(DType dtype, Twin a) {
    if (a.built.dtype() == dtype) return a;
    return {pool_.intern(Op::Cast, dtype, {a.written}), cast(dtype, a.built)};
  }

  Expr variable(DType dtype, Variable info) {
    info.slot = static_cast<int>(variables_.size());
    return variables_.emplace_back(pool_.variable(dtype, std::move(info)));
  }

  Expr factor() {
    if (random_.one_in(3)) return random_.among(sizes_);
    return pool_.index(random_.among<int>({-2, -1, 0, 1, 2, 2, 3, 4, 4, 6, 8, 12}));
  }

  /// A value on which some tempting identity fails.
  Scalar awkward(DType dtype) {
    const int sign = random_.one_in(2) ? 1 : -1;
    if (is_float(dtype)) {
      const auto size = random_.among<double>(
          {0, 0, 1, 1, 2, 0.5, 3, 0.1, 0x1p-149, 0x1p127, 0x1p-1074, 3e38, INFINITY, NAN});
      return Scalar::of(round_to(dtype, sign * size));
    }
    const std::uint64_t power = std::uint64_t{1} << random_.among<int>({0, 1, 7, 8, 31, 61, 63});
    return {wrap_to(dtype, static_cast<std::int64_t>(sign * power - random_.between(0, 1)))};
  }

  std::vector<opsmith_slot> any_point() {
    std::vector<opsmith_slot> point;
    for (Expr e : variables_) {
      const Variable& info = pool_.info(e);
      if (!info.begin) {
        point.push_back(slot(awkward(e.dtype()).bits));
        continue;
      }
      const std::int64_t end =
          info.end.as_int() ? *info.end.as_int() : point[pool_.info(info.end).slot].integer;
      point.push_back(slot(random_.between(*info.begin.as_int(), std::min(end - 1, 9L))));
    }
    return point;
  }

  Random random_;
  ExprPool pool_;
  Exprs variables_;
  Exprs sizes_;
  Exprs positions_;
};

::testing::AssertionResult keeps_value_and_range(RandomExpressions& random, const Twin& twin) {
  const DType dtype = twin.built.dtype();
  const auto [least, most] = twin.built->range;
  for (const auto& row : random.sample({twin.written, twin.built})) {
    const std::int64_t bits = row[0].bits;
    if (is_float(dtype) && std::isnan(row[0].real()) && std::isnan(row[1].real())) continue;
    const bool is_huge = dtype == U64 && bits < 0;
    const bool escapes = (least > -Interval::kUnbounded && bits < least && !is_huge) ||
                         (most < Interval::kUnbounded && (bits > most || is_huge));
    if (bits == row[1].bits && !escapes) continue;
    return ::testing::AssertionFailure()
           << to_string(twin.written) << " is " << bits << ", but became " << to_string(twin.built)
           << ", which is " << row[1].bits << " and said to be from " << least << " to " << most;
  }
  return ::testing::AssertionSuccess();
}

TEST(RandomExpressions, IndicesKeepTheirValues) {
  for (int seed = 0; seed < 4000; ++seed) {
    RandomExpressions random(seed);
    const Twin twin = seed % 4 == 0 ? random.condition(2) : random.index(1 + seed % 3);
    ASSERT_TRUE(keeps_value_and_range(random, twin)) << "seed " << seed;
  }
}

TEST(RandomExpressions, FloatsAndWrappingIntegersKeepTheirValues) {
  for (int seed = 0; seed < 10'000; ++seed) {
    RandomExpressions random(seed);
    const Twin twin = random.data(seed % 2 == 0 ? F32 : random.any_type(), 1 + seed % 3);
    ASSERT_TRUE(keeps_value_and_range(random, twin)) << "seed " << seed;
  }
}

TEST(RandomExpressions, WhatIsProvedIsTrue) {
  int proofs = 0;
  for (int seed = 0; seed < 10'000; ++seed) {
    RandomExpressions random(seed);
    const Twin index = random.index(seed % 3);
    const Twin extent = random.index(seed % 2);
    const Twin given = random.condition(seed / 6 % 2);
    if (!is_within(index.built, extent.built, given.built)) continue;
    ++proofs;
    for (const auto& row : random.sample({index.written, extent.written, given.written})) {
      ASSERT_TRUE(row[2].bits == 0 || (row[0].bits >= 0 && row[0].bits < row[1].bits))
          << "seed " << seed << ": " << to_string(index.built) << " is not within "
          << to_string(extent.built) << " given " << to_string(given.built);
    }
  }
  EXPECT_GT(proofs, 300);
}

}  // namespace
}  // namespace opsmith::testing
