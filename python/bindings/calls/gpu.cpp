#include <nanobind/ndarray.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "calls/arrays.h"
#include "calls/runner.h"
#include "calls/waiting.h"
#include "execute/gpu_executable.h"
#include "graph/builder.h"
#include "graph/serialise.h"
#include "store/records.h"

namespace opsmith::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

void* as_pointer(std::int64_t address) { return std::bit_cast<void*>(address); }

/// Without its device a kernel can still be read, and says what is missing when it is run.
struct Destination {
  Destination(std::string_view target, int ordinal, int block_threads)
      : description(Gpu::typical(target == "cuda" ? Gpu::Language::Cuda : Gpu::Language::OpenCl)) {
    try {
      device = target == "cuda" ? &cuda_device(ordinal) : &opencl_device();
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Runtime) throw;
      missing = error;
      return;
    }
    description = device->description();
    if (block_threads > 0) description.block_threads = description.most_threads = block_threads;
  }

  Gpu description;
  Device* device = nullptr;
  std::optional<Error> missing;
};

class GpuRunner final : public Runner {
 public:
  GpuRunner(nb::object builder, std::string target, int ordinal, std::set<int> device_slots,
            int block_threads, const std::string& schedules, bool reuse)
      : Runner(std::move(builder)),
        target(std::move(target)),
        ordinal(ordinal),
        device_slots(std::move(device_slots)) {
    const Graph& source = nb::cast<const GraphBuilder&>(graph()).graph();
    const Unlocked unlocked;
    const auto [description, device, missing] = Destination(this->target, ordinal, block_threads);
    Schedules chosen = schedules.empty() ? Schedules{} : parse_schedules(schedules);
    if (chosen.empty() && reuse) {
      chosen = recorded_schedules(write_graph(source), describe(description));
      if (!chosen.empty()) chosen = compile_preferring(chosen, source, description).schedules();
    }
    missing_ = missing;
    if (missing) {
      unplaced_.emplace(source, description, chosen);
    } else {
      executable_ =
          std::make_unique<GpuExecutable>(source, *device, description, this->device_slots, chosen);
    }
  }

  void run(const opsmith_slot* arguments) const override { run_on_streams(arguments, {}); }

  void run_on_streams(const opsmith_slot* arguments,
                      std::span<const std::int64_t> streams) const override {
    if (missing_) throw Error(*missing_);
    const Unlocked unlocked;
    const bool is_shared =
        std::ranges::all_of(streams, [&](std::int64_t s) { return s == streams[0] && s >= 0; });
    if (is_shared)
      return executable_->run(arguments, streams.empty() ? nullptr : as_pointer(streams[0]));
    // No one stream orders all the arrays' uses, nor keeps their memory from being reused.
    for (const std::int64_t stream : streams) {
      if (stream >= 0) executable_->device().begin(0, as_pointer(stream))->wait();
    }
    executable_->run(arguments);
    executable_->device().begin(0, nullptr)->wait();
  }

  double time(const opsmith_slot* arguments, int repeats) const override {
    if (missing_) throw Error(*missing_);
    const Unlocked unlocked;
    return executable_->time(arguments, repeats);
  }

  [[nodiscard]] const Compilation& compilation() const {
    return unplaced_ ? *unplaced_ : executable_->compilation();
  }

  const std::string target;
  const int ordinal;
  const std::set<int> device_slots;

 private:
  std::unique_ptr<GpuExecutable> executable_;
  std::optional<Compilation> unplaced_;
  std::optional<Error> missing_;
};

/// An ndarray that only describes memory, which the host may be unable to read.
nb::object array_at(std::int64_t address, nb::handle dtype, const std::vector<npy_intp>& shape,
                    const std::vector<npy_intp>& strides, nb::handle owner) {
  ensure(PyArray_DescrCheck(dtype.ptr()) && shape.size() == strides.size(), "bad array layout");
  // NumPy would allocate for a null address, which an empty array may have.
  nb::object array = own(
      PyArray_NewFromDescr(&PyArray_Type, reinterpret_cast<PyArray_Descr*>(Py_NewRef(dtype.ptr())),
                           static_cast<int>(shape.size()), shape.data(), strides.data(),
                           as_pointer(address != 0 ? address : 256), NPY_ARRAY_WRITEABLE, nullptr));
  if (PyArray_SetBaseObject(as_array(array), Py_NewRef(owner.ptr())) < 0) throw nb::python_error();
  return array;
}

