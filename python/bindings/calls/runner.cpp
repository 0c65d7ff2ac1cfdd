#include "calls/runner.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <memory>
#include <utility>

#include "bindings.h"
#include "calls/waiting.h"
#include "compile/inspect.h"
#include "execute/executable.h"
#include "execute/timed_code.h"
#include "graph/builder.h"
#include "graph/interpreter.h"
#include "runtime/allocator.h"
#include "runtime/thread_pool.h"
#include "store/records.h"

namespace opsmith::python {

namespace nb = nanobind;
using namespace nb::literals;  // NOLINT(google-build-using-namespace)

namespace {

using OptionalText = std::optional<std::string>;

const Graph& graph_of(nb::handle builder) { return nb::cast<const GraphBuilder&>(builder).graph(); }

class Compiled final : public Runner {
 public:
  /// Nothing else may use the graph meanwhile.
  Compiled(nb::object builder, const OptionalText& machine, const OptionalText& schedule,
           bool reuse)
      : Runner(std::move(builder)), has_scripts_(!graph_of(graph()).scripts.empty()) {
    const Graph& source = graph_of(graph());
    // It owns all that it uses, as it may be left to finish by itself.
    run_compiler(source.size(), has_scripts_,
                 [made = executable_, source, machine, schedule, reuse] {
                   made->emplace(source, machine ? machine_named(*machine) : host_machine(),
                                 schedule ? parse_schedules(*schedule) : Schedules(),
                                 reuse ? Reuse::Stored : Reuse::Nothing);
                 });
    is_brief_ = executable().is_brief();
  }

  void run(const opsmith_slot* arguments) const override {
    if (is_brief_) return executable().run(arguments);
    // Only a script can run for longer than its arrays' sizes suggest.
    if (has_scripts_) return run_until_interrupted([&] { executable().run(arguments); });
    const Unlocked unlocked;
    executable().run(arguments);
  }

  [[nodiscard]] const Executable& executable() const { return executable_->value(); }

 private:
  std::shared_ptr<std::optional<Executable>> executable_ =
      std::make_shared<std::optional<Executable>>();
  bool has_scripts_;
  bool is_brief_ = false;
};

/// Runs a compiled kernel, and tells `observe` the seconds and the demand of each launch.
class Profiled final : public Runner {
 public:
  Profiled(const Compiled& compiled, nb::object observe)
      : Runner(compiled.graph()),
        compilation_(compiled.executable().compilation()),
        code_(compilation_),
        observe_(std::move(observe)) {}

  void run(const opsmith_slot* arguments) const override {
    std::vector<double> seconds;
    {
      const Unlocked unlocked;
      seconds = code_.run(arguments);
    }
    if (launches_.empty()) {
      auto launch = compilation_.program().launches.begin();
      for (const auto [read, written, operations] : demands(compilation_, arguments))
        launches_.append(nb::make_tuple(launch++->origin, read, written, operations));
    }
    observe_(seconds, launches_);
  }

 private:
  const Compilation& compilation_;
  TimedCode code_;
  nb::object observe_;
  mutable nb::list launches_;
};

nb::list outline_of(const Compiled& compiled) {
  nb::list nodes;
  for (const auto& [name, detail, launch, sources] : outline(compiled.executable().compilation()))
    nodes.append(nb::make_tuple(name, detail, launch, sources));
  return nodes;
}

// Keeps the GIL, which is all that guards the graph's pool of expressions.
class Interpreted final : public Runner {
 public:
  Interpreted(nb::object builder, Precision precision, std::uint64_t seed)
      : Runner(std::move(builder)), precision_(precision), seed_(seed) {}

  void run(const opsmith_slot* arguments) const override {
    interpret(graph_of(graph()), arguments, precision_, seed_, run_signal_handlers);
  }

 private:
  Precision precision_;
  std::uint64_t seed_;
};

}  // namespace

double Runner::time(const opsmith_slot* arguments, int repeats) const {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) run(arguments);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void bind_runners(nb::module_& module) {
  module.attr("SOURCE_FORMS") = std::vector<std::string>(kSourceForms.begin(), kSourceForms.end());
  nb::class_<Runner>(module, "Runner").def_prop_ro("graph", &Runner::graph);
  nb::class_<Compiled, Runner>(module, "Executable")
      .def(nb::init<nb::object, const OptionalText&, const OptionalText&, bool>(), "graph"_a,
           "machine"_a = nb::none(), "schedule"_a = nb::none(), "reuse"_a = true)
      .def_prop_ro("processor",
                   [](const Compiled& self) { return describe(self.executable().machine()); })
      .def("source", [](const Compiled& self,
                        std::string_view form) { return self.executable().source(form); })
      .def("explain", [](const Compiled& self) { return self.executable().explain(); })
      .def("outline", outline_of);
  nb::class_<Profiled, Runner>(module, "Profiler")
      .def(nb::init<const Compiled&, nb::object>(), nb::keep_alive<1, 2>());
  nb::enum_<Precision>(module, "Precision")
      .value("DECLARED", Precision::Declared)
      .value("FLOAT64", Precision::Float64)
      .value("DISTURBED", Precision::Disturbed);
  nb::class_<Interpreted, Runner>(module, "Interpreter")
      .def(nb::init<nb::object, Precision, std::uint64_t>(), "graph"_a,
           "precision"_a = Precision::Declared, "seed"_a = 0);

  nb::class_<AllocatorStats>(module, "AllocatorStats")
      .def_ro("live_bytes", &AllocatorStats::live_bytes)
      .def_ro("peak_bytes", &AllocatorStats::peak_bytes)
      .def_ro("cached_bytes", &AllocatorStats::cached_bytes);
  module.def("allocator_stats", allocator_stats);
  module.def("reset_peak", reset_peak);
  module.def("thread_count", thread_count);
}

}  // namespace opsmith::python
