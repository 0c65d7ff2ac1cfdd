#include "script/lane_loop.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/tape.h"
#include "lower/vectorise.h"
#include "schedule/cost.h"
#include "script/vector_loop.h"

namespace opsmith {
namespace {

/// An access that goes lane by lane costs as much as this many operations gain.
constexpr double kScatteredCost = 3;

class LaneSurvey {
 public:
  LaneSurvey(const Graph& graph, const For& loop, int lanes)
      : graph_(graph),
        variable_(loop.variable),
        lanes_(lanes),
        own_(Footprint(loop.body).declared) {
    survey(loop.body, 1);
  }

  [[nodiscard]] bool is_worthwhile() const {
    return is_possible_ && has_slow_loop_ && gain_ > 0 &&
           std::ranges::all_of(own_, [&](StageId id) { return graph_[id].rank == 0; });
  }

 private:
  [[nodiscard]] bool varies(Expr e) const {
    return depends_on(e, variable_) ||
           std::ranges::any_of(find_all({&e, 1}, Op::Read),
                               [&](Expr x) { return own_.contains(stage_of(x)); });
  }

  [[nodiscard]] bool is_scattered(Expr element) const {
    const Stage& array = graph_[stage_of(element)];
    for (int axis = 0; axis < array.rank; ++axis) {
      const Expr index = indices_of(element)[axis];
      if (!varies(index)) continue;
      const std::optional<Affine> affine = as_affine(index, variable_);
      if (!affine || varies(affine->base) || !affine->step->range.within(-1, 1) ||
          !is_dense_along(array, axis))
        return true;
    }
    return false;
  }

  void survey(const Steps& steps, double trips) {
    for (const Step& step : steps) {
      const Exprs roots = expressions_of(step);
      Exprs elements = find_all(roots, Op::Read);
      match(
          step,
          [&](const Assign& s) {
            elements.push_back(graph_.read(s.array, s.indices));
            is_possible_ &=
                own_.contains(s.array) || std::ranges::any_of(s.indices, [&](Expr index) {
                  return as_affine(index, variable_) && depends_on(index, variable_);
                });
          },
          [&](const For& s) {
            const bool is_slow = s.order == LoopOrder::Serial || estimate_trips(s) < lanes_ / 2.0;
            has_slow_loop_ |= is_slow;
            is_possible_ &= is_slow && s.bindings.empty() && !varies(s.begin()) && !varies(s.end());
            survey(s.body, trips * estimate_trips(s));
          },
          [&](const Branch& s) {
            survey(s.taken, trips);
            survey(s.otherwise, trips);
          },
          [&](const Region& s) {
            has_slow_loop_ = true;
            survey(s.body, s.repeats ? trips * kUnknownTrips : trips);
          },
          [](const auto&) {});
      gain_ += trips * arithmetic_cost(roots);
      for (Expr element : elements) {
        if (!own_.contains(stage_of(element)))
          gain_ += trips * (is_scattered(element) ? -kScatteredCost : 1);
      }
    }
  }

  const Graph& graph_;
  Expr variable_;
  int lanes_;
  std::set<StageId> own_;
  bool is_possible_ = true;
  bool has_slow_loop_ = false;
  double gain_ = 0;
};

class LaneEmitter {
 public:
  LaneEmitter(const Graph& graph, const Machine& machine, Placements& placements, Program& program,
              const Lanes& lanes)
      : graph_(graph),
        pool_(*graph.pool),
        machine_(machine),
        placements_(placements),
        program_(program),
        lanes_(lanes) {}

  /// Some lane of `mask` is always running, so what is the same for all needs no mask.
  void emit(std::span<const Step> steps, Expr mask, Block* block) {
    for (const Step& step : steps) {
      emit(step, mask, *block);
      if (&step != &steps.back() && exits_early({&step, 1})) block = enter_running(mask, *block);
    }
  }

 private:
  Vectoriser vectoriser(Expr mask, Block& block) const {
    return {program_, {lanes_.count, lanes_.variable, lanes_.active, mask}, block};
  }

  [[nodiscard]] Expr lowered(Expr e) const { return with_loads(e, placements_, machine_); }

  int add_register(const std::string& name, DType dtype, Expr start, Block& block) {
    const int buffer =
        program_.add({.kind = Buffer::Kind::Register, .name = name, .type = {dtype, lanes_.count}});
    set(buffer, start, block);
    return buffer;
  }

  void set(int buffer, Expr value, Block& block) const {
    block.emplace_back(store_register(buffer, broadcast(value, lanes_.count)));
  }

  Expr get(int buffer, Block& block) const {
    return Vectoriser(program_, {}, block).value(load_register(program_, buffer, pool_));
  }

  static Block* enter(Expr mask, Block& block) { return &append_and_enter(block, If{mask, {}}); }

  /// Takes the lanes that have left a region out of `mask`.
  Block* enter_running(Expr& mask, Block& block) const {
    for (const auto& [label, running] : regions_) mask = mask & get(running, block);
    return enter(mask, block);
  }

