// Compiled code, shared by all of a user's processes. No fault of the disk is ever an error here.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace opsmith {

class DiskCache {
 public:
  /// As the environment says now.
  DiskCache();

  /// Covers the pieces and this very build of the compiler.
  static std::string key_for(std::initializer_list<std::string_view> pieces);

  /// What was stored under the key, if it is still there and whole.
  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, std::string_view contents) const;

  struct Usage {
    std::int64_t entries = 0;
    std::int64_t bytes = 0;
  };
  [[nodiscard]] Usage usage() const;
  void clear() const { trim(0); }

  [[nodiscard]] const std::string& folder() const { return folder_; }
  /// In bytes. Zero if the cache is off.
  [[nodiscard]] std::int64_t limit() const { return limit_; }
  /// Whether it is on, and its folder exists and only this user can write it.
  [[nodiscard]] bool is_usable() const;

 private:
  void make_room(std::int64_t bytes) const;
  void trim(std::int64_t bytes) const;

  std::string folder_;
  std::int64_t limit_;
};

}  // namespace opsmith
