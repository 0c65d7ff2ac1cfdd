#include "lower/prefetch.h"

#include <algorithm>
#include <bit>
#include <set>

#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/tape.h"
namespace opsmith {
namespace {

constexpr int kBytesAhead = 1536;
/// Rows that are this many bytes apart are separate streams.
constexpr int kFarApart = 8 * kLineBytes;

/// The elements of arguments that a stage reads or writes at places that no data decides.
Exprs direct_accesses(const Graph& graph, StageId id, bool with_writes) {
  Exprs touched = reads_of(graph[id]);
  if (graph[id].kind == StageKind::Map && with_writes)
    touched.push_back(graph.read(id, graph[id].axes()));
  std::erase_if(touched, [&](Expr read) {
    return graph[stage_of(read)].slot < 0 || !std::ranges::all_of(read->args, is_pure);
  });
  return touched;
}

/// One direction of a box in memory.
struct Side {
  std::int64_t step;
  std::int64_t count;
};

/// Part of an array, as estimated sizes. The first side is a run of bytes.
struct Box {
  int buffer = -1;
  Expr start;
  std::vector<Side> sides;

  [[nodiscard]] std::int64_t runs() const {
    std::int64_t total = 1;
    for (const Side& side : std::span(sides).subspan(1)) total *= side.count;
    return total;
  }
};

class Lookahead {
 public:
  Lookahead(const TileSpace& tiles, const Placements& placements, LoopNest& loops)
      : tiles_(tiles),
        graph_(tiles.graph()),
        pool_(*graph_.pool),
        placements_(placements),
        loops_(loops),
        position_(pool_.index(0)) {}

  /// Picks the loop to interrupt, and numbers its stretches across the whole nest.
  bool choose_level() {
    std::int64_t inner_terms = 1;
    for (auto level = loops_.levels.rbegin(); level != loops_.levels.rend() && level_ == nullptr;
         ++level) {
      if (level->lanes > 1 || level->unroll > 1 ||
          depends_on(loops_.effects[0].offset, level->variable))
        return false;
      if (inner_terms * length(level->count) >= 2 * kTermsInStretch) level_ = &*level;
      if (level_ == nullptr) inner_terms *= length(level->count);
    }
    if (level_ == nullptr) return false;
    stretch_ = static_cast<int>(std::bit_floor<std::uint64_t>(
        std::max<std::int64_t>((inner_terms == 1 ? 1 : 4) * kTermsInStretch / inner_terms, 1)));
    for (const Level* level = loops_.levels.data(); level <= level_; ++level) {
      const int step = level == level_ ? stretch_ : level->lanes * level->unroll;
      const std::int64_t trips = ceil_div(length(level->count), step);
      position_ = position_ * trips + floor_div(level->variable, step);
      stretches_ *= trips;
    }
    return true;
  }

  /// For an operand whose rows are far apart, and each read along the interrupted loop.
  void fetch_next_rows(int buffer) {
    const auto jammed = std::ranges::find_if(loops_.levels, &Level::is_jammed);
    if (jammed == loops_.levels.end() || jammed->unroll > kMostRows ||
        level_ != &loops_.levels.back())
      return;
    for (Expr element : find_all({&loops_.effects[0].value, 1}, Op::Load)) {
      const auto across = as_affine(element.arg(1), jammed->variable);
      const auto along = as_affine(element.arg(1), level_->variable);
      if (element->payload != buffer || !is_pure(element.arg(1)) || !across || !along ||
          !along->step.is(size_of(element.dtype())) || std::abs(estimate(across->step)) < kFarApart)
        continue;
      for (int row = 0; row < jammed->unroll; ++row) {
        request(buffer, element.arg(1) + across->step * (jammed->unroll + row),
                stretch_ * size_of(element.dtype()));
      }
    }
  }

