#include "graph/serialise.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "graph/script.h"
#include "runtime/math_table.h"

namespace opsmith {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;

void require(bool holds, std::string_view problem) {
  if (holds) return;
  throw Error(Error::Kind::Value, fmt::format("the stored graph is damaged: {}", problem),
              "save the kernel again");
}

// ---- What is stored of each type. Writing and reading both follow these lists. They take their
// structures apart by position, so that a new member cannot be forgotten. The members' defaults are
// part of the format.

template <typename... Names>
constexpr auto names(Names... each) {
  return std::array{std::string_view(each)...};
}

constexpr auto names_of(StageKind) {
  return names("input", "map", "reduce", "scan", "scatter", "variable");
}
constexpr auto names_of(Combiner) { return names("sum", "product", "min", "max", "replace"); }
constexpr auto names_of(LoopOrder) { return names("serial", "reducing", "independent"); }
constexpr auto names_of(Error::Kind) {
  return names("value", "type", "index", "memory", "not implemented", "assertion", "runtime");
}
constexpr auto kStepNames = names("declare", "assign", "verify", "for", "branch", "region", "exit");
static_assert(kStepNames.size() == std::variant_size_v<Step::variant>);

template <typename T, typename Plain>
concept Is = std::same_as<std::remove_const_t<T>, Plain>;

void members(Is<Location> auto& location, auto field, auto /*label*/) {
  auto& [file, line] = location;
  field("file", file), field("line", line);
}

void members(Is<CheckSite> auto& site, auto field, auto /*label*/) {
  auto& [location, axis, wraps, cause, remedy, kind] = site;
  field("location", location), field("axis", axis), field("wraps", wraps);
  field("cause", cause), field("remedy", remedy), field("kind", kind);
}

void members(Is<Stage> auto& stage, auto field, auto label) {
  auto& [kind, dtype, extents, rank, value, combiner, scan_axis, fuses_product, initial, targets,
         condition, slot, strides, is_copy, panel, script, name, location, operations] = stage;
  field("kind", kind), field("dtype", dtype), field("extents", extents), field("rank", rank);
  field("value", value), field("combiner", combiner), field("scan_axis", scan_axis);
  field("initial", initial), field("targets", targets), field("condition", condition);
  field("slot", slot), field("strides", strides), field("script", script);
  field("fuses_product", fuses_product), field("is_copy", is_copy), field("panel", panel);
  label(name), label(location), label(operations);
}

void members(Is<Declare> auto& step, auto field, auto /*label*/) {
  auto& [array] = step;
  field("array", array);
}

void members(Is<Assign> auto& step, auto field, auto label) {
  auto& [array, indices, value, location] = step;
  field("array", array), field("indices", indices), field("value", value), label(location);
}

void members(Is<Verify> auto& step, auto field, auto /*label*/) {
  auto& [value] = step;
  field("value", value);
}

void members(Is<For> auto& step, auto field, auto label) {
  auto& [variable, body, bindings, location, order, totals, obstacle, subject] = step;
  ensure(totals.empty() && obstacle.empty(), "a script is stored only before it is scheduled");
  field("variable", variable), field("body", body), field("bindings", bindings);
  field("order", order), label(location);
}

void members(Is<std::pair<Expr, Expr>> auto& binding, auto field, auto /*label*/) {
  field("variable", binding.first), field("value", binding.second);
}

void members(Is<Branch> auto& step, auto field, auto /*label*/) {
  auto& [condition, taken, otherwise] = step;
  field("condition", condition), field("taken", taken), field("otherwise", otherwise);
}

void members(Is<Region> auto& step, auto field, auto label) {
  auto& [number, repeats, body, location] = step;
  field("label", number), field("repeats", repeats), field("body", body), label(location);
}

void members(Is<Exit> auto& step, auto field, auto /*label*/) {
  auto& [number] = step;
  field("label", number);
}

void members(Is<Script> auto& script, auto field, auto label) {
  auto& [name, arrays, steps] = script;
  label(name), field("arrays", arrays), field("steps", steps);
}

void members(Is<Graph> auto& graph, auto field, auto label) {
  auto& [name, pool, stages, sites, slot_count, scripts] = graph;
  label(name), field("stages", stages), label(sites);
  field("slot_count", slot_count), field("scripts", scripts);
}

template <typename T>
concept Plain = std::integral<T> || std::same_as<T, std::string>;
template <typename T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

class Writer {
 public:
  Writer(const Graph& graph, std::span<const Expr> roots) : graph_(graph), roots_(roots) {}

