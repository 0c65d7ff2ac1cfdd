#include "graph/interpreter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "graph/script.h"
#include "ir/build.h"
#include "ir/tape.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

using Point = std::vector<std::int64_t>;

struct Tensor {
  Point shape;
  std::vector<Scalar> elements;  // Row-major.
};

std::int64_t count_points(std::span<const std::int64_t> extents) {
  std::int64_t count = 1;
  for (const std::int64_t extent : extents) count *= extent;
  return count;
}

/// Steps `point` through `extents` in row-major order.
void for_each_point(std::span<const std::int64_t> extents, std::span<std::int64_t> point,
                    const auto& visit) {
  std::ranges::fill(point, 0);
  for (std::int64_t left = count_points(extents); left > 0; --left) {
    visit();
    for (std::size_t axis = extents.size(); axis-- > 0;) {
      if (++point[axis] < extents[axis]) break;
      point[axis] = 0;
    }
  }
}

std::int64_t flat_position(const Tensor& tensor, const auto& index_of_axis) {
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const std::int64_t index = index_of_axis(axis).bits;
    ensure(index >= 0 && index < tensor.shape[axis], "an unchecked index is out of range");
    position = position * tensor.shape[axis] + index;
  }
  return position;
}

struct Context {
  const Graph& graph;
  const opsmith_slot* arguments;
  Precision precision;
  std::uint64_t seed;
  std::vector<Tensor> tensors;
  std::function<void()> poll;
  mutable std::uint16_t evaluations = 0;
};

bool is_inexact(const Operation& operation) {
  using enum Op;
  constexpr std::array kOps = {Sqrt, Add, Sub, Mul, Div, Fma, Call};
  return is_float(operation.result) && std::ranges::find(kOps, operation.op) != kOps.end();
}

/// `value`, moved by one to two epsilons of `scale`. Equal values move alike, and so stay equal.
Scalar disturbed(DType dtype, Scalar value, double scale, std::uint64_t seed) {
  if (!std::isfinite(scale) || scale == 0) return value;
  std::uint64_t hash = static_cast<std::uint64_t>(value.bits) + seed / 2;
  for (int round = 0; round < 3; ++round) hash = (hash ^ (hash >> 32)) * 0x9e3779b97f4a7c15;
  const double epsilons = 1 + std::ldexp(static_cast<double>((hash >> 47) & 0xffff), -16);
  const double step = epsilons * (dtype == DType::F64 ? 0x1p-52 : 0x1p-23) * scale;
  return Scalar::of(round_to(dtype, value.real() + ((hash >> 63) == seed % 2 ? step : -step)));
}

Operation widened(Operation operation) {
  const bool rounds = operation.op == Op::Cast || operation.op == Op::Bitcast;
  if (is_float(operation.result) && !rounds) operation.result = DType::F64;
  return operation;
}

/// Expressions of one stage, ready to be evaluated at any point of it.
class Formula {
 public:
  Formula(const Context& context, const Exprs& roots, const Exprs& variables) : context_(context) {
    std::unordered_map<Expr, int> position;
    for (Expr e : post_order(roots)) {
      Step step{operation_of(e), {}};
      if (context.precision == Precision::Float64) step.operation = widened(step.operation);
      for (Expr arg : e->args) step.operands.push_back(position.at(arg));
      if (e.op() == Op::Var && e.pool().info(e).slot >= 0) {
        step.operation.op = Op::Const;
        step.operation.payload =
            std::bit_cast<Scalar>(context.arguments[e.pool().info(e).slot]).bits;
      } else if (e.op() == Op::Var) {
        step.operation.payload = std::ranges::find(variables, e) - variables.begin();
      }
      position.emplace(e, steps_.size());
      steps_.push_back(std::move(step));
    }
    for (Expr root : roots) roots_.push_back(position.at(root));
    values_.resize(steps_.size());
  }

  /// The value of the first root.
  Scalar evaluate(std::span<const std::int64_t> point) {
    if (++context_.evaluations == 0 && context_.poll) context_.poll();
    for (std::size_t i = 0; i < steps_.size(); ++i) values_[i] = evaluate(steps_[i], point);
    return root(0);
  }

  [[nodiscard]] Scalar root(std::size_t number) const { return values_[roots_[number]]; }

 private:
  struct Step {
    Operation operation;
    std::vector<int> operands;
  };

