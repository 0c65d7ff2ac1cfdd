#include "grad/gradient.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace nb = nanobind;

namespace opsmith::python {
namespace {

using Stages = std::vector<StageId>;

Gradients differentiate_stages(GraphBuilder& builder, const Stages& sources,
                               const std::vector<std::pair<StageId, StageId>>& pairs,
                               const std::vector<std::tuple<Stages, Stages, nb::object>>& given) {
  std::vector<Seed> seeds;
  seeds.reserve(pairs.size());
  for (const auto& [result, cotangent] : pairs) seeds.push_back({result, cotangent});
  std::vector<CustomRule> rules;
  for (const auto& [inputs, outputs, function] : given) {
    CustomRule& rule = rules.emplace_back(CustomRule{inputs, outputs, nullptr});
    if (function.is_none()) continue;
    rule.pull_back = [callable = nb::handle(function)](const Gradients& cotangents,
                                                       const std::vector<bool>& wanted) {
      return nb::cast<Gradients>(callable(cotangents, wanted));
    };
  }
  return differentiate(builder, sources, seeds, rules);
}

}  // namespace

void bind_gradient(nb::module_& module) {
  module.def("alias", [](GraphBuilder& builder, StageId id) { return builder.alias(id); });
  module.def("differentiate", differentiate_stages);
}

}  // namespace opsmith::python
