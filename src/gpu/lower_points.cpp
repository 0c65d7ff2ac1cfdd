// Maps: a thread for each run of neighbours, or tiles where operands disagree on the fast axis.
#include <fmt/core.h>

#include <algorithm>

#include "gpu/threads.h"
#include "ir/polynomial.h"
#include "ir/print.h"
#include "ir/tape.h"

namespace opsmith::gpu {
namespace {

constexpr int kTileSide = 32;
constexpr std::int64_t kSectorBytes = 32;

class PointLowering {
 public:
  PointLowering(Context& context, const Exprs& variables, const std::vector<Store>& stores)
      : context_(context), pool_(context.pool()) {
    LoopNest nest;
    for (Expr variable : variables) nest.levels.push_back({variable, pool_.info(variable).end});
    for (const Store& s : stores)
      nest.effects.push_back({Effect::Kind::Store, s.buffer, s.offset, s.value, s.predicate});
    nest.effects = rewritten(std::move(nest.effects), substituter({}));
    merge_loops(nest);
    for (const Level& level : nest.levels) variables_.push_back(level.variable);
    for (const Effect& effect : nest.effects) {
      stores_.push_back({effect.buffer, effect.offset, effect.value, effect.condition});
      values_.push_back(effect.value);
    }
  }

  void lower() {
    const Space space(pool_, variables_);
    if (stores_.empty() || space.count.is(0)) return;
    for (std::size_t other = 0; other + 1 < variables_.size(); ++other) {
      if (const Exprs loads = transposed_loads(variables_[other]); !loads.empty())
        return lower_tiles(other, loads);
    }
    int most = context_.vector_length(values_);
    for (const Store& s : stores_)
      most = std::min(most, std::max(context_.shape.vector_bytes / size_of(s.value.dtype()), 1));
    lower_runs(space, variables_.size() == 1 ? most : space.run_length(most));
  }

 private:
  void lower_runs(const Space& space, int length) {
    const Expr always = pool_.boolean(true);
    const auto perform = [&](Expr first, int count, Thread& thread) {
      std::vector<Store> stores;
      for (int lane = 0; lane < count; ++lane) {
        ExprMap point;
        space.locate(first + lane, point);
        add_stores(stores_, point, always, stores);
      }
      thread.store(stores);
    };
    const Expr whole = floor_div(space.count, length);
    context_.launch_each(ceil_div(space.count, length),
                         "each thread takes " + counted(length, "element", "elements"),
                         [&](Expr run, Thread& thread) {
                           thread.when(lt(run, whole), [&](Thread& inside) {
                             perform(inside.name(run, whole) * length, length, inside);
                           });
                           thread.when(le(whole, run), [&](Thread& inside) {
                             inside.repeat(space.count % length, [&](Expr rest, Thread& tail) {
                               perform(tail.name(whole * length + rest, space.count), 1, tail);
                             });
                           });
                         });
  }

  /// Those that are dense along `across`, and far from it along the fastest variable.
  [[nodiscard]] Exprs transposed_loads(Expr across) const {
    const Expr along = variables_.back();
    if (context_.sizes.of(pool_.info(across).end) < kTileSide / 2.0 ||
        context_.sizes.of(pool_.info(along).end) < kTileSide / 2.0)
      return {};
    Exprs loads = find_all(values_, Op::Load);
    std::int64_t room = context_.gpu.shared_bytes;
    std::erase_if(loads, [&](Expr load) {
      if (!load.arg(0).is(1) || !is_pure(load.arg(1))) return true;
      const auto near = as_affine(load.arg(1), across);
      const auto far = as_affine(load.arg(1), along);
      return !near || !far || !near->step.is(size_of(load.dtype())) ||
             std::abs(estimate(far->step)) < kSectorBytes || (room -= tile_bytes(load)) < 0;
    });
    return loads;
  }

  /// The spare column puts each element of a column in another bank.
  static std::int64_t tile_bytes(Expr load) {
    return round_up(std::int64_t{kTileSide} * (kTileSide + 1) * size_of(load.dtype()), 16);
  }

  void lower_tiles(std::size_t position, const Exprs& loads) {
    const Expr across = variables_[position];
    const Expr along = variables_.back();
    const int threads = context_.shape.threads;
    const auto tiles_of = [&](Expr variable) {
      return pool_.ranged("tile", pool_.index(0), ceil_div(pool_.info(variable).end, kTileSide));
    };
    Exprs outer = variables_;
    outer[position] = tiles_of(across);
    outer.back() = tiles_of(along);
    const Space tiles(pool_, outer);
    std::map<Expr, int> buffers;
    for (Expr load : loads) buffers[load] = context_.shared(tile_bytes(load));

    const auto pass = [&](Expr block, Expr member, bool is_loading, Thread& thread) {
      thread.repeat(pool_.index(kTileSide * kTileSide / threads), [&](Expr trip, Thread& step) {
        ExprMap point;
        tiles.locate(block, point);
        const Expr cell = trip * threads + member;
        const Expr a = is_loading ? cell % kTileSide : floor_div(cell, kTileSide);
        const Expr b = is_loading ? floor_div(cell, kTileSide) : cell % kTileSide;
        point[across] = point.at(outer[position]) * kTileSide + a;
        point[along] = point.at(outer.back()) * kTileSide + b;
        const Expr always = pool_.boolean(true);
        std::vector<Store> copies;
        ExprMap staged;
        for (const auto& [source, buffer] : buffers) {
          const Expr offset = (b * (kTileSide + 1) + a) * size_of(source.dtype());
          copies.push_back({buffer, offset, source, always});
          staged[source] = load(source.dtype(), buffer, offset, always);
        }
        std::vector<Store> formulas = is_loading ? copies : stores_;
        Rewriter restage = replacer(staged);
        for (Store& s : formulas) s.value = is_loading ? s.value : restage(s.value);
        step.when(
            lt(point[across], pool_.info(across).end) & lt(point[along], pool_.info(along).end),
            [&](Thread& inside) {
              std::vector<Store> stores;
              add_stores(formulas, point, always, stores);
              inside.store(stores);
            });
      });
    };
    context_.launch(tiles.count, threads,
                    fmt::format("transposes tiles of {0} by {0} in shared memory", kTileSide),
                    [&](Expr block, Expr member, Thread& thread) {
                      pass(block, member, true, thread);
                      thread.barrier();
                      pass(block, member, false, thread);
                    });
  }

  Context& context_;
  ExprPool& pool_;
  Exprs variables_;
  std::vector<Store> stores_;
  Exprs values_;
};

}  // namespace

void lower_points(Context& context, const Exprs& slowest_first, const std::vector<Store>& stores) {
  PointLowering(context, slowest_first, stores).lower();
}

}  // namespace opsmith::gpu
