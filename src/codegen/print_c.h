// Programs as text in the C family. Each takes a legalised program with no arithmetic on vectors.
#pragma once

#include <string>
#include <vector>

#include "lower/program.h"
#include "schedule/gpu.h"

namespace opsmith {

/// C99 that defines `entry_name(program)`, an opsmith_kernel, and must follow opsmith/abi.h.
/// Build it with -ffp-contract=off.
std::string print_c(const Program& program);

/// The entry point of one launch. It takes, in this order, a 64-bit argument for each of its
/// buffers (an address) and values (as in an opsmith_slot), and then the address of an
/// opsmith_fault if it has one. In OpenCL those are a table of offsets into one buffer.
struct GpuKernel {
  std::string name;
  std::vector<int> buffers{};
  Exprs values{};
  bool has_fault = false;
};

struct GpuSource {
  /// Assumes that every array starts at a multiple of OPSMITH_ALIGNMENT bytes, which is 16 unless
  /// it is defined: 2 means that each element is aligned to its size, and 1 assumes nothing.
  std::string text;
  std::vector<GpuKernel> kernels;  ///< One for each launch.
};

GpuSource print_gpu(const Program& program, Gpu::Language language);

}  // namespace opsmith
