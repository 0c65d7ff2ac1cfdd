#include "execute/timed_code.h"

#include <chrono>

#include "codegen/backend.h"
#include "runtime/runtime.h"

namespace opsmith {
namespace {

// A mark is an empty launch with a negative number of tasks, which says whose turn it is. It
// reaches the clock through `parallel_for`, so the code generator need not know of profiles.

void add_marks(Block& block, int launches) {
  Block marked;
  for (Stmt& stmt : block) {
    match(stmt, [&](auto& s) {
      if constexpr (requires { s.body; }) add_marks(s.body, launches);
    });
    const auto* run = std::get_if<Run>(&stmt);
    if (run != nullptr) marked.emplace_back(Run{launches + run->launch});
    marked.push_back(std::move(stmt));
    if (run != nullptr) marked.emplace_back(Run{2 * launches});
  }
  block = std::move(marked);
}

Image timed_image(const Compilation& compilation) {
  Program program = compilation.legal_program();
  ExprPool& pool = *compilation.graph().pool;
  const auto launches = static_cast<int>(program.launches.size());
  for (int turn = 0; turn <= launches; ++turn) {
    program.launches.push_back({pool.variable(DType::Index, {"task"}), pool.index(-1 - turn),
                                pool.boolean(true), pool.index(0)});
  }
  add_marks(program.host, launches);
  return link_image(
      generate_code(program, std::get<Machine>(compilation.processor()), CodeForm::Object),
      entry_name(program));
}

struct Stopwatch {
  std::vector<double> seconds;
  std::size_t turn = 0;
  std::chrono::steady_clock::time_point since{};

  void pass_to(std::size_t next) {
    const auto now = std::chrono::steady_clock::now();
    seconds[turn] += std::chrono::duration<double>(now - since).count();
    since = now;
    turn = next;
  }
};

thread_local Stopwatch* stopwatch = nullptr;

std::int32_t run_or_mark(opsmith_tasks tasks, void* closure, std::int64_t count) {
  if (count >= 0) return default_runtime().parallel_for(tasks, closure, count);
  stopwatch->pass_to(-1 - count);
  return OPSMITH_OK;
}

}  // namespace

TimedCode::TimedCode(const Compilation& compilation)
    : launches_(compilation.program().launches.size()), code_(timed_image(compilation)) {}

std::vector<double> TimedCode::run(const opsmith_slot* arguments) const {
  opsmith_runtime runtime = default_runtime();
  runtime.parallel_for = run_or_mark;
  opsmith_fault fault{};
  Stopwatch own{std::vector<double>(launches_ + 1), launches_, std::chrono::steady_clock::now()};
  stopwatch = &own;
  const std::int32_t status = code_.entry()(&runtime, arguments, &fault);
  own.pass_to(launches_);
  stopwatch = nullptr;
  if (status != OPSMITH_OK) {
    throw Error(Error::Kind::Runtime, "the kernel failed while it was being timed",
                "profile it while nothing else changes its arrays or takes the memory");
  }
  return std::move(own.seconds);
}

}  // namespace opsmith
