#include "ir/error.h"

#include <fmt/core.h>

namespace opsmith {

std::string to_string(const Location& location) {
  return location.line == 0 ? "" : fmt::format("{}:{}", location.file, location.line);
}

Error::Error(Kind kind, std::string_view cause, std::string_view remedy, const Location& location)
    : std::runtime_error(fmt::format("{}{}{}\n  hint: {}", cause,
                                     location.line == 0 ? "" : "\n  at ", to_string(location),
                                     remedy)),
      kind_(kind) {}

void internal_error(std::string_view what, std::source_location where) {
  const std::string_view path = where.file_name();
  throw std::logic_error(fmt::format("internal error in opsmith ({}:{}): {}; please report it",
                                     path.substr(path.rfind('/') + 1), where.line(), what));
}

}  // namespace opsmith
