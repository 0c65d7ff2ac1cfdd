#include "graph/builder.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/updates.h"
#include "ir/build.h"
#include "ir/print.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

/// The variables of `e` that are neither parameters nor bound by a reduction inside it.
Exprs free_variables(Expr e) {
  Exprs variables;
  ExprSet bound;
  for (Expr part : post_order({&e, 1}, [](Expr x) { return contains(x, kHasLocal); })) {
    if (part.op() == Op::Var) variables.push_back(part);
    if (part.op() == Op::Reduction) bound.insert(part->args.begin() + 1, part->args.end());
  }
  std::erase_if(variables, [&](Expr variable) { return bound.contains(variable); });
  std::ranges::sort(variables);
  return variables;
}

std::vector<std::int64_t> fingerprint(const Stage& stage) {
  std::vector<std::int64_t> key{static_cast<int>(stage.kind), static_cast<int>(stage.combiner),
                                stage.rank, stage.scan_axis, std::ssize(stage.extents)};
  for (Expr e : stage.extents) key.push_back(e->id);
  for (Expr e : stage.expressions()) key.push_back(e->id);
  return key;
}

/// Data is never of the Index type: a value in memory cannot be assumed not to overflow.
Expr as_data(Expr e) { return e.dtype() == DType::Index ? cast(DType::I64, e) : e; }

}  // namespace

Expr GraphBuilder::size(std::string name, std::int64_t hint, std::int64_t min) {
  return pool().variable(DType::Index,
                         {std::move(name), pool().index(min), pool().index(kMaxSymbolicSize + 1),
                          graph_.slot_count++, hint});
}

Expr GraphBuilder::scalar(std::string name, DType dtype) {
  return pool().variable(dtype, {.name = std::move(name), .slot = graph_.slot_count++});
}

StageId GraphBuilder::input(std::string name, DType dtype, Exprs shape, Exprs byte_strides) {
  ensure(shape.size() == byte_strides.size(), "one stride for each axis");
  const int rank = static_cast<int>(shape.size());
  Stage stage{StageKind::Input, dtype, std::move(shape), rank};
  stage.slot = graph_.slot_count++;
  stage.strides = std::move(byte_strides);
  stage.name = std::move(name);
  validate(stage);
  return append(std::move(stage));
}

Expr GraphBuilder::checked(Expr index, Expr extent, int axis, bool wraps) {
  if (is_float(index.dtype()) || index.dtype() == DType::Bool) {
    throw Error(Error::Kind::Index,
                fmt::format("an index must be an integer, not {}", name_of(index.dtype())),
                "convert it with .astype(np.int64)", location_);
  }
  Expr position = index.dtype() == DType::Index ? index : cast(DType::I64, index);
  wraps = wraps && position->range.min < 0;
  if (wraps)
    position = select(lt(position, 0), position + cast(position.dtype(), extent), position);
  const auto [known, is_new] =
      known_sites_.try_emplace({position, extent, wraps}, graph_.sites.size());
  if (is_new) graph_.sites.push_back({location_, axis, wraps});
  return check(pool().boolean(true), position, extent, known->second);
}

Expr GraphBuilder::require(Expr condition, Expr value, std::string cause, std::string remedy,
                           Error::Kind kind) {
  const int site = static_cast<int>(graph_.sites.size());
  graph_.sites.push_back({.location = location_,
                          .cause = std::move(cause),
                          .remedy = std::move(remedy),
                          .kind = kind});
  const Expr zero_if_met =
      check(pool().boolean(true), cast(DType::I64, ~condition), pool().index(1), site);
  return require_checks(value, {&zero_if_met, 1});
}

Expr GraphBuilder::choose(Expr condition, Expr if_true, Expr if_false) const {
  return select(condition, graph_.guarded(if_true, condition),
                graph_.guarded(if_false, ~condition));
}

Expr GraphBuilder::reduction(Combiner combiner, Expr term, const Exprs& variables) const {
  // Private variables, so that one axis can serve a reduction and the code around it.
  Exprs args{Expr()};
  for (Expr variable : variables) {
    const bool is_axis = variable.op() == Op::Var && pool().info(variable).slot < 0;
    if (!is_axis || contains(pool().info(variable).end, kHasLocal | kHasRead)) {
      throw Error(Error::Kind::Value, "a reduction must run over axes of fixed extent",
                  "reduce over the whole extent and leave terms out with where()", location_);
    }
    const Variable& range = pool().info(variable);
    args.push_back(pool().ranged(range.name, range.begin, range.end));
  }
  args[0] = substitute(as_data(term), pair_up(variables, std::span(args).subspan(1)));
  const DType dtype = args[0].dtype();
  return pool().intern(Op::Reduction, dtype, std::move(args), static_cast<int>(combiner));
}