  /// For windows, whose short rows each start a line that the first cache does not see coming.
  void fetch_next_windows() {
    constexpr int kAhead = 2;
    if (&loops_.levels.back() - level_ < 2) return;
    Level& row = loops_.levels.end()[-2];
    const Effect total = loops_.effects[0];
    for (Expr element : find_all({&total.value, 1}, Op::Load)) {
      const auto along = as_affine(element.arg(1), level_->variable);
      if (!is_pure(element.arg(1)) || !along || estimate(along->step) < kFarApart) continue;
      const auto is_vector = [&](const Level& level) {
        return level.lanes > 1 && depends_on(element, level.variable);
      };
      if (std::ranges::any_of(loops_.levels, is_vector)) continue;
      const Expr start =
          substitute(element.arg(1), {{loops_.levels.back().variable, pool_.index(0)}});
      loops_.effects.push_back({.kind = Effect::Kind::Lookahead,
                                .buffer = static_cast<int>(element->payload),
                                .offset = start + along->step * kAhead + kLineBytes / 2,
                                .value = pool_.index(1),
                                .condition = pool_.boolean(true),
                                .is_urgent = true});
      row.stretch = 1;
    }
  }

  /// What `read` of a stage touches in the next tile that differs for it, or else in this one.
  void fetch(const Member& member, Expr read, bool of_next_tile, std::int64_t most_bytes) {
    const std::optional<Box> box = box_of(member, read, of_next_tile);
    if (!box || box->runs() * box->sides[0].count > most_bytes) return;
    const std::int64_t run_lines = ceil_div(box->sides[0].count + kLineBytes - 1, kLineBytes);
    const std::int64_t pace = std::min(ceil_div(run_lines * box->runs(), stretches_), kMostLines);
    // A piece is some lines of one run.
    const std::int64_t lines = run_lines <= 5 ? run_lines : std::min(pace, run_lines);
    const std::int64_t pieces_in_run = ceil_div(run_lines, lines);
    const std::int64_t pieces = pieces_in_run * box->runs();
    const std::int64_t at_once =
        std::min(ceil_div(pieces, stretches_), ceil_div(kMostLines, lines));
    for (int i = 0; i < at_once; ++i) {
      Expr piece =
          min(floor_div(position_, std::max<std::int64_t>(stretches_ / pieces, 1)) * at_once + i,
              pieces - 1);
      Expr offset = box->start + piece % pieces_in_run * (lines * kLineBytes);
      piece = floor_div(piece, pieces_in_run);
      for (const Side& side : std::span(box->sides).subspan(1)) {
        offset = offset + piece % side.count * side.step;
        piece = floor_div(piece, side.count);
      }
      request(box->buffer, offset, static_cast<int>(lines * kLineBytes));
    }
  }

 private:
  static constexpr std::int64_t kTermsInStretch = 16;
  /// More for each stretch would wait for memory.
  static constexpr std::int64_t kMostLines = 12;
  static constexpr int kMostRows = 8;

  static std::int64_t length(Expr count) {
    return std::clamp<std::int64_t>(estimate(count), 1, 1 << 20);
  }

  void request(int buffer, Expr offset, int bytes) {
    level_->stretch = stretch_;
    loops_.effects.push_back(
        {Effect::Kind::Lookahead, buffer, offset, pool_.index(bytes), pool_.boolean(true)});
  }

  [[nodiscard]] std::optional<Box> box_of(const Member& member, Expr read,
                                          bool of_next_tile) const {
    const Stage& stage = graph_[member.stage];
    const std::vector<Range> ranges = tiles_.region(member.stage);
    const Exprs axes = stage.axes();
    const Expr element = placements_.evaluate(stage, read, axes);
    if (element.op() != Op::Load) return std::nullopt;
    Box box{static_cast<int>(element->payload), element.arg(1), {{1, size_of(element.dtype())}}};
    for (const int axis : member.axes) {
      const auto affine = as_affine(box.start, axes[axis]);
      if (!affine || contains(affine->step, kHasLocal) || estimate(affine->step) < 0)
        return std::nullopt;
      box.start = affine->base + affine->step * ranges[axis].begin;
      if (!affine->step.is(0))
        box.sides.push_back(
            {estimate(affine->step), length(ranges[axis].end - ranges[axis].begin)});
    }
    std::ranges::stable_sort(box.sides, {}, &Side::step);
    while (box.sides.size() > 1 && box.sides[1].step <= box.sides[0].count + kLineBytes) {
      box.sides[0].count += box.sides[1].step * (box.sides[1].count - 1);
      box.sides.erase(box.sides.begin() + 1);
    }
    const auto moves =
        std::find_if(tiles_.cuts().rbegin(), tiles_.cuts().rend(), [&](const Cut& cut) {
          return cut.tile.op() == Op::Var && depends_on(box.start, cut.tile);
        });
    if (moves == tiles_.cuts().rend() || box.sides.size() > 4) return std::nullopt;
    if (of_next_tile) box.start = substitute(box.start, {{moves->tile, moves->tile + 1}});
    return box;
  }

