// The chain rule within one expression.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace opsmith {

/// What the zeros in an adjoint may stand for, which decides what they absorb: zero times an
/// infinite or undefined derivative is then zero. Each includes those before it.
enum class Zeros : std::uint8_t {
  Plain,     ///< Nothing is known, and nothing is absorbed.
  Quotient,  ///< A divisor that overflowed. Absorbs an exponential, as a sigmoid's tail needs.
  Unused,  ///< An element that was not read, or that lost a maximum. Absorbs all but contractions.
  Masked,  ///< The arm of a select that was not taken.
};

/// The derivative of the final result with respect to some value. That of a half is a float32.
struct Adjoint {
  Expr value{};
  Zeros zeros = Zeros::Plain;

  /// Adds the share of one more use of the value. `value` may be null so far.
  Adjoint& operator+=(const Adjoint& share);
};

struct ReadAdjoint {
  Expr read;
  Adjoint adjoint;
};

/// The nodes of `root` that vary smoothly with the `active` stages. Integers that hold the bits of
/// such a value count too, so that a gradient cannot be lost among them unnoticed.
ExprSet varying_nodes(Expr root, const std::vector<bool>& active);

/// The adjoint of each read of an active stage, given that of `root`. If a stage holds the value of
/// `root`, then `stored` reads it.
std::vector<ReadAdjoint> pull_back(Expr root, Adjoint adjoint, const std::vector<bool>& active,
                                   const Location& location, Expr stored = {});

/// `scaled`, which is `adjoint` times something, with zero for zero times infinity or NaN.
Expr absorbing(Expr adjoint, Expr scaled);

/// Whether `value` is what a Min or a Max of it and others gave as `extreme`.
Expr attains(Expr value, Expr extreme);

}  // namespace opsmith
