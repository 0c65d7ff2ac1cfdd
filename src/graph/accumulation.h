#pragma once

#include <optional>

#include "graph/script.h"

namespace opsmith {

/// An assignment that combines a term, which does not use the element, into that element.
struct Accumulation {
  Combiner combiner;
  Expr term;
};
std::optional<Accumulation> as_accumulation(const Graph& graph, const Assign& assign);

}  // namespace opsmith
