#include "calls/signature.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "calls/tree.h"
#include "ir/error.h"
#include "ir/scalar.h"

namespace opsmith::python {
namespace {

// The low byte of a word says what follows: a LeafKind, or one of these.
constexpr std::int64_t kBranchTag = 16;
constexpr std::int64_t kAbsentTag = 32;
// The rest of a Scalar's word: an Element's code, or one of these.
constexpr std::int64_t kPythonFloat = 64;
constexpr std::int64_t kPythonComplex = 65;

struct Element {
  DType part;
  int parts = 1;

  [[nodiscard]] std::int64_t code() const { return (static_cast<int>(part) * 2) + parts - 1; }
};

std::optional<Element> element_of(PyArray_Descr* dtype) {
  if (!PyArray_ISNBO(dtype->byteorder)) return std::nullopt;
  const auto sized = [&](DType smallest) {
    const int step = std::countr_zero(static_cast<unsigned>(PyDataType_ELSIZE(dtype)));
    return Element{static_cast<DType>(static_cast<int>(smallest) + step)};
  };
  switch (dtype->type_num) {
    case NPY_FLOAT: return Element{DType::F32};
    case NPY_DOUBLE: return Element{DType::F64};
    case NPY_HALF: return Element{DType::F16};
    case NPY_BOOL: return Element{DType::Bool};
    case NPY_CFLOAT: return Element{DType::F32, 2};
    case NPY_CDOUBLE: return Element{DType::F64, 2};
    default: break;
  }
  if (PyTypeNum_ISSIGNED(dtype->type_num)) return sized(DType::I8);
  if (PyTypeNum_ISUNSIGNED(dtype->type_num)) return sized(DType::U8);
  if (std::string_view(dtype->typeobj->tp_name) == "ml_dtypes.bfloat16") {
    return Element{DType::BF16};
  }
  return std::nullopt;
}

std::int64_t word_for(const void* address) { return reinterpret_cast<std::intptr_t>(address); }

[[noreturn]] void refuse_size(const std::string& cause) {
  throw Error(Error::Kind::Value, "a kernel's arguments and the values that it captures " + cause,
              "keep bulk data in arrays, and pass only the parts of a structure that are used");
}

PyObject* global_of(PyObject* function, PyObject* name) {
  PyObject* value = PyDict_GetItemWithError(PyFunction_GET_GLOBALS(function), name);
  if (value != nullptr) return Py_NewRef(value);
  return PyObject_GetItem(reinterpret_cast<PyFunctionObject*>(function)->func_builtins, name);
}

PyObject* cell_of(PyObject* function, PyObject* number) {
  PyObject* cell = PyTuple_GetItem(PyFunction_GET_CLOSURE(function), PyLong_AsSsize_t(number));
  if (cell == nullptr) return nullptr;
  if (PyCell_GET(cell) == nullptr) PyErr_SetString(PyExc_NameError, "the variable has no value");
  return Py_XNewRef(PyCell_GET(cell));
}

PyObject* or_none(PyObject* value) { return Py_NewRef(value == nullptr ? Py_None : value); }

PyObject* fetch(Fetch how, PyObject* source, PyObject* key) {
  if (how == Fetch::Attribute) return PyObject_GetAttr(source, key);
  if (how == Fetch::Apply) return PyObject_CallOneArg(key, source);
  ensure(PyFunction_Check(source), "a guard expects a function");
  switch (how) {
    case Fetch::Global: return global_of(source, key);
    case Fetch::Cell: return cell_of(source, key);
    case Fetch::Defaults: return or_none(PyFunction_GET_DEFAULTS(source));
    default: return or_none(PyFunction_GET_KW_DEFAULTS(source));
  }
}

}  // namespace

bool is_supported(PyArray_Descr* dtype) { return element_of(dtype).has_value(); }

bool same_constant(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!a.type().is(b.type())) return false;
  const int equal = PyObject_RichCompareBool(a.ptr(), b.ptr(), Py_EQ);
  if (equal < 0) PyErr_Clear();
  return equal > 0;
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the storage is written before it is read.
Signature::Signature(nb::handle positional, nb::handle keywords) {
  words.reserve(64);
  constants.reserve(16);
  leaves.reserve(24);
  numbers.reserve(96);
  objects.reserve(16);
  add_branch(positional, 0);
  if (keywords.is_valid() && PyDict_GET_SIZE(keywords.ptr()) > 0) add_branch(keywords, 0);
}

nb::object Signature::follow(const Guard& guard) {
  nb::object value = guard.fetch == Fetch::Root ? guard.key : leaves.at(guard.source).value;
  if (guard.fetch == Fetch::Value) {
    constants.push_back(value);
    return value;
  }
  if (guard.fetch != Fetch::Root) {
    value = nb::steal(fetch(guard.fetch, value.ptr(), guard.key.ptr()));
  }
  if (value.is_valid()) {
    add(value, 0);
  } else {
    words.push_back(kAbsentTag);
  }
  return value;
}

void Signature::rewind(const Mark& mark) {
  words.resize(mark.words);
  constants.resize(mark.constants);
  leaves.resize(mark.leaves);
  numbers.resize(mark.numbers);
  objects.resize(mark.objects);
}

void Signature::redirect(int leaf, nb::handle array) {
  leaves[leaf].copy = nb::borrow(array);
  numbers[leaves[leaf].first_number].value = word_for(PyArray_DATA(as_array(array)));
}

void Signature::add(nb::handle value, int depth) {
  PyObject* object = value.ptr();
  if (PyArray_CheckExact(object) && add_array(value, value, {})) return;
  if (PyFloat_CheckExact(object)) {
    add_leaf(LeafKind::Scalar, value, kPythonFloat);
    numbers.push_back({Scalar::of(PyFloat_AS_DOUBLE(object)).bits});
  } else if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) return add_constant(value);
    add_leaf(LeafKind::Int, value);
    numbers.push_back({number});
  } else if (object == Py_None || PyBool_Check(object) || PyUnicode_CheckExact(object) ||
             PyType_Check(object) || PyModule_Check(object) || PyCFunction_Check(object) ||
             PyArray_DescrCheck(object)) {
    add_constant(value);
  } else if (PyComplex_CheckExact(object)) {
    add_leaf(LeafKind::Scalar, value, kPythonComplex);
    numbers.push_back({Scalar::of(PyComplex_RealAsDouble(object)).bits});
    numbers.push_back({Scalar::of(PyComplex_ImagAsDouble(object)).bits});
  } else if (PyFunction_Check(object) ||
             (!add_branch(value, depth) && !add_scalar(value) && !add_adopted(value))) {
    add_object(value);
  }
}

