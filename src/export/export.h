// Kernels for programs that have neither Python nor opsmith.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/exported_function.h"
#include "compile/compilation.h"

namespace opsmith {

struct ExportedFile {
  std::string name;
  std::string contents;
};

/// The header, and then an object file for a CPU, C99 for the "portable" one, or CUDA for a GPU.
/// `graph` is from `write_graph`, and its roots are conditions that the arguments must meet. The
/// function's names may be any text. Without schedules, a tuning record or the cost model decides.
std::vector<ExportedFile> export_kernel(std::string_view graph, const Processor& processor,
                                        const Schedules& schedules, ExportedFunction function);

}  // namespace opsmith
