#include "grad/gradient.h"

#include <algorithm>
#include <map>
#include <set>

#include "grad/combiners.h"
#include "grad/derivatives.h"
#include "grad/tables.h"
#include "grad/transpose.h"
#include "graph/script.h"
#include "ir/build.h"
#include "ir/walk.h"

namespace opsmith {
namespace {

bool has_derivative(StageKind kind) {
  return kind == StageKind::Map || kind == StageKind::Reduce || kind == StageKind::Scan ||
         kind == StageKind::Scatter;
}

class ReversePass {
 public:
  ReversePass(GraphBuilder& builder, std::span<const StageId> sources,
              std::span<const CustomRule> rules)
      : builder_(builder),
        graph_(builder.graph()),
        sources_(sources.begin(), sources.end()),
        active_(graph_.size()),
        adjoints_(graph_.size()) {
    for (const CustomRule& rule : rules) {
      for (const StageId output : rule.outputs) rules_[output] = &rule;
    }
    for (StageId id = first(); id < end(); ++id) {
      active_[id] = sources_.contains(id) || varies(id);
      if (graph_[id].kind != StageKind::Variable) continue;
      const Script& script = *graph_.scripts[graph_[id].script];
      if (id == script.arrays.back()) spread_through(script);
    }
  }

  void run(std::span<const Seed> seeds) {
    for (const auto& [result, cotangent] : seeds) add(result, {element_of(cotangent)});
    for (StageId id = end() - 1; id >= first(); --id) {
      if (!active_[id] || sources_.contains(id)) continue;
      builder_.set_location(graph_[id].location);
      if (rules_.contains(id)) {
        if (id == rules_.at(id)->outputs.front()) apply(*rules_.at(id));
      } else if (adjoints_[id].value) {
        propagate(id);
      }
    }
  }

  /// The sum of the shares that a stage has received.
  std::optional<StageId> gradient_of(StageId id) {
    if (!adjoints_[id].value) return std::nullopt;
    return builder_.map(shape_of(id), adjoints_[id].value);
  }

 private:
  [[nodiscard]] StageId first() const { return sources_.empty() ? end() : *sources_.begin(); }
  [[nodiscard]] StageId end() const { return static_cast<StageId>(active_.size()); }
  [[nodiscard]] Exprs shape_of(StageId id) const {
    return {graph_[id].shape().begin(), graph_[id].shape().end()};
  }

  [[nodiscard]] Expr element_of(StageId id) const {
    const Stage& stage = graph_[id];
    const bool is_constant = stage.kind == StageKind::Map && stage.value.op() == Op::Const;
    return is_constant ? stage.value : graph_.read(id, axes_of(stage.shape()));
  }

  [[nodiscard]] bool reads_active(StageId id) const {
    return std::ranges::any_of(reads_of(graph_[id]),
                               [&](Expr read) { return active_[stage_of(read)]; });
  }

  [[nodiscard]] bool varies(StageId id) const {
    const Stage& stage = graph_[id];
    if (rules_.contains(id)) {
      const CustomRule& rule = *rules_.at(id);
      const auto is_active = [&](StageId input) { return active_[input]; };
      const auto is_bypassed = [&](StageId output) { return reads_active(output); };
      return rule.pull_back && (std::ranges::any_of(rule.inputs, is_active) ||
                                std::ranges::any_of(rule.outputs, is_bypassed));
    }
    if (!has_derivative(stage.kind)) return reads_active(id);
    const auto is_varying = [&](Expr e) { return e && varying_nodes(e, active_).contains(e); };
    return is_varying(stage.value) || is_varying(stage.initial);
  }

  /// Any float that a script writes may vary with anything that it reads.
  void spread_through(const Script& script) {
    const Footprint footprint(script.steps);
    if (std::ranges::none_of(footprint.read, [&](StageId id) { return active_[id]; })) return;
    for (const StageId id : footprint.written) active_[id] = is_float(graph_[id].dtype);
  }

  void add(StageId id, const Adjoint& share) {
    if (active_[id]) adjoints_[id] += share;
  }

