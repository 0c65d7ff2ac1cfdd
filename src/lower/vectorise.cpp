#include "lower/vectorise.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "ir/build.h"
#include "ir/polynomial.h"

namespace opsmith {
namespace {

/// A vector of indices is a vector of the narrowest integers that hold them.
DType lane_type(Expr index) {
  using Limits = std::numeric_limits<std::int32_t>;
  return index->range.within(Limits::min(), Limits::max()) ? DType::I32 : DType::I64;
}

Expr slice_lanes(Expr vector, int first, int count) {
  if (count == vector.lanes()) return vector;
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return pick_lanes(vector, vector, positions);
}

/// Combines halves of a vector until `width` lanes are left.
Expr fold(Combiner combiner, Expr vector, int width) {
  for (int half = vector.lanes() / 2; half >= width; half /= 2) {
    vector = combine(combiner, slice_lanes(vector, 0, half), slice_lanes(vector, half, half));
  }
  return vector;
}

/// The same for a sum of products.
Expr fold_products(Expr a, Expr b, int width) {
  Expr total = slice_lanes(a, 0, width) * slice_lanes(b, 0, width);
  for (int first = width; first < a.lanes(); first += width) {
    total = fma(slice_lanes(a, first, width), slice_lanes(b, first, width), total);
  }
  return total;
}

/// Transposes each of the squares that the rows make side by side, by swapping ever smaller blocks
/// across their diagonals.
void transpose(Exprs& rows) {
  const int size = static_cast<int>(rows.size());
  const int lanes = rows[0].lanes();
  for (int block = size / 2; block > 0; block /= 2) {
    std::vector<int> upper(lanes);
    std::vector<int> lower(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      upper[lane] = (lane & block) != 0 ? lanes + lane - block : lane;
      lower[lane] = upper[lane] + block;
    }
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      const Expr a = rows[row];
      const Expr b = rows[row + block];
      rows[row] = pick_lanes(a, b, upper);
      rows[row + block] = pick_lanes(a, b, lower);
    }
  }
}

/// Takes a power of two of vectors.
Expr concatenate(std::span<const Expr> parts) {
  if (parts.size() == 1) return parts[0];
  std::vector<int> positions(parts.size() * parts[0].lanes());
  std::iota(positions.begin(), positions.end(), 0);
  const std::size_t half = parts.size() / 2;
  return pick_lanes(concatenate(parts.first(half)), concatenate(parts.subspan(half)), positions);
}

/// Fewer strided loads than this are left as they are.
constexpr int kLeastTransposed = 4;

/// Turns strided stores whose lanes are next to each other into a store for each lane.
std::vector<Store> transpose_stores(const std::vector<Store>& stores) {
  std::map<std::pair<int, Expr>, const Store*> strided;
  for (const Store& store : stores) {
    const bool is_strided = store.offset.op() == Op::Ramp && store.offset.dtype() == DType::Index &&
                            !store.offset.arg(1).is(size_of(store.value.dtype()));
    if (is_strided && store.predicate.is(1)) strided[{store.buffer, store.offset}] = &store;
  }
  std::vector<Store> result;
  std::set<const Store*> taken;
  for (const Store& first : stores) {
    if (taken.contains(&first)) continue;
    const int lanes = first.value.lanes();
    const int size = size_of(first.value.dtype());
    std::vector<const Store*> run;
    for (Expr offset = first.offset; std::ssize(run) < lanes;
         offset = ramp(offset.arg(0) + size, offset.arg(1), lanes)) {
      const auto found = strided.find({first.buffer, offset});
      if (found == strided.end() || taken.contains(found->second)) break;
      run.push_back(found->second);
    }
    if (run.size() < 2) {
      taken.insert(&first);
      result.push_back(first);
      continue;
    }
    taken.insert(run.begin(), run.end());
    const auto side = static_cast<int>(std::bit_ceil(run.size()));
    Exprs rows(side, run.back()->value);
    std::ranges::transform(run, rows.begin(), &Store::value);
    transpose(rows);
    const Expr count = like(first.offset.arg(0), run.size());
    for (int lane = 0; lane < lanes; ++lane) {
      result.push_back(
          {first.buffer,
           ramp(first.offset.arg(0) + first.offset.arg(1) * lane, like(count, size), side),
           slice_lanes(rows[lane % side], lane / side * side, side),
           count.is(side) ? first.predicate : first_lanes(count, side)});
    }
  }
  return result;
}

}  // namespace

