#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "ir/op.h"

namespace opsmith {

/// Of a cache line, on every CPU that code is generated for.
constexpr int kLineBytes = 64;

/// What the compiler knows of a CPU. How many threads a process may use is left out on purpose:
/// results must not depend on it.
struct Machine {
  std::string triple{};
  std::string cpu{};
  std::string features{};  ///< As LLVM spells them.

  bool has_vectors = true;  ///< If not, loops are planned as if it had, and emitted without.
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  bool converts_float16 = false;
  bool masks_small_lanes = false;  ///< Has masked loads and stores of 8- and 16-bit elements.
  bool masks_wide_lanes = false;   ///< The same for 32 and 64 bits.
  bool has_streaming_stores = false;
  DotKind dot = DotKind::None;  ///< The best that it has. MixedBytes comes with Pairs.

  int cores = 8;  ///< That exist, whether or not this process may use them.
  std::int64_t l1_bytes = 32 << 10;
  std::int64_t l2_bytes = 512 << 10;
  std::int64_t last_level_bytes = 16 << 20;
  /// A kernel that moves more than this is faster if its results bypass the cache.
  std::int64_t streaming_bytes = 20 << 20;
  /// Fetching what is in the last cache already pays. On AMD's cores with AVX2 it costs up to a
  /// quarter of a product's speed.
  bool gains_from_near_prefetches = true;

  /// For simple loops over elements of one type.
  [[nodiscard]] int lanes_for(DType dtype) const {
    return has_vectors ? vector_bytes / std::max(size_of(dtype), 4) : 1;
  }
};

}  // namespace opsmith
