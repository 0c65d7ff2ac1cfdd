// The stage graph: its builder, its passes and its interpreter.
#include <numeric>

#include "graph/interpreter.h"
#include "graph/passes.h"
#include "graph/updates.h"
#include "sketch.h"

namespace opsmith::testing {
namespace {

using enum Error::Kind;
using Floats = std::vector<float>;

/// The values of a graph with one float32 input and one result, for the input 0, 1, 2...
Floats values_of(const Graph& graph, int inputs, int results) {
  Floats x(inputs);
  std::iota(x.begin(), x.end(), 0);
  Floats y(results);
  interpret(graph, slots(x, y).data());
  return y;
}

class GraphTest : public SketchTest {
 protected:
  const Expr i = axis(4);
  const Array x = input({i});
};

using Builder = GraphTest;

TEST_F(Builder, SharesEqualStagesAndSkipsCopies) {
  const Expr other = axis(4);
  EXPECT_EQ(map({i}, x(i) + 1).id, map({other}, x(other) + 1).id);
  EXPECT_NE(reduce({}, i, Combiner::Min, x(i)).id, reduce({}, i, Combiner::Max, x(i)).id);
  EXPECT_EQ(map({i}, x(i)).id, x.id);
}

TEST_F(Builder, GivesEachResultMemoryOfItsOwn) {
  const Array doubled = map({i}, x(i) * 2);
  for (const Array array : {x, doubled, doubled}) result(array);
  Floats source{1, 2, 3, 4};
  std::vector<Floats> results(3, Floats(4));
  interpret(graph, slots(source, results[0], results[1], results[2]).data());
  EXPECT_EQ(results, (std::vector<Floats>{source, {2, 4, 6, 8}, {2, 4, 6, 8}}));
}

TEST_F(Builder, RefusesImpossibleShapes) {
  const Expr huge = axis(std::int64_t{1} << 30);
  EXPECT_NO_THROW(input(Exprs(kMaxRank, axis(1))));
  EXPECT_TRUE(fails(Value, "33 axes", [&] { input(Exprs(kMaxRank + 1, axis(1))); }));
  EXPECT_TRUE(fails(Value, "-1 is not a size", [&] { input({axis(-1)}); }));
  EXPECT_TRUE(fails(Value, "is not a size", [&] { input({axis(cast(DType::Index, x(i)))}); }));
  EXPECT_TRUE(fails(Value, "(1073741824, 1073741824) is too big", [&] { input({huge, huge}); }));
}

TEST_F(Builder, RefusesMisusedIndicesAtTheUsersLine) {
  builder.set_location({"model.py", 7});
  const auto leak = [&] { map({axis(9)}, x(i)); };
  EXPECT_TRUE(fails(Value, "'i' is used outside", leak));
  EXPECT_TRUE(fails(Value, "at model.py:7\n  hint: ", leak));
  EXPECT_TRUE(fails(Index, "not float32", [&] { builder.checked(x(i), pool.index(4), 0, true); }));
  EXPECT_TRUE(fails(Value, "fixed extent", [&] {
    const Expr up_to_i = axis(i);
    map({i}, builder.reduction(Combiner::Sum, x(up_to_i), {up_to_i}));
  }));
}

TEST_F(Builder, StopsAnEndlessTrace) {
  EXPECT_TRUE(fails(Value, "loops are unrolled", [&] {
    for (int count = 0; count < kMaxStages; ++count) builder.map({}, pool.real(DType::F64, count));
  }));
}

TEST_F(Builder, ChecksOnlyIndicesThatItCannotProve) {
  const Expr four = pool.index(4);
  EXPECT_EQ(builder.checked(3 - i, four, 0, false), 3 - i);
  EXPECT_EQ(builder.checked(i + 1, four, 0, false).op(), Op::Check);
  const Expr byte = input({i}, DType::U8)(i);
  EXPECT_FALSE(contains(builder.checked(byte, pool.index(256), 0, true), kHasCheck));
  EXPECT_TRUE(contains(builder.checked(byte, pool.index(255), 0, true), kHasCheck));
}

class MultiplyAdd : public GraphTest {
 protected:
  const Array square = map({i}, x(i) * x(i));

