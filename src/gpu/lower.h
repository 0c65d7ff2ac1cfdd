// From a stage graph to blocks of threads, for CUDA and OpenCL alike.
#pragma once

#include <string>

#include "graph/graph.h"
#include "lower/program_builder.h"
#include "schedule/gpu.h"
#include "schedule/schedule.h"

namespace opsmith {

Schedule plan_gpu_schedule(const Graph& graph);

/// The usual number of threads in a block.
int block_threads(const Gpu& gpu, const GpuShape& shape);

/// Adds the launches that compute a pure graph, and describes them.
std::string lower(const Graph& graph, const Schedule& schedule, const Gpu& gpu,
                  ProgramBuilder& builder);

}  // namespace opsmith
