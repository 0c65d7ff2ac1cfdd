#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "schedule/planner.h"

namespace opsmith {
namespace {

constexpr double kBytesPerCycle = 8;
constexpr double kLaunchCycles = 2000;
/// Schedules are made for this many threads on every machine, so that sums do not depend on it.
constexpr double kNominalThreads = 8;
constexpr double kMostParts = 64;
constexpr double kLongestTileCycles = 32'000;
/// Jumping to a new place in memory costs as much as streaming this many bytes.
constexpr double kJumpBytes = 256;
/// Testing whether an update falls in this tile.
constexpr double kFilterCycles = 4;

/// An array as the whole group touches it.
struct Array {
  double bytes = 0;
  double repeated_bytes = 0;  // Beyond the first pass over it.
  bool is_scratch = false;
  std::vector<double> steps;  // Along each dimension, in bytes; zero if it does not move.
  std::vector<double> halos;
};

struct Candidate {
  Tile tile;
  Dimension dimension;
  double extent = 1;
  double granule = 1;  // Whole vectors and unrolled trips.
  double halo = 0;
  double filtered_updates = 0;  // That each tile along it has to look through.
  bool is_symbolic = false;
};

using TileSizes = std::vector<double>;

class TilingChoice {
 public:
  TilingChoice(const PlanningContext& context, std::span<const StageId> stages)
      : context_(context), graph_(context.dependences.graph()), stages_(stages) {
    for (const StageId id : stages) cycles_ += context.loops[id].cycles;
    find_candidates();
    find_arrays();
  }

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
    return tiling;
  }

 private:
  void find_candidates() {
    const StageId anchor =
        std::ranges::max(stages_, {}, [&](StageId id) { return context_.loops[id].cycles; });
    const Stage& stage = graph_[anchor];
    std::vector<int> axes = context_.loops[anchor].nest.members[0].axes;
    if (stage.kind == StageKind::Scatter) axes = storage_order(stage, {}, {});
    for (const int axis : axes) {
      const auto dimension = context_.dependences.follow(stages_, anchor, axis);
      if (!dimension || std::ranges::any_of(candidates_, [&](const Candidate& other) {
            return overlap(*dimension, other.dimension);
          })) {
        continue;
      }
      candidates_.push_back(describe({anchor, axis}, *dimension));
    }
  }

  static bool overlap(const Dimension& a, const Dimension& b) {
    return !std::ranges::equal(a.stages, b.stages, std::not_equal_to{}, &Reach::axis, &Reach::axis);
  }

  [[nodiscard]] Candidate describe(const Tile& tile, const Dimension& dimension) const {
    Candidate candidate{tile, dimension, context_.sizes.of(dimension.extent)};
    candidate.is_symbolic = !dimension.extent.as_int();
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      const Stage& stage = graph_[stages_[i]];
      const StageLoops& loops = context_.loops[stages_[i]];
      const Reach& reach = dimension.stages[i];
      const Nest& nest = loops.nest;
      const std::vector<int>& axes = nest.members[0].axes;
      candidate.halo = std::max(candidate.halo, static_cast<double>(reach.high - reach.low));
      const int loop = position_in(axes, loop_axis(stage, reach.axis));
      if (stage.kind == StageKind::Scatter && loop < 0) {
        double updates = 1;
        for (const int axis : axes) {
          if (!is_reorderable(stage, axis)) updates *= context_.sizes.of(stage.extents[axis]);
        }
        candidate.filtered_updates += updates;
      }
      if (loop < 0 || loops.cycles * 16 < cycles_) continue;
      if (loop == nest.vector_loop) {
        candidate.granule = std::max<double>(candidate.granule, nest.lanes * nest.vectors);
      }
      if (loop == nest.jam_loop) candidate.granule = std::max<double>(candidate.granule, nest.jam);
    }
    return candidate;
  }

  static int loop_axis(const Stage& stage, int axis) {
    return stage.kind == StageKind::Scatter ? paired_axis(stage, axis) : axis;
  }

