#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "graph/builder.h"

namespace opsmith::python {

/// What Python calls an Expr: it keeps its pool alive. Python's Graph is a GraphBuilder.
struct OwnedExpr {
  std::shared_ptr<ExprPool> pool;
  Expr expr;
};

/// An Expr of this graph, or an int as a constant of `dtype`.
Expr to_expr(const GraphBuilder& builder, nanobind::handle value, DType dtype = DType::Index);
Exprs to_exprs(const GraphBuilder& builder, nanobind::handle values);

}  // namespace opsmith::python
