#include <fmt/core.h>

#include <algorithm>

#include "api/parts.h"
#include "ir/build.h"
#include "ir/print.h"
#include "ir/walk.h"

namespace opsmith::inline v1 {
namespace {

using detail::Draft;
using detail::Term;
using DraftPointer = std::shared_ptr<Draft>;

Tensor make(DraftPointer draft, DType dtype, Exprs shape, Expr value, StageId input = -1) {
  return Tensor(
      std::make_shared<const Term>(Term{std::nullopt, std::move(draft), dtype, std::move(shape),
                                        cast(working_type(dtype), value), input}));
}

DraftPointer draft_of(const std::vector<Tensor>& tensors, DraftPointer draft = nullptr) {
  for (const Tensor& tensor : tensors) {
    const DraftPointer& own = tensor.term().draft;
    if (own && draft && own != draft)
      throw Error(Error::Kind::Value, "tensors of two definitions are combined",
                  "use one Definition for a kernel");
    if (own) draft = own;
  }
  if (draft) return draft;
  throw Error(Error::Kind::Type, "an operation has only literals", "compute it in C++");
}

/// Literals and indices give way to data.
DType common_type(std::span<const Tensor> tensors) {
  std::optional<DType> data;
  bool has_fraction = false;
  for (const Tensor& tensor : tensors) {
    const Term& term = tensor.term();
    has_fraction |= term.literal && std::holds_alternative<double>(*term.literal);
    if (term.dtype == DType::Index) continue;
    if (data && *data != term.dtype) {
      throw Error(Error::Kind::Type,
                  fmt::format("{} is combined with {}", name_of(*data), name_of(term.dtype)),
                  "convert one of them with astype");
    }
    data = term.dtype;
  }
  if (has_fraction && data && !is_float(*data)) {
    throw Error(Error::Kind::Type, fmt::format("{} is combined with a float", name_of(*data)),
                "convert it with astype");
  }
  return data.value_or(has_fraction ? DType::F64 : DType::Index);
}

Exprs broadcast_shape(const std::vector<Tensor>& tensors) {
  Exprs shape;
  for (const Tensor& tensor : tensors) {
    Exprs other = tensor.term().shape;
    if (other.size() > shape.size()) std::swap(shape, other);
    for (std::size_t i = 0; i < other.size(); ++i) {
      Expr& extent = shape[shape.size() - other.size() + i];
      if (extent.is(1)) extent = other[i];
      if (extent == other[i] || other[i].is(1)) continue;
      throw Error(
          Error::Kind::Value,
          fmt::format("the shapes {} and {} do not broadcast", to_string(shape), to_string(other)),
          "give equal axes the same size");
    }
  }
  return shape;
}

Expr read(const Term& term, const Exprs& indices) {
  if (term.shape.empty()) return term.value;
  GraphBuilder& builder = term.draft->builder;
  return builder.graph().read(builder.map(term.shape, term.value), indices);
}

/// The tensor as `dtype`, in the axes of a shape that it broadcasts to.
Expr value_in(Draft& draft, const Tensor& tensor, DType dtype, const Exprs& shape = {}) {
  const Term& term = tensor.term();
  ExprPool& pool = draft.builder.pool();
  if (term.literal) {
    const auto* whole = std::get_if<std::int64_t>(&*term.literal);
    if (whole == nullptr) return pool.real(working_type(dtype), std::get<double>(*term.literal));
    if (is_float(dtype) || wrap_to(dtype, *whole) == *whole)
      return pool.integer(working_type(dtype), *whole);
    throw Error(Error::Kind::Value, fmt::format("{} does not fit {}", *whole, name_of(dtype)),
                "convert the other operand with astype");
  }
  const Exprs axes = axes_of(shape);
  Exprs indices(axes.end() - std::ssize(term.shape), axes.end());
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (term.shape[i].is(1)) indices[i] = pool.index(0);
  }
  return cast(working_type(dtype), read(term, indices));
}

/// A size, an index, or the body of a compute.
Expr single(const DraftPointer& draft, const Tensor& tensor) {
  if (!tensor.term().shape.empty()) {
    throw Error(Error::Kind::Value,
                fmt::format("a tensor of shape {} stands where one value must",
                            to_string(tensor.term().shape)),
                "index it, as in x(i, j)");
  }
  return value_in(*draft_of({tensor}, draft), tensor, common_type({&tensor, 1}));
}

Exprs extents_from(const DraftPointer& draft, const std::vector<Tensor>& shape) {
  Exprs extents;
  for (const Tensor& size : shape) {
    const Expr extent = extents.emplace_back(single(draft, size));
    if (extent.dtype() != DType::Index || contains(extent, kHasLocal | kHasRead) ||
        extent->range.max < 0) {
      throw Error(Error::Kind::Value, fmt::format("{} is not a size", to_string(extent)),
                  "use an integer that is not negative, or arithmetic on Definition::size");
    }
  }
  return extents;
}

DType data_type(const Tensor& tensor) {
  const DType dtype = common_type({&tensor, 1});
  return dtype == DType::Index ? DType::I64 : dtype;
}

/// The value in memory.
StageId stored(const DraftPointer& draft, const Tensor& tensor, DType dtype, const Exprs& shape) {
  return draft->builder.map(
      shape, cast(dtype, value_in(*draft_of({tensor}, draft), tensor, dtype, shape)));
}

}  // namespace

