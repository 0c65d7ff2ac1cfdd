#include "lower/program.h"

#include <fmt/format.h>

#include "ir/print.h"

namespace opsmith {
namespace {

class ProgramPrinter : LinePrinter {
 public:
  explicit ProgramPrinter(const Program& program)
      : LinePrinter([&program](int id) { return program.buffers[id].name; }), program_(program) {}

  std::string print() {
    line(fmt::format("kernel {}", as_identifier(program_.name)));
    for (const Buffer& buffer : program_.buffers) describe(buffer);
    for (const Stmt& stmt : program_.host) print(stmt);
    return finish();
  }

 private:
  void print(const Launch& launch) {
    const auto parts = texts({launch.task, launch.tasks, launch.is_threaded});
    std::string threads = launch.is_threaded.is(0) ? "" : " on threads";
    if (!launch.is_threaded.as_int()) threads += " if " + parts[2];
    if (launch.thread) threads = fmt::format(" of {} threads", launch.threads);
    nested(fmt::format("launch {} tasks{}:  # {}", parts[1], threads, launch.origin), launch.body);
  }

  void print(const Cooperate& step) {
    constexpr std::array kNames{"barrier",  "shuffle",       "exchange",       "mma_f16",
                                "mma_bf16", "load_matrices", "load_transposed"};
    const auto operands = texts(step.operands);
    line(fmt::format("{}{}{}({})", fmt::join(texts(step.results), ", "),
                     step.results.empty() ? "" : " = ", kNames.at(static_cast<int>(step.kind)),
                     fmt::join(operands, ", ")));
  }

  void describe(const Buffer& buffer) {
    if (buffer.kind == Buffer::Kind::Argument) {
      line(fmt::format("{}: argument {}", buffer.name, buffer.slot));
    } else if (buffer.kind == Buffer::Kind::Register) {
      line(fmt::format("{}: {} register", buffer.name, to_string(buffer.type)));
    } else if (buffer.kind == Buffer::Kind::Shared) {
      line(fmt::format("{}: {} shared bytes", buffer.name, texts({buffer.bytes})[0]));
    } else {
      const auto parts = texts({buffer.bytes, buffer.offset});
      line(fmt::format("{}: {} bytes of {} at {}", buffer.name, parts[0],
                       buffer.kind == Buffer::Kind::Arena ? "arena" : "scratch", parts[1]));
    }
  }

  void nested(const std::string& head, const Block& body) {
    line(head);
    ++depth_;
    for (const Stmt& stmt : body) print(stmt);
    --depth_;
  }

  void print(const Stmt& stmt) {
    match(
        stmt,
        [&](const Loop& loop) {
          const auto parts = texts({loop.variable, loop.begin, loop.end});
          nested(fmt::format("for {} in {}..{}:", parts[0], parts[1], parts[2]), loop.body);
        },
        [&](const If& test) {
          nested(fmt::format("if {}:", texts({test.condition})[0]), test.body);
        },
        [&](const Let& let) {
          line(fmt::format("{}", fmt::join(texts({let.variable, let.value}), " = ")));
        },
        [&](const Store& store) {
          const auto parts = texts({store.offset, store.predicate, store.value});
          const std::string guard = store.predicate.is(1) ? "" : " if " + parts[1];
          line(fmt::format("{}[{}{}] = {}{}", program_.buffers[store.buffer].name, parts[0], guard,
                           parts[2], store.streams ? "  # streamed" : ""));
        },
        [&](const Prefetch& prefetch) {
          line(fmt::format("prefetch {}[{}]", program_.buffers[prefetch.buffer].name,
                           texts({prefetch.offset})[0]));
        },
        [&](const Assert& check) { line(fmt::format("fail if {}", texts({check.fails})[0])); },
        [&](const Scope& scope) {
          nested(fmt::format("{} {}:", scope.repeats ? "repeat" : "scope", scope.label),
                 scope.body);
        },
        [&](const Leave& leave) { line(fmt::format("leave {}", leave.label)); },
        [&](const Run& run) { print(program_.launches[run.launch]); },
        [&](const Cooperate& step) { print(step); });
  }

  const Program& program_;
};

}  // namespace

void rewrite_expressions(Block& block, const std::function<Expr(Expr)>& rewrite) {
  const auto update = [&](auto&... expressions) { ((expressions = rewrite(expressions)), ...); };
  for (Stmt& stmt : block) {
    match(
        stmt,
        [&](Loop& loop) {
          update(loop.begin, loop.end);
          rewrite_expressions(loop.body, rewrite);
        },
        [&](If& test) {
          update(test.condition);
          rewrite_expressions(test.body, rewrite);
        },
        [&](Let& let) { update(let.value); },
        [&](Store& store) { update(store.offset, store.value, store.predicate); },
        [&](Prefetch& prefetch) { update(prefetch.offset); },
        [&](Assert& check) { update(check.fails, check.index, check.extent); },
        [&](Scope& scope) { rewrite_expressions(scope.body, rewrite); },
        [&](Cooperate& step) {
          for (Expr& operand : step.operands) update(operand);
        },
        [](auto&) {});
  }
}

void for_each_statement(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    match(stmt, [&](const auto& kind) {
      if constexpr (requires { kind.body; }) for_each_statement(kind.body, visit);
    });
  }
}

std::string to_string(const Program& program) { return ProgramPrinter(program).print(); }

}  // namespace opsmith
