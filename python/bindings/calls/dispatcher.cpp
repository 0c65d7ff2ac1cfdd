#include <nanobind/nanobind.h>

#include <exception>
#include <utility>

#include "bindings.h"
#include "calls/variant.h"
#include "calls/waiting.h"

namespace opsmith::python {
namespace {

struct Dispatcher {
  /// The names that may be passed either by position or by keyword; None for positional-only ones.
  nb::tuple parameters;
  /// A context variable that is set while a function is being traced.
  nb::object tracing;
  /// Replaced and never changed, so that a call can hold on to it while other threads compile.
  nb::tuple variants;
  std::uint64_t clock = 0;
  std::uint64_t hits = 0;

  /// Moves keywords to their positions, so that both spellings of a call share a variant.
  [[nodiscard]] std::pair<nb::object, nb::object> normalise(nb::handle positional,
                                                            nb::handle keywords) const {
    std::size_t next = PyTuple_GET_SIZE(positional.ptr());
    const auto is_next_given = [&](nb::handle given) {
      return next < parameters.size() && PyDict_GetItem(given.ptr(), parameters[next].ptr());
    };
    if (!keywords.is_valid() || !is_next_given(keywords)) {
      return {nb::borrow(positional), nb::borrow(keywords)};
    }
    nb::list moved(positional);
    const nb::object rest = own(PyDict_Copy(keywords.ptr()));
    for (; is_next_given(rest); ++next) {
      moved.append(rest[parameters[next]]);
      nb::del(rest[parameters[next]]);
    }
    return {nb::tuple(moved), rest};
  }

  [[nodiscard]] bool is_tracing() const {
    PyObject* value = nullptr;
    if (PyContextVar_Get(tracing.ptr(), Py_None, &value) < 0) throw nb::python_error();
    return !nb::steal(value).is_none();
  }

  /// The variant that accepts the call, or null.
  nb::object find(Frame& frame) {
    const nb::tuple candidates = variants;
    for (const nb::handle candidate : candidates) {
      Variant& variant = *nb::inst_ptr<Variant>(candidate);
      if (variant.accepts(frame)) {
        variant.last_use = ++clock;
        return nb::borrow(candidate);
      }
    }
    return {};
  }
};

nb::object call(nb::handle self, nb::handle given_positional, nb::handle given_keywords) {
  if (!nb::inst_ready(self)) throw nb::type_error("this kernel was never initialised");
  Dispatcher& dispatcher = *nb::inst_ptr<Dispatcher>(self);
  const auto [positional, keywords] = dispatcher.normalise(given_positional, given_keywords);
  const char* fallback = "_inline";
  if (!dispatcher.is_tracing()) {
    Signature signature(positional, keywords);
    Frame frame(signature);
    if (const nb::object variant = dispatcher.find(frame); variant.is_valid()) {
      ++dispatcher.hits;
      return nb::inst_ptr<Variant>(variant)->launch(frame);
    }
    fallback = "_miss";
  }
  const nb::object named = keywords.is_valid() ? keywords : nb::dict();
  PyObject* const given = positional.ptr();
  return own(outlasting_python(
      [&] { return PyObject_CallMethod(self.ptr(), fallback, "OO", given, named.ptr()); }));
}

// A type slot of its own, because nanobind's overload resolution would cost as much as the rest.
PyObject* call_slot(PyObject* self, PyObject* positional, PyObject* keywords) noexcept {
  try {
    return outlasting_python([&] { return call(self, positional, keywords).release().ptr(); });
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (...) {
    // Only the functions that nanobind binds have their exceptions translated.
    const nb::object rethrow =
        nb::cpp_function([error = std::current_exception()] { std::rethrow_exception(error); });
    return PyObject_CallNoArgs(rethrow.ptr());
  }
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Dispatcher>(self)->variants.ptr());
  return 0;
}

int clear(PyObject* self) {
  if (nb::inst_ready(self)) std::exchange(nb::inst_ptr<Dispatcher>(self)->variants, nb::tuple());
  return 0;
}

}  // namespace

void bind_dispatcher(nb::module_& module) {
  static const std::array<PyType_Slot, 4> slots = {{
      {Py_tp_call, reinterpret_cast<void*>(call_slot)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(clear)},
      {0, nullptr},
  }};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots.data()))
      .def("__init__",
           [](Dispatcher* self, nb::tuple parameters, nb::object tracing) {
             new (self) Dispatcher{std::move(parameters), std::move(tracing), {}};
           })
      // A `__call__` in Python has taken a subclass's slot, and would slow every call.
      .def_static("_keep_native_call",
                  [](const nb::type_object& subclass) {
                    reinterpret_cast<PyTypeObject*>(subclass.ptr())->tp_call = call_slot;
                  })
      .def_ro("_hits", &Dispatcher::hits)
      .def_prop_rw(
          "_variants", [](const Dispatcher& self) { return self.variants; },
          [](Dispatcher& self, nb::tuple variants) {
            for (const nb::handle item : variants) {
              auto& variant = nb::cast<Variant&>(item);
              if (variant.last_use == 0) variant.last_use = ++self.clock;
            }
            std::swap(self.variants, variants);
          })
      .def("_normalise",
           [](const Dispatcher& self, const nb::tuple& positional, const nb::dict& keywords) {
             const auto [moved, rest] = self.normalise(positional, keywords);
             return nb::make_tuple(moved, rest);
           })
      .def("_find", [](Dispatcher& self, Recording& recording) {
        Frame frame(recording.signature);
        const nb::object variant = self.find(frame);
        return variant.is_valid() ? variant : nb::none();
      });
}

}  // namespace opsmith::python
