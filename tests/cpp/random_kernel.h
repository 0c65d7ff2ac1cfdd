// Seeded random graphs, arguments and schedules.
#pragma once

#include <memory>
#include <random>
#include <vector>

#include "graph/builder.h"
#include "opsmith/abi.h"
#include "schedule/schedule.h"

namespace opsmith::testing {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  int between(int low, int high) {
    return low + static_cast<int>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(int odds) { return between(1, odds) == 1; }
  template <typename T>
  T among(const std::vector<T>& choices) {
    return choices[between(0, static_cast<int>(choices.size()) - 1)];
  }
  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (int i = static_cast<int>(items.size()) - 1; i > 0; --i)
      std::swap(items[i], items[between(0, i)]);
  }

 private:
  std::mt19937_64 engine_;
};

/// A graph whose results are the same in any order of summation. Each symbolic size has its value
/// as its hint.
struct RandomKernel {
  Graph graph;
  Exprs sizes;
};

RandomKernel random_kernel(Random& random);

/// Any legal schedule, however slow.
Schedule random_schedule(const Graph& graph, Random& random);

/// Memory for a kernel's arrays, each of which starts or ends at a page that must not be touched.
class Arguments {
 public:
  Arguments(const RandomKernel& kernel, std::uint64_t seed);

  [[nodiscard]] const opsmith_slot* slots() const { return slots_.data(); }
  /// The elements in row-major order as text, which makes NaN equal to itself and zeros unsigned.
  [[nodiscard]] std::vector<std::string> elements(const Stage& stage) const;

 private:
  [[nodiscard]] std::vector<char*> addresses(const Stage& stage) const;

  std::vector<opsmith_slot> slots_;
  std::vector<std::shared_ptr<void>> mappings_;
};

}  // namespace opsmith::testing
