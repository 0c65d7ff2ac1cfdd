// Arguments and results are trees: tuples, lists, dicts and named tuples around leaves.
#pragma once

#include <cstdint>

#include "calls/numpy_api.h"

namespace opsmith::python {

constexpr int kMaxNesting = 64;
constexpr int kMaxLeaves = 20'000;

enum class Branch : std::uint8_t { None, Tuple, NamedTuple, List, Dict };

inline Branch branch_of(nb::handle value) {
  PyObject* object = value.ptr();
  if (PyTuple_CheckExact(object)) return Branch::Tuple;
  if (PyList_CheckExact(object)) return Branch::List;
  if (PyDict_CheckExact(object)) return Branch::Dict;
  if (PyTuple_Check(object) && nb::hasattr(value.type(), "_fields")) return Branch::NamedTuple;
  return Branch::None;
}

/// A copy of `tree` with `replace(leaf)` for each leaf, in order. Nobody may change it meanwhile.
template <typename Replace>
nb::object map_leaves(nb::handle tree, const Replace& replace) {
  const Branch branch = branch_of(tree);
  if (branch == Branch::None) return replace(tree);
  if (branch == Branch::Dict) {
    nb::dict copy;
    for (auto [key, item] : nb::borrow<nb::dict>(tree)) copy[key] = map_leaves(item, replace);
    return copy;
  }
  const Py_ssize_t size = PySequence_Fast_GET_SIZE(tree.ptr());
  PyTypeObject* type = Py_TYPE(tree.ptr());
  nb::object copy = own(branch == Branch::List    ? PyList_New(size)
                        : branch == Branch::Tuple ? PyTuple_New(size)
                                                  : type->tp_alloc(type, size));
  for (Py_ssize_t i = 0; i < size; ++i) {
    nb::object item = map_leaves(PySequence_Fast_GET_ITEM(tree.ptr(), i), replace);
    PySequence_Fast_ITEMS(copy.ptr())[i] = item.release().ptr();
  }
  return copy;
}

}  // namespace opsmith::python
