#include "ir/index_algebra.h"

#include <algorithm>
#include <numeric>

#include "ir/polynomial.h"
#include "ir/prove.h"

namespace opsmith {
namespace {

struct Division {
  Polynomial quotient;
  Polynomial remainder;
};

class IndexAlgebra {
 public:
  explicit IndexAlgebra(ExprPool& pool) : pool_(pool) {}

  Expr apply(Op op, Expr left, Expr right) {
    const Polynomial a(left);
    const Polynomial b(right);
    switch (op) {
      case Op::Add: return finish(a + b);
      case Op::Sub: return finish(a - b);
      case Op::Mul: return finish(a * b);
      case Op::FloorDiv: return finish(divide(a, b).quotient);
      case Op::Mod: return finish(divide(a, b).remainder);
      case Op::Lt: return is_positive(b - a);
      case Op::Le: return is_positive(b - a + 1);
      case Op::Eq:
      case Op::Ne: return compare_with_zero(op, a - b);
      default:
        if (is_nonnegative(b - a)) return op == Op::Min ? left : right;
        if (is_nonnegative(a - b)) return op == Op::Min ? right : left;
        return pool_.intern(op, DType::Index, {std::min(left, right), std::max(left, right)});
    }
  }

 private:
  Polynomial atom(Op op, const Polynomial& a, const Polynomial& b) {
    return {{pool_.intern(op, DType::Index, {a.to_expr(pool_), b.to_expr(pool_)})}, 1};
  }

  static Expr as_atom(const Polynomial& p) {
    if (p.terms().size() != 1) return {};
    const auto& [monomial, coefficient] = *p.terms().begin();
    return coefficient == 1 && monomial.size() == 1 ? monomial[0] : Expr();
  }

  static bool is_below(const Polynomial& x, const Polynomial& limit) {
    return is_nonnegative(x) && is_nonnegative(limit - x - 1);
  }

  Division divide(const Polynomial& x, const Polynomial& d) {
    if (d.is_zero() || x.is_zero()) return {};
    if (is_below(x, d)) return {0, x};
    const bool positive = is_nonnegative(d - 1);
    if (d.terms().size() > 1) return divide_by_sum(x, d, positive);
    const auto& [monomial, coefficient] = *d.terms().begin();
    if (coefficient < 0 || !is_nonnegative(d)) return opaque(x, d);

    auto [whole, rest] = x.divide(monomial, coefficient);
    if (monomial.empty()) {
      const std::int64_t carried = floor_div(rest.coefficient({}), coefficient);
      whole += carried;
      rest += -carried * coefficient;
    }
    // A remainder that fits below the divisor also shows that the divisor is not zero.
    for (const int carry : {0, -1, 1}) {
      if (is_below(rest - d * carry, d)) return {whole + carry, rest - d * carry};
    }
    if (!positive) return opaque(x, d);
    const Division parts = divide_rest(rest, monomial, coefficient);
    return {whole + parts.quotient, parts.remainder};
  }

  /// Long division by the leading term, as when a reshape has an extent of n - 1.
  Division divide_by_sum(const Polynomial& x, const Polynomial& d, bool positive) {
    const auto& [monomial, coefficient] = *std::ranges::max_element(
        d.terms(), {}, [](const auto& term) { return term.first.size(); });
    const Polynomial whole = x.divide(monomial, coefficient).first;
    const Polynomial rest = x - whole * d;
    if ((positive && rest.is_zero()) || is_below(rest, d)) return {whole, rest};
    return opaque(x, d);
  }

  /// Divides by a positive single term that divides no term of x.
  Division divide_rest(const Polynomial& x, const Polynomial::Monomial& monomial,
                       std::int64_t coefficient) {
    const Polynomial d(monomial, coefficient);
    if (const Interval range = x.range(); monomial.empty() && range.bounded()) {
      const std::int64_t quotient = floor_div(range.min, coefficient);
      if (quotient == floor_div(range.max, coefficient)) return {quotient, x - d * quotient};
    }
    // (g * high + low) // (g * e) is high // e when low is below g.
    for (const auto& [atoms, factor] : x.terms()) {
      Polynomial::Monomial shared;
      std::ranges::set_intersection(atoms, monomial, std::back_inserter(shared));
      const std::int64_t common = std::gcd(factor, coefficient);
      const Polynomial g(shared, common);
      if (atoms.empty() || g == 1) continue;
      auto [high, low] = x.divide(shared, common);
      if (shared.empty()) {
        const std::int64_t carried = floor_div(low.coefficient({}), common);
        high += carried;
        low += -carried * common;
      }
      if (!is_below(low, g)) continue;
      const Division inner = divide(high, d.divide(shared, common).first);
      return {inner.quotient, inner.remainder * g + low};
    }
    return divide_nested(x, monomial, coefficient);
  }

