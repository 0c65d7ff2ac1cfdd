// A nest on its way to the loop IR: rectangular loops around a list of scalar effects.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "ir/walk.h"
#include "lower/program.h"
#include "schedule/machine.h"

namespace opsmith {

/// One write for each trip of the loops. All of a trip's loads happen before any of its writes.
struct Effect {
  enum class Kind : std::uint8_t {
    Store,
    Reduce,    ///< Combines the value into its place, over the loops that the offset ignores.
    Scan,      ///< Stores the running total of the innermost loop.
    Prefetch,  ///< Writes nothing; the value only gives the type.
    /// Asks for as many bytes as its value, once for each stretch of the first level that has them
    /// and settles its offset, and not for each of a trip's lanes and copies.
    Lookahead,
  };

  Kind kind;
  int buffer;
  Expr offset;
  Expr value;
  Expr condition;
  Combiner combiner = Combiner::Replace;
  bool fuses_product = false;
  bool streams = false;
  bool overwrites = false;  ///< A Reduce whose place holds nothing yet, and gets a whole total.
  bool is_urgent = false;   ///< See Prefetch.
  int carry = -1;           ///< The register of a Scan.
};

using Effects = std::vector<Effect>;

Exprs expressions_of(const Effects& effects);

/// Also drops the stores that turn out to change nothing.
Effects rewritten(Effects effects, Rewriter rewrite);

/// The effects of several trips of a loop, as those of one: trip by trip if `by_trip`, else effect
/// by effect.
Effects interleave(const Effects& effects, Expr variable, const Exprs& positions, bool by_trip);

struct Level {
  Expr variable;  ///< From zero up to `count`.
  Expr count;
  int lanes = 1;
  int unroll = 1;
  int granule = 1;  ///< Divides the count.
  /// One trip may do the same iteration twice, to save a tail. Both write the same value.
  bool may_overlap = false;
  /// Iterations in a trip, one after another, where `unroll` has them side by side.
  int steps = 1;
  int stretch = 0;  ///< If not zero, the iterations between one Lookahead and the next.

  /// Whether a trip holds several rows of the loops inside it.
  [[nodiscard]] bool is_jammed() const { return lanes == 1 && unroll > 1; }
};

struct LoopNest {
  std::vector<Level> levels;  ///< Outermost first. At most one has lanes.
  Effects effects;
  /// Adds Lookahead effects, once the loops have been merged.
  std::function<void(LoopNest&)> look_ahead{};
};

/// Makes one loop of any two that only ever use their row-major position.
void merge_loops(LoopNest& nest);

/// The values of `variable`, in rising order, at which a condition, clamp or wrap in the effects
/// changes its course, whatever values the `others` have.
Exprs find_cuts(const Effects& effects, Expr variable, const Exprs& others);

/// Appends the nest's statements to `block`, and its registers to `program`.
void emit_nest(LoopNest nest, const Machine& machine, Program& program, Block& block);

}  // namespace opsmith
