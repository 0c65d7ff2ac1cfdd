#pragma once

#include "ir/expr.h"

namespace opsmith {

/// Whether `op` has a meaning on Index operands.
bool is_index_operation(Op op);

/// The simplest form of an operation on two scalar Index expressions. Sums and products come out as
/// polynomials, and every ordering as Lt.
Expr simplify_index(Op op, Expr a, Expr b);

}  // namespace opsmith
