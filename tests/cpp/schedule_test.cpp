// Schedules: which are legal, their text, bounds inference, and what the planner chooses.
#include "schedule/schedule.h"

#include "execute/executable.h"
#include "schedule/explain.h"
#include "schedule/planner.h"
#include "sketch.h"

namespace opsmith::testing {
namespace {

using enum Combiner;

class Legality : public SketchTest {
 protected:
  const Expr i = axis(6);
  const Expr j = axis(20);
  const Array x = input({i, j});

  /// The nest of one stage, with plain loops.
  [[nodiscard]] Nest nest(Array array) const { return {{{array.id, loop_axes(graph[array.id])}}}; }

  [[nodiscard]] ::testing::AssertionResult refuses(const Schedule& schedule,
                                                   std::string_view obstacle) const {
    return fails(Error::Kind::Value, obstacle, [&] { scheduled_graph(graph, schedule); });
  }
  [[nodiscard]] ::testing::AssertionResult refuses(const Group& group,
                                                   std::string_view obstacle) const {
    return refuses(Schedule{{}, {}, {group}}, obstacle);
  }
  void expect_legal(const Group& group) const {
    EXPECT_NO_THROW(scheduled_graph(graph, {{}, {}, {group}}));
  }
};

/// Each row is divided by its sum.
class RowLegality : public Legality {
 protected:
  const Array total = reduce({i}, j, Sum, x(i, j));
  const Array share = result(map({i, j}, x(i, j) / total(i)));
  const Nest first = nest(total);
  const Nest second = nest(share);

