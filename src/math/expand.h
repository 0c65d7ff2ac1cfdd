// Maths functions as polynomials in the IR, so that they inline and vectorise on every target.
#pragma once

#include "ir/expr.h"

namespace opsmith {

/// The arithmetic that computes a Call, of any lane count. It may hand rare arguments to the C
/// library as `select(rare, call(...), fast)`: back ends run such a call only if a lane needs it.
Expr expand_math(Expr call, bool has_fma);

/// About how many vector instructions a Call costs once it is expanded.
int math_cost(Expr call);

}  // namespace opsmith
