#include <algorithm>
#include <cmath>
#include <utility>

#include "schedule/tiled_group.h"

namespace opsmith {
namespace {

constexpr double kLongestTileCycles = 32'000;
/// Testing whether an update falls in this tile.
constexpr double kFilterCycles = 4;

class TilingChoice : TiledGroup {
 public:
  using TiledGroup::TiledGroup;

  [[nodiscard]] Tiling choose() const {
    TileSizes best;
    double lowest = 0;
    TileSizes last;
    for (const double run : {16384.0, 4096.0, 1024.0, 512.0, 256.0}) {
      const TileSizes sizes = shrink(run);
      if (std::exchange(last, sizes) == sizes && !best.empty()) continue;
      const double cycles = cost(sizes);
      if (best.empty() || cycles < lowest) std::tie(best, lowest) = std::pair(sizes, cycles);
    }
    Tiling tiling{{}, {}, lowest, !candidates_.empty()};
    const std::vector<double> parts = count_tasks(best);
    for (std::size_t d = 0; d < candidates_.size(); ++d) {
      const Candidate& candidate = candidates_[d];
      if (best[d] == candidate.extent && !needs_cap(d)) continue;
      Tile tile = candidate.tile;
      tile.size = static_cast<std::int64_t>(best[d] < candidate.extent ? best[d] : cap(d, best));
      tile.parts = candidate.dimension.is_reduced ? static_cast<std::int64_t>(parts[d]) : 1;
      tiling.tiles.push_back(tile);
      tiling.dimensions.push_back(candidate.dimension);
    }
    if (!tiling.tiles.empty()) follow_rows(tiling);
    return tiling;
  }

 private:
  /// Has the innermost cut take fewer rows when they turn out long, and more when short.
  void follow_rows(Tiling& tiling) const {
    Tile& last = tiling.tiles.back();
    const Stage& stage = graph_[last.stage];
    const auto& candidate =
        *std::ranges::find(candidates_, last.axis, [](const Candidate& c) { return c.tile.axis; });
    if (stage.kind == StageKind::Scatter || candidate.dimension.is_reduced ||
        candidate.granule > 1 || candidate.halo > 0)
      return;
    double points = 1;
    bool is_open = false;
    for (int axis = 0; axis < std::ssize(stage.extents); ++axis) {
      const auto tile = std::ranges::find(tiling.tiles, axis, &Tile::axis);
      const double extent = context_.sizes.of(stage.extents[axis]);
      is_open |= tile == tiling.tiles.end() && !stage.extents[axis].as_int();
      points *=
          tile == tiling.tiles.end() ? extent : std::min(extent, static_cast<double>(tile->size));
    }
    // A plan has more only because its rows could not be cut.
    constexpr double kMostPoints = 8192;
    if (is_open) last.points = static_cast<std::int64_t>(std::min(points, kMostPoints));
  }

  /// What a tile touches. Arrays that every tile reads whole count only if `with_shared`.
  [[nodiscard]] double footprint(const TileSizes& sizes, bool with_shared) const {
    double bytes = 0;
    for (const Array& array : arrays_) {
      const bool moves = std::ranges::any_of(array.steps, [](double step) { return step != 0; });
      if (moves || with_shared) bytes += tile_bytes(array, sizes);
    }
    return bytes;
  }

  /// The least size along a dimension that keeps large arrays moving `run` bytes at a time.
  [[nodiscard]] double least_size(std::size_t d, double run) const {
    const Candidate& candidate = candidates_[d];
    double least = std::max(candidate.granule, candidate.halo * 8);
    for (const Array& array : arrays_) {
      const bool is_large = array.bytes * 16 >= total_bytes_ && !array.is_scratch;
      if (is_large && array.steps[d] != 0) least = std::max(least, run / array.steps[d]);
    }
    if (candidate.filtered_updates > 0) {
      // Every tile looks through all the updates, which must stay a small part of the work. Scratch
      // is cut finer, so as not to be a second copy of the result.
      const bool saves_memory = std::ranges::any_of(arrays_, [&](const Array& array) {
        return array.is_scratch && array.bytes > 4 * static_cast<double>(context_.machine.l1_bytes);
      });
      const double affordable =
          total_bytes_ / kBytesPerCycle / 8 / kFilterCycles / candidate.filtered_updates;
      const double tiles = std::clamp(std::floor(affordable), saves_memory ? 16.0 : 1.0, 64.0);
      least = std::max(least, candidate.extent / tiles);
    }
    return std::ceil(least);
  }

