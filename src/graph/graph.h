// The stage graph: a pure description of what a kernel computes, with nothing about how.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/error.h"
#include "ir/expr.h"

namespace opsmith {

using StageId = int;

enum class StageKind : std::uint8_t {
  Input,     ///< An array argument.
  Map,       ///< stage[axes] = value
  Reduce,    ///< stage[leading axes] = value combined over the other axes, in any order
  Scan,      ///< stage[axes] = value combined up to here along `scan_axis`, in order
  Scatter,   ///< stage[axes] = `initial`; then stage[targets] combines value over the other axes
  Variable,  ///< An array of a script. Other stages read what the script leaves in it.
};

/// On Bool, Sum and Max are "or", Product and Min are "and". Only a scatter can Replace.
enum class Combiner : std::uint8_t { Sum, Product, Min, Max, Replace };

std::string_view name_of(Combiner combiner);
std::optional<Combiner> combiner_named(std::string_view name);
Expr combine(Combiner combiner, Expr total, Expr term);
/// The result of combining no terms.
Expr identity(ExprPool& pool, Combiner combiner, DType dtype);
/// The same, except that a float sum starts from negative zero, which changes not even a sign.
Expr scan_start(ExprPool& pool, Combiner combiner, DType dtype);

struct Stage {
  StageKind kind = StageKind::Map;
  DType dtype = DType::F32;
  /// The extent of each axis: first the `rank` that index the stage, then those that a Reduce or a
  /// Scatter runs over.
  Exprs extents{};
  int rank = 0;
  Expr value{};
  Combiner combiner = Combiner::Replace;
  int scan_axis = 0;
  /// A sum whose value is a product may add it with an Fma.
  bool fuses_product = false;

  // A scatter applies its updates in row-major order, skipping those whose condition is false.
  Expr initial{};  ///< Also of a Variable that its script does not declare.
  Exprs targets{};
  Expr condition{};

  /// Where the stage lives in the caller's memory, if it is an input, a result or an update.
  int slot = -1;
  Exprs strides{};  ///< In bytes.

  /// Set on a Map that a schedule has added to change a layout.
  bool is_copy = false;
  /// If not zero, a copy is stored as panels: this much of its last axis, then all the others.
  int panel = 0;

  int script = -1;  ///< Of a Variable.

  std::string name{};
  Location location{};
  int operations = 1;  ///< How many of the user's stages it stands for, after inlining.

  [[nodiscard]] std::span<const Expr> shape() const { return std::span(extents).first(rank); }
  /// The variable of each axis in `extents`.
  [[nodiscard]] Exprs axes() const;
  /// Every expression that the stage evaluates.
  [[nodiscard]] Exprs expressions() const;
  void set_expressions(std::span<const Expr> expressions);
  [[nodiscard]] bool is_output() const { return slot >= 0 && kind != StageKind::Input; }
  /// Whether it is known to have no elements.
  [[nodiscard]] bool is_empty() const;
};

/// The origin of a Check, for its error message.
struct CheckSite {
  Location location;
  int axis = 0;
  bool wraps = false;  ///< The extent was added to a negative index before the check.
  /// Set for a requirement on values, as opposed to an index.
  std::string cause{};
  std::string remedy{};
  Error::Kind kind = Error::Kind::Value;
};

/// The error for an index that failed the check at `site`.
Error index_error(const CheckSite& site, std::int64_t index, std::int64_t extent);

struct Script;

/// The variables in which a stage with these extents is written.
Exprs axes_of(std::span<const Expr> extents);

/// Stages in an order where each reads only earlier ones. Copies share their expressions.
struct Graph {
  std::string name;
  std::shared_ptr<ExprPool> pool = std::make_shared<ExprPool>();
  std::vector<Stage> stages{};
  std::vector<CheckSite> sites{};
  int slot_count = 0;
  /// `split_at_scripts` sets these apart. No other pass expects them.
  std::vector<std::shared_ptr<const Script>> scripts{};

  [[nodiscard]] int size() const { return static_cast<int>(stages.size()); }
  Stage& operator[](StageId id) { return stages[id]; }
  const Stage& operator[](StageId id) const { return stages[id]; }

  StageId append(Stage stage) {
    stages.push_back(std::move(stage));
    return size() - 1;
  }

  /// An element of a stage. The indices must be in range wherever `predicate` holds.
  [[nodiscard]] Expr read(StageId id, std::span<const Expr> indices, Expr predicate = {}) const;
  /// `e`, changed to read and check nothing where `condition` is false.
  [[nodiscard]] Expr guarded(Expr e, Expr condition) const;
  /// The stage's expression `e` at the point that `read` asks for.
  [[nodiscard]] Expr instantiate(Expr e, Expr read) const;
  /// Whether a Read stays inside its stage even where its predicate is false.
  [[nodiscard]] bool is_always_in_range(Expr read) const;
  /// Whether each stage contributes to an output, or to a script that verifies something.
  [[nodiscard]] std::vector<bool> live_stages() const;
  /// The input that a stage overwrites, if any.
  [[nodiscard]] std::optional<StageId> updated_input(StageId id) const;
  /// What printed forms call a stage.
  [[nodiscard]] std::string label(StageId id) const;
};

inline StageId stage_of(Expr read) { return static_cast<StageId>(read->payload); }
inline std::span<const Expr> indices_of(Expr read) { return std::span(read->args).subspan(1); }

/// The distinct Read nodes of a stage.
Exprs reads_of(const Stage& stage);

/// Replaces each Read in the stage by `replace(read)`, whose own operands are already replaced.
void replace_reads(Stage& stage, const std::function<Expr(Expr)>& replace);

/// Has the stage read stage `number(id)` of `graph` in place of each `id`.
void renumber_reads(Stage& stage, const Graph& graph,
                    const std::function<StageId(StageId)>& number);

/// The live stages as text.
std::string to_string(const Graph& graph);

}  // namespace opsmith
