// What a kernel for a CPU does, as data for drawings and profiles.
#pragma once

#include <string>
#include <vector>

#include "compile/compilation.h"
#include "opsmith/abi.h"
#include "schedule/demand.h"

namespace opsmith {

struct OutlineNode {
  std::string name;
  std::string detail;
  int launch = -1;             ///< Negative for an argument or a script.
  std::vector<int> sources{};  ///< Earlier nodes.
};

/// The fused graph: arguments, scripts, and the stages that were not inlined.
std::vector<OutlineNode> outline(const Compilation& compilation);

/// For each launch. Those of scripts, and those that only combine partial results, ask nothing.
std::vector<Demand> demands(const Compilation& compilation, const opsmith_slot* arguments);

}  // namespace opsmith
