#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "composite/build.h"
#include "graph.h"

namespace nb = nanobind;

namespace opsmith::python {
namespace {

using composite::Array;
using composite::Description;

nb::list describe(const std::vector<composite::Tensor>& tensors) {
  nb::list described;
  for (const composite::Tensor& tensor : tensors)
    described.append(nb::make_tuple(tensor.name, name_of(tensor.type), tensor.shape));
  return described;
}

/// Python has an Array as (dtype, shape, parts).
nb::tuple to_python(const GraphBuilder& builder, const Array& array) {
  nb::list parts;
  for (Expr part : array.parts) parts.append(OwnedExpr{builder.graph().pool, part});
  return nb::make_tuple(name_of(array.type), array.shape, parts);
}

Array from_python(const GraphBuilder& builder, nb::handle array) {
  Exprs parts = to_exprs(builder, array[2]);
  const std::optional<DType> real = dtype_named(nb::cast<std::string>(array[0]));
  const composite::ElementType type{real.value_or(parts[0].dtype()), !real};
  return {nb::cast<composite::Shape>(array[1]), type, std::move(parts)};
}

nb::tuple build(const Description& graph, GraphBuilder& builder, nb::handle inputs,
                nb::handle translate) {
  std::vector<Array> values;
  for (const nb::handle input : inputs) values.push_back(from_python(builder, input));
  const auto scripts = [&](const std::string& source, std::span<const Array> operands,
                           const std::string& place) {
    nb::list arrays;
    for (const Array& operand : operands) arrays.append(to_python(builder, operand));
    return from_python(builder, translate(source, arrays, place));
  };
  const composite::Outcome outcome = composite::build(graph, builder, std::move(values), scripts);
  nb::list outputs;
  for (const auto& [value, assigned] : outcome.outputs)
    outputs.append(assigned ? nb::cast(*assigned) : to_python(builder, value));
  const nb::dict updates;
  for (const auto& [input, value] : outcome.updates)
    updates[nb::cast(input)] = to_python(builder, value);
  return nb::make_tuple(outputs, updates);
}

}  // namespace

void bind_composite(nb::module_& module) {
  module.attr("MAX_COMPOSITE_BYTES") = composite::kMaxBytes;
  nb::class_<Description>(module, "Composite")
      .def("__init__",
           [](Description* self, const nb::bytes& text, std::string_view source) {
             new (self) Description(composite::parse({text.c_str(), text.size()}, source));
           })
      .def_ro("name", &Description::name)
      .def_prop_ro("inputs", [](const Description& self) { return describe(self.inputs); })
      .def_prop_ro("outputs", [](const Description& self) { return describe(self.outputs); })
      .def("build", build);
}

}  // namespace opsmith::python