  [[nodiscard]] Group tiled(std::vector<Tile> tiles) const {
    return {{first, second}, std::move(tiles)};
  }
  [[nodiscard]] Group changed(int Nest::* field, int value) const {
    Nest vectorised = second;
    vectorised.vector_loop = 1;
    vectorised.jam_loop = 0;
    vectorised.*field = value;
    return {{first, vectorised}};
  }
};

TEST_F(RowLegality, EachStageRunsOnceAfterWhatItReads) {
  expect_legal({{first, second}});
  EXPECT_TRUE(refuses(Group{{first}}, "out2 is never computed"));
  EXPECT_TRUE(refuses(Group{{first, first, second}}, "sum1 is computed twice"));
  EXPECT_TRUE(refuses(Group{{second, first}}, "out2 must wait for sum1"));
  EXPECT_TRUE(refuses(Group{}, "a group is empty"));
  EXPECT_TRUE(refuses(Group{{first, second, Nest{}}}, "a nest is empty"));
}

TEST_F(RowLegality, NumbersMustNameSomething) {
  for (const int number : {-1, 3}) {
    EXPECT_TRUE(refuses(Group{{Nest{{{number}}}}}, "a stage does not exist"));
    EXPECT_TRUE(refuses(Schedule{{number}, {}, {}}, "a stage does not exist"));
    EXPECT_TRUE(refuses(Schedule{{}, {{number}}, {}}, "a stage does not exist"));
    EXPECT_TRUE(refuses(Schedule{{}, {{share.id, number}}, {}}, "a read cannot be copied"));
    EXPECT_TRUE(refuses(Schedule{{}, {{share.id, 0, number}}, {}}, "a read cannot be copied"));
    EXPECT_TRUE(refuses(tiled({{share.id, number}}), "a tile is out of range"));
    EXPECT_TRUE(refuses(tiled({{number}}), "a tile is out of range"));
  }
}

TEST_F(RowLegality, TilesMustBeIndependent) {
  expect_legal(tiled({{share.id, 0, 4}}));
  EXPECT_TRUE(refuses(tiled({{share.id, 1, 4}}), "out2 cannot be tiled along axis 1"));
  EXPECT_TRUE(refuses(tiled({{share.id, 0, 4}, {total.id, 0, 2}}), "tiled twice"));
  EXPECT_TRUE(refuses(tiled({{share.id, 0, 0}}), "a tile is out of range"));
  EXPECT_TRUE(refuses(tiled({{share.id, 0, 4, 0}}), "a tile is out of range"));
  EXPECT_TRUE(refuses(tiled({{share.id, 0, 4, 1, -1}}), "a tile is out of range"));
}

TEST_F(RowLegality, LoopsMustSuitTheirStages) {
  expect_legal(changed(&Nest::lanes, 8));
  EXPECT_TRUE(refuses(changed(&Nest::lanes, 3), "powers of two"));
  EXPECT_TRUE(refuses(changed(&Nest::vectors, 0), "powers of two"));
  EXPECT_TRUE(refuses(changed(&Nest::vector_loop, 2), "out2 cannot be vectorised"));
  EXPECT_TRUE(refuses(changed(&Nest::jam_loop, 1), "out2 cannot interleave"));
  EXPECT_TRUE(refuses(changed(&Nest::jam, 1 << 20), "too many trips"));
  EXPECT_TRUE(refuses(changed(&Nest::steps, 0), "too many trips"));
  EXPECT_TRUE(refuses(Group{{first, {{{share.id, {0, 0}}}}}}, "out2 needs one loop for each axis"));
  EXPECT_TRUE(refuses(Group{{{{first.members[0], second.members[0]}}}}, "out2 cannot share loops"));
}

TEST_F(Legality, OnlyALoneReductionHasSlabs) {
  Nest total = nest(result(reduce({i}, j, Sum, x(i, j))));
  Nest doubled = nest(result(map({i, j}, x(i, j) * 2)));
  Nest both{{total.members[0], doubled.members[0]}};
  expect_legal({{both}});
  total.slab = both.slab = 8;
  expect_legal({{total, doubled}});
  EXPECT_TRUE(refuses(Group{{both}}, "out1 cannot be reduced in slabs"));
  doubled.slab = 8;
  EXPECT_TRUE(refuses(Group{{total, doubled}}, "out2 cannot be reduced in slabs"));
  total.slab = -1;
  EXPECT_TRUE(refuses(Group{{total, doubled}}, "out1 cannot be reduced in slabs"));
}

TEST_F(Legality, APanelIsAFewVectorsWide) {
  result(reduce({i}, j, Sum, x(i, j)));
  const auto with_panel = [](int width) {
    return Schedule{{}, {{1, 0, 0, width}}, {{{{{{1, {0, 1}}}}, {{{2, {0, 1}}}}}}}};
  };
  EXPECT_EQ(scheduled_graph(graph, with_panel(48))[1].panel, 48);
  for (const int width : {-1, 1 << 20})
    EXPECT_TRUE(refuses(with_panel(width), "a read cannot be copied"));
}

TEST_F(Legality, WindowsAreNotCopiedOut) {
  const Expr place = axis(16);
  const Expr tap = axis(5);
  const Array sums = result(reduce({i, place}, tap, Sum, x(i, place + tap)));
  EXPECT_TRUE(refuses(Schedule{{}, {{sums.id, 0, 1}}, {}}, "a read cannot be copied"));
}

TEST_F(Legality, AScanIsNeitherCutNorVectorisedAlongItsAxis) {
  const Array running = result(cumulative_sum({i, j}, 1, x(i, j)));
  Nest loops = nest(running);
  loops.vector_loop = 0;
  expect_legal({{loops}, {{running.id, 0, 2}}});
  EXPECT_TRUE(refuses(Group{{loops}, {{running.id, 1, 2}}}, "cannot be tiled along axis 1"));
  loops.vector_loop = 1;
  EXPECT_TRUE(refuses(Group{{loops}}, "cannot be vectorised"));
}

TEST_F(Legality, UpdatesThatMayCollideKeepTheirOrder) {
  const Exprs domain{pool.index(6), pool.index(20)};
  const Exprs at = axes_of(domain);
  const Array last = result(
      {graph, builder.scatter(x.id, domain, {pool.index(0), at[1] % 3}, x(at[0], at[1]), Replace)});
  Nest loops = nest(last);
  expect_legal({{loops}});
  loops.vector_loop = 1;
  EXPECT_TRUE(refuses(Group{{loops}}, "cannot be vectorised"));
  EXPECT_TRUE(refuses(Group{{{{{last.id, {3, 2}}}}}}, "must apply its updates in order"));
}

TEST_F(Legality, AnUpdateWaitsForTheOtherReadersOfItsInput) {
  const Array flipped = result(map({i, j}, x(5 - i, j)));
  const Array doubled = map({i, j}, x(i, j) * 2);
  builder.update(x.id, doubled.id);
  const std::vector in_order{nest(flipped), nest(doubled)};
  expect_legal({in_order, {{doubled.id, 1, 4}}});
  EXPECT_TRUE(refuses(Group{{nest(doubled), nest(flipped)}}, "out2 must wait for out1"));
  EXPECT_TRUE(refuses(Group{in_order, {{doubled.id, 0, 2}}}, "cannot be tiled along axis 0"));
  EXPECT_TRUE(refuses(Group{{{{in_order[0].members[0], in_order[1].members[0]}}}},
                      "out2 cannot share loops"));
}

TEST(ScheduleText, KeepsEveryField) {
  const Nest nest{.members = {{1, {1, 0}}, {2}},
                  .vector_loop = 1,
                  .lanes = 8,
                  .vectors = 2,
                  .jam_loop = 0,
                  .jam = 4,
                  .prefetches = true,
                  .transposes = true,
                  .steps = 3,
                  .slab = std::int64_t{1} << 33};
  const Group group{
      .nests = {nest}, .tiles = {{2, 1, std::int64_t{1} << 35, 7, 9}}, .streams = true};
  const Schedule schedule{{3, 5}, {{2, 1, 3, 48}}, {group, {}}};
  EXPECT_TRUE(parse_schedules(to_string(Schedules{schedule})) == Schedules{schedule});
}

TEST(ScheduleText, RefusesOtherVersionsAndOtherText) {
  const auto refuses = [](const std::string& text, std::string_view cause) {
    return fails(Error::Kind::Value, cause, [&] { parse_schedules(text); });
  };
  EXPECT_TRUE(refuses(R"({"version": 999})", "version 999"));
  const std::string good = to_string(Schedules{{.stored = {12345}}});
  std::string mistyped = good;
  mistyped.replace(good.find("12345"), 5, "\"one\"");
  for (const std::string& text :
       std::vector<std::string>{"", "[]", "{}", good.substr(0, good.size() / 2), mistyped}) {
    EXPECT_TRUE(refuses(text, "not a schedule"));
  }
}

class Bounds : public SketchTest {
 protected:
  const Expr i = axis(100);
  const Array source = map({i}, unary(Op::Abs, input({i})(i)));

