// Reductions and the maps around them. A team of threads shares each row, and combines its totals
// in an order that only the shapes decide. Neighbouring threads are of one team if a row is dense
// in memory, and of neighbouring rows if not.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "gpu/threads.h"
#include "ir/print.h"

namespace opsmith::gpu {
namespace {

/// The most elements of a row that a thread keeps in registers.
constexpr int kMostHeld = 32;
/// A float total takes this many trips before it is set aside, which keeps long sums accurate.
constexpr int kTripsInBlock = 128;
/// The most values that one step through shared memory combines.
constexpr int kFanIn = 16;

int power_above(double value, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<double>(value, 1, most))));
}

Expr combine_pairwise(Combiner combiner, std::span<const Expr> terms) {
  if (terms.size() == 1) return terms[0];
  const std::size_t half = terms.size() / 2;
  return combine(combiner, combine_pairwise(combiner, terms.first(half)),
                 combine_pairwise(combiner, terms.subspan(half)));
}

class RowLowering {
 public:
  RowLowering(Context& context, const Group& group)
      : context_(context),
        pool_(context.pool()),
        formulas_(context, group),
        rows_(pool_, {}),
        columns_(pool_, {}) {
    const auto& [id, point] =
        *std::ranges::find(group.members, StageKind::Reduce,
                           [&](const auto& m) { return context.graph[m.stage].kind; });
    const Stage& stage = context.graph[id];
    std::vector<int> order = context.layouts.reading_order(stage);
    is_dense_ = order.empty() || order.back() >= stage.rank;
    const auto reduced =
        std::ranges::stable_partition(order, [&](int a) { return a < stage.rank; });
    rows_ = {pool_, pick(point, {order.begin(), reduced.begin()})};
    columns_ = {pool_, pick(point, reduced)};
    choose_team(context.sizes.of(stage.shape()),
                context.sizes.of(std::span(stage.extents).subspan(stage.rank)));
    overwrites_ = std::ranges::any_of(group.stages(), [&](StageId each) {
      return context.graph.updated_input(each).has_value();
    });
  }

  void lower() {
    const int teams = threads_ / team_;
    const std::string description = fmt::format(
        "{} each row, {}; the row is {}", counted(team_, "thread takes", "threads share"),
        is_dense_ ? "along it" : "beside those of the next rows",
        held_runs_ > 0 ? "held in registers" : "read once for each step that needs it");
    context_.launch(ceil_div(rows_.count, teams), threads_, description,
                    [&](Expr block, Expr number, Thread& thread) {
                      number_ = number;
                      member_ = is_dense_ ? number % team_ : floor_div(number, teams);
                      const Expr team = is_dense_ ? floor_div(number, team_) : number % teams;
                      row_ = thread.run(block * teams + team, 1, rows_.count)[0];
                      rows_.locate(row_.at, row_point_);
                      for (int run = 0; run < held_runs_; ++run)
                        add_run(pool_.index(run), thread, held_);
                      while (reduce_ready_totals(thread)) {
                      }
                      store_results(thread);
                    });
  }

 private:
  void choose_team(double rows, double columns) {
    const GpuShape& shape = context_.shape;
    Exprs roots;
    for (const Formulas::Total& total : formulas_.totals) roots.push_back(total.term);
    for (const Store& s : formulas_.element_stores) roots.push_back(s.value);
    const bool is_read_again = formulas_.totals.size() > 1 || !formulas_.element_stores.empty();
    threads_ = shape.threads;
    if (is_dense_) {
      length_ = columns_.run_length(context_.vector_length(roots));
      team_ = power_above(std::ceil(columns / std::max(shape.row_terms, length_)), threads_);
      const int holding = power_above(std::ceil(columns / kMostHeld), 1 << 20);
      if (is_read_again && holding <= context_.gpu.most_threads) team_ = std::max(team_, holding);
      threads_ = std::max(threads_, team_);
    } else if (rows < 1 << 17) {
      team_ = power_above(columns / shape.row_terms,
                          threads_ / power_above(rows, std::min(threads_, 32)));
    }
    const std::int64_t runs =
        ceil_div(columns_.count.as_int().value_or(0), std::int64_t{team_} * length_);
    const auto copies = static_cast<double>(runs * length_);
    if (copies <= (is_read_again ? kMostHeld : 8) && copies * arithmetic_cost(roots) <= 2000)
      held_runs_ = static_cast<int>(runs);
  }

