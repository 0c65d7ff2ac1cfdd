// Turns a LoopNest into statements, one level at a time. At each it opens registers for totals,
// hoists checks, splits the loop at its edges, and cuts each piece into whole vectors and a tail.
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/prove.h"
#include "lower/loop_nest.h"
#include "lower/vectorise.h"
namespace opsmith {
namespace {

/// A float total takes this many terms before it is set aside, which keeps long sums accurate.
constexpr std::int64_t kTermsInBlock = 256;
/// Splitting may add this many nodes to a nest, beyond a few times its own size.
constexpr std::ptrdiff_t kSplitAllowance = 400;

bool is_float_sum(const Effect& effect) {
  return effect.kind == Effect::Kind::Reduce && effect.combiner == Combiner::Sum &&
         is_float(effect.value.dtype());
}

/// Setting a total aside is cheap, unless there are so many that they go to the stack.
bool fills_registers(const Effects& effects) {
  return std::ranges::count_if(effects, is_float_sum) > 8;
}

bool is_at_most(Expr count, std::int64_t limit) { return le(count, limit).is(1); }

/// Whether a loop's terms may go straight into the totals of the loop around it.
bool is_short(const Level& level, const Effects& effects) {
  return is_at_most(level.count, level.lanes * (fills_registers(effects) ? kTermsInBlock : 8));
}

std::ptrdiff_t node_count(const Effects& effects) {
  return std::ssize(post_order(expressions_of(effects)));
}

class NestEmitter {
 public:
  NestEmitter(const LoopNest& nest, const Machine& machine, Program& program)
      : levels_(nest.levels),
        machine_(machine),
        program_(program),
        pool_(nest.effects[0].value.pool()),
        outer_allowance_(3 * node_count(nest.effects) + kSplitAllowance) {}

  /// Where statements are going: inside the loops before `level`.
  struct Place {
    std::size_t level;
    Lanes lanes;
    Block* block;
  };

  void emit_level(const Effects& effects, const Place& place) {
    if (effects.empty()) return;
    if (place.level == levels_.size()) {
      hoist(effects, place, [&](const Effects& rest, const Place& inside) {
        Vectoriser(program_, inside.lanes, *inside.block).emit(rest);
      });
      return;
    }
    const Level& level = levels_[place.level];
    const auto needs_register = [&](const Effect& effect) {
      if (effect.kind == Effect::Kind::Scan) return place.level + 1 == levels_.size();
      if (is_in_register(effect)) return is_float_sum(effect) && !is_short(level, effects);
      return effect.kind == Effect::Kind::Reduce && !varies_from(effect.offset, place.level);
    };
    with_registers(effects, place, needs_register, [&](const Effects& open) {
      hoist(open, place, [&](const Effects& rest, const Place& inside) {
        std::ptrdiff_t own_allowance = 3 * node_count(rest) + kSplitAllowance;
        const Cuts cuts = choose_cuts(rest, inside);
        split(rest, {pool_.index(0), level.count, level.variable, rest}, cuts.places, cuts.others,
              level.lanes > 1 ? own_allowance : outer_allowance_, inside);
      });
    });
  }

 private:
  using Continuation = std::function<void(const Effects&, const Place&)>;

  /// What the last trip does if too few iterations are left for it.
  enum class Tail : std::uint8_t { None, Masked, Overlapped };

  /// Part of a loop's range, with the effects in terms of a variable that counts from its start.
  struct Piece {
    Expr begin;
    Expr end;
    Expr variable;
    Effects effects;
  };

  /// Where to split a loop, whatever the values of some other variables.
  struct Cuts {
    Exprs places;
    Exprs others;
  };

  /// One of the equal lengths that a loop is cut into, as a loop of its own. The last may be short.
  struct Strip {
    Effects effects;
    Expr variable;
    Expr count;
  };

  Strip make_strip(const Effects& effects, Expr variable, Expr count, Expr number,
                   std::int64_t length) {
    const Expr rest = min(count - number * length, length);
    const Expr inner = pool_.ranged(pool_.info(variable).name, pool_.index(0), rest);
    return {rewritten(effects, substituter({{variable, number * length + inner}})), inner, rest};
  }

  [[nodiscard]] bool is_in_register(const Effect& effect) const {
    return program_.buffers[effect.buffer].kind == Buffer::Kind::Register;
  }