  void find_arrays() {
    std::map<StageId, Array> arrays;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      const StageId id = stages_[i];
      std::map<StageId, double> touched;
      for (const Traversal& traversal : context_.loops[id].traversals) {
        Array& array = arrays[traversal.array];
        array.steps.resize(candidates_.size());
        array.halos.resize(candidates_.size());
        const bool is_own = traversal.array == id;
        const double elements = is_own ? context_.sizes.of(graph_[id].shape()) : traversal.elements;
        touched[traversal.array] =
            std::max(touched[traversal.array], elements * traversal.element_bytes);
        if (is_own) array.is_scratch = !context_.dependences.escapes(id, stages_);
        for (std::size_t d = 0; d < candidates_.size(); ++d) {
          const Reach& reach = candidates_[d].dimension.stages[i];
          if (array.steps[d] == 0) array.steps[d] = step_of(id, traversal, reach.axis);
          if (is_own) array.halos[d] = static_cast<double>(reach.high - reach.low);
        }
      }
      for (const auto& [source, bytes] : touched) {
        Array& array = arrays[source];
        array.repeated_bytes += std::min(array.bytes, bytes);
        array.bytes = std::max(array.bytes, bytes);
      }
    }
    for (auto& [id, array] : arrays) {
      total_bytes_ += array.bytes;
      // Tiles of short rows start on a cache line.
      for (std::size_t d = 0; d < candidates_.size(); ++d) {
        if (array.is_scratch || array.steps[d] == 0 || array.steps[d] >= 256 ||
            array.bytes < 0x1p20)
          continue;
        const std::int64_t rows =
            64 / std::gcd<std::int64_t>(static_cast<std::int64_t>(array.steps[d]), 64);
        candidates_[d].granule = std::max(candidates_[d].granule, static_cast<double>(rows));
      }
      arrays_.push_back(std::move(array));
    }
  }

  [[nodiscard]] double step_of(StageId id, const Traversal& traversal, int axis) const {
    const Stage& stage = graph_[id];
    if (stage.kind != StageKind::Scatter || traversal.steps[axis] != 0)
      return traversal.steps[axis];
    if (const int paired = paired_axis(stage, axis); paired >= 0) return traversal.steps[paired];
    // A tile reads every target, but only its own share of the slices.
    const auto is_slice = [&](int other) {
      return is_reorderable(stage, other) && traversal.steps[other] != 0;
    };
    if (traversal.array != id && std::ranges::none_of(loop_axes(stage), is_slice)) return 0;
    return traversal.element_bytes * context_.sizes.of(stage.shape().subspan(axis + 1));
  }

  [[nodiscard]] double tile_bytes(const Array& array, const TileSizes& sizes) const {
    double bytes = array.bytes;
    for (std::size_t d = 0; d < sizes.size(); ++d) {
      if (array.steps[d] != 0)
        bytes *= std::min(1.0, (sizes[d] + array.halos[d]) / candidates_[d].extent);
    }
    return bytes;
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

  [[nodiscard]] double count_tiles(const TileSizes& sizes) const {
    double tiles = 1;
    for (std::size_t d = 0; d < sizes.size(); ++d)
      tiles *= std::ceil(candidates_[d].extent / sizes[d]);
    return tiles;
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
      const bool saves_memory = std::ranges::any_of(arrays_, &Array::is_scratch);
      const double affordable =
          total_bytes_ / kBytesPerCycle / 8 / kFilterCycles / candidate.filtered_updates;
      const double tiles = std::clamp(std::floor(affordable), saves_memory ? 16.0 : 1.0, 64.0);
      least = std::max(least, candidate.extent / tiles);
    }
    return std::ceil(least);
  }

  /// A size near `wanted` in whole granules, which divides the extent if one nearby does: then no
  /// tile is ragged, and every loop has a known length.
  [[nodiscard]] double round_size(std::size_t d, double wanted, double least) const {
    const Candidate& candidate = candidates_[d];
    const double granule = candidate.granule;
    const double size =
        std::max(std::floor(wanted / granule), std::ceil(least / granule)) * granule;
    if (size >= candidate.extent) return candidate.extent;
    if (candidate.is_symbolic) return size;
    for (int step = 0; step < 64 && step * granule <= size / 2; ++step) {
      for (const double near : {size - step * granule, size + step * granule}) {
        if (near * 4 >= least * 3 && std::fmod(candidate.extent, near) == 0) return near;
      }
    }
    return size;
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
    if (bytes <= static_cast<double>(context_.machine.l2_bytes)) return 0.3;
    return bytes * kNominalThreads <= static_cast<double>(context_.machine.last_level_bytes) ? 0.5
                                                                                             : 1.1;
  }

  [[nodiscard]] double traffic(const TileSizes& sizes) const {
    const double misses = miss_rate(footprint(sizes, true));
    double bytes = 0;
    for (const Array& array : arrays_) {
      double run = array.bytes;
      for (std::size_t d = 0; d < sizes.size(); ++d) {
        // A tile that is all one run is continued by the next.
        const double length = array.steps[d] * sizes[d];
        const bool jumps =
            sizes[d] < candidates_[d].extent && tile_bytes(array, sizes) > 1.5 * length;
        if (length > 0 && jumps) run = std::min(run, length);
      }
      const double fetched = tile_bytes(array, sizes) * count_tiles(sizes);
      bytes += (array.repeated_bytes + std::max(fetched - array.bytes, 0.0)) * misses;
      bytes += array.bytes * (array.is_scratch ? misses : 1 + kJumpBytes / std::max(run, 64.0));
    }
    return bytes;
  }

  [[nodiscard]] double cost(const TileSizes& sizes) const {
    double cycles = cycles_;
    double tasks = 1;
    const std::vector<double> counts = count_tasks(sizes);
    for (std::size_t d = 0; d < sizes.size(); ++d) {
      const Candidate& candidate = candidates_[d];
      if (sizes[d] < candidate.extent) cycles *= 1 + candidate.halo / sizes[d] / 2;
      cycles += candidate.filtered_updates * kFilterCycles * count_tiles(sizes);
      tasks *= counts[d];
    }
    cycles += traffic(sizes) / kBytesPerCycle;
    const double threads =
        std::clamp(std::min(tasks, cycles / kThreadWorthyCycles), 1.0, kNominalThreads);
    return cycles / threads + kLaunchCycles;
  }

  const PlanningContext& context_;
  const Graph& graph_;
  std::span<const StageId> stages_;
  std::vector<Candidate> candidates_;
  std::vector<Array> arrays_;
  double cycles_ = 0;
  double total_bytes_ = 0;
};

}  // namespace

Tiling choose_tiling(const PlanningContext& context, std::span<const StageId> stages) {
  return TilingChoice(context, stages).choose();
}

}  // namespace opsmith
