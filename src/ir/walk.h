// Traversals. Each visits a node once and none recurses, so depth and sharing cost nothing extra.
#pragma once

#include <functional>
#include <span>

#include "ir/expr.h"

namespace opsmith {

/// The nodes under `roots`, operands first. Nodes for which `enter` is false are left out, along
/// with what only they lead to.
Exprs post_order(std::span<const Expr> roots, const std::function<bool(Expr)>& enter = nullptr);

/// The nodes with this operation, which must be Read, Load or Check; operands first.
Exprs find_all(std::span<const Expr> roots, Op op);

bool depends_on(Expr e, Expr variable);

/// Rewrites bottom-up, remembering results from one call to the next.
class Rewriter {
 public:
  /// A node's replacement, or a null Expr to rewrite its operands and then call Leave.
  using Enter = std::function<Expr(Expr)>;
  using Leave = std::function<Expr(Expr original, Exprs operands)>;

  /// Without `leave`, nodes are rebuilt.
  explicit Rewriter(Enter enter, Leave leave = nullptr);

  Expr operator()(Expr root);
  Exprs operator()(std::span<const Expr> roots);

 private:
  /// Pushes what `e` still waits for, or rewrites it.
  void advance(Expr e, Exprs& pending);

  Enter enter_;
  Leave leave_;
  ExprMap done_;
};

/// Rewrites only the nodes that have any of `contents`.
Rewriter rewriter_of(int contents, Rewriter::Leave leave);

/// Replaces any nodes, whole. `replacements` must outlive it.
Rewriter replacer(const ExprMap& replacements);

/// Replaces variables, all at once.
Rewriter substituter(ExprMap replacements);
Expr substitute(Expr e, ExprMap replacements);

/// Maps each variable in `from` to its counterpart, skipping constants and identities.
ExprMap pair_up(std::span<const Expr> from, std::span<const Expr> to);

}  // namespace opsmith
