#pragma once

#include "lower/loop_nest.h"
#include "lower/placement.h"
#include "lower/tile_space.h"

namespace opsmith {

/// Has the `loops` of one of the group's nests ask for memory that will be needed after them.
void add_prefetches(const Group& group, const Nest& nest, const TileSpace& tiles,
                    const Placements& placements, LoopNest& loops);

/// The same for a nest with a block of totals. It has time to spare but loops unlike any other's,
/// so it walks what the next tile will read at a pace of its own, and the next rows of its operand.
void add_lookaheads(const Group& group, const Nest& nest, const TileSpace& tiles,
                    const Placements& placements, const Machine& machine, LoopNest& loops);

}  // namespace opsmith
