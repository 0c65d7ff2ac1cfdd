#include "script/vector_loop.h"

#include <algorithm>

#include "graph/accumulation.h"
#include "ir/build.h"
#include "ir/polynomial.h"
#include "schedule/cost.h"

namespace opsmith {
namespace {

/// A product of things read, used once, joins the sum that uses it.
Expr with_multiply_adds(Expr root) {
  std::unordered_map<Expr, int> uses;
  for (Expr e : post_order({&root, 1})) {
    for (Expr arg : e->args) ++uses[arg];
  }
  return rewriter_of(kHasRead, [&](Expr e, Exprs args) {
    const bool adds = e.op() == Op::Add;
    if (!is_float(e.dtype()) || (!adds && e.op() != Op::Sub)) return rebuild(e, std::move(args));
    const auto fuses = [&](std::size_t i) {
      return args[i].op() == Op::Mul && uses.at(e.arg(i)) == 1 && contains(args[i], kHasRead);
    };
    if (fuses(1)) return fma(adds ? args[1].arg(0) : -args[1].arg(0), args[1].arg(1), args[0]);
    if (fuses(0)) return fma(args[0].arg(0), args[0].arg(1), adds ? args[1] : -args[1]);
    return rebuild(e, std::move(args));
  })(root);
}

/// Runs the body of a loop once, on expressions.
class Trip {
 public:
  struct Write {
    StageId array;
    Exprs indices;
    Expr value;
    Expr condition;
    Combiner combiner;  // Replace unless it goes to a total.
  };

  Trip(const Graph& graph, const For& loop) : graph_(graph), loop_(loop) {}

  /// False if some step has no such form.
  bool run(const Steps& steps, Expr condition) {
    for (const Step& step : steps) {
      match(
          step,
          [&](const Declare& s) {
            is_plain_ &= graph_[s.array].rank == 0;
            scalars_[s.array] = graph_.pool->integer(graph_[s.array].dtype, 0);
          },
          [&](const Assign& s) { assign(s, condition); },
          [&](const Branch& s) {
            const Expr holds = evaluate(s.condition, condition);
            run(s.taken, condition & holds);
            run(s.otherwise, condition & ~holds);
          },
          [&](const auto&) { is_plain_ = false; });
      if (!is_plain_) break;
    }
    return is_plain_;
  }

  std::vector<Write> writes;

 private:
  static bool are_apart(std::span<const Expr> a, std::span<const Expr> b) {
    return !std::ranges::equal(a, b, [](Expr x, Expr y) { return !ne(x, y).is(1); });
  }

  Expr evaluate(Expr e, Expr condition) {
    return rewriter_of(kHasRead, [&](Expr node, Exprs args) {
      Expr value = rebuild(node, std::move(args));
      if (node.op() != Op::Read || value.op() != Op::Read) return value;
      if (const auto found = scalars_.find(stage_of(node)); found != scalars_.end())
        return found->second;
      const Expr read = value;
      for (const Write& write : writes) {
        if (write.array != stage_of(read) || write.combiner != Combiner::Replace ||
            are_apart(write.indices, indices_of(read)))
          continue;
        is_plain_ &= std::ranges::equal(write.indices, indices_of(read));
        value = select(write.condition, write.value, value);
      }
      return value;
    })(graph_.guarded(e, condition));
  }

  void assign(const Assign& step, Expr condition) {
    if (const auto found = scalars_.find(step.array); found != scalars_.end()) {
      found->second = select(condition, evaluate(step.value, condition), found->second);
      return;
    }
    Write write{step.array, {}, {}, condition, Combiner::Replace};
    for (Expr index : step.indices) write.indices.push_back(evaluate(index, condition));
    const bool moves = std::ranges::any_of(
        write.indices, [&](Expr index) { return depends_on(index, loop_.variable); });
    if (!loop_.totals.contains(step.array)) {
      is_plain_ &= moves;
      write.value = evaluate(step.value, condition);
      writes.push_back(std::move(write));
      return;
    }
    // A total is loaded and stored whatever the condition, so its place must not depend on that.
    const auto accumulation = as_accumulation(graph_, step);
    is_plain_ &=
        accumulation && !moves &&
        (condition.is(1) || graph_.is_always_in_range(graph_.read(step.array, write.indices)));
    if (!is_plain_) return;
    write.combiner = accumulation->combiner;
    write.value = select(condition, evaluate(accumulation->term, condition),
                         identity(*graph_.pool, write.combiner, step.value.dtype()));
    write.condition = graph_.pool->boolean(true);
    for (Write& earlier : writes) {
      if (earlier.array != step.array || are_apart(earlier.indices, write.indices)) continue;
      is_plain_ &= earlier.indices == write.indices && earlier.combiner == write.combiner;
      if (is_plain_) earlier.value = combine(write.combiner, earlier.value, write.value);
      return;
    }
    writes.push_back(std::move(write));
  }

