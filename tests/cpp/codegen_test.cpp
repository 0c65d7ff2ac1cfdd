// Lowering and code generation: the loops, the instructions, and how compiled code fails.
#include <elf.h>

#include <cstring>

#include "codegen/backend.h"
#include "execute/executable.h"
#include "lower/lower.h"
#include "runtime/allocator.h"
#include "schedule/planner.h"
#include "sketch.h"

namespace opsmith::testing {
namespace {

using enum DType;

/// A Store, and what it is inside.
struct Site {
  Store store;
  int loops = 0;
  bool is_in_branch = false;
};

void find_stores(const Block& block, Site around, std::vector<Site>& found) {
  for (const Stmt& stmt : block) {
    match(
        stmt,
        [&](const Loop& loop) {
          find_stores(loop.body, {{}, around.loops + 1, around.is_in_branch}, found);
        },
        [&](const If& test) { find_stores(test.body, {{}, around.loops, true}, found); },
        [&](const Store& store) { found.push_back({store, around.loops, around.is_in_branch}); },
        [](const auto&) {});
  }
}

std::vector<Site> stores_of(const Program& program) {
  std::vector<Site> found;
  for (const Launch& launch : program.launches) find_stores(launch.body, {}, found);
  return found;
}

template <typename T>
T read_at(const std::string& bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, &bytes.at(offset), sizeof value);
  return value;
}

/// The symbols that an ELF object shares with others. Those that it only needs start with '?'.
std::vector<std::string> global_symbols(const std::string& object) {
  const auto header = read_at<Elf64_Ehdr>(object, 0);
  const auto section = [&](std::size_t number) {
    return read_at<Elf64_Shdr>(object, header.e_shoff + number * header.e_shentsize);
  };
  std::vector<std::string> names;
  for (unsigned number = 0; number < header.e_shnum; ++number) {
    const Elf64_Shdr table = section(number);
    if (table.sh_type != SHT_SYMTAB) continue;
    for (std::size_t at = 0; at < table.sh_size; at += table.sh_entsize) {
      const auto symbol = read_at<Elf64_Sym>(object, table.sh_offset + at);
      if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) continue;
      const std::string name = &object.at(section(table.sh_link).sh_offset + symbol.st_name);
      names.push_back(symbol.st_shndx == SHN_UNDEF ? '?' + name : name);
    }
  }
  return names;
}

class Code : public SketchTest, public ::testing::WithParamInterface<const char*> {
 protected:
  const std::string name = GetParam();
  const Machine machine = machine_named(name);

  /// The graph exactly as it was built: no product has been fused.
  [[nodiscard]] Program lowered() const {
    const Schedule schedule = plan_schedule(graph, machine);
    ProgramBuilder program(graph);
    lower(scheduled_graph(graph, schedule), schedule.groups, machine, program);
    return program.finish();
  }
  [[nodiscard]] std::string generated(CodeForm form) const {
    return generate_code(legalise(lowered(), machine), machine, form);
  }
  /// The one of these that is for this machine.
  [[nodiscard]] const char* pick(const char* sse, const char* avx2, const char* avx512,
                                 const char* neon) const {
    if (name == "aarch64") return neon;
    return name == "x86-64-v2" ? sse : (name == "x86-64-v3" ? avx2 : avx512);
  }
};

INSTANTIATE_TEST_SUITE_P(, Code, each_machine, machine_label);

TEST_P(Code, TheInteriorOfAPadHasNoConditions) {
  const Array x = input({axis(30), axis(500)});
  const Expr i = axis(34);
  const Expr j = axis(506);
  const Expr inside = le(2, i) & lt(i, 32) & le(3, j) & lt(j, 503);
  result(map({i, j}, builder.choose(inside, x(i - 2, j - 3), pool.real(F32, 0))));
  const auto is_plain_copy = [](const Site& site) {
    const Expr value = site.store.value;
    return site.loops == 2 && !site.is_in_branch && site.store.predicate.is(1) &&
           value.op() == Op::Load && value.arg(0).is(1) && value.lanes() > 1;
  };
  const Program program = lowered();
  EXPECT_TRUE(std::ranges::any_of(stores_of(program), is_plain_copy)) << to_string(program);
}

TEST_P(Code, ContiguousAxesBecomeOneLoop) {
  const Exprs axes{axis(64), axis(7), axis(3)};
  result(map(axes, graph.read(input(axes).id, axes) + 1));
  const Program program = lowered();
  const std::vector<Site> stores = stores_of(program);
  ASSERT_FALSE(stores.empty());
  for (const Site& site : stores) {
    EXPECT_LE(site.loops, 1) << to_string(program);
    EXPECT_GE(site.store.value.lanes() * size_of(F32), machine.vector_bytes) << to_string(program);
  }
}

