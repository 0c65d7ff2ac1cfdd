#include <algorithm>

#include "graph/accumulation.h"
#include "ir/build.h"
#include "poly/arrange.h"
#include "poly/pivots.h"
#include "poly/poly.h"
#include "poly/recurrences.h"

namespace opsmith {
namespace {

using poly::Model;

/// Of an array that each piece of a loop gets its own copy of.
constexpr std::int64_t kMostPrivateElements = 4096;
/// The time that isl's scheduler takes soars with the statements. A longer nest is arranged in
/// parts.
constexpr std::size_t kMostArranged = 8;

bool has_loops(const Steps& steps) {
  bool found = false;
  for_each_step(steps, [&](const Step& step) {
    found |= std::holds_alternative<For>(step) || std::holds_alternative<Region>(step);
  });
  return found;
}

bool is_unordered(const Step& step) {
  const auto* loop = std::get_if<For>(&step);
  return loop != nullptr && loop->order != LoopOrder::Serial;
}

class LoopScheduler {
 public:
  LoopScheduler(Graph& graph, const LoopTiles& tiles, bool is_for_gpu)
      : graph_(graph), pool_(*graph.pool), tiles_(tiles), is_for_gpu_(is_for_gpu) {}

  /// Schedules each loop that has not been classified. `repeats` is how often the steps run.
  Steps schedule(Steps steps, bool wants_threads, double repeats) {
    Steps result;
    for (Step& step : steps) {
      const auto* loop = std::get_if<For>(&step);
      const bool is_new =
          loop != nullptr && loop->order == LoopOrder::Serial && loop->obstacle.empty();
      for (Step& each :
           is_new ? schedule_nest(step, wants_threads, repeats) : Steps{std::move(step)}) {
        match(
            each,
            [&](For& s) {
              const bool has_threads = s.order == LoopOrder::Independent;
              s.body = schedule(std::move(s.body), wants_threads && !has_threads,
                                repeats * estimate_trips(s));
            },
            [&](Branch& s) {
              s.taken = schedule(std::move(s.taken), wants_threads, repeats);
              s.otherwise = schedule(std::move(s.otherwise), wants_threads, repeats);
            },
            [&](Region& s) {
              s.body = schedule(std::move(s.body), wants_threads,
                                repeats * (s.repeats ? kUnknownTrips : 1));
            },
            [](auto&) {});
        result.push_back(std::move(each));
      }
    }
    return result;
  }

 private:
  Steps schedule_nest(Step& nest, bool wants_threads, double repeats) {
    For& loop = std::get<For>(nest);
    if (exits_early(loop.body)) {
      loop.obstacle = "a trip may end it early";
      return {nest};
    }
    const double work = estimate_work({&nest, 1});
    wants_threads &= work >= static_cast<double>(tiles_.least_work);
    Steps arranged;
    bool is_classified = false;
    context_.within_budget([&] {
      const Model model(context_, graph_, nest, Model::Grain::Steps);
      classify_source(model, loop);
      is_classified = true;
      const auto& statements = model.statements();
      const bool is_deep =
          std::ranges::any_of(statements, [](const auto& s) { return s.loops.size() > 1; });
      const bool may_split = statements.size() > 1 && loop.order != LoopOrder::Independent;
      if (wants_threads && can_share_totals(loop)) arranged = share_totals(loop);
      if (work * std::min(repeats, 16.0) < static_cast<double>(tiles_.least_work)) return;
      if (arranged.empty()) arranged = free_from_pivots(nest);
      if (arranged.empty() && (is_deep || may_split) && loop.bindings.empty() &&
          statements.size() <= kMostArranged) {
        arranged = poly::generate(graph_, model,
                                  poly::arrange(graph_, model, tiles_, is_for_gpu_, wants_threads));
        // Statements that stay serial hide each other's latency while they share a loop.
        if (!is_deep && std::ranges::none_of(arranged, is_unordered)) arranged.clear();
      }
    });
    if (!is_classified) {
      loop.order = LoopOrder::Serial;
      loop.obstacle = "its dependences are too many to work out";
    }
    return arranged.empty() ? Steps{nest} : arranged;
  }

  /// The nest with its loops cut at their pivots, if that leaves no innermost one serial.
  [[nodiscard]] Steps free_from_pivots(const Step& nest) const {
    Steps pieces = poly::cut_at_pivots(nest);
    for (Step& piece : pieces)
      classify_source(Model(context_, graph_, piece, Model::Grain::Steps), std::get<For>(piece));
    bool is_free = true;
    for_each_step(pieces, [&](const Step& step) {
      const auto* loop = std::get_if<For>(&step);
      is_free &= loop == nullptr || loop->order != LoopOrder::Serial || has_loops(loop->body);
    });
    return is_free ? pieces : Steps();
  }

  /// Classifies the loops that the model has taken apart, as they stand.
  void classify_source(const Model& model, For& outermost) const {
    std::set<const For*> loops{&outermost};
    for (const poly::Statement& statement : model.statements())
      loops.insert(statement.loops.begin(), statement.loops.end());
    const auto mark = [&](For& loop) { model.classify(model.trips_down_to(loop), loop); };
    const std::function<void(Steps&)> descend = [&](Steps& steps) {
      for (Step& step : steps) {
        if (auto* loop = std::get_if<For>(&step); loop != nullptr && loops.contains(loop)) {
          mark(*loop);
          descend(loop->body);
        } else if (auto* branch = std::get_if<Branch>(&step)) {
          descend(branch->taken);
          descend(branch->otherwise);
        }
      }
    };
    // Bounds that cannot be modelled leave the loop inside one statement.
    if (model.statements().size() == 1 && model.statements()[0].loops.empty()) {
      outermost.obstacle = "its bounds cannot be analysed";
      return;
    }
    mark(outermost);
    descend(outermost.body);
  }

