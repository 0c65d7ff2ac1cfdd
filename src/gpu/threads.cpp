#include "gpu/threads.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "lower/vectorise.h"

namespace opsmith::gpu {
namespace {

constexpr int kWidestAccess = 16;

/// How many accesses from `offset` on are all `present`, and make an aligned vector.
int aligned_run(Expr offset, int size, const std::function<bool(Expr)>& present) {
  int length = 1;
  while (2 * length * size <= kWidestAccess && (offset % (2 * length * size)).is(0)) {
    for (int lane = length; lane < 2 * length; ++lane) {
      if (!present(offset + lane * size)) return length;
    }
    length *= 2;
  }
  return length;
}

/// A condition in a form that neighbours share where they agree: 4 * i + 1 < 32 as i < 8.
Expr coarsened(Expr condition) {
  if (condition.op() == Op::And) return coarsened(condition.arg(0)) & coarsened(condition.arg(1));
  if (condition.op() != Op::Lt || condition.arg(0).dtype() != DType::Index) return condition;
  const Expr excess = condition.arg(0) - condition.arg(1);
  for (const int length : {8, 4, 2}) {
    if ((excess % length).as_int()) return lt(floor_div(excess, length), 0);
  }
  return condition;
}

}  // namespace

Space::Space(ExprPool& pool, Exprs slowest_first)
    : variables(std::move(slowest_first)), count(pool.index(1)) {
  for (Expr variable : variables) count = count * pool.info(variable).end;
}

void Space::locate(Expr position, ExprMap& point) const {
  for (std::size_t i = variables.size(); i-- > 0;) {
    const Expr extent = position.pool().info(variables[i]).end;
    point[variables[i]] = i == 0 ? position : position % extent;
    if (i > 0) position = floor_div(position, extent);
  }
}

int Space::run_length(int most) const {
  if (variables.empty()) return 1;
  while (!(count.pool().info(variables.back()).end % most).is(0)) most /= 2;
  return most;
}

Expr Thread::bind(Expr value) const {
  const Expr variable = value.pool().variable(value.type(), {fmt::format("r{}", value->id)});
  block_.emplace_back(Let{variable, value});
  return variable;
}

Expr Thread::name(Expr value, Expr end) const {
  if (end.is(1)) return like(value, 0);
  const Expr variable = value.pool().ranged(fmt::format("at{}", value->id), like(value, 0), end);
  block_.emplace_back(Let{variable, value});
  return variable;
}

std::vector<Position> Thread::run(Expr number, int length, Expr count) const {
  std::vector<Position> positions;
  if ((count % length).is(0)) {
    const Expr runs = floor_div(count, length);
    const Expr first = name(min(number, runs - 1), runs) * length;
    for (int lane = 0; lane < length; ++lane) positions.push_back({first + lane, lt(number, runs)});
    return positions;
  }
  for (int lane = 0; lane < length; ++lane)
    positions.push_back(run(number * length + lane, 1, count)[0]);
  return positions;
}

Exprs Thread::values(const Exprs& roots) {
  const Exprs wanted = rewriter_of(kHasRead, [](Expr e, Exprs args) {
    if (e.op() == Op::Load) args[0] = coarsened(args[0]);
    return rebuild(e, std::move(args));
  })(roots);
  struct Lane {
    Expr first;
    int number;
    int length;
  };
  Exprs loads = find_all(wanted, Op::Load);
  std::erase_if(loads, [&](Expr e) { return known_.contains(e); });
  const ExprSet present(loads.begin(), loads.end());
  std::unordered_map<Expr, Lane> lanes;
  // The widest first, or the second half of a vector could be taken by itself.
  for (int bytes = kWidestAccess; bytes > 1; bytes /= 2) {
    for (Expr first : loads) {
      const int size = size_of(first.dtype());
      if (lanes.contains(first) || first.dtype() == DType::Bool || size >= bytes) continue;
      const auto at = [&](Expr offset) { return rebuild(first, {first.arg(0), offset}); };
      const int length = aligned_run(first.arg(1), size, [&](Expr offset) {
        return present.contains(at(offset)) && !lanes.contains(at(offset));
      });
      for (int lane = 0; length * size == bytes && lane < length; ++lane)
        lanes[at(first.arg(1) + lane * size)] = {first, lane, length};
    }
  }

  ExprMap vectors;
  const auto fetch = [&](Expr e, const Exprs& args) {
    const auto found = lanes.find(e);
    if (found == lanes.end()) return bind(rebuild(e, args));
    const auto [first, lane, length] = found->second;
    Expr& vector = vectors[first];
    if (!vector) {
      const Expr size = like(args[1], size_of(e.dtype()));
      vector = bind(load(e.dtype(), static_cast<int>(e->payload),
                         ramp(args[1] - size * lane, size, length), args[0]));
    }
    return pick_lanes(vector, vector, std::array{lane});
  };
  Rewriter lower(
      [&](Expr e) {
        if (is_pure(e)) return e;
        return known_.contains(e) ? known_.at(e) : Expr();
      },
      [&](Expr e, Exprs args) {
        if (e.op() == Op::Require) return args[0];
        if (e.op() == Op::Load) return known_[e] = args[0].is(0) ? like(e, 0) : fetch(e, args);
        const Expr rebuilt = rebuild(e, std::move(args));
        if (e.op() != Op::Check || rebuilt.op() != Op::Check) return rebuilt;
        // Its operands are done, and may hold lanes of vectors, which a Vectoriser would widen.
        Exprs plain = rebuilt->args;
        for (Expr& operand : std::span(plain).first(2)) operand = bind(operand);
        return known_[e] = Vectoriser(program_, {}, block_)
                               .value(e.pool().intern(Op::Check, e.type(), plain, e->payload));
      });
  return lower(wanted);
}

void Thread::store(std::vector<Store> stores) {
  std::erase_if(stores, [](const Store& s) { return s.predicate.is(0); });
  Exprs roots;
  for (const Store& s : stores) roots.insert(roots.end(), {s.offset, s.value, s.predicate});
  roots = values(roots);
  std::map<std::tuple<int, Expr, Expr>, Expr> pending;
  for (std::size_t i = 0; i < stores.size(); ++i) {
    stores[i] = {stores[i].buffer, roots[3 * i], roots[3 * i + 1], roots[3 * i + 2]};
    pending[{stores[i].buffer, stores[i].predicate, stores[i].offset}] = stores[i].value;
  }
  for (Store s : stores) {
    const auto key = [&](Expr offset) { return std::tuple(s.buffer, s.predicate, offset); };
    if (!pending.contains(key(s.offset))) continue;
    const DType dtype = s.value.dtype();
    const int size = size_of(dtype);
    const int length = aligned_run(s.offset, size, [&](Expr offset) {
      return dtype != DType::Bool && pending.contains(key(offset));
    });
    Exprs parts;
    for (int lane = 0; lane < length; ++lane)
      parts.push_back(pending.extract(key(s.offset + lane * size)).mapped());
    s.value = length == 1 ? parts[0] : s.value.pool().intern(Op::Pack, {dtype, length}, parts);
    s.offset = ramp(s.offset, like(s.offset, size), length);
    block_.emplace_back(s);
  }
}

int Thread::new_register(Expr start) const {
  const int reg = program_.add({.kind = Buffer::Kind::Register,
                                .name = fmt::format("held{}", program_.buffers.size()),
                                .type = start.type()});
  set(reg, start);
  return reg;
}

Expr Thread::get(int reg) const { return bind(load_register(program_, reg, pool_)); }

void Thread::set(int reg, Expr value) const { block_.emplace_back(store_register(reg, value)); }

Expr Thread::shuffle(Expr value, Expr lane) const {
  const Expr result = value.pool().variable(value.type(), {fmt::format("s{}", value->id)});
  block_.emplace_back(Cooperate{Cooperate::Kind::Shuffle, {result}, {value, lane}});
  return result;
}

void Thread::when(Expr condition, const std::function<void(Thread&)>& body) const {
  if (condition.is(0)) return;
  If test{condition, {}};
  Thread inside(program_, pool_, condition.is(1) ? block_ : test.body);
  body(inside);
  if (!test.body.empty()) block_.emplace_back(std::move(test));
}

void Thread::repeat(Expr trips, const std::function<void(Expr, Thread&)>& body) const {
  const Expr zero = like(trips, 0);
  if (le(trips, 0).is(1)) return;
  Loop loop{trips.pool().ranged(fmt::format("j{}", trips->id), zero, trips), zero, trips, {}};
  Thread inside(program_, pool_, trips.is(1) ? block_ : loop.body);
  body(trips.is(1) ? zero : loop.variable, inside);
  if (!loop.body.empty()) block_.emplace_back(std::move(loop));
}

Expr unchecked_unless(Expr condition, Expr e) {
  if (condition.is(1)) return e;
  return rewriter_of(kHasCheck, [&](Expr node, Exprs args) {
    if (node.op() == Op::Check || node.op() == Op::Load) args[0] = args[0] & condition;
    return rebuild(node, std::move(args));
  })(e);
}

int Context::shared(std::int64_t bytes) const {
  return builder.program.add({.kind = Buffer::Kind::Shared,
                              .name = fmt::format("shared{}", builder.program.buffers.size()),
                              .bytes = pool().index(bytes)});
}

int Context::vector_length(const Exprs& roots) const {
  int widest = 1;
  for (Expr e : find_all(roots, Op::Load)) widest = std::max(widest, size_of(e.dtype()));
  for (Expr e : roots) widest = std::max(widest, std::min(size_of(e.dtype()), 2));
  // A long body waits for arithmetic, not for memory, and is slow to compile many times over.
  const double cost = arithmetic_cost(roots);
  return std::clamp(shape.vector_bytes / widest, 1, cost > 200 ? 1 : (cost > 48 ? 4 : 8));
}

void Context::launch(Expr blocks, int threads, const std::string& description,
                     const std::function<void(Expr, Expr, Thread&)>& body) {
  if (le(blocks, 0).is(1)) return;
  const Expr zero = pool().index(0);
  Launch launch{pool().ranged("block", zero, blocks), blocks, pool().boolean(true), zero};
  launch.thread = pool().ranged("thread", zero, pool().index(threads));
  launch.threads = threads;
  launch.origin = origin;
  Thread thread(builder.program, pool(), launch.body);
  body(blocks.is(1) ? zero : launch.task, threads == 1 ? zero : launch.thread, thread);
  builder.run(std::move(launch));
  explanation += fmt::format("launch {}, in blocks of {} threads\n  {}\n",
                             builder.program.launches.size(), threads, description);
}

void Context::launch_each(Expr count, const std::string& description,
                          const std::function<void(Expr, Thread&)>& body) {
  launch(ceil_div(count, shape.threads), shape.threads, description,
         [&](Expr block, Expr member, Thread& thread) {
           const Expr position = block * shape.threads + member;
           thread.when(lt(position, count),
                       [&](Thread& inside) { body(inside.name(position, count), inside); });
         });
}

Formulas::Formulas(const Context& context, const Group& group) {
  const std::vector<StageId> stages = group.stages();
  std::map<StageId, Expr> in_registers;
  for (const auto& [id, point] : group.members) {
    const Stage& stage = context.graph[id];
    Expr value = context.placements.evaluate(stage, stage.value, point, in_registers);
    if (stage.kind == StageKind::Reduce) {
      totals.push_back({&stage, context.pool().variable(stage.dtype, {"total"}), value});
      value = totals.back().variable;
    }
    in_registers[id] = value;
    if (!context.dependences.escapes(id, stages)) continue;
    const Placement& place = context.placements[id];
    const std::span<const Expr> own = std::span(point).first(stage.rank);
    const bool is_element = std::ranges::find_first_of(own, group.reduced) != own.end();
    (is_element ? element_stores : row_stores)
        .push_back({place.buffer, place.offset(own), value, context.pool().boolean(true)});
  }
}

void add_stores(const std::vector<Store>& formulas, const ExprMap& point, Expr is_real,
                std::vector<Store>& stores) {
  Rewriter move = substituter(point);
  for (const Store& s : formulas) {
    stores.push_back({s.buffer, move(s.offset), unchecked_unless(is_real, move(s.value)),
                      move(s.predicate) & is_real});
  }
}

Exprs pick(const Exprs& point, std::span<const int> axes) {
  Exprs picked;
  for (const int axis : axes) picked.push_back(point[axis]);
  return picked;
}

}  // namespace opsmith::gpu
