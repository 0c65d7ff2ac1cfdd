// Scatters that apply their updates in order, and so give the same result at every run.
#include <algorithm>

#include "gpu/threads.h"
#include "graph/updates.h"

namespace opsmith::gpu {
namespace {

/// With fewer updates than this in each thread's loop, a list would only add launches.
constexpr double kFewUpdates = 256;
constexpr double kEnoughThreads = 1 << 10;
/// A list with more than one in this many of all the updates is quicker to find than to sort.
constexpr int kCrowdedShare = 256;
constexpr int kLinkBytes = 8;

class ScatterLowering {
 public:
  ScatterLowering(Context& context, const Group& group)
      : context_(context),
        pool_(context.pool()),
        stage_(context.graph[group.members[0].stage]),
        point_(group.members[0].point),
        place_(context.placements[group.members[0].stage]),
        is_in_place_(scatters_in_place(context.graph, stage_)),
        always_(pool_.boolean(true)),
        condition_(evaluate(stage_.condition)),
        value_(evaluate(stage_.value)) {
    for (Expr target : stage_.targets) targets_.push_back(evaluate(target));
  }

  void lower() {
    const std::span<const Expr> cell = std::span(point_).first(stage_.rank);
    if (!is_in_place_) {
      lower_points(context_, pick(point_, context_.layouts.storage_order(stage_)),
                   {{place_.buffer, place_.offset(cell), evaluate(stage_.initial), always_}});
    }
    std::vector<int> free;
    std::vector<int> ordered;
    for (const int axis : loop_axes(stage_))
      (is_reorderable(stage_, axis) ? free : ordered).push_back(axis);
    if (count_points(stage_, ordered, context_.sizes) <= kFewUpdates ||
        count_points(stage_, free, context_.sizes) >= kEnoughThreads)
      return lower_in_turn({pool_, pick(point_, free)}, {pool_, pick(point_, ordered)});
    lower_by_lists();
  }

 private:
  [[nodiscard]] Expr evaluate(Expr e) const {
    return context_.placements.evaluate(stage_, e, point_);
  }

  void update(const ExprMap& point, Thread& outside) const {
    Rewriter move = substituter(point);
    Thread thread = outside.within(outside.block());
    thread.when(thread.value(move(condition_)), [&](Thread& inside) {
      const Expr offset = place_.offset(inside.values(move(targets_)));
      const Expr old = load(stage_.dtype, place_.buffer, offset, always_);
      inside.store({{place_.buffer, offset, combine(stage_.combiner, old, move(value_)), always_}});
    });
  }

  void lower_in_turn(const Space& free, const Space& ordered) {
    context_.launch_each(free.count, "each thread applies the updates of its slice in order",
                         [&](Expr slice, Thread& thread) {
                           thread.repeat(ordered.count, [&](Expr number, Thread& step) {
                             ExprMap point;
                             free.locate(slice, point);
                             ordered.locate(number, point);
                             update(point, step);
                           });
                         });
  }

  /// Links the updates that share a target, in whatever order they arrive, sorts each list, and
  /// then has one thread for each list and each element of a slice apply them.
  void lower_by_lists() {
    Exprs listed;
    Exprs sliced;
    for (Expr variable : pick(point_, loop_axes(stage_))) {
      const auto decides = [&](Expr e) { return e != variable && depends_on(e, variable); };
      const bool is_slice = std::ranges::count(targets_, variable) == 1 && !decides(condition_) &&
                            std::ranges::none_of(targets_, decides);
      (is_slice ? sliced : listed).push_back(variable);
    }
    const Space updates(pool_, listed);
    const Space slice(pool_, sliced);
    Expr key = pool_.index(0);
    Expr keys = pool_.index(1);
    for (int axis = 0; axis < stage_.rank; ++axis) {
      if (std::ranges::count(sliced, targets_[axis]) > 0) continue;
      key = key * stage_.extents[axis] + targets_[axis];
      keys = keys * stage_.extents[axis];
    }
    MemoryPlan& arena = context_.builder.arena;
    heads_ = arena.acquire("heads", DType::I64, {keys});
    links_ = arena.acquire("links", DType::I64, {updates.count});
    keys_ = arena.acquire("keys", DType::I64, {updates.count});
    const Expr none = pool_.integer(DType::I64, -1);
    const Expr each = pool_.ranged("key", pool_.index(0), keys);
    lower_points(context_, {each}, {{heads_, each * kLinkBytes, none, always_}});

    context_.launch_each(
        updates.count, "links the updates that share a target", [&](Expr number, Thread& thread) {
          ExprMap point;
          updates.locate(number, point);
          thread.store({{keys_, number * kLinkBytes, none, always_}});
          thread.when(thread.value(substitute(condition_, point)), [&](Thread& inside) {
            const Expr own =
                inside.value(require_checks(substitute(key, point), substituter(point)(targets_)));
            const Expr next = pool_.variable(DType::I64, {"next"});
            inside.block().emplace_back(Cooperate{Cooperate::Kind::Exchange,
                                                  {next},
                                                  {own * kLinkBytes, cast(DType::I64, number)},
                                                  heads_});
            inside.store({{keys_, number * kLinkBytes, cast(DType::I64, own), always_},
                          {links_, number * kLinkBytes, next, always_}});
          });
        });
    context_.launch_each(keys, "sorts each list", [&](Expr own, Thread& thread) {
      order_list(cast(DType::I64, own), updates.count, thread);
    });
    context_.launch_each(
        updates.count * slice.count, "applies each list in order",
        [&](Expr position, Thread& thread) {
          const Expr number = cast(DType::I64, floor_div(position, slice.count));
          const Expr own = thread.value(entry(keys_, number));
          thread.when(le(0, own), [&](Thread& listed_thread) {
            const Expr is_first = eq(listed_thread.value(entry(heads_, own)), number);
            walk(select(is_first, number, none), listed_thread, [&](Expr next, Thread& step) {
              ExprMap point;
              slice.locate(position % slice.count, point);
              updates.locate(step.name(cast(DType::Index, next), updates.count), point);
              update(point, step);
              return always_;
            });
          });
        });
    for (const int buffer : {heads_, links_, keys_}) arena.release(buffer);
  }