  [[nodiscard]] bool varies_from(Expr e, std::size_t level) const {
    return std::ranges::any_of(std::span(levels_).subspan(level),
                               [&](const Level& inner) { return depends_on(e, inner.variable); });
  }

  [[nodiscard]] Cuts choose_cuts(const Effects& effects, const Place& place) const {
    const Level& level = levels_[place.level];
    Exprs within;
    if (place.lanes.variable) within.push_back(place.lanes.variable);
    for (const Level& inner : std::span(levels_).subspan(place.level + 1))
      within.push_back(inner.variable);
    Exprs all = enclosing_;
    all.insert(all.end(), within.begin(), within.end());
    Exprs places = find_cuts(effects, level.variable, all);
    if (level.lanes > 1 && !places.empty() && is_better_whole(effects, level.variable)) return {};
    const bool is_long_sum = &level == &levels_.back() && level.lanes == 1 &&
                             effects[0].kind == Effect::Kind::Reduce &&
                             !is_at_most(level.count, 64);
    if (!places.empty() || !is_long_sum) return {places, all};
    // A triangle's edge moves with the outer loops. The rows of a block cross it one by one.
    places = find_cuts(effects, level.variable, within);
    if (places.size() > 2) places = {places.front(), places.back()};
    return {places, within};
  }

  int open_register(const Effect& effect, Expr start, const Place& place) {
    int lanes = place.lanes.count;
    for (const Level& inner : std::span(levels_).subspan(place.level))
      lanes = std::max(lanes, inner.lanes);
    const int buffer = program_.add({.kind = Buffer::Kind::Register,
                                     .name = fmt::format("total{}", program_.buffers.size()),
                                     .type = {effect.value.dtype(), lanes}});
    place.block->emplace_back(store_register(buffer, broadcast(start, lanes)));
    return buffer;
  }

  /// Runs `inner` with a new register for some effects, then adds those to the places they had.
  void with_registers(Effects effects, const Place& place,
                      const std::function<bool(const Effect&)>& needs_register,
                      const std::function<void(const Effects&)>& inner) {
    Effects flushes;
    for (Effect& effect : effects) {
      if (!needs_register(effect)) continue;
      const DType dtype = effect.value.dtype();
      if (effect.kind == Effect::Kind::Scan) {
        effect.carry = open_register(effect, scan_start(pool_, effect.combiner, dtype), place);
        continue;
      }
      const int total = open_register(effect, identity(pool_, effect.combiner, dtype), place);
      flushes.push_back(effect);
      flushes.back().value = load_register(program_, total, pool_);
      effect.buffer = total;
      effect.offset = pool_.index(0);
      effect.overwrites = false;
    }
    inner(effects);
    if (!flushes.empty()) Vectoriser(program_, place.lanes, *place.block).emit(flushes);
  }

  /// Performs here the checks, and tests the conditions, that no remaining loop affects.
  void hoist(Effects effects, Place place, const Continuation& inner) {
    const auto is_settled = [&](Expr e) {
      return !varies_from(e, place.level) &&
             !(place.lanes.variable && depends_on(e, place.lanes.variable));
    };
    Exprs checks = find_all(expressions_of(effects), Op::Check);
    std::erase_if(checks, std::not_fn(is_settled));
    Exprs conditions = conjuncts(effects[0].condition);
    std::erase_if(conditions, [&](Expr condition) {
      return condition.is(1) || !is_settled(condition) ||
             std::ranges::any_of(effects, [&](const Effect& other) {
               return std::ranges::count(conjuncts(other.condition), condition) == 0;
             });
    });
    if (checks.empty() && conditions.empty()) return inner(effects, place);

    // What is hoisted must not run when the loops would not, and an empty sum must still be stored.
    Expr runs = pool_.boolean(true);
    for (const Level& level : std::span(levels_).subspan(place.level))
      runs = runs & lt(0, level.count);
    const auto only_stores = [](const Effect& effect) {
      return effect.kind == Effect::Kind::Store;
    };
    if (!runs.is(1) && !std::ranges::all_of(effects, only_stores)) return inner(effects, place);
    place.block = enter_if(runs, *place.block);

    Vectoriser scalars(program_, {}, *place.block);
    ExprMap settled;
    for (Expr check : checks) settled[check] = scalars.value(check);
    Expr holds = pool_.boolean(true);
    for (Expr condition : conditions) {
      holds = holds & scalars.value(condition);
      settled[condition] = pool_.boolean(true);
    }
    place.block = enter_if(holds, *place.block);
    inner(rewritten(std::move(effects), replacer(settled)), place);
  }

