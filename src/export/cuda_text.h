// A CUDA file: the kernels, and the host's part of the program in terms of the CUDA runtime.
#pragma once

#include <string>

#include "codegen/exported_function.h"

namespace opsmith {

/// `program` is legalised, for CUDA.
std::string cuda_text(const Program& program, const ExportedFunction& function);

}  // namespace opsmith