TEST_P(Code, UsesTheWidestRegistersAndFma) {
  const Expr i = axis(4096);
  const Array x = input({i});
  result(map({i}, x(i) * x(i) + 1));
  const std::string assembly = Executable(graph, machine).source("asm");
  EXPECT_TRUE(mentions(assembly, pick("%xmm", "%ymm", "%zmm", ".4s")));
  EXPECT_TRUE(mentions(assembly, pick("mulps", "vfmadd", "vfmadd", "fmla")));
  EXPECT_FALSE(mentions(assembly, pick("%ymm", "%zmm", "mulps", "fmul")));
}

TEST_P(Code, FormsNoFmaOfItsOwn) {
  const Expr i = axis(4096);
  const Array x = input({i});
  result(map({i}, x(i) * x(i) + 1));
  EXPECT_TRUE(mentions(generated(CodeForm::Assembly), name == "aarch64" ? "fmul" : "mulps"));
}

TEST_P(Code, ConvertsFloat16InHardwareWhereThereIsAny) {
  const Expr i = axis(4096);
  result(map({i}, cast(F16, cast(F32, input({i}, F16)(i)) / 3)));
  const std::string assembly = generated(CodeForm::Assembly);
  for (const char* instruction :
       name == "aarch64" ? std::vector{"fcvtl", "fcvtn"} : std::vector{"vcvtph2ps", "vcvtps2ph"}) {
    EXPECT_EQ(bool(mentions(assembly, instruction)), name != "x86-64-v2") << assembly;
  }
}

TEST_P(Code, MultipliesBytesWithDotProductInstructions) {
  const Expr i = axis(48);
  const Expr j = axis(64);
  const Expr k = axis(64);
  const Expr a = cast(I32, input({i, k}, U8)(i, k));
  const Expr b = cast(I32, input({k, j}, I8)(k, j));
  result(reduce({i, j}, k, Combiner::Sum, a * b));
  if (name == "aarch64") {
    EXPECT_TRUE(
        mentions(Executable(graph, machine_named("aarch64-dotprod")).source("asm"), "sdot"));
    return;
  }
  const std::string assembly = Executable(graph, machine).source("asm");
  EXPECT_TRUE(mentions(assembly, "pmaddwd"));
  EXPECT_FALSE(mentions(assembly, "pmulld"));

  if (name == "x86-64-v2") return;
  Machine newer = machine;
  newer.cpu = name == "x86-64-v3" ? "alderlake" : "icelake-server";
  newer.features = name == "x86-64-v3" ? "+avxvnni" : "+avx512vnni";
  newer.dot = DotKind::MixedBytes;
  EXPECT_TRUE(mentions(Executable(graph, newer).source("asm"), "vpdpbusd"));
}