bool Signature::add_branch(nb::handle value, int depth) {
  const Branch branch = branch_of(value);
  if (branch == Branch::None) return false;
  if (depth > kMaxNesting) {
    refuse_size("are nested more than " + std::to_string(kMaxNesting) + " deep");
  }
  if (branch == Branch::NamedTuple) constants.push_back(nb::borrow(value.type()));
  const Py_ssize_t size = branch == Branch::Dict ? PyDict_GET_SIZE(value.ptr())  //
                                                 : Py_SIZE(value.ptr());
  words.push_back((size << 8) + kBranchTag + static_cast<int>(branch));
  if (words.size() > std::size_t{8} * kMaxLeaves) refuse_size("hold too many containers");
  // Adopting a leaf runs Python code, so a list or dict may change underneath these loops.
  if (branch == Branch::Dict) {
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(value.ptr(), &position, &key, &item) != 0;) {
      constants.push_back(nb::borrow(key));
      add(nb::borrow(item), depth + 1);
    }
  } else {
    for (Py_ssize_t i = 0; i < Py_SIZE(value.ptr()); ++i) {
      add(nb::borrow(PySequence_Fast_GET_ITEM(value.ptr(), i)), depth + 1);
    }
  }
  return true;
}

bool Signature::add_array(nb::handle value, nb::handle array, nb::handle adopted) {
  PyArrayObject* fields = as_array(array);
  const std::optional<Element> element = element_of(PyArray_DESCR(fields));
  if (!element) return false;
  const int rank = PyArray_NDIM(fields);
  const std::int64_t gpu = adopted.is_valid() ? nb::cast<int>(adopted.attr("device")) + 1 : 0;
  const std::int64_t is_swapped =
      PyArray_Check(value.ptr()) && PyArray_ISBYTESWAPPED(as_array(value)) ? 1 : 0;
  add_leaf(LeafKind::Array, value,
           (gpu << 17) + (is_swapped << 16) + (element->code() << 8) + rank);
  leaves.back().is_on_gpu = gpu > 0;
  has_gpu_arrays |= gpu > 0;
  leaves.back().array = nb::borrow(array);
  leaves.back().adopted = nb::borrow(adopted);

  const std::span shape(PyArray_DIMS(fields), rank);
  const bool is_empty = std::ranges::find(shape, 0) != shape.end();
  numbers.resize(numbers.size() + 1 + (2 * shape.size()));
  Number* own_numbers = &numbers[leaves.back().first_number];
  own_numbers[0].value = word_for(PyArray_DATA(fields));
  for (int axis = 0; axis < rank; ++axis) {
    own_numbers[1 + axis].value = shape[axis];
    Number& stride = own_numbers[1 + rank + axis];
    stride.matters = !is_empty && shape[axis] > 1;
    stride.value = stride.matters ? PyArray_STRIDE(fields, axis) : 0;
  }
  return true;
}

