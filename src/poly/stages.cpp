#include "poly/stages.h"

#include <algorithm>

#include "graph/accumulation.h"
#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/prove.h"
#include "ir/tape.h"

namespace opsmith::poly {
namespace {

/// How many times the loops' own work, or their arrays' size, a stage may take.
constexpr double kMostWaste = 8;
constexpr double kFewPoints = 256;

double count_points(std::span<const Expr> extents) {
  double points = 1;
  for (Expr extent : extents)
    points *= static_cast<double>(std::max<std::int64_t>(estimate(extent), 1));
  return points;
}

Expr all_of(ExprPool& pool, const Exprs& conditions) {
  Expr all = pool.boolean(true);
  for (Expr condition : conditions) all = all & condition;
  return all;
}

class StageWriter {
 public:
  StageWriter(const Graph& source, Graph& result, Versions versions)
      : versions(std::move(versions)), source_(source), result_(result), pool_(*result.pool) {}

  bool write(const Step& nest) {
    const Footprint footprint({&nest, 1});
    for (const auto* arrays : {&footprint.read, &footprint.written}) {
      for (const StageId id : *arrays)
        largest_ = std::max(largest_, count_points(source_[id].shape()));
    }
    work_ = estimate_work({&nest, 1});
    return write({&nest, 1}, {.condition = pool_.boolean(true)});
  }

  Versions versions;

 private:
  /// A box that holds the iterations around some steps.
  struct Box {
    Exprs positions{};  // A variable from zero for each loop.
    ExprMap variables{};
    Expr condition;
    double iterations = 1;
  };

  [[nodiscard]] Exprs extents_of(const Exprs& positions) const {
    Exprs extents;
    for (Expr position : positions) extents.push_back(pool_.info(position).end);
    return extents;
  }

  bool write(std::span<const Step> steps, const Box& box) {
    return std::ranges::all_of(steps, [&](const Step& step) {
      bool is_done = false;
      match(
          step,
          [&](const Declare& s) {
            copies_[s.array] = box.positions;
            versions.erase(s.array);
            is_done = true;
          },
          [&](const Assign& s) { is_done = write(s, box); },
          [&](const For& s) { is_done = write(s, box); },
          [&](const Branch& s) {
            const Expr holds = translate(s.condition, box);
            Box inside = box;
            inside.condition = box.condition & holds;
            is_done = write(s.taken, inside);
            inside.condition = box.condition & ~holds;
            is_done = is_done && write(s.otherwise, inside);
          },
          [](const auto&) {});
      return is_done;
    });
  }

  /// A loop counts from its own start if that makes the box smaller, as for a band or a tile.
  bool write(const For& loop, Box box) {
    const Expr begin = substitute(loop.begin(), box.variables);
    const Expr end = substitute(loop.end(), box.variables);
    Expr origin = lower_bound_of(begin);
    Expr extent = upper_bound_of(end);
    if (!origin || !extent) return false;
    extent = extent - origin;
    if (const Expr longest = upper_bound_of(end - begin);
        longest && 2 * estimate(longest) <= estimate(extent)) {
      origin = begin;
      extent = longest;
    }
    const Expr position =
        pool_.ranged(pool_.info(loop.variable).name, pool_.index(0), max(extent, 0));
    box.positions.push_back(position);
    const Expr value = box.variables[loop.variable] = origin + position;
    box.condition = box.condition & le(begin, value) & lt(value, end);
    box.iterations *= estimate_trips(loop);
    return count_points(extents_of(box.positions)) <= kMostWaste * box.iterations + kFewPoints &&
           write(loop.body, box);
  }

  [[nodiscard]] Exprs shape_of(StageId array) {
    Exprs shape = extents_of(copies_[array]);
    shape.insert(shape.end(), source_[array].shape().begin(), source_[array].shape().end());
    return shape;
  }

  StageId append(Stage stage) {
    stage.location = location_;
    return result_.append(std::move(stage));
  }

  StageId version_of(StageId array) {
    if (!versions.contains(array)) {
      const DType dtype = source_[array].dtype;
      const Exprs shape = shape_of(array);
      versions[array] = append(
          {StageKind::Map, dtype, shape, static_cast<int>(shape.size()), pool_.integer(dtype, 0)});
    }
    return versions.at(array);
  }

  [[nodiscard]] Exprs full_indices(StageId array, std::span<const Expr> own) {
    Exprs indices = copies_[array];
    indices.insert(indices.end(), own.begin(), own.end());
    return indices;
  }

  /// In terms of the box and of the latest versions, and harmless outside the loops' own range.
  Expr translate(Expr e, const Box& box) {
    const Expr moved = rewriter_of(kHasRead, [&](Expr node, Exprs args) {
      if (node.op() != Op::Read) return rebuild(node, std::move(args));
      const StageId array = stage_of(node);
      return result_.read(version_of(array), full_indices(array, std::span(args).subspan(1)),
                          args[0]);
    })(substitute(e, box.variables));
    return result_.guarded(moved, box.condition);
  }

  /// A large array of copies costs nothing only as long as it is never stored.
  bool are_copies_cheap(const Assign& assign) {
    return std::ranges::all_of(find_all(expressions_of(assign), Op::Read), [&](Expr read) {
      const StageId array = stage_of(read);
      const bool is_large = count_points(shape_of(array)) > kMostWaste * largest_;
      return !is_large ||
             (readers_.try_emplace(array, &assign).first->second == &assign &&
              result_[version_of(array)].kind == StageKind::Map && array != assign.array);
    });
  }

