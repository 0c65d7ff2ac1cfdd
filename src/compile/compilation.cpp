#include "compile/compilation.h"

#include <fmt/format.h>

#include <utility>

#include "codegen/backend.h"
#include "codegen/print_c.h"
#include "codegen/target.h"
#include "export/embedded.h"
#include "gpu/lower.h"
#include "graph/cut.h"
#include "graph/parts.h"
#include "graph/passes.h"
#include "ir/print.h"
#include "lower/lower.h"
#include "poly/poly.h"
#include "schedule/explain.h"
#include "schedule/planner.h"
#include "script/lower.h"

namespace opsmith {
namespace {

using Explanation = std::function<std::string()>;

Schedule plan(const Graph& part, const Processor& processor) {
  if (!part.scripts.empty()) return {};
  const auto* machine = std::get_if<Machine>(&processor);
  return machine != nullptr ? plan_schedule(part, *machine) : plan_gpu_schedule(part);
}

Explanation lower_part(const Graph& part, const Schedule& schedule, const Processor& processor,
                       ProgramBuilder& builder) {
  const auto* gpu = std::get_if<Gpu>(&processor);
  const std::size_t before = builder.program.launches.size();
  check_shapes(schedule);
  if (!part.scripts.empty()) {
    const Graph scheduled = schedule_loops(part, schedule.loops, gpu != nullptr);
    const int threads = gpu != nullptr ? block_threads(*gpu, schedule.gpu) : 0;
    return [text = lower_script(scheduled, arithmetic_of(processor), threads, schedule.loops,
                                builder)] { return text; };
  }
  if (gpu != nullptr) return [text = lower(part, schedule, *gpu, builder)] { return text; };
  Graph scheduled = scheduled_graph(part, schedule);
  lower(scheduled, schedule.groups, std::get<Machine>(processor), builder);
  return [scheduled = std::move(scheduled), groups = schedule.groups, before] {
    return explain(scheduled, groups, before);
  };
}

}  // namespace

// A GPU's thread has the arithmetic of a CPU with no vectors.
Machine arithmetic_of(const Processor& processor) {
  if (const auto* machine = std::get_if<Machine>(&processor)) return *machine;
  return {.has_vectors = false, .has_fma = true, .converts_float16 = true};
}

Graph prepare(const Graph& graph, const Processor& processor) {
  if (!graph.scripts.empty()) return graph;
  const Machine machine = arithmetic_of(processor);
  Graph prepared = machine.has_fma ? fuse_multiply_adds(graph) : graph;
  if (std::holds_alternative<Machine>(processor))
    prepared = cut_exact_scatters(std::move(prepared));
  return pack_integer_products(std::move(prepared), machine.dot);
}

std::vector<Graph> prepare_parts(const Graph& graph, const Processor& processor) {
  if (graph.scripts.empty()) return {prepare(graph, processor)};
  std::vector<Graph> parts = split_at_scripts(raise_loops(graph));
  for (Graph& part : parts) part = prepare(part, processor);
  return parts;
}

Compilation::Compilation(Graph graph, Processor processor, Schedules schedules)
    : graph_(std::move(graph)), processor_(std::move(processor)), schedules_(std::move(schedules)) {
  const std::vector<Graph> parts = prepare_parts(graph_, processor_);
  if (schedules_.empty()) {
    for (const Graph& part : parts) schedules_.push_back(plan(part, processor_));
  }
  if (schedules_.size() != parts.size()) {
    throw Error(Error::Kind::Value,
                fmt::format("the kernel has {} parts, and its schedule has {}", parts.size(),
                            schedules_.size()),
                "use a schedule made for this kernel, or let the compiler choose one");
  }
  const std::vector<std::vector<int>> spent = last_used_slots(parts, graph_.slot_count);
  ProgramBuilder builder(graph_);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    explanations_.push_back(lower_part(parts[i], schedules_[i], processor_, builder));
    for (const int slot : spent[i]) builder.release_slot(slot);
  }
  program_ = builder.finish();
}

Program Compilation::legal_program() const { return legalise(program_, arithmetic_of(processor_)); }

std::string Compilation::source(std::string_view form) const {
  if (form == "schedule") return to_string(schedules_);
  if (form == "loops") return to_string(program_);
  if (form == "graph") return to_string(prepare(graph_, processor_));
  const auto* machine = std::get_if<Machine>(&processor_);
  if (form == "llvm" || form == "asm") {
    if (machine == nullptr) return Compilation(graph_, host_machine()).source(form);
    return generate_code(legal_program(), *machine,
                         form == "llvm" ? CodeForm::LlvmText : CodeForm::Assembly);
  }
  if (form == "c") {
    if (machine != nullptr && !machine->has_vectors)
      return fmt::format("{}\n{}", abi_source(), print_c(legal_program()));
    return Compilation(graph_, machine_named("portable")).source(form);
  }
  if (form == "cuda" || form == "opencl") {
    const auto language = form == "cuda" ? Gpu::Language::Cuda : Gpu::Language::OpenCl;
    if (machine == nullptr && std::get<Gpu>(processor_).language == language)
      return print_gpu(legal_program(), language).text;
    return Compilation(graph_, Gpu::typical(language)).source(form);
  }
  throw Error(Error::Kind::Value, fmt::format("there is no source form '{}'", form),
              fmt::format("use one of {}", fmt::join(kSourceForms, ", ")));
}

std::string Compilation::explain() const {
  const auto* machine = std::get_if<Machine>(&processor_);
  std::string text =
      fmt::format("{}: {} for {}\n", on_one_line(graph_.name),
                  counted(program_.launches.size(), "launch", "launches"),
                  machine != nullptr
                      ? fmt::format("{} ({}-bit vectors)", machine->cpu, machine->vector_bytes * 8)
                      : std::get<Gpu>(processor_).name);
  for (const Explanation& explanation : explanations_) text += explanation();
  return text;
}

}  // namespace opsmith