  /// Cuts dimensions from the outside in, until a tile fits the first cache and is quick.
  [[nodiscard]] TileSizes shrink(double run) const {
    TileSizes sizes;
    for (const Candidate& candidate : candidates_) sizes.push_back(candidate.extent);
    const auto room = static_cast<double>(context_.machine.l1_bytes);
    for (std::size_t d = 0; d < sizes.size(); ++d) {
      const double excess = std::max(footprint(sizes, false) / room,
                                     cycles_ / count_tiles(sizes) / kLongestTileCycles);
      if (excess <= 1.25) break;
      sizes[d] = round_size(d, sizes[d] / excess, least_size(d, run));
    }
    return sizes;
  }

  /// A symbolic extent may turn out far larger than planned. The outermost dimension, and any whose
  /// loops are long already, are cut even then, so that the work can still be shared.
  [[nodiscard]] bool needs_cap(std::size_t d) const {
    return candidates_[d].is_symbolic && candidates_[d].filtered_updates == 0 &&
           (d == 0 || candidates_[d].extent >= 512);
  }

  [[nodiscard]] double cap(std::size_t d, const TileSizes& sizes) const {
    const double factor = d == 0 ? 1 : 8;
    return std::ceil(sizes[d] * factor / candidates_[d].granule) * candidates_[d].granule;
  }

  /// Tasks along each dimension. A reduced one is shared out only as far as the others fall short,
  /// and as long as the partial results stay few beside the work.
  [[nodiscard]] std::vector<double> count_tasks(const TileSizes& sizes) const {
    std::vector<double> tasks(sizes.size());
    double wanted = std::clamp(cycles_ / kThreadWorthyCycles * 4, 1.0, kMostParts);
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      const Stage& stage = graph_[stages_[i]];
      const auto reduces = [&](const Candidate& c) {
        return c.dimension.stages[i].axis >= stage.rank;
      };
      if (std::ranges::none_of(candidates_, reduces)) continue;
      const double terms = context_.sizes.of(std::span(stage.extents).subspan(stage.rank));
      wanted = std::min(wanted, std::max(terms / 64, std::min(terms / 8, kNominalThreads)));
    }
    for (const bool reduced : {false, true}) {
      for (std::size_t d = 0; d < sizes.size(); ++d) {
        if (candidates_[d].dimension.is_reduced != reduced) continue;
        tasks[d] = std::ceil(candidates_[d].extent / sizes[d]);
        if (reduced) tasks[d] = std::clamp(std::floor(wanted), 1.0, tasks[d]);
        wanted /= tasks[d];
      }
    }
    return tasks;
  }

  /// What reading again from a tile of this size costs, beside reading from memory.
  [[nodiscard]] double miss_rate(double bytes) const {
    if (bytes <= static_cast<double>(context_.machine.l1_bytes) * 1.25) return 0;
    // The next tile arrives while this one is in use.
    if (bytes * 2 <= static_cast<double>(context_.machine.l2_bytes)) return 0.02;
    if (bytes <= static_cast<double>(context_.machine.l2_bytes)) return 0.45;
    return bytes * kNominalThreads <= static_cast<double>(context_.machine.last_level_bytes) ? 0.5
                                                                                             : 1.1;
  }

  [[nodiscard]] double traffic(const TileSizes& sizes) const {
    const double misses = miss_rate(footprint(sizes, true));
    double bytes = 0;
    for (const Array& array : arrays_) {
      bytes += waste(array, sizes);
      const double fetched = tile_bytes(array, sizes) * count_tiles(sizes);
      bytes += (array.repeated_bytes + std::max(fetched - array.bytes, 0.0)) * misses;
      bytes += array.bytes * (array.is_scratch ? misses : jump_factor(array, sizes));
    }
    return bytes;
  }

  [[nodiscard]] double cost(const TileSizes& sizes) const {
    double cycles = cycles_;
    double tasks = 1;
    const std::vector<double> counts = count_tasks(sizes);
    for (std::size_t d = 0; d < sizes.size(); ++d) {
      const Candidate& candidate = candidates_[d];
      const bool is_cut = sizes[d] < candidate.extent;
      if (is_cut) cycles *= 1 + candidate.halo / sizes[d] / 2;
      const double updates = is_cut ? candidate.filtered_updates : candidate.ordered_updates;
      cycles += updates * kFilterCycles * count_tiles(sizes);
      tasks *= counts[d];
    }
    cycles += traffic(sizes) / kBytesPerCycle;
    const double threads =
        std::clamp(std::min(tasks, cycles / kThreadWorthyCycles), 1.0, kNominalThreads);
    return cycles / threads + kLaunchCycles;
  }
};

}  // namespace

Tiling choose_tiling(const PlanningContext& context, std::span<const StageId> stages) {
  const auto has_block = [&](StageId id) { return context.loops[id].block.has_value(); };
  if (std::ranges::any_of(stages, has_block)) return choose_block_tiling(context, stages);
  return TilingChoice(context, stages).choose();
}

}  // namespace opsmith
