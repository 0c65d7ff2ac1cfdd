// What the choosers of tile sizes know of a group: its dimensions, and how its arrays move along
// them.
#pragma once

#include "schedule/planner.h"

namespace opsmith {

class TiledGroup {
 public:
  TiledGroup(const PlanningContext& context, std::span<const StageId> stages);

 protected:
  static constexpr double kBytesPerCycle = 8;
  static constexpr double kLaunchCycles = 2000;
  /// Schedules are made for this many threads on every machine, so that sums do not depend on it.
  static constexpr double kNominalThreads = 8;
  static constexpr double kMostParts = 64;

  /// An array as the whole group touches it.
  struct Array {
    StageId id = 0;
    double bytes = 0;
    double repeated_bytes = 0;  ///< Beyond the first pass over it.
    bool is_scratch = false;
    std::vector<double> steps;  ///< Along each dimension, in bytes; zero if it does not move.
    std::vector<double> halos;
  };

  /// A dimension that could be cut.
  struct Candidate {
    Tile tile;
    Dimension dimension;
    double extent = 1;
    double granule = 1;  ///< Whole vectors and unrolled trips.
    double halo = 0;
    double filtered_updates = 0;  ///< That each tile along it has to look through.
    double ordered_updates = 0;   ///< Those left if it is not cut.
    bool is_symbolic = false;
  };

  /// One for each candidate.
  using TileSizes = std::vector<double>;

  [[nodiscard]] double tile_bytes(const Array& array, const TileSizes& sizes) const;
  [[nodiscard]] double count_tiles(const TileSizes& sizes) const;
  /// How much longer an array takes to walk in tiles than in one run.
  [[nodiscard]] double jump_factor(const Array& array, const TileSizes& sizes) const;
  /// What it is worth, in bytes of traffic, not to have the array at all. An intermediate that
  /// outgrows the caches takes fresh pages, and memory that the user did not ask for.
  [[nodiscard]] double waste(const Array& array, const TileSizes& sizes) const;
  /// A size near `wanted` in whole granules, which divides the extent if one nearby does: then no
  /// tile is ragged, and every loop has a known length.
  [[nodiscard]] double round_size(std::size_t d, double wanted, double least) const;

  const PlanningContext& context_;
  const Graph& graph_;
  std::span<const StageId> stages_;
  std::vector<Candidate> candidates_;
  std::vector<Array> arrays_;
  double cycles_ = 0;
  double total_bytes_ = 0;

 private:
  void find_candidates();
  [[nodiscard]] Candidate describe(const Tile& tile, const Dimension& dimension) const;
  void find_arrays();
  [[nodiscard]] double step_of(StageId id, const Traversal& traversal, int axis) const;

  bool has_block_ = false;
};

}  // namespace opsmith
