// The moves of the tuner's search. Timing them is the host's job.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "compile/compilation.h"

namespace opsmith {

/// The kinds of change that can matter to these schedules.
std::vector<std::string_view> moves_for(const Graph& graph, const Processor& processor);

/// Legal schedules that differ from `parent` by one move of that kind, which is more likely to fall
/// where the cost model expects the time to go. None if a few attempts find no such move.
Schedules propose(const Graph& graph, const Processor& processor, const Schedules& parent,
                  std::string_view move, std::uint64_t seed);

}  // namespace opsmith
