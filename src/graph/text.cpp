// Graphs and their scripts as text, for people.
#include <fmt/format.h>

#include "graph/graph.h"
#include "graph/script.h"
#include "ir/print.h"

namespace opsmith {
namespace {

class StepPrinter : public LinePrinter {
 public:
  explicit StepPrinter(const Graph& graph)
      : LinePrinter([&graph](int id) { return graph.label(id); }), graph_(graph) {}

  void print(const Steps& steps) {
    ++depth_;
    for (const Step& step : steps) print(step);
    --depth_;
  }

 private:
  void print(const Step& step) {
    match(
        step, [&](const Declare& s) { line("new " + graph_.label(s.array)); },
        [&](const Assign& s) {
          const auto parts = texts({graph_.read(s.array, s.indices), s.value});
          line(fmt::format("{} = {}", parts[0], parts[1]));
        },
        [&](const Verify& s) { line("verify " + texts({s.value})[0]); },
        [&](const For& s) {
          for (const auto& [variable, value] : s.bindings)
            line(fmt::format("{}", fmt::join(texts({variable, value}), " = ")));
          const auto parts = texts({s.variable, s.begin(), s.end()});
          line(fmt::format("for {} in {}..{}:", parts[0], parts[1], parts[2]));
          print(s.body);
        },
        [&](const Branch& s) {
          line(fmt::format("if {}:", texts({s.condition})[0]));
          print(s.taken);
          if (!s.otherwise.empty()) line("else:");
          print(s.otherwise);
        },
        [&](const Region& s) {
          line(fmt::format("{} {}:", s.repeats ? "repeat" : "region", s.label));
          print(s.body);
        },
        [&](const Exit& s) { line(fmt::format("exit {}", s.label)); });
  }

  const Graph& graph_;
};

std::string variables_text(std::span<const Expr> axes) {
  std::vector<std::string> names;
  for (Expr axis : axes) names.push_back(to_string(axis));
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string definition_text(const Stage& stage, const std::string& name,
                            const std::vector<std::string>& parts) {
  const Exprs axes = stage.axes();
  const std::string element =
      fmt::format("{}[{}]", name, variables_text(std::span(axes).first(stage.rank)));
  const std::string domain =
      fmt::format("over {} in {}", variables_text(std::span(axes).subspan(stage.rank)),
                  to_string(std::span(stage.extents).subspan(stage.rank)));
  const std::string_view combiner = name_of(stage.combiner);
  switch (stage.kind) {
    case StageKind::Reduce:
      return fmt::format("{} = {}({}) {}", element, combiner, parts[0], domain);
    case StageKind::Scan:
      return fmt::format("{} = running {}({}) along axis {}", element, combiner, parts[0],
                         stage.scan_axis);
    case StageKind::Scatter:
      return fmt::format("{} = {}\n  {} {} into {}[{}] {}{}", element, parts[1], combiner, parts[0],
                         name, fmt::join(parts.begin() + 3, parts.end(), ", "), domain,
                         stage.condition.is(1) ? "" : " if " + parts[2]);
    default: return fmt::format("{} = {}", element, parts[0]);
  }
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text = fmt::format("kernel {}\n", as_identifier(graph.name));
  ExprPrinter printer([&](int id) { return graph.label(id); });
  const std::vector<bool> live = graph.live_stages();
  for (StageId id = 0; id < graph.size(); ++id) {
    const Stage& stage = graph[id];
    if (!live[id] && stage.kind != StageKind::Input) continue;
    text +=
        fmt::format("{}: {}{}", graph.label(id), name_of(stage.dtype), to_string(stage.shape()));
    if (stage.slot >= 0) {
      text += fmt::format(" in argument {}, byte strides {}", stage.slot, to_string(stage.strides));
      if (stage.panel > 0) text += fmt::format(", in panels of {}", stage.panel);
    }
    text += '\n';
    std::vector<std::string> lines;
    if (const auto parts = printer.print(stage.expressions(), lines); !parts.empty()) {
      lines.push_back(definition_text(stage, graph.label(id), parts));
      text += fmt::format("  {}\n", fmt::join(lines, "\n  "));
    }
    if (stage.kind != StageKind::Variable) continue;
    const Script& script = *graph.scripts[stage.script];
    if (id != script.arrays.back()) continue;
    StepPrinter steps(graph);
    steps.print(script.steps);
    text += fmt::format("script {}:\n{}", as_identifier(script.name), steps.finish());
  }
  return text;
}

}  // namespace opsmith
