// A reduction whose operands each ignore an axis of the result can hold a block of totals in
// registers, and use each value that it loads for a whole row or column of them. That is a matrix
// product, a convolution or a table of distances, depending on the indices and the operations.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/tape.h"
#include "ir/walk.h"
#include "schedule/planner.h"
namespace opsmith {
namespace {

constexpr int kMostVectors = 4;
constexpr int kMostRows = 16;
/// Rows that may run past the end each take a register for their address.
constexpr int kMostClampedRows = 8;
constexpr double kFmaLatency = 4;

constexpr double kSecondCacheBytesPerCycle = 28;
constexpr double kCyclesToStart = 20;
constexpr double kJumpCycles = 5;
/// Rows of a result that are written a few elements at a time are slow to arrive.
constexpr double kTransposedStoreCycles = 16;
// Cycles for each vector.
constexpr double kCopyCycles = 2;
constexpr double kTransposeCycles = 5;

struct Operand {
  int number;  // Among the stage's copyable values.
  Expr value;
  Traversal traversal;  // Of its largest read.
  std::vector<bool> varies;
  double elements = 1;
  bool can_copy = false;

  [[nodiscard]] bool is_read() const { return value.op() == Op::Read; }
};

struct Block {
  int row_axis = -1;
  int column_axis = -1;
  int rows = 1;
  int vectors = 1;
  bool transposes = false;
  double cycles = 0;
};

/// Whether a reduction keeps every axis of what it reads, as pooling does.
bool is_pooled(const Stage& reader, const Access& access) {
  const auto is_kept = [&](const Reach& index, Expr position) {
    return position.is(0) || (index.axis >= 0 && index.axis < reader.rank);
  };
  return reader.kind == StageKind::Reduce && reads_of(reader).size() == 1 &&
         std::ranges::equal(access.indices, indices_of(access.read), is_kept);
}

/// The stride of each axis of the result that a stage ends up in, if only maps and windows
/// lead there. Otherwise row-major order is a good guess.
std::vector<double> wanted_strides(const Dependences& dependences, StageId id) {
  const Graph& graph = dependences.graph();
  const Stage& stage = graph[id];
  std::vector<int> axes(stage.rank);
  std::iota(axes.begin(), axes.end(), 0);
  while (!graph[id].is_output()) {
    const StageId reader = dependences.readers(id).back();
    const Access& access = *std::ranges::find(dependences.accesses(reader), id, &Access::source);
    if (graph[reader].kind != StageKind::Map && !is_pooled(graph[reader], access)) break;
    for (int& axis : axes) axis = axis < 0 ? axis : access.indices[axis].axis;
    id = reader;
  }
  std::vector<double> strides(stage.rank);
  double step = 1;
  for (int axis = stage.rank - 1; axis >= 0; --axis) {
    const bool is_known = graph[id].is_output() && axes[axis] >= 0;
    strides[axis] = is_known
                        ? static_cast<double>(std::abs(estimate(graph[id].strides[axes[axis]]))) /
                              size_of(graph[id].dtype)
                        : step;
    if (!stage.extents[axis].is(1)) step *= 2;
  }
  return strides;
}

class BlockChoice {
 public:
  BlockChoice(const Dependences& dependences, const Sizes& sizes, const Machine& machine, int lanes,
              const StageLoops& loops)
      : graph_(dependences.graph()),
        machine_(machine),
        id_(loops.nest.members[0].stage),
        stage_(graph_[id_]),
        order_(loops.nest.members[0].axes),
        lanes_(lanes),
        wanted_(wanted_strides(dependences, id_)) {
    for (Expr extent : stage_.extents) extents_.push_back(sizes.of(extent));
    for (const int axis : order_) (axis < stage_.rank ? cells_ : terms_) *= extents_[axis];
    const Exprs operands = operands_of(stage_);
    if (operands.size() < 2) return;
    for (Expr value : operands)
      operands_.push_back(describe(value, dependences.accesses(id_), loops));
    const double own = arithmetic_cost({&stage_.value, 1}) - arithmetic_cost(operands);
    operations_ = own + (stage_.fuses_product ? 0 : (stage_.combiner == Combiner::Sum ? 1 : 3));
  }

  /// With no rows if none takes fewer than `cycles`.
  [[nodiscard]] Block choose(double cycles) const {
    Block best{.rows = 0, .cycles = cycles};
    for (const Operand& operand : operands_) {
      // The stage was planned once already, and its operands have been laid out for a block.
      if (panel_of(operand) > 0) best.cycles = std::numeric_limits<double>::infinity();
    }
    for (int column_axis = 0; column_axis < stage_.rank; ++column_axis) {
      for (int row_axis = 0; row_axis < stage_.rank; ++row_axis) {
        if (separates(row_axis, column_axis)) improve(best, row_axis, column_axis);
      }
    }
    return best;
  }

