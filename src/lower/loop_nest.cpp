#include "lower/loop_nest.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/prove.h"
#include "ir/tape.h"

namespace opsmith {
namespace {

/// A window wider than this has no interior worth setting apart.
constexpr std::int64_t kWidestWindow = 64;

bool changes_nothing(const Effect& effect) {
  const Expr value = effect.value;
  return effect.condition.is(0) ||
         (effect.kind == Effect::Kind::Store && value.op() == Op::Load &&
          value->payload == effect.buffer && value.arg(1) == effect.offset);
}

void try_merge(LoopNest& nest, std::size_t outer_position) {
  const Level outer = nest.levels[outer_position];
  const Level inner = nest.levels[outer_position + 1];
  const bool scans =
      nest.effects[0].kind == Effect::Kind::Scan && outer_position + 2 == nest.levels.size();
  const bool are_both_wide = outer.lanes > 1 && inner.is_jammed();
  if (outer.is_jammed() || are_both_wide || scans) return;
  if (!is_nonnegative(Polynomial(outer.count)) && !is_nonnegative(Polynomial(inner.count))) return;

  // Addresses rule out most pairs, and do so cheaply.
  ExprPool& pool = outer.count.pool();
  const Exprs before = expressions_of(nest.effects);
  Exprs offsets;
  for (const Effect& effect : nest.effects) offsets.push_back(effect.offset);
  for (Expr load : find_all(before, Op::Load)) offsets.push_back(load.arg(1));
  const Expr count = outer.count * inner.count;
  const Expr merged = pool.ranged(pool.info(inner.variable).name, pool.index(0), count);
  Rewriter flatten = substituter({{outer.variable, pool.index(0)}, {inner.variable, merged}});
  Rewriter restore = substituter({{merged, outer.variable * inner.count + inner.variable}});
  const auto survives = [&](Expr e) { return restore(flatten(e)) == e; };
  if (!std::ranges::all_of(offsets, survives) || !std::ranges::all_of(before, survives)) return;

  nest.effects = rewritten(std::move(nest.effects), std::move(flatten));
  const Level& widest = outer.lanes > 1 ? outer : inner;
  nest.levels[outer_position] = {
      merged, count, widest.lanes, widest.unroll, widest.granule, widest.may_overlap, inner.steps};
  nest.levels.erase(nest.levels.begin() + static_cast<std::ptrdiff_t>(outer_position) + 1);
}

/// One term for several trips of a reduction, which leaves a single total to carry.
Expr merge_terms(const Effect& effect, std::span<const Expr> terms) {
  if (terms.size() == 1) return terms[0];
  if (effect.fuses_product && terms.back().op() == Op::Mul) {
    return fma(terms.back().arg(0), terms.back().arg(1),
               merge_terms(effect, terms.first(terms.size() - 1)));
  }
  const std::size_t half = terms.size() / 2;
  return combine(effect.combiner, merge_terms(effect, terms.first(half)),
                 merge_terms(effect, terms.subspan(half)));
}

/// Quantities at whose passing from positive to not, or back, the node changes its course.
Exprs gaps_of(Expr e) {
  if (!is_binary(e.op()) || e.arg(0).dtype() != DType::Index) return {};
  const Expr a = e.arg(0);
  const Expr b = e.arg(1);
  switch (e.op()) {
    case Op::Lt:
    case Op::Min:
    case Op::Max: return {b - a};
    case Op::Eq:
    case Op::Ne: return {b - a, b - a + 1};
    case Op::Mod: return is_within(a + b, b * 3) ? Exprs{a + 1, b - a} : Exprs{};
    default: return {};
  }
}

/// The least and the greatest value of `base` over `others`, if those are near each other.
Exprs extremes(Expr base, const Exprs& others) {
  Interval spread = Interval::point(0);
  for (Expr other : others) {
    const std::optional<Affine> affine = as_affine(base, other);
    if (!affine || !affine->step.as_int()) return {};
    spread = bound_operation(Op::Add, spread,
                             bound_operation(Op::Mul, affine->step->range, other->range));
    base = affine->base;
  }
  if (!spread.bounded() || spread.max - spread.min > kWidestWindow) return {};
  return {base + spread.min, base + spread.max};
}

}  // namespace

Exprs expressions_of(const Effects& effects) {
  Exprs all;
  for (const Effect& effect : effects)
    all.insert(all.end(), {effect.condition, effect.offset, effect.value});
  return all;
}

Effects rewritten(Effects effects, Rewriter rewrite) {
  for (Effect& effect : effects) {
    for (Expr* e : {&effect.condition, &effect.offset, &effect.value}) *e = rewrite(*e);
  }
  std::erase_if(effects, changes_nothing);
  return effects;
}

Effects interleave(const Effects& effects, Expr variable, const Exprs& positions, bool by_trip) {
  std::vector<Rewriter> trips;
  for (Expr position : positions) trips.push_back(substituter({{variable, position}}));
  std::vector<Effects> runs(by_trip ? trips.size() : 1);
  for (const Effect& effect : effects) {
    const bool shares_total =
        effect.kind == Effect::Kind::Reduce && !depends_on(effect.offset, variable);
    Exprs terms;
    for (std::size_t trip = 0; trip < trips.size(); ++trip) {
      Effect copy = effect;
      for (Expr* e : {&copy.condition, &copy.offset, &copy.value}) *e = trips[trip](*e);
      terms.push_back(copy.value);
      if (!shares_total) runs[by_trip ? trip : 0].push_back(copy);
      if (effect.kind == Effect::Kind::Lookahead) break;
    }
    if (!shares_total) continue;
    Effect& merged = runs.back().emplace_back(effect);
    merged.value = merge_terms(effect, terms);
    merged.fuses_product &= terms.size() == 1;
  }
  for (const Effects& run : std::span(runs).subspan(1))
    runs[0].insert(runs[0].end(), run.begin(), run.end());
  return std::move(runs[0]);
}

void merge_loops(LoopNest& nest) {
  for (std::size_t inner = nest.levels.size(); inner-- > 1 && !nest.effects.empty();) {
    try_merge(nest, inner - 1);
  }
}

Exprs find_cuts(const Effects& effects, Expr variable, const Exprs& others) {
  const auto may_vary = [&](Expr e) { return (e->variable_mask & variable->variable_mask) != 0; };
  const Expr count = variable.pool().info(variable).end;
  Exprs cuts;
  for (Expr e : post_order(expressions_of(effects), may_vary)) {
    if (!is_pure(e)) continue;
    for (Expr gap : gaps_of(e)) {
      const std::optional<Affine> affine = as_affine(gap, variable);
      const std::int64_t step = affine ? affine->step.as_int().value_or(0) : 0;
      if (!affine || step == 0) continue;
      for (Expr base : extremes(affine->base, others)) {
        const Expr cut = step > 0 ? floor_div(-base, step) + 1 : ceil_div(base, -step);
        if (!le(cut, 0).is(1) && !le(count, cut).is(1)) cuts.push_back(cut);
      }
    }
  }
  std::ranges::sort(cuts, {}, [](Expr cut) { return std::pair(estimate(cut), cut); });
  cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
  return cuts;
}

}  // namespace opsmith
