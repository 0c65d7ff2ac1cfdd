#include "lower/lifetimes.h"

#include <algorithm>

namespace opsmith {

void Lifetimes::finish(std::span<const StageId> stages) {
  for (const StageId id : stages) {
    has_run_[id] = true;
    if (!dependences_.graph()[id].is_output() && dependences_.escapes(id, stages))
      in_arena_.push_back(id);
  }
  std::erase_if(in_arena_, [&](StageId id) {
    const bool is_spent = std::ranges::all_of(
        dependences_.readers(id), [&](StageId reader) -> bool { return has_run_[reader]; });
    if (is_spent) arena_.release(placements_[id].buffer);
    return is_spent;
  });
}

}  // namespace opsmith
