#pragma once

#include <vector>

#include "codegen/image.h"
#include "compile/compilation.h"

namespace opsmith {

/// A CPU's code, with a look at the clock before and after each launch.
class TimedCode {
 public:
  explicit TimedCode(const Compilation& compilation);

  /// The seconds in each launch, and then those outside any. The call must be known to succeed.
  [[nodiscard]] std::vector<double> run(const opsmith_slot* arguments) const;

 private:
  std::size_t launches_;
  LoadedCode code_;
};

}  // namespace opsmith