  [[nodiscard]] std::ptrdiff_t fmas_in(Array array) const {
    return count_of(Op::Fma, fuse_multiply_adds(graph)[array.id].expressions());
  }
};

TEST_F(MultiplyAdd, RoundsOnceForAProductWithOneUse) {
  const Array triple = map({i}, x(i) * 3);
  result(map({i}, square(i) - 1));
  result(map({i}, 1 - triple(i)));
  Floats source(4, 1 + 0x1p-12F);
  source[1] = 1.0F / 3;
  Floats first(4);
  Floats second(4);
  interpret(fuse_multiply_adds(graph), slots(source, first, second).data());
  EXPECT_EQ(first[0], 0x1p-11F + 0x1p-24F);
  EXPECT_EQ(second[1], -0x1p-25F);
}

TEST_F(MultiplyAdd, LeavesAProductThatIsUsedTwice) {
  EXPECT_EQ(fmas_in(result(map({i}, (square(i) + 1) / square(i)))), 0);
  const Expr triple = x(i) * 3;
  EXPECT_EQ(fmas_in(result(map({i}, (triple + 1) / triple))), 0);
}

TEST_F(MultiplyAdd, LeavesAProductThatIsAResult) {
  result(square);
  EXPECT_EQ(fmas_in(result(map({i}, square(i) + 1))), 0);
}

TEST_F(MultiplyAdd, LeavesArithmeticAmongScalars) {
  const Expr rate = builder.scalar("rate", DType::F32);
  EXPECT_EQ(fmas_in(result(map({i}, x(i) / (rate * rate + 1)))), 0);
}

TEST_F(MultiplyAdd, MarksASumOfProducts) {
  const Array total = result(reduce({}, i, Combiner::Sum, square(i)));
  EXPECT_TRUE(fuse_multiply_adds(graph)[total.id].fuses_product);
}

using Inlining = GraphTest;

TEST_F(Inlining, KeepsOnlyWhatIsStoredOrReduced) {
  map({i}, x(i) * 7);  // Never used.
  const Array shifted = map({i}, x(i) + 1);
  const Array reversed = map({i}, shifted(3 - i) * 2);
  const Array total = reduce({}, i, Combiner::Sum, reversed(i));
  result(map({i}, total() - reversed(i)));

  const Graph inlined = inline_stages(graph, {});
  const Graph stored = inline_stages(graph, std::vector{shifted.id});
  EXPECT_EQ(inlined.size(), 3);
  EXPECT_EQ(stored.size(), 4);
  EXPECT_EQ(values_of(inlined, 4, 4), (Floats{12, 14, 16, 18}));
  EXPECT_EQ(values_of(stored, 4, 4), (Floats{12, 14, 16, 18}));
}

TEST_F(Inlining, KeepsTheCheckOfAnIndexIntoAConstant) {
  const Array ones = map({i}, like(x(i), 1));
  result(map({i}, ones(builder.checked(i + 1, pool.index(4), 0, false))));
  EXPECT_TRUE(fails(Index, "index 4", [&] { values_of(inline_stages(graph, {}), 4, 4); }));
}

using Unflattening = GraphTest;

TEST_F(Unflattening, SplitsTheAxisOfARepeatForItsReadersToo) {
  const Expr flat = axis(12);
  const Array repeated = map({flat}, x(floor_div(flat, 3)));
  const Array reversed = result(map({flat}, repeated(11 - flat)));
  const Graph split = unflatten_axes(graph);
  for (const Array array : {repeated, reversed}) {
    EXPECT_EQ(to_string(split[array.id].shape()), "(4, 3)");
    EXPECT_EQ(count_of(Op::FloorDiv, split[array.id].expressions()), 0);
  }
  EXPECT_EQ(values_of(split, 4, 12), (Floats{3, 3, 3, 2, 2, 2, 1, 1, 1, 0, 0, 0}));
}

TEST_F(Unflattening, LeavesAnAxisThatTheDivisorDoesNotDivide) {
  const Expr flat = axis(10);
  const Array tiled = result(map({flat}, x(flat % 4)));
  EXPECT_EQ(unflatten_axes(graph)[tiled.id].rank, 1);
}

TEST_F(Unflattening, LeavesTheAxisOfAScan) {
  const Expr flat = axis(8);
  result(cumulative_sum({flat}, 0, x(flat % 4)));
  EXPECT_EQ(values_of(unflatten_axes(graph), 4, 8), (Floats{0, 1, 3, 6, 6, 7, 9, 12}));
}

class Merging : public SketchTest {
 protected:
  const Expr batch = axis(2);
  const Expr row = axis(3);
  const Expr k = axis(4);
  const Expr column = axis(5);
  const Array x = input({batch, row, k});
  const Array weights = map({k, column}, cast(DType::F32, k + column));

