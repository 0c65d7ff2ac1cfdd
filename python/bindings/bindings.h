// Each of these adds one file's share to the module.
#pragma once

#include <nanobind/nanobind.h>

namespace opsmith::python {

void bind_graph(nanobind::module_& module);
void bind_gradient(nanobind::module_& module);
void bind_script(nanobind::module_& module);
void bind_composite(nanobind::module_& module);

/// Everything between a Python call and a compiled kernel, the next four included.
void bind_calls(nanobind::module_& module);
/// The ways to run a graph on the CPU: compiled, profiled and interpreted.
void bind_runners(nanobind::module_& module);
/// GPU kernels, and what Python needs in order to handle arrays in a GPU's memory.
void bind_gpu(nanobind::module_& module);
/// What the PyTorch backend needs: several kernels in one call, and weights that are packed ahead.
void bind_sequence(nanobind::module_& module);
/// The callable base class of kernels, which finds a call's variant and runs it.
void bind_dispatcher(nanobind::module_& module);

/// Stored graphs, the disk cache, tuning and export. Bind the graph and the calls first.
void bind_shipping(nanobind::module_& module);

}  // namespace opsmith::python
