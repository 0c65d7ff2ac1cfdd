#include "poly/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "graph/accumulation.h"
#include "ir/build.h"
#include "ir/prove.h"
#include "ir/tape.h"

namespace opsmith::poly {
namespace {

constexpr std::size_t kMostStatements = 200;
constexpr std::size_t kLongestFormula = 600;

std::string name_of(Expr variable) { return fmt::format("i{}", variable->id); }

std::vector<std::string> names_of(const std::vector<const For*>& loops) {
  std::vector<std::string> names;
  names.reserve(loops.size());
  for (const For* loop : loops) names.push_back(name_of(loop->variable));
  return names;
}

/// The end of the shortest run from `first` that holds every use of the arrays declared in it.
std::size_t end_of_run(std::span<const Step> steps, std::size_t first) {
  std::size_t end = first + 1;
  for (std::size_t i = first; i < end; ++i) {
    const auto* declare = std::get_if<Declare>(&steps[i]);
    for (std::size_t later = steps.size(); declare != nullptr && later > end; --later) {
      if (Footprint(steps.subspan(later - 1, 1)).touches(declare->array)) end = later;
    }
  }
  return end;
}

}  // namespace

Model::Model(const Context& context, const Graph& graph, const Step& nest, Grain grain)
    : context_(context.get()), graph_(graph), grain_(grain) {
  for_each_step({&nest, 1}, [&](const Step& step) {
    const auto* loop = std::get_if<For>(&step);
    if (loop == nullptr) return;
    own_variables_.insert(loop->variable);
    for (const auto& binding : loop->bindings) own_variables_.insert(binding.first);
  });
  // The nest's own bounds are read before it starts.
  if (const auto* loop = std::get_if<For>(&nest)) {
    for (const auto& binding : loop->bindings) own_variables_.erase(binding.first);
  }
  extract({&nest, 1}, {{}, graph.pool->boolean(true)});
}

/// An Index or a Bool in isl's notation. What does not vary in the nest becomes a parameter.
std::optional<std::string> Model::affine(Expr root, const std::vector<const For*>& loops) {
  std::unordered_map<Expr, std::optional<std::string>> texts;
  ExprSet varying;
  for (Expr e : post_order({&root, 1})) {
    const auto varies = [&](Expr arg) { return varying.contains(arg); };
    if (own_variables_.contains(e) || e.op() == Op::Read || e.op() == Op::Check ||
        std::ranges::any_of(e->args, varies))
      varying.insert(e);
    std::optional<std::string>& text = texts[e];
    const auto arg = [&](std::size_t i) { return *texts.at(e.arg(i)); };
    const auto is_known = [&](Expr operand) { return texts.at(operand).has_value(); };
    const bool on_indices = !e->args.empty() && e.arg(0).dtype() == DType::Index;
    if (e.dtype() != DType::Index && e.dtype() != DType::Bool) continue;
    if (e.op() == Op::Const) {
      text = e.dtype() == DType::Bool ? fmt::format("1 = {}", e->payload)
                                      : fmt::format("({})", e->payload);
    } else if (std::ranges::count(loops, e, &For::variable) > 0) {
      text = name_of(e);
    } else if (e.op() == Op::Check) {
      text = texts.at(e.arg(1));
    } else if (is_binary(e.op()) && std::ranges::all_of(e->args, is_known)) {
      const bool by_constant = e.arg(1).as_int() > 0;
      switch (on_indices || e.op() == Op::And || e.op() == Op::Or ? e.op() : Op::Const) {
        case Op::Add: text = fmt::format("({} + {})", arg(0), arg(1)); break;
        case Op::Mul:
          if (e.arg(1).as_int()) text = fmt::format("({} * {})", e.arg(1)->payload, arg(0));
          break;
        case Op::FloorDiv:
          if (by_constant) text = fmt::format("floor({} / {})", arg(0), e.arg(1)->payload);
          break;
        case Op::Mod:
          if (by_constant) text = fmt::format("({} mod {})", arg(0), e.arg(1)->payload);
          break;
        case Op::Min:
        case Op::Max: text = fmt::format("({}({}, {}))", name_of(e.op()), arg(0), arg(1)); break;
        case Op::Lt: text = fmt::format("{} < {}", arg(0), arg(1)); break;
        case Op::Eq: text = fmt::format("{} = {}", arg(0), arg(1)); break;
        case Op::Ne: text = fmt::format("{} != {}", arg(0), arg(1)); break;
        case Op::And:
        case Op::Or: text = fmt::format("({} {} {})", arg(0), name_of(e.op()), arg(1)); break;
        default: break;
      }
    } else if (e.op() == Op::Not && is_known(e.arg(0))) {
      text = fmt::format("not ({})", arg(0));
    }
    if (text && text->size() > kLongestFormula) text.reset();
    if (text || varying.contains(e) || e.dtype() != DType::Index) continue;
    const auto number = std::ranges::find(parameters_, e) - parameters_.begin();
    if (number == std::ssize(parameters_)) parameters_.push_back(e);
    text = fmt::format("p{}", number);
  }
  return texts.at(root);
}

/// Those that are affine. Leaving the others out only adds instances.
std::string Model::constraints(const Surroundings& around) {
  std::string text = *affine(around.guard, around.loops);
  for (const For* loop : around.loops) {
    if (const auto begin = affine(loop->begin(), around.loops))
      text += fmt::format(" and {} >= {}", name_of(loop->variable), *begin);
    if (const auto end = affine(loop->end(), around.loops))
      text += fmt::format(" and {} < {}", name_of(loop->variable), *end);
  }
  return text;
}

void Model::extract(std::span<const Step> steps, Surroundings around) {
  around.places.resize(around.loops.size() + 1);
  for (std::size_t first = 0, end = 0; first < steps.size() && is_complete_; first = end) {
    around.places.back() = places_taken_++;
    end = grain_ == Grain::Steps ? end_of_run(steps, first) : first + 1;
    if (end == first + 1 && open(steps[first], around)) continue;
    if (grain_ == Grain::Assignments && !std::holds_alternative<Assign>(steps[first]))
      is_complete_ = false;
    add_statement(steps.subspan(first, end - first), around);
  }
}

/// Looks inside a step, if it can be taken apart.
bool Model::open(const Step& step, const Surroundings& around) {
  if (const auto* declare = std::get_if<Declare>(&step)) {
    if (grain_ == Grain::Assignments) declared_in_[declare->array] = around.loops;
    return true;
  }
  const auto is_plain = [&](Expr e) { return !contains(e, kHasCheck) && affine(e, around.loops); };
  if (const auto* loop = std::get_if<For>(&step)) {
    const bool is_outermost = grain_ == Grain::Steps && around.loops.empty();
    if ((!loop->bindings.empty() && !is_outermost) || !is_plain(loop->begin()) ||
        !is_plain(loop->end()))
      return false;
    Surroundings inside = around;
    inside.loops.push_back(loop);
    extract(loop->body, inside);
    return true;
  }
  const auto* branch = std::get_if<Branch>(&step);
  if (branch == nullptr) return false;
  const bool is_affine =
      is_plain(around.guard & branch->condition) && is_plain(around.guard & ~branch->condition);
  if (!is_affine && grain_ == Grain::Steps) return false;
  for (const bool is_taken : {true, false}) {
    Surroundings inside = around;
    if (is_affine)
      inside.guard = around.guard & (is_taken ? branch->condition : ~branch->condition);
    if (!is_affine) inside.tests.push_back(branch->condition);
    extract(is_taken ? branch->taken : branch->otherwise, inside);
  }
  return true;
}

std::string Model::tuple(std::size_t number) const {
  return fmt::format("S{}[{}]", number, fmt::join(names_of(statements_[number].loops), ", "));
}

std::string Model::with_parameters(const std::string& text) const {
  std::vector<std::string> names(parameters_.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("p{}", i);
  return fmt::format("[{}] -> {{ {} }}", fmt::join(names, ", "), text);
}

void Model::add_statement(std::span<const Step> steps, const Surroundings& around) {
  if (statements_.size() == kMostStatements)
    isl::exception::throw_invalid("too long", __FILE__, __LINE__);
  Statement& statement = statements_.emplace_back(Statement{{steps.begin(), steps.end()},
                                                            around.loops,
                                                            around.guard,
                                                            around.places,
                                                            isl::union_set::empty(context_)});
  const std::string domain = tuple(statements_.size() - 1);
  const std::string bounds = constraints(around);
  statement.instances =
      isl::union_set(context_, with_parameters(fmt::format("{} : {}", domain, bounds)));
  statement.work = estimate_work(steps);
  for (const For* loop : around.loops) statement.work *= estimate_trips(*loop);
  add_accesses(statement.steps, around, domain, statement);
  if (grain_ == Grain::Assignments) return;
  const Footprint footprint(steps);
  std::erase_if(statement.accesses,
                [&](const Access& a) { return footprint.declared.contains(a.array); });
}

void Model::add_accesses(const Steps& steps, const Surroundings& around, const std::string& domain,
                         Statement& statement) {
  int line = 0;
  const auto add = [&](StageId array, std::span<const Expr> indices, bool writes,
                       Combiner combiner) {
    std::vector<std::string> element;
    if (declared_in_.contains(array)) element = names_of(declared_in_.at(array));
    std::string text = constraints(around);
    bool is_certain = writes && around.tests.empty() && &steps == &statement.steps;
    for (Expr index : indices) {
      element.push_back(fmt::format("e{}", element.size()));
      const auto formula = affine(index, around.loops);
      if (formula) text += fmt::format(" and {} = {}", element.back(), *formula);
      is_certain &= formula.has_value();
    }
    const std::vector<std::string> inner = names_of(around.loops);
    if (inner.size() > statement.loops.size()) {
      text = fmt::format("exists ({} : {})",
                         fmt::join(std::span(inner).subspan(statement.loops.size()), ", "), text);
    }
    const isl::union_map elements(context_,
                                  with_parameters(fmt::format("{} -> A{}[{}] : {}", domain, array,
                                                              fmt::join(element, ", "), text)));
    statement.accesses.push_back(
        {array, writes, is_certain, combiner, {indices.begin(), indices.end()}, elements, line});
  };
  for (const Step& step : steps) {
    const auto* assign = std::get_if<Assign>(&step);
    if (assign != nullptr) line = assign->location.line;
    Exprs roots = expressions_of(step);
    if (grain_ == Grain::Assignments)
      roots.insert(roots.end(), around.tests.begin(), around.tests.end());
    const auto accumulation = assign != nullptr ? as_accumulation(graph_, *assign) : std::nullopt;
    const Combiner combiner = accumulation ? accumulation->combiner : Combiner::Replace;
    for (Expr read : find_all(roots, Op::Read)) {
      if (graph_[stage_of(read)].kind == StageKind::Input) continue;
      const bool is_total = accumulation && stage_of(read) == assign->array &&
                            std::ranges::equal(indices_of(read), assign->indices);
      add(stage_of(read), indices_of(read), false, is_total ? combiner : Combiner::Replace);
    }
    if (assign != nullptr) add(assign->array, assign->indices, true, combiner);
    Surroundings inside = around;
    match(
        step,
        [&](const For& loop) {
          inside.loops.push_back(&loop);
          add_accesses(loop.body, inside, domain, statement);
        },
        [&](const Branch& branch) {
          for (const bool is_taken : {true, false}) {
            const Expr guard = around.guard & (is_taken ? branch.condition : ~branch.condition);
            inside.guard = affine(guard, around.loops) ? guard : around.guard;
            add_accesses(is_taken ? branch.taken : branch.otherwise, inside, domain, statement);
          }
        },
        [&](const Region& region) { add_accesses(region.body, inside, domain, statement); },
        [](const auto&) {});
  }
}

isl::set Model::facts() const {
  std::string text = "1 = 1";
  Model copy = *this;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Expr parameter = parameters_[i];
    if (parameter->range.min > -Interval::kUnbounded)
      text += fmt::format(" and p{} >= {}", i, parameter->range.min);
    if (parameter.op() != Op::Var || !contains(parameter, kHasLocal)) continue;
    // It is the variable of a loop around the nest.
    const Variable& range = parameter.pool().info(parameter);
    for (const auto& [bound, relation] :
         {std::pair(range.begin, ">="), std::pair(range.end, "<")}) {
      const auto formula = bound ? copy.affine(bound, {}) : std::nullopt;
      if (formula && copy.parameters_.size() == parameters_.size())
        text += fmt::format(" and p{} {} {}", i, relation, *formula);
    }
  }
  return isl::set(context_, with_parameters(": " + text));
}

isl::set Model::example() const {
  std::string text = "1 = 1";
  for (std::size_t i = 0; i < parameters_.size(); ++i)
    text += fmt::format(" and p{} = {}", i, estimate_value(parameters_[i]).value_or(32));
  return isl::set(context_, with_parameters(": " + text));
}

isl::union_set Model::instances() const {
  isl::union_set all = isl::union_set::empty(context_);
  for (const Statement& statement : statements_) all = all.unite(statement.instances);
  return all;
}

isl::union_map Model::source_order() const {
  std::size_t depth = 0;
  for (const Statement& statement : statements_) depth = std::max(depth, statement.loops.size());
  std::string text;
  for (std::size_t number = 0; number < statements_.size(); ++number) {
    const Statement& statement = statements_[number];
    std::vector<std::string> time(2 * depth + 1, "0");
    for (std::size_t i = 0; i < statement.places.size(); ++i)
      time[2 * i] = fmt::to_string(statement.places[i]);
    for (std::size_t i = 0; i < statement.loops.size(); ++i)
      time[2 * i + 1] = name_of(statement.loops[i]->variable);
    text += fmt::format("{} -> [{}]; ", tuple(number), fmt::join(time, ", "));
  }
  return isl::union_map(context_, with_parameters(text));
}

isl::union_map Model::trips_down_to(const For& loop) const {
  std::string text;
  for (std::size_t number = 0; number < statements_.size(); ++number) {
    const std::vector<const For*>& loops = statements_[number].loops;
    const auto found = std::ranges::find(loops, &loop);
    if (found == loops.end()) continue;
    text += fmt::format("{} -> [{}]; ", tuple(number),
                        fmt::join(names_of({loops.begin(), found + 1}), ", "));
  }
  return isl::union_map(context_, with_parameters(text));
}

}  // namespace opsmith::poly
