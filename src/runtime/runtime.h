#pragma once

#include "opsmith/abi.h"

namespace opsmith {

/// Our thread pool, our caching allocator and the C library's maths.
const opsmith_runtime& default_runtime();

}  // namespace opsmith