  static Block* enter_if(Expr condition, Block& block) {
    return condition.is(1) ? &block : &append_and_enter(block, If{condition, {}});
  }

  /// Splitting leaves parts of lines, which cannot bypass the cache. A short body that streams has
  /// time to test its conditions instead, so long as no load is under one.
  static bool is_better_whole(const Effects& effects, Expr variable) {
    constexpr std::ptrdiff_t kShortBody = 48;
    if (std::ranges::none_of(effects, &Effect::streams) || node_count(effects) > kShortBody)
      return false;
    return std::ranges::all_of(find_all(expressions_of(effects), Op::Load), [&](Expr load) {
      return !depends_on(load.arg(0), variable) && as_affine(load.arg(1), variable).has_value();
    });
  }

  /// The iterations before a streamed result reaches the start of a line, if its buffer starts one.
  [[nodiscard]] Expr steps_to_line(const Effects& effects, Expr variable,
                                   const Level& level) const {
    const auto streamed = std::ranges::find_if(effects, &Effect::streams);
    if (streamed == effects.end() || level.lanes == 1 || &level != &levels_.back())
      return pool_.index(0);
    const int size = size_of(streamed->value.dtype());
    const std::optional<Affine> affine = as_affine(streamed->offset, variable);
    return affine && affine->step.is(size) ? floor_div(-affine->base % kLineBytes, size)
                                           : pool_.index(0);
  }

  Piece make_piece(const Effects& effects, const Level& level, Expr begin, Expr end) {
    const Expr count = end - begin;
    if (is_at_most(count, 0)) return {begin, end, level.variable, {}};
    const Expr variable = pool_.ranged(pool_.info(level.variable).name, pool_.index(0), count);
    const Expr position = count.is(1) ? begin : begin + variable;
    return {begin, end, variable, rewritten(effects, substituter({{level.variable, position}}))};
  }

  /// A piece's variable knows its narrower range, so its conditions fold as it is substituted.
  void split(const Effects& effects, const Piece& piece, std::span<const Expr> cuts,
             const Exprs& others, std::ptrdiff_t& allowance, const Place& place) {
    if (piece.effects.empty()) return;
    if (!cuts.empty() && !find_cuts(piece.effects, piece.variable, others).empty()) {
      const Level& level = levels_[place.level];
      const std::size_t middle = cuts.size() / 2;
      const Piece left = make_piece(effects, level, piece.begin, min(piece.end, cuts[middle]));
      const Piece right = make_piece(effects, level, max(piece.begin, cuts[middle]), piece.end);
      const std::ptrdiff_t growth =
          node_count(left.effects) + node_count(right.effects) - node_count(piece.effects);
      if (growth <= allowance) {
        allowance -= growth;
        split(effects, left, cuts.first(middle), others, allowance, place);
        split(effects, right, cuts.subspan(middle + 1), others, allowance, place);
        return;
      }
    }
    const Expr count = max(piece.end - piece.begin, 0);
    const Expr head =
        min(steps_to_line(piece.effects, piece.variable, levels_[place.level]), count);
    if (head.is(0) || is_at_most(count, 64))
      return emit_blocks(piece.effects, piece.variable, count, place);
    for (const auto& [begin, end] : {std::pair(pool_.index(0), head), std::pair(head, count)}) {
      const Piece part = make_piece(piece.effects, {piece.variable, count}, begin, end);
      if (!part.effects.empty()) emit_blocks(part.effects, part.variable, end - begin, place);
    }
  }