Expr first_lanes(Expr count, int lanes) {
  ExprPool& pool = count.pool();
  return lt(ramp(pool.integer(DType::I32, 0), pool.integer(DType::I32, 1), lanes),
            cast(DType::I32, count));
}

Expr load_register(const Program& program, int buffer, ExprPool& pool) {
  return pool.intern(Op::Load, program.buffers[buffer].type, {pool.boolean(true), pool.index(0)},
                     buffer);
}

Store store_register(int buffer, Expr value) {
  return {buffer, value.pool().index(0), value, value.pool().boolean(true)};
}

Vectoriser::Vectoriser(Program& program, const Lanes& lanes, Block& block)
    : program_(program),
      lanes_(lanes),
      block_(block),
      rewrite_([this](Expr e) { return enter(e); },
               [this](Expr e, Exprs args) { return leave(e, std::move(args)); }) {}

Expr Vectoriser::enter(Expr e) {
  const bool may_vary =
      lanes_.count > 1 && (e->variable_mask & lanes_.variable->variable_mask) != 0;
  if (!may_vary && is_pure(e)) return e;
  if (e.op() == Op::Load) {
    if (const auto found = transposed_.find(e); found != transposed_.end()) return found->second;
    if (program_.buffers[e->payload].kind == Buffer::Kind::Register)
      return read(load_register(program_, static_cast<int>(e->payload), e.pool()));
    return {};
  }
  if (!may_vary || !is_pure(e)) return {};
  const std::optional<Affine> affine = as_affine(e, lanes_.variable);
  if (!affine) return e.op() == Op::Var ? e : Expr();
  if (affine->step.is(0)) return e;
  return ramp(cast(lane_type(e), affine->base), cast(lane_type(e), affine->step), lanes_.count);
}

Expr Vectoriser::leave(Expr e, Exprs args) {
  const bool is_vector = std::ranges::any_of(args, [](Expr arg) { return arg.lanes() > 1; });
  switch (e.op()) {
    case Op::Require: return args[0];
    case Op::Check: return check(e, args);
    case Op::Load: {
      const Expr predicate = is_vector ? masked(args[0]) : args[0];
      return read(load(e.dtype(), static_cast<int>(e->payload), address(e.arg(1)), predicate));
    }
    default: return is_vector ? index_arithmetic(e, std::move(args)) : rebuild(e, std::move(args));
  }
}

/// Rebuilds a vector node, giving any Index among its operands and result a sized type.
Expr Vectoriser::index_arithmetic(Expr e, Exprs args) const {
  const auto is_index = [](Expr x) { return x.dtype() == DType::Index; };
  if (e.op() == Op::Cast) return cast(is_index(e) ? lane_type(e) : e.dtype(), args[0]);
  DType common = is_index(e) ? lane_type(e) : DType::I32;
  for (Expr arg : e->args) {
    if (is_index(arg) && lane_type(arg) == DType::I64) common = DType::I64;
  }
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (is_index(e.arg(i))) args[i] = cast(common, args[i]);
  }
  const Expr result = rebuild(e, std::move(args));
  return is_index(e) ? cast(lane_type(e), result) : result;
}

