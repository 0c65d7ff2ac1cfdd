// The parts of exported C and CUDA text that follow from the function's signature.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/exported_function.h"
#include "compile/compilation.h"

namespace opsmith {

std::string header_text(const ExportedFunction& function, const Compilation& compilation,
                        std::span<const Expr> conditions);

/// Defines both functions. `call` is the statements that follow once `opsmith_slots` holds the
/// parameters; `opsmith_lent` is what was lent, or null.
std::string definitions_text(const ExportedFunction& function, bool is_cuda, std::string_view call);

/// Generated text, with any helper or type that has this name renamed out of the way.
std::string without_name(const std::string& name, const std::string& text);

/// Defines an array named `opsmith_table_SLOT`, aligned for every element.
std::string table_text(const CTable& table);

}  // namespace opsmith
