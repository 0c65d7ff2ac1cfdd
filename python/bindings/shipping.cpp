#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "bindings.h"
#include "calls/runner.h"
#include "codegen/digest.h"
#include "codegen/target.h"
#include "export/export.h"
#include "graph.h"
#include "graph/serialise.h"
#include "ir/tape.h"
#include "store/disk_cache.h"
#include "store/files.h"
#include "store/records.h"
#include "tune/propose.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace opsmith::python {
namespace {

using OptionalText = std::optional<std::string>;

/// The array in one slot.
struct Argument {
  int slot = 0;
  std::string name;
  std::string_view dtype;
  std::vector<OwnedExpr> shape;
  std::vector<OwnedExpr> strides;
  bool is_input = false;
  bool is_output = false;
};

std::vector<OwnedExpr> owned(const Graph& graph, std::span<const Expr> values) {
  std::vector<OwnedExpr> all;
  for (Expr value : values) all.push_back({graph.pool, value});
  return all;
}

std::vector<Argument> arguments_of(const GraphBuilder& builder) {
  const Graph& graph = builder.graph();
  std::vector<Argument> arguments;
  std::map<int, std::size_t> positions;
  for (const Stage& stage : graph.stages) {
    if (stage.slot < 0) continue;
    const auto [position, is_new] = positions.emplace(stage.slot, arguments.size());
    if (is_new) {
      arguments.push_back({stage.slot, stage.name, name_of(stage.dtype),
                           owned(graph, stage.shape()), owned(graph, stage.strides),
                           stage.kind == StageKind::Input});
    }
    arguments[position->second].is_output |= stage.is_output();
  }
  return arguments;
}

std::vector<std::int64_t> evaluate(const GraphBuilder& builder, nb::handle values,
                                   const std::vector<std::int64_t>& slots) {
  ensure(std::ssize(slots) == builder.graph().slot_count, "a value for each slot");
  const Tape tape(to_exprs(builder, values));
  std::vector<std::int64_t> results(tape.size());
  tape.evaluate(reinterpret_cast<const opsmith_slot*>(slots.data()),
                reinterpret_cast<Scalar*>(results.data()));
  return results;
}

Processor processor_named(const OptionalText& name) {
  if (name == "cuda") return Gpu::typical(Gpu::Language::Cuda);
  if (name == "opencl") return Gpu::typical(Gpu::Language::OpenCl);
  return name ? machine_named(*name) : host_machine();
}

nb::str to_path(const std::string& path) {
  return nb::steal<nb::str>(PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path)));
}

void bind_stored_graphs(nb::module_& module) {
  nb::class_<Argument>(module, "Argument")
      .def_ro("slot", &Argument::slot)
      .def_ro("name", &Argument::name)
      .def_ro("dtype", &Argument::dtype)
      .def_ro("shape", &Argument::shape, nb::rv_policy::copy)
      .def_ro("strides", &Argument::strides, nb::rv_policy::copy)
      .def_ro("is_input", &Argument::is_input)
      .def_ro("is_output", &Argument::is_output);
  nb::borrow<nb::class_<GraphBuilder>>(nb::type<GraphBuilder>())
      .def("arguments", arguments_of)
      .def("evaluate", evaluate)
      .def(
          "write",
          [](const GraphBuilder& self, nb::handle roots) {
            return write_graph(self.graph(), to_exprs(self, roots));
          },
          "roots"_a = nb::tuple())
      .def("fingerprint", [](const GraphBuilder& self) {
        return digest({meaning_of(write_graph(self.graph()))});
      });
  module.def("read_graph", [](std::string_view text) {
    StoredGraph stored = read_graph(text);
    const std::vector<OwnedExpr> roots = owned(stored.graph, stored.roots);
    return nb::make_tuple(GraphBuilder(std::move(stored.graph)), roots);
  });
}