Tensor::Tensor(Literal number) : term_(std::make_shared<const Term>(Term{number})) {}

std::vector<Tensor> Tensor::shape() const {
  std::vector<Tensor> sizes;
  for (Expr extent : term_->shape) sizes.push_back(make(term_->draft, DType::Index, {}, extent));
  return sizes;
}

Tensor Tensor::at(const std::vector<Tensor>& indices) const {
  if (indices.size() != term_->shape.size()) {
    throw Error(
        Error::Kind::Index,
        fmt::format("a tensor of shape {} has {} indices", to_string(term_->shape), indices.size()),
        "give one for each axis");
  }
  if (indices.empty()) return *this;
  Exprs positions;
  for (const Tensor& index : indices) {
    const int axis = static_cast<int>(positions.size());
    positions.push_back(term_->draft->builder.checked(single(term_->draft, index),
                                                      term_->shape[axis], axis, false));
  }
  return make(term_->draft, term_->dtype, {}, read(*term_, positions));
}

Tensor detail::elementwise(std::string_view operation, const std::vector<Tensor>& operands) {
  const DraftPointer draft = draft_of(operands);
  const Exprs shape = broadcast_shape(operands);
  const DType dtype = common_type(operands);
  Exprs values;
  for (const Tensor& operand : operands) values.push_back(value_in(*draft, operand, dtype, shape));
  const std::optional<Op> op = op_named(operation);
  if (op) {
    return make(draft, is_comparison(*op) ? DType::Bool : dtype, shape,
                is_unary(*op) ? unary(*op, values.at(0)) : binary(*op, values.at(0), values.at(1)));
  }
  return make(draft, dtype, shape, call(math_function_named(operation).value(), values));
}

Tensor detail::reduce_over(std::string_view combiner, const Tensor& term,
                           const std::vector<Tensor>& axes) {
  const DraftPointer draft = draft_of(axes, term.term().draft);
  Exprs variables;
  for (const Tensor& axis : axes) variables.push_back(single(draft, axis));
  return make(
      draft, data_type(term), {},
      draft->builder.reduction(combiner_named(combiner).value(), single(draft, term), variables));
}

Tensor detail::reduce_along(std::string_view combiner, const Tensor& tensor, int axis, bool keep) {
  const Term& term = tensor.term();
  const int rank = static_cast<int>(term.shape.size());
  if (axis < -rank || axis >= rank) {
    throw Error(Error::Kind::Index,
                fmt::format("a tensor of shape {} has no axis {}", to_string(term.shape), axis),
                "count from 0, or from -1 for the last");
  }
  axis = (axis + rank) % rank;
  GraphBuilder& builder = term.draft->builder;
  Exprs shape = term.shape;
  shape.erase(shape.begin() + axis);
  if (keep) shape.insert(shape.begin() + axis, builder.pool().index(1));
  Exprs indices = axes_of(shape);
  const Expr over = builder.pool().ranged("k", builder.pool().index(0), term.shape[axis]);
  if (keep) indices.erase(indices.begin() + axis);
  indices.insert(indices.begin() + axis, over);
  return make(term.draft, data_type(tensor), shape,
              builder.reduction(combiner_named(combiner).value(), read(term, indices), {over}));
}

Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  const std::vector all{condition, if_true, if_false};
  const DraftPointer draft = draft_of(all);
  const Exprs shape = broadcast_shape(all);
  const DType dtype = common_type(std::span(all).subspan(1));
  return make(draft, dtype, shape,
              draft->builder.choose(value_in(*draft, condition, DType::Bool, shape),
                                    value_in(*draft, if_true, dtype, shape),
                                    value_in(*draft, if_false, dtype, shape)));
}

