// Loop programs: imperative steps over the Variable stages of a graph.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "ir/match.h"
#include "ir/walk.h"

namespace opsmith {

// A Read of a Variable gives what it holds when the step that evaluates it starts.
struct Step;
using Steps = std::vector<Step>;

/// The array holds nothing yet, and lives to the end of these steps.
struct Declare {
  StageId array;
};

struct Assign {
  StageId array;
  Exprs indices;
  Expr value;
  Location location{};
};

/// Evaluates an expression for the sake of its checks.
struct Verify {
  Expr value;
};

enum class LoopOrder : std::uint8_t {
  Serial,
  Reducing,     ///< Its trips meet only where they accumulate into its `totals`.
  Independent,  ///< No trip touches what another writes.
};

/// Runs `body` for each value in the variable's range, which may use the bindings.
struct For {
  Expr variable;
  Steps body;
  /// Variables for values that are read from memory, once, before the first trip.
  std::vector<std::pair<Expr, Expr>> bindings{};
  Location location{};

  // Scheduling fills these in.
  LoopOrder order = LoopOrder::Serial;
  std::set<StageId> totals{};
  std::string obstacle{};  ///< Why it is not Independent.
  std::string label{};     ///< What it runs over, if its variable is not the user's.

  [[nodiscard]] Expr begin() const { return variable.pool().info(variable).begin; }
  [[nodiscard]] Expr end() const { return variable.pool().info(variable).end; }
};

/// The condition reads nothing that either arm writes.
struct Branch {
  Expr condition;
  Steps taken;
  Steps otherwise;
};

/// Runs `body` once, or over and over, until an Exit with its label.
struct Region {
  int label;
  bool repeats;
  Steps body;
  Location location{};
};

struct Exit {
  int label;
};

struct Step : std::variant<Declare, Assign, Verify, For, Branch, Region, Exit> {
  using variant::variant;
};

struct Script {
  std::string name;
  /// In rising order. One with an `initial` value is never declared, and outlives the steps.
  std::vector<StageId> arrays{};
  Steps steps{};
};

/// Visits each step, and then those inside it.
void for_each_step(std::span<const Step> steps, const std::function<void(const Step&)>& visit);

/// What the step evaluates itself, leaving out the steps inside it.
Exprs expressions_of(const Step& step);

/// The arrays that some steps use.
struct Footprint {
  std::set<StageId> read;
  std::set<StageId> written;
  std::set<StageId> declared;

  explicit Footprint(std::span<const Step> steps);
  [[nodiscard]] bool touches(StageId id) const { return read.contains(id) || written.contains(id); }
};

/// Whether an Exit among the steps leaves them.
bool exits_early(std::span<const Step> steps);

/// A copy with variables replaced, and arrays too. Its loops have new variables.
Steps substituted(const Steps& steps, const ExprMap& variables,
                  const std::map<StageId, StageId>& arrays = {});

/// Whether neighbours along an axis are neighbours in memory.
bool is_dense_along(const Stage& array, int axis);

/// For a loop whose length the data decides.
constexpr double kUnknownTrips = 32;

/// About how many scalar operations the steps do in all.
double estimate_work(std::span<const Step> steps);
/// The value of an integer with the loops around it half done, unless data decides it.
std::optional<std::int64_t> estimate_value(Expr e);
/// About how many trips a loop makes.
double estimate_trips(const For& loop);

}  // namespace opsmith
