#pragma once

#include <nanobind/nanobind.h>

namespace opsmith::python {

/// Binds everything between a Python call and a compiled kernel.
void bind_calls(nanobind::module_& module);

}  // namespace opsmith::python