Tensor astype(const Tensor& tensor, Element element) {
  const DraftPointer draft = draft_of({tensor});
  return make(draft, dtype_of(element), tensor.term().shape,
              cast(dtype_of(element), tensor.term().value));
}

Definition::Definition(std::string name)
    : draft_(std::make_shared<Draft>(Draft{GraphBuilder(std::move(name))})) {}

Tensor Definition::size(std::string name, std::int64_t typical) {
  typical = std::clamp<std::int64_t>(typical, 1, kMaxSymbolicSize);
  return make(draft_, DType::Index, {}, draft_->builder.size(std::move(name), typical));
}

Tensor Definition::scalar(std::string name, Element element) {
  const DType dtype = dtype_of(element);
  return make(
      draft_, dtype, {},
      draft_->scalars.emplace_back(draft_->builder.scalar(std::move(name), working_type(dtype))));
}

Tensor Definition::input(std::string name, Element element, const std::vector<Tensor>& shape) {
  GraphBuilder& builder = draft_->builder;
  const DType dtype = dtype_of(element);
  const Exprs extents = extents_from(draft_, shape);
  const StageId stage = builder.input(name, dtype, extents, dense_strides(dtype, extents));
  draft_->inputs.push_back({std::move(name), builder.graph()[stage].slot});
  return make(draft_, dtype, extents, builder.graph().read(stage, axes_of(extents)), stage);
}

Tensor Definition::axis(const Tensor& extent) {
  ExprPool& pool = draft_->builder.pool();
  return make(draft_, DType::Index, {},
              pool.ranged("k", pool.index(0), extents_from(draft_, {extent})[0]));
}

Tensor Definition::generate(const std::vector<Tensor>& shape, const Body& body,
                            std::source_location line) {
  GraphBuilder& builder = draft_->builder;
  builder.set_location({line.file_name(), static_cast<int>(line.line())});
  const Exprs extents = extents_from(draft_, shape);
  std::vector<Tensor> indices;
  Exprs variables;
  for (const Tensor& size : shape)
    variables.push_back(indices.emplace_back(axis(size)).term().value);
  const Tensor element = body(indices);
  const StageId stage = builder.map(
      extents, substitute(single(draft_, element), pair_up(variables, axes_of(extents))));
  builder.set_location({});
  return make(draft_, data_type(element), extents, builder.graph().read(stage, axes_of(extents)));
}

void Definition::output(std::string name, const Tensor& value) {
  const DType dtype = data_type(value);
  const Exprs& shape = value.term().shape;
  draft_->outputs.push_back(
      {std::move(name),
       draft_->builder.result(stored(draft_, value, dtype, shape), dense_strides(dtype, shape))});
}

void Definition::update(const Tensor& input, const Tensor& value) {
  const Term& target = input.term();
  const std::vector both{input, value};
  draft_of(both, draft_);
  const auto is_update = [&](const Stage& stage) {
    return stage.is_output() && stage.slot == draft_->builder.graph()[target.input].slot;
  };
  if (target.input < 0 || broadcast_shape(both) != target.shape ||
      std::ranges::any_of(draft_->builder.graph().stages, is_update)) {
    throw Error(Error::Kind::Value, "an update does not fit its target",
                "update an input, once, with a value that broadcasts to its shape");
  }
  draft_->builder.update(target.input, stored(draft_, value, common_type(both), target.shape));
}

Kernel Definition::compile() const { return detail::compile_draft(*draft_); }

}  // namespace opsmith::inline v1
