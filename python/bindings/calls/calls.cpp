#define OPSMITH_DEFINE_NUMPY_API

#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "calls/arrays.h"
#include "calls/tree.h"
#include "calls/variant.h"
#include "ir/error.h"

namespace opsmith::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

nb::handle checked_array(nb::handle value) {
  if (!PyArray_Check(value.ptr())) throw nb::type_error("expected an ndarray");
  return value;
}

nb::object or_none(const nb::object& value) { return value.is_valid() ? value : nb::none(); }

void bind_trees(nb::module_& module) {
  module.attr("MAX_NESTING") = kMaxNesting;
  module.def(
      "is_branch", [](nb::handle value) { return branch_of(value) != Branch::None; },
      "value"_a.none());
}

void bind_arrays(nb::module_& module) {
  module.def("is_supported_dtype", [](nb::handle dtype) {
    return PyArray_DescrCheck(dtype.ptr()) &&
           is_supported(reinterpret_cast<PyArray_Descr*>(dtype.ptr()));
  });
  module.def("new_array", [](nb::handle dtype, const std::vector<npy_intp>& shape,
                             const std::vector<npy_intp>& strides) {
    ensure(PyArray_DescrCheck(dtype.ptr()) && shape.size() == strides.size(), "bad array layout");
    return new_array(dtype, {shape, strides});
  });
  module.def("byte_bounds", [](nb::handle array) {
    const Bounds bounds = bounds_of(checked_array(array));
    return nb::make_tuple(bounds.begin, bounds.end);
  });
  module.def("meeting_pairs", [](const nb::list& arrays) {
    std::vector<Place> places;
    for (const nb::handle array : arrays) {
      places.push_back({bounds_of(checked_array(array)), static_cast<int>(places.size())});
    }
    nb::list pairs;
    all_meeting_pairs(places, [&](int a, int b) {
      pairs.append(nb::make_tuple(a, b));
      return true;
    });
    return pairs;
  });
  module.def("is_same_view", [](nb::handle a, nb::handle b) {
    return is_same_view(checked_array(a), checked_array(b));
  });
  module.def("may_share_elements", [](nb::handle a, nb::handle b) {
    return may_share_elements(checked_array(a), checked_array(b));
  });
  module.def("may_overlap_itself",
             [](nb::handle array) { return may_overlap_itself(checked_array(array)); });
}

void bind_recording(nb::module_& module) {
  nb::enum_<LeafKind>(module, "LeafKind")
      .value("ARRAY", LeafKind::Array)
      .value("SCALAR", LeafKind::Scalar)
      .value("INT", LeafKind::Int)
      .value("CONSTANT", LeafKind::Constant)
      .value("OBJECT", LeafKind::Object);
  nb::enum_<Fetch>(module, "Fetch")
      .value("ROOT", Fetch::Root)
      .value("ATTRIBUTE", Fetch::Attribute)
      .value("GLOBAL", Fetch::Global)
      .value("CELL", Fetch::Cell)
      .value("DEFAULTS", Fetch::Defaults)
      .value("KEYWORD_DEFAULTS", Fetch::KeywordDefaults)
      .value("APPLY", Fetch::Apply)
      .value("VALUE", Fetch::Value);
  nb::class_<Recording>(module, "Recording")
      .def(nb::init<const nb::tuple&, const nb::dict&>())
      .def("__len__", [](const Recording& self) { return self.signature.leaves.size(); })
      .def("leaf",
           [](const Recording& self, std::size_t index) {
             const Leaf& leaf = self.signature.leaves.at(index);
             return nb::make_tuple(leaf.kind, leaf.value, leaf.first_number, or_none(leaf.array),
                                   or_none(leaf.adopted));
           })
      .def("number", [](const Recording& self,
                        std::size_t index) { return self.signature.numbers.at(index).value; })
      .def(
          "follow",
          [](Recording& self, Fetch fetch, int source, nb::object key) {
            Guard guard{fetch, source, std::move(key)};
            nb::object value = self.signature.follow(guard);
            self.steps.push_back({std::move(guard), self.signature.mark()});
            return own(value.release().ptr());
          },
          "fetch"_a, "source"_a, "key"_a.none())
      .def("substitute", [](Recording& self, int index, nb::handle array) {
        Leaf& leaf = self.signature.leaves.at(index);
        self.signature.redirect(index, checked_array(array));
        leaf = {LeafKind::Array, leaf.first_number, nb::borrow(array), nb::borrow(array)};
      });
}

// A cycle through a variant also runs through its dispatcher, which can break it.
int traverse_variant(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Variant>(self)->traverse(visit, arg) : 0;
}

void bind_variant(nb::module_& module) {
  nb::enum_<OutputKind>(module, "OutputKind")
      .value("CONSTANT", OutputKind::Constant)
      .value("ARGUMENT", OutputKind::Argument)
      .value("ARGUMENT_VIEW", OutputKind::ArgumentView)
      .value("ARRAY", OutputKind::Array)
      .value("ARRAY_VIEW", OutputKind::ArrayView)
      .value("SCALAR", OutputKind::Scalar)
      .value("NUMBER", OutputKind::Number);
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse_variant)}, {0, nullptr}}};
  nb::class_<Variant>(module, "Variant", nb::type_slots(slots.data()))
      .def(nb::init<const Recording&, nb::object, nb::object>())
      .def_ro("last_use", &Variant::last_use)
      .def_prop_ro("plan", &Variant::plan)
      .def_prop_ro("runner", &Variant::runner)
      .def("with_runner", &Variant::with_runner)
      .def("run", [](const Variant& self, Recording& recording, const Runner& runner) {
        Frame frame(recording.signature);
        ensure(self.bind(frame), "a kernel does not fit the call that it was compiled for");
        return self.launch(frame, runner);
      });
}

}  // namespace

void bind_calls(nanobind::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nanobind::python_error();
  bind_trees(module);
  bind_arrays(module);
  bind_recording(module);
  bind_runners(module);
  bind_gpu(module);
  bind_sequence(module);
  bind_variant(module);
  bind_dispatcher(module);
}

}  // namespace opsmith::python