Expr GraphBuilder::lift_reductions(Expr e) {
  return rewriter_of(kHasReduction, [&](Expr node, Exprs args) {
    if (node.op() != Op::Reduction) return rebuild(node, std::move(args));
    const Exprs kept = free_variables(node);
    Exprs variables = kept;
    variables.insert(variables.end(), args.begin() + 1, args.end());
    Exprs extents;
    for (Expr variable : variables) extents.push_back(pool().info(variable).end);
    const Expr term = substitute(args[0], pair_up(variables, axes_of(extents)));
    const auto combiner = static_cast<Combiner>(node->payload);
    return graph_.read(reduce(extents, static_cast<int>(kept.size()), combiner, term), kept);
  })(e);
}

StageId GraphBuilder::map(Exprs shape, Expr value) {
  value = lift_reductions(as_data(value));
  const bool copies = value.op() == Op::Read && value.arg(0).is(1) &&
                      std::ranges::equal(graph_[stage_of(value)].shape(), shape) &&
                      std::ranges::equal(indices_of(value), axes_of(shape));
  if (copies) return stage_of(value);
  const int rank = static_cast<int>(shape.size());
  return add({StageKind::Map, value.dtype(), std::move(shape), rank, value});
}

StageId GraphBuilder::reduce(Exprs extents, int rank, Combiner combiner, Expr value) {
  value = lift_reductions(as_data(value));
  ensure(combiner != Combiner::Replace && !is_half(value.dtype()), "not a reduction");
  ensure(rank >= 0 && rank <= std::ssize(extents), "more axes kept than there are");
  if (std::all_of(extents.begin() + rank, extents.end(), [](Expr e) { return e.is(1); })) {
    extents.resize(rank);
    return map(std::move(extents),
               combine(combiner, identity(pool(), combiner, value.dtype()), value));
  }
  return add({StageKind::Reduce, value.dtype(), std::move(extents), rank, value, combiner});
}

StageId GraphBuilder::scan(Exprs shape, int axis, Combiner combiner, Expr value) {
  value = lift_reductions(as_data(value));
  const int rank = static_cast<int>(shape.size());
  ensure(combiner != Combiner::Replace && axis >= 0 && axis < rank, "not a scan");
  if (shape[axis].is(1)) return map(std::move(shape), value);
  return add({StageKind::Scan, value.dtype(), std::move(shape), rank, value, combiner, axis});
}

StageId GraphBuilder::scatter(StageId base, const Exprs& domain, Exprs targets, Expr value,
                              Combiner combiner, Expr condition) {
  const int rank = graph_[base].rank;
  Stage stage{StageKind::Scatter, graph_[base].dtype, graph_[base].extents, rank};
  ensure(std::ssize(targets) == rank && value.dtype() == stage.dtype, "not a scatter");
  stage.extents.resize(rank);
  stage.initial = graph_.read(base, stage.axes());
  stage.extents.insert(stage.extents.end(), domain.begin(), domain.end());
  stage.combiner = combiner;

  // The domain's axes follow those of the stage itself.
  const Exprs axes = stage.axes();
  Rewriter renumber = substituter(pair_up(axes_of(domain), std::span(axes).subspan(rank)));
  stage.condition = condition ? renumber(lift_reductions(condition)) : pool().boolean(true);
  const auto adopt = [&](Expr e) {
    return graph_.guarded(renumber(lift_reductions(e)), stage.condition);
  };
  stage.value = adopt(value);
  std::ranges::transform(targets, targets.begin(), adopt);
  stage.targets = std::move(targets);
  return add(std::move(stage));
}

StageId GraphBuilder::output_stage(StageId id) {
  return graph_[id].slot < 0 && graph_[id].kind != StageKind::Variable ? id : alias(id);
}

StageId GraphBuilder::alias(StageId id) {
  const Stage& source = graph_[id];
  const Exprs shape(source.shape().begin(), source.shape().end());
  return append(
      {StageKind::Map, source.dtype, shape, source.rank, graph_.read(id, axes_of(shape))});
}

