#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/tape.h"
#include "ir/walk.h"
#include "schedule/planner.h"
namespace opsmith {
namespace {

/// An array that is read this many times over is worth copying into a better layout.
constexpr double kWorthPacking = 8;
/// A reduction this short goes innermost, and reads its few rows side by side.
constexpr double kShortReduction = 8;
constexpr double kHorizontalCost = 10;
constexpr int kMostTransposedLanes = 16;
/// Wider blocks are no faster, and take twice as long to compile.
constexpr int kTransposedColumns = 8;
/// A stage with fewer points than this is not worth unrolling, or copying for.
constexpr double kFewPoints = 4096;

using Strides = std::vector<double>;

/// Lanes for the narrowest arithmetic, unless the widest would then take over two registers.
int natural_lanes(const Stage& stage, const Machine& machine) {
  int narrowest = 8;
  int widest = 1;
  for (Expr e : post_order(stage.expressions(), [](Expr x) { return contains(x, kHasLocal); })) {
    if (e.dtype() == DType::Index || (e.dtype() == DType::Bool && e.op() != Op::Read)) continue;
    narrowest = std::min(narrowest, size_of(e.dtype()));
    widest = std::max(widest, size_of(e.dtype()));
  }
  if (stage.dtype != DType::Bool || narrowest > widest)
    widest = std::max(widest, size_of(stage.dtype));
  return machine.vector_bytes / (widest == 8 ? std::clamp(narrowest, 4, 8) : widest);
}

class LoopChoice {
 public:
  LoopChoice(const Dependences& dependences, const Sizes& sizes, const Machine& machine,
             const std::vector<Strides>& layouts, StageId id)
      : dependences_(dependences),
        sizes_(sizes),
        graph_(dependences.graph()),
        stage_(graph_[id]),
        accesses_(dependences.accesses(id)),
        machine_(machine),
        axes_(loop_axes(stage_)),
        lanes_(natural_lanes(stage_, machine)),
        plan_{Nest{{Member{id}}}} {
    for (Expr extent : stage_.extents) extents_.push_back(sizes.of(extent));
    for (const int axis : axes_) points_ *= extents_[axis];
    for (const Access& access : accesses_) {
      const double size = sizes.of(graph_[access.source].shape());
      plan_.traversals.push_back(traverse(access.source, access.read.dtype(),
                                          indices_of(access.read), layouts[access.source], size));
    }
    const Exprs written =
        stage_.kind == StageKind::Scatter ? stage_.targets : axes_of(stage_.shape());
    plan_.traversals.push_back(
        traverse(id, stage_.dtype, written, layouts[id], sizes.of(stage_.shape())));
    has_layout_ = !layouts[id].empty();
    arithmetic_ = arithmetic_cost(stage_.expressions());
    if (stage_.kind != StageKind::Map) arithmetic_ += stage_.combiner == Combiner::Sum ? 1 : 2;
    plan_.instructions = arithmetic_ + static_cast<double>(plan_.traversals.size());
    plan_.cycles = cycles_per_point(stage_) * sizes.points(stage_);
  }

  StageLoops choose() {
    const int vector_axis = choose_vector_axis();
    if (vector_axis >= 0) request_copies(vector_axis);
    order_loops(vector_axis);
    if (vector_axis >= 0) {
      plan_.nest.vector_loop = position_in(order(), vector_axis);
      plan_.nest.lanes = lanes_;
      const double run = merged_extent(vector_axis) * size_of(stage_.dtype);
      plan_.writes_whole_lines = std::fmod(run, kLineBytes) == 0 || run >= 16 * kLineBytes;
      choose_unrolling(vector_axis);
    } else if (stage_.kind == StageKind::Scatter && points_ >= 16 * kFewPoints &&
               arithmetic_ < 32) {
      plan_.nest.steps = 4;
    }
    if (stage_.kind == StageKind::Reduce && points_ >= kFewPoints) {
      const double instructions = vector_axis < 0 ? plan_.instructions : cost_along(vector_axis);
      choose_block(dependences_, sizes_, machine_, lanes_, instructions * points_ / 2, plan_);
    }
    return std::move(plan_);
  }