  /// The combiner of an array that the steps use only to accumulate into, and otherwise Replace.
  [[nodiscard]] Combiner combiner_of(StageId array, const Steps& steps) const {
    std::set<Combiner> found;
    for_each_step(steps, [&](const Step& step) {
      Exprs roots = expressions_of(step);
      if (const auto* assign = std::get_if<Assign>(&step);
          assign != nullptr && assign->array == array) {
        const auto accumulation = as_accumulation(graph_, *assign);
        found.insert(accumulation ? accumulation->combiner : Combiner::Replace);
        if (accumulation) roots.back() = accumulation->term;
      }
      if (std::ranges::count(find_all(roots, Op::Read), array, stage_of) > 0)
        found.insert(Combiner::Replace);
    });
    return found.size() == 1 ? *found.begin() : Combiner::Replace;
  }

  [[nodiscard]] bool can_share_totals(const For& loop) const {
    return loop.order == LoopOrder::Reducing && loop.bindings.empty() &&
           std::ranges::all_of(loop.totals, [&](StageId id) {
             const Expr elements = product(pool_, graph_[id].shape());
             return elements->range.max <= (has_loops(loop.body) ? kMostPrivateElements : 256) &&
                    static_cast<double>(elements->range.max * pieces_of(loop)) * 8 <
                        estimate_work(loop.body) * estimate_trips(loop) &&
                    combiner_of(id, loop.body) != Combiner::Replace;
           });
  }

  /// Decided by the shapes alone, so that sums do not depend on the number of threads.
  [[nodiscard]] std::int64_t pieces_of(const For& loop) const {
    return static_cast<std::int64_t>(
        std::clamp(estimate_trips(loop), 2.0, is_for_gpu_ ? 2048.0 : 64.0));
  }

  StageId add_array(StageId model, Exprs shape) {
    Stage array{StageKind::Variable, graph_[model].dtype, std::move(shape)};
    array.rank = static_cast<int>(array.extents.size());
    array.name = graph_[model].name;
    return graph_.append(std::move(array));
  }

  /// Loops over the elements of an array.
  [[nodiscard]] Step for_each_element(StageId array, const Location& location,
                                      const std::function<Assign(const Exprs&)>& assign) const {
    Exprs indices;
    for (Expr extent : graph_[array].shape())
      indices.push_back(pool_.ranged("element", pool_.index(0), extent));
    Step step = assign(indices);
    for (std::size_t axis = indices.size(); axis-- > 0;)
      step = For{indices[axis], {std::move(step)}, {}, location, LoopOrder::Independent};
    return step;
  }

  /// Cuts a loop into independent pieces with totals of their own, and then combines those in
  /// order.
  Steps share_totals(const For& loop) {
    const std::int64_t count = pieces_of(loop);
    const Location& where = loop.location;
    For pieces{pool_.ranged("piece", pool_.index(0), pool_.index(count)),
               {},
               {},
               where,
               LoopOrder::Independent};
    For gather{pool_.ranged("piece", pool_.index(0), pool_.index(count)),
               {},
               {},
               where,
               LoopOrder::Serial,
               {},
               "it combines the pieces' totals"};
    Steps result;
    Steps handing_over;
    std::map<StageId, StageId> own_totals;
    for (const StageId id : loop.totals) {
      const Combiner combiner = combiner_of(id, loop.body);
      Exprs shape = graph_[id].extents;
      const StageId own = own_totals[id] = add_array(id, shape);
      shape.insert(shape.begin(), pool_.index(count));
      const StageId all = add_array(id, shape);
      const auto within = [](const For& piece, Exprs indices) {
        indices.insert(indices.begin(), piece.variable);
        return indices;
      };
      result.emplace_back(Declare{all});
      pieces.body.emplace_back(Declare{own});
      pieces.body.push_back(for_each_element(id, where, [&](const Exprs& at) {
        return Assign{own, at, identity(pool_, combiner, graph_[id].dtype), where};
      }));
      handing_over.push_back(for_each_element(id, where, [&](const Exprs& at) {
        return Assign{all, within(pieces, at), graph_.read(own, at), where};
      }));
      gather.body.push_back(for_each_element(id, where, [&](const Exprs& at) {
        return Assign{id, at,
                      combine(combiner, graph_.read(id, at), graph_.read(all, within(gather, at))),
                      where};
      }));
    }
    const Expr length = ceil_div(max(loop.end() - loop.begin(), 0), count);
    const Expr begin = loop.begin() + pieces.variable * length;
    For piece = loop;
    piece.variable =
        pool_.ranged(pool_.info(loop.variable).name, begin, min(begin + length, loop.end()));
    piece.body = substituted(loop.body, {{loop.variable, piece.variable}}, own_totals);
    piece.totals.clear();
    for (const auto& [id, own] : own_totals) piece.totals.insert(own);
    pieces.body.emplace_back(std::move(piece));
    std::ranges::move(handing_over, std::back_inserter(pieces.body));
    result.insert(result.end(), {std::move(pieces), std::move(gather)});
    return result;
  }

  Graph& graph_;
  ExprPool& pool_;
  LoopTiles tiles_;
  bool is_for_gpu_;
  poly::Context context_;
};

}  // namespace

Graph schedule_loops(Graph part, const LoopTiles& tiles, bool is_for_gpu) {
  Script script = *part.scripts[0];
  script.steps = LoopScheduler(part, tiles, is_for_gpu).schedule(std::move(script.steps), true, 1);
  poly::carry_recurrences(part, script.steps);
  part.scripts = {std::make_shared<Script>(std::move(script))};
  return part;
}

}  // namespace opsmith
