#include "grad/invert.h"

#include <algorithm>
#include <map>

#include "grad/tables.h"
#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/prove.h"
#include "ir/tape.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

bool is_at_least(Expr a, Expr b) { return is_nonnegative(Polynomial(a) - Polynomial(b)); }
bool is_at_least(Expr a, int b) { return is_at_least(a, like(a, b)); }

/// An unknown in an equation, counted from its far end if its coefficient is negative.
struct Digit {
  Expr variable;
  Expr weight;  ///< Not negative.
  bool is_reversed = false;

  [[nodiscard]] Expr extent() const { return extent_of(variable); }
  /// Turns a value of the variable into one of the digit, and back.
  [[nodiscard]] Expr oriented(Expr value) const {
    return is_reversed ? extent() - 1 - value : value;
  }
};

/// The weighted sum of the digits, lightest first, is `total`, which has no unknown.
struct Linear {
  std::vector<Digit> digits;
  Expr total;

  /// Whether the weights from this digit on are multiples of its own.
  [[nodiscard]] bool has_radix_at(std::size_t first) const {
    const Expr radix = digits[first].weight;
    return !radix.is(1) &&
           std::all_of(digits.begin() + static_cast<int>(first), digits.end(), [&](const Digit& d) {
             return d.weight == radix || floor_div(d.weight, radix) * radix == d.weight;
           });
  }

  /// What is zero if the digits from this one on, over its weight, add up to `value`.
  [[nodiscard]] Expr quotient_equation(std::size_t first, Expr value) const {
    const Expr radix = digits[first].weight;
    for (const Digit& digit : std::span(digits).subspan(first)) {
      const Expr unit = digit.oriented(digit.variable);
      value = value - (digit.weight == radix ? unit : floor_div(digit.weight, radix) * unit);
    }
    return value;
  }
};

class Solver {
 public:
  Solver(const Exprs& domain, Exprs targets) : targets_(std::move(targets)) {
    std::ranges::copy_if(domain, std::back_inserter(inverse_.free),
                         [](Expr axis) { return axis.op() == Op::Var; });
  }