  /// For a stage that changes a layout: transposes square blocks in registers where it can.
  StageLoops choose_for_copy() {
    const int last = stage_.rank - 1;
    order_loops(last);
    Nest& nest = plan_.nest;
    nest.vector_loop = position_in(order(), last);
    nest.lanes = std::min(lanes_, kMostTransposedLanes);
    if (stage_.panel > 0) nest.lanes = std::gcd(nest.lanes, stage_.panel);
    const int dense = dense_axis(plan_.traversals.front(), 2);
    if (dense == last) {
      nest.vectors = std::clamp(stage_.panel / nest.lanes, 1, 4);
    } else if (dense >= 0) {
      nest.jam_loop = position_in(order(), dense);
      nest.jam = std::min(nest.lanes, kTransposedColumns);
    }
    return std::move(plan_);
  }

 private:
  std::vector<int>& order() { return plan_.nest.members[0].axes; }
  [[nodiscard]] bool is_reduced(int axis) const {
    return stage_.kind == StageKind::Reduce && axis >= stage_.rank;
  }
  [[nodiscard]] bool is_write(const Traversal& traversal) const {
    return &traversal == &plan_.traversals.back();
  }
  [[nodiscard]] double reduced_points() const {
    double points = 1;
    for (const int axis : axes_) points *= is_reduced(axis) ? extents_[axis] : 1;
    return points;
  }

  [[nodiscard]] Traversal traverse(StageId array, DType dtype, std::span<const Expr> indices,
                                   const Strides& strides, double size) const {
    const Exprs variables = stage_.axes();
    Traversal traversal{array, size_of(dtype), Strides(variables.size()), 1};
    for (std::size_t axis = 0; axis < variables.size(); ++axis) {
      if (variables[axis].op() != Op::Var) continue;
      for (std::size_t i = 0; i < strides.size(); ++i) {
        if (strides[i] != 0) {
          traversal.steps[axis] += slope(indices[i], variables[axis], extents_[axis]) * strides[i];
        }
      }
      if (std::isnan(traversal.steps[axis])) traversal.steps[axis] = kIrregular;
      traversal.steps[axis] = std::abs(traversal.steps[axis]);
      if (traversal.steps[axis] != 0) traversal.elements *= extents_[axis];
    }
    traversal.elements = strides.empty() ? size : std::min(traversal.elements, size);
    return traversal;
  }

  /// An axis of at least `length` along which the access is contiguous, or -1.
  [[nodiscard]] int dense_axis(const Traversal& traversal, double length) const {
    const auto found = std::ranges::find_if(axes_, [&](int axis) {
      return traversal.steps[axis] == traversal.element_bytes && extents_[axis] >= length;
    });
    return found == axes_.end() ? -1 : *found;
  }

  /// Whether a read should come from a copy that is dense along `axis`.
  [[nodiscard]] bool wants_copy(std::size_t number, int axis) const {
    const Traversal& read = plan_.traversals[number];
    const double step = read.steps[axis];
    if (step <= read.element_bytes || step == kIrregular) return false;
    const bool fills_lanes = extents_[axis] >= lanes_;
    const bool is_reused = points_ >= kWorthPacking * read.elements;
    const bool is_transposed = step >= kLineBytes && dense_axis(read, lanes_) >= 0;
    // A stage that does little but transpose gains even from blocks that are half empty.
    const bool is_rearrangement = stage_.kind == StageKind::Map && accesses_.size() == 1 &&
                                  step > 4 * read.element_bytes && 2 * extents_[axis] >= lanes_ &&
                                  dense_axis(read, kTransposedColumns / 2.0) >= 0;
    return ((fills_lanes && (is_reused || is_transposed)) || is_rearrangement) &&
           points_ >= kFewPoints && can_copy(graph_, stage_, accesses_[number].read);
  }

