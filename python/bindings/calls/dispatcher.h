#pragma once

#include <nanobind/nanobind.h>

namespace opsmith::python {

/// Binds Dispatcher: the callable base class of kernels, which finds a call's variant and runs it.
void bind_dispatcher(nanobind::module_& module);

}  // namespace opsmith::python
