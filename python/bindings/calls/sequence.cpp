#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "bindings.h"
#include "calls/runner.h"
#include "codegen/target.h"
#include "compile/compilation.h"
#include "graph/builder.h"
#include "runtime/allocator.h"
#include "runtime/thread_pool.h"
#include "schedule/prepack.h"

namespace opsmith::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;  // NOLINT(google-build-using-namespace)

/// Kernels that run in turn. Each argument is a number, or an offset from one of the call's
/// addresses.
class Sequence {
 public:
  static constexpr int kNumber = -1;
  using Argument = std::pair<int, std::int64_t>;
  using Step = std::pair<nb::object, std::vector<Argument>>;

  explicit Sequence(std::vector<Step> steps) : steps_(std::move(steps)) {
    for (const auto& [runner, arguments] : steps_) {
      runners_.push_back(&nb::cast<const Runner&>(runner));
      for (const auto& [base, offset] : arguments) addresses_ = std::max(addresses_, base + 1);
    }
  }

  void run(const std::vector<std::int64_t>& addresses, std::uintptr_t fork, int threads,
           std::int64_t stream) const {
    ensure(std::ssize(addresses) >= addresses_, "an address for each base");
    const BorrowedThreads borrowed(std::bit_cast<BorrowedThreads::Fork>(fork), threads);
    std::vector<opsmith_slot> slots;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      slots.clear();
      for (const auto& [base, offset] : steps_[i].second)
        slots.push_back({.integer = (base == kNumber ? 0 : addresses[base]) + offset});
      runners_[i]->run_on_streams(slots.data(), {&stream, 1});
    }
  }

 private:
  std::vector<Step> steps_;
  std::vector<const Runner*> runners_;
  int addresses_ = 0;
};

nb::tuple prepack_for_host(const GraphBuilder& builder, const std::vector<int>& steady_slots) {
  const Machine& machine = host_machine();
  Prepacked result = prepack(prepare(builder.graph(), machine), steady_slots, machine);
  nb::list packings;
  for (Packing& each : result.packings) {
    packings.append(nb::make_tuple(GraphBuilder(std::move(each.graph)), each.source_slot,
                                   each.packed_slot, each.bytes));
  }
  if (result.packings.empty()) result.graph = builder.graph();
  return nb::make_tuple(GraphBuilder(std::move(result.graph)), packings);
}

}  // namespace

void bind_sequence(nb::module_& module) {
  nb::class_<Sequence>(module, "KernelSequence")
      .def(nb::init<std::vector<Sequence::Step>>())
      .def_ro_static("NUMBER", &Sequence::kNumber)
      .def("run", &Sequence::run, "addresses"_a, "fork"_a, "threads"_a, "stream"_a = 0);
  module.def("prefer_huge_pages", [](std::uintptr_t address, std::int64_t bytes) {
    prefer_huge_pages(std::bit_cast<char*>(address), bytes);
  });
  module.def("prepack", prepack_for_host);
}

}  // namespace opsmith::python
