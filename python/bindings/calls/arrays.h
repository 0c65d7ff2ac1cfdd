// Making ndarrays, and judging where they lie in memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "calls/numpy_api.h"

namespace opsmith::python {

struct Layout {
  std::span<const npy_intp> shape;
  std::span<const npy_intp> strides;
};

/// An array that owns its memory. The layout must be dense.
nb::object new_array(nb::handle dtype, Layout layout);

/// A view that starts `offset` bytes from the first element of `base`.
nb::object view_of(nb::handle base, nb::handle dtype, std::int64_t offset, Layout layout,
                   bool writable);

/// A copy with the same strides, so that the same compiled code can read it.
nb::object copy_with_strides(nb::handle array);

/// The addresses from an array's lowest byte to just past its highest.
struct Bounds {
  std::intptr_t begin = 0;
  std::intptr_t end = 0;

  [[nodiscard]] bool meets(const Bounds& other) const {
    return begin < other.end && other.begin < end;
  }
};

/// Those of an empty array meet nothing.
Bounds bounds_of(nb::handle array);

struct Place {
  Bounds bounds;
  int id = 0;
};

/// Whether `holds(id, id)` for every two places that meet. Reorders them.
template <typename Predicate>
bool all_meeting_pairs(std::span<Place> places, const Predicate& holds) {
  std::ranges::sort(places, {}, [](const Place& place) { return place.bounds.begin; });
  for (auto low = places.begin(); low != places.end(); ++low) {
    for (auto high = low + 1; high != places.end() && low->bounds.meets(high->bounds); ++high) {
      if (!holds(low->id, high->id)) return false;
    }
  }
  return true;
}

/// Whether two arrays are the same elements in the same arrangement.
bool is_same_view(nb::handle a, nb::handle b);

/// Tells interleaved arrays from overlapping ones, unless that takes too long.
bool may_share_elements(nb::handle a, nb::handle b);

/// Whether two indices might name the same memory.
bool may_overlap_itself(nb::handle array);

}  // namespace opsmith::python