  bool write(const Assign& assign, const Box& box) {
    location_ = assign.location;
    const Exprs shape = shape_of(assign.array);
    if (count_points(shape) > kMostWaste * work_ + kFewPoints || !are_copies_cheap(assign))
      return false;
    Exprs own;
    for (Expr index : assign.indices) own.push_back(translate(index, box));
    const Exprs targets = full_indices(assign.array, own);
    const std::optional<Accumulation> accumulation = as_accumulation(source_, assign);
    const StageId before = version_of(assign.array);
    Stage stage{StageKind::Map, assign.value.dtype(), shape, static_cast<int>(shape.size())};
    const Expr old = result_.read(before, stage.axes());

    ExprMap solved;
    Expr is_written = solve(targets, stage.axes(), box, solved);
    Exprs others = box.positions;
    std::erase_if(others, [&](Expr position) { return solved.contains(position); });
    if (!is_written || (!others.empty() && !accumulation)) {
      const Expr term = translate(accumulation ? accumulation->term : assign.value, box);
      stage.initial = old;
      stage.combiner = accumulation ? accumulation->combiner : Combiner::Replace;
      versions[assign.array] = append(as_scatter(std::move(stage), targets, term, box));
      return true;
    }
    Expr value = translate(others.empty() ? assign.value : accumulation->term, box);
    Exprs outer;
    Exprs inner;
    for (Expr condition : conjuncts(box.condition)) {
      const auto decides = [&](Expr position) { return depends_on(condition, position); };
      (std::ranges::any_of(others, decides) ? inner : outer).push_back(condition);
    }
    if (!others.empty()) {
      const Expr total = reduce(accumulation->combiner, value, all_of(pool_, inner), others, box);
      value = combine(accumulation->combiner, result_.read(before, targets), total);
    }
    Rewriter move = substituter(solved);
    is_written = is_written & result_.guarded(move(all_of(pool_, outer)), is_written);
    stage.value = select(is_written, result_.guarded(move(value), is_written), old);
    versions[assign.array] = append(std::move(stage));
    return true;
  }

  /// Finds the positions that write the element at `axes`, if each target has one of its own or
  /// none. Returns whether there are such, or null.
  Expr solve(const Exprs& targets, const Exprs& axes, const Box& box, ExprMap& solved) const {
    Expr exists = pool_.boolean(true);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const Expr target = substitute(targets[axis], solved);
      if (!is_pure(target)) return {};
      const auto is_used = [&](Expr position) { return depends_on(target, position); };
      const auto used = std::ranges::find_if(box.positions, is_used);
      if (used == box.positions.end()) {
        exists = exists & eq(axes[axis], target);
        continue;
      }
      const std::optional<Affine> affine = as_affine(target, *used);
      if (std::ranges::count_if(box.positions, is_used) > 1 || !affine ||
          !(affine->step.is(1) || affine->step.is(-1)))
        return {};
      const Expr position = solved[*used] = (axes[axis] - affine->base) * affine->step;
      exists = exists & le(0, position) & lt(position, pool_.info(*used).end);
    }
    return exists;
  }

  /// A read, at the positions that are kept, of the terms combined over the `others`.
  Expr reduce(Combiner combiner, Expr term, Expr counts, const Exprs& others, const Box& box) {
    const Expr neutral = identity(pool_, combiner, term.dtype());
    term = select(counts, term, neutral);
    Exprs positions = box.positions;
    std::erase_if(positions, [&](Expr p) {
      return std::ranges::count(others, p) > 0 || !depends_on(term, p);
    });
    const Exprs kept = positions;
    positions.insert(positions.end(), others.begin(), others.end());
    Stage stage{StageKind::Reduce, term.dtype(), extents_of(positions),
                static_cast<int>(kept.size())};
    stage.combiner = combiner;
    // The reduction also runs where a position that it ignores has no value at all.
    Expr runs = pool_.boolean(true);
    for (Expr extent : extents_of(box.positions)) {
      if (std::ranges::count(stage.extents, extent) == 0) runs = runs & lt(0, extent);
    }
    stage.value = result_.guarded(substitute(term, pair_up(positions, stage.axes())), runs);
    if (std::ranges::all_of(extents_of(others), [](Expr extent) { return extent.is(1); })) {
      stage.kind = StageKind::Map;
      stage.extents.resize(stage.rank);
    }
    return result_.read(append(std::move(stage)), kept);
  }

  [[nodiscard]] Stage as_scatter(Stage stage, const Exprs& targets, Expr value,
                                 const Box& box) const {
    stage.kind = StageKind::Scatter;
    std::ranges::copy(extents_of(box.positions), std::back_inserter(stage.extents));
    const Exprs axes = stage.axes();
    Rewriter move = substituter(pair_up(box.positions, std::span(axes).subspan(stage.rank)));
    stage.value = move(value);
    stage.condition = move(box.condition);
    stage.targets = move(targets);
    return stage;
  }

  const Graph& source_;
  Graph& result_;
  ExprPool& pool_;
  std::map<StageId, Exprs> copies_;  // The positions around each array's declaration.
  std::map<StageId, const Assign*> readers_;
  Location location_;
  double largest_ = kFewPoints;
  double work_ = 0;
};

}  // namespace

bool append_stages(const Graph& source, const Step& nest, Graph& result, Versions& versions) {
  StageWriter writer(source, result, versions);
  if (!writer.write(nest)) return false;
  versions = std::move(writer.versions);
  return true;
}

}  // namespace opsmith::poly