  /// The length of the loop over `axis` once the axes that continue it in memory are merged in.
  [[nodiscard]] double merged_extent(int axis) const {
    double extent = extents_[axis];
    std::vector<int> others = axes_;
    std::erase(others, axis);
    const auto continues = [&](int other) {
      return is_reduced(other) == is_reduced(axis) &&
             std::ranges::all_of(plan_.traversals, [&](const Traversal& t) {
               return t.steps[axis] != kIrregular && t.steps[other] == t.steps[axis] * extent;
             });
    };
    for (auto next = others.begin();
         (next = std::ranges::find_if(others, continues)) != others.end();) {
      extent *= extents_[*next];
      others.erase(next);
    }
    return extent;
  }

  /// Instructions to move one vector along `axis`.
  [[nodiscard]] double access_cost(std::size_t number, int axis) const {
    const Traversal& traversal = plan_.traversals[number];
    const double step = traversal.steps[axis];
    const double stride = step / traversal.element_bytes;
    if (is_write(traversal)) {
      if (is_reduced(axis)) return 0;
      const double cost = !has_layout_ || stride == 1 ? 1 : lanes_ * (step >= kLineBytes ? 4 : 1.5);
      return cost / reduced_points();
    }
    if (stride <= 1) return step == 0 ? 0.5 : 1;
    if (wants_copy(number, axis)) return 1 + 8 * traversal.elements / points_;
    if (stride <= 4) return stride + 1;
    return lanes_ * (step >= kLineBytes && step != kIrregular ? 3 : 1.5);
  }

  /// Instructions for each point, with vectors along `axis`.
  [[nodiscard]] double cost_along(int axis) const {
    const double extent = merged_extent(axis);
    double cost = arithmetic_;
    for (std::size_t i = 0; i < plan_.traversals.size(); ++i) cost += access_cost(i, axis);
    cost = (cost * std::ceil(extent / lanes_) + 2) / extent;
    return is_reduced(axis) ? cost + kHorizontalCost / reduced_points() : cost;
  }

  /// The cheapest axis, or -1 if none beats scalar code.
  [[nodiscard]] int choose_vector_axis() const {
    int best = -1;
    double lowest = plan_.instructions;
    for (const int axis : axes_) {
      if (!is_reorderable(stage_, axis) || plan_.traversals.back().steps[axis] == kIrregular)
        continue;
      if (const double cost = cost_along(axis); cost <= lowest) {
        best = axis;
        lowest = cost;
      }
    }
    return best;
  }

  void request_copies(int vector_axis) {
    for (int i = 0; i < std::ssize(accesses_); ++i) {
      if (!wants_copy(i, vector_axis)) continue;
      plan_.copies.push_back({plan_.nest.members[0].stage, i, vector_axis});
    }
  }

  /// The typical distance of a step along `axis`, as a logarithm. Larger arrays count for more.
  [[nodiscard]] double distance(int axis) const {
    double total = 0;
    double weights = 0;
    for (const Traversal& traversal : plan_.traversals) {
      if (traversal.steps[axis] == 0) continue;
      const double weight = traversal.elements * traversal.element_bytes;
      total += weight * std::log2(std::min(traversal.steps[axis], 1e6));
      weights += weight;
    }
    return weights > 0 ? total / weights : kIrregular;
  }

  [[nodiscard]] bool reuses_every_read() const {
    return std::all_of(plan_.traversals.begin(), plan_.traversals.end() - 1,
                       [&](const Traversal& read) { return points_ >= 4 * read.elements; });
  }

