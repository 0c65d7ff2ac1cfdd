// The CPUs that code can be generated for.
#pragma once

#include <string>

#include "schedule/machine.h"

namespace opsmith {

const Machine& host_machine();

/// "x86-64-v2", "x86-64-v3" (AVX2), "x86-64-v4" (AVX-512), "aarch64" (NEON) or
/// "aarch64-dotprod", with typical caches. "portable" is what C99 can count on.
Machine machine_named(const std::string& name);

bool runs_on_host(const Machine& machine);

}  // namespace opsmith