void bind_store(nb::module_& module) {
  nb::class_<DiskCache>(module, "DiskCache")
      .def(nb::init<>())
      .def_prop_ro("folder", [](const DiskCache& self) { return to_path(self.folder()); })
      .def_prop_ro("limit", &DiskCache::limit)
      .def_prop_ro("is_usable", &DiskCache::is_usable)
      .def("clear", &DiskCache::clear)
      .def("usage", [](const DiskCache& self) {
        const auto [entries, bytes] = self.usage();
        return std::pair(entries, bytes);
      });
  module.def("cache_folder", [] { return to_path(cache_folder()); });
  module.def("records_folder", [] { return to_path(records_folder()); });
  module.def("record_file_name", record_file_name);
  module.def("other_records", other_records);
  module.def("recorded_schedule",
             [](std::string_view graph, std::string_view processor, int threads) {
               const Schedules schedules = recorded_schedules(graph, processor, threads);
               return schedules.empty() ? OptionalText() : to_string(schedules);
             });
  module.def(
      "describe_processor",
      [](const OptionalText& name) { return describe(processor_named(name)); }, "name"_a.none());
}

/// Runs nothing, and shows Python the slots of the call.
class Observer final : public Runner {
 public:
  Observer(nb::object builder, nb::object observe)
      : Runner(std::move(builder)), observe_(std::move(observe)) {}

  void run(const opsmith_slot* arguments) const override {
    nb::list slots;
    const int count = nb::cast<const GraphBuilder&>(graph()).graph().slot_count;
    for (int slot = 0; slot < count; ++slot) slots.append(arguments[slot].integer);
    observe_(slots);
  }

 private:
  nb::object observe_;
};

double time_runs(const Runner& runner, const std::vector<std::int64_t>& slots, int repeats) {
  ensure(std::ssize(slots) == nb::cast<const GraphBuilder&>(runner.graph()).graph().slot_count,
         "a value for each slot");
  return runner.time(reinterpret_cast<const opsmith_slot*>(slots.data()), repeats);
}

void bind_tuning(nb::module_& module) {
  nb::class_<Observer, Runner>(module, "Observer").def(nb::init<nb::object, nb::object>());
  nb::borrow<nb::class_<Runner>>(nb::type<Runner>()).def("time", time_runs);
  module.def(
      "moves_for",
      [](const GraphBuilder& builder, const OptionalText& processor) {
        return moves_for(builder.graph(), processor_named(processor));
      },
      "graph"_a, "processor"_a.none());
  module.def(
      "propose",
      [](std::string_view graph, const OptionalText& processor, std::string_view parent,
         std::string_view move, std::uint64_t seed) {
        const Schedules child = propose(read_graph(graph).graph, processor_named(processor),
                                        parse_schedules(parent), move, seed);
        return child.empty() ? OptionalText() : to_string(child);
      },
      "graph"_a, "processor"_a.none(), "parent"_a, "move"_a, "seed"_a);
}

void bind_export(nb::module_& module) {
  using Kind = CParameter::Kind;
  nb::class_<CParameter> parameter(module, "CParameter");
  nb::enum_<Kind>(parameter, "Kind")
      .value("INPUT", Kind::Input)
      .value("UPDATE", Kind::Update)
      .value("OUTPUT", Kind::Output)
      .value("SCALAR", Kind::Scalar)
      .value("SIZE", Kind::Size);
  parameter.def("__init__", [](CParameter* self, Kind kind, std::string name,
                               std::string_view dtype, int slot, bool is_complex) {
    new (self) CParameter{kind, std::move(name), dtype_named(dtype).value(), slot, is_complex};
  });
  module.def(
      "export_kernel",
      [](std::string_view graph, const OptionalText& processor, const OptionalText& schedule,
         std::string name, std::vector<CParameter> parameters,
         const std::vector<std::pair<int, nb::bytes>>& tables) {
        ExportedFunction function{std::move(name), std::move(parameters)};
        for (const auto& [slot, bytes] : tables)
          function.tables.push_back({slot, {bytes.c_str(), bytes.size()}});
        nb::list files;
        for (const auto& [file, contents] : export_kernel(
                 graph, processor_named(processor),
                 schedule ? parse_schedules(*schedule) : Schedules(), std::move(function)))
          files.append(nb::make_tuple(file, nb::bytes(contents.data(), contents.size())));
        return files;
      },
      "graph"_a, "processor"_a.none(), "schedule"_a.none(), "name"_a, "parameters"_a, "tables"_a);
}

}  // namespace

void bind_shipping(nb::module_& module) {
  bind_stored_graphs(module);
  bind_store(module);
  bind_tuning(module);
  bind_export(module);
}

}  // namespace opsmith::python
