#include "schedule/tiled_group.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace opsmith {
namespace {

/// Jumping to a new place in memory costs as much as streaming this many bytes.
constexpr double kJumpBytes = 256;

int loop_axis(const Stage& stage, int axis) {
  return stage.kind == StageKind::Scatter ? paired_axis(stage, axis) : axis;
}

}  // namespace

TiledGroup::TiledGroup(const PlanningContext& context, std::span<const StageId> stages)
    : context_(context), graph_(context.dependences.graph()), stages_(stages) {
  for (const StageId id : stages) {
    cycles_ += context.loops[id].cycles;
    has_block_ |= context.loops[id].block.has_value();
  }
  find_candidates();
  find_arrays();
}

void TiledGroup::find_candidates() {
  const StageId anchor =
      std::ranges::max(stages_, {}, [&](StageId id) { return context_.loops[id].cycles; });
  const Stage& stage = graph_[anchor];
  std::vector<int> axes = context_.loops[anchor].nest.members[0].axes;
  if (stage.kind == StageKind::Scatter) axes = storage_order(stage, {}, {});
  for (const int axis : axes) {
    const auto dimension = context_.dependences.follow(stages_, anchor, axis);
    if (!dimension || (dimension->is_lacked() && !has_block_)) continue;
    const auto overlaps = [&](const Candidate& other) {
      return dimension->overlaps(other.dimension);
    };
    if (std::ranges::any_of(candidates_, overlaps)) continue;
    candidates_.push_back(describe({anchor, axis}, *dimension));
  }
}

TiledGroup::Candidate TiledGroup::describe(const Tile& tile, const Dimension& dimension) const {
  Candidate candidate{tile, dimension, context_.sizes.of(dimension.extent)};
  candidate.is_symbolic = !dimension.extent.as_int();
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    const Stage& stage = graph_[stages_[i]];
    const StageLoops& loops = context_.loops[stages_[i]];
    const Reach& reach = dimension.stages[i];
    const Nest& nest = loops.nest;
    const std::vector<int>& axes = nest.members[0].axes;
    candidate.halo = std::max(candidate.halo, reach.halo());
    const int loop = position_in(axes, loop_axis(stage, reach.axis));
    if (stage.kind == StageKind::Scatter && loop < 0) {
      candidate.filtered_updates += context_.sizes.of(filtered_extents(stage, reach.axis));
      candidate.ordered_updates += context_.sizes.of(filtered_extents(stage, -1));
    }
    if (loop < 0 || loops.cycles * 16 < cycles_ || (has_block_ && !loops.block)) continue;
    int step = 1;
    if (loop == nest.vector_loop) step = nest.lanes * nest.vectors;
    if (loop == nest.jam_loop) step = nest.jam;
    candidate.granule = std::lcm(static_cast<int>(candidate.granule), step);
  }
  return candidate;
}

void TiledGroup::find_arrays() {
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
        if (array.steps[d] == 0 && reach.axis >= 0)
          array.steps[d] = step_of(id, traversal, reach.axis);
        if (is_own) array.halos[d] = reach.halo();
      }
    }
    for (const auto& [source, bytes] : touched) {
      Array& array = arrays[source];
      array.repeated_bytes += std::min(array.bytes, bytes);
      array.bytes = std::max(array.bytes, bytes);
    }
  }
  for (auto& [id, array] : arrays) {
    array.id = id;
    total_bytes_ += array.bytes;
    // Tiles of short rows start on a cache line.
    for (std::size_t d = 0; d < candidates_.size(); ++d) {
      if (has_block_ || array.is_scratch || array.steps[d] == 0 || array.steps[d] >= 256 ||
          array.bytes < 0x1p20)
        continue;
      const std::int64_t rows =
          64 / std::gcd<std::int64_t>(static_cast<std::int64_t>(array.steps[d]), 64);
      candidates_[d].granule = std::max(candidates_[d].granule, static_cast<double>(rows));
    }
    arrays_.push_back(std::move(array));
  }
}

double TiledGroup::step_of(StageId id, const Traversal& traversal, int axis) const {
  const Stage& stage = graph_[id];
  if (stage.kind != StageKind::Scatter || traversal.steps[axis] != 0) return traversal.steps[axis];
  if (const int paired = paired_axis(stage, axis); paired >= 0) return traversal.steps[paired];
  // A tile reads every target, but only its own share of the slices.
  const auto is_slice = [&](int other) {
    return is_reorderable(stage, other) && traversal.steps[other] != 0;
  };
  if (traversal.array != id && std::ranges::none_of(loop_axes(stage), is_slice)) return 0;
  return traversal.element_bytes * context_.sizes.of(stage.shape().subspan(axis + 1));
}

double TiledGroup::tile_bytes(const Array& array, const TileSizes& sizes) const {
  double bytes = array.bytes;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (array.steps[d] != 0)
      bytes *= std::min(1.0, (sizes[d] + array.halos[d]) / candidates_[d].extent);
  }
  return bytes;
}

double TiledGroup::count_tiles(const TileSizes& sizes) const {
  double tiles = 1;
  for (std::size_t d = 0; d < sizes.size(); ++d)
    tiles *= std::ceil(candidates_[d].extent / sizes[d]);
  return tiles;
}

double TiledGroup::jump_factor(const Array& array, const TileSizes& sizes) const {
  double run = array.bytes;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    // A tile that is all one run is continued by the next.
    const double length = array.steps[d] * sizes[d];
    const bool jumps = sizes[d] < candidates_[d].extent && tile_bytes(array, sizes) > 1.5 * length;
    if (length > 0 && jumps) run = std::min(run, length);
  }
  return 1 + kJumpBytes / std::max(run, 64.0);
}

double TiledGroup::waste(const Array& array, const TileSizes& sizes) const {
  const Stage& stage = graph_[array.id];
  if (position_in(stages_, array.id) < 0 || stage.slot >= 0) return 0;
  const double bytes = array.is_scratch ? tile_bytes(array, sizes) : array.bytes;
  const bool is_far = bytes > static_cast<double>(context_.machine.l2_bytes);
  // It will be read by other cores than the one that wrote it, and a panel by all of them.
  const double moved = !array.is_scratch && (is_far || stage.panel > 0) ? bytes : 0;
  const double uncached =
      std::max(bytes - static_cast<double>(context_.machine.streaming_bytes), 0.0);
  // Users size their problems by the arrays that they can see.
  double surprise = is_far ? std::min(bytes / std::max(context_.argument_bytes, 1.0), 1000.0) : 0;
  if (!array.is_scratch && context_.sizes.may_outgrow_arguments(stage))
    surprise = std::max(surprise, 8.0);
  return moved + 8 * uncached + (surprise > 1.5 ? 2 * surprise * bytes : 0);
}

double TiledGroup::round_size(std::size_t d, double wanted, double least) const {
  const Candidate& candidate = candidates_[d];
  const double granule = candidate.granule;
  const double size = std::max(std::floor(wanted / granule), std::ceil(least / granule)) * granule;
  if (size >= candidate.extent) return candidate.extent;
  if (candidate.is_symbolic) return size;
  for (int step = 0; step < 64 && step * granule <= size / 2; ++step) {
    for (const double near : {size - step * granule, size + step * granule}) {
      if (near * 4 >= least * 3 && std::fmod(candidate.extent, near) == 0) return near;
    }
  }
  return size;
}

}  // namespace opsmith