  /// For each stage, how far before and after a tile of the last one it is needed. Empty if they
  /// cannot be tiled together.
  using Halos = std::vector<std::pair<int, int>>;
  [[nodiscard]] Halos halos(const std::vector<StageId>& stages) const {
    const auto dimension = Dependences(graph).follow(stages, stages.back(), 0);
    Halos found;
    if (!dimension) return found;
    for (const Reach& reach : dimension->stages) found.emplace_back(reach.low, reach.high);
    return found;
  }
};

TEST_F(Bounds, HalosAddUpAlongAChain) {
  const Expr j = axis(98);
  const Expr k = axis(90);
  const Expr tap = axis(5);
  const Array pairs = map({j}, source(j) + source(j + 2));
  const Array windows = result(reduce({k}, tap, Sum, pairs(k + tap + 1)));
  EXPECT_EQ(halos({source.id, pairs.id, windows.id}), (Halos{{1, 7}, {1, 5}, {0, 0}}));
}

TEST_F(Bounds, StridesMultiplyAlongAChain) {
  const Expr j = axis(49);
  const Expr k = axis(16);
  const Array halved = map({j}, source(j * 2) + source(j * 2 + 2));
  const Array thirds = result(map({k}, halved(k * 3) + halved(k * 3 + 1)));
  const std::vector stages{source.id, halved.id, thirds.id};
  EXPECT_EQ(halos(stages), (Halos{{0, 4}, {0, 1}, {0, 0}}));
  EXPECT_EQ(Dependences(graph).follow(stages, thirds.id, 0).value().stages[0].scale, 6);
}

TEST_F(Bounds, AMapMayLackAnAxisUnlessItIsAResult) {
  const Expr row = axis(30);
  const Array table = result(map({row, i}, source(i) * cast(DType::F32, row)));
  const std::vector stages{source.id, table.id};
  EXPECT_TRUE(Dependences(graph).follow(stages, table.id, 0).value().is_lacked());
  result(source);
  EXPECT_EQ(halos(stages), Halos{});
}

TEST_F(Bounds, AGuardedReadReachesBackward) {
  const Array shifted = result(map({i}, builder.choose(le(3, i), source(i - 3), source(i))));
  EXPECT_EQ(halos({source.id, shifted.id}), (Halos{{-3, 0}, {0, 0}}));
}

TEST_F(Bounds, AResultHasNoHaloAsTwoTilesWouldWriteIt) {
  const Expr j = axis(99);
  const Array steps = result(map({j}, source(j + 1) - source(j)));
  EXPECT_EQ(halos({source.id, steps.id}), (Halos{{0, 1}, {0, 0}}));
  result(source);
  EXPECT_EQ(halos({source.id, steps.id}), Halos{});
}

TEST_F(Bounds, ReversalsAndGathersNeedTheWholeStage) {
  const Expr place = builder.checked(input({i}, DType::I64)(i), pool.index(100), 0, true);
  EXPECT_EQ(halos({source.id, result(map({i}, source(99 - i))).id}), Halos{});
  EXPECT_EQ(halos({source.id, result(map({i}, source(place))).id}), Halos{});
}

class Planner : public SketchTest, public ::testing::WithParamInterface<const char*> {
 protected:
  const Machine machine = machine_named(GetParam());
  Schedule schedule;
  Graph scheduled;
  std::string explanation;