  Division divide_nested(const Polynomial& x, const Polynomial::Monomial& monomial,
                         std::int64_t coefficient) {
    const Polynomial d(monomial, coefficient);
    Division parts = opaque(x, d);
    const Expr inner = as_atom(x);
    if (!inner || (inner.op() != Op::FloorDiv && inner.op() != Op::Mod)) return parts;
    const Polynomial y(inner.arg(0));
    const Polynomial e(inner.arg(1));
    if (!is_nonnegative(e - 1)) return parts;
    if (inner.op() == Op::FloorDiv) {
      if (bound_operation(Op::Mul, e.range(), Interval::point(coefficient)).bounded()) {
        parts.quotient = divide(y, e * d).quotient;
      }
    } else if (const auto [times, left] = e.divide(monomial, coefficient); left.is_zero()) {
      const Division outer = divide(y, d);
      parts = {divide(outer.quotient, times).remainder, outer.remainder};
    }
    return parts;
  }

  Division opaque(const Polynomial& x, const Polynomial& d) {
    return {atom(Op::FloorDiv, x, d), atom(Op::Mod, x, d)};
  }

  /// Puts d * (x // d) + x % d back together as x, once. That is what makes the address of a
  /// reshaped array linear again.
  bool recombine(Polynomial& p) {
    for (const auto& [monomial, coefficient] : p.terms()) {
      for (Expr remainder : monomial) {
        if (remainder.op() != Op::Mod) continue;
        const Polynomial x(remainder.arg(0));
        const Polynomial d(remainder.arg(1));
        if (!is_nonnegative(d - 1)) continue;
        const Polynomial term(monomial, coefficient);
        const Polynomial scale = term.divide({remainder}, 1).first;
        const Polynomial multiple = scale * d * divide(x, d).quotient;
        const auto present = [&](const auto& wanted) {
          return wanted.first.empty() || p.coefficient(wanted.first) == wanted.second;
        };
        if (multiple.as_int() || !std::ranges::all_of(multiple.terms(), present)) continue;
        p = p - term - multiple + scale * x;
        return true;
      }
    }
    return false;
  }

  Expr finish(Polynomial p) {
    while (p.terms().size() > 1 && recombine(p)) {
    }
    return p.to_expr(pool_);
  }

  /// Compares the terms of p that are subtracted with those that are added.
  Expr comparison(Op op, const Polynomial& p) {
    Polynomial added;
    for (const auto& [monomial, coefficient] : p.terms()) {
      if (coefficient > 0) added += Polynomial(monomial, coefficient);
    }
    return pool_.intern(op, DType::Bool, {finish(added - p), finish(added)});
  }

  Expr is_positive(const Polynomial& p) {
    if (is_nonnegative(p - 1)) return pool_.boolean(true);
    if (is_nonnegative(p * -1)) return pool_.boolean(false);
    return comparison(Op::Lt, p);
  }

  Expr compare_with_zero(Op op, const Polynomial& p) {
    const bool at_least = is_nonnegative(p);
    const bool at_most = is_nonnegative(p * -1);
    if (at_least && at_most) return pool_.boolean(op == Op::Eq);
    // An equality at the edge of a range is an ordering, at which a loop can be split.
    if (at_least || at_most) {
      const Polynomial distance = at_least ? p : p * -1;
      return is_positive(op == Op::Eq ? 1 - distance : distance);
    }
    return comparison(op, p.terms().rbegin()->second < 0 ? p * -1 : p);
  }

  ExprPool& pool_;
};

}  // namespace

bool is_index_operation(Op op) {
  return is_comparison(op) || (op >= Op::Add && op <= Op::Max && op != Op::Div);
}

Expr simplify_index(Op op, Expr a, Expr b) {
  Expr& known = a.pool().simplified()[{op, a, b}];
  if (!known) known = IndexAlgebra(a.pool()).apply(op, a, b);
  return known;
}

}  // namespace opsmith
