#include "math/expand.h"

namespace opsmith {

Expr expand_math(Expr call, bool /*has_fma*/) { return call; }

int math_cost(Expr /*call*/) { return 20; }

}  // namespace opsmith