TEST_P(Code, NeedsNoSymbolFromOutside) {
  // Each of these tempts LLVM to call the C library or the compiler's.
  const Expr n = builder.size("n", 1000);
  const Expr i = axis(n);
  const Expr wide = input({i}, F64)(i);
  const Expr whole = input({i}, I64)(i);
  const Array half = input({i}, F16);
  for (const Expr value :
       {cast(F16, wide), cast(BF16, wide), cast(F64, half(i)), cast(F16, whole), cast(U64, wide),
        unary(Op::Rint, wide), unary(Op::Floor, wide), max(wide, wide * wide + 1),
        floor_div(whole, whole + 3), call(MathFunction::Sin, {wide}),
        call(MathFunction::Fmod, {wide, wide + 1}), half(builder.checked(whole, n, 0, true))}) {
    result(map({i}, value));
  }
  result(map({axis(5000)}, pool.integer(U8, 0)));
  const Expr j = axis(100'000);
  const Array running = cumulative_sum({j}, 0, cast(F32, j));
  result(reduce({}, j, Combiner::Sum, running(j) / running(99'999 - j)));
  EXPECT_EQ(global_symbols(generated(CodeForm::Object)),
            std::vector<std::string>{"opsmith_sketch"});
}

class Memory : public SketchTest {
 protected:
  /// A chain of stencils, all stored, each with a nest of its own.
  Memory() {
    StageId last = input({axis(10'000)}).id;
    for (int step = 1; step <= 6; ++step) {
      const Array before{graph, last};
      const Expr i = axis(10'000 - step);
      last = map({i}, before(i + 1) - before(i)).id;
      nests.push_back({{{last, {0}}}});
      stored.push_back(last);
    }
    result({graph, last});
  }

  [[nodiscard]] Program lowered(const std::vector<Group>& groups) const {
    return Compilation(graph, machine_named("x86-64-v3"), {{stored, {}, groups}}).program();
  }

  std::vector<StageId> stored;
  std::vector<Nest> nests;
};

TEST_F(Memory, AChainOfTilesNeedsScratchForTwo) {
  const Program program = lowered({{nests, {{stored.back(), 0, 1000}}}});
  EXPECT_EQ(program.launches.at(0).scratch_bytes.as_int().value() / (1000 * sizeof(float)), 2);
  EXPECT_TRUE(program.arena_bytes.is(0));
}

TEST_F(Memory, AChainOfLaunchesNeedsTwoWholeArrays) {
  std::vector<Group> groups;
  groups.reserve(nests.size());
  for (const Nest& nest : nests) groups.push_back({{nest}});
  EXPECT_EQ(lowered(groups).arena_bytes.as_int().value() / (10'000 * sizeof(float)), 2);
}

/// Long enough to be shared among threads, and not a whole number of vectors.
class Faults : public SketchTest {
 protected:
  static constexpr int kCount = 100'003;
  static constexpr int kExtent = 50;

  const Expr i = axis(kCount);
  const Array table = input({axis(kExtent)});
  const Array places = input({i}, I64);

  Expr checked_place() {
    builder.set_location({"model.py", 7});
    const Expr place = builder.checked(places(i), pool.index(kExtent), 0, true);
    builder.set_location({"model.py", 8});
    return place;
  }

  void expect_bad_indices_to_be_reported() const {
    const Executable executable(graph);
    std::vector<float> source(kExtent);
    std::vector<float> output(kCount);
    std::vector<std::int64_t> indices(kCount, kExtent - 1);
    const auto run = [&] { executable.run(slots(source, indices, output).data()); };
    for (const int position : {0, kCount / 2, kCount - 1}) {
      for (const std::int64_t index : {50L, -51L, 1L << 32, INT64_MAX, INT64_MIN}) {
        indices[position] = index;
        const std::string message = "index " + std::to_string(index) +
                                    " is out of bounds for axis 0 with size 50\n  at model.py:7";
        EXPECT_TRUE(fails(Error::Kind::Index, message, run)) << "at " << position;
      }
      indices[position] = -kExtent;
    }
    EXPECT_NO_THROW(run());
  }
};

TEST_F(Faults, AGatherNamesItsBadIndex) {
  result(map({i}, table(checked_place())));
  expect_bad_indices_to_be_reported();
}

TEST_F(Faults, AScatterNamesItsBadIndex) {
  result(add_at(table, i, checked_place(), cast(F32, i)));
  expect_bad_indices_to_be_reported();
}

TEST_F(Faults, AKernelThatFailsGivesItsMemoryBack) {
  const Array running = cumulative_sum({i}, 0, table(checked_place()));
  result(map({i}, running(kCount - 1 - i)));
  reset_peak();
  const std::int64_t before = allocator_stats().live_bytes;
  expect_bad_indices_to_be_reported();
  EXPECT_GT(allocator_stats().peak_bytes, before);
  EXPECT_EQ(allocator_stats().live_bytes, before);
}

using Running = SketchTest;

TEST_F(Running, AnImpossibleIntermediateIsAMemoryError) {
  const Expr n = builder.size("n", 1000);
  const Expr i = axis(n);
  const Array running = cumulative_sum({i}, 0, cast(F64, i));
  result(reduce({}, i, Combiner::Sum, running(i) * running(n - 1 - i)));
  const Executable executable(graph);
  std::vector<double> total(1);
  EXPECT_TRUE(fails(Error::Kind::Memory, "'sketch'",
                    [&] { executable.run(slots(kMaxSymbolicSize, total).data()); }));
  executable.run(slots(4, total).data());
  EXPECT_EQ(total[0], 6);
}

TEST_F(Running, CodeForAnotherProcessorIsRefused) {
  result(map({}, pool.real(F32, 1)));
  const Machine arm = machine_named("aarch64");
  const Executable executable(graph, runs_on_host(arm) ? machine_named("x86-64-v3") : arm);
  std::vector<float> output(1);
  EXPECT_TRUE(fails(Error::Kind::NotImplemented, "cannot run code for",
                    [&] { executable.run(slots(output).data()); }));
}

}  // namespace
}  // namespace opsmith::testing
