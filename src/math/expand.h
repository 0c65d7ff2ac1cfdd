// Maths functions as polynomials in the IR, so that they inline and vectorise on every target.
#pragma once

#include "ir/expr.h"

namespace opsmith {

/// The arithmetic that computes a Call, of any lane count. Functions with no expansion stay as they
/// are, and go to the C library one lane at a time. An expansion may hand rare arguments to the
/// library as `select(rare, call(...), fast)`: back ends run such a call only if a lane needs it.
Expr expand_math(Expr call, bool has_fma);

/// About how many vector instructions a Call costs, counting a library call as one for each lane.
int math_cost(Expr call);

}  // namespace opsmith