  void order_loops(int vector_axis) {
    order() = axes_;
    std::ranges::stable_sort(order(), std::greater{}, [&](int axis) { return distance(axis); });
    if (stage_.kind == StageKind::Scatter) {
      // The places of the loops that must stay in order are filled in that order.
      auto ordered = axes_.begin();
      const auto is_free = [&](int axis) { return is_reorderable(stage_, axis); };
      for (int& axis : order()) {
        if (!is_free(axis)) axis = *(ordered = std::find_if_not(ordered, axes_.end(), is_free))++;
      }
    }
    if (vector_axis < 0 || is_reduced(vector_axis)) return;
    const auto move_in = [&](const auto& goes_inside) {
      std::ranges::stable_partition(order(), std::not_fn(goes_inside));
    };
    const bool is_contiguous = std::ranges::all_of(plan_.traversals, [&](const Traversal& t) {
      return t.steps[vector_axis] <= t.element_bytes;
    });
    if (is_contiguous && plan_.traversals.size() > 1) {
      move_in([&](int axis) { return axis == vector_axis; });
    }
    // Totals stay in registers when the reduction is innermost, but it must not leave the cache.
    if (reduced_points() <= kShortReduction || reuses_every_read()) {
      move_in([&](int axis) { return is_reduced(axis); });
    }
  }

  void choose_unrolling(int vector_axis) {
    Nest& nest = plan_.nest;
    const bool holds_totals = is_reduced(order().back());
    const double instructions = plan_.instructions;
    // Long chains of arithmetic need others to overlap with, as much as totals do.
    const bool is_chained = holds_totals || stage_.kind == StageKind::Scan || arithmetic_ >= 12;
    nest.vectors = instructions > 160 ? 1 : (is_chained && instructions <= 64 ? 4 : 2);

    // One narrow vector leaves a long chain waiting, which is worth a longer compile to mend.
    if (lanes_ <= 4 && points_ >= 32 * kFewPoints) nest.vectors = std::max(nest.vectors, 2);
    if (points_ < kFewPoints) nest.vectors = 1;
    if (stage_.kind == StageKind::Map && points_ >= kFewPoints) jam_stencil(vector_axis);
    if (instructions > 8 || points_ < kFewPoints) return;
    const int last = order().back();
    if (holds_totals && last != vector_axis && extents_[last] <= kShortReduction)
      nest.steps = static_cast<int>(extents_[last]);
    if (stage_.fuses_product) jam_rows(vector_axis);
    if (holds_totals && !is_reduced(vector_axis) && stage_.fuses_product) jam_totals(vector_axis);
  }

  /// Neighbouring rows of a stencil load mostly the same vectors, and unaligned loads are slow.
  void jam_stencil(int vector_axis) {
    constexpr int kRows = 4;
    Nest& nest = plan_.nest;
    const auto is_guarded = [](const Access& access) { return !access.read.arg(0).is(1); };
    if (nest.vector_loop < 1 || accesses_.size() < 6 || plan_.instructions > 32 ||
        std::ranges::any_of(accesses_, is_guarded))
      return;
    const int rows = order()[nest.vector_loop - 1];
    // Rows that start at different places in a line could not all bypass the cache.
    if (std::fmod(plan_.traversals.back().steps[rows], kLineBytes) != 0 ||
        extents_[vector_axis] < 4 * lanes_)
      return;
    const Expr variable = stage_.axes()[rows];
    ExprSet loads;
    for (int row = 0; row < kRows; ++row) {
      for (const Access& access : accesses_)
        loads.insert(substitute(access.read, {{variable, variable + row}}));
    }
    if (loads.size() * 3 > accesses_.size() * kRows * 2) return;
    nest.jam_loop = nest.vector_loop - 1;
    nest.jam = kRows;
    // Each row fills a line before the next starts one.
    nest.vectors = std::min(kLineBytes / machine_.vector_bytes, 2);
  }

  /// Short rows have too few totals to hide the latency of adding to each.
  void jam_totals(int vector_axis) {
    constexpr int kTotals = 8;
    Nest& nest = plan_.nest;
    const auto vectors =
        static_cast<int>(std::min(std::ceil(merged_extent(vector_axis) / lanes_), 5.0));
    if (nest.vector_loop == 0 || vectors > 4 || reduced_points() < kShortReduction) return;
    nest.jam_loop = nest.vector_loop - 1;
    nest.jam = std::min(kTotals / vectors, 4);
    nest.vectors = vectors;
  }

