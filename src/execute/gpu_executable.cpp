#include "execute/gpu_executable.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>

#include "codegen/print_c.h"
#include "device/host_code.h"
#include "ir/tape.h"

namespace opsmith {
namespace {

constexpr std::int64_t kBlockAlignment = 256;
/// See GpuSource.
constexpr int kVectorsAligned = 16;
constexpr int kElementsAligned = 2;

struct Argument {
  int buffer;
  int slot;
  int element_bytes;
  std::size_t rank;
  std::size_t first_root;  // Of its sizes, which its strides follow.
  bool is_on_device;
  bool is_read;
  bool is_written;
  bool moves_in_vectors;
};

/// An argument in one call.
struct Layout {
  std::span<const Scalar> sizes;
  std::span<const Scalar> strides;
  std::int64_t below = 0;  // Bytes before its first element.
  std::int64_t span = 0;
  std::int64_t dense_bytes = 0;

  Layout(const Argument& argument, std::span<const Scalar> roots)
      : sizes(roots.subspan(argument.first_root, argument.rank)),
        strides(roots.subspan(argument.first_root + argument.rank, argument.rank)),
        span(argument.element_bytes),
        dense_bytes(argument.element_bytes) {
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      const std::int64_t reach = (sizes[axis].bits - 1) * strides[axis].bits;
      below -= std::min<std::int64_t>(reach, 0);
      span += std::abs(reach);
      dense_bytes *= sizes[axis].bits;
    }
    if (dense_bytes == 0) below = span = 0;
  }

  [[nodiscard]] bool has_strides_of(int bytes) const {
    return std::ranges::equal(sizes, strides, [&](Scalar size, Scalar stride) {
      return size.bits <= 1 || stride.bits % bytes == 0;
    });
  }

  /// Copies the elements, and nothing between them.
  void copy(char* to, const char* from, int element_bytes, std::size_t axis = 0) const {
    if (axis == sizes.size()) return static_cast<void>(std::memcpy(to, from, element_bytes));
    for (std::int64_t i = 0; i < sizes[axis].bits; ++i)
      copy(to + i * strides[axis].bits, from + i * strides[axis].bits, element_bytes, axis + 1);
  }
};

std::set<int> buffers_with_vectors(const Program& program) {
  std::set<int> buffers;
  for (const Launch& launch : program.launches) {
    for_each_statement(launch.body, [&](const Stmt& stmt) {
      if (const auto* store = std::get_if<Store>(&stmt);
          store != nullptr && store->value.lanes() > 1)
        buffers.insert(store->buffer);
      if (const auto* let = std::get_if<Let>(&stmt);
          let != nullptr && let->value.op() == Op::Load && let->value.lanes() > 1)
        buffers.insert(static_cast<int>(let->value->payload));
    });
  }
  return buffers;
}

}  // namespace

struct GpuExecutable::State {
  Device& device;
  Compilation compilation;
  Program program = compilation.legal_program();
  GpuSource source = print_gpu(program, device.description().language);
  HostCode host{compilation.graph(), program, source.kernels};
  std::vector<Argument> arguments{};
  std::vector<int> in_arena{};
  Tape tape{};  // The arena's size, the offsets in it, and then the arguments' layouts.
  std::mutex mutex{};
  std::map<int, std::unique_ptr<Module>> modules{};  // By alignment.

  const Module& module_for(int alignment) {
    const std::scoped_lock lock(mutex);
    std::unique_ptr<Module>& module = modules[alignment];
    if (module) return *module;
    std::vector<std::string> names;
    names.reserve(source.kernels.size());
    for (const GpuKernel& kernel : source.kernels) names.push_back(kernel.name);
    module =
        device.load(fmt::format("#define OPSMITH_ALIGNMENT {}\n{}", alignment, source.text), names);
    return *module;
  }
};

GpuExecutable::GpuExecutable(const Graph& graph, Device& device, const std::set<int>& device_slots,
                             const Schedules& schedules)
    : GpuExecutable(graph, device, device.description(), device_slots, schedules) {}