  std::string write() {
    for (Expr root : roots_) collect(root);
    collect(graph_);
    // By age, which is how the simplifier has ordered their operands.
    std::ranges::sort(nodes_);
    for (std::size_t i = 0; i < nodes_.size(); ++i) numbers_[nodes_[i]] = i;
    for (const Stage& stage : graph_.stages) {
      int position = 0;
      for (Expr axis : stage.axes()) axes_[axis] = position++;
    }
    Json nodes = Json::array();
    for (Expr node : nodes_) nodes.push_back(encode_node(node));
    const Json graph = encode(graph_);
    return fmt::format(R"({{"version":{},"nodes":{},"graph":{},"roots":{},{}"labels":{}}})",
                       kVersion, nodes.dump(), graph.dump(),
                       encode(Exprs(roots_.begin(), roots_.end())).dump(), '\n',
                       labels_.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

 private:
  template <typename T>
  void collect(const T& thing) {
    if constexpr (Is<T, Expr>) {
      for (Exprs pending{thing}; !pending.empty();) {
        const Expr e = pending.back();
        pending.pop_back();
        if (!e || !numbers_.emplace(e, 0).second) continue;
        nodes_.push_back(e);
        pending.insert(pending.end(), e->args.begin(), e->args.end());
        if (e.op() == Op::Var)
          pending.insert(pending.end(), {e.pool().info(e).begin, e.pool().info(e).end});
      }
    } else if constexpr (List<T>) {
      for (const auto& item : thing) collect(item);
    } else if constexpr (Is<T, Step>) {
      match(thing, [&](const auto& step) { collect(step); });
    } else if constexpr (Is<T, std::shared_ptr<const Script>>) {
      collect(*thing);
    } else if constexpr (!Plain<T> && !std::is_enum_v<T>) {
      members(thing, [&](const char*, const auto& member) { collect(member); }, [](const auto&) {});
    }
  }

  Json encode_node(Expr e) {
    ensure(e.lanes() == 1, "a graph holds no vector");
    Json node{name_of(e.op()), name_of(e.dtype()), e->payload};
    if (e.op() == Op::Var) {
      const auto& [name, begin, end, slot, hint] = e.pool().info(e);
      if (axes_.contains(e)) return {"axis", name_of(e.dtype()), axes_.at(e), encode(end)};
      labels_.push_back(name);
      return {"var", name_of(e.dtype()), slot, encode(begin), encode(end), hint};
    }
    if (e.op() == Op::Call) node[2] = info(static_cast<MathFunction>(e->payload)).name;
    for (Expr operand : e->args) node.push_back(encode(operand));
    return node;
  }

  template <typename T>
  Json encode(const T& thing) {
    if constexpr (Plain<T>) {
      return thing;
    } else if constexpr (Is<T, Expr>) {
      return thing ? Json(numbers_.at(thing)) : Json();
    } else if constexpr (Is<T, DType>) {
      return name_of(thing);
    } else if constexpr (std::is_enum_v<T>) {
      return names_of(thing).at(static_cast<std::size_t>(thing));
    } else if constexpr (List<T>) {
      Json items = Json::array();
      for (const auto& item : thing) items.push_back(encode(item));
      return items;
    } else if constexpr (Is<T, Step>) {
      Json object;
      match(thing, [&](const auto& step) { object = encode(step); });
      object["step"] = kStepNames.at(thing.index());
      return object;
    } else if constexpr (Is<T, std::shared_ptr<const Script>>) {
      return encode(*thing);
    } else {
      // Defaults are left out, so a new member changes no older graph's text, or its records.
      static const Json defaults = encode_defaults<T>();
      Json object = Json::object();
      const auto field = [&](const char* key, const auto& member) {
        if (Json value = encode(member); value != defaults[key]) object[key] = std::move(value);
      };
      members(thing, field, [&](const auto& member) { labels_.push_back(encode(member)); });
      return object;
    }
  }

  template <typename T>
  Json encode_defaults() {
    const T fresh{};
    Json object;
    members(
        fresh, [&](const char* key, const auto& member) { object[key] = encode(member); },
        [](const auto&) {});
    return object;
  }

  const Graph& graph_;
  std::span<const Expr> roots_;
  Exprs nodes_;
  std::unordered_map<Expr, std::size_t> numbers_;
  std::unordered_map<Expr, int> axes_;
  Json labels_ = Json::array();
};

bool has_arity(Op op, std::size_t operands, std::int64_t payload) {
  switch (op) {
    case Op::Const: return operands == 0;
    case Op::Cast:
    case Op::Bitcast: return operands == 1;
    case Op::Select:
    case Op::Fma:
    case Op::Dot:
    case Op::Check: return operands == 3;
    case Op::Call: return std::cmp_equal(operands, math_functions()[payload].arity);
    case Op::Read:
    case Op::Require:
    case Op::Reduction: return operands > 0;
    default: return (is_unary(op) && operands == 1) || (is_binary(op) && operands == 2);
  }
}

class Reader {
 public:
  explicit Reader(const Json& json) : json_(json) {}

  StoredGraph read() {
    for (const Json& node : json_.at("nodes")) nodes_.push_back(decode_node(node));
    decode(json_.at("graph"), result_.graph);
    decode(json_.at("roots"), result_.roots);
    check_references();
    return std::move(result_);
  }

 private:
  const Json& next_label() { return json_.at("labels").at(labels_read_++); }

  template <typename T>
  T decoded(const Json& json) {
    T thing{};
    decode(json, thing);
    return thing;
  }

  static std::size_t position_of(const Json& name, const auto& all, auto... projection) {
    const auto found = std::ranges::find(all, name.get_ref<const std::string&>(), projection...);
    if (found == all.end()) require(false, fmt::format("{} is not known", name.dump()));
    return found - all.begin();
  }

  Expr decode_node(const Json& node) {
    ExprPool& pool = *result_.graph.pool;
    const auto& name = node.at(0).get_ref<const std::string&>();
    const auto dtype = decoded<DType>(node.at(1));
    if (name == "var") {
      const Variable variable{next_label(), decoded<Expr>(node.at(3)), decoded<Expr>(node.at(4)),
                              node.at(2), node.at(5)};
      require(!variable.begin == !variable.end, "a range has only one end");
      return pool.variable(dtype, variable);
    }
    Exprs operands;
    for (std::size_t i = 3; i < node.size(); ++i) operands.push_back(nodes_.at(node[i]));
    if (name == "axis") return pool.axis(node.at(2), operands.at(0));
    const std::optional<Op> op = op_named(name);
    const std::int64_t payload = op == Op::Call
                                     ? position_of(node.at(2), math_functions(), &MathInfo::name)
                                     : node.at(2).get<std::size_t>();
    if (!op || !has_arity(*op, operands.size(), payload))
      require(false, fmt::format("{} is not an operation", node.dump()));
    return pool.intern(*op, dtype, std::move(operands), payload);
  }

  template <std::size_t Kind = 0>
  Step decode_step(const Json& json, std::size_t kind) {
    if constexpr (Kind + 1 < kStepNames.size()) {
      if (kind != Kind) return decode_step<Kind + 1>(json, kind);
    }
    return decoded<std::variant_alternative_t<Kind, Step::variant>>(json);
  }

  template <typename T>
  void decode(const Json& json, T& thing) {
    if constexpr (Plain<T>) {
      json.get_to(thing);
    } else if constexpr (Is<T, Expr>) {
      thing = json.is_null() ? Expr() : nodes_.at(json);
    } else if constexpr (Is<T, DType>) {
      const std::optional<DType> dtype = dtype_named(json.get_ref<const std::string&>());
      require(dtype.has_value(), "a dtype is not known");
      thing = *dtype;
    } else if constexpr (std::is_enum_v<T>) {
      thing = static_cast<T>(position_of(json, names_of(thing)));
    } else if constexpr (List<T>) {
      for (const Json& item : json) thing.push_back(decoded<typename T::value_type>(item));
    } else if constexpr (Is<T, Step>) {
      thing = decode_step(json, position_of(json.at("step"), kStepNames));
    } else if constexpr (Is<T, std::shared_ptr<const Script>>) {
      thing = std::make_shared<const Script>(decoded<Script>(json));
    } else {
      require(json.is_object(), "an object is missing");
      std::size_t known = json.count("step");
      const auto field = [&](const char* key, auto& member) {
        if (const auto found = json.find(key); found != json.end()) decode(*found, member), ++known;
      };
      members(thing, field, [&](auto& member) { decode(next_label(), member); });
      if (known != json.size()) {
        throw Error(Error::Kind::Value, "the graph has a member that this release does not know",
                    "use the release of opsmith that wrote it, or a later one");
      }
    }
  }

  void check_references() const {
    const Graph& graph = result_.graph;
    const auto is_set = [](Expr e) { return static_cast<bool>(e); };
    for (const Stage& stage : graph.stages) {
      require(stage.rank >= 0 && stage.rank <= std::ssize(stage.extents) &&
                  stage.slot < graph.slot_count && stage.script < std::ssize(graph.scripts) &&
                  (stage.slot < 0 || std::ssize(stage.strides) == stage.rank) &&
                  std::ranges::all_of(stage.extents, is_set) &&
                  std::ranges::all_of(stage.strides, is_set) &&
                  std::ranges::all_of(stage.expressions(), is_set),
              "a stage is incomplete");
    }
    for (Expr e : nodes_) {
      const auto is_among = [&](const auto& all) {
        return e->payload < std::ssize(all) && e->payload >= 0;
      };
      if (e.op() == Op::Read) {
        require(is_among(graph.stages) && std::ssize(indices_of(e)) == graph[stage_of(e)].rank,
                "a read fits no stage");
      }
      require(e.op() != Op::Check || is_among(graph.sites), "a check has no message");
      require(e.op() != Op::Var || e.pool().info(e).slot < graph.slot_count,
              "a parameter has no slot");
    }
  }

  const Json& json_;
  StoredGraph result_{};
  Exprs nodes_;
  std::size_t labels_read_ = 0;
};

}  // namespace

std::string write_graph(const Graph& graph, std::span<const Expr> roots) {
  return Writer(graph, roots).write();
}

std::string_view meaning_of(std::string_view text) { return text.substr(0, text.find('\n')); }

StoredGraph read_graph(std::string_view text) {
  try {
    const Json json = Json::parse(text);
    if (const int version = json.at("version"); version != kVersion) {
      throw Error(Error::Kind::Value, fmt::format("the graph has format version {}", version),
                  "use the release of opsmith that wrote it, or a later one");
    }
    return Reader(json).read();
  } catch (const Json::exception& error) {
    require(false, error.what());
  } catch (const std::out_of_range&) {
    require(false, "an operand does not exist");
  }
  return {};
}

}  // namespace opsmith
