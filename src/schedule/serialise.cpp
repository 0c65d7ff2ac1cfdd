#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "schedule/schedule.h"

namespace opsmith {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Copy, stage, value, axis, panel)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Member, stage, axes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Nest, members, vector_loop, lanes, vectors, jam_loop, jam,
                                   prefetches, transposes, steps, slab)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tile, stage, axis, size, parts, points)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Group, nests, tiles, streams)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Schedule, stored, copies, groups)

namespace {
constexpr int kVersion = 1;
}

std::string to_string(const Schedule& schedule) {
  nlohmann::json json = schedule;
  json["version"] = kVersion;
  return json.dump(1);
}

Schedule parse_schedule(std::string_view text) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    if (const int version = json.at("version"); version != kVersion) {
      throw Error(Error::Kind::Value, fmt::format("the schedule has format version {}", version),
                  "use the release of opsmith that wrote it, or a later one");
    }
    return json.get<Schedule>();
  } catch (const nlohmann::json::exception& error) {
    throw Error(Error::Kind::Value, fmt::format("not a schedule: {}", error.what()),
                "pass the text of source(\"schedule\")");
  }
}

}  // namespace opsmith