  void apply(const Block& block, StageLoops& loops) const {
    loops.copies.clear();
    for (const Operand& operand : operands_) {
      if (is_copied(operand, block)) {
        const bool is_column = operand.varies[block.column_axis];
        loops.copies.push_back({id_, operand.number,
                                is_column ? block.column_axis : depth_axis(operand),
                                is_column ? block.vectors * lanes_ : 0});
      }
    }
    const Operand& rows = largest_along(block.row_axis);
    const Operand& columns = largest_along(block.column_axis);
    loops.nest = make_nest(block, rows, columns, block.transposes);
    loops.block = {rows.traversal.array, columns.traversal.array,
                   make_nest(block, rows, columns, true)};
    loops.cycles = compute_cycles(block);
  }

 private:
  [[nodiscard]] Operand describe(Expr value, const std::vector<Access>& accesses,
                                 const StageLoops& loops) const {
    const Exprs values = copyable_values(stage_);
    Operand operand{
        static_cast<int>(std::ranges::find(values, value) - values.begin()), value, {}, {}};
    for (Expr read : find_all({&value, 1}, Op::Read)) {
      const Traversal& traversal =
          loops.traversals[std::ranges::find(accesses, read, &Access::read) - accesses.begin()];
      if (traversal.elements > operand.traversal.elements) operand.traversal = traversal;
    }
    for (Expr axis : stage_.axes()) {
      operand.varies.push_back(axis.op() == Op::Var && depends_on(value, axis));
      if (operand.varies.back()) operand.elements *= extents_[operand.varies.size() - 1];
    }
    operand.can_copy = can_copy(graph_, stage_, value);
    return operand;
  }

  /// Beside a full load of arithmetic. Measured on Ice Lake for the widest vectors.
  [[nodiscard]] double loads_per_cycle() const { return machine_.vector_bytes == 64 ? 0.85 : 1.8; }

  [[nodiscard]] int panel_of(const Operand& operand) const {
    return operand.is_read() ? graph_[operand.traversal.array].panel : 0;
  }

  /// Whether some operand varies along each axis, and none along both.
  [[nodiscard]] bool separates(int row_axis, int column_axis) const {
    const auto along = [](int axis) {
      return [axis](const Operand& operand) { return operand.varies[axis]; };
    };
    return std::ranges::any_of(operands_, along(row_axis)) &&
           std::ranges::any_of(operands_, along(column_axis)) &&
           std::ranges::none_of(operands_, [&](const Operand& operand) {
             return operand.varies[row_axis] && operand.varies[column_axis];
           });
  }

  [[nodiscard]] const Operand& largest_along(int axis) const {
    return *std::ranges::max_element(operands_, {}, [&](const Operand& operand) {
      return operand.varies[axis] ? operand.elements : 0;
    });
  }

  /// The reduced axis along which the operand moves least, or -1.
  [[nodiscard]] int depth_axis(const Operand& operand) const {
    int best = -1;
    for (const int axis : order_) {
      if (axis < stage_.rank || !operand.varies[axis]) continue;
      if (best < 0 || operand.traversal.steps[axis] <= operand.traversal.steps[best]) best = axis;
    }
    return best;
  }

  /// Whether each step of the reduction takes a line of the operand from somewhere new.
  [[nodiscard]] bool jumps(const Operand& operand, double bytes) const {
    const int depth = depth_axis(operand);
    return depth >= 0 && operand.traversal.steps[depth] > bytes &&
           terms_ * operand.traversal.steps[depth] > static_cast<double>(machine_.l1_bytes);
  }

  [[nodiscard]] bool is_copied(const Operand& operand, const Block& block) const {
    if (!operand.can_copy || depth_axis(operand) < 0 || graph_[operand.traversal.array].is_copy ||
        panel_of(operand) > 0)
      return false;
    const double uses = cells_ * terms_ / operand.elements;
    const double width = block.vectors * lanes_;
    if (!operand.varies[block.column_axis])
      return !operand.is_read() || (uses > 3 * width && jumps(operand, kLineBytes));
    if (!operand.is_read() ||
        operand.traversal.steps[block.column_axis] != operand.traversal.element_bytes)
      return true;
    // Even a compact operand may not be aligned, and then each vector takes two lines.
    return uses >
           (jumps(operand, 2 * width * operand.traversal.element_bytes) ? 1 : 12) * block.rows;
  }

