// Expressions: one interned DAG of pure values, shared by the stage graph and the loop IR.
#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/interval.h"
#include "ir/op.h"
#include "ir/scalar.h"
#include "ir/type.h"

namespace opsmith {

class ExprPool;
struct Node;

/// A handle to an immutable node. Equal expressions are the same node, so `==` is free; it compares
/// handles and builds nothing. Build expressions with the functions of ir/build.h.
class Expr {
 public:
  Expr() = default;
  explicit Expr(const Node* node) : node_(node) {}

  const Node* operator->() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;
  /// By age, so that operands come before their users and every order is reproducible.
  std::strong_ordering operator<=>(const Expr& other) const;

  [[nodiscard]] Op op() const;
  [[nodiscard]] Type type() const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] int lanes() const { return type().lanes; }
  [[nodiscard]] Expr arg(std::size_t position) const;
  [[nodiscard]] ExprPool& pool() const;

  /// The value of a scalar integer or Bool constant.
  [[nodiscard]] std::optional<std::int64_t> as_int() const;
  [[nodiscard]] bool is(std::int64_t value) const { return as_int() == value; }

 private:
  const Node* node_ = nullptr;
};

using Exprs = std::vector<Expr>;

/// What an expression contains, at any depth.
enum Contents : std::uint8_t {
  kHasRead = 1,  ///< A Read or a Load.
  kHasCheck = 2,
  kHasReduction = 4,
  kHasLocal = 8,  ///< A variable that is not a kernel parameter.
};

struct Node {
  Op op = Op::Const;
  Type type = DType::Index;
  Exprs args;
  std::int64_t payload = 0;

  // Derived from the fields above when the node is interned.
  ExprPool* pool = nullptr;
  std::uint32_t id = 0;
  std::uint8_t contents = 0;
  std::uint64_t variable_mask = 0;  ///< Bit (number % 64) of each variable in it.
  Interval range{};                 ///< For integers.
};

/// What is known of a variable holds wherever it appears, so simplifying needs no context.
struct Variable {
  std::string name;
  Expr begin{};  ///< An Index variable lies in [begin, end), when these are set.
  Expr end{};
  int slot = -1;          ///< For a kernel parameter, its place among the arguments.
  std::int64_t hint = 0;  ///< For a symbolic size or stride, the value to tune for.
};

}  // namespace opsmith

template <>
struct std::hash<opsmith::Expr> {
  std::size_t operator()(opsmith::Expr e) const noexcept { return e->id; }
};

namespace opsmith {

using ExprMap = std::unordered_map<Expr, Expr>;
using ExprSet = std::unordered_set<Expr>;

/// Owns expressions. Not thread-safe.
class ExprPool {
 public:
  ExprPool() = default;
  ExprPool(const ExprPool&) = delete;
  ExprPool& operator=(const ExprPool&) = delete;

  /// `value` is wrapped or rounded to the type.
  Expr integer(DType dtype, std::int64_t value);
  Expr real(DType dtype, double value);
  Expr index(std::int64_t value) { return integer(DType::Index, value); }
  Expr boolean(bool value) { return integer(DType::Bool, value ? 1 : 0); }

  /// A new variable, distinct from every other.
  Expr variable(Type type, Variable variable);
  /// A new Index variable in [begin, end).
  Expr ranged(std::string name, Expr begin, Expr end);
  /// The variable for axis `position` of every stage that has this extent there, or zero if the
  /// extent is one. Sharing them makes equal stages equal and pointwise inlining free.
  Expr axis(int position, Expr extent);
  [[nodiscard]] const Variable& info(Expr variable) const { return variables_[variable->payload]; }

  /// The node exactly as given, neither checked nor simplified.
  Expr intern(Op op, Type type, Exprs args, std::int64_t payload = 0);

  /// Results of the index simplifier, which is asked the same questions many times.
  std::map<std::tuple<Op, Expr, Expr>, Expr>& simplified() { return simplified_; }

 private:
  struct NodeHash {
    std::size_t operator()(const Node* node) const;
  };
  struct NodeEqual {
    bool operator()(const Node* a, const Node* b) const;
  };

  [[nodiscard]] Interval range_of(const Node& node) const;

  std::deque<Node> nodes_;
  std::unordered_set<const Node*, NodeHash, NodeEqual> interned_;
  std::deque<Variable> variables_;
  std::map<std::pair<int, Expr>, Expr> axes_;
  std::map<std::tuple<Op, Expr, Expr>, Expr> simplified_;
};

inline std::strong_ordering Expr::operator<=>(const Expr& other) const {
  return node_->id <=> other->id;
}
inline Op Expr::op() const { return node_->op; }
inline Type Expr::type() const { return node_->type; }
inline Expr Expr::arg(std::size_t position) const { return node_->args[position]; }
inline ExprPool& Expr::pool() const { return *node_->pool; }
inline std::optional<std::int64_t> Expr::as_int() const {
  if (op() != Op::Const || is_float(dtype())) return std::nullopt;
  return node_->payload;
}

inline bool contains(Expr e, int contents) { return (e->contents & contents) != 0; }

/// Whether it neither reads memory nor can fail, and so may be evaluated anywhere.
inline bool is_pure(Expr e) { return !contains(e, kHasRead | kHasCheck); }

/// Whether it follows from the kernel's parameters alone, as a size does.
inline bool is_uniform(Expr e) { return is_pure(e) && !contains(e, kHasLocal); }

/// The arithmetic that `e` applies to its operands.
Operation operation_of(Expr e);

}  // namespace opsmith