  void emit_blocks(const Effects& effects, Expr variable, Expr count, const Place& place) {
    const Level& level = levels_[place.level];
    // Inner loops that are too short for a register of their own add their terms to this one.
    std::int64_t trips = (fills_registers(effects) ? 2 : 1) * kTermsInBlock;
    for (const Level& inner : std::span(levels_).subspan(place.level + 1)) {
      if (!is_short(inner, effects)) break;
      trips /= std::max<std::int64_t>(
          ceil_div(std::min(inner.count->range.max, inner.lanes * kTermsInBlock), inner.lanes), 1);
    }
    const auto length =
        static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(trips)) * level.lanes * level.unroll;
    const auto needs_blocks = [&](const Effect& effect) {
      return is_float_sum(effect) && is_in_register(effect);
    };
    if (is_at_most(count, 2 * length) || std::ranges::none_of(effects, needs_blocks)) {
      return emit_stretches(effects, variable, count, place);
    }
    repeat(ceil_div(count, length), *place.block, [&](Expr block, Block& body) {
      const Strip strip = make_strip(effects, variable, count, block, length);
      const Place inside{place.level, place.lanes, &body};
      with_registers(strip.effects, inside, needs_blocks, [&](const Effects& open) {
        emit_stretches(open, strip.variable, strip.count, inside);
      });
    });
  }

  void emit_stretches(Effects effects, Expr variable, Expr count, const Place& place) {
    const int length = levels_[place.level].stretch;
    if (length == 0) return emit_trips(effects, variable, count, place);
    const auto ahead = std::ranges::stable_partition(effects, [&](const Effect& effect) {
      return effect.kind != Effect::Kind::Lookahead || varies_from(effect.offset, place.level + 1);
    });
    const Effects requests(ahead.begin(), ahead.end());
    effects.erase(ahead.begin(), ahead.end());
    repeat(ceil_div(count, length), *place.block, [&](Expr stretch, Block& body) {
      ExprMap start{{variable, stretch * length}};
      if (place.lanes.variable) start[place.lanes.variable] = pool_.index(0);
      for (const Effect& request : rewritten(requests, substituter(start))) {
        body.emplace_back(Prefetch{request.buffer, request.offset,
                                   static_cast<int>(request.value->payload), request.is_urgent});
      }
      const Strip strip = make_strip(effects, variable, count, stretch, length);
      emit_trips(strip.effects, strip.variable, strip.count, {place.level, place.lanes, &body});
    });
  }

  [[nodiscard]] bool can_mask(const Effects& effects) const {
    const auto is_wide = [](Expr e) { return size_of(e.dtype()) >= 4; };
    return machine_.masks_small_lanes ||
           (machine_.masks_wide_lanes && std::ranges::all_of(effects, is_wide, &Effect::value) &&
            std::ranges::all_of(find_all(expressions_of(effects), Op::Load), is_wide));
  }

  /// Covers the range with unrolled trips, then single vectors, then a masked or a scalar tail.
  void emit_trips(const Effects& effects, Expr variable, Expr count, const Place& place) {
    const Level& level = levels_[place.level];
    const int lanes = is_at_most(count, count.as_int() ? 1 : 2) ? 1 : level.lanes;
    const bool may_overlap =
        level.may_overlap && std::ranges::all_of(effects, [&](const Effect& effect) {
          return effect.kind >= Effect::Kind::Prefetch || depends_on(effect.offset, variable);
        });
    Expr done = pool_.index(0);
    const auto cover = [&](int width, int copies, Tail tail) {
      const Expr left = count - done;
      const int step = width * copies;
      const Expr trips = tail == Tail::None ? floor_div(left, step) : ceil_div(left, step);
      repeat(trips, *place.block, [&](Expr trip, Block& body) {
        Lanes inner = place.lanes;
        const Expr first = done + trip * step;
        if (width > 1) {
          const Expr active = tail == Tail::Masked ? min(count - first, width) : pool_.index(width);
          inner = {width, pool_.ranged("lane", pool_.index(0), active),
                   tail == Tail::Masked ? active : Expr()};
        }
        Exprs positions;
        for (int copy = 0; copy < copies; ++copy) {
          Expr position = first + copy * width;
          if (tail == Tail::Overlapped && copy > 0) position = min(position, count - width);
          positions.push_back(width > 1 ? position + inner.variable : position);
        }
        // A block of totals goes row by row, so that only one row's operand is in a register.
        emit_level(interleave(effects, variable, positions, width == 1),
                   {place.level + 1, inner, &body});
      });
      done = done + trips * step;
    };
    const auto known_rest = [&] { return static_cast<int>((count - done).as_int().value_or(0)); };
    const bool is_known = count.as_int().has_value();
    const int granule = count == max(level.count, 0) ? level.granule : 1;
    const bool is_whole = granule % (level.lanes * level.unroll) == 0 && lanes == level.lanes;

    if (level.lanes == 1 && level.unroll == 1 && level.steps > 1) {
      repeat(floor_div(count, level.steps), *place.block, [&](Expr trip, Block& body) {
        for (int step = 0; step < level.steps; ++step) {
          emit_level(rewritten(effects, substituter({{variable, trip * level.steps + step}})),
                     {place.level + 1, place.lanes, &body});
        }
      });
      done = floor_div(count, level.steps) * level.steps;
    } else if (level.is_jammed()) {
      // A tail of its own is worth its code if overlapping would waste over a thirtieth of the
      // work.
      const bool is_few = is_known && is_at_most(count, 30 * ((-count) % level.unroll)->payload);
      if (may_overlap && !is_whole && !is_few) return cover(1, level.unroll, Tail::Overlapped);
      cover(1, level.unroll, Tail::None);
      if (is_known && effects[0].kind == Effect::Kind::Reduce)
        return cover(1, std::max(known_rest(), 1), Tail::None);
    } else if (level.unroll > 1 && lanes > 1) {
      // LLVM splits a wide vector into registers op by op, which interleaves their chains of
      // latency.
      const bool is_wide = !may_overlap && std::has_single_bit<unsigned>(level.unroll);
      cover(is_wide ? lanes * level.unroll : lanes, is_wide ? 1 : level.unroll, Tail::None);
      if (may_overlap && known_rest() >= lanes)
        return cover(lanes, static_cast<int>(ceil_div(known_rest(), lanes)), Tail::Overlapped);
    }
    if (is_whole && level.unroll > 1) return;
    if (granule % lanes == 0) return cover(lanes, 1, Tail::None);
    const bool masks_tail = is_known || can_mask(effects);
    if (is_known || !masks_tail || level.unroll == 1) cover(lanes, 1, Tail::None);
    cover(masks_tail && !(count - done).is(1) ? lanes : 1, 1,
          masks_tail ? Tail::Masked : Tail::None);
  }

