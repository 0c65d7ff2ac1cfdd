// What a model's instances must wait for.
#include <fmt/format.h>

#include <algorithm>

#include "ir/print.h"
#include "poly/model.h"

namespace opsmith::poly {
namespace {

/// Whether some pair is in different trips of a loop, and in the same trip of those around it.
bool is_carried(const isl::union_map& pairs, const isl::union_map& trips) {
  bool found = false;
  pairs.apply_domain(trips).apply_range(trips).foreach_map([&](isl::map between) {
    const int last = static_cast<int>(between.range_tuple_dim()) - 1;
    isl_map* same_outside = between.release();
    for (int i = 0; i < last; ++i)
      same_outside = isl_map_equate(same_outside, isl_dim_in, i, isl_dim_out, i);
    found |= !own(trips.ctx(), isl_map_order_lt(same_outside, isl_dim_in, last, isl_dim_out, last))
                  .is_empty();
  });
  return found;
}

std::string describe(const Graph& graph, const Access& access) {
  std::vector<std::string> indices;
  for (Expr index : access.indices) {
    if (index.op() == Op::Check) index = index.arg(1);
    const bool is_plain = is_pure(index) && post_order({&index, 1}).size() < 12;
    indices.push_back(is_plain ? to_string(index) : "?");
  }
  std::string text = graph[access.array].name;
  if (!indices.empty()) text += fmt::format("[{}]", fmt::join(indices, ", "));
  return access.line > 0 ? fmt::format("{} at line {}", text, access.line) : text;
}

}  // namespace

const std::vector<Conflict>& Model::conflicts() const {
  if (conflicts_) return *conflicts_;
  // For each array and combiner: all its accesses, and its writes.
  std::map<StageId, std::map<Combiner, std::pair<isl::union_map, isl::union_map>>> uses;
  const isl::union_map nothing = isl::union_map::empty(context_);
  for (const Statement& statement : statements_) {
    for (const Access& access : statement.accesses) {
      auto& [all, writes] =
          uses[access.array].try_emplace(access.combiner, nothing, nothing).first->second;
      all = all.unite(access.elements);
      if (access.writes) writes = writes.unite(access.elements);
    }
  }
  const isl::set known = facts();
  std::vector<Conflict> conflicts;
  for (const auto& [array, by_combiner] : uses) {
    std::array pairs{nothing, nothing};
    for (const auto& [combiner, ours] : by_combiner) {
      for (const auto& [other, theirs] : by_combiner) {
        isl::union_map& kind = pairs.at(combiner == other && combiner != Combiner::Replace ? 1 : 0);
        const isl::union_map meeting = ours.second.apply_range(theirs.first.reverse());
        kind = kind.unite(meeting).unite(meeting.reverse());
      }
    }
    for (const bool accumulates : {false, true}) {
      const isl::union_map& kind = pairs.at(accumulates ? 1 : 0);
      if (!kind.is_empty())
        conflicts.push_back({array, accumulates, kind.intersect_params(known).coalesce()});
    }
  }
  return conflicts_.emplace(std::move(conflicts));
}

isl::union_map Model::dependences() const {
  isl::union_map reads = isl::union_map::empty(context_);
  isl::union_map writes = reads;
  isl::union_map certain = reads;
  for (const Statement& statement : statements_) {
    for (const Access& access : statement.accesses) {
      isl::union_map& kind = access.writes ? writes : reads;
      kind = kind.unite(access.elements);
      if (access.is_certain) certain = certain.unite(access.elements);
    }
  }
  const isl::union_map order = source_order();
  const auto waiting = [&](const isl::union_map& later, const isl::union_map& earlier) {
    return isl::union_access_info(later)
        .set_must_source(certain)
        .set_may_source(earlier)
        .set_schedule_map(order)
        .compute_flow()
        .may_dependence();
  };
  return waiting(reads, writes).unite(waiting(writes, reads.unite(writes))).coalesce();
}

LoopOrder Model::order_of(const isl::union_map& trips) const {
  LoopOrder order = LoopOrder::Independent;
  for (const Conflict& conflict : conflicts()) {
    if (!is_carried(conflict.pairs, trips)) continue;
    if (!conflict.only_accumulates) return LoopOrder::Serial;
    order = LoopOrder::Reducing;
  }
  return order;
}

void Model::classify(const isl::union_map& trips, For& loop) const {
  std::set<StageId> totals;
  std::string obstacle;
  for (const auto& [array, only_accumulates, pairs] : conflicts()) {
    if (!is_carried(pairs, trips)) continue;
    if (!only_accumulates) {
      loop.obstacle = name_obstacle(array, trips);
      loop.order = LoopOrder::Serial;
      loop.totals.clear();
      return;
    }
    totals.insert(array);
    obstacle = fmt::format("its trips accumulate into {}", graph_[array].name);
  }
  loop.order = totals.empty() ? LoopOrder::Independent : LoopOrder::Reducing;
  loop.totals = std::move(totals);
  loop.obstacle = std::move(obstacle);
}

std::string Model::name_obstacle(StageId array, const isl::union_map& trips) const {
  constexpr int kMostTries = 24;
  std::vector<const Access*> accesses;
  for (const Statement& statement : statements_) {
    for (const Access& access : statement.accesses) {
      if (access.array == array) accesses.push_back(&access);
    }
  }
  int tries = 0;
  for (const Access* write : accesses) {
    for (const Access* other : accesses) {
      const bool commute =
          write->combiner == other->combiner && write->combiner != Combiner::Replace;
      if (!write->writes || commute || ++tries > kMostTries) continue;
      const isl::union_map pairs = write->elements.apply_range(other->elements.reverse());
      if (!is_carried(pairs.unite(pairs.reverse()), trips)) continue;
      return fmt::format("one trip writes {}, which another {} as {}", describe(graph_, *write),
                         other->writes ? "writes" : "reads", describe(graph_, *other));
    }
  }
  return fmt::format("one trip writes an element of {} that another uses", graph_[array].name);
}

}  // namespace opsmith::poly
