#pragma once

#include <map>
#include <span>
#include <string>

#include "graph/graph.h"

namespace opsmith {

constexpr int kMaxRank = 32;
constexpr int kMaxStages = 200'000;
/// Of a symbolic size, and of a symbolic stride in either direction.
constexpr std::int64_t kMaxSymbolicSize = std::int64_t{1} << 46;

/// Makes a well-formed graph. Values are written in `axes_of(extents)`; equal stages are shared.
/// Each parameter, input and result takes the next argument slot.
class GraphBuilder {
 public:
  explicit GraphBuilder(std::string name) : graph_{std::move(name)} {}
  explicit GraphBuilder(Graph graph) : graph_(std::move(graph)) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] ExprPool& pool() const { return *graph_.pool; }

  /// The user's line, for everything made from now on.
  void set_location(Location location) { location_ = std::move(location); }

  /// An Index parameter in [min, kMaxSymbolicSize], tuned for the value `hint`.
  Expr size(std::string name, std::int64_t hint, std::int64_t min = 0);
  Expr scalar(std::string name, DType dtype);
  StageId input(std::string name, DType dtype, Exprs shape, Exprs byte_strides);

  /// An integer of any type as an index into an axis, checked unless it is proved in range. With
  /// `wraps`, a negative one counts from the end.
  Expr checked(Expr index, Expr extent, int axis, bool wraps);
  /// `value`, except that the kernel fails with this message where `condition` is false.
  Expr require(Expr condition, Expr value, std::string cause, std::string remedy,
               Error::Kind kind = Error::Kind::Value);
  /// A select that neither reads nor checks for the arm that it does not take.
  [[nodiscard]] Expr choose(Expr condition, Expr if_true, Expr if_false) const;
  /// `term` combined over `variables`, each ranging from zero to a size.
  [[nodiscard]] Expr reduction(Combiner combiner, Expr term, const Exprs& variables) const;

  StageId map(Exprs shape, Expr value);
  /// A copy that is shared with no equal stage, so that its uses can be told from theirs.
  StageId alias(StageId id);
  /// Reduces over the axes after the first `rank`.
  StageId reduce(Exprs extents, int rank, Combiner combiner, Expr value);
  StageId scan(Exprs shape, int axis, Combiner combiner, Expr value);
  /// A copy of `base`, updated at `targets` for each point of `domain` where `condition` holds.
  StageId scatter(StageId base, const Exprs& domain, Exprs targets, Expr value, Combiner combiner,
                  Expr condition = {});

  /// Has the kernel write a stage to memory of its own. Returns the slot for its address.
  int result(StageId id, Exprs byte_strides);
  /// Has the kernel overwrite an input with a stage. Every read sees the input as it was before.
  void update(StageId input, StageId id);
  /// The same, for a stage that differs from the input only at `targets`, which are written in the
  /// axes of `domain`. The rest of the input is neither read nor written for it.
  void update_part(StageId input, StageId id, const Exprs& domain, const Exprs& targets);

 private:
  friend class ScriptBuilder;

  StageId add(Stage stage);
  StageId append(Stage stage);
  StageId output_stage(StageId id);
  Expr lift_reductions(Expr e);
  void validate(const Stage& stage) const;

  Graph graph_;
  Location location_;
  std::map<std::vector<std::int64_t>, StageId> known_stages_;
  std::map<std::tuple<Expr, Expr, bool>, int> known_sites_;
};

/// Byte strides of a dense array whose axes run from slowest to fastest in `order`; C order if that
/// is empty.
Exprs dense_strides(DType dtype, std::span<const Expr> shape, std::span<const int> order = {});

}  // namespace opsmith