  [[nodiscard]] Expr entry(int buffer, Expr index) const {
    return load(DType::I64, buffer, cast(DType::Index, index) * kLinkBytes, always_);
  }

  void set_entry(int buffer, Expr index, Expr value, Thread& thread) const {
    thread.when(le(0, index), [&](Thread& inside) {
      inside.store({{buffer, cast(DType::Index, index) * kLinkBytes, value, always_}});
    });
  }

  /// Runs `body` for as long as `holds` does.
  void repeat_while(Thread& thread, const std::function<Expr(Thread&)>& holds,
                    const std::function<void(Thread&)>& body) {
    Scope scope{labels_++, true, {}};
    Thread inside = thread.within(scope.body);
    inside.when(~holds(inside),
                [&](Thread& done) { done.block().emplace_back(Leave{scope.label}); });
    body(inside);
    thread.block().emplace_back(std::move(scope));
  }

  /// Visits a list from `first` for as long as `visit` gives true. Returns where it stopped, or -1.
  Expr walk(Expr first, Thread& thread, const std::function<Expr(Expr, Thread&)>& visit) {
    const int cursor = thread.new_register(first);
    const int goes_on = thread.new_register(always_);
    repeat_while(
        thread, [&](Thread& at) { return le(0, at.get(cursor)) & at.get(goes_on); },
        [&](Thread& step) {
          const Expr number = step.get(cursor);
          step.set(cursor, step.value(entry(links_, number)));
          step.set(goes_on, visit(number, step));
        });
    return thread.get(cursor);
  }

  /// What follows the first `count` of a list, or -1.
  Expr skip(Expr first, Expr count, Thread& thread) {
    const int left = thread.new_register(count);
    return walk(first, thread, [&](Expr /*number*/, Thread& step) {
      step.set(left, step.get(left) - 1);
      return lt(0, step.get(left));
    });
  }

  /// Relinks a list in rising order.
  void order_list(Expr key, Expr count, Thread& thread) {
    const int head = thread.new_register(thread.value(entry(heads_, key)));
    const Expr most = cast(DType::I64, floor_div(count, kCrowdedShare)) + 1;
    const Expr is_crowded = le(0, skip(thread.get(head), most, thread));
    thread.when(is_crowded, [&](Thread& inside) {
      inside.set(head, like(key, -1));
      inside.repeat(count, [&](Expr from_end, Thread& step) {
        const Expr number = cast(DType::I64, count - 1 - from_end);
        step.when(eq(step.value(entry(keys_, number)), key), [&](Thread& hit) {
          set_entry(links_, number, hit.get(head), hit);
          hit.set(head, number);
        });
      });
    });
    const int sorted = thread.new_register(like(key, 1));
    repeat_while(
        thread,
        [&](Thread& at) {
          return le(0, skip(select(is_crowded, like(key, -1), at.get(head)), at.get(sorted), at));
        },
        [&](Thread& pass) {
          merge_runs(head, pass.get(sorted), pass);
          pass.set(sorted, pass.get(sorted) * 2);
        });
    set_entry(heads_, key, thread.get(head), thread);
  }

  /// Merges each two sorted runs of this length, in the list that starts at the register `head`.
  void merge_runs(int head, Expr length, Thread& thread) {
    const Expr none = like(length, -1);
    const int rest = thread.new_register(thread.get(head));
    const int tail = thread.new_register(none);
    const auto merge_two = [&](Thread& pair) {
      const Expr middle = skip(pair.get(rest), length, pair);
      const Expr end = skip(middle, length, pair);
      const int left = pair.new_register(pair.get(rest));
      const int right = pair.new_register(middle);
      const auto take_least = [&](Thread& step) {
        const Expr a = step.get(left);
        const Expr b = step.get(right);
        const Expr takes_left = ne(a, middle) & (eq(b, end) | lt(a, b));
        const Expr taken = select(takes_left, a, b);
        const Expr next = step.value(entry(links_, taken));
        step.set(left, select(takes_left, next, a));
        step.set(right, select(takes_left, b, next));
        set_entry(links_, step.get(tail), taken, step);
        step.set(head, select(lt(step.get(tail), 0), taken, step.get(head)));
        step.set(tail, taken);
      };
      repeat_while(
          pair, [&](Thread& at) { return ne(at.get(left), middle) | ne(at.get(right), end); },
          take_least);
      pair.set(rest, end);
    };
    repeat_while(thread, [&](Thread& at) { return le(0, at.get(rest)); }, merge_two);
    set_entry(links_, thread.get(tail), none, thread);
  }

  Context& context_;
  ExprPool& pool_;
  const Stage& stage_;
  const Exprs& point_;
  Placement place_;
  bool is_in_place_;
  Expr always_;
  Expr condition_;
  Expr value_;
  Exprs targets_;
  int heads_ = -1;
  int links_ = -1;
  int keys_ = -1;
  int labels_ = 0;
};

}  // namespace

void lower_scatter(Context& context, const Group& group) {
  ScatterLowering(context, group).lower();
}

}  // namespace opsmith::gpu