/// Address, device, type code, bits, sizes, and strides in elements or None. The capsule keeps
/// owning the tensor.
nb::tuple describe_dlpack(nb::handle capsule) {
  const auto* tensor =
      static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor == nullptr) throw nb::python_error();
  if (tensor->device.device_type != nb::device::cuda::value &&
      tensor->device.device_type != nb::device::cuda_managed::value)
    throw nb::buffer_error("it says that it is on a CUDA device, and its memory is not");
  const auto numbers = [&](const std::int64_t* first) {
    return first == nullptr && tensor->ndim > 0
               ? nb::none()
               : own(PyArray_IntTupleFromIntp(tensor->ndim, first));
  };
  return nb::make_tuple(std::bit_cast<std::uint64_t>(tensor->data) + tensor->byte_offset,
                        tensor->device.device_id, tensor->dtype.code,
                        tensor->dtype.bits * tensor->dtype.lanes, numbers(tensor->shape),
                        numbers(tensor->strides));
}

/// A DLPack capsule for device memory, which keeps `array` alive.
nb::object to_dlpack(nb::handle array, int device, std::uint8_t code) {
  PyArrayObject* fields = as_array(array);
  const int rank = PyArray_NDIM(fields);
  const std::vector<std::size_t> shape(PyArray_DIMS(fields), PyArray_DIMS(fields) + rank);
  std::vector<std::int64_t> strides(PyArray_STRIDES(fields), PyArray_STRIDES(fields) + rank);
  for (std::int64_t& stride : strides) stride /= PyArray_ITEMSIZE(fields);
  const nb::dlpack::dtype dtype{code, static_cast<std::uint8_t>(8 * PyArray_ITEMSIZE(fields)), 1};
  return nb::cast(nb::ndarray<>(PyArray_DATA(fields), rank, shape.data(), array, strides.data(),
                                dtype, nb::device::cuda::value, device),
                  nb::rv_policy::reference);
}

}  // namespace

void bind_gpu(nb::module_& module) {
  nb::class_<GpuRunner, Runner>(module, "GpuExecutable")
      .def(nb::init<nb::object, std::string, int, std::set<int>, int, const std::string&, bool>(),
           "graph"_a, "target"_a, "ordinal"_a = -1, "device_slots"_a = std::set<int>(),
           "block_threads"_a = 0, "schedules"_a = "", "reuse"_a = true)
      .def_ro("target", &GpuRunner::target)
      .def_ro("ordinal", &GpuRunner::ordinal)
      .def_ro("device_slots", &GpuRunner::device_slots)
      .def_prop_ro("processor",
                   [](const GpuRunner& self) { return describe(self.compilation().processor()); })
      .def("source", [](const GpuRunner& self,
                        std::string_view form) { return self.compilation().source(form); })
      .def("explain", [](const GpuRunner& self) { return self.compilation().explain(); });
  module.def("describe_device", [](std::string_view target, int ordinal, int block_threads) {
    return describe(Destination(target, ordinal, block_threads).description);
  });
  module.def("device_names", [](std::string_view target) {
    return target == "cuda" ? cuda_device_names() : opencl_device_names();
  });
  module.def("compile_cuda", [](const std::string& source, int capability) {
    const std::string image = compile_cuda(source, capability);
    return nb::bytes(image.data(), image.size());
  });
  nb::class_<Session>(module, "DeviceMemory")
      .def_prop_ro("address", &Session::address)
      .def("copy", [](Session& self, std::int64_t to, std::int64_t from,
                      std::int64_t bytes) { self.write(to, as_pointer(from), bytes); })
      .def("read", [](Session& self, std::int64_t address, std::size_t bytes) {
        std::string contents(bytes, '\0');
        self.read(address, contents.data(), std::ssize(contents));
        return nb::bytes(contents.data(), bytes);
      });
  module.def(
      "device_memory",
      [](int ordinal, std::int64_t bytes, std::int64_t stream) {
        return cuda_device(ordinal).begin(bytes, as_pointer(stream)).release();
      },
      nb::rv_policy::take_ownership);
  module.def("array_at", array_at);
  module.def("describe_dlpack", describe_dlpack);
  module.def("to_dlpack", to_dlpack);
}

}  // namespace opsmith::python