  void add_run(Expr trip, Thread& thread, std::vector<Position>& positions) const {
    std::ranges::copy(thread.run(trip * team_ + member_, length_, columns_.count),
                      std::back_inserter(positions));
  }

  [[nodiscard]] ExprMap point_at(const Position& column) const {
    ExprMap point = row_point_;
    columns_.locate(column.at, point);
    return point;
  }

  [[nodiscard]] Expr trips() const {
    return ceil_div(columns_.count, std::int64_t{team_} * length_);
  }

  /// For each total, its terms at these columns, combined.
  Exprs terms_at(const std::vector<Formulas::Total>& totals, const std::vector<Position>& columns,
                 Thread& thread) const {
    Exprs terms;
    for (const Formulas::Total& total : totals) {
      const Stage& stage = *total.stage;
      Exprs own;
      for (const Position& column : columns) {
        const Expr term = unchecked_unless(row_.is_real & column.is_real,
                                           substitute(total.term, point_at(column)));
        own.push_back(select(column.is_real, term, identity(pool_, stage.combiner, stage.dtype)));
      }
      terms.push_back(combine_pairwise(stage.combiner, own));
    }
    return thread.values(terms);
  }

  /// Each total, over what `terms` gives for each of some trips.
  Exprs accumulate(const std::vector<Formulas::Total>& totals, Expr count, Thread& thread,
                   const std::function<Exprs(Expr, Thread&)>& terms) const {
    std::vector<int> registers;
    registers.reserve(totals.size());
    for (const auto& [stage, variable, term] : totals)
      registers.push_back(thread.new_register(identity(pool_, stage->combiner, stage->dtype)));
    thread.repeat(count, [&](Expr trip, Thread& inside) {
      const Exprs next = terms(trip, inside);
      for (std::size_t i = 0; i < totals.size(); ++i)
        inside.set(registers[i],
                   combine(totals[i].stage->combiner, inside.get(registers[i]), next[i]));
    });
    Exprs results;
    for (const int reg : registers) results.push_back(thread.get(reg));
    return results;
  }

  Exprs own_totals(const std::vector<Formulas::Total>& totals, Thread& thread) const {
    if (held_runs_ > 0) return terms_at(totals, held_, thread);
    const auto one_trip = [&](Expr trip, Thread& inside) {
      std::vector<Position> columns;
      add_run(trip, inside, columns);
      return terms_at(totals, columns, inside);
    };
    if (le(trips(), 2 * kTripsInBlock).is(1)) return accumulate(totals, trips(), thread, one_trip);
    return accumulate(
        totals, ceil_div(trips(), kTripsInBlock), thread, [&](Expr block, Thread& outer) {
          const Expr first = block * kTripsInBlock;
          return accumulate(
              totals, min(trips() - first, kTripsInBlock), outer,
              [&](Expr trip, Thread& inner) { return one_trip(first + trip, inner); });
        });
  }

  /// Finishes the reductions that wait for no other. Returns whether there were any.
  bool reduce_ready_totals(Thread& thread) {
    std::vector<Formulas::Total> ready;
    for (const Formulas::Total& total : formulas_.totals) {
      const auto is_awaited = [&](const Formulas::Total& other) {
        return !row_point_.contains(other.variable) && depends_on(total.term, other.variable);
      };
      if (!row_point_.contains(total.variable) &&
          std::ranges::none_of(formulas_.totals, is_awaited))
        ready.push_back(total);
    }
    if (ready.empty()) return false;
    const Exprs results = across_team(ready, own_totals(ready, thread), thread);
    for (std::size_t i = 0; i < ready.size(); ++i) {
      const Stage& stage = *ready[i].stage;
      // A sum starts from zero, which clears the sign of -0.0.
      row_point_[ready[i].variable] =
          combine(stage.combiner, identity(pool_, stage.combiner, stage.dtype), results[i]);
    }
    return true;
  }

