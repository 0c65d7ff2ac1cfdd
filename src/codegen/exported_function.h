// A kernel behind a plain C signature.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lower/program.h"
#include "schedule/machine.h"

namespace opsmith {

/// The status for a size that is out of range, or for arguments that fail a condition.
constexpr int kBadArgument = 3;

struct CParameter {
  enum class Kind : std::uint8_t { Input, Update, Output, Scalar, Size };

  Kind kind;
  std::string name;
  DType dtype;  ///< Of a complex array, the type of each part.
  int slot;
  bool is_complex = false;  ///< An array whose imaginary parts take the next slot.

  [[nodiscard]] bool is_array() const { return kind < Kind::Scalar; }
};

/// An array of constants that the function carries.
struct CTable {
  int slot;
  std::string bytes;
};

/// `int name(parameters...)`, and `int name_with(lent, parameters...)`.
struct ExportedFunction {
  std::string name;
  std::vector<CParameter> parameters;
  std::vector<CTable> tables{};
  int slot_count = 0;
  int own_checks = 0;  ///< Later checks of the program are conditions on the arguments.
};

/// An object file that defines both functions, and needs only the C library. `runtime` is bitcode
/// for the machine that defines `opsmith_run`.
std::string generate_object(const Program& program, const Machine& machine,
                            const ExportedFunction& function, std::string_view runtime);

}  // namespace opsmith
