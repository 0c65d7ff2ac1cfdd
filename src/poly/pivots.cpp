#include "poly/pivots.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/polynomial.h"

namespace opsmith::poly {
namespace {

/// Each cut triples the code inside it.
constexpr int kMostCuts = 2;

/// The trip that writes what the others read, or null.
Expr pivot_of(const For& loop) {
  Exprs reads;
  Exprs varying{loop.variable};
  std::vector<const Assign*> writes;
  for_each_step(loop.body, [&](const Step& step) {
    std::ranges::copy(find_all(expressions_of(step), Op::Read), std::back_inserter(reads));
    if (const auto* assign = std::get_if<Assign>(&step)) writes.push_back(assign);
    if (const auto* inner = std::get_if<For>(&step)) {
      varying.push_back(inner->variable);
      for (const auto& binding : inner->bindings) varying.push_back(binding.first);
    }
  });
  const auto is_fixed = [&](Expr e) {
    return is_pure(e) &&
           std::ranges::none_of(varying, [&](Expr variable) { return depends_on(e, variable); });
  };
  for (const Assign* write : writes) {
    for (std::size_t axis = 0; axis < write->indices.size(); ++axis) {
      const std::optional<Affine> affine = as_affine(write->indices[axis], loop.variable);
      if (!affine || !affine->step.is(1) || !is_fixed(affine->base)) continue;
      for (Expr read : reads) {
        if (stage_of(read) != write->array || !is_fixed(indices_of(read)[axis])) continue;
        const Expr pivot = indices_of(read)[axis] - affine->base;
        if (!lt(pivot, loop.begin()).is(1) && !le(loop.end(), pivot).is(1)) return pivot;
      }
    }
  }
  return {};
}

/// Returns how many cuts it has made.
int cut(Steps& steps, int allowed) {
  int made = 0;
  Steps result;
  for (Step& step : steps) {
    auto* loop = std::get_if<For>(&step);
    if (loop == nullptr) {
      result.push_back(std::move(step));
      continue;
    }
    const bool is_serial = loop->order == LoopOrder::Serial && loop->bindings.empty();
    *loop = {loop->variable, std::move(loop->body), loop->bindings, loop->location};
    made += cut(loop->body, allowed - made);
    const Expr pivot = is_serial && made < allowed ? pivot_of(*loop) : Expr();
    if (!pivot) {
      result.push_back(std::move(step));
      continue;
    }
    ++made;
    ExprPool& pool = pivot.pool();
    const Exprs edges{loop->begin(), pivot, pivot + 1, loop->end()};
    for (std::size_t i = 0; i + 1 < edges.size(); ++i) {
      const Expr variable = pool.ranged(pool.info(loop->variable).name, max(edges[i], edges[0]),
                                        min(edges[i + 1], edges.back()));
      result.emplace_back(
          For{variable, substituted(loop->body, {{loop->variable, variable}}), {}, loop->location});
    }
  }
  steps = std::move(result);
  return made;
}

}  // namespace

Steps cut_at_pivots(const Step& nest) {
  Steps steps{nest};
  return cut(steps, kMostCuts) > 0 ? steps : Steps();
}

}  // namespace opsmith::poly
