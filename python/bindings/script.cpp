#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "graph.h"
#include "graph/script_builder.h"

namespace nb = nanobind;

namespace opsmith::python {
namespace {

struct BoundScript : ScriptBuilder {
  BoundScript(GraphBuilder& builder, std::string name)
      : ScriptBuilder(builder, std::move(name)), graph(builder) {}

  [[nodiscard]] OwnedExpr own(Expr e) const { return {graph.graph().pool, e}; }

  GraphBuilder& graph;
};

Error::Kind kind_named(std::string_view name) {
  using enum Error::Kind;
  if (name == "IndexError") return Index;
  if (name == "TypeError") return Type;
  if (name == "AssertionError") return Assertion;
  if (name == "NotImplementedError") return NotImplemented;
  return name == "ValueError" ? Value : Runtime;
}

}  // namespace

void bind_script(nb::module_& module) {
  using Self = BoundScript&;
  using Value = nb::handle;
  nb::class_<BoundScript>(module, "ScriptBuilder")
      .def(nb::init<GraphBuilder&, std::string>(), nb::keep_alive<1, 2>())
      .def_prop_ro("level", [](Self s) { return s.level(); })
      .def("adopt",
           [](Self s, std::string name, int source) { return s.adopt(std::move(name), source); })
      .def("declare",
           [](Self s, std::string name, std::string_view dtype, Value shape, int level) {
             return s.declare(std::move(name), dtype_named(dtype).value(), to_exprs(s.graph, shape),
                              level);
           })
      .def("rename", [](Self s, int array, std::string name) { s.rename(array, std::move(name)); })
      .def("checked",
           [](Self s, Value index, Value extent, int axis) {
             return s.own(s.checked(to_expr(s.graph, index), to_expr(s.graph, extent), axis));
           })
      .def("assign",
           [](Self s, int array, Value indices, Value value, int level) {
             s.assign(array, to_exprs(s.graph, indices), to_expr(s.graph, value), level);
           })
      .def("require",
           [](Self s, Value condition, std::string_view kind, std::string cause,
              std::string remedy) {
             s.require(to_expr(s.graph, condition), kind_named(kind), std::move(cause),
                       std::move(remedy));
           })
      .def("open_loop",
           [](Self s, std::string name, Value begin, Value end) {
             return s.own(
                 s.open_loop(std::move(name), to_expr(s.graph, begin), to_expr(s.graph, end)));
           })
      .def("open_branch",
           [](Self s, Value condition) { s.open_branch(to_expr(s.graph, condition)); })
      .def("otherwise", [](Self s) { s.otherwise(); })
      .def("open_region", [](Self s, bool repeats) { return s.open_region(repeats); })
      .def("exit", [](Self s, int label) { s.exit(label); })
      .def("is_empty", [](Self s) { return s.is_empty(); })
      .def("close", [](Self s) { s.close(); })
      .def("abandon", [](Self s) { s.abandon(); })
      .def("finish", [](Self s) { return s.finish(); });
}

}  // namespace opsmith::python