Expr Vectoriser::check(Expr e, const Exprs& args) {
  const int lanes = std::max(args[0].lanes(), args[1].lanes());
  const bool is_narrow =
      lanes > 1 && lane_type(e.arg(1)) == DType::I32 && lane_type(args[2]) == DType::I32;
  Expr index = broadcast(cast(is_narrow ? DType::I32 : DType::I64, args[1]), lanes);
  const DType unsigned_type = is_narrow ? DType::U32 : DType::U64;
  const Expr predicate = lanes > 1 ? masked(args[0]) : args[0];
  const Expr outside = le(cast(unsigned_type, args[2]), cast(unsigned_type, index));
  const Assert assertion{predicate & outside, index, args[2], static_cast<int>(e->payload)};
  if (lanes == 1 && predicate.is(1) && index.op() == Op::Select &&
      index.arg(0) == lt(index.arg(2), 0)) {
    index = wrap_rarely(index.arg(2), assertion);
  } else {
    block_.emplace_back(assertion);
  }
  if (lanes > 1) return bind(cast(lane_type(e), index), "at");
  ExprPool& pool = e.pool();
  const Expr variable = pool.ranged(fmt::format("at{}", e->id), pool.index(0), args[2]);
  block_.emplace_back(Let{variable, cast(DType::Index, select(predicate, index, like(index, 0)))});
  return variable;
}

/// An index that is in range as given then costs one comparison, and its load need not wait for it.
Expr Vectoriser::wrap_rarely(Expr given, const Assert& assertion) {
  ExprPool& pool = given.pool();
  const int buffer =
      program_.add({.kind = Buffer::Kind::Register, .name = "index", .type = given.type()});
  block_.emplace_back(store_register(buffer, given));
  block_.emplace_back(If{le(cast(DType::U64, assertion.extent), cast(DType::U64, given)),
                         {assertion, store_register(buffer, assertion.index)}});
  return read(load_register(program_, buffer, pool));
}

/// A Ramp of Index where the offset is affine in the lane, so that back ends see the stride.
Expr Vectoriser::address(Expr offset) {
  const Expr general = value(offset);
  if (general.lanes() == 1) return general;
  const std::optional<Affine> affine = as_affine(offset, lanes_.variable);
  return affine ? ramp(value(affine->base), value(affine->step), lanes_.count) : general;
}

Expr Vectoriser::read(Expr load) {
  if (load.op() != Op::Load) return load;
  const Buffer& buffer = program_.buffers[load->payload];
  return buffer.is_written ? bind(load, "r") : load;
}

Expr Vectoriser::bind(Expr value, std::string_view name) {
  const Expr variable = value.pool().variable(value.type(), {fmt::format("{}{}", name, value->id)});
  block_.emplace_back(Let{variable, value});
  return variable;
}

Expr Vectoriser::masked(Expr predicate) const {
  if (lanes_.mask) return predicate & lanes_.mask;
  return lanes_.active ? predicate & first_lanes(lanes_.active, lanes_.count) : predicate;
}

/// Finds strided loads that between them cover a block, and loads its rows instead.
void Vectoriser::transpose_loads(const Exprs& roots) {
  const Exprs loads = find_all(roots, Op::Load);
  const ExprSet present(loads.begin(), loads.end());
  if (std::ssize(loads) < kLeastTransposed) return;
  for (Expr first : loads) {
    if (!first.arg(0).is(1) || transposed_.contains(first) || !is_pure(first.arg(1))) continue;
    const std::optional<Affine> affine = as_affine(first.arg(1), lanes_.variable);
    const int size = size_of(first.dtype());
    if (!affine || affine->step->range.within(-size, size)) continue;
    const auto buffer = static_cast<int>(first->payload);
    const auto column = [&](int i) {
      return load(first.dtype(), buffer, first.arg(1) + i * size, first.arg(0));
    };
    int columns = 1;
    while (columns < lanes_.count && present.contains(column(columns))) ++columns;
    columns = static_cast<int>(std::bit_floor<unsigned>(columns));
    // Short strides have a way of their own, which loads the gaps too.
    const std::int64_t near = std::int64_t{kLeastTransposed} * size;
    const bool is_far = !affine->step->range.within(-near, near);
    if (columns < lanes_.count && (columns < kLeastTransposed || !is_far)) continue;
    Exprs rows;
    for (int row = 0; row < columns; ++row) {
      Exprs parts;
      for (int lane = row; lane < lanes_.count; lane += columns) {
        const Expr offset =
            ramp(affine->base + affine->step * lane, like(affine->base, size), columns);
        parts.push_back(read(load(first.dtype(), buffer, offset, first.arg(0))));
      }
      rows.push_back(concatenate(parts));
    }
    transpose(rows);
    for (int i = 0; i < columns; ++i) transposed_[column(i)] = rows[i];
  }
}