  void emit(const Step& step, Expr mask, Block& block) {
    match(
        step,
        [&](const Declare& s) {
          const DType dtype = graph_[s.array].dtype;
          const int buffer =
              add_register(graph_.label(s.array), dtype, pool_.integer(dtype, 0), block);
          // The offset means nothing to a register, but shows that its value varies.
          placements_[s.array] = {buffer, {}, lanes_.variable};
          declared_under_[s.array] = mask;
        },
        [&](const Assign& s) { emit(s, mask, block); },
        [&](const Verify& s) { vectoriser(mask, block).value(lowered(s.value)); },
        [&](const For& s) { emit(s, mask, block); },
        [&](const Branch& s) {
          const Expr holds = vectoriser(mask, block).value(lowered(s.condition));
          for (const auto& [test, arm] :
               {std::pair(holds, &s.taken), std::pair(~holds, &s.otherwise)}) {
            if (arm->empty()) continue;
            const Expr inside = test.lanes() > 1 ? mask & test : mask;
            emit(*arm, inside, enter(test.lanes() > 1 ? inside : test, block));
          }
        },
        [&](const Region& s) {
          regions_[s.label] = add_register("running", DType::Bool, mask, block);
          if (s.repeats) {
            emit_while_running(s.body, mask, block);
          } else {
            emit(s.body, mask, &block);
          }
          regions_.erase(s.label);
        },
        [&](const Exit& s) {
          const int running = regions_.at(s.label);
          set(running, get(running, block) & ~mask, block);
        });
  }

  void emit(const Assign& assign, Expr mask, Block& block) {
    const Placement& place = placements_[assign.array];
    Vectoriser vectors = vectoriser(mask, block);
    if (const auto own = declared_under_.find(assign.array); own != declared_under_.end()) {
      const Expr value = vectors.value(lowered(assign.value));
      set(place.buffer, own->second == mask ? value : select(mask, value, get(place.buffer, block)),
          block);
      return;
    }
    Exprs element;
    for (Expr index : assign.indices) element.push_back(lowered(index));
    vectors.emit({{Effect::Kind::Store, place.buffer, place.offset(element),
                   require_checks(lowered(assign.value), element), pool_.boolean(true)}});
  }

  void emit(const For& loop, Expr mask, Block& block) {
    Loop lowered{loop.variable, loop.begin(), loop.end(), {}};
    if (!exits_early(loop.body)) {
      emit(loop.body, mask, &lowered.body);
      block.emplace_back(std::move(lowered));
      return;
    }
    Scope whole{--last_label_, false, {}};
    lowered.body.emplace_back(trip_or_leave(loop.body, mask, whole.label));
    whole.body.emplace_back(std::move(lowered));
    block.emplace_back(std::move(whole));
  }

  void emit_while_running(const Steps& body, Expr mask, Block& block) {
    Scope whole{--last_label_, true, {}};
    whole.body.emplace_back(trip_or_leave(body, mask, whole.label));
    block.emplace_back(std::move(whole));
  }

  Scope trip_or_leave(const Steps& body, Expr mask, int label) {
    Scope trip{--last_label_, false, {}};
    Block* running = enter_running(mask, trip.body);
    emit(body, mask, running);
    running->emplace_back(Leave{trip.label});
    trip.body.emplace_back(Leave{label});
    return trip;
  }

  const Graph& graph_;
  ExprPool& pool_;
  const Machine& machine_;
  Placements& placements_;
  Program& program_;
  Lanes lanes_;
  std::map<int, int> regions_;  // For each open one, the register of the lanes still in it.
  std::map<StageId, Expr> declared_under_;
  int last_label_ = 0;  // A script's own are not negative.
};

}  // namespace

bool gains_from_lanes(const Graph& graph, const For& loop, const Machine& machine) {
  const int lanes = machine.lanes_for(DType::F32);
  return machine.has_vectors && machine.masks_wide_lanes && loop.order == LoopOrder::Independent &&
         estimate_trips(loop) >= lanes / 2.0 && LaneSurvey(graph, loop, lanes).is_worthwhile();
}

void emit_lane_loop(const Graph& graph, const For& loop, const Machine& machine,
                    Placements& placements, Program& program, Block& block) {
  ExprPool& pool = *graph.pool;
  const int count = machine.lanes_for(DType::F32);
  const Expr zero = pool.index(0);
  const Expr vectors = ceil_div(loop.end() - loop.begin(), count);
  Loop outer{pool.ranged("vector", zero, vectors), zero, vectors, {}};
  const Expr first = loop.begin() + outer.variable * count;
  const Expr active = min(loop.end() - first, count);
  const Lanes lanes{count, pool.ranged("lane", zero, active)};
  LaneEmitter(graph, machine, placements, program, lanes)
      .emit(substituted(loop.body, {{loop.variable, first + lanes.variable}}),
            first_lanes(active, count), &outer.body);
  block.emplace_back(std::move(outer));
}

}  // namespace opsmith