  const Graph& graph_;
  const For& loop_;
  std::map<StageId, Expr> scalars_;
  bool is_plain_ = true;
};

/// Whether arithmetic and dense accesses outweigh those that go lane by lane.
bool gains_from_vectors(const Effects& effects, Expr variable, double scattered_cost) {
  double dense = 0;
  double scattered = 0;
  const auto count = [&](Expr offset, DType dtype) {
    const std::optional<Affine> affine = as_affine(offset, variable);
    ++(affine && affine->step->range.within(-2L * size_of(dtype), 2L * size_of(dtype)) ? dense
                                                                                       : scattered);
  };
  const Exprs roots = expressions_of(effects);
  for (Expr load : find_all(roots, Op::Load)) count(load.arg(1), load.dtype());
  for (const Effect& effect : effects) {
    count(effect.offset, effect.value.dtype());
    if (effect.kind == Effect::Kind::Reduce) dense += 2;
  }
  return dense + arithmetic_cost(roots) > scattered_cost * scattered;
}

}  // namespace

Expr with_loads(Expr e, const Placements& placements, const Machine& machine) {
  return placements.evaluate({}, machine.has_fma ? with_multiply_adds(e) : e, {});
}

std::optional<LoopNest> as_vector_loop(const Graph& graph, const For& loop,
                                       const Placements& placements, const Machine& machine) {
  ExprPool& pool = *graph.pool;
  Trip trip(graph, loop);
  const Expr count = max(loop.end() - loop.begin(), 0);
  if (!machine.has_vectors || loop.order == LoopOrder::Serial || count->range.max < 4 ||
      !trip.run(loop.body, pool.boolean(true)) || trip.writes.empty())
    return std::nullopt;
  const Expr variable = pool.ranged(pool.info(loop.variable).name, pool.index(0), count);
  Rewriter from_zero = substituter({{loop.variable, loop.begin() + variable}});
  const auto lower = [&](Expr e) { return with_loads(from_zero(e), placements, machine); };
  Effects effects;
  int lanes = machine.lanes_for(DType::F32);
  for (const auto& [array, indices, value, condition, combiner] : trip.writes) {
    Exprs element;
    for (Expr index : indices) element.push_back(lower(index));
    Effect effect{combiner == Combiner::Replace ? Effect::Kind::Store : Effect::Kind::Reduce,
                  placements[array].buffer,
                  placements[array].offset(element),
                  require_checks(lower(value), element),
                  lower(condition),
                  combiner};
    effect.fuses_product = machine.has_fma && combiner == Combiner::Sum && is_float(value.dtype());
    // With a stride of zero, or a size of one, an index may move and its address not.
    if (effect.kind == Effect::Kind::Store && !depends_on(effect.offset, variable))
      return std::nullopt;
    lanes = std::min(lanes, machine.lanes_for(value.dtype()));
    effects.push_back(effect);
  }
  const bool reduces = loop.order == LoopOrder::Reducing;
  // Bounds from data often leave a vector part empty, and a gather takes as long as ever.
  if (!gains_from_vectors(effects, variable, loop.bindings.empty() ? 2.5 : 8)) {
    if (!reduces) return std::nullopt;
    return LoopNest{{{variable, count}}, effects};
  }
  const bool is_light =
      arithmetic_cost(expressions_of(effects)) < 32 && estimate_trips(loop) >= 8 * lanes;
  return LoopNest{{{variable, count, lanes, is_light && reduces ? 4 : 1}}, effects};
}

}  // namespace opsmith
