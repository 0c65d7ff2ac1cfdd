// Stored graphs, the disk cache, and the tuner's moves.
#include <cstdlib>
#include <filesystem>

#include "execute/executable.h"
#include "graph/serialise.h"
#include "sketch.h"
#include "store/disk_cache.h"
#include "store/records.h"
#include "tune/propose.h"

namespace opsmith::testing {
namespace {

/// Keeps every test away from the user's own cache and records.
class TemporaryCache : public ::testing::Environment {
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    setenv("OPSMITH_CACHE_DIR", folder_.c_str(), 1);
    unsetenv("OPSMITH_CACHE_MB");
    unsetenv("OPSMITH_TUNING_DIR");
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string folder_ = ::testing::TempDir() + "opsmith-XXXXXX";
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const auto* const environment =
    ::testing::AddGlobalTestEnvironment(new TemporaryCache);

class Stored : public SketchTest {
 protected:
  /// Each row of a product, less its greatest element.
  void define() {
    const Expr i = axis(48);
    const Expr j = axis(80);
    const Expr k = axis(builder.size("k", 64));
    const Array a = input({i, k});
    const Array b = input({k, j});
    const Array product = reduce({i, j}, k, Combiner::Sum, a(i, k) * b(k, j));
    const Array scaled = map({i, j}, product(i, j) * 2);
    const Array most = reduce({i}, j, Combiner::Max, scaled(i, j));
    result(map({i, j}, scaled(i, j) - most(i)));
  }
};

TEST_F(Stored, AGraphComesBackAsItWas) {
  define();
  const Expr size = graph[0].extents[1];
  const std::string text = write_graph(graph, Exprs{lt(3, size)});
  const auto [copy, roots] = read_graph(text);
  EXPECT_EQ(to_string(copy), to_string(graph));
  EXPECT_EQ(roots, Exprs{lt(3, copy[0].extents[1])});
  EXPECT_EQ(write_graph(read_graph(text).graph), write_graph(graph));
}

TEST_F(Stored, NamesAndLinesAreNoPartOfItsMeaning) {
  define();
  Graph other = graph;
  other.name = "another\nname";
  other[0].name = "x";
  other[2].location = {"file.py", 3};
  const std::string text = write_graph(graph);
  EXPECT_NE(write_graph(other), text);
  EXPECT_EQ(meaning_of(write_graph(other)), meaning_of(text));
  other[2].combiner = Combiner::Max;
  EXPECT_NE(meaning_of(write_graph(other)), meaning_of(text));
}

TEST_F(Stored, ADamagedGraphIsRefused) {
  define();
  const std::string text = write_graph(graph);
  const auto refuses = [&](std::string_view from, std::string_view to, std::string_view message) {
    std::string changed = text;
    changed.replace(changed.find(from), from.size(), to);
    return fails(Error::Kind::Value, message, [&] { read_graph(changed); });
  };
  EXPECT_TRUE(refuses(R"("version":1)", R"("version":2)", "format version 2"));
  EXPECT_TRUE(refuses(R"("mul")", R"("neg")", "not an operation"));
  EXPECT_TRUE(refuses(R"("reduce")", R"("fold")", "not known"));
  EXPECT_TRUE(refuses(R"("extents":[)", R"("extents":[999,)", "does not exist"));
  EXPECT_TRUE(refuses(R"("slot_count":4)", R"("slot_count":1)", "incomplete"));
  EXPECT_TRUE(refuses("]}", "", "damaged"));
}

TEST_F(Stored, EveryKindOfMoveGivesAnotherScheduleWithTheSameResults) {
  define();
  std::vector<float> a(std::size_t{48} * 7);
  std::vector<float> b(std::size_t{7} * 80);
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = static_cast<float>(i % 11);
  for (std::size_t i = 0; i < b.size(); ++i) b[i] = static_cast<float>(i % 13);
  const auto run = [&](const Executable& executable) {
    std::vector<float> found(std::size_t{48} * 80, 1);
    executable.run(slots(7, a, b, found).data());
    return found;
  };
  const Executable planned(graph);
  for (const std::string_view move : moves_for(graph, host_machine())) {
    Schedules child;
    for (int seed = 0; seed < 20 && child.empty(); ++seed)
      child = propose(graph, host_machine(), planned.compilation().schedules(), move, seed);
    ASSERT_FALSE(child.empty()) << move;
    EXPECT_NE(child, planned.compilation().schedules()) << move;
    EXPECT_EQ(run(Executable(graph, host_machine(), child)), run(planned)) << move;
  }
}

TEST_F(Stored, MovesReachTheShapeOfAGpusBlocks) {
  define();
  const Compilation planned(graph, Gpu());
  const Schedules child = propose(graph, Gpu(), planned.schedules(), "block", 1);
  EXPECT_NE(child.at(0).gpu, planned.schedules()[0].gpu);
  EXPECT_FALSE(Compilation(graph, Gpu(), child).source("cuda").empty());
}

TEST(DiskCache, KeepsAnyBytesUnderTheirOwnKey) {
  const DiskCache cache;
  const std::string key = DiskCache::key_for({"ab", "c"});
  const std::string contents("a\0b", 3);
  EXPECT_EQ(cache.find(key), std::nullopt);
  cache.store(key, contents);
  EXPECT_EQ(cache.find(key), contents);
  EXPECT_EQ(cache.find(DiskCache::key_for({"a", "bc"})), std::nullopt);
}

TEST(Records, TellMachinesApart) {
  Machine smaller = host_machine();
  smaller.l2_bytes /= 2;
  EXPECT_NE(describe(smaller), describe(host_machine()));
  EXPECT_NE(describe(machine_named("x86-64-v3")), describe(machine_named("x86-64-v4")));
}

}  // namespace
}  // namespace opsmith::testing