  void plan() {
    const Graph prepared = prepare(graph, machine);
    schedule = plan_schedule(prepared, machine);
    scheduled = scheduled_graph(prepared, schedule);
    explanation = explain(scheduled, schedule.groups, 0);
  }

  /// Plans the graph, and returns its only launch.
  const Group& only_launch() {
    plan();
    EXPECT_EQ(schedule.groups.size(), 1) << explanation;
    return schedule.groups.at(0);
  }

  /// The axis along which the first stage of a nest is vectorised, or -1.
  static int vector_axis(const Nest& nest) {
    return nest.vector_loop < 0 ? -1 : nest.members[0].axes[nest.vector_loop];
  }

  /// Reduces along `over`, which is one of `i` and `j`.
  void softmax(Expr i, Expr j, Expr over) {
    const Expr kept = over == i ? j : i;
    const Array x = input({i, j});
    const Array top = reduce({kept}, over, Max, x(i, j));
    const Array weight = map({i, j}, call(MathFunction::Exp, {x(i, j) - top(kept)}));
    const Array total = reduce({kept}, over, Sum, weight(i, j));
    result(map({i, j}, weight(i, j) / total(kept)));
  }

  void standardise(Expr i, Expr j, Expr over) {
    const Expr kept = over == i ? j : i;
    const Array x = input({i, j});
    const Array mean = reduce({kept}, over, Sum, x(i, j) / 100);
    const Array centred = map({i, j}, x(i, j) - mean(kept));
    const Array variance = reduce({kept}, over, Sum, centred(i, j) * centred(i, j));
    const Array deviation = map({kept}, unary(Op::Sqrt, variance(kept) + 1e-5));
    result(map({i, j}, centred(i, j) / deviation(kept)));
  }

