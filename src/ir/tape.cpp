#include "ir/tape.h"

#include "ir/error.h"
#include "ir/walk.h"

namespace opsmith {

Tape::Tape(std::span<const Expr> roots) {
  std::unordered_map<Expr, int> position;
  for (Expr e : post_order(roots)) {
    Step step{operation_of(e)};
    if (e.op() == Op::Var) step.operation.payload = e.pool().info(e).slot;
    ensure(is_uniform(e), "a tape depends on parameters alone");
    for (std::size_t i = 0; i < e->args.size(); ++i) step.operands.at(i) = position.at(e.arg(i));
    position.emplace(e, steps_.size());
    steps_.push_back(step);
  }
  for (Expr root : roots) roots_.push_back(position.at(root));
}

void Tape::evaluate(const opsmith_slot* arguments, Scalar* results) const {
  thread_local std::vector<Scalar> storage;
  if (storage.size() < steps_.size()) storage.resize(steps_.size());
  Scalar* values = storage.data();
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const auto& [operation, operands] = steps_[i];
    if (operation.op == Op::Const) {
      values[i] = {operation.payload};
    } else if (operation.op == Op::Var) {
      values[i] = std::bit_cast<Scalar>(arguments[operation.payload]);
    } else {
      values[i] = apply(operation, values[operands[0]], values[operands[1]], values[operands[2]]);
    }
  }
  for (const int root : roots_) *results++ = values[root];
}

std::int64_t estimate(Expr e) {
  if (const auto value = e.as_int()) return *value;
  std::unordered_map<Expr, Scalar> values;
  for (Expr part : post_order({&e, 1})) {
    Scalar value;
    if (part.op() == Op::Const) {
      value = {part->payload};
    } else if (part.op() == Op::Var) {
      const Variable& variable = e.pool().info(part);
      value = {variable.slot < 0 && variable.begin ? estimate(variable.begin) : variable.hint};
    } else if (is_arithmetic(part.op())) {
      std::array<Scalar, 3> operands{};
      for (std::size_t i = 0; i < part->args.size(); ++i) operands.at(i) = values.at(part.arg(i));
      value = apply(operation_of(part), operands[0], operands[1], operands[2]);
    }
    values.emplace(part, value);
  }
  return values.at(e).bits;
}

}  // namespace opsmith
