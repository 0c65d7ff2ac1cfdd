#include "ir/polynomial.h"

#include <algorithm>
#include <iterator>

#include "ir/walk.h"

namespace opsmith {
namespace {

// Coefficients may wrap on the way to a value that does not.
std::int64_t wrapping_add(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

std::int64_t wrapping_multiply(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

}  // namespace

Polynomial::Polynomial(std::int64_t constant) { add_term({}, constant); }

Polynomial::Polynomial(Monomial monomial, std::int64_t coefficient) {
  if (coefficient != 0) terms_.emplace(std::move(monomial), coefficient);
}

// Relies on the shape that to_expr gives: sums and products both lean left.
Polynomial::Polynomial(Expr e) {
  for (bool more = true; more;) {
    more = e.op() == Op::Add;
    Expr term = more ? e.arg(1) : e;
    Monomial monomial;
    std::int64_t coefficient = 1;
    const auto multiply = [&](Expr factor) {
      if (const auto value = factor.as_int()) {
        coefficient = *value;
      } else {
        monomial.push_back(factor);
      }
    };
    for (; term.op() == Op::Mul; term = term.arg(0)) multiply(term.arg(1));
    multiply(term);
    std::ranges::reverse(monomial);
    add_term(monomial, coefficient);
    if (more) e = e.arg(0);
  }
}

void Polynomial::add_term(const Monomial& monomial, std::int64_t coefficient) {
  const auto term = terms_.try_emplace(monomial, 0).first;
  term->second = wrapping_add(term->second, coefficient);
  if (term->second == 0) terms_.erase(term);
}

std::int64_t Polynomial::coefficient(const Monomial& monomial) const {
  const auto found = terms_.find(monomial);
  return found == terms_.end() ? 0 : found->second;
}

std::optional<std::int64_t> Polynomial::as_int() const {
  if (terms_.empty()) return 0;
  if (terms_.size() == 1 && terms_.begin()->first.empty()) return terms_.begin()->second;
  return std::nullopt;
}

Interval Polynomial::range() const {
  Interval total = Interval::point(0);
  for (const auto& [monomial, coefficient] : terms_) {
    Interval term = Interval::point(coefficient);
    for (Expr atom : monomial) term = bound_operation(Op::Mul, term, atom->range);
    total = bound_operation(Op::Add, total, term);
  }
  return total;
}

Expr Polynomial::to_expr(ExprPool& pool) const {
  const auto join = [&](Op op, Expr left, Expr right) {
    return left ? pool.intern(op, DType::Index, {left, right}) : right;
  };
  // Terms go by their newest atom, so that what an inner loop leaves unchanged is one operand.
  std::vector<const Terms::value_type*> order;
  for (const auto& term : terms_) {
    if (!term.first.empty()) order.push_back(&term);
  }
  std::ranges::stable_sort(order, {}, [](const auto* term) { return term->first.back(); });
  Expr sum;
  for (const auto* term : order) {
    Expr product;
    for (Expr atom : term->first) product = join(Op::Mul, product, atom);
    if (term->second != 1) product = join(Op::Mul, product, pool.index(term->second));
    sum = join(Op::Add, sum, product);
  }
  const std::int64_t constant = coefficient({});
  return constant != 0 || !sum ? join(Op::Add, sum, pool.index(constant)) : sum;
}

std::pair<Polynomial, Polynomial> Polynomial::divide(const Monomial& monomial,
                                                     std::int64_t coefficient) const {
  std::pair<Polynomial, Polynomial> parts;
  for (const auto& [atoms, factor] : terms_) {
    if (factor % coefficient != 0 || !std::ranges::includes(atoms, monomial)) {
      parts.second.add_term(atoms, factor);
      continue;
    }
    Monomial rest;
    std::ranges::set_difference(atoms, monomial, std::back_inserter(rest));
    parts.first.add_term(rest, factor / coefficient);
  }
  return parts;
}

Polynomial& Polynomial::operator+=(const Polynomial& other) {
  for (const auto& [monomial, coefficient] : other.terms_) add_term(monomial, coefficient);
  return *this;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, left_factor] : a.terms_) {
    for (const auto& [right, right_factor] : b.terms_) {
      Polynomial::Monomial monomial;
      std::ranges::merge(left, right, std::back_inserter(monomial));
      product.add_term(monomial, wrapping_multiply(left_factor, right_factor));
    }
  }
  return product;
}

std::optional<Affine> as_affine(Expr e, Expr variable) {
  if (e.type() != Type(DType::Index)) return std::nullopt;
  ExprPool& pool = e.pool();
  if ((e->variable_mask & variable->variable_mask) == 0) return Affine{e, pool.index(0)};
  const auto [step, base] = Polynomial(e).divide({variable}, 1);
  const Affine affine{base.to_expr(pool), step.to_expr(pool)};
  if (depends_on(affine.base, variable) || depends_on(affine.step, variable)) return std::nullopt;
  return affine;
}

}  // namespace opsmith
