// Random graphs under the planner's schedule and under random ones, against the interpreter.
// OPSMITH_FUZZ_SEED and OPSMITH_FUZZ_COUNT choose the cases; a count of 1 prints its kernel.
#include <dlfcn.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "codegen/backend.h"
#include "execute/executable.h"
#include "execute/gpu_executable.h"
#include "graph/interpreter.h"
#include "random_kernel.h"
#include "runtime/runtime.h"

namespace opsmith::testing {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::stoull(text) : otherwise;
}

/// The host, or a lesser machine that it can stand in for. Tiny caches make small arrays tile.
Machine random_machine(Random& random) {
  Machine machine = machine_named(random.among<std::string>({"x86-64-v2", "x86-64-v3"}));
  if (!runs_on_host(machine) || random.one_in(2)) machine = host_machine();
  if (random.one_in(2)) {
    machine.l1_bytes = 1 << 9;
    machine.l2_bytes = 1 << 13;
    machine.last_level_bytes = machine.streaming_bytes = 1 << 15;
  }
  return machine;
}

bool raises_index_error(const auto& run) {
  try {
    run();
    return false;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Index) throw;
    return true;
  }
}

void compare_with_interpreter(const RandomKernel& kernel, const Graph& prepared, std::uint64_t seed,
                              const auto& executable) {
  if (setting("OPSMITH_FUZZ_COUNT", 0) == 1) {
    const Compilation& compiled = executable.compilation();
    std::cerr << compiled.source("graph") << compiled.explain() << compiled.source("loops");
  }
  const Arguments expected(kernel, seed);
  const Arguments actual(kernel, seed);
  const bool has_bad_index = raises_index_error([&] { interpret(prepared, expected.slots()); });
  const bool reports_bad_index = raises_index_error([&] { executable.run(actual.slots()); });
  // An index whose value is never used may go unchecked.
  if (has_bad_index) return;
  ASSERT_FALSE(reports_bad_index);
  for (const Stage& stage : kernel.graph.stages) {
    if (stage.slot < 0) continue;
    const std::vector<std::string> wanted = expected.elements(stage);
    const std::vector<std::string> got = actual.elements(stage);
    const auto [right, wrong] = std::ranges::mismatch(wanted, got);
    ASSERT_TRUE(right == wanted.end()) << "element " << right - wanted.begin() << " of argument "
                                       << stage.slot << " is " << *wrong << ", not " << *right;
  }
}

void compare_on_cpu(std::uint64_t seed, bool plans) {
  Random random(seed);
  const RandomKernel kernel = random_kernel(random);
  const Machine machine = random_machine(random);
  const Graph prepared = prepare(kernel.graph, machine);
  const Executable executable(kernel.graph, machine,
                              plans ? Schedules{} : Schedules{random_schedule(prepared, random)});
  compare_with_interpreter(kernel, prepared, seed, executable);
}

/// A kernel as portable C, built by the C compiler and loaded into this process.
class CLibrary {
 public:
  explicit CLibrary(Compilation compilation) : compilation_(std::move(compilation)) {
    const std::string stem = fmt::format("{}opsmith-fuzz-{}", ::testing::TempDir(), getpid());
    std::ofstream(stem + ".c") << compilation_.source("c");
    const std::string command = fmt::format(
        "{0} -std=c99 -O1 -ffp-contract=off -shared -fPIC -o '{1}.so' '{1}.c'", C_COMPILER, stem);
    // NOLINTNEXTLINE(bugprone-command-processor)
    if (std::system(command.c_str()) == 0) handle_.reset(dlopen((stem + ".so").c_str(), RTLD_NOW));
    for (const char* ending : {".c", ".so"}) std::filesystem::remove(stem + ending);
    if (!handle_) throw std::runtime_error("the C source does not build");
  }

  [[nodiscard]] const Compilation& compilation() const { return compilation_; }