GpuExecutable::GpuExecutable(const Graph& graph, Device& device, const Gpu& description,
                             const std::set<int>& device_slots, const Schedules& schedules)
    : state_(new State{device, Compilation(graph, description, schedules)}) {
  State& state = *state_;
  ensure(device_slots.empty() || description.language == Gpu::Language::Cuda,
         "OpenCL takes host arrays");
  Exprs roots{state.program.arena_bytes};
  for (const int number : state.host.buffers()) {
    if (state.program.buffers[number].kind != Buffer::Kind::Arena) continue;
    state.in_arena.push_back(number);
    roots.push_back(state.program.buffers[number].offset);
  }
  const std::set<int> in_vectors = buffers_with_vectors(state.program);
  std::map<int, const Stage*> in_slot;  // The input, if there is one.
  for (const Stage& stage : graph.stages) {
    if (stage.kind == StageKind::Input || !in_slot.contains(stage.slot))
      in_slot[stage.slot] = &stage;
  }
  for (const int number : state.host.buffers()) {
    const Buffer& buffer = state.program.buffers[number];
    if (buffer.kind != Buffer::Kind::Argument) continue;
    const Stage& stage = *in_slot.at(buffer.slot);
    state.arguments.push_back({number, buffer.slot, size_of(stage.dtype), stage.strides.size(),
                               roots.size(), device_slots.contains(buffer.slot),
                               stage.kind == StageKind::Input, buffer.is_written,
                               in_vectors.contains(number)});
    roots.insert(roots.end(), stage.shape().begin(), stage.shape().end());
    roots.insert(roots.end(), stage.strides.begin(), stage.strides.end());
  }
  state.tape = Tape(roots);
  state.module_for(kVectorsAligned);
}

GpuExecutable::~GpuExecutable() = default;

void GpuExecutable::run(const opsmith_slot* arguments, void* stream) const {
  with_frame(arguments, stream, [&](HostCode::Frame& frame) { state_->host.run(frame); });
}

double GpuExecutable::time(const opsmith_slot* arguments, int repeats) const {
  std::chrono::duration<double> elapsed{};
  with_frame(arguments, nullptr, [&](HostCode::Frame& frame) {
    frame.session.wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) state_->host.run(frame);
    frame.session.wait();
    elapsed = std::chrono::steady_clock::now() - start;
  });
  return elapsed.count();
}

void GpuExecutable::with_frame(const opsmith_slot* arguments, void* stream,
                               const auto& launch) const {
  State& state = *state_;
  std::vector<Scalar> roots(state.tape.size());
  state.tape.evaluate(arguments, roots.data());

  // One block holds the fault, the arena and the host's arrays, each with its first element
  // aligned.
  std::vector<std::int64_t> addresses(state.program.buffers.size());
  const std::int64_t arena = state.host.has_checks() ? kBlockAlignment : 0;
  std::int64_t bytes = arena + roots[0].bits;
  int alignment = kVectorsAligned;
  bool uses_host = false;
  for (const Argument& argument : state.arguments) {
    const Layout layout(argument, roots);
    std::int64_t& address = addresses[argument.buffer] = arguments[argument.slot].integer;
    if (!argument.is_on_device) {
      address = round_up(bytes + layout.below, kBlockAlignment);
      bytes = address - layout.below + layout.span;
      uses_host = true;
    }
    if (argument.moves_in_vectors && address % kVectorsAligned != 0)
      alignment = std::min(alignment, kElementsAligned);
    if (address % argument.element_bytes != 0 || !layout.has_strides_of(argument.element_bytes))
      alignment = 1;
  }

  const Module& module = state.module_for(alignment);
  const std::unique_ptr<Session> session = state.device.begin(bytes, stream);
  const std::int64_t block = session->address();
  HostCode::Frame frame{*session,
                        module,
                        {arguments, arguments + compilation().graph().slot_count},
                        std::move(addresses),
                        block};
  for (std::size_t i = 0; i < state.in_arena.size(); ++i)
    frame.addresses[state.in_arena[i]] = block + arena + roots[1 + i].bits;
  static constexpr opsmith_fault kNoFault{};
  if (state.host.has_checks()) session->write(frame.fault, &kNoFault, sizeof kNoFault);
  for (const Argument& argument : state.arguments) {
    if (argument.is_on_device) continue;
    const Layout layout(argument, roots);
    const std::int64_t address = frame.addresses[argument.buffer] += block;
    if (argument.is_read && layout.span > 0)
      session->write(address - layout.below,
                     static_cast<char*>(arguments[argument.slot].pointer) - layout.below,
                     layout.span);
  }

  launch(frame);

  for (const Argument& argument : state.arguments) {
    const Layout layout(argument, roots);
    if (argument.is_on_device || !argument.is_written || layout.span == 0) continue;
    char* first = static_cast<char*>(arguments[argument.slot].pointer);
    std::vector<char> with_gaps(layout.span == layout.dense_bytes ? 0 : layout.span);
    session->read(frame.addresses[argument.buffer] - layout.below,
                  with_gaps.empty() ? first - layout.below : with_gaps.data(), layout.span);
    if (!with_gaps.empty())
      layout.copy(first, with_gaps.data() + layout.below, argument.element_bytes);
  }
  if (uses_host) session->wait();
}

const Compilation& GpuExecutable::compilation() const { return state_->compilation; }

Device& GpuExecutable::device() const { return state_->device; }

}  // namespace opsmith