  [[nodiscard]] Scalar evaluate(const Step& step, std::span<const std::int64_t> point) const {
    const std::int64_t payload = step.operation.payload;
    const auto arg = [&](std::size_t i) {
      return i < step.operands.size() ? values_[step.operands[i]] : Scalar{};
    };
    switch (step.operation.op) {
      case Op::Const: return {payload};
      case Op::Var: return {point[payload]};
      case Op::Require: return arg(0);
      case Op::Check:
        if (arg(0).bits != 0 && (arg(1).bits < 0 || arg(1).bits >= arg(2).bits)) {
          throw index_error(context_.graph.sites[payload], arg(1).bits, arg(2).bits);
        }
        return arg(1);
      case Op::Read: {
        if (arg(0).bits == 0) return {};
        const Tensor& tensor = context_.tensors[payload];
        return tensor
            .elements[flat_position(tensor, [&](std::size_t axis) { return arg(axis + 1); })];
      }
      default: break;
    }
    const Scalar value = apply(step.operation, arg(0), arg(1), arg(2));
    if (context_.precision != Precision::Disturbed || !is_inexact(step.operation)) return value;
    return disturbed(step.operation.result, value, value.real(), context_.seed);
  }

  const Context& context_;
  std::vector<Step> steps_;
  std::vector<int> roots_;
  std::vector<Scalar> values_;
};

/// Runs the steps of a script on the tensors of its arrays.
class ScriptRun {
 public:
  ScriptRun(Context& context, const Script& script) : context_(context) {
    for_each_step(script.steps, [&](const Step& step) {
      const auto* loop = std::get_if<For>(&step);
      if (loop == nullptr) return;
      variables_.push_back(loop->variable);
      for (const auto& binding : loop->bindings) variables_.push_back(binding.first);
    });
    point_.resize(variables_.size());
  }

  /// Returns the label of the Exit that ends them, if one does.
  std::optional<int> run(const Steps& steps) {
    std::optional<int> exit;
    for (auto step = steps.begin(); step != steps.end() && !exit; ++step) {
      match(
          *step, [](const Declare&) {}, [&](const Assign& s) { assign(s); },
          [&](const Verify& s) { value(s.value); }, [&](const For& s) { exit = loop(s); },
          [&](const Branch& s) {
            exit = run(value(s.condition).bits != 0 ? s.taken : s.otherwise);
          },
          [&](const Region& s) {
            do exit = run(s.body);
            while (s.repeats && !exit);
            if (exit == s.label) exit.reset();
          },
          [&](const Exit& s) { exit = s.label; });
    }
    return exit;
  }

 private:
  Scalar value(Expr e) {
    return formulas_.try_emplace(e, context_, Exprs{e}, variables_).first->second.evaluate(point_);
  }

  std::int64_t& place_of(Expr variable) {
    return point_[std::ranges::find(variables_, variable) - variables_.begin()];
  }

  void assign(const Assign& step) {
    const Scalar element = value(step.value);
    Tensor& tensor = context_.tensors[step.array];
    tensor.elements[flat_position(
        tensor, [&](std::size_t axis) { return value(step.indices[axis]); })] = element;
  }

  std::optional<int> loop(const For& step) {
    for (const auto& [variable, bound] : step.bindings) place_of(variable) = value(bound).bits;
    const std::int64_t end = value(step.end()).bits;
    std::int64_t& counter = place_of(step.variable);
    for (counter = value(step.begin()).bits; counter < end; ++counter) {
      if (const std::optional<int> exit = run(step.body)) return exit;
    }
    return std::nullopt;
  }

  Context& context_;
  Exprs variables_;
  Point point_;
  std::unordered_map<Expr, Formula> formulas_;
};

class Interpreter {
 public:
  explicit Interpreter(Context context) : context_(std::move(context)) {}

  void run() {
    const Graph& graph = context_.graph;
    const std::vector<bool> live = graph.live_stages();
    std::vector<std::vector<StageId>> last_read_by(graph.size());
    std::vector<bool> read_later(graph.size());
    for (StageId id = graph.size() - 1; id >= 0; --id) {
      if (!live[id]) continue;
      for (Expr read : reads_of(graph[id])) {
        if (!read_later[stage_of(read)]) last_read_by[id].push_back(stage_of(read));
        read_later[stage_of(read)] = true;
      }
    }
    for (StageId id = 0; id < graph.size(); ++id) {
      if (live[id]) context_.tensors[id] = compute(graph[id]);
      if (live[id] && graph[id].kind == StageKind::Variable) {
        const Script& script = *graph.scripts[graph[id].script];
        if (id == script.arrays.back()) ScriptRun(context_, script).run(script.steps);
      }
      for (const StageId spent : last_read_by[id]) {
        if (!graph[spent].is_output()) context_.tensors[spent] = {};
      }
    }
    for (StageId id = 0; id < graph.size(); ++id) {
      if (!graph[id].is_output()) continue;
      const Scalar* next = context_.tensors[id].elements.data();
      for_each_address(graph[id], [&](char* at) { store_scalar(graph[id].dtype, *next++, at); });
    }
  }

 private:
  [[nodiscard]] Point evaluate_sizes(std::span<const Expr> sizes) const {
    std::vector<Scalar> values(sizes.size());
    Tape(sizes).evaluate(context_.arguments, values.data());
    Point result;
    for (const Scalar value : values) result.push_back(value.bits);
    return result;
  }

