// The LLVM back end, behind an interface that needs none of LLVM's headers.
#pragma once

#include <memory>
#include <string>

#include "lower/program.h"
#include "opsmith/abi.h"
#include "schedule/machine.h"

namespace opsmith {

enum class CodeForm : std::uint8_t { LlvmText, Assembly, Object };

/// Compiles a legalised program into code with one symbol, `entry_name(program)`, which is an
/// opsmith_kernel. The code is position-independent and refers to no other symbol.
std::string generate_code(const Program& program, const Machine& machine, CodeForm form);

std::string entry_name(const Program& program);

/// An object file, linked into this process for as long as this lives.
class LoadedCode {
 public:
  LoadedCode(const std::string& object, const std::string& symbol);
  ~LoadedCode();
  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;

  [[nodiscard]] opsmith_kernel entry() const { return entry_; }

 private:
  struct Library;
  std::unique_ptr<Library> library_;
  opsmith_kernel entry_ = nullptr;
};

}  // namespace opsmith
