// What the tuner has found: a file of JSON lines for each graph and kind of processor.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "compile/compilation.h"

namespace opsmith {

/// Equal for processors that one schedule suits alike.
std::string describe(const Processor& processor);

/// OPSMITH_TUNING_DIR, or else a folder in the cache. Empty if there is neither.
std::string records_folder();

/// Takes a text from `write_graph`, and one from `describe`.
std::string record_file_name(std::string_view graph, std::string_view processor);

/// The schedules of the best record for that many threads, or else for this process's; or none.
/// What is not a record of this version, such as the marks of a merge conflict, is skipped.
Schedules recorded_schedules(std::string_view graph, std::string_view processor,
                             std::optional<int> threads = {});

/// The lines that must outlast a search with that many threads: those of other numbers of threads,
/// and of other versions.
std::string other_records(std::string_view graph, std::string_view processor, int threads);

/// With these schedules, or else the cost model's: a record may be from another release.
Compilation compile_preferring(const Schedules& schedules, const Graph& graph,
                               const Processor& processor);

}  // namespace opsmith
