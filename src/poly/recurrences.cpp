#include "poly/recurrences.h"

#include <algorithm>

#include "ir/build.h"

namespace opsmith::poly {
namespace {

/// The read of what `write` stored one trip earlier, if the loop makes it on every trip, or null.
Expr previous_element(const Graph& graph, const For& loop, const Assign& write) {
  if (is_half(write.value.dtype()) || !std::ranges::all_of(write.indices, is_pure)) return {};
  const Exprs earlier = substituter({{loop.variable, loop.variable - 1}})(write.indices);
  if (std::ranges::equal(earlier, write.indices, [](Expr a, Expr b) { return !ne(a, b).is(1); }))
    return {};
  const Expr read = graph.read(write.array, earlier);
  bool is_read = false;
  for (const Step& step : loop.body) {
    const auto* other = std::get_if<Assign>(&step);
    const auto* declare = std::get_if<Declare>(&step);
    if (other != nullptr && other != &write && other->array == write.array) return {};
    if (declare != nullptr && declare->array == write.array) return {};
    is_read |= std::ranges::count(find_all(expressions_of(step), Op::Read), read) > 0;
  }
  return is_read ? read : Expr();
}

/// Returns the steps that give the scalars their first values.
Steps carry(Graph& graph, For& loop) {
  Steps before;
  Steps body;
  Steps handing_on;
  ExprMap carried;
  for (const Step& step : loop.body) {
    const auto* write = std::get_if<Assign>(&step);
    const Expr previous = write != nullptr ? previous_element(graph, loop, *write) : Expr();
    if (!previous) {
      body.push_back(step);
      continue;
    }
    Stage scalar{StageKind::Variable, previous.dtype(), {}};
    scalar.name = graph[write->array].name;
    const StageId last = graph.append(scalar);
    const StageId next = graph.append(scalar);
    const Location& where = write->location;
    const Expr first = substitute(previous, {{loop.variable, loop.begin()}});
    before.insert(before.end(), {Declare{last}, Assign{last, {}, first, where}});
    body.insert(body.end(), {Declare{next}, Assign{next, {}, write->value, where},
                             Assign{write->array, write->indices, graph.read(next, {}), where}});
    handing_on.emplace_back(Assign{last, {}, graph.read(next, {}), where});
    carried[previous] = graph.read(last, {});
  }
  Rewriter replace = replacer(carried);
  for (Step& step : body) {
    if (auto* assign = std::get_if<Assign>(&step))
      *assign = {assign->array, replace(assign->indices), replace(assign->value), assign->location};
  }
  std::ranges::move(handing_on, std::back_inserter(body));
  loop.body = std::move(body);
  return before;
}

}  // namespace

void carry_recurrences(Graph& graph, Steps& steps) {
  const auto is_straight = [](const Step& step) {
    return std::holds_alternative<Assign>(step) || std::holds_alternative<Declare>(step);
  };
  for (Step& step : steps) {
    if (auto* region = std::get_if<Region>(&step)) carry_recurrences(graph, region->body);
    if (auto* branch = std::get_if<Branch>(&step)) {
      carry_recurrences(graph, branch->taken);
      carry_recurrences(graph, branch->otherwise);
    }
    auto* loop = std::get_if<For>(&step);
    if (loop == nullptr) continue;
    if (!std::ranges::all_of(loop->body, is_straight)) {
      carry_recurrences(graph, loop->body);
    } else if (loop->order == LoopOrder::Serial && loop->bindings.empty()) {
      Branch runs{lt(loop->begin(), loop->end()), carry(graph, *loop), {}};
      if (runs.taken.empty()) continue;
      runs.taken.push_back(step);
      step = std::move(runs);
    }
  }
}

}  // namespace opsmith::poly