int GraphBuilder::result(StageId id, Exprs byte_strides) {
  Stage& stage = graph_[output_stage(id)];
  ensure(std::ssize(byte_strides) == stage.rank, "one stride for each axis");
  stage.strides = std::move(byte_strides);
  return stage.slot = graph_.slot_count++;
}

void GraphBuilder::update(StageId input, StageId id) {
  if (id == input) return;
  Stage& stage = graph_[output_stage(id)];
  const Stage& target = graph_[input];
  ensure(target.kind == StageKind::Input && target.dtype == stage.dtype &&
             std::ranges::equal(target.shape(), stage.shape()),
         "an update has the type and shape of its input");
  stage.slot = target.slot;
  stage.strides = target.strides;
}

void GraphBuilder::update_part(StageId input, StageId id, const Exprs& domain,
                               const Exprs& targets) {
  if (id == input) return;
  id = output_stage(id);
  update(input, id);
  Stage& stage = graph_[id];
  if (stage.kind != StageKind::Map || id < input) return;
  // It changes where it stands, so that its readers find the new elements in place.
  const Exprs own = stage.axes();
  const Expr changes = may_change(graph_, id);
  stage.kind = StageKind::Scatter;
  stage.extents.insert(stage.extents.end(), domain.begin(), domain.end());
  const Exprs axes = stage.axes();
  stage.targets =
      substituter(pair_up(axes_of(domain), std::span(axes).subspan(stage.rank)))(targets);
  Rewriter at_targets = substituter(pair_up(own, stage.targets));
  stage.value = at_targets(stage.value);
  stage.condition = at_targets(changes);
  stage.initial = graph_.read(input, own);
}

StageId GraphBuilder::add(Stage stage) {
  std::vector<std::int64_t> key = fingerprint(stage);
  if (const auto found = known_stages_.find(key); found != known_stages_.end())
    return found->second;
  validate(stage);
  return known_stages_[std::move(key)] = append(std::move(stage));
}

StageId GraphBuilder::append(Stage stage) {
  if (graph_.size() >= kMaxStages) {
    throw Error(Error::Kind::Value, fmt::format("a graph has at most {} stages", kMaxStages),
                "Python loops are unrolled: call a smaller kernel from the loop", location_);
  }
  stage.location = location_;
  return graph_.append(std::move(stage));
}

void GraphBuilder::validate(const Stage& stage) const {
  if (stage.rank > kMaxRank) {
    throw Error(Error::Kind::Value,
                fmt::format("an array has {} axes, and the limit is {}", stage.rank, kMaxRank),
                "merge neighbouring axes with reshape", location_);
  }
  double points = 1;
  for (Expr extent : stage.extents) {
    if (extent.dtype() != DType::Index || contains(extent, kHasLocal | kHasRead) ||
        extent->range.max < 0) {
      throw Error(Error::Kind::Value, fmt::format("{} is not a size", to_string(extent)),
                  "a size is an integer, not negative, that depends on no array's data", location_);
    }
    points *= static_cast<double>(std::max<std::int64_t>(extent->range.min, 1));
  }
  if (stage.kind != StageKind::Scatter && points > 0x1p56) {
    throw Error(Error::Kind::Value,
                fmt::format("an array of shape {} is too big", to_string(stage.extents)),
                "check the shapes that broadcast together", location_);
  }
  const Exprs axes = stage.axes();
  for (Expr e : stage.expressions()) {
    for (Expr variable : free_variables(e)) {
      if (std::ranges::find(axes, variable) != axes.end()) continue;
      throw Error(Error::Kind::Value,
                  fmt::format("the index '{}' is used outside the compute or reduction that it "
                              "belongs to",
                              pool().info(variable).name),
                  "reduce over it, or make it an axis of this compute", location_);
    }
  }
}

Exprs dense_strides(DType dtype, std::span<const Expr> shape, std::span<const int> order) {
  Exprs strides(shape.size());
  if (shape.empty()) return strides;
  Expr step = shape[0].pool().index(size_of(dtype));
  for (std::size_t i = shape.size(); i-- > 0;) {
    const std::size_t axis = order.empty() ? i : order[i];
    strides[axis] = step;
    step = step * shape[axis];
  }
  return strides;
}

}  // namespace opsmith
