#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "graph/script.h"
#include "ir/build.h"
#include "ir/print.h"
#include "ir/prove.h"
#include "ir/walk.h"

namespace opsmith {

namespace {

constexpr std::array<std::string_view, 5> kCombinerNames{"sum", "product", "min", "max", "replace"};

}  // namespace

std::string_view name_of(Combiner combiner) {
  return kCombinerNames.at(static_cast<std::size_t>(combiner));
}

std::optional<Combiner> combiner_named(std::string_view name) {
  const auto* found = std::ranges::find(kCombinerNames, name);
  if (found == kCombinerNames.end()) return std::nullopt;
  return static_cast<Combiner>(found - kCombinerNames.begin());
}

Expr combine(Combiner combiner, Expr total, Expr term) {
  if (combiner == Combiner::Replace) return term;
  const DType dtype = total.dtype();
  if (is_half(dtype)) {
    return cast(dtype, combine(combiner, cast(DType::F32, total), cast(DType::F32, term)));
  }
  switch (combiner) {
    case Combiner::Sum: return dtype == DType::Bool ? total | term : total + term;
    case Combiner::Product: return dtype == DType::Bool ? total & term : total * term;
    case Combiner::Min: return min(total, term);
    default: return max(total, term);
  }
}

Expr identity(ExprPool& pool, Combiner combiner, DType dtype) {
  if (combiner == Combiner::Sum) return pool.integer(dtype, 0);
  if (combiner == Combiner::Product) return pool.integer(dtype, 1);
  const bool highest = combiner == Combiner::Min;
  if (is_float(dtype)) {
    return pool.real(dtype, (highest ? 1 : -1) * std::numeric_limits<double>::infinity());
  }
  const auto lowest =
      is_signed(dtype) ? static_cast<std::int64_t>(std::uint64_t{1} << (bits_of(dtype) - 1)) : 0;
  return pool.integer(dtype, highest ? ~lowest : lowest);
}

Expr scan_start(ExprPool& pool, Combiner combiner, DType dtype) {
  const bool sums_floats = combiner == Combiner::Sum && is_float(dtype);
  return sums_floats ? pool.real(dtype, -0.0) : identity(pool, combiner, dtype);
}

Exprs axes_of(std::span<const Expr> extents) {
  Exprs axes;
  for (Expr extent : extents) {
    axes.push_back(extent.pool().axis(static_cast<int>(axes.size()), extent));
  }
  return axes;
}

Exprs Stage::axes() const { return axes_of(extents); }

bool Stage::is_empty() const {
  return std::ranges::any_of(shape(), [](Expr extent) { return extent.is(0); });
}

Exprs Stage::expressions() const {
  if (kind == StageKind::Input) return {};
  if (kind == StageKind::Variable) return initial ? Exprs{initial} : Exprs{};
  if (kind != StageKind::Scatter) return {value};
  Exprs all{value, initial, condition};
  all.insert(all.end(), targets.begin(), targets.end());
  return all;
}

void Stage::set_expressions(std::span<const Expr> expressions) {
  if (expressions.empty()) return;
  (kind == StageKind::Variable ? initial : value) = expressions[0];
  if (kind != StageKind::Scatter) return;
  initial = expressions[1];
  condition = expressions[2];
  targets.assign(expressions.begin() + 3, expressions.end());
}

Expr Graph::read(StageId id, std::span<const Expr> indices, Expr predicate) const {
  ensure(std::ssize(indices) == stages[id].rank, "one index for each axis");
  Exprs args{predicate ? predicate : pool->boolean(true)};
  args.insert(args.end(), indices.begin(), indices.end());
  return pool->intern(Op::Read, stages[id].dtype, std::move(args), id);
}

bool Graph::is_always_in_range(Expr read) const {
  // A check vouches for its index only where its own predicate holds.
  return std::ranges::equal(indices_of(read), stages[stage_of(read)].shape(),
                            [](Expr index, Expr extent) {
                              return !contains(index, kHasCheck) && is_within(index, extent);
                            });
}

Expr Graph::guarded(Expr e, Expr condition) const {
  if (condition.is(1)) return e;
  return rewriter_of(kHasRead | kHasCheck, [&](Expr node, Exprs args) {
    if (node.op() == Op::Check) args[0] = args[0] & condition;
    const Expr rebuilt = rebuild(node, std::move(args));
    if (node.op() != Op::Read || rebuilt.op() != Op::Read) return rebuilt;
    Exprs guarded_args = rebuilt->args;
    guarded_args[0] =
        is_always_in_range(rebuilt) ? pool->boolean(true) : rebuilt.arg(0) & condition;
    return rebuild(rebuilt, std::move(guarded_args));
  })(e);
}

Expr Graph::instantiate(Expr e, Expr read) const {
  const Exprs axes = axes_of(stages[stage_of(read)].shape());
  const Expr value = guarded(substitute(e, pair_up(axes, indices_of(read))), read.arg(0));
  return require_checks(value, indices_of(read));
}

std::vector<bool> Graph::live_stages() const {
  std::vector<bool> live(stages.size());
  const auto keep = [&](const Script& script) {
    for (const StageId array : script.arrays) live[array] = true;
  };
  for (const auto& script : scripts) {
    for_each_step(script->steps, [&](const Step& step) {
      if (std::holds_alternative<Verify>(step)) keep(*script);
    });
  }
  for (StageId id = size() - 1; id >= 0; --id) {
    if (stages[id].is_output()) live[id] = true;
    if (!live[id]) continue;
    for (Expr read : reads_of(stages[id])) {
      const StageId source = stage_of(read);
      if (stages[source].kind == StageKind::Variable && !live[source])
        keep(*scripts[stages[source].script]);
      live[source] = true;
    }
  }
  return live;
}

std::optional<StageId> Graph::updated_input(StageId id) const {
  if (!stages[id].is_output()) return std::nullopt;
  for (StageId input = 0; input < size(); ++input) {
    if (stages[input].kind == StageKind::Input && stages[input].slot == stages[id].slot)
      return input;
  }
  return std::nullopt;
}

std::string Graph::label(StageId id) const {
  const Stage& stage = stages[id];
  if (stage.kind == StageKind::Input) return as_identifier(stage.name);
  if (stage.kind == StageKind::Variable) return fmt::format("{}_{}", as_identifier(stage.name), id);
  if (stage.is_output()) return fmt::format("out{}", id);
  const bool combines = stage.kind == StageKind::Reduce;
  return fmt::format("{}{}", combines ? name_of(stage.combiner) : "s", id);
}

Exprs reads_of(const Stage& stage) { return find_all(stage.expressions(), Op::Read); }

void replace_reads(Stage& stage, const std::function<Expr(Expr)>& replace) {
  Rewriter rewrite = rewriter_of(kHasRead, [&](Expr node, Exprs args) {
    const Expr rebuilt = rebuild(node, std::move(args));
    return node.op() == Op::Read && rebuilt.op() == Op::Read ? replace(rebuilt) : rebuilt;
  });
  stage.set_expressions(rewrite(stage.expressions()));
}

void renumber_reads(Stage& stage, const Graph& graph,
                    const std::function<StageId(StageId)>& number) {
  replace_reads(stage, [&](Expr read) {
    return graph.read(number(stage_of(read)), indices_of(read), read.arg(0));
  });
}

Error index_error(const CheckSite& site, std::int64_t index, std::int64_t extent) {
  if (!site.cause.empty()) return {site.kind, site.cause, site.remedy, site.location};
  const std::int64_t lowest = site.wraps ? -extent : 0;
  return {Error::Kind::Index,
          fmt::format("index {} is out of bounds for axis {} with size {}",
                      index < 0 ? index + lowest : index, site.axis, extent),
          fmt::format("keep the index from {} to {}: clip it, or guard the read with where()",
                      lowest, extent - 1),
          site.location};
}

}  // namespace opsmith
