#pragma once

#include <span>
#include <string>

#include "graph/graph.h"
#include "schedule/schedule.h"

namespace opsmith {

/// The groups of a `scheduled_graph` in words, with the reason for each that stands apart.
std::string explain(const Graph& graph, std::span<const Group> groups, std::size_t launches_before);

/// The user's lines that made these stages, on one line.
std::string source_lines(const Graph& graph, std::span<const StageId> stages);

}  // namespace opsmith
