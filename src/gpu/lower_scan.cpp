// Running totals: a subgroup for each row where rows are dense in memory, else a thread.
#include <fmt/core.h>

#include "gpu/threads.h"

namespace opsmith::gpu {

void lower_scan(Context& context, const Group& group) {
  ExprPool& pool = context.pool();
  const Stage& stage = context.graph[group.members[0].stage];
  const Exprs& variables = group.members[0].point;
  const Formulas formulas(context, group);
  const Store& formula = formulas.row_stores.at(0);
  const Expr length = stage.extents[stage.scan_axis];
  std::vector<int> order = context.layouts.storage_order(stage);
  const bool multiplies_floats = stage.combiner == Combiner::Product && is_float(stage.dtype);
  const int threads = context.shape.threads;
  const bool is_shared = !order.empty() && order.back() == stage.scan_axis && !multiplies_floats &&
                         !is_half(stage.dtype) && threads >= context.gpu.subgroup &&
                         context.sizes.of(length) >= context.gpu.subgroup;
  const int team = is_shared ? context.gpu.subgroup : 1;
  std::erase(order, stage.scan_axis);
  const Space rows(pool, pick(variables, order));
  const Expr start = scan_start(pool, stage.combiner, stage.dtype);

  const auto scan_row = [&](Expr block, Expr number, Thread& thread) {
    const Expr lane = number % team;
    const Position row =
        thread.run(block * (threads / team) + floor_div(number, team), 1, rows.count)[0];
    const int carry = thread.new_register(start);
    thread.repeat(ceil_div(length, team), [&](Expr trip, Thread& step) {
      const Position column = step.run(trip * team + lane, 1, length)[0];
      ExprMap point{{variables[stage.scan_axis], column.at}};
      rows.locate(row.at, point);
      std::vector<Store> stores;
      add_stores({formula}, point, row.is_real & column.is_real, stores);
      Expr total = step.value(stores[0].value);
      for (int distance = 1; distance < team; distance *= 2) {
        const Expr earlier = step.shuffle(total, cast(DType::I32, max(lane - distance, 0)));
        total = select(le(distance, lane), combine(stage.combiner, earlier, total), total);
      }
      stores[0].value = total = combine(stage.combiner, step.get(carry), total);
      step.store(stores);
      step.set(carry, team == 1 ? total : step.shuffle(total, pool.integer(DType::I32, team - 1)));
    });
  };
  context.launch(ceil_div(rows.count, threads / team), threads,
                 fmt::format("a scan, with {} for each row", team > 1 ? "a subgroup" : "a thread"),
                 scan_row);
}

}  // namespace opsmith::gpu
