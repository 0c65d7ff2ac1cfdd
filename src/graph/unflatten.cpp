#include "graph/builder.h"
#include "graph/passes.h"
#include "ir/build.h"
#include "ir/polynomial.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

/// The axis becomes two, of these extents.
struct Split {
  int axis;
  Expr outer;
  Expr inner;
};

/// a / b, if b is one term and divides every term of a.
Expr exact_quotient(Expr a, Expr b) {
  const Polynomial divisor(b);
  if (divisor.terms().size() != 1) return {};
  const auto& [monomial, coefficient] = *divisor.terms().begin();
  const auto [quotient, rest] = Polynomial(a).divide(monomial, std::abs(coefficient));
  return rest.is_zero() ? quotient.to_expr(a.pool()) : Expr();
}

std::optional<Split> split_for(const Stage& stage, Expr division, int axis) {
  const Expr variable = stage.axes()[axis];
  if (!depends_on(division, variable) || contains(division.arg(1), kHasLocal | kHasRead)) return {};
  const std::optional<Affine> affine = as_affine(division.arg(0), variable);
  const Expr inner = affine ? exact_quotient(division.arg(1), affine->step) : Expr();
  const Expr outer = inner ? exact_quotient(stage.extents[axis], inner) : Expr();
  if (!outer || inner.is(1) || outer.is(1)) return {};
  return Split{axis, outer, inner};
}

std::optional<Split> find_split(const Stage& stage) {
  const auto varies = [](Expr e) { return contains(e, kHasLocal); };
  for (Expr e : post_order(stage.expressions(), varies)) {
    if ((e.op() != Op::FloorDiv && e.op() != Op::Mod) || e.dtype() != DType::Index) continue;
    for (int axis = 0; axis < std::ssize(stage.extents); ++axis) {
      if (stage.kind == StageKind::Scan && axis == stage.scan_axis) continue;
      if (const auto split = split_for(stage, e, axis)) return split;
    }
  }
  return std::nullopt;
}

void apply_split(Stage& stage, const Split& split) {
  const Exprs before = stage.axes();
  stage.extents[split.axis] = split.inner;
  stage.extents.insert(stage.extents.begin() + split.axis, split.outer);
  Exprs after = stage.axes();
  after[split.axis] = after[split.axis] * split.inner + after[split.axis + 1];
  after.erase(after.begin() + split.axis + 1);
  stage.value = substitute(stage.value, pair_up(before, after));

  if (split.axis >= stage.rank) return;
  ++stage.rank;
  if (stage.scan_axis > split.axis) ++stage.scan_axis;
  if (stage.is_output()) {
    const Expr stride = stage.strides[split.axis] * split.inner;
    stage.strides.insert(stage.strides.begin() + split.axis, stride);
  }
}

}  // namespace

Graph unflatten_axes(Graph graph) {
  std::vector<std::vector<Split>> splits(graph.size());
  for (StageId id = 0; id < graph.size(); ++id) {
    Stage& stage = graph[id];
    replace_reads(stage, [&](Expr read) {
      Exprs indices(indices_of(read).begin(), indices_of(read).end());
      for (const Split& split : splits[stage_of(read)]) {
        const Expr flat = indices[split.axis];
        indices[split.axis] = flat % split.inner;
        indices.insert(indices.begin() + split.axis, floor_div(flat, split.inner));
      }
      return graph.read(stage_of(read), indices, read.arg(0));
    });
    // An update keeps the shape of its input.
    if (stage.kind == StageKind::Scatter || graph.updated_input(id)) continue;
    while (std::ssize(stage.extents) < kMaxRank) {
      const std::optional<Split> split = find_split(stage);
      if (!split) break;
      if (split->axis < stage.rank) splits[id].push_back(*split);
      apply_split(stage, *split);
    }
  }
  return graph;
}

}  // namespace opsmith