Store Vectoriser::reduce(const Effect& effect, Expr offset) {
  ExprPool& pool = offset.pool();
  const Buffer& buffer = program_.buffers[effect.buffer];
  const bool in_register = buffer.kind == Buffer::Kind::Register;
  const int width = in_register ? buffer.type.lanes : offset.lanes();
  const Expr neutral = identity(pool, effect.combiner, effect.value.dtype());
  Expr term = value(effect.value);
  if (lanes_.count > 1) term = broadcast(term, lanes_.count);

  Expr counts = masked(pool.boolean(true));
  if (term.lanes() > width) {
    term = select(counts, term, neutral);
    const bool fuses = effect.fuses_product && term.op() == Op::Mul && width > 1;
    term =
        fuses ? fold_products(term.arg(0), term.arg(1), width) : fold(effect.combiner, term, width);
    counts = pool.boolean(true);
  }
  if (term.lanes() < width) counts = first_lanes(pool.index(1), width);
  if (effect.overwrites) return {effect.buffer, offset, term, counts};

  const Expr total = read(in_register ? load_register(program_, effect.buffer, pool)
                                      : load(term.dtype(), effect.buffer, offset, counts));
  const Expr factors = term.op() == Op::Broadcast ? term.arg(0) : term;
  const bool fuses = effect.fuses_product && factors.op() == Op::Mul;
  const Expr updated =
      fuses ? fma(factors.arg(0), factors.arg(1), total) : combine(effect.combiner, total, term);
  if (!in_register) return {effect.buffer, offset, updated, counts};
  return {effect.buffer, offset, select(counts, updated, total), pool.boolean(true)};
}

void Vectoriser::emit(const Effects& effects) {
  if (lanes_.count > 2 && !lanes_.active && !lanes_.mask) transpose_loads(expressions_of(effects));
  std::vector<Store> stores;
  for (const Effect& effect : effects) {
    ExprPool& pool = effect.value.pool();
    const Expr offset = address(effect.offset);
    if (effect.kind == Effect::Kind::Reduce) {
      stores.push_back(reduce(effect, offset));
      continue;
    }
    if (effect.kind == Effect::Kind::Prefetch) {
      const int size = size_of(effect.value.dtype());
      if (offset.op() == Op::Ramp && offset.arg(1).is(size))
        block_.emplace_back(
            Prefetch{effect.buffer, offset.arg(0), size * lanes_.count, effect.is_urgent});
      continue;
    }
    Expr stored = broadcast(value(effect.value), lanes_.count);
    if (effect.kind == Effect::Kind::Scan) {
      stored = combine(effect.combiner, read(load_register(program_, effect.carry, pool)), stored);
      stores.push_back(store_register(effect.carry, stored));
    }
    ensure(offset.lanes() == lanes_.count, "lanes write to one place");
    stores.push_back(
        {effect.buffer, offset, stored, masked(value(effect.condition)), effect.streams});
  }
  if (stores.size() > 1 && effects[0].kind == Effect::Kind::Reduce)
    stores = transpose_stores(stores);
  block_.insert(block_.end(), stores.begin(), stores.end());
}

}  // namespace opsmith