  Array product(Expr element) {
    return reduce({batch, row, column}, k, Combiner::Sum, element * weights(k, column));
  }
  /// The shape that a stage takes, once the result has been seen not to change.
  [[nodiscard]] std::string shape_after(const Graph& changed, StageId id) const {
    EXPECT_EQ(values_of(changed, 24, 30), values_of(graph, 24, 30));
    return to_string(changed[id].shape());
  }
};

TEST_F(Merging, JoinsTheRowsOfABatchInEveryStageAroundAProduct) {
  const Array sums = product(x(batch, row, k));
  const Array shifted = result(map({batch, row, column}, sums(batch, row, column) + 1));
  EXPECT_EQ(shape_after(merge_axes(graph), shifted.id), "(1, 6, 5)");
  EXPECT_EQ(shape_after(merge_axes(graph), x.id), "(1, 6, 4)");
}

TEST_F(Merging, LeavesAxesThatAnOperandTreatsDifferently) {
  const Array sums = result(product(x(batch, 2 - row, k)));
  EXPECT_EQ(shape_after(merge_axes(graph), sums.id), "(2, 3, 5)");
}

TEST_F(Merging, LeavesAxesThatAReaderCounts) {
  const Array sums = product(x(batch, row, k));
  result(map({batch, row, column}, sums(batch, row, column) + cast(DType::F32, row)));
  EXPECT_EQ(shape_after(merge_axes(graph), sums.id), "(2, 3, 5)");
}

TEST_F(Merging, LeavesAxesThatAreApartInMemory) {
  const Array sums = product(x(batch, row, k));
  builder.result(sums.id, dense_strides(DType::F32, graph[sums.id].shape(), std::vector{1, 0, 2}));
  EXPECT_EQ(shape_after(merge_axes(graph), sums.id), "(2, 3, 5)");
}

class Forwarding : public Merging {
 protected:
  const Array sums = product(x(batch, row, k));

  [[nodiscard]] bool is_forwarded() const {
    const Graph forwarded = forward_results(graph);
    EXPECT_EQ(shape_after(forwarded, sums.id), "(2, 3, 5)");
    return forwarded[sums.id].is_output();
  }
};

TEST_F(Forwarding, WritesAProductStraightToItsTranspose) {
  result(map({column, axis(1), batch, row}, sums(batch, row, column)));
  EXPECT_TRUE(is_forwarded());
}

TEST_F(Forwarding, LeavesAReversal) {
  result(map({batch, row, column}, sums(batch, 2 - row, column)));
  EXPECT_FALSE(is_forwarded());
}

TEST_F(Forwarding, LeavesASlice) {
  result(map({row, column}, sums(pool.index(0), row, column)));
  EXPECT_FALSE(is_forwarded());
}

class IntegerProducts : public SketchTest {
 protected:
  /// No number of parts divides the terms.
  const Expr k = axis(11);
  const Expr i = axis(4);

  using enum DotKind;

  /// The kind of word in the Gram matrix of some bytes plus these offsets.
  DotKind kind_for(int left, int right, DotKind best) {
    const Array x = input({i, k}, DType::U8);
    const Expr j = axis(4);
    const Array a = map({i, k}, cast(DType::I32, x(i, k)) + left);
    const Array b = map({i, k}, cast(DType::I32, x(i, k)) + right);
    result(reduce({i, j}, k, Combiner::Sum, a(i, k) * b(j, k)));
    const Graph packed = pack_integer_products(graph, best);
    EXPECT_EQ(gram(packed), gram(graph));
    for (const Stage& stage : packed.stages) {
      if (stage.kind == StageKind::Reduce && stage.value.op() == Op::Dot)
        return static_cast<DotKind>(stage.value->payload);
    }
    return None;
  }