  void for_each_address(const Stage& stage, const auto& visit) const {
    const Point shape = evaluate_sizes(stage.shape());
    const Point strides = evaluate_sizes(stage.strides);
    Point point(shape.size());
    for_each_point(shape, point, [&] {
      char* address = static_cast<char*>(context_.arguments[stage.slot].pointer);
      for (std::size_t axis = 0; axis < point.size(); ++axis)
        address += point[axis] * strides[axis];
      visit(address);
    });
  }

  /// The stage's combiner, as a function of the total and the term.
  [[nodiscard]] auto combiner_of(const Stage& stage, DType dtype) const {
    ExprPool& pool = *context_.graph.pool;
    const Exprs operands{pool.variable(dtype, {"total"}), pool.variable(dtype, {"term"})};
    Formula formula(context_, {combine(stage.combiner, operands[0], operands[1])}, operands);
    return [formula](Scalar total, Scalar term) mutable {
      return formula.evaluate(std::array{total.bits, term.bits});
    };
  }

  Tensor compute(const Stage& stage) {
    const Point extents = evaluate_sizes(stage.extents);
    Tensor tensor{Point(extents.begin(), extents.begin() + stage.rank), {}};
    tensor.elements.reserve(count_points(tensor.shape));
    if (stage.kind == StageKind::Input) {
      for_each_address(stage,
                       [&](char* at) { tensor.elements.push_back(load_scalar(stage.dtype, at)); });
    } else if (stage.kind == StageKind::Variable && !stage.initial) {
      tensor.elements.resize(count_points(tensor.shape));
    } else if (stage.kind == StageKind::Reduce) {
      reduce(stage, extents, tensor);
    } else {
      const bool scatters = stage.kind == StageKind::Scatter;
      Formula formula(context_, {stage.initial ? stage.initial : stage.value}, stage.axes());
      Point point(stage.rank);
      for_each_point(tensor.shape, point,
                     [&] { tensor.elements.push_back(formula.evaluate(point)); });
      if (scatters) scatter(stage, extents, tensor);
      if (stage.kind == StageKind::Scan) scan(stage, tensor);
    }
    return tensor;
  }

  void reduce(const Stage& stage, const Point& extents, Tensor& tensor) {
    const bool sums_floats = stage.combiner == Combiner::Sum && is_float(stage.dtype);
    const bool rounds = sums_floats && context_.precision != Precision::Float64;
    auto combine_with = combiner_of(stage, sums_floats ? DType::F64 : stage.dtype);
    const Scalar start{identity(*context_.graph.pool, stage.combiner, stage.dtype)->payload};
    Formula term(context_, {stage.value}, stage.axes());
    Point point(extents.size());
    for_each_point(tensor.shape, std::span(point).first(stage.rank), [&] {
      Scalar total = start;
      double magnitudes = 0;
      for_each_point(std::span(extents).subspan(stage.rank), std::span(point).subspan(stage.rank),
                     [&] {
                       const Scalar value = term.evaluate(point);
                       total = combine_with(total, value);
                       if (sums_floats) magnitudes += std::abs(value.real());
                     });
      if (context_.precision == Precision::Disturbed) {
        total = disturbed(stage.dtype, total, 4 * magnitudes, context_.seed);
      }
      tensor.elements.push_back(rounds ? Scalar::of(round_to(stage.dtype, total.real())) : total);
    });
  }

  void scan(const Stage& stage, Tensor& tensor) {
    auto combine_with = combiner_of(stage, stage.dtype);
    const std::int64_t step = count_points(std::span(tensor.shape).subspan(stage.scan_axis + 1));
    for (std::int64_t i = 0; i < std::ssize(tensor.elements); ++i) {
      if (i / step % tensor.shape[stage.scan_axis] == 0) continue;
      tensor.elements[i] = combine_with(tensor.elements[i - step], tensor.elements[i]);
    }
  }

  void scatter(const Stage& stage, const Point& extents, Tensor& tensor) {
    auto combine_with = combiner_of(stage, stage.dtype);
    Exprs roots{stage.condition, stage.value};
    roots.insert(roots.end(), stage.targets.begin(), stage.targets.end());
    Formula update(context_, roots, stage.axes());
    Point point(extents.size());
    for_each_point(std::span(extents).subspan(stage.rank), std::span(point).subspan(stage.rank),
                   [&] {
                     if (update.evaluate(point).bits == 0) return;
                     Scalar& element = tensor.elements[flat_position(
                         tensor, [&](std::size_t axis) { return update.root(axis + 2); })];
                     element = combine_with(element, update.root(1));
                   });
  }

  Context context_;
};

}  // namespace

void interpret(const Graph& graph, const opsmith_slot* arguments, Precision precision,
               std::uint64_t seed, const std::function<void()>& poll) {
  Interpreter({graph, arguments, precision, seed, std::vector<Tensor>(graph.size()), poll}).run();
}

}  // namespace opsmith