  /// For one vector of an operand, read in place along `axis`.
  [[nodiscard]] double read_cycles(const Operand& operand, int axis) const {
    const double stride = operand.traversal.steps[axis] / operand.traversal.element_bytes;
    const double loads = stride <= 1 ? 1 : (stride <= 4 ? 2 * stride : 2.0 * lanes_);
    return loads / loads_per_cycle() + arithmetic_cost({&operand.value, 1}) / 2;
  }

  [[nodiscard]] double copy_cycles(const Block& block) const {
    double cycles = 0;
    for (const Operand& operand : operands_) {
      if (!is_copied(operand, block)) continue;
      const int axis = operand.varies[block.column_axis] ? block.column_axis : depth_axis(operand);
      const bool is_transposed = operand.traversal.steps[axis] > operand.traversal.element_bytes;
      const double filled = extents_[axis] / std::ceil(extents_[axis] / lanes_);
      cycles += operand.elements / filled * (is_transposed ? kTransposeCycles : kCopyCycles);
    }
    return cycles;
  }

  /// From the first term to the last store, for a block with this many vectors in a row.
  [[nodiscard]] double block_cycles(const Block& block, int vectors) const {
    double loads = 0;
    double waits = 0;
    for (const Operand& operand : operands_) {
      const bool is_plain = is_copied(operand, block) || panel_of(operand) > 0;
      if (!is_plain &&
          jumps(operand, kLineBytes * (operand.varies[block.column_axis] ? 2 * vectors : 1)))
        waits += kJumpCycles;
      if (!operand.varies[block.column_axis]) {
        const double count = operand.varies[block.row_axis] ? block.rows : 1;
        loads +=
            count * (1 / loads_per_cycle() + (is_plain ? 0 : arithmetic_cost({&operand.value, 1})));
        continue;
      }
      // A vector that is read in place may lie across two lines.
      const double cycles =
          is_plain ? 1 / loads_per_cycle() : read_cycles(operand, block.column_axis) + 0.3;
      loads += vectors * cycles;
    }
    const double totals = block.rows * vectors;
    const double from_cache = vectors * machine_.vector_bytes / kSecondCacheBytesPerCycle;
    // Loads and the loop's own steps are never quite free.
    const double step = std::max({totals * operations_ / 2, loads, from_cache, kFmaLatency}) +
                        (loads + 1) / 8 + waits;
    double store = 4.0 * lanes_;
    if (wanted_[block.column_axis] == 1) store = 1;
    if (block.transposes)
      store = kTransposedStoreCycles * std::bit_ceil<unsigned>(block.rows) / block.rows;
    return step * terms_ + totals * store + kCyclesToStart;
  }

  [[nodiscard]] double compute_cycles(const Block& block) const {
    const double rows = extents_[block.row_axis];
    const double columns = extents_[block.column_axis];
    const double vectors = std::ceil(columns / lanes_);
    const auto across = [&](const Block& strip) {
      const auto rest = static_cast<int>(std::fmod(vectors, strip.vectors));
      return std::floor(vectors / strip.vectors) * block_cycles(strip, strip.vectors) +
             (rest > 0 ? block_cycles(strip, rest) : 0);
    };
    Block last = block;
    last.rows = static_cast<int>(std::fmod(rows, block.rows));
    // A second kind of block takes as long to compile as the first, so it counts as a little more.
    const double down =
        std::floor(rows / block.rows) * across(block) + (last.rows > 0 ? 1.2 * across(last) : 0);
    return down * cells_ / rows / columns;
  }

  /// For what the count of cycles leaves out.
  [[nodiscard]] double handicap(const Block& block) const {
    const Operand& rows = largest_along(block.row_axis);
    const bool skips_nearer = std::ranges::any_of(order_, [&](int axis) {
      return axis < stage_.rank && separates(axis, block.column_axis) && rows.varies[axis] &&
             rows.traversal.steps[axis] < rows.traversal.steps[block.row_axis];
    });
    const double slow_to_compile = block.transposes ? 0.03 : 0;

    const double scattered = skips_nearer ? 0.15 : 0;
    const double ragged =
        std::fmod(std::ceil(extents_[block.column_axis] / lanes_), block.vectors) != 0 ? 0.04 : 0;
    return 1 + ragged + slow_to_compile + scattered;
  }