  void run(const opsmith_slot* arguments) const {
    // Blocks of the very size that is asked for let ASan see any access beyond them.
    opsmith_runtime runtime = default_runtime();
    runtime.allocate = [](std::int64_t bytes) { return operator new(bytes, kAlignment); };
    runtime.release = [](void* memory) { operator delete(memory, kAlignment); };
    const auto entry = reinterpret_cast<opsmith_kernel>(
        dlsym(handle_.get(), entry_name(compilation_.program()).c_str()));
    opsmith_fault fault{};
    if (entry(&runtime, arguments, &fault) != OPSMITH_OK)
      throw index_error(compilation_.graph().sites.at(fault.site - 1), fault.index, fault.extent);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};

  Compilation compilation_;
  std::unique_ptr<void, int (*)(void*)> handle_{nullptr, dlclose};
};

void compare_as_c(std::uint64_t seed) {
  Random random(seed);
  const RandomKernel kernel = random_kernel(random);
  const Machine machine = machine_named("portable");
  const Graph prepared = prepare(kernel.graph, machine);
  const Schedules schedules =
      random.one_in(2) ? Schedules{} : Schedules{random_schedule(prepared, random)};
  compare_with_interpreter(kernel, prepared, seed, CLibrary({kernel.graph, machine, schedules}));
}

Schedule random_gpu_schedule(const Graph& graph, Random& random) {
  Schedule schedule;
  for (StageId id = 0; id < graph.size(); ++id) {
    if (random.one_in(2)) schedule.stored.push_back(id);
  }
  schedule.gpu = {.vector_bytes = random.among<int>({4, 16, 16}),
                  .row_terms = random.among<int>({1, 8, 32}),
                  .product_span = random.among<int>({0, 4, 8})};
  return schedule;
}

void compare_on_gpu(std::uint64_t seed, Device& device) {
  Random random(seed);
  const RandomKernel kernel = random_kernel(random);
  Gpu gpu = device.description();
  gpu.block_threads = gpu.most_threads = random.among<int>({1, 8, 32, 64, 256});
  const Graph prepared = prepare(kernel.graph, gpu);
  const GpuExecutable executable(
      kernel.graph, device, gpu, {},
      random.one_in(2) ? Schedules{} : Schedules{random_gpu_schedule(prepared, random)});
  compare_with_interpreter(kernel, prepared, seed, executable);
}

void fuzz(std::uint64_t usual_count, const std::function<void(std::uint64_t)>& compare) {
  const std::uint64_t first = setting("OPSMITH_FUZZ_SEED", 0);
  const std::uint64_t count = setting("OPSMITH_FUZZ_COUNT", usual_count);
  for (std::uint64_t seed = first; seed < first + count && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("OPSMITH_FUZZ_SEED=" + std::to_string(seed));
    EXPECT_NO_THROW(compare(seed));
  }
}

TEST(Fuzz, PlannedSchedules) {
  fuzz(400, [](std::uint64_t seed) { compare_on_cpu(seed, true); });
}

TEST(Fuzz, RandomSchedules) {
  fuzz(400, [](std::uint64_t seed) { compare_on_cpu(seed, false); });
}

// Threads share each seed, and so meet in the disk cache as well as in LLVM and the thread pool.
TEST(Fuzz, ManyThreadsAtOnce) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread(
        [] { fuzz(15, [](std::uint64_t seed) { compare_on_cpu(seed + 1'000'000, true); }); });
  }
}

TEST(Fuzz, PortableC) { fuzz(20, compare_as_c); }

TEST(Fuzz, OpenCl) {
  fuzz(12, [](std::uint64_t seed) { compare_on_gpu(seed, opencl_device()); });
}

// This program is linked with the stand-ins of tests/gpu, so the CUDA text runs on the host.
TEST(Fuzz, Cuda) {
  fuzz(25, [](std::uint64_t seed) { compare_on_gpu(seed, cuda_device()); });
}

}  // namespace
}  // namespace opsmith::testing