  Inverse solve(const Exprs& indices) {
    Rewriter linearise = rewriter_of(
        kHasLocal, [&](Expr node, Exprs args) { return without_division(node, std::move(args)); });
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      const Expr index = indices[axis];
      if (is_looked_up(index)) {
        inverse_.unsolved.push_back(eq(index, targets_[axis]));
      } else {
        const Expr linear = linearise(index);
        equations_.push_back(linear - targets_[axis]);
      }
    }
    // An exact step leaves no choice, so all of those come before any that does.
    while (step(&Solver::solve_exactly) || step(&Solver::solve_for_longest)) {
    }
    for (Expr equation : equations_) {
      const bool is_solved = used_in(equation, inverse_.free).empty();
      (is_solved ? inverse_.conditions : inverse_.unsolved).push_back(eq(equation, 0));
    }
    return std::move(inverse_);
  }

 private:
  static bool is_looked_up(Expr index) {
    const Exprs parts = post_order({&index, 1}, [](Expr e) { return contains(e, kHasLocal); });
    return std::ranges::any_of(parts,
                               [](Expr e) { return e.op() == Op::Read || e.op() == Op::Check; });
  }

  Expr new_unknown(Expr extent) {
    const Expr unknown = new_axis(extent);
    if (unknown.op() == Op::Var) inverse_.free.push_back(unknown);
    return unknown;
  }

  /// Makes unknowns of a quotient and its remainder, tied by one more equation.
  Expr without_division(Expr node, Exprs args) {
    const bool divides =
        (node.op() == Op::FloorDiv || node.op() == Op::Mod) && node.dtype() == DType::Index;
    const std::optional<Bounds> bounds = divides && is_uniform(args[1]) && is_at_least(args[1], 1)
                                             ? bounds_of(args[0])
                                             : std::nullopt;
    if (!bounds) return rebuild(node, std::move(args));
    auto& [quotient, remainder] = divisions_[{args[0], args[1]}];
    if (!quotient) {
      const Expr first = floor_div(bounds->least, args[1]);
      quotient = first + new_unknown(max(floor_div(bounds->greatest, args[1]) - first + 1, 0));
      remainder = new_unknown(args[1]);
      equations_.push_back(quotient * args[1] + remainder - args[0]);
    }
    return node.op() == Op::FloorDiv ? quotient : remainder;
  }

  [[nodiscard]] std::optional<Linear> as_linear(Expr equation) const {
    std::vector<Digit> digits;
    for (Expr variable : used_in(equation, inverse_.free)) {
      const std::optional<Affine> affine = as_affine(equation, variable);
      if (!affine || !is_uniform(affine->step)) return std::nullopt;
      const bool is_reversed = !is_at_least(affine->step, 0);
      const Expr weight = is_reversed ? -affine->step : affine->step;
      if (!is_at_least(weight, 0)) return std::nullopt;
      digits.push_back({variable, weight, is_reversed});
      equation = is_reversed ? affine->base - weight * (extent_of(variable) - 1) : affine->base;
    }
    if (digits.empty()) return std::nullopt;
    std::ranges::stable_sort(digits, {}, [](const Digit& digit) { return estimate(digit.weight); });
    return Linear{std::move(digits), -equation};
  }

  /// Applies a method to the first equation that it suits.
  bool step(bool (Solver::*method)(Expr&, const Linear&)) {
    return std::ranges::any_of(equations_, [&](Expr& equation) {
      const std::optional<Linear> linear = as_linear(equation);
      return linear && (this->*method)(equation, *linear);
    });
  }

  /// Takes the lowest digit off a number in mixed radix, as the index of a reshape is.
  bool solve_exactly(Expr& equation, const Linear& linear) {
    const auto& [digits, total] = linear;
    const Digit& lowest = digits[0];
    if (digits.size() == 1) return pivot(equation, linear, lowest);
    if (linear.has_radix_at(0) && is_at_least(lowest.weight, 1)) {
      inverse_.conditions.push_back(eq(total % lowest.weight, 0));
      equation = linear.quotient_equation(0, floor_div(total, lowest.weight));
      return true;
    }
    const Expr radix = digits[1].weight;
    if (!lowest.weight.is(1) || !linear.has_radix_at(1) || !is_at_least(radix, lowest.extent()))
      return false;
    equation = linear.quotient_equation(1, floor_div(total, radix));
    assign(lowest, total % radix);
    return true;
  }

  /// Where windows overlap, solves for the place and leaves the taps free.
  bool solve_for_longest(Expr& equation, const Linear& linear) {
    const auto& [digits, total] = linear;
    if (digits.size() == 1) return false;
    // Solving for any other would bring a division into the equations that remain.
    const auto keeps_linear = [&](const Digit& digit) {
      const auto has_it = [&](Expr e) { return depends_on(e, digit.variable); };
      return digit.weight.is(1) || std::ranges::count_if(equations_, has_it) == 1;
    };
    const Digit& longest = *std::ranges::max_element(digits, {}, [&](const Digit& digit) {
      return std::pair(keeps_linear(digit), estimate(digit.extent()));
    });
    const Digit& taps = digits[0];
    const Expr stride = digits[1].weight;
    if (&longest == &taps || !taps.weight.is(1) || !stride.as_int() || !linear.has_radix_at(1))
      return pivot(equation, linear, longest);
    // Of a strided window's taps, only every so many land on one element.
    for (Expr target : used_in(total, targets_)) inverse_.phases.emplace_back(target, stride);
    const Expr round = new_unknown(ceil_div(taps.extent(), stride->payload));
    equation = linear.quotient_equation(1, floor_div(total, stride) - round);
    assign(taps, round * stride + total % stride);
    return true;
  }

  bool pivot(Expr& equation, const Linear& linear, const Digit& chosen) {
    if (!is_at_least(chosen.weight, 1)) return false;
    Expr rest = linear.total;
    for (const Digit& digit : linear.digits) {
      if (&digit != &chosen) rest = rest - digit.weight * digit.oriented(digit.variable);
    }
    equation = like(equation, 0);
    inverse_.conditions.push_back(eq(rest % chosen.weight, 0));
    assign(chosen, floor_div(rest, chosen.weight));
    return true;
  }

  void assign(const Digit& digit, Expr value) {
    value = digit.oriented(value);
    Rewriter replace = substituter({{digit.variable, value}});
    for (Expr& equation : equations_) equation = replace(equation);
    inverse_.conditions = replace(inverse_.conditions);
    for (auto& [variable, solution] : inverse_.solved) solution = replace(solution);
    inverse_.solved.emplace_back(digit.variable, value);
    std::erase(inverse_.free, digit.variable);
  }

  Exprs targets_;
  Exprs equations_;  ///< Each is zero.
  Inverse inverse_;
  std::map<std::pair<Expr, Expr>, std::pair<Expr, Expr>> divisions_;
};

std::optional<Bounds> atom_bounds(Expr atom) {
  constexpr std::int64_t kWidest = std::int64_t{1} << 31;
  if (is_uniform(atom)) return Bounds{atom, atom};
  if (atom.op() == Op::Var) return Bounds{like(atom, 0), extent_of(atom) - 1};
  // Any wider is the range of a symbolic size, which says nothing of use.
  if (!atom->range.within(-kWidest, kWidest)) return std::nullopt;
  return Bounds{like(atom, atom->range.min), like(atom, atom->range.max)};
}

}  // namespace

Inverse invert(const Exprs& domain, const Exprs& indices, const Exprs& targets) {
  return Solver(domain, targets).solve(indices);
}

std::optional<Bounds> bounds_of(Expr index) {
  Bounds total{like(index, 0), like(index, 0)};
  const Polynomial polynomial(index);
  for (const auto& [monomial, coefficient] : polynomial.terms()) {
    Bounds term{like(index, coefficient), like(index, coefficient)};
    for (Expr atom : monomial) {
      const std::optional<Bounds> factor = atom_bounds(atom);
      if (!factor || (monomial.size() > 1 && !is_at_least(factor->least, 0))) return std::nullopt;
      term = {term.least * factor->least, term.greatest * factor->greatest};
    }
    if (coefficient < 0) std::swap(term.least, term.greatest);
    total = {total.least + term.least, total.greatest + term.greatest};
  }
  return total;
}

}  // namespace opsmith