  void apply(const CustomRule& rule) {
    Gradients cotangents;
    std::optional<Zeros> zeros;
    for (const StageId output : rule.outputs) {
      cotangents.push_back(gradient_of(output));
      if (!cotangents.back()) continue;
      zeros = std::min(zeros.value_or(Zeros::Masked), adjoints_[output].zeros);
      if (reads_active(output)) {
        throw Error(Error::Kind::Value,
                    "a function with a custom gradient uses a value that is being differentiated "
                    "by, and that is not among its positional arguments",
                    "pass the value to it by position", graph_[output].location);
      }
    }
    if (!zeros) return;
    std::vector<bool> wanted;
    wanted.reserve(rule.inputs.size());
    for (const StageId input : rule.inputs) wanted.push_back(active_[input]);
    const Gradients gradients = rule.pull_back(cotangents, wanted);
    ensure(gradients.size() == rule.inputs.size(), "one gradient for each input");
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (const auto gradient = gradients[i]) add(rule.inputs[i], {element_of(*gradient), *zeros});
    }
  }

  void propagate(StageId id) {
    const Location location = graph_[id].location;
    if (!has_derivative(graph_[id].kind)) {
      throw Error(Error::Kind::NotImplemented, "cannot differentiate the loops of a script",
                  "give it a gradient with opsmith.custom_vjp, apply opsmith.stop_gradient to its "
                  "result, or write it with array operations",
                  location);
    }
    const Adjoint adjoint{element_of(builder_.map(shape_of(id), adjoints_[id].value)),
                          adjoints_[id].zeros};
    if (graph_[id].is_empty()) return;
    for (const Term& term : terms_of(builder_, id, adjoint)) {
      if (std::ranges::any_of(extents_of(term.domain), [](Expr e) { return e.is(0); })) continue;
      const std::vector<ReadAdjoint> reads =
          pull_back(term.value, term.adjoint, active_, location, term.stored);
      for (const auto& [read, own] : reads) {
        Adjoint share = transpose(builder_, term.domain, read, own);
        if (only_moves(share.value, adjoint.value)) {  // As through a pad or a join.
          share.zeros = adjoint.zeros;
          if (reads.size() == 1) share.value = cropped(share.value, stage_of(read));
        }
        add(stage_of(read), share);
      }
    }
  }

  static bool only_moves(Expr share, Expr adjoint) {
    return share.op() == Op::Read && adjoint.op() == Op::Read &&
           stage_of(share) == stage_of(adjoint);
  }

  /// Where `read` takes a box out of a reduction of ours, a reduction over that box alone: the
  /// border of a padded input has no gradient worth computing.
  Expr cropped(Expr read, StageId source) {
    const Stage whole = graph_[stage_of(read)];
    const Exprs shape = shape_of(source);
    const Exprs axes = axes_of(shape);
    const auto is_shifted = [](Expr index, Expr axis) { return is_uniform(index - axis); };
    if (whole.kind != StageKind::Reduce || stage_of(read) < end() || !read.arg(0).is(1) ||
        !std::ranges::equal(indices_of(read), axes, is_shifted))
      return read;
    const Exprs extents = joined(shape, {whole.extents.begin() + whole.rank, whole.extents.end()});
    const Expr term = graph_.instantiate(whole.value, read);
    return graph_.read(builder_.reduce(extents, whole.rank, whole.combiner, term), axes);
  }

  GraphBuilder& builder_;
  const Graph& graph_;
  std::set<StageId> sources_;
  std::map<StageId, const CustomRule*> rules_;
  std::vector<bool> active_;  ///< Whether each stage varies with the sources.
  std::vector<Adjoint> adjoints_;
};

}  // namespace

Gradients differentiate(GraphBuilder& builder, std::span<const StageId> sources,
                        std::span<const Seed> seeds, std::span<const CustomRule> rules) {
  ReversePass pass(builder, sources, rules);
  pass.run(seeds);
  Gradients gradients;
  for (const StageId source : sources) gradients.push_back(pass.gradient_of(source));
  return gradients;
}

}  // namespace opsmith
