#pragma once

#include "graph/graph.h"
#include "opsmith/abi.h"

namespace opsmith {

enum class Precision : std::uint8_t {
  Declared,  ///< Each operation rounds to its type. Sums alone accumulate in float64.
  Float64,   ///< Only casts round.
};

/// Evaluates a graph one element at a time: the oracle for everything that compiles one. Takes the
/// arguments of the compiled kernel, and throws the same errors.
void interpret(const Graph& graph, const opsmith_slot* arguments,
               Precision precision = Precision::Declared);

/// The error for an index that failed the check at `site`.
Error index_error(const CheckSite& site, std::int64_t index, std::int64_t extent);

}  // namespace opsmith
