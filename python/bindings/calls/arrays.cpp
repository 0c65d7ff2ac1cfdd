#include "calls/arrays.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "ir/error.h"
#include "runtime/allocator.h"

namespace opsmith::python {
namespace {

/// NumPy keeps its own free lists for blocks below this size.
constexpr std::int64_t kSmallBytes = 1024;
/// Holds a block's size, which NumPy does not pass when it resizes, and keeps the alignment.
constexpr std::size_t kHeaderBytes = 64;
/// Candidate solutions that `np.shares_memory` may try.
constexpr int kOverlapEffort = 10'000;

std::byte* header_of(void* block) { return static_cast<std::byte*>(block) - kHeaderBytes; }

void* allocate_block(void* /*context*/, std::size_t bytes) {
  if (bytes > PY_SSIZE_T_MAX / 2) return nullptr;
  auto* header = static_cast<std::byte*>(allocate(static_cast<std::int64_t>(bytes + kHeaderBytes)));
  if (header == nullptr) return nullptr;
  std::memcpy(header, &bytes, sizeof bytes);
  return header + kHeaderBytes;
}

void* allocate_zeroed_block(void* context, std::size_t count, std::size_t size) {
  void* block = allocate_block(context, count * size);
  return block == nullptr ? nullptr : std::memset(block, 0, count * size);
}

void release_block(void* /*context*/, void* block, std::size_t /*bytes*/) {
  if (block != nullptr) release(header_of(block));
}

void* resize_block(void* context, void* block, std::size_t bytes) {
  void* resized = allocate_block(context, bytes);
  if (resized == nullptr || block == nullptr) return resized;
  std::size_t old_bytes = 0;
  std::memcpy(&old_bytes, header_of(block), sizeof old_bytes);
  std::memcpy(resized, block, std::min(bytes, old_bytes));
  release_block(context, block, old_bytes);
  return resized;
}

/// Through this NumPy frees and resizes our blocks as it does its own.
PyObject* memory_handler() {
  static PyDataMem_Handler handler = {
      "opsmith", 1, {nullptr, allocate_block, allocate_zeroed_block, resize_block, release_block}};
  static PyObject* const capsule =
      own(PyCapsule_New(&handler, "mem_handler", nullptr)).release().ptr();
  return capsule;
}

nb::object make_array(nb::handle dtype, Layout layout, void* data, int flags) {
  return own(PyArray_NewFromDescr(&PyArray_Type,
                                  reinterpret_cast<PyArray_Descr*>(Py_NewRef(dtype.ptr())),
                                  static_cast<int>(layout.shape.size()), layout.shape.data(),
                                  layout.strides.data(), data, flags, nullptr));
}

Layout layout_of(PyArrayObject* array) {
  const auto rank = static_cast<std::size_t>(PyArray_NDIM(array));
  return {{PyArray_DIMS(array), rank}, {PyArray_STRIDES(array), rank}};
}

}  // namespace

nb::object new_array(nb::handle dtype, Layout layout) {
  std::int64_t bytes = PyDataType_ELSIZE(reinterpret_cast<PyArray_Descr*>(dtype.ptr()));
  bool overflows = false;
  for (const npy_intp size : layout.shape) overflows |= __builtin_mul_overflow(bytes, size, &bytes);
  // NumPy words the errors for negative and impossibly large shapes.
  if (overflows || bytes < kSmallBytes) return make_array(dtype, layout, nullptr, 0);

  std::unique_ptr<void, void (*)(void*)> block(allocate_block(nullptr, bytes),
                                               [](void* data) { release_block(nullptr, data, 0); });
  if (!block) {
    throw Error(Error::Kind::Memory,
                "cannot allocate " + std::to_string(bytes) + " bytes for a kernel's result",
                "check the result's shape, or work on the data in parts");
  }
  PyObject* handler = memory_handler();
  nb::object array = make_array(dtype, layout, block.get(), NPY_ARRAY_WRITEABLE);
  reinterpret_cast<PyArrayObject_fields*>(array.ptr())->mem_handler = Py_NewRef(handler);
  PyArray_ENABLEFLAGS(as_array(array), NPY_ARRAY_OWNDATA);
  std::ignore = block.release();
  return array;
}

nb::object view_of(nb::handle base, nb::handle dtype, std::int64_t offset, Layout layout,
                   bool writable) {
  const int flags = writable ? PyArray_FLAGS(as_array(base)) & NPY_ARRAY_WRITEABLE : 0;
  nb::object view = make_array(dtype, layout, PyArray_BYTES(as_array(base)) + offset, flags);
  if (PyArray_SetBaseObject(as_array(view), Py_NewRef(base.ptr())) < 0) throw nb::python_error();
  return view;
}

nb::object copy_with_strides(nb::handle array) {
  PyArrayObject* source = as_array(array);
  const Bounds bounds = bounds_of(array);
  const npy_intp bytes = bounds.end - bounds.begin;
  const npy_intp stride = 1;
  const nb::object byte = own(reinterpret_cast<PyObject*>(PyArray_DescrFromType(NPY_UINT8)));
  nb::object copy = view_of(new_array(byte, {{&bytes, 1}, {&stride, 1}}),
                            reinterpret_cast<PyObject*>(PyArray_DESCR(source)),
                            reinterpret_cast<std::intptr_t>(PyArray_DATA(source)) - bounds.begin,
                            layout_of(source), true);
  if (PyArray_CopyInto(as_array(copy), source) < 0) throw nb::python_error();
  return copy;
}

Bounds bounds_of(nb::handle array) {
  PyArrayObject* fields = as_array(array);
  const auto first = reinterpret_cast<std::intptr_t>(PyArray_DATA(fields));
  Bounds bounds{first, first + PyArray_ITEMSIZE(fields)};
  for (int axis = 0; axis < PyArray_NDIM(fields); ++axis) {
    if (PyArray_DIM(fields, axis) == 0) return {};
    const npy_intp reach = (PyArray_DIM(fields, axis) - 1) * PyArray_STRIDE(fields, axis);
    (reach < 0 ? bounds.begin : bounds.end) += reach;
  }
  return bounds;
}

bool is_same_view(nb::handle a, nb::handle b) {
  const Layout first = layout_of(as_array(a));
  const Layout second = layout_of(as_array(b));
  if (PyArray_DATA(as_array(a)) != PyArray_DATA(as_array(b)) ||
      !std::ranges::equal(first.shape, second.shape) ||
      PyArray_EquivTypes(PyArray_DESCR(as_array(a)), PyArray_DESCR(as_array(b))) == 0) {
    return false;
  }
  for (std::size_t axis = 0; axis < first.shape.size(); ++axis) {
    if (first.shape[axis] > 1 && first.strides[axis] != second.strides[axis]) return false;
  }
  return true;
}

bool may_share_elements(nb::handle a, nb::handle b) {
  if (!bounds_of(a).meets(bounds_of(b))) return false;
  return nb::cast<bool>(
      nb::module_::import_("numpy").attr("may_share_memory")(a, b, kOverlapEffort));
}

bool may_overlap_itself(nb::handle array) {
  PyArrayObject* fields = as_array(array);
  if (PyArray_ISONESEGMENT(fields)) return false;
  std::array<std::pair<npy_intp, npy_intp>, NPY_MAXDIMS> axes;
  const std::span used(axes.data(), PyArray_NDIM(fields));
  for (int axis = 0; axis < PyArray_NDIM(fields); ++axis) {
    used[axis] = {std::abs(PyArray_STRIDE(fields, axis)), PyArray_DIM(fields, axis)};
  }
  std::ranges::sort(used);
  npy_intp reach = PyArray_ITEMSIZE(fields);
  for (const auto& [stride, size] : used) {
    if (size > 1 && stride < reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

}  // namespace opsmith::python