  void expect_one_tiled_launch() {
    const Group& launch = only_launch();
    EXPECT_FALSE(launch.tiles.empty()) << explanation;
    EXPECT_FALSE(mentions(explanation, "stored whole"));
    EXPECT_FALSE(mentions(explanation, "scalar"));
  }
};

INSTANTIATE_TEST_SUITE_P(, Planner, each_machine, machine_label);

TEST_P(Planner, SoftmaxOfRowsIsOneLaunch) {
  const Expr j = axis(1000);
  softmax(axis(4096), j, j);
  expect_one_tiled_launch();
}

TEST_P(Planner, SoftmaxOfColumnsIsOneLaunch) {
  const Expr i = axis(100);
  softmax(i, axis(40'000), i);
  expect_one_tiled_launch();
}

TEST_P(Planner, NormOfAnyNumberOfRowsIsOneLaunch) {
  const Expr j = axis(768);
  standardise(axis(builder.size("n", 2)), j, j);
  expect_one_tiled_launch();
}

TEST_P(Planner, NormOfColumnsIsOneLaunch) {
  const Expr i = axis(100);
  standardise(i, axis(40'000), i);
  expect_one_tiled_launch();
}

TEST_P(Planner, ResultsOfOneInputShareTheirLoops) {
  const Expr i = axis(1 << 20);
  const Array x = input({i});
  result(map({i}, x(i) + 1));
  result(map({i}, x(i) / 3));
  EXPECT_EQ(only_launch().nests.size(), 1) << explanation;
}

TEST_P(Planner, ABroadcastValueIsStoredOnlyIfItIsCostly) {
  const Expr i = axis(512);
  const Expr j = axis(512);
  const Array row = input({j});
  const Array costly = map({j}, call(MathFunction::Tanh, {row(j)}));
  const Array cheap = map({j}, row(511 - j));
  const Array used_once = map({i, j}, call(MathFunction::Tanh, {input({i, j})(i, j)}));
  result(map({i, j}, used_once(i, j) / costly(j) + cheap(j)));
  EXPECT_EQ(plan_schedule(graph, machine).stored, std::vector{costly.id});
}

TEST_P(Planner, ShortRowsTakeALaneEach) {
  const Expr i = axis(100'000);
  const Expr j = axis(3);
  result(reduce({i}, j, Sum, input({i, j})(i, j)));
  EXPECT_EQ(vector_axis(only_launch().nests.back()), 0) << explanation;
}

TEST_P(Planner, LongRowsAreReducedAlongTheirLength) {
  const Expr i = axis(1000);
  const Expr j = axis(1000);
  result(reduce({i}, j, Sum, input({i, j})(i, j)));
  const Nest& nest = only_launch().nests.back();
  EXPECT_EQ(vector_axis(nest), 1) << explanation;
  EXPECT_EQ(nest.lanes * size_of(DType::F32), machine.vector_bytes) << explanation;
}

TEST_P(Planner, ALongSumIsSharedAmongTasks) {
  const Expr i = axis(1 << 24);
  result(reduce({}, i, Sum, input({i})(i)));
  EXPECT_GT(only_launch().tiles.at(0).parts, 1) << explanation;
}

TEST_P(Planner, ATransposeIsTiledAlongBothAxes) {
  const Expr i = axis(3000);
  const Expr j = axis(2000);
  result(map({j, i}, input({i, j})(i, j)));
  const std::vector<Tile>& tiles = only_launch().tiles;
  ASSERT_EQ(tiles.size(), 2) << explanation;
  EXPECT_GT(std::min(tiles[0].size, tiles[1].size), 1) << explanation;
  EXPECT_LE(tiles[0].size * tiles[1].size * size_of(DType::F32), machine.l2_bytes) << explanation;
}

TEST_P(Planner, ExplainsWhyLaunchesStandApart) {
  const Expr i = axis(1 << 22);
  const Array x = input({i});
  const Array total = reduce({}, i, Sum, x(i));
  result(map({i}, x(i) / total()));
  EXPECT_TRUE(mentions(explain(graph, plan_schedule(graph, machine).groups, 0),
                       "out2 needs more than a tile of sum1"));
}

class ProductPlanner : public Planner {
 protected:
  const Expr i = axis(768);
  const Expr j = axis(1536);
  const Expr k = axis(512);

  [[nodiscard]] std::int64_t elements(StageId id) const {
    return product(pool, scheduled[id].shape()).as_int().value();
  }

  /// The elements of the largest intermediate that outlives its launch.
  [[nodiscard]] std::int64_t most_stored_whole() const {
    std::int64_t most = 0;
    for (const Group& group : schedule.groups) {
      for (const StageId id : group.stages()) {
        if (!scheduled[id].is_output() && Dependences(scheduled).escapes(id, group.stages()))
          most = std::max(most, elements(id));
      }
    }
    return most;
  }

  /// The nests that keep at least half of the registers full of totals, and spill none.
  [[nodiscard]] std::vector<Nest> blocks() const {
    std::vector<Nest> found;
    for (const Group& group : schedule.groups) {
      std::ranges::copy_if(group.nests, std::back_inserter(found), [&](const Nest& nest) {
        const int rank = scheduled[nest.members[0].stage].rank;
        const int totals = nest.jam * nest.vectors;
        return nest.members[0].axes.back() >= rank && vector_axis(nest) < rank &&
               nest.lanes * size_of(DType::F32) == machine.vector_bytes &&
               totals * 2 >= machine.vector_registers && totals < machine.vector_registers;
      });
    }
    return found;
  }

  [[nodiscard]] const Stage& first_panel() const {
    const auto found = std::ranges::find_if(scheduled.stages, &Stage::panel);
    return scheduled.stages.at(found - scheduled.stages.begin());
  }
};

INSTANTIATE_TEST_SUITE_P(, ProductPlanner, each_machine, machine_label);

TEST_P(ProductPlanner, ABlockOfTotalsReadsAPanelOfItsOwnWidth) {
  const Array a = input({i, k});
  const Array b = input({k, j});
  result(reduce({i, j}, k, Sum, a(i, k) * b(k, j)));
  plan();
  ASSERT_EQ(blocks().size(), 1) << explanation;
  EXPECT_EQ(first_panel().panel, blocks()[0].lanes * blocks()[0].vectors) << explanation;
}

TEST_P(ProductPlanner, AProducerIsComputedAsItIsPacked) {
  const Array a = input({i, k});
  const Array b = map({k, j}, unary(Op::Sqrt, input({k, j})(k, j)));
  result(reduce({i, j}, k, Sum, a(i, k) * b(k, j)));
  plan();
  EXPECT_EQ(first_panel().value.op(), Op::Sqrt) << explanation;
}

TEST_P(ProductPlanner, AnEpilogueSharesTheTile) {
  const Array a = input({i, k});
  const Array b = input({k, j});
  const Array sums = reduce({i, j}, k, Sum, a(i, k) * b(k, j));
  result(map({i, j}, call(MathFunction::Tanh, {sums(i, j) + input({j})(j)})));
  plan();
  EXPECT_EQ(blocks().size(), 1) << explanation;
  EXPECT_FALSE(schedule.groups.back().tiles.empty()) << explanation;
  EXPECT_LT(most_stored_whole(), 768 * 1536) << explanation;
}

TEST_P(ProductPlanner, AttentionStoresNoScores) {
  const Expr query = axis(4096);
  const Expr key = axis(4096);
  const Expr depth = axis(64);
  const Array queries = input({query, depth});
  const Array keys = input({key, depth});
  const Array values = input({key, depth});
  const Array score = reduce({query, key}, depth, Sum, queries(query, depth) * keys(key, depth));
  const Array top = reduce({query}, key, Max, score(query, key));
  const Array weight = map({query, key}, call(MathFunction::Exp, {score(query, key) - top(query)}));
  const Array total = reduce({query}, key, Sum, weight(query, key));
  const Array share = map({query, key}, weight(query, key) / total(query));
  result(reduce({query, depth}, key, Sum, share(query, key) * values(key, depth)));
  plan();
  EXPECT_EQ(blocks().size(), 2) << explanation;
  EXPECT_LE(most_stored_whole(), 4096 * 64) << explanation;
  EXPECT_LE(schedule.groups.back().tiles.at(0).size, 256) << explanation;
}

TEST_P(ProductPlanner, AConvolutionReadsItsWindowsInPlace) {
  const Expr feature = axis(64);
  const Expr channel = axis(64);
  const Exprs place{axis(56), axis(56)};
  const Exprs tap{axis(3), axis(3)};
  const Array image = input({channel, axis(58), axis(58)});
  const Array filters = input({feature, channel, tap[0], tap[1]});
  const Expr term = image(channel, place[0] + tap[0], place[1] + tap[1]) *
                    filters(feature, channel, tap[0], tap[1]);
  result(reduce({feature, place[0], place[1]}, {channel, tap[0], tap[1]}, Sum, term));
  plan();
  EXPECT_EQ(blocks().size(), 1) << explanation;
  for (StageId id = 0; id < scheduled.size(); ++id)
    EXPECT_LE(elements(id), elements(image.id)) << explanation;
}

}  // namespace
}  // namespace opsmith::testing