  /// Leaves every member with the team's totals.
  Exprs across_team(const std::vector<Formulas::Total>& totals, Exprs values, Thread& thread) {
    int done = 1;  // Each run of this many members agrees.
    const int subgroup = context_.gpu.subgroup;
    for (; is_dense_ && threads_ >= subgroup && done < std::min(team_, subgroup); done *= 2) {
      const Expr partner = cast(DType::I32, number_ % subgroup) ^ done;
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] =
            combine(totals[i].stage->combiner, values[i], thread.shuffle(values[i], partner));
    }
    const int distance = is_dense_ ? 1 : threads_ / team_;
    constexpr int kSlotBytes = 8;
    const Expr always = pool_.boolean(true);
    // Totals go through one buffer, as many at a time as fit.
    const auto at_once = static_cast<std::size_t>(std::clamp<std::int64_t>(
        context_.gpu.shared_bytes / kSlotBytes / threads_, 1, std::ssize(formulas_.totals)));
    for (int fan_in = 0; done < team_; done *= fan_in) {
      fan_in = std::min(team_ / done, kFanIn);
      const Expr first = number_ - member_ % (done * fan_in) * distance;
      for (std::size_t begin = 0; begin < values.size(); begin += at_once) {
        const std::size_t end = std::min(begin + at_once, values.size());
        const auto slot = [&](std::size_t i, Expr number) {
          return number * size_of(values[i].dtype()) + (i - begin) * threads_ * kSlotBytes;
        };
        if (exchange_ >= 0) thread.barrier();
        if (exchange_ < 0)
          exchange_ = context_.shared(static_cast<std::int64_t>(at_once) * threads_ * kSlotBytes);
        for (std::size_t i = begin; i < end; ++i)
          thread.block().emplace_back(Store{exchange_, slot(i, number_), values[i], always});
        thread.barrier();
        Thread reader = thread.within(thread.block());
        for (std::size_t i = begin; i < end; ++i) {
          Exprs parts;
          for (int part = 0; part < fan_in; ++part) {
            parts.push_back(load(values[i].dtype(), exchange_,
                                 slot(i, first + part * done * distance), always));
          }
          values[i] = reader.value(combine_pairwise(totals[i].stage->combiner, parts));
        }
      }
    }
    return values;
  }

  void store_results(Thread& thread) {
    std::vector<Store> of_row;
    add_stores(formulas_.row_stores, row_point_, row_.is_real & eq(member_, 0), of_row);
    // These are evaluated before any element is overwritten, and written after all have been read.
    for (Store& s : of_row) s.value = thread.value(s.value);
    const auto store_at = [&](const std::vector<Position>& columns, Thread& inside) {
      std::vector<Store> stores;
      for (const Position& column : columns)
        add_stores(formulas_.element_stores, point_at(column), row_.is_real & column.is_real,
                   stores);
      inside.store(stores);
    };
    if (held_runs_ > 0) {
      store_at(held_, thread);
    } else if (!formulas_.element_stores.empty()) {
      thread.repeat(trips(), [&](Expr trip, Thread& inside) {
        std::vector<Position> columns;
        add_run(trip, inside, columns);
        store_at(columns, inside);
      });
    }
    if (overwrites_ && team_ > 1 && !of_row.empty()) thread.barrier();
    thread.store(of_row);
  }

  Context& context_;
  ExprPool& pool_;
  Formulas formulas_;
  Space rows_;
  Space columns_;
  bool is_dense_ = true;
  bool overwrites_ = false;
  int threads_ = 1;
  int team_ = 1;
  int length_ = 1;     // Of a run of neighbours in a row.
  int held_runs_ = 0;  // Zero if the row is walked by a loop.
  int exchange_ = -1;
  Expr number_;
  Expr member_;
  Position row_;
  ExprMap row_point_;  // With the totals that are finished.
  std::vector<Position> held_;
};

}  // namespace

void lower_rows(Context& context, const Group& group) { RowLowering(context, group).lower(); }

}  // namespace opsmith::gpu
