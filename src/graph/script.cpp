#include "graph/script.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/tape.h"

namespace opsmith {
namespace {

class Substitution {
 public:
  Substitution(ExprMap variables, const std::map<StageId, StageId>& arrays)
      : variables_(std::move(variables)), arrays_(arrays) {}

  Steps apply(Steps steps) {
    Rewriter rewrite = rewriter();
    for (Step& step : steps) {
      match(
          step, [&](Declare& s) { s.array = renamed(s.array); },
          [&](Assign& s) {
            s = {renamed(s.array), rewrite(s.indices), rewrite(s.value), s.location};
          },
          [&](Verify& s) { s.value = rewrite(s.value); }, [&](For& s) { apply(s); },
          [&](Branch& s) {
            s = {rewrite(s.condition), apply(std::move(s.taken)), apply(std::move(s.otherwise))};
          },
          [&](Region& s) { s.body = apply(std::move(s.body)); }, [](Exit&) {});
    }
    return steps;
  }

 private:
  void apply(For& loop) {
    Rewriter rewrite = rewriter();
    ExprPool& pool = loop.variable.pool();
    for (auto& [variable, value] : loop.bindings) value = rewrite(value);
    const Expr before = loop.variable;
    loop.variable = pool.ranged(pool.info(before).name, rewrite(loop.begin()), rewrite(loop.end()));
    variables_[before] = loop.variable;
    loop.body = apply(std::move(loop.body));
    std::set<StageId> totals;
    for (const StageId id : loop.totals) totals.insert(renamed(id));
    loop.totals = totals;
  }

  [[nodiscard]] StageId renamed(std::int64_t id) const {
    const auto found = arrays_.find(static_cast<StageId>(id));
    return found == arrays_.end() ? static_cast<StageId>(id) : found->second;
  }

  [[nodiscard]] Rewriter rewriter() const {
    return Rewriter(
        [this](Expr e) {
          if (const auto found = variables_.find(e); found != variables_.end())
            return found->second;
          return contains(e, kHasLocal | kHasRead) ? Expr() : e;
        },
        [this](Expr e, Exprs args) {
          if (e.op() != Op::Read) return rebuild(e, std::move(args));
          return e.pool().intern(Op::Read, e.type(), std::move(args), renamed(e->payload));
        });
  }

  ExprMap variables_;
  const std::map<StageId, StageId>& arrays_;
};

std::optional<std::int64_t> typical(Expr root, std::unordered_map<Expr, Scalar>& values) {
  for (Expr e : post_order({&root, 1}, [&](Expr x) { return !values.contains(x); })) {
    if (e.op() == Op::Const) {
      values[e] = {e->payload};
    } else if (e.op() == Op::Var) {
      const Variable& variable = e.pool().info(e);
      if (variable.slot < 0 && !variable.begin) return std::nullopt;
      const auto begin = variable.slot < 0 ? typical(variable.begin, values) : variable.hint;
      const auto end = variable.slot < 0 ? typical(variable.end, values) : variable.hint;
      if (!begin || !end) return std::nullopt;
      values[e] = {*begin / 2 + *end / 2 + (*begin & *end & 1)};
    } else if (is_arithmetic(e.op())) {
      std::array<Scalar, 3> args{};
      for (std::size_t i = 0; i < e->args.size(); ++i) args.at(i) = values.at(e.arg(i));
      values[e] = apply(operation_of(e), args[0], args[1], args[2]);
    } else {
      return std::nullopt;
    }
  }
  return values.at(root).bits;
}

}  // namespace

void for_each_step(std::span<const Step> steps, const std::function<void(const Step&)>& visit) {
  for (const Step& step : steps) {
    visit(step);
    match(
        step,
        [&](const Branch& s) {
          for_each_step(s.taken, visit);
          for_each_step(s.otherwise, visit);
        },
        [&](const auto& s) {
          if constexpr (requires { s.body; }) for_each_step(s.body, visit);
        });
  }
}

Exprs expressions_of(const Step& step) {
  Exprs all;
  match(
      step,
      [&](const Assign& s) {
        all = s.indices;
        all.push_back(s.value);
      },
      [&](const Verify& s) { all = {s.value}; }, [&](const Branch& s) { all = {s.condition}; },
      [&](const For& s) {
        all = {s.begin(), s.end()};
        for (const auto& binding : s.bindings) all.push_back(binding.second);
      },
      [](const auto&) {});
  return all;
}

Footprint::Footprint(std::span<const Step> steps) {
  for_each_step(steps, [&](const Step& step) {
    if (const auto* declare = std::get_if<Declare>(&step)) declared.insert(declare->array);
    if (const auto* assign = std::get_if<Assign>(&step)) written.insert(assign->array);
    for (Expr e : find_all(expressions_of(step), Op::Read)) read.insert(stage_of(e));
  });
}

bool exits_early(std::span<const Step> steps) {
  std::set<int> inside;
  bool exits = false;
  for_each_step(steps, [&](const Step& step) {
    if (const auto* region = std::get_if<Region>(&step)) inside.insert(region->label);
    if (const auto* exit = std::get_if<Exit>(&step)) exits |= !inside.contains(exit->label);
  });
  return exits;
}

Steps substituted(const Steps& steps, const ExprMap& variables,
                  const std::map<StageId, StageId>& arrays) {
  return Substitution(variables, arrays).apply(steps);
}

bool is_dense_along(const Stage& array, int axis) {
  if (array.slot < 0) return axis + 1 == array.rank;
  return std::abs(estimate(array.strides[axis])) == size_of(array.dtype);
}

std::optional<std::int64_t> estimate_value(Expr e) {
  std::unordered_map<Expr, Scalar> values;
  return typical(e, values);
}

double estimate_trips(const For& loop) {
  const auto trips = estimate_value(loop.end() - loop.begin());
  return trips ? std::max(static_cast<double>(*trips), 1.0) : kUnknownTrips;
}

double estimate_work(std::span<const Step> steps) {
  double work = 0;
  for (const Step& step : steps) {
    for (Expr e : post_order(expressions_of(step))) {
      if (e.dtype() != DType::Index && !e->args.empty()) work += e.op() == Op::Call ? 16 : 1;
    }
    match(
        step, [&](const For& s) { work += estimate_trips(s) * (1 + estimate_work(s.body)); },
        [&](const Branch& s) { work += estimate_work(s.taken) + estimate_work(s.otherwise); },
        [&](const Region& s) { work += (s.repeats ? kUnknownTrips : 1) * estimate_work(s.body); },
        [](const auto&) {});
  }
  return work;
}

}  // namespace opsmith
