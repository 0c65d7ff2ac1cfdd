#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "ir/expr.h"

namespace opsmith {

/// The normal form of a scalar Index expression: a sum of products of atoms. An atom is anything
/// but a constant, a sum or a product.
class Polynomial {
 public:
  using Monomial = Exprs;  ///< Sorted. Empty for the constant term.
  using Terms = std::map<Monomial, std::int64_t>;

  Polynomial() = default;
  Polynomial(std::int64_t constant);  // NOLINT(google-explicit-constructor)
  Polynomial(Monomial monomial, std::int64_t coefficient);
  explicit Polynomial(Expr e);

  [[nodiscard]] const Terms& terms() const { return terms_; }
  [[nodiscard]] bool is_zero() const { return terms_.empty(); }
  [[nodiscard]] std::int64_t coefficient(const Monomial& monomial) const;
  [[nodiscard]] std::optional<std::int64_t> as_int() const;
  [[nodiscard]] Interval range() const;
  [[nodiscard]] Expr to_expr(ExprPool& pool) const;

  /// (q, r) such that this is q * coefficient * monomial + r, with every term that divides in q.
  [[nodiscard]] std::pair<Polynomial, Polynomial> divide(const Monomial& monomial,
                                                         std::int64_t coefficient) const;

  Polynomial& operator+=(const Polynomial& other);
  friend Polynomial operator+(Polynomial a, const Polynomial& b) { return a += b; }
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }
  bool operator==(const Polynomial&) const = default;

 private:
  void add_term(const Monomial& monomial, std::int64_t coefficient);

  Terms terms_;
};

/// `e` as base + step * variable.
struct Affine {
  Expr base;
  Expr step;
};

/// Nothing unless `e` is a scalar Index expression, affine in `variable`.
std::optional<Affine> as_affine(Expr e, Expr variable);

}  // namespace opsmith
