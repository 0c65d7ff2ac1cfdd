#pragma once

#include "lower/loop_nest.h"
#include "lower/placement.h"
#include "lower/tile_space.h"

namespace opsmith {

/// Has the `loops` of one of the group's nests ask for memory that will be needed after them.
void add_prefetches(const Group& group, const Nest& nest, const TileSpace& tiles,
                    const Placements& placements, LoopNest& loops);

}  // namespace opsmith
