#include <nanobind/nanobind.h>

#include "bindings.h"
#include "ir/error.h"

namespace {

PyObject* exception_type(opsmith::Error::Kind kind) {
  using enum opsmith::Error::Kind;
  switch (kind) {
    case Type: return PyExc_TypeError;
    case Index: return PyExc_IndexError;
    case Memory: return PyExc_MemoryError;
    case NotImplemented: return PyExc_NotImplementedError;
    case Assertion: return PyExc_AssertionError;
    case Runtime: return PyExc_RuntimeError;
    default: return PyExc_ValueError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const opsmith::Error& error) {
    PyErr_SetString(exception_type(error.kind()), error.what());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  nanobind::register_exception_translator(translate);
  // Kernels in a module's globals are still alive when the interpreter exits.
  nanobind::set_leak_warnings(false);
  opsmith::python::bind_graph(module);
  opsmith::python::bind_gradient(module);
  opsmith::python::bind_script(module);
  opsmith::python::bind_calls(module);
  opsmith::python::bind_shipping(module);
  opsmith::python::bind_composite(module);
}