  /// A matrix times a vector takes several rows at once. They share the vector's loads, or the
  /// totals', and memory is faster in several streams.
  void jam_rows(int vector_axis) {
    constexpr int kRows = 8;
    const auto is_vector = [&](const Traversal& t) { return t.elements * kRows <= points_; };
    const auto reads = std::span(plan_.traversals).first(accesses_.size());
    if (reads.size() != 2 || is_vector(reads[0]) == is_vector(reads[1])) return;
    const Traversal& vector = reads[is_vector(reads[0]) ? 0 : 1];
    const int rows = order().size() > 1 && order().back() == vector_axis ? order().end()[-2] : -1;
    if (rows < 0 || is_reduced(rows) == is_reduced(vector_axis) || extents_[rows] < kRows ||
        (vector.steps[rows] == 0) != is_reduced(vector_axis))
      return;
    plan_.nest.jam_loop = position_in(order(), rows);
    plan_.nest.jam = kRows;
    plan_.nest.vectors = machine_.vector_registers > 16 ? 2 : 1;
  }

  const Dependences& dependences_;
  const Sizes& sizes_;
  const Graph& graph_;
  const Stage& stage_;
  const std::vector<Access>& accesses_;
  const Machine& machine_;
  std::vector<int> axes_;
  std::vector<double> extents_;
  double points_ = 1;
  double arithmetic_ = 0;
  int lanes_;
  bool has_layout_ = false;
  StageLoops plan_;
};

Strides dense_layout(const Stage& stage, const std::vector<int>& order) {
  Strides strides(stage.rank);
  double step = size_of(stage.dtype);
  for (const auto axis : std::views::reverse(order)) {
    strides[axis] = step;
    step *= static_cast<double>(std::max<std::int64_t>(estimate(stage.extents[axis]), 2));
  }
  return strides;
}

}  // namespace

std::vector<int> storage_order(const Stage& stage, const Nest& nest, const Member& member) {
  std::vector<int> order;
  if (stage.kind == StageKind::Scatter) {
    for (int axis = 0; axis < stage.rank; ++axis) {
      if (!stage.extents[axis].is(1)) order.push_back(axis);
    }
    return order;
  }
  order = member.axes;
  if (nest.vector_loop >= 0 && !nest.transposes) {
    std::rotate(order.begin() + nest.vector_loop, order.begin() + nest.vector_loop + 1,
                order.end());
  }
  std::erase_if(order, [&](int axis) { return axis >= stage.rank; });
  return order;
}

std::vector<StageLoops> choose_loops(const Dependences& dependences, const Sizes& sizes,
                                     const Machine& machine) {
  const Graph& graph = dependences.graph();
  std::vector<StageLoops> plans(graph.size());
  std::vector<Strides> layouts(graph.size());
  for (StageId id = 0; id < graph.size(); ++id) {
    const Stage& stage = graph[id];
    for (Expr stride : stage.strides) layouts[id].push_back(static_cast<double>(estimate(stride)));
    if (stage.kind == StageKind::Input) continue;
    if (stage.kind == StageKind::Scatter && !stage.is_output()) {
      layouts[id] = dense_layout(stage, storage_order(stage, {}, {}));
    }
    LoopChoice choice(dependences, sizes, machine, layouts, id);
    plans[id] = stage.is_copy ? choice.choose_for_copy() : choice.choose();
    if (!layouts[id].empty()) continue;
    const Nest& nest = plans[id].nest;
    layouts[id] = dense_layout(stage, storage_order(stage, nest, nest.members[0]));
    std::ranges::copy(layouts[id], plans[id].traversals.back().steps.begin());
  }
  return plans;
}

}  // namespace opsmith