  static std::vector<std::int32_t> gram(const Graph& of) {
    std::vector<std::uint8_t> bytes(44);
    for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = at < 11 ? 255 : at * at % 256;
    std::vector<std::int32_t> sums(16);
    interpret(of, slots(bytes, sums).data());
    return sums;
  }
};

TEST_F(IntegerProducts, SignedByUnsignedBytesGoInFours) {
  EXPECT_EQ(kind_for(-128, 0, MixedBytes), MixedBytes);
}
TEST_F(IntegerProducts, SignedBytesGoInFours) {
  EXPECT_EQ(kind_for(-128, -128, MixedBytes), MixedBytes);
}
TEST_F(IntegerProducts, UnsignedBytesGoInFours) {
  EXPECT_EQ(kind_for(0, 0, MixedBytes), MixedBytes);
}
TEST_F(IntegerProducts, BytesGoInPairsOnLesserMachines) {
  EXPECT_EQ(kind_for(0, -128, Pairs), Pairs);
}
TEST_F(IntegerProducts, BytesLessAZeroPointGoInPairs) {
  EXPECT_EQ(kind_for(-3, 0, MixedBytes), Pairs);
}
TEST_F(IntegerProducts, WhatMayPassSixteenBitsIsLeft) {
  EXPECT_EQ(kind_for(32'513, 0, MixedBytes), None);
}
TEST_F(IntegerProducts, OneUnsignedFactorIsMadeSigned) {
  EXPECT_EQ(kind_for(-128, 0, SignedBytes), SignedBytes);
}
TEST_F(IntegerProducts, TwoUnsignedFactorsAreMadeSigned) {
  EXPECT_EQ(kind_for(0, 0, SignedBytes), SignedBytes);
}
TEST_F(IntegerProducts, WiderFactorsAreLeftWithoutPairs) {
  EXPECT_EQ(kind_for(-3, 0, SignedBytes), None);
}

class Updates : public GraphTest {
 protected:
  [[nodiscard]] bool is_written_in_place(Array update) const {
    const Graph safe = protect_updates(graph);
    const bool in_place = safe.updated_input(update.id) == x.id;
    EXPECT_TRUE(in_place || safe.updated_input(safe.size() - 1) == x.id) << "the update was lost";
    return in_place;
  }
  Array assign(Expr value) {
    const Array array = map({i}, value);
    builder.update(x.id, array.id);
    return array;
  }
};

TEST_F(Updates, PointwiseOnesAreInPlace) {
  const Array total = reduce({}, i, Combiner::Sum, x(i));
  EXPECT_TRUE(is_written_in_place(assign(x(i) / total())));
}

TEST_F(Updates, OneThatReadsElsewhereGoesThroughACopy) {
  EXPECT_FALSE(is_written_in_place(assign(x(3 - i))));
}

TEST_F(Updates, OneWhoseInputIsReadLaterGoesThroughACopy) {
  const Array doubled = assign(x(i) * 2);
  result(map({i}, doubled(i) + x(i)));
  EXPECT_FALSE(is_written_in_place(doubled));
}

class Interpreter : public GraphTest {
 protected:
  const Expr place = input({i}, DType::I64)(i);

  [[nodiscard]] Floats run(std::vector<std::int64_t> places) const {
    Floats source{10, 11, 12, 13};
    Floats y(4);
    interpret(graph, slots(source, places, y).data());
    return y;
  }
};

TEST_F(Interpreter, WrapsNegativeIndicesAndReportsThemAsWritten) {
  builder.set_location({"model.py", 7});
  result(map({i}, x(builder.checked(place, pool.index(4), 0, true))));
  EXPECT_EQ(run({-4, -1, 0, 3}), (Floats{10, 13, 10, 13}));
  EXPECT_TRUE(fails(Index, "index 4 is out of bounds for axis 0 with size 4\n  at model.py:7",
                    [&] { return run({0, 4, 0, 0}); }));
  EXPECT_TRUE(fails(Index, "index -5 is", [&] { return run({0, 0, 0, -5}); }));
}

TEST_F(Interpreter, DoesNotCheckTheArmThatIsNotTaken) {
  const Expr element = x(builder.checked(place, pool.index(4), 0, false));
  result(map({i}, builder.choose(lt(place, 4), element, like(element, 0))));
  EXPECT_EQ(run({1, 4, std::int64_t{1} << 50, 2}), (Floats{11, 0, 0, 12}));
  EXPECT_TRUE(fails(Index, "index -1 is", [&] { return run({0, -1, 0, 0}); }));
}

TEST_F(Interpreter, AddsEveryUpdateOfAScatter) {
  result(add_at(x, i, builder.checked(place, pool.index(4), 0, true), x(i)));
  EXPECT_EQ(run({2, 2, -2, 0}), (Floats{23, 11, 45, 13}));
}

TEST_F(Interpreter, ReportsAnUnmetRequirementInItsOwnWords) {
  result(map({i}, builder.require(le(0, place), x(i), "a count is negative", "clip it")));
  EXPECT_EQ(run({0, 1, 2, 3}), (Floats{10, 11, 12, 13}));
  EXPECT_TRUE(fails(Value, "a count is negative", [&] { return run({0, 1, -2, 3}); }));
}

}  // namespace
}  // namespace opsmith::testing