  void repeat(Expr trips, Block& block, const std::function<void(Expr, Block&)>& emit_body) {
    if (is_at_most(trips, 0)) return;
    if (trips.is(1)) return emit_body(pool_.index(0), block);
    Loop loop{pool_.ranged(fmt::format("j{}", enclosing_.size()), pool_.index(0), trips),
              pool_.index(0),
              trips,
              {}};
    enclosing_.push_back(loop.variable);
    emit_body(loop.variable, loop.body);
    enclosing_.pop_back();
    if (!loop.body.empty()) block.emplace_back(std::move(loop));
  }

  std::vector<Level> levels_;
  const Machine& machine_;
  Program& program_;
  ExprPool& pool_;
  std::ptrdiff_t outer_allowance_;
  Exprs enclosing_;
};

/// Makes each reduction that starts afresh either overwrite its place with a whole total, or find
/// the identity there from a nest of its own.
void initialise_totals(LoopNest& nest, const Machine& machine, Program& program, Block& block) {
  for (Effect& effect : nest.effects) {
    if (effect.kind != Effect::Kind::Reduce || !effect.overwrites) continue;
    const auto is_kept = [&](const Level& level) {
      return depends_on(effect.offset, level.variable);
    };
    if (std::ranges::is_partitioned(nest.levels, is_kept)) continue;
    effect.overwrites = false;
    const Expr start = identity(effect.value.pool(), effect.combiner, effect.value.dtype());
    LoopNest fill{{},
                  {{Effect::Kind::Store, effect.buffer, effect.offset, start, effect.condition}}};
    for (const Level& level : nest.levels) {
      if (is_kept(level)) fill.levels.push_back({level.variable, level.count, level.lanes});
    }
    emit_nest(std::move(fill), machine, program, block);
  }
}

}  // namespace

void emit_nest(LoopNest nest, const Machine& machine, Program& program, Block& block) {
  std::erase_if(nest.levels, [](const Level& level) { return level.count.is(1); });
  nest.effects = rewritten(std::move(nest.effects), substituter({}));
  merge_loops(nest);
  if (nest.effects.empty()) return;
  if (nest.look_ahead) nest.look_ahead(nest);
  for (Level& level : nest.levels) {
    while (level.lanes > 2 && is_at_most(level.count, level.lanes / 2)) level.lanes /= 2;
  }
  initialise_totals(nest, machine, program, block);
  NestEmitter(nest, machine, program).emit_level(nest.effects, {0, {}, &block});
}

}  // namespace opsmith