  void improve(Block& best, int row_axis, int column_axis) const {
    const auto is_column = [&](const Operand& operand) { return operand.varies[column_axis]; };
    const auto column_operands = static_cast<int>(std::ranges::count_if(operands_, is_column));
    const bool is_sized = stage_.extents[row_axis].as_int().has_value();
    const int spare = stage_.fuses_product ? 1 : 3;
    for (int vectors = 1; vectors <= kMostVectors && (vectors - 1) * lanes_ < extents_[column_axis];
         ++vectors) {
      const bool fits_panels = std::ranges::all_of(operands_, [&](const Operand& operand) {
        return panel_of(operand) == 0 ||
               (panel_of(operand) == vectors * lanes_ &&
                operand.traversal.steps[column_axis] == operand.traversal.element_bytes);
      });
      if (!fits_panels) continue;
      const int registers = machine_.vector_registers /
                            std::max(lanes_ * size_of(stage_.dtype) / machine_.vector_bytes, 1);
      const int most = std::min((registers - spare) / vectors - column_operands, kMostRows);
      for (int rows = 2; rows <= most && rows <= extents_[row_axis]; ++rows) {
        const bool divides = is_sized && std::fmod(extents_[row_axis], rows) == 0;
        if (!divides && rows > kMostClampedRows) continue;
        Block block{row_axis, column_axis, rows, vectors};
        block.transposes = wanted_[row_axis] == 1 && rows >= 4 && rows <= lanes_;
        block.cycles = (compute_cycles(block) + copy_cycles(block)) * handicap(block);
        if (block.cycles < best.cycles) best = block;
      }
    }
  }

  /// Unrolling saves a twentieth of the time, and more with the small blocks of 16 registers. But
  /// where the windows of a large block overlap, LLVM would keep their common elements in registers
  /// that the totals need.
  [[nodiscard]] int steps(const Block& block, const Operand& rows, int axis) const {
    constexpr int kSteps = 4;
    const Exprs axes = stage_.axes();
    const auto is_window = [&](Expr index) {
      return depends_on(index, axes[axis]) && depends_on(index, axes[block.row_axis]);
    };
    const bool has_windows = std::ranges::any_of(
        find_all({&rows.value, 1}, Op::Read),
        [&](Expr read) { return std::ranges::any_of(indices_of(read), is_window); });
    if (machine_.vector_registers <= 16 && cells_ * terms_ >= 1 << 17 && operations_ <= 1 &&
        !(has_windows && block.rows * block.vectors > 10))
      return extents_[axis] < 8 ? static_cast<int>(extents_[axis]) : kSteps;
    if (has_windows || extents_[axis] < 32 || cells_ * terms_ < 1 << 20 || operations_ > 1)
      return 1;
    return stage_.extents[axis].as_int() && std::fmod(extents_[axis], 16) == 0 ? kSteps : 2;
  }

  /// Axes that both operands share go outside, and the reduced ones inside, in the order that the
  /// columns are laid out.
  [[nodiscard]] Nest make_nest(const Block& block, const Operand& rows, const Operand& columns,
                               bool by_columns) const {
    const auto place = [&](int axis) {
      if (axis >= stage_.rank) return std::tuple(3, false, -columns.traversal.steps[axis]);
      const bool is_inner = columns.varies[axis] != by_columns;
      return std::tuple(rows.varies[axis] == columns.varies[axis] ? 0 : (is_inner ? 2 : 1),
                        axis == block.row_axis || axis == block.column_axis, -wanted_[axis]);
    };
    std::vector<int> order = order_;
    std::ranges::stable_sort(order, {}, place);
    return {.members = {{id_, order}},
            .vector_loop = position_in(order, block.column_axis),
            .lanes = lanes_,
            .vectors = block.vectors,
            .jam_loop = position_in(order, block.row_axis),
            .jam = block.rows,
            .transposes = block.transposes,
            .steps = steps(block, rows, order.back())};
  }

  const Graph& graph_;
  const Machine& machine_;
  StageId id_;
  const Stage& stage_;
  std::vector<int> order_;
  int lanes_;
  std::vector<double> wanted_;  // In elements.
  std::vector<double> extents_;
  std::vector<Operand> operands_;
  double cells_ = 1;
  double terms_ = 1;
  double operations_ = 1;
};

}  // namespace

void choose_block(const Dependences& dependences, const Sizes& sizes, const Machine& machine,
                  int lanes, double cycles, StageLoops& loops) {
  const BlockChoice choice(dependences, sizes, machine, lanes, loops);
  if (const Block block = choice.choose(cycles); block.rows > 0) choice.apply(block, loops);
}

}  // namespace opsmith
