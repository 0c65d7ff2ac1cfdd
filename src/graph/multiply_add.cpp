#include <unordered_map>

#include "graph/passes.h"
#include "ir/build.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

class ProductFinder {
 public:
  ProductFinder(const Graph& graph, const std::vector<bool>& live)
      : graph_(graph), stage_uses_(graph.size()) {
    for (StageId id = 0; id < graph.size(); ++id) {
      if (!live[id]) continue;
      if (graph[id].is_output()) ++stage_uses_[id];
      const Exprs roots = graph[id].expressions();
      for (Expr root : roots) count(root);
      for (Expr e : post_order(roots)) {
        for (Expr arg : e->args) count(arg);
      }
    }
  }

  /// The product that `operand` of `reader` stands for, if it may fuse.
  [[nodiscard]] Expr fusable(const Stage& reader, Expr operand) const {
    if (!is_float(operand.dtype())) return {};
    Expr found = operand;
    if (operand.op() == Op::Read) {
      const Stage& source = graph_[stage_of(operand)];
      if (source.kind != StageKind::Map || stage_uses_[stage_of(operand)] != 1) return {};
      // Repeating a product for each element that it is broadcast to gains nothing.
      if (product(*graph_.pool, source.extents) != product(*graph_.pool, reader.extents)) return {};
      found = source.value;
    }
    const auto uses = node_uses_.find(found);
    // Arithmetic among scalars must agree with Python's, which guards also evaluate.
    if (found.op() != Op::Mul || !contains(found, kHasRead | kHasLocal)) return {};
    return uses != node_uses_.end() && uses->second == 1 ? found : Expr();
  }

 private:
  void count(Expr e) {
    if (e.op() == Op::Read) ++stage_uses_[stage_of(e)];
    if (e.op() == Op::Mul) ++node_uses_[e];
  }

  const Graph& graph_;
  std::vector<int> stage_uses_;
  std::unordered_map<Expr, int> node_uses_;
};

}  // namespace

Graph fuse_multiply_adds(Graph graph) {
  const Graph original = graph;
  const std::vector<bool> live = graph.live_stages();
  const ProductFinder products(original, live);
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage& stage = graph[id];
    if (!live[id]) continue;
    // `before` is an operand as it was counted, and `after` the same with its own sums fused.
    const auto product_at = [&](Expr before, Expr after) {
      if (!products.fusable(stage, before)) return Expr();
      if (after.op() == Op::Read) after = graph.instantiate(graph[stage_of(after)].value, after);
      return after.op() == Op::Mul ? after : Expr();
    };
    Rewriter fuse([](Expr e) { return contains(e, kHasRead | kHasLocal) ? Expr() : e; },
                  [&](Expr node, Exprs args) {
                    const bool adds = node.op() == Op::Add;
                    if (!adds && node.op() != Op::Sub) return rebuild(node, std::move(args));
                    if (const Expr p = product_at(node.arg(1), args[1])) {
                      return fma(adds ? p.arg(0) : -p.arg(0), p.arg(1), args[0]);
                    }
                    if (const Expr p = product_at(node.arg(0), args[0])) {
                      return fma(p.arg(0), p.arg(1), adds ? args[1] : -args[1]);
                    }
                    return rebuild(node, std::move(args));
                  });
    stage.set_expressions(fuse(stage.expressions()));
    if (stage.kind != StageKind::Reduce || stage.combiner != Combiner::Sum) continue;
    if (const Expr term = product_at(original[id].value, stage.value)) {
      stage.value = term;
      stage.fuses_product = true;
    }
  }
  return graph;
}

}  // namespace opsmith