bool Signature::add_scalar(nb::handle value) {
  if (!PyArray_IsScalar(value.ptr(), Generic)) return false;
  PyArray_Descr* dtype = PyArray_DescrFromScalar(value.ptr());
  const nb::object owner = own(reinterpret_cast<PyObject*>(dtype));
  const std::optional<Element> element = element_of(dtype);
  if (!element) return false;
  alignas(16) std::array<std::byte, 16> bytes{};
  if (PyArray_Pack(dtype, bytes.data(), value.ptr()) < 0) throw nb::python_error();
  add_leaf(LeafKind::Scalar, value, element->code());
  for (std::ptrdiff_t part = 0; part < element->parts; ++part) {
    numbers.push_back({load_scalar(element->part, &bytes[part * size_of(element->part)]).bits});
  }
  return true;
}

bool Signature::add_adopted(nb::handle value) {
  static PyObject* const dlpack = PyUnicode_InternFromString("__dlpack__");
  if (_PyType_Lookup(Py_TYPE(value.ptr()), dlpack) == nullptr) return false;
  static PyObject* adopt = nullptr;
  if (adopt == nullptr) {
    adopt =
        nb::getattr(nb::module_::import_("opsmith._calls.foreign"), "try_to_adopt").release().ptr();
  }
  const nb::object adopted = own(PyObject_CallOneArg(adopt, value.ptr()));
  if (adopted.is_none()) return false;
  const nb::object array = nb::getattr(adopted, "array");
  return PyArray_Check(array.ptr()) && add_array(value, array, adopted);
}

void Signature::add_constant(nb::handle value) {
  add_leaf(LeafKind::Constant, value);
  constants.push_back(nb::borrow(value));
}

void Signature::add_object(nb::handle value) {
  PyObject* object = value.ptr();
  add_leaf(LeafKind::Object, value, std::ranges::find(objects, object) - objects.begin());
  objects.push_back(object);
  if (PyFunction_Check(object)) {
    constants.push_back(nb::borrow(PyFunction_GET_CODE(object)));
    words.push_back(word_for(PyFunction_GET_GLOBALS(object)));
  } else {
    constants.push_back(nb::borrow(value.type()));
  }
}

void Signature::add_leaf(LeafKind kind, nb::handle value, std::int64_t detail) {
  if (leaves.size() >= kMaxLeaves) {
    refuse_size("hold more than " + std::to_string(kMaxLeaves) + " values");
  }
  words.push_back((detail << 8) + static_cast<int>(kind));
  leaves.push_back({kind, static_cast<int>(numbers.size()), nb::borrow(value)});
}

}  // namespace opsmith::python
