#pragma once

#include "graph/graph.h"
#include "opsmith/abi.h"

namespace opsmith {

enum class Precision : std::uint8_t {
  Declared,  ///< Each operation rounds to its type. Sums alone accumulate in float64.
  Float64,   ///< Only casts round.
  /// As Declared, but each inexact result is off by a few units in the last place, and each sum by
  /// as much as another order might cost. It shows how far correct code may stray.
  Disturbed,
};

/// Evaluates a graph one element at a time: the oracle for everything that compiles one. Takes the
/// arguments of the compiled kernel, and throws the same errors. Seeds 2k and 2k + 1 disturb each
/// value in opposite directions. `poll` is called every so often, and may throw to end the run.
void interpret(const Graph& graph, const opsmith_slot* arguments,
               Precision precision = Precision::Declared, std::uint64_t seed = 0,
               const std::function<void()>& poll = {});

}  // namespace opsmith
