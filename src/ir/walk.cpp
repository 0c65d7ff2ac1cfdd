#include "ir/walk.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"

namespace opsmith {

Exprs post_order(std::span<const Expr> roots, const std::function<bool(Expr)>& enter) {
  Exprs order;
  ExprSet seen;
  std::vector<std::pair<Expr, std::size_t>> path;
  const auto visit = [&](Expr e) {
    if ((!enter || enter(e)) && seen.insert(e).second) path.emplace_back(e, 0);
  };
  for (Expr root : roots) {
    visit(root);
    while (!path.empty()) {
      auto& [e, next] = path.back();
      if (next < e->args.size()) {
        visit(e.arg(next++));
      } else {
        order.push_back(e);
        path.pop_back();
      }
    }
  }
  return order;
}

Exprs find_all(std::span<const Expr> roots, Op op) {
  const int wanted = op == Op::Check ? kHasCheck : kHasRead;
  Exprs found = post_order(roots, [&](Expr e) { return contains(e, wanted); });
  std::erase_if(found, [&](Expr e) { return e.op() != op; });
  return found;
}

bool depends_on(Expr e, Expr variable) {
  const auto may_hold = [&](Expr part) {
    return (part->variable_mask & variable->variable_mask) != 0;
  };
  if (!may_hold(e)) return false;
  const Exprs parts = post_order({&e, 1}, may_hold);
  return std::ranges::find(parts, variable) != parts.end();
}

Rewriter::Rewriter(Enter enter, Leave leave)
    : enter_(std::move(enter)), leave_(leave ? std::move(leave) : Leave(rebuild)) {}

void Rewriter::advance(Expr e, Exprs& pending) {
  const auto ready = [&](Expr part) {
    if (done_.contains(part)) return true;
    if (const Expr replacement = enter_(part)) return done_.emplace(part, replacement).second;
    pending.push_back(part);
    return false;
  };
  // An arm that turns out not to be taken is never visited, which keeps it cheap to specialise a
  // large tree of choices many times.
  if (e.op() == Op::Select) {
    if (!ready(e.arg(0))) return;
    if (const auto taken = done_.at(e.arg(0)).as_int()) {
      const Expr arm = e.arg(*taken != 0 ? 1 : 2);
      if (ready(arm)) done_.emplace(e, done_.at(arm));
      return;
    }
  }
  if (!std::ranges::all_of(e->args, ready)) return;
  Exprs operands;
  operands.reserve(e->args.size());
  for (Expr arg : e->args) operands.push_back(done_.at(arg));
  const Expr result = leave_(e, std::move(operands));
  done_.emplace(e, result);
}

Expr Rewriter::operator()(Expr root) {
  if (const auto found = done_.find(root); found != done_.end()) return found->second;
  if (const Expr replacement = enter_(root)) return done_[root] = replacement;
  Exprs pending{root};
  while (!pending.empty()) {
    const Expr top = pending.back();
    if (done_.contains(top)) {
      pending.pop_back();
    } else {
      advance(top, pending);
    }
  }
  return done_.at(root);
}

Exprs Rewriter::operator()(std::span<const Expr> roots) {
  Exprs results;
  for (Expr root : roots) results.push_back((*this)(root));
  return results;
}

Rewriter rewriter_of(int contents, Rewriter::Leave leave) {
  return Rewriter([contents](Expr e) { return contains(e, contents) ? Expr() : e; },
                  std::move(leave));
}

Rewriter replacer(const ExprMap& replacements) {
  return Rewriter([&replacements](Expr e) {
    const auto found = replacements.find(e);
    return found == replacements.end() ? Expr() : found->second;
  });
}

Rewriter substituter(ExprMap replacements) {
  std::uint64_t mask = 0;
  for (const auto& [variable, value] : replacements) mask |= variable->variable_mask;
  return Rewriter([mask, replacements = std::move(replacements)](Expr e) {
    if ((e->variable_mask & mask) == 0) return e;
    if (e.op() != Op::Var) return Expr();
    const auto found = replacements.find(e);
    return found == replacements.end() ? e : found->second;
  });
}

Expr substitute(Expr e, ExprMap replacements) {
  return replacements.empty() ? e : substituter(std::move(replacements))(e);
}

ExprMap pair_up(std::span<const Expr> from, std::span<const Expr> to) {
  ExprMap pairs;
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i].op() == Op::Var && from[i] != to[i]) pairs.emplace(from[i], to[i]);
  }
  return pairs;
}

}  // namespace opsmith
