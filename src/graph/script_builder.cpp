#include "graph/script_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "ir/build.h"
#include "ir/prove.h"

namespace opsmith {
namespace {

bool has_exit(const Steps& steps, int label) {
  bool found = false;
  for_each_step(steps, [&](const Step& step) {
    const auto* exit = std::get_if<Exit>(&step);
    found |= exit != nullptr && exit->label == label;
  });
  return found;
}

}  // namespace

ScriptBuilder::ScriptBuilder(GraphBuilder& builder, std::string name)
    : builder_(builder),
      script_(std::make_shared<Script>(Script{std::move(name)})),
      number_(static_cast<int>(builder.graph_.scripts.size())) {
  builder.graph_.scripts.push_back(script_);
}

StageId ScriptBuilder::add_array(std::string name, DType dtype, Exprs shape, Expr initial) {
  const int rank = static_cast<int>(shape.size());
  Stage stage{StageKind::Variable, dtype, std::move(shape), rank};
  stage.initial = initial;
  stage.script = number_;
  stage.name = std::move(name);
  builder_.validate(stage);
  return script_->arrays.emplace_back(builder_.append(std::move(stage)));
}

StageId ScriptBuilder::adopt(std::string name, StageId source) {
  const Stage& stage = builder_.graph()[source];
  const Exprs shape(stage.shape().begin(), stage.shape().end());
  return add_array(std::move(name), stage.dtype, shape,
                   builder_.graph().read(source, axes_of(shape)));
}

StageId ScriptBuilder::declare(std::string name, DType dtype, Exprs shape, int level) {
  for (Expr& extent : shape) {
    const Expr most = upper_bound_of(extent);
    const bool is_guess =
        most != extent && most && most.as_int() >= std::numeric_limits<std::int32_t>::max();
    if (!most || is_guess) {
      throw Error(Error::Kind::NotImplemented, "the size of an array in a script depends on data",
                  "make it as large as it can ever be, and use a slice of it", builder_.location_);
    }
    extent = max(most, 0);
  }
  const StageId array = add_array(std::move(name), dtype, std::move(shape), {});
  steps_at(level).emplace_back(Declare{array});
  return array;
}

void ScriptBuilder::rename(StageId array, std::string name) {
  builder_.graph_.stages.at(array).name = std::move(name);
}

Expr ScriptBuilder::checked(Expr index, Expr extent, int axis) {
  Expr given = builder_.pool().boolean(true);
  for (const auto& [step, is_in_other_arm] : open_) {
    const auto* branch = std::get_if<Branch>(&step);
    if (branch == nullptr) continue;
    // The other arm of "a or b" knows that neither holds.
    for (Exprs pending{is_in_other_arm ? ~branch->condition : branch->condition};
         !pending.empty();) {
      const Exprs parts = conjuncts(pending.back());
      pending.pop_back();
      for (Expr part : parts) {
        if (part.op() == Op::Not && part.arg(0).op() == Op::Or)
          pending.push_back(~part.arg(0).arg(0) & ~part.arg(0).arg(1));
        if (is_pure(part)) given = given & part;
      }
    }
  }
  if (index.dtype() == DType::I64 && index->range.bounded() && is_pure(index)) {
    const Expr exact = cast(DType::Index, index);
    if (is_within(exact, extent, given)) return exact;
    if (is_within(exact + extent, extent, given)) return exact + extent;
    if (is_nonnegative(Polynomial(exact))) index = exact;
  }
  const bool is_nonnegative_index =
      index.dtype() == DType::Index && is_nonnegative(Polynomial(index));
  return builder_.checked(index, extent, axis, !is_nonnegative_index);
}

void ScriptBuilder::assign(StageId array, Exprs indices, Expr value, int level) {
  const Stage& stage = builder_.graph()[array];
  ensure(
      stage.script == number_ && stage.dtype == value.dtype() && stage.rank == std::ssize(indices),
      "not an element of the script's array");
  steps_at(level).emplace_back(Assign{array, std::move(indices), value, builder_.location_});
}

void ScriptBuilder::require(Expr condition, Error::Kind kind, std::string cause,
                            std::string remedy) {
  if (condition.is(1)) return;
  // The array ties the step to the graph, which knows a script only by those.
  const StageId holds = declare("holds", DType::Bool, {}, level());
  assign(holds, {}, condition, level());
  const Expr outcome = builder_.graph().read(holds, {});
  steps_at(level()).emplace_back(
      Verify{builder_.require(outcome, outcome, std::move(cause), std::move(remedy), kind)});
}

Expr ScriptBuilder::open_loop(std::string name, Expr begin, Expr end) {
  For loop{.variable = {}, .body = {}, .location = builder_.location_};
  for (Expr* bound : {&begin, &end}) {
    if (!is_pure(*bound)) {
      const Expr variable = builder_.pool().variable(DType::I64, {name + "_bound"});
      loop.bindings.emplace_back(variable, cast(DType::I64, *bound));
      *bound = variable;
    }
    *bound = cast(DType::Index, *bound);
  }
  const Expr variable = loop.variable = builder_.pool().ranged(std::move(name), begin, end);
  open(std::move(loop));
  return variable;
}

void ScriptBuilder::open_branch(Expr condition) { open(Branch{condition, {}, {}}); }

void ScriptBuilder::otherwise() { open_.back().is_in_other_arm = true; }

int ScriptBuilder::open_region(bool repeats) {
  open(Region{labels_, repeats, {}, builder_.location_});
  return labels_++;
}

void ScriptBuilder::exit(int label) { steps_at(level()).emplace_back(Exit{label}); }

void ScriptBuilder::open(Step step) {
  if (level() >= kMaxScriptNesting) {
    throw Error(
        Error::Kind::Value,
        fmt::format("a script nests loops, tests and calls at most {} deep", kMaxScriptNesting),
        "replace a long chain of elif with a table", builder_.location_);
  }
  open_.push_back({std::move(step)});
}

Steps& ScriptBuilder::steps_at(int level) {
  if (level == 0) return script_->steps;
  auto& [step, is_in_other_arm] = open_.at(level - 1);
  if (auto* loop = std::get_if<For>(&step)) return loop->body;
  if (auto* region = std::get_if<Region>(&step)) return region->body;
  return is_in_other_arm ? std::get<Branch>(step).otherwise : std::get<Branch>(step).taken;
}

void ScriptBuilder::close() {
  ensure(!open_.empty(), "nothing is open");
  Step step = std::move(open_.back().step);
  open_.pop_back();
  Steps& steps = steps_at(level());
  if (auto* branch = std::get_if<Branch>(&step)) return close(std::move(*branch));
  if (auto* region = std::get_if<Region>(&step);
      region != nullptr && !region->repeats && !has_exit(region->body, region->label)) {
    std::ranges::move(region->body, std::back_inserter(steps));
    return;
  }
  const auto* loop = std::get_if<For>(&step);
  if (loop != nullptr && (loop->body.empty() || le(loop->end(), loop->begin()).is(1))) return;
  steps.push_back(std::move(step));
}

void ScriptBuilder::close(Branch branch) {
  if (branch.taken.empty() && branch.otherwise.empty()) return;
  Steps& steps = steps_at(level());
  // `if x > best: best = x` is a maximum, which a branch would hide.
  if (const auto* only = branch.taken.size() == 1 ? std::get_if<Assign>(&branch.taken[0]) : nullptr;
      only != nullptr && branch.otherwise.empty() && branch.condition.op() == Op::Lt) {
    const Expr element = builder_.graph().read(only->array, only->indices);
    if (std::ranges::is_permutation(branch.condition->args, Exprs{element, only->value})) {
      steps.emplace_back(Assign{only->array, only->indices,
                                select(branch.condition, only->value, element), only->location});
      return;
    }
  }
  if (!is_pure(branch.condition)) {
    const StageId outcome = declare("test", DType::Bool, {}, level());
    assign(outcome, {}, branch.condition, level());
    branch.condition = builder_.graph().read(outcome, {});
  }
  steps.emplace_back(std::move(branch));
}

void ScriptBuilder::abandon() {
  open_.clear();
  script_->steps.clear();
}

std::set<StageId> ScriptBuilder::finish() {
  ensure(open_.empty(), "a construct is still open");
  return Footprint(script_->steps).written;
}

}  // namespace opsmith
