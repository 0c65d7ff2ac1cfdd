#include "store/records.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "codegen/digest.h"
#include "graph/serialise.h"
#include "runtime/thread_pool.h"
#include "store/files.h"

namespace opsmith {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;

// These take their structures apart by position, so that a new member cannot be forgotten.
std::string described(const Machine& machine) {
  const auto& [triple, cpu, features, has_vectors, vector_bytes, registers, has_fma, float16,
               small_masks, wide_masks, streams, dot, cores, l1, l2, last_level, streaming,
               prefetches] = machine;
  // Records must outlive the last two, which are the cost model's opinions, and `features`, a list
  // that grows with each release of LLVM.
  const std::string details = fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {} {}", triple, has_vectors, vector_bytes, registers, has_fma,
      float16, small_masks, wide_masks, streams, static_cast<int>(dot), l1, l2);
  return fmt::format("{}, {} cores, {} KiB of cache, features {:.12}", cpu, cores, last_level >> 10,
                     digest({details}));
}

std::string described(const Gpu& gpu) {
  const auto& [language, name, subgroup, block_threads, most_threads, shared_bytes, tensor_cores,
               float64] = gpu;
  const std::string details = fmt::format("{} {} {} {} {} {}", subgroup, block_threads,
                                          most_threads, shared_bytes, tensor_cores, float64);
  return fmt::format("{} through {}, features {:.12}", name,
                     language == Gpu::Language::Cuda ? "CUDA" : "OpenCL", digest({details}));
}

std::string record_path(std::string_view graph, std::string_view processor) {
  const std::string folder = records_folder();
  return folder.empty() ? "" : folder + "/" + record_file_name(graph, processor);
}

/// Wherever an editor has broken or joined their lines. A damaged one costs the rest of its line.
std::vector<Json> objects_in(const std::string& text) {
  std::vector<Json> objects;
  std::istringstream stream(text);
  for (std::size_t at = 0; (at = text.find('{', at)) != std::string::npos;) {
    try {
      Json object;
      stream.seekg(static_cast<std::streamoff>(at)) >> object;
      objects.push_back(std::move(object));
      at = stream.tellg();
    } catch (const Json::exception&) {
      at = text.find_first_of("\r\n", at);
    }
  }
  return objects;
}

struct Record {
  int threads;
  double gain;
  Schedules schedules;
};

std::vector<Record> records_in(const std::string& text) {
  std::vector<Record> records;
  for (const Json& object : objects_in(text)) {
    try {
      if (object.at("version") != kVersion) continue;
      const int threads = object.at("threads");
      const double gain =
          object.at("default_seconds").get<double>() / object.at("tuned_seconds").get<double>();
      Schedules schedules = parse_schedules(object.at("schedule").dump());
      if (threads > 0) records.push_back({threads, gain, std::move(schedules)});
    } catch (const std::exception&) {
      continue;
    }
  }
  return records;
}

}  // namespace

std::string describe(const Processor& processor) {
  return std::visit([](const auto& kind) { return described(kind); }, processor);
}

std::string records_folder() {
  if (std::string chosen = setting("OPSMITH_TUNING_DIR"); !chosen.empty()) return chosen;
  const std::string cache = cache_folder();
  return cache.empty() ? "" : cache + "/tuning";
}

std::string record_file_name(std::string_view graph, std::string_view processor) {
  return fmt::format("{}-{:.12}.jsonl", digest({meaning_of(graph)}), digest({processor}));
}

Schedules recorded_schedules(std::string_view graph, std::string_view processor,
                             std::optional<int> threads) {
  const std::string path = record_path(graph, processor);
  const std::optional<std::string> text = read_file(path, Trust::Anyone);
  if (!text) return {};
  std::vector<Record> records = records_in(*text);
  if (records.empty()) {
    const std::string notice = fmt::format(
        "opsmith: {} is ignored, as it holds no tuning record of version {} in UTF-8\n"
        "  hint: restore or delete it, or tune the kernel again\n",
        path, kVersion);
    std::fputs(notice.c_str(), stderr);  // NOLINT(cert-err33-c)
  }
  const int wanted = threads ? *threads : thread_count();
  // A search with one thread cannot tell what it costs to leave others idle.
  std::erase_if(records, [&](const Record& record) { return record.threads == 1 && wanted > 1; });
  const auto best = std::ranges::max_element(records, {}, [&](const Record& record) {
    return std::pair(-std::abs(record.threads - wanted), record.gain);
  });
  return best == records.end() ? Schedules() : best->schedules;
}

std::string other_records(std::string_view graph, std::string_view processor, int threads) {
  const std::string text = read_file(record_path(graph, processor), Trust::Anyone).value_or("");
  std::string lines;
  for (const Json& object : objects_in(text)) {
    if (!object.contains("version") || !object.contains("schedule")) continue;
    if (object.at("version") != kVersion || object.value("threads", Json(threads)) != threads)
      lines += object.dump() + '\n';
  }
  return lines;
}

Compilation compile_preferring(const Schedules& schedules, const Graph& graph,
                               const Processor& processor) {
  try {
    return {graph, processor, schedules};
  } catch (const Error&) {
    if (schedules.empty()) throw;
    return {graph, processor};
  }
}

}  // namespace opsmith