  const TileSpace& tiles_;
  const Graph& graph_;
  ExprPool& pool_;
  const Placements& placements_;
  LoopNest& loops_;
  Level* level_ = nullptr;
  int stretch_ = 1;
  Expr position_;
  std::int64_t stretches_ = 1;
};

}  // namespace

void add_lookaheads(const Group& group, const Nest& nest, const TileSpace& tiles,
                    const Placements& placements, const Machine& machine, LoopNest& loops) {
  const Graph& graph = tiles.graph();
  Lookahead lookahead(tiles, placements, loops);
  if (!lookahead.choose_level()) return;
  lookahead.fetch_next_windows();
  for (Expr read : reads_of(graph[nest.members[0].stage])) {
    const Stage& operand = graph[stage_of(read)];
    const std::vector<StageId> together = group.stages();
    const bool is_far =
        estimate(product(*graph.pool, operand.shape())) * size_of(operand.dtype) >
        (machine.gains_from_near_prefetches ? machine.l2_bytes : machine.last_level_bytes) / 2;
    if (is_far && position_in(together, stage_of(read)) < 0)
      lookahead.fetch_next_rows(placements[stage_of(read)].buffer);
  }
  std::set<StageId> fetched;
  for (const Nest& other : group.nests) {
    for (const Member& member : other.members) {
      if (graph[member.stage].kind != StageKind::Map && &other != &nest) continue;
      for (Expr read : direct_accesses(graph, member.stage, !group.streams)) {
        if (fetched.insert(stage_of(read)).second)
          lookahead.fetch(member, read, &other <= &nest, machine.l2_bytes / 3);
      }
    }
  }
}

// Walks, in this nest's loops, the arguments that nests of the same shape walk: where they will be
// in this tile if they come later, and in the next tile if not.
void add_prefetches(const Group& group, const Nest& nest, const TileSpace& tiles,
                    const Placements& placements, LoopNest& loops) {
  const Graph& graph = tiles.graph();
  if (tiles.cuts().empty() || tiles.cuts().back().tile.op() != Op::Var) return;
  const Expr tile = tiles.cuts().back().tile;
  const Member& own = nest.members[0];
  // It would keep a scatter from skipping the loops of the updates that land in other tiles.
  if (graph[own.stage].kind == StageKind::Scatter) return;
  // The processor follows a long run by itself, though not far enough ahead once the data is in
  // main memory, unless a sum takes several rows at once. It does not follow many short runs.
  const bool is_scattered =
      std::ranges::count_if(tiles.cuts(), [](const Cut& cut) { return !cut.size.is(1); }) > 1;
  std::set<StageId> fetched;
  for (const Nest& other : group.nests) {
    for (const Member& member : other.members) {
      const Stage& stage = graph[member.stage];
      const auto same_extent = [&](int a, int b) {
        return (stage.extents[a] - graph[own.stage].extents[b])->range.within(-16, 16);
      };
      if (!std::ranges::equal(member.axes, own.axes, same_extent)) continue;
      for (Expr read : direct_accesses(graph, member.stage, !group.streams)) {
        const Expr element = placements.evaluate(stage, read, tiles.point_of(member, loops.levels));
        if (element.op() != Op::Load) continue;
        const auto moves = as_affine(element.arg(1), tile);
        if (!moves || moves->step.is(0) || !fetched.insert(stage_of(read)).second) continue;
        const bool is_own_run = &other == &nest && !is_scattered;
        if (is_own_run && (!group.streams || (nest.jam > 1 && stage.kind != StageKind::Map)))
          continue;
        Expr offset = element.arg(1);
        if (&other <= &nest) offset = is_own_run ? offset + kBytesAhead : offset + moves->step;
        loops.effects.push_back({.kind = Effect::Kind::Prefetch,
                                 .buffer = static_cast<int>(element->payload),
                                 .offset = offset,
                                 .value = like(element, 0),
                                 .condition = graph.pool->boolean(true),
                                 .is_urgent = is_own_run});
      }
    }
  }
}

}  // namespace opsmith
