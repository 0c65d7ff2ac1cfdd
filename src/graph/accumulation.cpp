#include "graph/accumulation.h"

#include <algorithm>

#include "ir/build.h"

namespace opsmith {
namespace {

class AccumulationFinder {
 public:
  explicit AccumulationFinder(const Assign& assign) : assign_(assign) {}

  /// A null term, with Replace, stands for the element alone.
  [[nodiscard]] std::optional<Accumulation> find(Expr e, int depth = 16) const {
    if (is_element(e.op() == Op::Cast ? e.arg(0) : e)) {
      if (e.op() == Op::Cast && !widens(e.arg(0).dtype(), e.dtype())) return std::nullopt;
      return Accumulation{Combiner::Replace, {}};
    }
    if (depth == 0 || !uses_element(e)) return std::nullopt;
    if (e.op() == Op::Select) return find_in_choice(e, depth);
    if (e.op() == Op::Cast && widens(e.dtype(), e.arg(0).dtype())) {
      const auto wide = find(e.arg(0), depth - 1);
      if (!wide || wide->combiner != Combiner::Sum) return std::nullopt;
      return Accumulation{Combiner::Sum, cast(e.dtype(), wide->term)};
    }
    const Combiner combiner = combiner_of(e);
    if (combiner == Combiner::Replace) return std::nullopt;
    const bool is_first = uses_element(e.arg(0));
    Expr term = e.arg(is_first ? 1 : 0);
    if (uses_element(term) || (e.op() == Op::Sub && !is_first)) return std::nullopt;
    if (e.op() == Op::Sub) term = term.op() == Op::Mul ? -term.arg(0) * term.arg(1) : -term;
    const auto rest = find(e.arg(is_first ? 0 : 1), depth - 1);
    if (!rest || (rest->term && rest->combiner != combiner)) return std::nullopt;
    return Accumulation{combiner, rest->term ? combine(combiner, rest->term, term) : term};
  }

 private:
  /// Whether a sum may be taken in the narrow type instead.
  static bool widens(DType narrow, DType wide) {
    return (narrow == DType::F32 && wide == DType::F64) ||
           (is_integer(narrow) && is_integer(wide) && size_of(narrow) <= size_of(wide));
  }

  static Combiner combiner_of(Expr e) {
    const bool is_logical = e.dtype() == DType::Bool;
    switch (e.op()) {
      case Op::Add:
      case Op::Sub: return Combiner::Sum;
      case Op::Mul: return Combiner::Product;
      case Op::Min: return Combiner::Min;
      case Op::Max: return Combiner::Max;
      case Op::Or: return is_logical ? Combiner::Sum : Combiner::Replace;
      case Op::And: return is_logical ? Combiner::Product : Combiner::Replace;
      default: return Combiner::Replace;
    }
  }

  [[nodiscard]] std::optional<Accumulation> find_in_choice(Expr e, int depth) const {
    const Expr condition = e.arg(0);
    if (uses_element(condition)) {
      // Python's max and min, which pass over a NaN.
      const Expr term = e.arg(1);
      const Expr element = e.arg(2);
      if (!is_element(element) || uses_element(term) || is_half(e.dtype())) return std::nullopt;
      if (condition != lt(element, term) && condition != lt(term, element)) return std::nullopt;
      const Combiner combiner = condition == lt(element, term) ? Combiner::Max : Combiner::Min;
      if (!is_float(e.dtype())) return Accumulation{combiner, term};
      return Accumulation{combiner,
                          select(eq(term, term), term, identity(e.pool(), combiner, e.dtype()))};
    }
    const auto a = find(e.arg(1), depth - 1);
    const auto b = find(e.arg(2), depth - 1);
    if (!a || !b || (!a->term && !b->term) || (a->term && b->term && a->combiner != b->combiner))
      return std::nullopt;
    const Combiner combiner = a->term ? a->combiner : b->combiner;
    const Expr neutral = identity(e.pool(), combiner, e.dtype());
    return Accumulation{
        combiner, select(condition, a->term ? a->term : neutral, b->term ? b->term : neutral)};
  }

  [[nodiscard]] bool is_element(Expr e) const {
    return e.op() == Op::Read && stage_of(e) == assign_.array &&
           std::ranges::equal(indices_of(e), assign_.indices);
  }

  [[nodiscard]] bool uses_element(Expr e) const {
    return std::ranges::any_of(find_all({&e, 1}, Op::Read), [&](Expr x) { return is_element(x); });
  }

  const Assign& assign_;
};

}  // namespace

std::optional<Accumulation> as_accumulation(const Graph& graph, const Assign& assign) {
  const auto found = AccumulationFinder(assign).find(assign.value);
  const bool is_plain = found && found->term && found->term.dtype() == graph[assign.array].dtype;
  return is_plain ? found : std::nullopt;
}

}  // namespace opsmith
